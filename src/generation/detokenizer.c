#include "generation/detokenizer.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

pn_status detokenizer_open(detokenizer *d, const pn_generate_options *options, size_t request_id,
                           const int32_t *prompt, size_t prompt_count, pn_error *error) {
    *d = (detokenizer){.options = options, .request_id = request_id};
    if (!options->tokenizer)
        return PN_OK;
    TRY(pn_decoder_open(options->tokenizer, false, &d->decoder, error));
    const char *text = nullptr;
    size_t length = 0;
    for (size_t i = 0; i < prompt_count; i++)
        TRY(pn_decoder_push(d->decoder, prompt[i], &text, &length, error));
    return PN_OK;
}

void detokenizer_close(detokenizer *d) {
    pn_decoder_close(d->decoder);
    free(d->pending_text);
    *d = (detokenizer){};
}

// The offset of the first stop string or, with `allows_prefix`, of a prefix of one at the end; else the
// length.
static size_t find_stop_string(const detokenizer *d, bool allows_prefix) {
    for (size_t offset = 0; d->options->stops && offset < d->pending_length; offset++)
        for (const char *const *stop = d->options->stops; *stop; stop++) {
            const size_t remaining = d->pending_length - offset;
            const size_t length = strlen(*stop);
            if ((allows_prefix || length <= remaining) &&
                memcmp(d->pending_text + offset, *stop, min_size(length, remaining)) == 0)
                return offset;
        }
    return d->pending_length;
}

pn_status detokenizer_push(detokenizer *d, int32_t token, pn_stop_reason *stop_reason, pn_error *error) {
    const char *text = "";
    size_t length = 0;
    if (d->decoder)
        TRY(pn_decoder_push(d->decoder, token, &text, &length, error));
    char *pending_text = realloc(d->pending_text, d->pending_length + length + 1);
    if (!pending_text)
        return OUT_OF_MEMORY(error);
    d->pending_text = pending_text;
    memcpy(pending_text + d->pending_length, text, length + 1);
    d->pending_length += length;

    size_t ready_length = find_stop_string(d, false);
    const bool has_stop = ready_length < d->pending_length;
    if (!has_stop && token >= 0)
        ready_length = find_stop_string(d, true);
    const char next = pending_text[ready_length];
    pending_text[ready_length] = '\0';
    const pn_piece piece = {d->request_id, token, pending_text, ready_length, d->logprob, d->top};
    if (d->options->on_piece && (token >= 0 || ready_length) &&
        !d->options->on_piece(d->options->user, &piece))
        *stop_reason = PN_STOP_CALLER;
    if (has_stop)
        *stop_reason = PN_STOP_STRING;
    pending_text[ready_length] = next;
    d->pending_length -= ready_length;
    memmove(pending_text, pending_text + ready_length, d->pending_length);
    return PN_OK;
}
