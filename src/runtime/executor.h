// An executor runs batches of one model: it owns a device stream, the activation buffers and the batch.
#pragma once

#include "model/model.h"

typedef union {
    struct { // each [row_capacity]
        tensor_view residual, normed, update, qkv, attended, hidden;
        tensor_view embedded, projected; // the input of project_in and the output of project_out
        tensor_view moments, update_moments;
    };
    tensor_view all[10];
} activation_buffers;

typedef struct {
    pn_probe options;
    uint64_t flops;        // since the last step
    uint64_t last_step_ns; // when it ended
    pn_step *pending;      // steps that a GPU has not timed yet
    size_t pending_count;
    tensor_view pattern; // attention weights, with options.attention_patterns
    size_t pattern_rows;
    float *qkv_copies; // host memory [2][qkv_copy_rows][stride]: before the QK-norm, and before RoPE
    size_t qkv_copy_rows;
    bool (*should_abort)(void *user); // optional
    void *abort_user;
    pn_error error; // of a synchronization that the probe caused
} probe_state;

typedef struct {
    const loaded_model *model;
    const backend *backend;
    device_stream *stream;
    thread_pool *pool;
    batch batch;
    size_t row_capacity, logit_row_capacity;
    activation_buffers buffers;
    tensor_view logits;
    probe_state probe;
    arena batch_memory;
    // The current pass:
    const network *network;
    size_t row_count;
    int layer_index;   // or -1 outside the layers
    tensor_view input; // of the next sublayer
} executor;

// `e` starts zeroed. Close it even after a failure.
pn_status executor_open(executor *e, const loaded_model *model, thread_pool *pool, pn_error *error);
void executor_close(executor *e);

// Reserves capacity for a batch of `row_count` rows. The batch must be empty.
pn_status executor_reserve_rows(executor *e, size_t row_count, pn_error *error);

// Starts a pass of `net` over the batch.
pn_status executor_begin_pass(executor *e, const network *net, pn_error *error);

// Completes the pass so far, and makes `row_count` rows of `result` readable at `result.host`.
pn_status executor_synchronize(executor *e, tensor_view result, size_t row_count, pn_error *error);

// Whether `cache`, which has held the first `length` tokens of a sequence, can continue from there. If not,
// the sequence must start again from position 0. Undoing up to max_batch_rows tokens is always possible.
static inline bool executor_can_resume(const executor *e, const kv_cache *cache, size_t length) {
    return length == 0 || !e->backend->can_resume_kv_cache ||
           e->backend->can_resume_kv_cache(e->stream, cache, length);
}

static inline void batch_clear(batch *b) { b->row_count = b->output_count = b->sequence_count = 0; }

// Appends the last `count` tokens of `sequence`, of which the last `output_count` are output rows.
batch_row *batch_append(batch *b, batch_sequence sequence, const int32_t *tokens, size_t count,
                        size_t output_count);

static inline float *get_host_row(tensor_view tensor, size_t row_index) {
    return tensor.host + row_index * tensor.stride;
}
