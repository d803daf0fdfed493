// Horizontal bar plots. Bars with the same index in their series form a group.
#include <math.h>

#include "report/canvas.h"

#define WHISKER_LINE "class=\"whisker\" stroke=\"#1c2330\""

static constexpr double MAX_LABEL_WIDTH = 260;
static constexpr double MAX_BAR_THICKNESS = 34;
static constexpr double GROUP_GAP = 10;

typedef struct {
    size_t group_count;
    double label_width, min_group_height;
} bar_layout;

static double measure_label_height(const char *label, double width) {
    svg_canvas canvas = {};
    draw_wrapped_text(&canvas, 0, width, FONT_SIZE, "", label);
    return canvas.y;
}

static bar_layout compute_layout(const report_chart *chart) {
    bar_layout layout = {.min_group_height = (double)chart->series_count * (FONT_SIZE + 3)};
    for (const report_series *series = chart->first_series; series; series = series->next) {
        layout.group_count = max_size(layout.group_count, series->point_count);
        for (size_t i = 0; i < series->point_count; i++) {
            const char *label = series->points[i].label;
            layout.min_group_height =
                fmax(layout.min_group_height, measure_label_height(label, MAX_LABEL_WIDTH));
            layout.label_width =
                fmax(layout.label_width, fmin(estimate_text_width(label) + 1, MAX_LABEL_WIDTH));
        }
    }
    layout.min_group_height += GROUP_GAP;
    return layout;
}

double measure_bar_plot_height(const report_chart *chart) {
    const bar_layout layout = compute_layout(chart);
    return (double)layout.group_count * layout.min_group_height;
}

static void draw_bar(const svg_canvas *canvas, const axis_scale *scale, const report_series *series,
                     const report_point *point, double y, double thickness) {
    const bool is_drawable = scale_accepts_value(scale, point->y);
    const double value = is_drawable ? point->y : 0, spread = is_drawable ? point->spread : 0;
    const double zero_x = scale_get_pixel(scale, 0), value_x = scale_get_pixel(scale, value);
    const double whisker_end_x = scale_get_pixel(scale, value + spread);
    fprintf(canvas->out, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" rx=\"2\" fill=\"%s\">",
            fmin(zero_x, value_x), y - thickness / 2 + 1, fmax(fabs(value_x - zero_x), 1), thickness - 2,
            get_series_color(series));
    write_tooltip(canvas, series, point);
    fputs("</rect>\n", canvas->out);
    if (spread > 0)
        draw_line(canvas, scale_get_pixel(scale, value - spread), y, whisker_end_x, y, WHISKER_LINE);
    draw_text(canvas, fmax(zero_x, whisker_end_x) + 6, y + 5, PRIMARY_TEXT,
              format_value(point->y, canvas->chart->options.y.unit).text);
}

void draw_bar_plot(const svg_canvas *canvas, double bottom) {
    const report_chart *chart = canvas->chart;
    const bar_layout layout = compute_layout(chart);
    const double axis_y = bottom - X_AXIS_HEIGHT;
    const double group_height = (axis_y - canvas->y) / (double)max_size(layout.group_count, 1);
    const double thickness =
        fmin((group_height - GROUP_GAP) / (double)max_size(chart->series_count, 1), MAX_BAR_THICKNESS);
    axis_scale scale = scale_fit_values(chart);
    scale.start_pixel = MARGIN + layout.label_width + 12;
    scale.end_pixel = CANVAS_WIDTH - MARGIN - 72;
    for (int i = 0; i < scale.tick_count; i++) {
        const double x = scale_get_pixel(&scale, scale.ticks[i]);
        draw_line(canvas, x, canvas->y, x, axis_y, GRID_LINE);
        draw_text(canvas, x, axis_y + LINE_HEIGHT, SECONDARY_TEXT ANCHOR_MIDDLE,
                  format_tick(scale.ticks[i], chart->options.y.unit).text);
    }
    draw_text(canvas, (scale.start_pixel + scale.end_pixel) / 2, bottom - 4, PRIMARY_TEXT ANCHOR_MIDDLE,
              chart->options.y.title);
    size_t labeled_count = 0;
    double offset = (1 - (double)chart->series_count) * thickness / 2; // from the center of a group
    for (const report_series *series = chart->first_series; series; series = series->next) {
        for (size_t i = 0; i < series->point_count; i++) {
            const report_point *point = &series->points[i];
            const double center = canvas->y + ((double)i + 0.5) * group_height;
            if (i == labeled_count) {
                svg_canvas label = {chart, canvas->out,
                                    center - measure_label_height(point->label, layout.label_width) / 2 - 5};
                draw_wrapped_text(&label, scale.start_pixel - 12, layout.label_width, FONT_SIZE,
                                  PRIMARY_TEXT ANCHOR_END, point->label);
                labeled_count++;
            }
            draw_bar(canvas, &scale, series, point, center + offset, thickness);
        }
        offset += thickness;
    }
}
