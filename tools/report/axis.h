// The range and ticks of a chart's axis, and the mapping from values to pixel coordinates.
#pragma once

#include "report/items.h"

constexpr int MAX_TICK_COUNT = 12;

typedef struct {
    bool is_log;
    double low, high;              // logarithms on a log axis
    double start_pixel, end_pixel; // the coordinates of `low` and `high`, which the caller sets
    double ticks[MAX_TICK_COUNT];
    int tick_count;
} axis_scale;

// A scale with an empty range.
axis_scale scale_create(bool is_log);

// Whether `value` is finite and, on a log axis, positive.
bool scale_accepts_value(const axis_scale *scale, double value);

// Extends the range to `value`, if the scale accepts it.
void scale_include_value(axis_scale *scale, double value);

// Extends the range to round numbers, and computes the ticks.
void scale_round_range(axis_scale *scale);

// The scale of a chart's y values and their spreads.
axis_scale scale_fit_values(const report_chart *chart);

// A value outside the range is clamped.
double scale_get_pixel(const axis_scale *scale, double value);
