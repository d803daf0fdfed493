#include "compare/bootstrap.h"

#include <stdlib.h>

#include "base/numbers.h"

static constexpr size_t RESAMPLE_COUNT = 2000;
static constexpr size_t MIN_BLOCK_COUNT = 4; // with fewer, over 5% of the resamples have no variance

static int compare_doubles(const void *a, const void *b) {
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

// The absolute t statistic of one resample of the blocks, whose differences have the mean `block_mean`.
static double draw_t_statistic(const double *a, const double *b, size_t block_count, double block_mean,
                               size_t resample_index) {
    double sum = 0, sum_of_squares = 0;
    for (size_t i = 0; i < block_count; i++) {
        const size_t block = get_random_bits(0, resample_index * block_count + i) % block_count;
        const double deviation = a[block] - b[block] - block_mean;
        sum += deviation;
        sum_of_squares += deviation * deviation;
    }
    const double centered_sum_of_squares = sum_of_squares - sum * sum / (double)block_count;
    return centered_sum_of_squares > 0 ? fabs(sum) / sqrt(centered_sum_of_squares) : INFINITY;
}

confidence_interval bootstrap_paired_difference(const double *a, const double *b, size_t block_count) {
    double difference = 0, sum_of_squares = 0;
    for (size_t i = 0; i < block_count; i++)
        difference += a[i] - b[i];
    if (block_count < MIN_BLOCK_COUNT || !isfinite(difference))
        return (confidence_interval){NAN, difference, NAN};
    const double block_mean = difference / (double)block_count;
    for (size_t i = 0; i < block_count; i++)
        sum_of_squares += pow(a[i] - b[i] - block_mean, 2);
    double statistics[RESAMPLE_COUNT];
    for (size_t i = 0; i < RESAMPLE_COUNT; i++)
        statistics[i] = draw_t_statistic(a, b, block_count, block_mean, i);
    qsort(statistics, RESAMPLE_COUNT, sizeof *statistics, compare_doubles);
    const double margin =
        sum_of_squares > 0 ? statistics[RESAMPLE_COUNT * 95 / 100] * sqrt(sum_of_squares) : 0;
    return (confidence_interval){difference - margin, difference, difference + margin};
}
