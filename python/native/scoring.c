#include "bindings.h"
#include "token_input.h"

pn_status pn_py_count_context_tokens(const pn_tokenizer *tokenizer, const char *context, size_t length,
                                     const int32_t *tokens, size_t token_count, size_t *context_count,
                                     pn_error *error) {
    return count_context_tokens(tokenizer, context, length, tokens, token_count, context_count, error);
}
