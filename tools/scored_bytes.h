// The denominator of bits per byte.
#pragma once

#include "prenorm.h"

// Subtracts from `*byte_count`, the length of `text`, the bytes of the tokens that have no log-probability:
// the first, unless the template added it, and any with a NaN in `logprobs` [token_count - 1].
pn_status subtract_unscored_bytes(const pn_tokenizer *tokenizer, int32_t bos_token, const char *text,
                                  const int32_t *tokens, size_t token_count, const float *logprobs,
                                  size_t *byte_count, pn_error *error);
