#include "scored_bytes.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

pn_status subtract_unscored_bytes(const pn_tokenizer *tokenizer, int32_t bos_token, const char *text,
                                  const int32_t *tokens, size_t token_count, const float *logprobs,
                                  size_t *byte_count, pn_error *error) {
    pn_decoder *decoder = nullptr;
    pn_status status = pn_decoder_open(tokenizer, false, &decoder, error);
    for (size_t i = 0; i < token_count && status == PN_OK; i++) {
        const char *piece = "";
        size_t length = 0;
        status = pn_decoder_push(decoder, tokens[i], &piece, &length, error);
        if (status != PN_OK || (i > 0 && !isnan(logprobs[i - 1])))
            continue;
        const bool is_from_template = i == 0 && tokens[0] == bos_token && strncmp(text, piece, length) != 0;
        *byte_count -= is_from_template ? 0 : min_size(length, *byte_count);
    }
    pn_decoder_close(decoder);
    return status;
}
