// Applies the QK-norm and RoPE to the queries and keys, and writes the keys and values to the caches.
#include "backend/cpu/stream.h"
#include "base/numbers.h"

enum { TASK_ROWS = PANEL };

static void compute_rope_row(void *argument, size_t row_index, size_t) {
    const store_args *args = argument;
    const size_t pair_count = args->params->rotary_dim / 2;
    const float position = (float)get_batch_row(args->stream, row_index)->position;
    float *cosines = args->rope_table + row_index * args->params->rotary_dim;
    for (size_t i = 0; i < pair_count; i++) {
        const cos_sin_pair pair = portable_cos_sin(position * args->params->inverse_frequencies[i]);
        cosines[i] = (float)pair.cosine;
        cosines[pair_count + i] = (float)pair.sine;
    }
}

// Sets `args->rope_table`, and computes it unless an earlier layer of this pass has.
static void prepare_rope_table(device_stream *stream, store_args *args) {
    const float *frequencies = args->params->inverse_frequencies;
    rope_table *table = stream->rope_tables;
    table += table->inverse_frequencies && table->inverse_frequencies != frequencies;
    args->rope_table = table->values;
    if (table->inverse_frequencies != frequencies)
        thread_pool_parallel_for(stream->pool, stream->batch->row_count, compute_rope_row, args);
    table->inverse_frequencies = frequencies;
}

static void apply_rope(float *x, const float *cosines, size_t pair_count) {
    const float *sines = cosines + pair_count;
#pragma omp simd
    for (size_t i = 0; i < pair_count; i++) {
        const float first = x[i];
        const float second = x[pair_count + i];
        x[i] = first * cosines[i] - second * sines[i];
        x[pair_count + i] = second * cosines[i] + first * sines[i];
    }
}

// Normalizes each consecutive `norm->width` of the `count` values in place. It is never Dynamic Tanh.
static void normalize_heads(const kernels *kernels, const norm_params *norm, float *x, size_t count) {
    const norm_kernel_args args = {.options = {.kind = (pn_norm_kind)norm->kind,
                                               .width = norm->width,
                                               .x = x,
                                               .alpha = 1,
                                               .gamma = norm->gamma,
                                               .beta = norm->beta,
                                               .eps = norm->eps,
                                               .out = x},
                                   .stride = norm->width};
    kernels->add_norm(&args, NORM_ALL, 0, count / norm->width);
}

static void apply_qk_norm(void *argument, size_t row_index, size_t) {
    const store_args *args = argument;
    const attention_params *params = args->params;
    const size_t query_width = params->head_count * params->head_dim;
    float *queries = get_row(args->qkv, row_index);
    normalize_heads(args->stream->kernels, params->query_norm, queries, query_width);
    normalize_heads(args->stream->kernels, params->key_norm, queries + query_width,
                    params->kv_head_count * params->head_dim);
}

static float *get_key(const store_args *args, size_t row_index, size_t kv_head_index) {
    const attention_params *params = args->params;
    return get_row(args->qkv, row_index) +
           ((params->is_cross ? 0 : params->head_count) + kv_head_index) * params->head_dim;
}

// Stores that miss the CPU cache are slow, so this prefetches a row's input and its share of the panel.
[[gnu::always_inline]] static inline void prefetch_row(const kv_head *cache, size_t position,
                                                       const float *key, const float *value) {
    const size_t element_bytes = get_element_bytes(cache->type);
    const char *keys = get_key_panel(cache, position) + position % PANEL * cache->head_dim * element_bytes;
    const char *values = get_value_row(cache, 0, position);
    for (size_t dim = 0; dim < cache->head_dim; dim += PANEL / 2) {
        __builtin_prefetch(key + dim);
        __builtin_prefetch(value + dim);
        __builtin_prefetch(keys + dim * element_bytes, 1);
        __builtin_prefetch(values + (dim / PANEL * PANEL * cache->capacity + dim % PANEL) * element_bytes, 1);
    }
}

// Handles one KV head, with the query heads that share it, for rows of the whole batch.
void store_kv_rows(const store_args *args, size_t kv_head_index, size_t first_row, size_t row_count) {
    const attention_params *params = args->params;
    const batch *batch = args->stream->batch;
    const size_t group_size = params->head_count / params->kv_head_count;
    const size_t value_offset = params->kv_head_count * params->head_dim;
    kv_head cache = {};
    for (size_t i = first_row; i < first_row + row_count; i++) {
        const batch_row *row = &batch->rows[i];
        const size_t length = batch->sequences[row->sequence_index].length;
        if (i == first_row || row->sequence_index != row[-1].sequence_index)
            cache = kv_cache_get_head(get_kv_cache(args->stream, params, row), params->layer_index,
                                      kv_head_index);
        if (row->position + PANEL < length) {
            const float *later_key = get_key(args, i + PANEL / 4, kv_head_index);
            prefetch_row(&cache, row->position + PANEL, later_key, later_key + value_offset);
        }
        float *key = get_key(args, i, kv_head_index);
        if (args->rope_table) {
            const float *cosines = args->rope_table + i * params->rotary_dim;
            for (size_t head = kv_head_index * group_size; head < (kv_head_index + 1) * group_size; head++)
                apply_rope(get_row(args->qkv, i) + head * params->head_dim, cosines, params->rotary_dim / 2);
            apply_rope(key, cosines, params->rotary_dim / 2);
        }
        args->stream->kernels->store_key_value(&cache, row->position, key, key + value_offset);
        // 16-bit values are read in pairs of positions, and a weight of zero does not cancel a stale NaN.
        if (cache.type != PN_F32 && row->position + 1 == length && length % 2)
            args->stream->kernels->store_key_value(&cache, length, key, key + value_offset);
    }
}

static void run_store_task(void *argument, size_t task_index, size_t) {
    const store_args *args = argument;
    const size_t row_count = args->stream->batch->row_count;
    const size_t block_count = divide_up(row_count, TASK_ROWS);
    const size_t first_row = task_index % block_count * TASK_ROWS;
    store_kv_rows(args, task_index / block_count, first_row, min_size(TASK_ROWS, row_count - first_row));
}

void flush_pending_store(device_stream *stream) {
    store_args *args = &stream->pending_store;
    if (args->params)
        thread_pool_parallel_for(stream->pool,
                                 args->params->kv_head_count * divide_up(stream->batch->row_count, TASK_ROWS),
                                 run_store_task, args);
    args->params = nullptr;
}

void cpu_store_kv(device_stream *stream, const attention_params *params, tensor_view qkv) {
    store_args *args = &stream->pending_store;
    *args = (store_args){stream, params, qkv};
    if (params->query_norm)
        thread_pool_parallel_for(stream->pool, stream->batch->row_count, apply_qk_norm, args);
    if (params->inverse_frequencies)
        prepare_rope_table(stream, args);
    if (params->is_cross) // `attend` follows in a later pass
        flush_pending_store(stream);
}
