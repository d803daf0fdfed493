// Drawing primitives for SVG charts. Styles are presentation attributes, which slide programs support and an
// HTML page's CSS can override.
#pragma once

#include "report/axis.h"
#include "report/format.h"

constexpr int CANVAS_WIDTH = 800;
constexpr int MARGIN = 24;
constexpr int FONT_SIZE = 15;
constexpr int LINE_HEIGHT = 20;
constexpr int X_AXIS_HEIGHT = 2 * LINE_HEIGHT + 8; // tick labels and the title

#define PRIMARY_TEXT "fill=\"#1c2330\""
#define SECONDARY_TEXT "class=\"secondary\" fill=\"#5b6576\""
#define ANCHOR_MIDDLE " text-anchor=\"middle\""
#define ANCHOR_END " text-anchor=\"end\""
#define GRID_LINE "stroke=\"#8892a2\" stroke-opacity=\"0.3\""

typedef struct {
    const report_chart *chart;
    FILE *out; // nullptr to measure text without drawing it
    double y;  // the baseline of the latest line of text
} svg_canvas;

double estimate_text_width(const char *text);
const char *get_series_color(const report_series *series);

void draw_text(const svg_canvas *canvas, double x, double y, const char *style, const char *text);

// Draws below `canvas->y`, and advances it.
void draw_wrapped_text(svg_canvas *canvas, double x, double width, int font_size, const char *style,
                       const char *text);
void draw_line(const svg_canvas *canvas, double x0, double y0, double x1, double y1, const char *style);

// Writes the <title> child of a point's element.
void write_tooltip(const svg_canvas *canvas, const report_series *series, const report_point *point);

/* line_chart.c and bar_chart.c. A plot extends from `canvas->y` to `bottom`. */

void draw_line_plot(const svg_canvas *canvas, double bottom);
void draw_line_legend_key(const svg_canvas *canvas, const report_series *series, double x, double y,
                          double width);
void draw_bar_plot(const svg_canvas *canvas, double bottom);
double measure_bar_plot_height(const report_chart *chart); // the minimum, without the axis
