// The derivatives of the forward pass's operations. `d_x` is the gradient of the loss with respect to `x`.
// Every tensor has `row_count` rows in host memory.
#pragma once

#include "runtime/executor.h"

typedef struct {
    const executor *executor;
    size_t row_count;
    tensor_view scratch[3]; // each [row_count][row_count]
    double *d_affine;       // [2][the widest norm]
} backward_context;

// d_in += d_out x transpose(weights)
void backward_linear(const backward_context *c, const packed_matrix *weights, tensor_view d_out,
                     tensor_view d_in);

// The squared norm of the gradient of a linear layer's weights, and of its bias if `has_bias`.
double measure_linear_gradient(const backward_context *c, const packed_matrix *weights, bool has_bias,
                               tensor_view in, tensor_view d_out);

// Replaces `d_x`, the gradient of the norm's output, with that of its input `x`. Each row holds `group_count`
// normalized vectors. Returns the squared norm of the gradient of gamma and beta.
double backward_norm(const backward_context *c, const norm_params *norm, size_t group_count, tensor_view x,
                     tensor_view d_x);

// The activation's value and slope at `x`.
float evaluate_activation(activation act, float x, float *slope);

// From `qkv` after RoPE and the attention weights: adds the output to `attended`, and the gradient of `qkv`
// before RoPE to `d_qkv`.
void recompute_attended(const backward_context *c, const attention_params *params, tensor_view qkv,
                        tensor_view pattern, tensor_view attended);
void backward_attention(const backward_context *c, const attention_params *params, tensor_view qkv,
                        tensor_view pattern, tensor_view d_attended, tensor_view d_qkv);

static inline tensor_view offset_columns(tensor_view tensor, size_t column_count) {
    return (tensor_view){tensor.data + column_count, tensor.host + column_count, tensor.stride};
}
