// The device interface: the only way from the forward pass to a kernel. A backend is a table of functions.
//
// A pass is begin_pass, then operations, then synchronize; more operations and synchronizations may follow.
// A backend may defer operations until synchronize, and so fuse them or replay them as a graph. It copies
// the argument structs; the batch, the parameters and the weights stay valid meanwhile. Any row_count may be
// 0. This header is also compiled as C++.
#pragma once

#include "kernels/packed_matrix.h"
#include "kernels/types.h"

enum { BACKEND_INTERFACE_VERSION = 3, MAX_BATCH_SEQUENCES = 64, MAX_DEVICE_TOP_K = 128 };

typedef struct device device;               // the CPU or one GPU; owns the weights of one model
typedef struct device_stream device_stream; // one per context: work queue and scratch memory
typedef struct device_matrix device_matrix; // a weight matrix and its bias
typedef struct kv_cache kv_cache;           // the keys and values of one sequence, in the backend's layout
struct kernels;
struct thread_pool;

// Rows of float32 activations, padded as get_row_stride says. An intermediate tensor is defined only if it is
// downloaded before the next synchronize. `data` is device memory, as is every `const float *` in the structs
// below.
typedef struct {
    float *data;   // nullptr for a tensor that is omitted
    float *host;   // the other end of upload_tensor and download_tensor; equals `data` on the CPU
    size_t stride; // floats between rows
} tensor_view;

typedef struct {
    int32_t token;
    uint32_t position, sequence_index, token_type;
} batch_row;

typedef struct {
    kv_cache
        *cache; // nullptr if the sequence is wholly in this batch: the stream then holds one layer's keys
    kv_cache *cross_cache;
    uint32_t length, source_length; // keys in each cache, including this batch's
} batch_sequence;

typedef struct {
    batch_row *rows;       // the rows of a sequence are adjacent and in order
    uint32_t *output_rows; // indices of the rows that need logits, ascending
    batch_sequence *sequences;
    size_t row_count, output_count, sequence_count;
} batch;

// The dimensions of a model that determine a stream's scratch memory and the size of its KV caches.
typedef struct {
    size_t max_linear_inputs, layer_count, kv_head_count, head_dim, rotary_dim, context_length;
    pn_type compute_type;
    pn_type cache_type; // of the keys and values: PN_F32, PN_F16 or PN_BF16
    // The first `window_layer_count` layers of a KV cache attend to their last `window` keys only.
    size_t window_layer_count, window;
} stream_shape;

// out = scale * token_table[token] + position_table[position] + (token_type ? type_offset : 0)
typedef struct {
    const device_matrix *token_table; // one output per token. If nullptr, `out` holds the embeddings already
    float scale;
    const float *position_table, *type_offset; // [context_length][width] and [width], each optional
    size_t width;
} embed_params;

typedef enum { NORM_KIND_LAYER, NORM_KIND_RMS, NORM_KIND_DYT } norm_kind;

// Dynamic Tanh (Zhu et al. 2025) has no statistics: out = gamma * tanh(DYT_ALPHA * x) + beta.
#define DYT_ALPHA 0.5F

typedef struct {
    norm_kind kind;
    size_t width;
    float eps;
    const float *gamma, *beta; // [width], each optional
} norm_params;

// sum = alpha * x + update; out = norm(sum). The four tensors have one stride. `sum` and `out` may be `x`.
typedef struct {
    const norm_params *norm; // if nullptr, only `sum` is written
    float alpha;
    size_t row_count, width;
    tensor_view x, update, sum, out; // `update` and `sum` are optional
    tensor_view moments;             // receives each row's mean (0 for RMSNorm) and variance; stride 2
    pn_norm_method method;
} add_norm_args;

// out (=, += or *=) act(in x weights + bias). With a gate, out = act(in x gate + bias) * (in x weights +
// bias).
typedef struct {
    const device_matrix *weights;
    size_t row_count;
    tensor_view in, out;
    pn_type compute_type; // that `in` is rounded to
    activation act;
    output_mode mode;
    float soft_cap;         // if positive, out = soft_cap * tanh(out / soft_cap)
    const uint32_t *panels; // if given, only these panels of outputs are computed; needs uses_host_memory
    size_t panel_count;
    const device_matrix *gate; // optional; has the shape of `weights`, and needs OUTPUT_STORE
} linear_args;

// A row of `qkv` is [head_count + 2 * kv_head_count][head_dim]: queries, keys, values. For cross-attention,
// store_kv receives only keys and values, and attend only queries.
typedef struct {
    size_t layer_index; // in the KV cache
    size_t head_count, kv_head_count, head_dim;
    bool is_causal, is_cross;
    size_t window;          // a query attends to its last `window` keys; 0 for all
    float scale, score_cap; // score = scale * q.k; if score_cap > 0, score_cap * tanh(score / score_cap)
    const norm_params *query_norm,
        *key_norm; // both or neither; never DyT. Their width is a head's or the projection's
    // RoPE rotates the pair (i, i + rotary_dim / 2) by the float32 product position * inverse_frequencies[i].
    const float *inverse_frequencies; // optional
    size_t rotary_dim;
    const float *alibi_slopes;  // [head_count], optional: score -= slope * |key - query position|
    const float *relative_bias; // [head_count][2 * max_distance + 1], optional: by key - position, clamped
    size_t max_distance;
} attention_params;

