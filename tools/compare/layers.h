// Per-layer statistics of the residual stream, accumulated from a probe's steps.
#pragma once

#include "base/memory.h"
#include "compare/statistics.h"

constexpr size_t MAX_SUBLAYER_COUNT = 3;
constexpr int NO_OVERFLOW = -1;

// Each is computed per token and then averaged. A window's first token counts only in FIRST_TOKEN_RMS.
typedef enum {
    RESIDUAL_RMS,
    FIRST_TOKEN_RMS,
    SUM_RMS,      // of the layer's last sum, before any norm
    UPDATE_RATIO, // the L2 norm of a sublayer's update, divided by that of the residual stream before it
    NEXT_DISTANCE,
    BASELINE_DISTANCE,
    LENS_KL, // from the model's own prediction
    LENS_AGREEMENT,
    // Not per token: the L2 norms of pn_layer_gradient.
    GRADIENT_NORM,
    ATTENTION_GRADIENT_NORM,
    FFN_GRADIENT_NORM,
    FFN_OUTPUT_GRADIENT_NORM,
    LAYER_METRIC_COUNT
} layer_metric;

typedef struct {
    running_mean metrics[LAYER_METRIC_COUNT];
    running_mean update_ratios[MAX_SUBLAYER_COUNT]; // in execution order
} layer_statistics;

typedef struct {
    size_t layer_count, width, max_row_count;
    size_t encoder_layer_count;   // these come first, and have their own residual stream
    layer_statistics *statistics; // [layer_count]
    int overflow_layer;           // the first with a non-finite value; layer_count for the output head
    // The current chunk. The caller sets row_count and position.
    size_t row_count, position;
    float *outputs;               // [layer_count][max_row_count][width]
    double *output_squared_norms; // [layer_count][max_row_count]
    double *sum_squared_norms;    // [layer_count][max_row_count], of each layer's last sum
    double *skip_squared_norms;   // [max_row_count], of the residual stream after the previous step
    int current_layer;
    size_t sublayer_index;
} layer_trace;

// A failed allocation sets `memory->has_failed`.
layer_trace trace_create(const pn_model_info *info, size_t max_row_count, arena *memory);

// `step` has tensors, and its rows belong to the current chunk.
void trace_add_step(layer_trace *trace, const pn_step *step);

// `baseline` is optional, and must have just run the same rows.
void trace_finish_chunk(layer_trace *trace, const layer_trace *baseline);

static inline const float *trace_get_output(const layer_trace *trace, size_t layer, size_t row) {
    return trace->outputs + (layer * trace->max_row_count + row) * trace->width;
}

// Lowers `*overflow_layer` to `layer`.
void record_overflow(int *overflow_layer, int layer);

// Records an overflow if a block's step has a non-finite residual stream or variance.
void detect_overflow(int *overflow_layer, const pn_step *step, size_t width);
