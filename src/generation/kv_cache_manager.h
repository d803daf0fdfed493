// A context's KV caches, one per slot, and prefix caching: a slot remembers its tokens after its request has
// finished, so that a later prompt with the same prefix does not compute it again.
#pragma once

#include "runtime/executor.h"

enum { MAX_SLOTS = 16 };

typedef struct {
    batch_sequence
        sequence; // the caches. `length` counts the verified tokens whose keys and values they hold
    int32_t *tokens;
    size_t token_capacity;
    bool is_in_use;
    uint64_t last_use; // for LRU eviction
} kv_slot;

typedef struct {
    kv_slot slots[MAX_SLOTS];
    uint64_t use_count;
} kv_cache_manager;

// Grows `slot->tokens`, and keeps its contents.
pn_status kv_slot_reserve_tokens(kv_slot *slot, size_t token_count, pn_error *error);

void kv_cache_manager_close(kv_cache_manager *manager, const executor *e);

// Forgets every slot's tokens and source, and keeps the memory.
void kv_cache_manager_reset(kv_cache_manager *manager);

// Takes a free one of the first `slot_count` slots, with capacity for `token_capacity` tokens, and fills it
// with `prompt`. With `reuses_prefix`, its cache starts with the longest cached prefix of all but the last
// token that it can resume from.
pn_status kv_cache_manager_acquire(kv_cache_manager *manager, const executor *e, size_t slot_count,
                                   const int32_t *prompt, size_t prompt_count, size_t token_capacity,
                                   bool reuses_prefix, kv_slot **acquired, pn_error *error);
void kv_cache_manager_release(kv_cache_manager *manager, kv_slot *slot);
