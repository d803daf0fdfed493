#include "embedding_prompt.h"

#include <string.h>

pn_status count_prompt_tokens(const pn_model_info *info, const pn_tokenizer *tokenizer, size_t *token_count,
                              pn_error *error) {
    const char *prompt = info->embedding_prompt;
    *token_count = 0;
    if (!prompt)
        return PN_OK;
    int32_t *tokens;
    TRY(pn_encode(tokenizer, prompt, strlen(prompt), true, &tokens, token_count, error));
    const int32_t last_token = *token_count ? tokens[*token_count - 1] : -1;
    pn_free(tokens);
    if (last_token < 0)
        return PN_OK;
    char *text;
    size_t length;
    TRY(pn_decode(tokenizer, &last_token, 1, true, &text, &length, error));
    pn_free(text);
    *token_count -= length == 0;
    return PN_OK;
}
