#include "report/axis.h"

#include <math.h>

axis_scale scale_create(bool is_log) {
    return (axis_scale){.is_log = is_log, .low = INFINITY, .high = -INFINITY};
}

bool scale_accepts_value(const axis_scale *scale, double value) {
    return fabs(value) < 1e300 && (!scale->is_log || value > 1e-300);
}

void scale_include_value(axis_scale *scale, double value) {
    if (scale_accepts_value(scale, value)) {
        scale->low = fmin(scale->low, scale->is_log ? log10(value) : value);
        scale->high = fmax(scale->high, scale->is_log ? log10(value) : value);
    }
}

// Ticks at 1, 2, 5, 10, 20 and so on, for a range of less than two decades.
static void round_narrow_log_range(axis_scale *scale) {
    const double power = pow(10, floor(scale->low)), multiples[] = {1, 2, 5, 10, 20, 50, 100, 200, 500, 1000};
    for (size_t i = 0; i < COUNT(multiples); i++) {
        const double tick = power * multiples[i];
        scale->tick_count = log10(tick) <= scale->low ? 0 : scale->tick_count;
        scale->ticks[scale->tick_count++] = tick;
        if (log10(tick) >= scale->high)
            break;
    }
    scale->low = log10(scale->ticks[0]);
    scale->high = log10(scale->ticks[scale->tick_count - 1]);
}

void scale_round_range(axis_scale *scale) {
    // A narrower range would give ticks that print alike.
    if (!(scale->high - scale->low > fmax(1e-300, 1e-3 * fabs(scale->low)))) {
        scale->low = isfinite(scale->low) ? scale->low : 0;
        scale->high = scale->low + (scale->is_log     ? 0.3
                                    : scale->low == 0 ? 1
                                                      : fmax(0.01 * fabs(scale->low), 1e-290));
    }
    if (scale->is_log && scale->high - scale->low < 2) {
        round_narrow_log_range(scale);
        return;
    }
    const double min_step = fmax((scale->high - scale->low) / 6, scale->is_log);
    const double power = pow(10, floor(log10(min_step)));
    double step = power;
    for (int i = 0; step < min_step; i++)
        step = power * (const double[]){2, 5, 10, 20}[i];
    const double first = floor(scale->low / step), last = ceil(scale->high / step);
    scale->low = first * step;
    scale->high = last * step;
    for (; scale->tick_count <= last - first && scale->tick_count < MAX_TICK_COUNT; scale->tick_count++) {
        const double tick = (first + scale->tick_count) * step;
        scale->ticks[scale->tick_count] = scale->is_log ? pow(10, tick) : tick;
    }
}

axis_scale scale_fit_values(const report_chart *chart) {
    axis_scale scale = scale_create(chart->options.y.is_log);
    if (!chart->options.y.omits_zero)
        scale_include_value(&scale, 0);
    for (const report_series *series = chart->first_series; series; series = series->next)
        for (const report_point *point = series->points; point < series->points + series->point_count;
             point++) {
            scale_include_value(&scale, point->y);
            scale_include_value(&scale, point->y + point->spread);
            if (point->y < 0 || point->y > 2 * point->spread) // a wide band is clipped to keep the axis short
                scale_include_value(&scale, point->y - point->spread);
        }
    scale_round_range(&scale);
    return scale;
}

double scale_get_pixel(const axis_scale *scale, double value) {
    const double fraction =
        ((scale->is_log ? log10(value) : value) - scale->low) / (scale->high - scale->low);
    return scale->start_pixel + fmin(fmax(fraction, 0), 1) * (scale->end_pixel - scale->start_pixel);
}
