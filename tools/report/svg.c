// A chart as SVG: its title, legend, plot and footer.
#include <math.h>
#include <string.h>

#include "report/canvas.h"

static constexpr double MIN_CANVAS_HEIGHT = 450;
static constexpr double MIN_PLOT_HEIGHT = 280;
static constexpr double TEXT_WIDTH = CANVAS_WIDTH - 2 * MARGIN;

static void draw_legend(svg_canvas *canvas) {
    constexpr double KEY_WIDTH = 31;
    constexpr double LABEL_OFFSET = KEY_WIDTH + 6;
    double x = MARGIN, top = canvas->y;
    for (const report_series *series = canvas->chart->first_series; series; series = series->next) {
        const double width = LABEL_OFFSET + estimate_text_width(series->name);
        if (x > MARGIN && x + width > CANVAS_WIDTH - MARGIN) {
            x = MARGIN;
            top = canvas->y;
        }
        if (canvas->out && canvas->chart->options.is_bar_chart)
            fprintf(canvas->out, "<path d=\"M%.1f %.1fh%.1f\" stroke=\"%s\" stroke-width=\"10\"/>\n", x,
                    top + FONT_SIZE, KEY_WIDTH, get_series_color(series));
        else if (canvas->out)
            draw_line_legend_key(canvas, series, x, top + FONT_SIZE, KEY_WIDTH);
        canvas->y = top;
        draw_wrapped_text(canvas, x + LABEL_OFFSET, TEXT_WIDTH - LABEL_OFFSET, FONT_SIZE, PRIMARY_TEXT,
                          series->name);
        x += width + 12;
    }
}

static void draw_header(svg_canvas *canvas) {
    const chart_options *options = &canvas->chart->options;
    canvas->y = 12;
    draw_wrapped_text(canvas, MARGIN, TEXT_WIDTH, 20, PRIMARY_TEXT " font-weight=\"600\"", options->title);
    draw_wrapped_text(canvas, MARGIN, TEXT_WIDTH, FONT_SIZE, SECONDARY_TEXT, options->subtitle);
    canvas->y += 8;
    if (canvas->chart->series_count > 1)
        draw_legend(canvas);
    canvas->y += LINE_HEIGHT;
}

// The report's scope and facts, so that a standalone figure states its source.
static void draw_footer(svg_canvas *canvas) {
    report *page = canvas->chart->page;
    const char *scope =
        page->subtitle ? arena_format(&page->memory, "%s. %s", page->title, page->subtitle) : nullptr;
    if (scope)
        draw_wrapped_text(canvas, MARGIN, TEXT_WIDTH, 10, SECONDARY_TEXT,
                          report_copy_text(page, scope, strlen(scope)));
    const char *facts = "";
    for (const report_item *item = page->first_item; item && facts; item = item->next)
        if (item->kind == ITEM_FACT)
            facts =
                arena_format(&page->memory, "%s%s%s: %s", facts, *facts ? " · " : "", item->name, item->text);
    draw_wrapped_text(canvas, MARGIN, TEXT_WIDTH, 10, SECONDARY_TEXT, facts ? facts : "");
}

void render_svg(const report_chart *chart, bool is_standalone, FILE *out) {
    svg_canvas header = {.chart = chart}, footer = {.chart = chart};
    draw_header(&header);
    if (is_standalone)
        draw_footer(&footer);
    const double plot_height = chart->options.is_bar_chart ? measure_bar_plot_height(chart) : MIN_PLOT_HEIGHT;
    const double height =
        ceil(fmax(MIN_CANVAS_HEIGHT, header.y + plot_height + X_AXIS_HEIGHT + footer.y + LINE_HEIGHT));
    const double bottom = height - footer.y - LINE_HEIGHT + 6;

    fprintf(out,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%.0f\" viewBox=\"0 0 %d %.0f\" "
            "role=\"img\" font-family=\"Helvetica, Arial, sans-serif\">\n",
            CANVAS_WIDTH, height, CANVAS_WIDTH, height);
    write_element(out, "<title>", chart->options.title, "</title>\n");
    if (is_standalone)
        fputs("<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n", out);
    svg_canvas canvas = {.chart = chart, .out = out};
    draw_header(&canvas);
    (chart->options.is_bar_chart ? draw_bar_plot : draw_line_plot)(&canvas, bottom);
    canvas.y = bottom + 4;
    if (is_standalone)
        draw_footer(&canvas);
    fputs("</svg>\n", out);
}
