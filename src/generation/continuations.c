#include "generation/continuations.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "generation/encoder_batch.h"
#include "generation/sampler.h"
#include "generation/scoring.h"

// Sharing a prefix may end a batch early, and the extra pass costs about as much as this many tokens.
static constexpr size_t MIN_SHARED_TOKENS = 16;
static constexpr size_t SLOT_COUNT = 8;

// The token that an output row predicts.
typedef struct {
    pn_continuation *item;
    size_t token_index;
    bool is_greedy;
} target;

typedef struct {
    executor *executor;
    kv_cache_manager *caches;
    size_t top_k;
    pn_continuation **items; // the valid ones, sorted by their tokens
    size_t item_count;
    sampler *samplers;            // one per thread
    size_t slot_ends[SLOT_COUNT]; // the length of each slot in use, once its item has run
    size_t pending_slot_count;
    // For each output row of the batch:
    target *targets;
    int32_t *target_tokens;
    float *logprobs;
    size_t first_row; // of the logits that the executor holds
    pn_error *error;
} scorer;

static void rank_tokens(void *argument, size_t logit_row, size_t thread_index) {
    const scorer *s = argument;
    const size_t row = s->first_row + logit_row;
    const sampler *ranker = &s->samplers[thread_index];
    const float *logits = get_host_row(s->executor->logits, logit_row);
    if (!isfinite(s->logprobs[row]) || !sampler_find_top_k(ranker, logits, max_size(s->top_k, 1)))
        return;
    target *t = &s->targets[row];
    t->is_greedy = ranker->top[0].token == s->target_tokens[row];
    const double offset = (double)s->logprobs[row] - logits[s->target_tokens[row]];
    for (size_t i = 0; i < s->top_k; i++)
        t->item->top[(t->token_index - t->item->context_count) * s->top_k + i] =
            (pn_token_logprob){ranker->top[i].token, (float)(ranker->top[i].logit + offset)};
}

static void rank_chunk(void *argument, size_t first_row, size_t row_count) {
    scorer *s = argument;
    s->first_row = first_row;
    thread_pool_parallel_for(s->executor->pool, row_count, rank_tokens, s);
}

// Runs the batch, and releases the slots of the items that it completes.
static pn_status flush_batch(scorer *s) {
    batch *b = &s->executor->batch;
    if (b->row_count)
        TRY(compute_batch_logprobs(s->executor, s->target_tokens, s->logprobs, rank_chunk, s, s->error));
    for (size_t row = 0; row < b->output_count; row++) {
        const target t = s->targets[row];
        t.item->logprobs[t.token_index - t.item->context_count] = s->logprobs[row];
        t.item->is_greedy &= t.is_greedy;
        if (!isfinite(s->logprobs[row]) && t.item->error.status == PN_OK)
            (void)NOT_FINITE(&t.item->error, t.token_index - 1);
    }
    batch_clear(b);
    for (size_t i = 0; i < SLOT_COUNT; i++)
        if (s->slot_ends[i]) {
            s->caches->slots[i].sequence.length = (uint32_t)s->slot_ends[i];
            kv_cache_manager_release(s->caches, &s->caches->slots[i]);
            s->slot_ends[i] = 0;
        }
    s->pending_slot_count = 0;
    return PN_OK;
}

static size_t get_common_length(const pn_continuation *a, const pn_continuation *b) {
    size_t length = 0;
    while (length < min_size(a->count, b->count) && a->tokens[length] == b->tokens[length])
        length++;
    return length;
}

static int compare_items(const void *left, const void *right) {
    const pn_continuation *a = *(pn_continuation *const *)left, *b = *(pn_continuation *const *)right;
    const size_t length = get_common_length(a, b);
    if (length < min_size(a->count, b->count))
        return a->tokens[length] < b->tokens[length] ? -1 : 1;
    return (a->count > b->count) - (a->count < b->count);
}

// How many tokens item `index` can take from the cache of the one before it. The last token of a context
// always runs, for its logits.
static size_t get_shared_length(const scorer *s, size_t index) {
    if (index == 0 || index == s->item_count)
        return 0;
    const pn_continuation *item = s->items[index], *previous = s->items[index - 1];
    return min_size(get_common_length(item, previous), min_size(item->context_count, previous->count) - 1);
}

static pn_status acquire_slot(scorer *s, const pn_continuation *item, kv_slot **slot) {
    const executor *e = s->executor;
    if (s->pending_slot_count == SLOT_COUNT)
        TRY(flush_batch(s));
    TRY(kv_cache_manager_acquire(s->caches, e, SLOT_COUNT, item->tokens, item->context_count, item->count,
                                 true, slot, s->error));
    memcpy((*slot)->tokens, item->tokens, item->count * sizeof *item->tokens);
    return e->backend->reserve_kv_cache(e->stream, &(*slot)->sequence.cache, item->count - 1, s->error);
}

