// Token ids from a list in text form, and from a context with its continuation.
#pragma once

#include "base/error.h"

// Parses NUL-terminated ids that are separated by spaces or commas, optionally in brackets. They are appended
// to `*tokens`, which is freed with pn_free.
[[nodiscard]] pn_status append_token_ids(const char *text, size_t length, int32_t vocab_size,
                                         int32_t **tokens, size_t *token_count, pn_error *error);

// Counts the tokens of the context, which is the first `context_length` bytes of the text that
// pn_encode_prompt encoded as `tokens`. A token that spans the boundary belongs to the continuation.
[[nodiscard]] pn_status count_context_tokens(const pn_tokenizer *tokenizer, const char *text,
                                             size_t context_length, const int32_t *tokens, size_t token_count,
                                             size_t *context_count, pn_error *error);
