// Self-speculative decoding. A quantized copy of the model, or n-gram lookup, proposes tokens, and the model
// verifies them all in one pass, which costs little more than a pass over one token. The model's logits are
// batch-invariant and its own sample is always the one kept, so speculation changes only the speed.
#pragma once

#include "generation/draft_model.h"
#include "generation/ngram_lookup.h"

// MAX_DRAFT_TOKENS is for all sequences of a pass together.
enum { MAX_DRAFT_TOKENS = TILE_ROWS - 1, MARGIN_BUCKETS = 7 };

// The tokens that are proposed for one sequence.
typedef struct {
    batch_sequence sequence;
    token_history history; // without the proposal. Its last token is not in the sequence's cache yet
    int32_t *tokens;       // [max_count], which continue history.tokens
    size_t max_count;
    // Results:
    size_t count, draft_token_count; // all tokens, and the leading ones that came from the draft model
    size_t margin_buckets[MAX_DRAFT_TOKENS]; // of the latter
    double rejection_probability;            // of at least one token
} proposal;

// One scheduler's speculation. Until it has a draft model, it uses n-gram lookup alone.
typedef struct {
    const loaded_model *model;
    draft_slot *slot;
    const draft_model *draft;
    bool is_draft_unavailable;
    // Moving averages of the acceptance rate: overall, by the draft's logit margin, and by n-gram length.
    double acceptance_rate, rate_by_margin[MARGIN_BUCKETS], rate_by_ngram_length[MAX_NGRAM_LENGTH + 1];
} speculator;

speculator speculator_create(const loaded_model *model, draft_slot *slot);
bool speculator_is_enabled(const speculator *s, pn_drafting mode);

// Attaches the draft model, if `expected_step_count` more steps of `sequence_count` sequences, together with
// the steps that have run without it, repay building it. Returns the build time in ns.
uint64_t speculator_prepare_draft_model(speculator *s, thread_pool *pool, size_t sequence_count,
                                        size_t expected_step_count);

// Fills in the results of `count` proposals, whose sequences are all that the next pass runs.
void speculator_propose(speculator *s, executor *e, const screening_args *screening,
                        proposal *const *proposals, size_t count);

// The proposal's history was followed by `accepted_count` of its tokens and one more: the model's `samples`.
void speculator_update_rates(speculator *s, const proposal *p, const int32_t *samples, size_t accepted_count);
