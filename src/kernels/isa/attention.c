// Writes the KV cache, and runs the GEMM microkernel on its keys and values.
#include "kernels/attention.h"

#include "kernels/isa/isa.h"

// The positions of values in one call of the microkernel. They stay in L1 while it reads them several times.
enum { VALUE_CHUNK_LENGTH = 128 };

INLINE size_t get_element_offset(pn_type type, size_t input, size_t output) {
    return get_type_size(type) *
           (type == PN_BF16 ? input / 2 * 2 * PANEL + output * 2 + input % 2 : input * PANEL + output);
}

// Rounds up to PANEL of `count` floats to `type`, and pads them with zeros.
INLINE void convert_elements(pn_type type, const float *in, size_t count, char *out) {
    for (size_t i = 0; i < PANEL; i += LANES)
        v_write(type, out, i, LANES,
                i + LANES <= count ? v_load(in + i)
                : i < count        ? v_read(PN_F32, in, i, count - i)
                                   : v_set(0));
}

// Writes PANEL dimensions from `dim` on, of which the key's first `count` are stored.
INLINE void store_dimensions(pn_type type, char *keys, char *values, size_t position, const float *key,
                             const float *value, size_t count) {
    const size_t size = get_type_size(type);
    char elements[PANEL * sizeof(float)];
    convert_elements(type, key, count, elements);
    keys += get_element_offset(type, 0, position % PANEL);
    UNROLL for (size_t i = 0; i < round_up(count, 2); i++) {
        memcpy(keys + get_element_offset(type, i, 0), elements + i * size, size);
    }
    values += get_element_offset(type, position % 2, 0);
    convert_elements(type, value, count, type == PN_BF16 ? elements : values);
    for (size_t i = 0; type == PN_BF16 && i < PANEL; i++)
        memcpy(values + get_element_offset(type, 0, i), elements + i * size, size);
}

INLINE void store_typed(pn_type type, const kv_head *cache, size_t position, const float *key,
                        const float *value) {
    char *keys = get_key_panel(cache, position);
    char *values = get_value_row(cache, 0, position / 2 * 2);
    for (size_t dim = 0; dim < cache->head_dim; dim += PANEL) {
        if (dim + PANEL <= cache->head_dim)
            store_dimensions(type, keys, values, position, key + dim, value + dim, PANEL);
        else
            store_dimensions(type, keys, values, position, key + dim, value + dim, cache->head_dim - dim);
        keys += get_element_offset(type, PANEL, 0);
        values += get_element_offset(type, cache->capacity, 0);
    }
}

void KERNEL(store_key_value)(const kv_head *cache, size_t position, const float *key, const float *value) {
    if (cache->type == PN_F32)
        store_typed(PN_F32, cache, position, key, value);
    else if (cache->type == PN_F16)
        store_typed(PN_F16, cache, position, key, value);
    else
        store_typed(PN_BF16, cache, position, key, value);
}

// Bytes. On Zen 3 a single float32 row runs fastest on the hardware prefetcher alone, and the best distance
// grows with the multiplications per cache line. Rows that take several passes prefetch a whole chunk ahead.
static size_t get_prefetch_distance(const attention_tile *tile) {
    if (LANES != 8)
        return PREFETCH_DISTANCE;
    if (tile->row_count > get_whole_tile_rows(tile->cache->type))
        return get_element_offset(tile->cache->type, VALUE_CHUNK_LENGTH, 0);
    return (tile->row_count * sizeof(float) / get_type_size(tile->cache->type) - 1) * 512;
}

static void multiply_panel(const attention_tile *tile, microkernel_args *args) {
    args->in_stride = tile->in_stride * sizeof(float);
    args->out_stride = tile->out_stride;
    args->prefetch_address = (uintptr_t)args->weights + get_prefetch_distance(tile);
    args->prefetch_stride = PANEL * sizeof(float);
    KERNEL(run_microkernel)(args, tile->row_count, tile->cache->type, PN_F32);
}

// The tile's positions from `position` on that precede the end of the ring buffer.
static size_t count_contiguous_positions(const attention_tile *tile, size_t position) {
    return min_size(tile->end, round_up(position + 1, tile->cache->capacity)) - position;
}

void KERNEL(compute_scores)(const attention_tile *tile) {
    const kv_head *cache = tile->cache;
    microkernel_args args = {.in = tile->in,
                             .depth = cache->head_dim,
                             .panel_stride = PANEL * get_key_bytes(cache->type, cache->head_dim)};
    for (size_t position = tile->begin; position < tile->end;) {
        const size_t panel_count = min_size(divide_up(count_contiguous_positions(tile, position), PANEL),
                                            get_tile_panel_limit(cache->type, tile->row_count));
        args.part = get_panel_part(panel_count);
        args.weights = get_key_panel(cache, position);
        args.out = tile->out + position - tile->begin;
        multiply_panel(tile, &args);
        position += panel_count * PANEL;
    }
}

static void sum_value_panels(const attention_tile *tile, size_t dim, panel_part part) {
    const kv_head *cache = tile->cache;
    microkernel_args args = {.out = tile->out + dim - tile->dim,
                             .part = part,
                             .panel_stride = get_element_offset(cache->type, cache->capacity, 0)};
    for (size_t position = tile->begin; position < tile->end; position += args.depth) {
        args.in = tile->in + position - tile->begin;
        args.weights = get_value_row(cache, dim, position);
        args.depth = min_size(VALUE_CHUNK_LENGTH, count_contiguous_positions(tile, position));
        args.accumulates = position > tile->begin;
        multiply_panel(tile, &args);
    }
}

void KERNEL(sum_values)(const attention_tile *tile) {
    const bool is_pair =
        get_tile_panel_limit(tile->cache->type, tile->row_count) > 1 && tile->dim_count > PANEL;
    sum_value_panels(tile, tile->dim, is_pair ? TWO_PANELS : WHOLE_PANEL);
    if (!is_pair && tile->dim_count > PANEL)
        sum_value_panels(tile, tile->dim + PANEL, WHOLE_PANEL);
}
