#include "compare/statistics.h"

#include <math.h>
#include <string.h>

static constexpr size_t LANE_COUNT = 8; // independent partial sums, which the compiler vectorizes

// The sum of a * b, or of `a` alone.
static inline double accumulate_products(const float *a, const float *b, bool has_b, size_t count) {
    double partial_sums[LANE_COUNT] = {}, sum = 0;
    size_t index = 0;
    for (; index + LANE_COUNT <= count; index += LANE_COUNT)
#pragma GCC unroll 8
        for (size_t lane = 0; lane < LANE_COUNT; lane++)
            partial_sums[lane] += (double)a[index + lane] * (has_b ? b[index + lane] : 1);
    for (; index < count; index++)
        sum += (double)a[index] * (has_b ? b[index] : 1);
    for (size_t lane = 0; lane < LANE_COUNT; lane++)
        sum += partial_sums[lane];
    return sum;
}

double compute_sum(const float *values, size_t count) {
    return accumulate_products(values, nullptr, false, count);
}

double compute_dot_product(const float *a, const float *b, size_t count) {
    return accumulate_products(a, b, true, count);
}

double compute_angular_distance(double dot_product, double a_squared_norm, double b_squared_norm) {
    const double cosine = dot_product / sqrt(a_squared_norm * b_squared_norm);
    return acos(fabs(cosine) > 1 ? copysign(1, cosine) : cosine) / M_PI;
}

token_distribution compute_distribution(const kernels *kernels, const float *logits, size_t vocab_size,
                                        float *weights) {
    size_t top_token = 0;
    for (size_t candidate = 0; candidate < vocab_size && !isnan(logits[top_token]);) {
        top_token = candidate;
        candidate = kernels->find_above(logits, top_token + 1, vocab_size, logits[top_token]);
    }
    memcpy(weights, logits, vocab_size * sizeof *weights);
    kernels->softmax(weights, vocab_size, 1);
    // The kernel's float32 sum has an error of up to 1e-5, so the weights are summed again.
    const double weight_sum = isfinite(logits[top_token]) ? compute_sum(weights, vocab_size) : NAN;
    return (token_distribution){.logits = logits,
                                .weights = weights,
                                .vocab_size = vocab_size,
                                .top_token = top_token,
                                .weight_sum = weight_sum,
                                .log_sum_exp = logits[top_token] + log(weight_sum / weights[top_token])};
}

double compute_kl_divergence(const token_distribution *p, const token_distribution *q) {
    const double weighted_difference = compute_dot_product(p->weights, p->logits, p->vocab_size) -
                                       compute_dot_product(p->weights, q->logits, p->vocab_size);
    return weighted_difference / p->weight_sum - (p->log_sum_exp - q->log_sum_exp);
}
