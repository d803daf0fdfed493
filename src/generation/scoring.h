// Log-probabilities of texts, in sliding windows. Short windows share a batch.
#pragma once

#include "runtime/executor.h"

// As pn_score, but the failure of a text is only in its `error`. `*cache` serves the windows that are longer
// than a batch.
pn_status score_texts(executor *e, kv_cache **cache, const pn_score_options *options, pn_scoring *texts,
                      size_t text_count, pn_error *error);

// Runs the executor's batch, and writes the log-probability of each output row's target. The optional
// `read_chunk` is called while the executor holds the logits of each chunk of rows on the host.
typedef void logits_reader(void *argument, size_t first_row, size_t row_count);
pn_status compute_batch_logprobs(executor *e, const int32_t *targets, float *logprobs,
                                 logits_reader *read_chunk, void *argument, pn_error *error);
