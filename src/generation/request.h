// A generation request: a validated copy of the caller's prompt and options, and its progress.
#pragma once

#include "generation/detokenizer.h"
#include "generation/kv_cache_manager.h"
#include "generation/speculative.h"

typedef struct request {
    struct request *next; // in the scheduler's queue
    uint64_t id;
    pn_generation *generation; // the caller's, for the results
    pn_generate_options options;
    pn_sampling sampling;
    const int32_t *prompt; // may be empty, for BOS
    size_t prompt_count;
    pn_token_logprob *top; // [options.top_logprobs]
    bool is_cancelled;
    // While it runs:
    kv_slot *slot;
    detokenizer text;
    size_t length, max_length;      // tokens in the slot so far, with the prompt; and the length to stop at
    proposal proposal;              // speculative tokens past `length`; zero if this step does not speculate
    size_t row_count, output_count; // its rows in the current batch, and those of them that sample a token
    uint64_t start_ns;              // of the prefill, and then of the decoding
    arena memory;
} request;

// Replaces the defaults in `options` and validates it. `options->sampling` then points to `sampling`.
pn_status request_resolve_options(const loaded_model *model, pn_generate_options *options,
                                  pn_sampling *sampling, pn_error *error);

pn_status request_create(const loaded_model *model, const pn_generate_options *options,
                         pn_generation *generation, request **created, pn_error *error);
void request_free(request *r);

static inline token_history request_get_history(const request *r, size_t count) {
    return (token_history){r->slot->tokens, count, r->generation->seed, &r->sampling};
}

// Appends a sampled token and delivers its text. Returns false, with `*stop_reason`, if the request ends.
bool request_append_token(request *r, const loaded_model *model, int32_t token, pn_stop_reason *stop_reason);