typedef struct {
    size_t begin, end;
} position_range;

// The positions of the keys that `row` attends to.
static inline position_range get_key_range(const attention_params *params, const batch *b,
                                           const batch_row *row) {
    const batch_sequence *sequence = &b->sequences[row->sequence_index];
    const size_t length = params->is_cross ? sequence->source_length : sequence->length;
    const size_t end = params->is_causal ? row->position + 1 : length;
    const position_range keys = {params->window ? end - min_size(end, params->window) : 0, end};
    return keys;
}

typedef struct {
    uint64_t elapsed_ns, wait_ns; // as in pn_step
} step_timing;

typedef struct {
    int interface_version;
    const char *name;
    bool uses_host_memory;
    size_t max_batch_rows;              // only a text that an encoder reads may have more
    pn_norm_method default_norm_method; // used without a probe

    // Uploads last until close_device. The CPU does not copy. `description` names the hardware.
    pn_status (*open_device)(const struct kernels *host_kernels, device **, const char **description,
                             pn_error *);
    void (*close_device)(device *);
    bool (*is_batch_invariant)(const device *); // a row's result does not depend on the rest of the batch
    pn_status (*upload_matrix)(device *, const packed_matrix *, const device_matrix **, pn_error *);
    pn_status (*upload_vector)(device *, const float *host, size_t count, const float **uploaded, pn_error *);

    // Streams of one device may run on different threads. The functions that close or free accept nullptr.
    pn_status (*open_stream)(device *, struct thread_pool *, const stream_shape *, device_stream **,
                             pn_error *);
    void (*close_stream)(device_stream *);
    pn_status (*allocate_tensor)(device_stream *, size_t row_count, size_t stride, tensor_view *,
                                 pn_error *); // zeroed
    void (*free_tensor)(device_stream *, tensor_view);
    // Allocates `*cache` if it is nullptr, or grows it and keeps its contents.
    pn_status (*reserve_kv_cache)(device_stream *, kv_cache **cache, size_t token_count, pn_error *);
    void (*copy_kv_cache)(device_stream *, kv_cache *to, const kv_cache *from, size_t token_count);
    // Whether the cache can continue from its first `length` tokens, or a sliding-window layer has since
    // overwritten keys that the next token attends to. nullptr if the backend keeps every key.
    bool (*can_resume_kv_cache)(const device_stream *, const kv_cache *, size_t length);
    void (*free_kv_cache)(device_stream *, kv_cache *);

    pn_status (*begin_pass)(device_stream *, const batch *, pn_error *); // may grow the scratch memory
    void (*embed)(device_stream *, const embed_params *, tensor_view out);
    void (*add_norm)(device_stream *, const add_norm_args *);
    void (*linear)(device_stream *, const linear_args *);
    // Applies the QK-norm and RoPE to `qkv` in place, and writes its keys and values to the caches.
    // Unless is_cross, `attend` follows, with at most select_output_rows between them.
    void (*store_kv)(device_stream *, const attention_params *, tensor_view qkv);
    // Moves the batch's output rows to the front of each tensor. Later calls of `attend` run on those rows.
    void (*select_output_rows)(device_stream *, const tensor_view *tensors, size_t tensor_count);
    // The optional `pattern` receives the attention weights: [head_count][pattern.stride / head_count] per
    // row.
    void (*attend)(device_stream *, const attention_params *, tensor_view qkv, tensor_view out,
                   tensor_view pattern);
    // logprobs[i] = log_softmax(logits[i])[targets[i]], or NaN if the row's sum is not finite. Both arrays
    // are host memory.
    void (*compute_logprobs)(device_stream *, tensor_view logits, size_t row_count, size_t vocab_size,
                             const int32_t *targets, float *logprobs);

    // The rest is nullptr on the CPU, whose operations are synchronous and work on host memory.
    void (*upload_tensor)(device_stream *, tensor_view, size_t row_count);   // host to data
    void (*download_tensor)(device_stream *, tensor_view, size_t row_count); // data to host
    pn_status (*synchronize)(device_stream *,
                             pn_error *); // completes the operations; gives their first error
    // `top` [row_count][k], in host memory, receives each row's largest logits in order, ties to the lower
    // token. NaN counts as infinity. `k` is at most `vocab_size` and MAX_DEVICE_TOP_K.
    void (*select_top_k)(device_stream *, tensor_view logits, size_t row_count, size_t vocab_size, size_t k,
                         token_logit *top);
    // Ends step `step_index` of the operations since the last synchronize, counting from 0. Its timing is
    // available after the next one.
    void (*end_step)(device_stream *, size_t step_index);
    step_timing (*get_step_timing)(device_stream *, size_t step_index);
    pn_status (*run_benchmark)(device *, const pn_benchmark_options *, double *ns, pn_error *);
} backend;

// The CPU's table. A plugin, libprenorm-NAME.so, exports its own as `prenorm_backend`.
extern const backend cpu_backend;
