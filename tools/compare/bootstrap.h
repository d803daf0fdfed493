// A 95% confidence interval for a paired difference, by the non-overlapping block bootstrap.
#pragma once

#include <stddef.h>

typedef struct {
    double low, mean, high;
} confidence_interval;

// The interval of the sum of `a` minus the sum of `b`, which hold one value for each block. It is the
// symmetric studentized interval, which keeps its coverage with few blocks. With fewer than 4 blocks, `low`
// and `high` are NaN. The resampling seed is fixed.
confidence_interval bootstrap_paired_difference(const double *a, const double *b, size_t block_count);

static inline bool interval_excludes_zero(confidence_interval interval) {
    return interval.low > 0 || interval.high < 0;
}
