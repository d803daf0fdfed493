// Line plots. Markers are hollow and differ in shape, and a line is widened and lightened under one that
// coincides with it, so that no series hides another.
#include <math.h>

#include "report/canvas.h"

static constexpr size_t MAX_MARKED_POINT_COUNT =
    50; // longer series have invisible markers, for their tooltips
static constexpr double LINE_WIDTH = 2.2;

typedef struct {
    const svg_canvas *canvas;
    axis_scale x, y;
} line_plot;

static bool is_drawable(const line_plot *plot, const report_point *point) {
    return scale_accepts_value(&plot->x, point->x) && scale_accepts_value(&plot->y, point->y);
}

static const char *get_dash_array(const report_series *series) { return series->is_dashed ? "7 5" : "none"; }

// Leaves the <path> element open.
static void begin_marker(FILE *out, const report_series *series, double x, double y, bool is_visible) {
    static const char *const shapes[] = {
        "m-5 0a5 5 0 1 0 10 0a5 5 0 1 0 -10 0", // circle
        "m-3 -3h6v6h-6z",                       // square
        "m0 -6l5.5 9.5h-11z",                   // triangle
        "m0 -7l7 7l-7 7l-7 -7z",                // diamond
        "m0 6l5.5 -9.5h-11z",                   // inverted triangle
    };
    fprintf(out,
            "<path transform=\"translate(%.1f %.1f)\" d=\"M0 0%s\" fill=\"none\" pointer-events=\"all\" "
            "stroke-width=\"1.6\" stroke=\"%s\">",
            x, y, shapes[series->style_index % COUNT(shapes)],
            is_visible ? get_series_color(series) : "none");
}

void draw_line_legend_key(const svg_canvas *canvas, const report_series *series, double x, double y,
                          double width) {
    fprintf(canvas->out,
            "<path d=\"M%.1f %.1fh%.1f\" stroke=\"%s\" stroke-width=\"%.1f\" stroke-dasharray=\"%s\"/>", x, y,
            width, get_series_color(series), LINE_WIDTH, get_dash_array(series));
    begin_marker(canvas->out, series, x + width / 2, y, series->point_count <= MAX_MARKED_POINT_COUNT);
    fputs("</path>\n", canvas->out);
}

// Whether most points of `lower` are covered by those of `upper`.
static bool is_series_covered(const line_plot *plot, const report_series *lower, const report_series *upper) {
    size_t covered_count = 0;
    for (size_t i = 0; i < min_size(lower->point_count, upper->point_count); i++) {
        const report_point *a = &lower->points[i], *b = &upper->points[i];
        covered_count += is_drawable(plot, a) && is_drawable(plot, b) && a->x == b->x &&
                         fabs(scale_get_pixel(&plot->y, a->y) - scale_get_pixel(&plot->y, b->y)) < LINE_WIDTH;
    }
    return 2 * covered_count > lower->point_count;
}

static double compute_line_width(const line_plot *plot, const report_series *series) {
    double width = LINE_WIDTH;
    for (const report_series *upper = series->next; upper; upper = upper->next)
        width += is_series_covered(plot, series, upper) ? 4 : 0;
    return fmin(width, 15);
}

static void write_coordinates(const line_plot *plot, const report_point *point, double spread_factor) {
    fprintf(plot->canvas->out, "%.1f,%.1f ", scale_get_pixel(&plot->x, point->x),
            scale_get_pixel(&plot->y, point->y + spread_factor * point->spread));
}

// Draws a run of drawable points, over the band of their spreads.
static void draw_segment(const line_plot *plot, const report_series *series, const report_point *begin,
                         const report_point *end) {
    FILE *out = plot->canvas->out;
    const double width = compute_line_width(plot, series);
    fprintf(out, "<polygon fill=\"%s\" fill-opacity=\"0.18\" points=\"", get_series_color(series));
    for (const report_point *point = begin; point < end; point++)
        write_coordinates(plot, point, 1);
    for (const report_point *point = end; point > begin; point--)
        write_coordinates(plot, point - 1, -1);
    fprintf(out,
            "\"/>\n<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"%.1f\" stroke-opacity=\"%g\" "
            "stroke-linejoin=\"round\" "
            "stroke-dasharray=\"%s\" points=\"",
            get_series_color(series), width, width > LINE_WIDTH ? 0.45 : 1, get_dash_array(series));
    for (const report_point *point = begin; point < end; point++)
        write_coordinates(plot, point, 0);
    fputs("\"/>\n", out);
}

// A non-finite value is a cross at the top, `cross_offset` pixels down. Returns whether there was one.
static bool draw_series(const line_plot *plot, const report_series *series, double cross_offset) {
    FILE *out = plot->canvas->out;
    const report_point *end = series->points + series->point_count;
    for (const report_point *begin = series->points, *next; begin < end; begin = next + (next < end)) {
        for (next = begin; next < end && is_drawable(plot, next);)
            next++;
        if (next > begin)
            draw_segment(plot, series, begin, next);
    }
    bool has_cross = false;
    for (const report_point *point = series->points; point < end; point++) {
        const double x = scale_get_pixel(&plot->x, point->x);
        if (is_drawable(plot, point)) {
            begin_marker(out, series, x, scale_get_pixel(&plot->y, point->y),
                         series->point_count <= MAX_MARKED_POINT_COUNT);
            write_tooltip(plot->canvas, series, point);
            fputs("</path>\n", out);
        } else if (scale_accepts_value(&plot->x, point->x) && !isfinite(point->y)) {
            fprintf(out, "<path d=\"M%.1f %.1fl8 8m0 -8l-8 8\" stroke=\"%s\" stroke-width=\"2\"/>\n", x - 4,
                    plot->y.end_pixel - 4 + cross_offset, get_series_color(series));
            has_cross = true;
        }
    }
    return has_cross;
}

