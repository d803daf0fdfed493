// Loss, KL divergence and top-1 agreement for rows of logits, computed in parallel.
#pragma once

#include "base/memory.h"
#include "base/thread_pool.h"
#include "compare/statistics.h"

typedef struct {
    double loss;          // NaN without targets
    double kl, agreement; // against the reference row, or else against the row itself
    int32_t top_token;
    double top_probability;
    bool is_finite;
} row_metrics;

typedef struct {
    const kernels *kernels;
    thread_pool *pool;
    size_t max_vocab_size;
    float *scratch;       // [thread_count][2][max_vocab_size]
    row_metrics *metrics; // [row_count] of the latest batch
} logit_evaluator;

typedef struct {
    size_t row_count, vocab_size;
    const float *logits;           // [row_count][vocab_size]
    const float *reference_logits; // optional; each group of rows is compared with the row at its start
    size_t group_size;
    const int32_t *targets; // [row_count], optional
} logit_batch;

// Fills `evaluator->metrics`.
void evaluate_logits(const logit_evaluator *evaluator, logit_batch batch);
