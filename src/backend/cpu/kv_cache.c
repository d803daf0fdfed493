#include "backend/cpu/kv_cache.h"

#include <string.h>

// The positions that one head has in the first `layer_count` layers.
static size_t count_positions(const kv_cache *cache, size_t layer_count) {
    const size_t window_layer_count = min_size(layer_count, cache->window_layer_count);
    return window_layer_count * cache->window_capacity + (layer_count - window_layer_count) * cache->capacity;
}

kv_head kv_cache_get_head(const kv_cache *cache, size_t layer_index, size_t head_index) {
    layer_index %= cache->layer_count;
    const size_t capacity =
        layer_index < cache->window_layer_count ? cache->window_capacity : cache->capacity;
    const size_t first_position =
        count_positions(cache, layer_index) * cache->head_count + head_index * capacity;
    char *keys = cache->bytes + first_position * get_position_bytes(cache->type, cache->head_dim);
    return (kv_head){cache->type, capacity, cache->head_dim, keys,
                     keys + capacity * get_key_bytes(cache->type, cache->head_dim)};
}

// Ring buffers of different capacities have not wrapped around within `token_count`, so slots correspond.
static void copy_head(kv_head to, kv_head from, size_t token_count) {
    const size_t slot_count = min_size(round_up(token_count, PANEL), from.capacity);
    memcpy(to.keys, from.keys, slot_count * get_key_bytes(from.type, from.head_dim));
    for (size_t dim = 0; dim < from.head_dim; dim += PANEL)
        memcpy(get_value_row(&to, dim, 0), get_value_row(&from, dim, 0),
               slot_count * PANEL * get_element_bytes(from.type));
}

void kv_cache_copy(kv_cache *to, const kv_cache *from, size_t token_count) {
    for (size_t layer = 0; layer < from->layer_count; layer++)
        for (size_t head = 0; head < from->head_count; head++)
            copy_head(kv_cache_get_head(to, layer, head), kv_cache_get_head(from, layer, head), token_count);
    to->retained = (position_range){from->retained.begin, min_size(from->retained.end, token_count)};
}

bool kv_cache_reserve(kv_cache *cache, const stream_shape *shape, size_t token_count) {
    if (token_count <= cache->capacity)
        return true;
    const size_t doubled = min_size(2 * cache->capacity, shape->context_length);
    const size_t capacity = round_up(max_size(token_count, doubled), PANEL);
    // The extra panel allows for a window and a batch that begin and end inside panels.
    const size_t ring_capacity = round_up(shape->window + MAX_BATCH_ROWS, PANEL) + PANEL;
    kv_cache grown = {.type = shape->cache_type,
                      .head_count = shape->kv_head_count,
                      .head_dim = shape->head_dim,
                      .layer_count = shape->layer_count,
                      .window_layer_count = shape->window_layer_count,
                      .capacity = capacity,
                      .window_capacity = min_size(capacity, ring_capacity)};
    if (kv_cache_get_max_length(&grown) == kv_cache_get_max_length(cache)) { // only full ring buffers
        cache->capacity = capacity;
        return true;
    }
    grown.bytes = arena_alloc(&grown.memory, count_positions(&grown, grown.layer_count) * grown.head_count,
                              get_position_bytes(grown.type, grown.head_dim));
    if (!grown.bytes)
        return false;
    kv_cache_copy(&grown, cache, cache->capacity);
    arena_free(&cache->memory);
    *cache = grown;
    return true;
}

kv_cache kv_cache_slice(const kv_cache *whole, size_t first_position, size_t token_count) {
    const size_t position_bytes = whole->head_count * get_position_bytes(whole->type, whole->head_dim);
    return (kv_cache){.type = whole->type,
                      .head_count = whole->head_count,
                      .head_dim = whole->head_dim,
                      .layer_count = 1,
                      .capacity = round_up(token_count, PANEL),
                      .bytes = whole->bytes + first_position * position_bytes};
}

void kv_cache_record_store(kv_cache *cache, size_t position) {
    const position_range earlier = position ? cache->retained : (position_range){};
    const size_t end = round_up(position + 1, PANEL);
    cache->retained = (position_range){max_size(earlier.begin, end - min_size(end, cache->window_capacity)),
                                       max_size(earlier.end, position + 1)};
}

bool kv_cache_can_resume(const kv_cache *cache, size_t window, size_t length) {
    const size_t first_key = length + 1 - min_size(length + 1, window);
    return cache->window_layer_count == 0 ||
           (cache->retained.begin <= first_key && length <= cache->retained.end);
}
