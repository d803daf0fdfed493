#include "profile/estimate.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

void estimate_add(estimate *running, double value) {
    const double deviation = value - running->mean;
    running->mean += deviation / ++running->count;
    running->squared_deviation_sum += deviation * (value - running->mean);
}

// The 97.5% quantile of Student's t. Beyond the table, two terms of its expansion are accurate to 0.3%.
static double get_critical_value(int degrees_of_freedom) {
    static const double table[] = {12.706, 4.303, 3.182, 2.776, 2.571};
    if (degrees_of_freedom <= (int)COUNT(table))
        return table[degrees_of_freedom - 1];
    return 1.96 + 2.372 / degrees_of_freedom + 2.823 / degrees_of_freedom / degrees_of_freedom;
}

double estimate_get_margin(const estimate *running) {
    const int count = running->count;
    if (count < 2)
        return NAN;
    return get_critical_value(count - 1) * sqrt(running->squared_deviation_sum / (count - 1) / count);
}

bool estimate_is_within_noise(const estimate *running) {
    return !(fabs(running->mean) > estimate_get_margin(running));
}

static int compare_doubles(const void *a, const void *b) {
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double compute_median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare_doubles);
    return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

double compute_median_absolute_deviation(double *values, size_t count, double median) {
    for (size_t i = 0; i < count; i++)
        values[i] = fabs(values[i] - median);
    return count < 2 ? NAN : compute_median(values, count);
}
