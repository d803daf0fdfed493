// The CPU backend splits each operation into tasks for the thread pool. backend.h states the contracts.
#pragma once

#include "backend/cpu/kv_cache.h"
#include "base/thread_pool.h"
#include "kernels/kernels.h"

// The cosines, then the sines, of each row's RoPE angles. Layers with the same frequencies share them.
typedef struct {
    const float *inverse_frequencies; // nullptr until a layer of this pass has computed the table
    float *values;                    // [row_capacity][rotary_dim]
} rope_table;

// The arguments of store_kv.
typedef struct {
    const device_stream *stream;
    const attention_params *params;
    tensor_view qkv;
    float *rope_table; // [row_count][rotary_dim], or nullptr
} store_args;

struct device_stream {
    const kernels *kernels;
    thread_pool *pool;
    stream_shape shape;
    // The current pass:
    const batch *batch;
    bool has_selected_rows;
    kv_cache caches[MAX_BATCH_SEQUENCES]; // each sequence's own cache, or a slice of `transient_cache`
    store_args pending_store; // deferred, so that `attend` can fuse it; none if `params` is nullptr
    // Scratch memory:
    kv_cache transient_cache;
    size_t row_capacity;
    void *quantized; // [row_capacity] inputs of a matrix multiplication, in bf16 or int8
    rope_table rope_tables[2];
    float *queries; // [thread_count][TILE_ROWS] rows of head_dim
    size_t score_row_count, score_stride;
    float *scores; // [score_row_count][score_stride]: at least TILE_ROWS rows for each thread
    arena row_memory, score_memory;
};

static inline float *get_row(tensor_view tensor, size_t row_index) {
    return tensor.data + row_index * tensor.stride;
}

static inline const batch_row *get_batch_row(const device_stream *stream, size_t row_index) {
    return &stream->batch
                ->rows[stream->has_selected_rows ? stream->batch->output_rows[row_index] : row_index];
}

static inline const kv_cache *get_kv_cache(const device_stream *stream, const attention_params *params,
                                           const batch_row *row) {
    return params->is_cross ? stream->batch->sequences[row->sequence_index].cross_cache
                            : &stream->caches[row->sequence_index];
}

void cpu_linear(device_stream *stream, const linear_args *linear);
void cpu_add_norm(device_stream *stream, const add_norm_args *args);
void cpu_store_kv(device_stream *stream, const attention_params *params, tensor_view qkv);
void store_kv_rows(const store_args *args, size_t kv_head_index, size_t first_row, size_t row_count);
void flush_pending_store(device_stream *stream);
void cpu_attend(device_stream *stream, const attention_params *params, tensor_view qkv, tensor_view out,
                tensor_view pattern);
