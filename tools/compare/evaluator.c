#include "compare/evaluator.h"

#include <math.h>

typedef struct {
    const logit_evaluator *evaluator;
    logit_batch batch;
} evaluation_args;

static void evaluate_row(void *argument, size_t row, size_t thread_index) {
    const evaluation_args *args = argument;
    const logit_evaluator *evaluator = args->evaluator;
    const logit_batch *batch = &args->batch;
    const size_t vocab_size = batch->vocab_size;
    float *scratch = evaluator->scratch + 2 * thread_index * evaluator->max_vocab_size;
    const token_distribution q =
        compute_distribution(evaluator->kernels, batch->logits + row * vocab_size, vocab_size, scratch);
    row_metrics *metrics = &evaluator->metrics[row];
    *metrics = (row_metrics){.loss = NAN,
                             .kl = isnan(q.weight_sum) ? NAN : 0,
                             .top_token = (int32_t)q.top_token,
                             .top_probability = q.weights[q.top_token] / q.weight_sum};
    // A target outside the vocabulary is rejected by the forward pass that takes it as input.
    if (batch->targets && (size_t)batch->targets[row] < vocab_size)
        metrics->loss = q.log_sum_exp - q.logits[batch->targets[row]];
    metrics->is_finite = isfinite(batch->targets ? metrics->loss : q.weight_sum);
    token_distribution p = q;
    if (batch->reference_logits) {
        const float *reference = batch->reference_logits + (row - row % batch->group_size) * vocab_size;
        p = compute_distribution(evaluator->kernels, reference, vocab_size, scratch + vocab_size);
        metrics->kl = compute_kl_divergence(&p, &q);
    }
    metrics->agreement = isnan(p.weight_sum + q.weight_sum) ? NAN : (double)(p.top_token == q.top_token);
}

void evaluate_logits(const logit_evaluator *evaluator, logit_batch batch) {
    thread_pool_parallel_for(evaluator->pool, batch.row_count, evaluate_row,
                             &(evaluation_args){evaluator, batch});
}
