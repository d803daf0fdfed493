// Statistics of repeated measurements: a mean with its confidence interval, and a median with its spread.
#pragma once

#include <stddef.h>

typedef struct {
    int count;
    double mean, squared_deviation_sum; // the sum of squared deviations from the mean
} estimate;

void estimate_add(estimate *running, double value);

// Half the width of the mean's 95% confidence interval. NaN with fewer than two values.
double estimate_get_margin(const estimate *running);

// Whether that interval includes 0, or is unknown.
bool estimate_is_within_noise(const estimate *running);

// Sorts `values`. `count` is at least 1.
double compute_median(double *values, size_t count);

// The median absolute deviation from `median`; NaN with fewer than two values. Overwrites `values`.
double compute_median_absolute_deviation(double *values, size_t count, double median);
