// Batches for encoders. Every token of a text attends to every other, so a text is never split across
// batches.
#pragma once

#include "runtime/forward.h"

// Validates a text, and reserves the capacity to run it alone. The executor's batch is cleared.
pn_status encoder_reserve_text(executor *e, const int32_t *tokens, size_t count, pn_error *error);

// Whether `count` more rows of a new sequence fit in the batch. Any reserved text fits in an empty one.
bool batch_has_capacity(const executor *e, size_t count);

// Runs an encoder-decoder's encoder, and fills `sequence`'s cross-attention cache.
pn_status encode_source(executor *e, batch_sequence *sequence, const int32_t *tokens, size_t count,
                        pn_error *error);

// Writes to `logits` a row for each of the last `output_count` tokens, and for each token that is
// `mask_token`. Without `logits`, every token runs through every layer and the head is skipped.
pn_status encoder_read_logits(executor *e, const int32_t *tokens, size_t count, size_t output_count,
                              int32_t mask_token, float *logits, pn_error *error);
