// An embedding model's default prompt.
#pragma once

#include "base/error.h"

// As in sentence-transformers: the prompt's tokens with the template, less a final special token.
// The count is 0 without a prompt.
[[nodiscard]] pn_status count_prompt_tokens(const pn_model_info *info, const pn_tokenizer *tokenizer,
                                            size_t *token_count, pn_error *error);
