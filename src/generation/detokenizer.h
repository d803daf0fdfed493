// Converts a request's tokens to text for its callback, and withholds what could still become a stop string.
#pragma once

#include "base/error.h"

typedef struct {
    const pn_generate_options *options;
    size_t request_id;
    float logprob; // of the next token; the caller sets these two
    const pn_token_logprob *top;
    pn_decoder *decoder; // nullptr without a tokenizer
    char *pending_text;
    size_t pending_length;
} detokenizer;

// The prompt is decoded too, and discarded: some decoders treat the start of a text specially. Close the
// detokenizer even after a failure.
pn_status detokenizer_open(detokenizer *d, const pn_generate_options *options, size_t request_id,
                           const int32_t *prompt, size_t prompt_count, pn_error *error);
void detokenizer_close(detokenizer *d);

// Delivers a token, or with -1 the pending text. Sets `*stop_reason` to PN_STOP_STRING or PN_STOP_CALLER if
// the request ends here, and otherwise leaves it unchanged.
pn_status detokenizer_push(detokenizer *d, int32_t token, pn_stop_reason *stop_reason, pn_error *error);