static const char *format_axis_title(const report_chart *chart, const chart_axis *axis) {
    const char *title =
        axis->is_log ? arena_format(&chart->page->memory, "%s (log scale)", axis->title) : nullptr;
    return title ? title : axis->title;
}

// Returns the x coordinate at which the plot area starts.
static double draw_y_axis(const line_plot *plot) {
    const svg_canvas *canvas = plot->canvas;
    const chart_axis *axis = &canvas->chart->options.y;
    const axis_scale *scale = &plot->y;
    double left = 0;
    for (int i = 0; i < scale->tick_count; i++)
        left = fmax(left, MARGIN + LINE_HEIGHT + 16 +
                              estimate_text_width(format_tick(scale->ticks[i], axis->unit).text));
    for (int i = 0; i < scale->tick_count; i++) {
        const double y = scale_get_pixel(scale, scale->ticks[i]);
        draw_line(canvas, left, y, CANVAS_WIDTH - MARGIN, y, GRID_LINE);
        draw_text(canvas, left - 8, y + 5, SECONDARY_TEXT ANCHOR_END,
                  format_tick(scale->ticks[i], axis->unit).text);
    }
    draw_text(canvas, -(scale->start_pixel + scale->end_pixel) / 2, MARGIN + 8,
              PRIMARY_TEXT ANCHOR_MIDDLE " transform=\"rotate(-90)\"",
              format_axis_title(canvas->chart, axis));
    return left;
}

// The smallest x of any point that is above `previous`, or infinity.
static double find_next_x(const line_plot *plot, double previous) {
    double next = INFINITY;
    for (const report_series *series = plot->canvas->chart->first_series; series; series = series->next)
        for (size_t i = 0; i < series->point_count; i++)
            if (series->points[i].x > previous && scale_accepts_value(&plot->x, series->points[i].x))
                next = fmin(next, series->points[i].x);
    return next;
}

// Ticks are at the points' own x values if those are few, and otherwise at round numbers.
static void draw_x_axis(line_plot *plot, double left, double bottom) {
    constexpr size_t MAX_DATA_TICK_COUNT = 24;
    const svg_canvas *canvas = plot->canvas;
    const chart_axis *axis = &canvas->chart->options.x;
    axis_scale *scale = &plot->x;
    double data_ticks[MAX_DATA_TICK_COUNT], label_width = 0;
    size_t value_count = 0;
    for (double x = -INFINITY; (x = find_next_x(plot, x)) < INFINITY; value_count++) {
        scale_include_value(scale, x);
        data_ticks[value_count % MAX_DATA_TICK_COUNT] = x;
    }
    if (value_count > MAX_DATA_TICK_COUNT)
        scale_round_range(scale);
    const double *ticks = scale->tick_count ? scale->ticks : data_ticks;
    const size_t tick_count = scale->tick_count ? (size_t)scale->tick_count : value_count;
    for (size_t i = 0; i < tick_count; i++)
        label_width = fmax(label_width, estimate_text_width(format_tick(ticks[i], axis->unit).text));
    scale->start_pixel = left + LINE_HEIGHT;
    scale->end_pixel = CANVAS_WIDTH - MARGIN - fmax(LINE_HEIGHT, label_width / 2);
    if (scale->low == scale->high)
        scale->start_pixel = scale->end_pixel = (scale->start_pixel + scale->end_pixel) / 2;
    double next_free_x = 0;
    for (size_t i = 0; i < tick_count; i++) {
        const double x = scale_get_pixel(scale, ticks[i]);
        if (x < next_free_x)
            continue;
        draw_line(canvas, x, plot->y.start_pixel, x, plot->y.start_pixel + 5, GRID_LINE);
        draw_text(canvas, x, plot->y.start_pixel + LINE_HEIGHT + 2, SECONDARY_TEXT ANCHOR_MIDDLE,
                  format_tick(ticks[i], axis->unit).text);
        next_free_x = x + label_width + 6;
    }
    draw_text(canvas, (scale->start_pixel + scale->end_pixel) / 2, bottom - 4, PRIMARY_TEXT ANCHOR_MIDDLE,
              format_axis_title(canvas->chart, axis));
}

void draw_line_plot(const svg_canvas *canvas, double bottom) {
    line_plot plot = {canvas, scale_create(canvas->chart->options.x.is_log), scale_fit_values(canvas->chart)};
    plot.y.start_pixel = bottom - X_AXIS_HEIGHT;
    plot.y.end_pixel = canvas->y;
    draw_x_axis(&plot, draw_y_axis(&plot), bottom);
    double cross_offset = 0;
    for (const report_series *series = canvas->chart->first_series; series; series = series->next)
        cross_offset += draw_series(&plot, series, cross_offset) ? 10 : 0;
    if (cross_offset > 0)
        draw_text(canvas, CANVAS_WIDTH - MARGIN, bottom - 4, SECONDARY_TEXT ANCHOR_END, "× not finite");
}
