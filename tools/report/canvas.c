#include "report/canvas.h"

#include <string.h>

// No font metrics are available, so every character is assumed to be slightly wider than average.
static double estimate_character_width(int font_size) { return 0.58 * font_size; }

double estimate_text_width(const char *text) {
    return (double)measure_text_width(text) * estimate_character_width(FONT_SIZE);
}

const char *get_series_color(const report_series *series) {
    // Each is visible on light and dark backgrounds.
    static const char *const colors[] = {"#3b7dd8", "#e8762c", "#1fa187", "#cf4d8f",
                                         "#8e6bd8", "#b8960c", "#d94545", "#7d8899"};
    return colors[series->style_index % COUNT(colors)];
}

static void draw_text_line(const svg_canvas *canvas, double x, double y, int font_size, const char *style,
                           text_line line) {
    if (!canvas->out)
        return;
    fprintf(canvas->out, "<text x=\"%.1f\" y=\"%.1f\" font-size=\"%d\" %s>", x, y, font_size, style);
    write_escaped_markup(canvas->out, line.text, line.length);
    fputs("</text>\n", canvas->out);
}

void draw_text(const svg_canvas *canvas, double x, double y, const char *style, const char *text) {
    draw_text_line(canvas, x, y, FONT_SIZE, style, (text_line){.text = text, .length = strlen(text)});
}

void draw_wrapped_text(svg_canvas *canvas, double x, double width, int font_size, const char *style,
                       const char *text) {
    while (*text) {
        canvas->y += 1.3 * font_size;
        const text_line line = take_line(&text, (size_t)(width / estimate_character_width(font_size)));
        draw_text_line(canvas, x, canvas->y, font_size, style, line);
    }
}

void draw_line(const svg_canvas *canvas, double x0, double y0, double x1, double y1, const char *style) {
    fprintf(canvas->out, "<path d=\"M%.1f %.1fL%.1f %.1f\" %s/>\n", x0, y0, x1, y1, style);
}

void write_tooltip(const svg_canvas *canvas, const report_series *series, const report_point *point) {
    write_element(canvas->out, "<title>", series->name, ": ");
    fprintf(canvas->out, "%s</title>", format_value(point->y, canvas->chart->options.y.unit).text);
}
