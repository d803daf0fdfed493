// Means, vector operations and token distributions. Sums are float64, because a KL divergence of 1e-6 is the
// difference of two numbers near 100.
#pragma once

#include "kernels/kernels.h"

typedef struct {
    double sum, count;
} running_mean;

static inline void mean_add_value(running_mean *mean, double value) {
    mean->sum += value;
    mean->count++;
}

// NaN if no value was added.
static inline double mean_get_value(running_mean mean) { return mean.sum / mean.count; }

double compute_sum(const float *values, size_t count);
double compute_dot_product(const float *a, const float *b, size_t count);

// The angle between two vectors, divided by pi.
double compute_angular_distance(double dot_product, double a_squared_norm, double b_squared_norm);

typedef struct {
    const float *logits;  // [vocab_size]
    const float *weights; // [vocab_size], proportional to the probabilities
    size_t vocab_size;
    size_t top_token;
    double weight_sum; // NaN if the logits are not finite
    double log_sum_exp;
} token_distribution;

// The result points to `logits` and to `weights` [vocab_size], which this fills.
token_distribution compute_distribution(const kernels *kernels, const float *logits, size_t vocab_size,
                                        float *weights);

// KL(p || q) in nats.
double compute_kl_divergence(const token_distribution *p, const token_distribution *q);
