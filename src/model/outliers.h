// Selects the input channels of a matrix that stay in float32. A weight's quantization error is multiplied by
// its input, and a few channels are tens to thousands of times the typical one. They are predicted from the
// weights alone, so no calibration text is needed.
#pragma once

#include "model/weights.h"

// The outlier channels of each matrix that reads a norm or the FFN's hidden layer.
enum { LAYER_OUTLIER_COUNT = 8 };

// q8 needs them only with a gated FFN, whose products make some activations far larger than the rest.
static inline bool has_layer_outliers(const spec *s) {
    return s->weights == PN_Q4 || (s->weights == PN_Q8 && s->gated);
}

// The inputs of `head` that the norm before it amplifies most. GPT-2's are 400 times the typical one.
void select_head_outliers(const model_weights *weights, packed_matrix *head);

// Adds the squared norm of each output's weights to `variances`, up to a constant factor. `matrix` is
// quantized. Both this and select_residual_outliers do nothing if `variances` is nullptr.
void add_output_variances(const kernels *kernels, const packed_matrix *matrix, float *variances);

// For a matrix that reads the residual stream through a norm with `gamma` (optional). `variances` sums the
// matrices that have written to the stream, and is padded to whole panels.
void select_residual_outliers(const float *variances, const float *gamma, packed_matrix *matrix);

// For `layer->ffn_down`, from the packed `ffn_up` and `ffn_gate`.
void select_hidden_outliers(const kernels *kernels, layer_weights *layer);
