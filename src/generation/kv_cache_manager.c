#include "generation/kv_cache_manager.h"

#include <stdlib.h>
#include <string.h>

// A new request reserves KV cache for at most this many generated tokens; the cache grows on demand.
enum { RESERVED_TOKENS = 1024 };

void kv_cache_manager_close(kv_cache_manager *manager, const executor *e) {
    for (kv_slot *slot = manager->slots; e->stream && slot < manager->slots + MAX_SLOTS; slot++) {
        e->backend->free_kv_cache(e->stream, slot->sequence.cache);
        e->backend->free_kv_cache(e->stream, slot->sequence.cross_cache);
        free(slot->tokens);
    }
}

void kv_cache_manager_reset(kv_cache_manager *manager) {
    for (kv_slot *slot = manager->slots; slot < manager->slots + MAX_SLOTS; slot++) {
        slot->sequence.length = slot->sequence.source_length = 0;
        slot->last_use = 0;
    }
}

pn_status kv_slot_reserve_tokens(kv_slot *slot, size_t token_count, pn_error *error) {
    if (token_count <= slot->token_capacity)
        return PN_OK;
    const size_t capacity = max_size(token_count, 2 * slot->token_capacity);
    int32_t *tokens = realloc(slot->tokens, capacity * sizeof *tokens);
    if (!tokens)
        return OUT_OF_MEMORY(error);
    slot->tokens = tokens;
    slot->token_capacity = capacity;
    return PN_OK;
}

static size_t get_common_prefix_length(const kv_slot *slot, const int32_t *tokens, size_t count) {
    size_t length = 0;
    while (length < min_size(slot->sequence.length, count) && slot->tokens[length] == tokens[length])
        length++;
    return length;
}

pn_status kv_cache_manager_acquire(kv_cache_manager *manager, const executor *e, size_t slot_count,
                                   const int32_t *prompt, size_t prompt_count, size_t token_capacity,
                                   bool reuses_prefix, kv_slot **acquired, pn_error *error) {
    kv_slot *match = nullptr;
    kv_slot *slot = nullptr;
    size_t match_length = 0;
    for (kv_slot *other = manager->slots; other < manager->slots + slot_count; other++) {
        const size_t length = reuses_prefix ? get_common_prefix_length(other, prompt, prompt_count) : 0;
        if (length > match_length &&
            executor_can_resume(e, other->sequence.cache, min_size(length, prompt_count - 1))) {
            match = other;
            match_length = length;
        }
        if (!other->is_in_use && (!slot || (reuses_prefix && other->last_use < slot->last_use)))
            slot = other;
    }
    // A prompt that contains most of a free slot's tokens, as the next turn of a chat does, continues in that
    // slot. Any other evicts the least recently used one.
    if (match && !match->is_in_use && 2 * match_length >= match->sequence.length)
        slot = match;
    match_length = min_size(match_length, prompt_count - 1);
    if (!slot)
        return FAIL(error, PN_INVALID, "all %zu KV cache slots are in use", slot_count);
    TRY(kv_slot_reserve_tokens(slot, token_capacity, error));
    TRY(e->backend->reserve_kv_cache(e->stream, &slot->sequence.cache,
                                     min_size(token_capacity, prompt_count + RESERVED_TOKENS), error));
    if (match && match != slot)
        e->backend->copy_kv_cache(e->stream, slot->sequence.cache, match->sequence.cache, match_length);
    memcpy(slot->tokens, prompt, prompt_count * sizeof *prompt);
    slot->sequence.length = (uint32_t)match_length;
    slot->is_in_use = true;
    *acquired = slot;
    return PN_OK;
}

void kv_cache_manager_release(kv_cache_manager *manager, kv_slot *slot) {
    slot->is_in_use = false;
    slot->last_use = ++manager->use_count;
}
