#include "token_input.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

pn_status append_token_ids(const char *text, size_t length, int32_t vocab_size, int32_t **tokens,
                           size_t *token_count, pn_error *error) {
    static const char separators[] = " \t\r\n,[]";
    int32_t *ids = realloc(*tokens, (*token_count + length / 2 + 1) * sizeof *ids);
    if (!ids)
        return OUT_OF_MEMORY(error);
    *tokens = ids;
    for (const char *cursor = text; (cursor += strspn(cursor, separators)) < text + length;) {
        const size_t id_length = strcspn(cursor, separators);
        char *end = nullptr;
        const long id = strtol(cursor, &end, 10);
        if (id_length == 0 || end != cursor + id_length || id < 0 || id >= vocab_size)
            return FAIL(error, PN_BAD_INPUT, "'%.*s' is not a token id; expected an integer from 0 to %d",
                        (int)min_size(id_length, 40), cursor, vocab_size - 1);
        ids[(*token_count)++] = (int32_t)id;
        cursor = end;
    }
    return PN_OK;
}

pn_status count_context_tokens(const pn_tokenizer *tokenizer, const char *text, size_t context_length,
                               const int32_t *tokens, size_t token_count, size_t *context_count,
                               pn_error *error) {
    int32_t *context_tokens = nullptr;
    size_t count = 0;
    TRY(pn_encode_prompt(tokenizer, text, context_length, &context_tokens, &count, error));
    *context_count = 0;
    while (*context_count < min_size(count, token_count) &&
           context_tokens[*context_count] == tokens[*context_count])
        ++*context_count;
    pn_free(context_tokens);
    return PN_OK;
}
