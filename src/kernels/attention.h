// The layout of one head's keys and values, and the arguments of the kernels that multiply by them.
#pragma once

#include "kernels/packed_matrix.h"

enum { MAX_VALUE_DIMS = 2 * PANEL };

// Both arrays are panels in the layout of packed_matrix.h. A position is stored at position % capacity.
typedef struct kv_head {
    pn_type type;    // PN_F32, PN_F16 or PN_BF16
    size_t capacity; // positions, in whole panels
    size_t head_dim;
    char *keys;   // [capacity / PANEL] panels whose outputs are positions
    char *values; // [head_dim / PANEL] panels whose inputs are positions
} kv_head;

// Up to TILE_ROWS queries, and the positions from `begin` to `end`.
//
// compute_scores: out [row_count][end - begin] = in [row_count][head_dim] x keys, in whole panels. `begin` is
// a multiple of PANEL.
// sum_values: out [row_count][dim_count] = in [row_count][end - begin] x the values' dimensions from `dim`
// on, in whole panels. `begin` is even. If `end` is odd, 16-bit values at that position must be finite. In
// both, a row of `in` is padded with a zero to an even length.
typedef struct attention_tile {
    const kv_head *cache;
    size_t row_count, begin, end, dim;
    const float *in;
    float *out;
    size_t in_stride, out_stride; // floats
    size_t dim_count;             // at most MAX_VALUE_DIMS
} attention_tile;

static inline size_t get_element_bytes(pn_type type) { return get_weight_bits(type) / 8; }

// The bytes of one position in `keys`, and in `values`.
static inline size_t get_key_bytes(pn_type type, size_t head_dim) {
    return round_up(head_dim, 2) * get_element_bytes(type);
}
static inline size_t get_value_bytes(pn_type type, size_t head_dim) {
    return round_up(head_dim, PANEL) * get_element_bytes(type);
}

// The panel of keys that holds `position`.
static inline char *get_key_panel(const kv_head *cache, size_t position) {
    return cache->keys +
           position % cache->capacity / PANEL * PANEL * get_key_bytes(cache->type, cache->head_dim);
}

// In the panel of the dimensions from `dim` on, the values of `position`, which is even if the type is bf16.
static inline char *get_value_row(const kv_head *cache, size_t dim, size_t position) {
    return cache->values +
           (dim * cache->capacity + position % cache->capacity * PANEL) * get_element_bytes(cache->type);
}
