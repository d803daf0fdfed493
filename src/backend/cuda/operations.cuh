// The recorded form of backend.h's operations. Each is also the argument of its kernels. They hold no token,
// position or cache address, so consecutive decoding steps compare equal and share one CUDA graph.
#pragma once

#include <variant>

#include "primitives.cuh"
#include "resources.cuh"

struct tensor {
    float *data; // nullptr if omitted
    size_t stride;
    __device__ float *get_row(int row) const { return data + row * stride; }
    bool operator==(const tensor &) const = default;
};

struct device_matrix {
    pn_type type;
    int input_count, output_count;
    int stride;          // input_count, rounded up to BLOCK
    const void *weights; // [output_count, rounded up to PANEL][stride], padded with zeros
    const float *bias;   // optional
    // Input channels whose weights stay in float32, and are zero in `weights`.
    int outlier_count;
    const uint32_t *outlier_channels;
    const float *outlier_weights; // [outlier_count][output_count]
    bool operator==(const device_matrix &) const = default;
};

// One sequence's keys and values: [layer][keys, values][kv_head][capacity][head_dim, rounded up to 8].
struct kv_view {
    void *data;
    int capacity, length;
    int planes_per_layer; // 2 * kv_head_count, or 0 if all layers share one layer's memory
};

// What changes from one decoding step to the next. Each pass starts by copying these to the GPU.
struct alignas(16) row_descriptor {
    int token, position, token_type;
    int batch_index; // the row's index before select_output_rows
    kv_view cache, cross_cache;
};

// Adjacent rows of one sequence.
struct row_tile {
    int first_row, row_count;
};
constexpr int MAX_TILE_ROWS = 64;

struct row_list {
    const row_descriptor *rows;
    const row_tile *tiles;
    int row_count, tile_count;
    bool has_multi_row_sequence;
    bool operator==(const row_list &) const = default;
};

struct norm_spec {
    norm_kind kind;
    int width; // 0 if there is no norm
    float inverse_width, eps;
    const float *gamma, *beta;
    bool operator==(const norm_spec &) const = default;
};

// Set by fusion.cuh if the next operation is a bf16 GEMM, which then reads the workspace's `operand`.
enum class output_format { F32, F32_AND_BF16, BF16 };

struct copy_op {
    void *to;
    const void *from;
    size_t word_count; // of 4 bytes
    bool operator==(const copy_op &) const = default;
};

struct embed_op {
    row_list batch;
    device_matrix token_table; // `weights` is nullptr if `out` holds the embeddings already
    float scale;
    const float *position_table, *type_offset;
    int width;
    tensor out;
    bool operator==(const embed_op &) const = default;
};

struct add_norm_op {
    norm_spec norm;
    float alpha;
    int row_count, width;
    tensor x, update, sum, out, moments;
    pn_norm_method method;
    output_format format;
    bool operator==(const add_norm_op &) const = default;
};

// sum = alpha * x + the result of a linear_op
struct residual_add {
    float alpha;
    tensor x, sum;
    bool operator==(const residual_add &) const = default;
};

struct linear_op {
    device_matrix matrix;
    int row_count;
    tensor in, out;
    pn_type compute_type;
    activation act;
    output_mode mode;
    float soft_cap;
    // Set by fusion.cuh:
    device_matrix up_matrix; // a gated FFN: out = act(in x matrix) * (in x up_matrix)
    norm_spec input_norm;    // the input is input_norm(in), which is also written to `normalized`
    tensor normalized;
    residual_add residual;
    bool has_bf16_input;
    output_format format;

    HOST_DEVICE bool is_gated() const { return up_matrix.weights != nullptr; }
    bool operator==(const linear_op &) const = default;
};

struct attention_spec {
    row_list batch;
    tensor qkv;
    int layer_index, head_count, kv_head_count, head_dim;
    bool is_causal, is_cross;
    int window;
    float scale, score_cap;
    const float *inverse_frequencies;
    int rotary_dim; // 0 without RoPE
    const float *alibi_slopes, *relative_bias;
    int max_distance;
    pn_type cache_type;
    bool operator==(const attention_spec &) const = default;
};

struct qk_norm_op {
    int row_count;
    tensor qkv;
    norm_spec query_norm, key_norm;
    int query_width, key_width;
    bool operator==(const qk_norm_op &) const = default;
};

struct store_kv_op : attention_spec {
    bool operator==(const store_kv_op &) const = default;
};

struct attend_op : attention_spec {
    tensor out, pattern;
    // Set by fusion.cuh:
    bool stores_kv; // includes the store_kv_op; each sequence has one row
    output_format format;
    bool operator==(const attend_op &) const = default;
};

struct select_rows_op {
    row_list outputs;
    tensor rows;
    bool operator==(const select_rows_op &) const = default;
};

// Reduces each row of logits to token_logit values in pinned host memory.
struct logits_op {
    tensor logits;
    int row_count, vocab_size;
    int top_k; // 0 for the log-probability of a target token
    size_t first_score_index;
    bool operator==(const logits_op &) const = default;
};

struct operation {
    std::variant<copy_op, embed_op, add_norm_op, linear_op, qk_norm_op, store_kv_op, attend_op,
                 select_rows_op, logits_op>
        arguments;
    size_t step_index; // for timing
    bool operator==(const operation &) const = default;
};

// Calls `function` with a value of the C++ type that stores `type`.
inline void dispatch_type(pn_type type, auto &&function) {
    if (type == PN_F32)
        function(float{});
    else if (type == PN_BF16)
        function(bf16{});
    else
        function(f16{});
}

inline size_t get_type_size(pn_type type) { return type == PN_F32 ? 4 : 2; }
