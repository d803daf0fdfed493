// One sequence's keys and values. A sliding-window layer is a ring buffer that holds its window and one
// batch, since a batch's keys are all stored before its first query attends.
#pragma once

#include "backend/backend.h"
#include "kernels/attention.h"

enum { MAX_BATCH_ROWS = 512 };

struct kv_cache {
    pn_type type;
    size_t head_count, head_dim;
    size_t layer_count; // 1 for a sequence that passes through the model once: each layer then reuses it
    size_t window_layer_count;        // the first layers
    size_t capacity, window_capacity; // positions in a layer of each kind, in whole panels
    position_range retained;          // the positions that the ring buffers hold
    char *bytes;                      // [layer_count][head_count] of keys, then values
    arena memory;
};

// Reserves capacity for `token_count` positions, and keeps the contents. False if memory runs out.
[[nodiscard]] bool kv_cache_reserve(kv_cache *cache, const stream_shape *shape, size_t token_count);

// `to` has capacity for `token_count` positions.
void kv_cache_copy(kv_cache *to, const kv_cache *from, size_t token_count);

// A one-layer cache in the memory of `whole`, from `first_position` on, which is a multiple of PANEL.
kv_cache kv_cache_slice(const kv_cache *whole, size_t first_position, size_t token_count);

// Updates `retained` for a pass that stores `position`. Position 0 starts a new sequence.
void kv_cache_record_store(kv_cache *cache, size_t position);

// As backend.can_resume_kv_cache.
bool kv_cache_can_resume(const kv_cache *cache, size_t window, size_t length);

kv_head kv_cache_get_head(const kv_cache *cache, size_t layer_index, size_t head_index);

// The most positions that any layer holds.
static inline size_t kv_cache_get_max_length(const kv_cache *cache) {
    return cache->window_layer_count == cache->layer_count ? cache->window_capacity : cache->capacity;
}

static inline size_t get_position_bytes(pn_type type, size_t head_dim) {
    return get_key_bytes(type, head_dim) + get_value_bytes(type, head_dim);
}