// Appends the item's tokens that `sequence` lacks, but for the last, which is never an input.
static pn_status append_item(scorer *s, pn_continuation *item, batch_sequence sequence) {
    executor *e = s->executor;
    for (size_t first = sequence.length, count; first < item->count - 1; first += count) {
        count = min_size(e->backend->max_batch_rows, item->count - 1 - first);
        if (!batch_has_capacity(e, count))
            TRY(flush_batch(s));
        const size_t end = first + count + 1; // of the targets
        const size_t first_target = min_size(max_size(first + 1, item->context_count), end);
        for (size_t i = first_target, row = e->batch.output_count; i < end; i++, row++) {
            s->targets[row] = (target){item, i};
            s->target_tokens[row] = item->tokens[i];
        }
        sequence.length += (uint32_t)count;
        batch_append(&e->batch, sequence, item->tokens + first, count, end - first_target);
    }
    return PN_OK;
}

static pn_status score_items(scorer *s) {
    batch_clear(&s->executor->batch);
    size_t cached_length = 0; // of the previous item, when it was appended
    for (size_t i = 0; i < s->item_count; i++) {
        pn_continuation *item = s->items[i];
        const size_t shared_length = get_shared_length(s, i);
        if (shared_length >= cached_length + MIN_SHARED_TOKENS)
            TRY(flush_batch(s));
        kv_slot *slot = nullptr;
        if (max_size(shared_length, get_shared_length(s, i + 1)) >= MIN_SHARED_TOKENS ||
            item->count - 1 > s->executor->backend->max_batch_rows)
            TRY(acquire_slot(s, item, &slot));
        cached_length = slot ? slot->sequence.length : 0;
        TRY(append_item(s, item, slot ? slot->sequence : (batch_sequence){}));
        if (slot) {
            s->slot_ends[slot - s->caches->slots] = item->count - 1;
            s->pending_slot_count++;
        }
    }
    return flush_batch(s);
}

static pn_status check_item(const loaded_model *model, size_t top_k, pn_continuation *item) {
    if (item->context_count == 0 || item->context_count > item->count)
        return FAIL(&item->error, PN_BAD_INPUT,
                    "the context has %zu of the %zu tokens, but must have at least 1 and at most all",
                    item->context_count, item->count);
    if (item->count - 1 > (size_t)model->spec.context)
        return FAIL(&item->error, PN_BAD_INPUT,
                    "the context and the continuation have %zu tokens, but this model scores at most %d; "
                    "shorten the context",
                    item->count, model->spec.context + 1);
    if (item->count > item->context_count && (!item->logprobs || (top_k && !item->top)))
        return FAIL(&item->error, PN_INVALID,
                    "pn_continuation needs `logprobs`, and `top` if top_k is not 0");
    return model_check_tokens(model, item->tokens, item->count, &item->error);
}

pn_status score_continuations(executor *e, kv_cache_manager *caches, size_t top_k, pn_continuation *items,
                              size_t item_count, pn_error *error) {
    const size_t max_rows = e->backend->max_batch_rows, thread_count = thread_pool_get_size(e->pool);
    arena memory = {};
    scorer s = {.executor = e,
                .caches = caches,
                .top_k = top_k,
                .items = (pn_continuation **)arena_alloc(&memory, item_count + 1, sizeof *s.items),
                .samplers = sampler_create_array(thread_count, e->model->kernels,
                                                 (size_t)e->model->spec.vocab, &memory),
                .targets = arena_alloc(&memory, max_rows, sizeof(target)),
                .target_tokens = arena_alloc(&memory, max_rows, sizeof(int32_t)),
                .logprobs = arena_alloc(&memory, max_rows, sizeof(float)),
                .error = error};
    for (pn_continuation *item = items; !memory.has_failed && item < items + item_count; item++) {
        item->error.status = check_item(e->model, top_k, item);
        item->is_greedy = item->error.status == PN_OK;
        if (item->error.status == PN_OK && item->count > item->context_count)
            s.items[s.item_count++] = item;
    }
    if (s.item_count)
        qsort((void *)s.items, s.item_count, sizeof *s.items, compare_items);
    kv_cache_manager_reset(caches);
    const pn_status status = memory.has_failed ? OUT_OF_MEMORY(error) : score_items(&s);
    for (size_t i = 0; i < SLOT_COUNT; i++) // a failure leaves some in use
        kv_cache_manager_release(caches, &caches->slots[i]);
    kv_cache_manager_reset(caches);
    arena_free(&memory);
    return status;
}
