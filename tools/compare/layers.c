#include "compare/layers.h"

#include <math.h>
#include <string.h>

layer_trace trace_create(const pn_model_info *info, size_t max_row_count, arena *memory) {
    const size_t layer_count = (size_t)info->layers, width = (size_t)info->width;
    return (layer_trace){
        .layer_count = layer_count,
        .width = width,
        .max_row_count = max_row_count,
        .encoder_layer_count = (size_t)info->encoder_layers,
        .statistics = arena_alloc(memory, layer_count, sizeof(layer_statistics)),
        .overflow_layer = NO_OVERFLOW,
        .outputs = arena_alloc(memory, layer_count * max_row_count, width * sizeof(float)),
        .output_squared_norms = arena_alloc(memory, layer_count * max_row_count, sizeof(double)),
        .sum_squared_norms = arena_alloc(memory, layer_count * max_row_count, sizeof(double)),
        .skip_squared_norms = arena_alloc(memory, max_row_count, sizeof(double)),
    };
}

void record_overflow(int *overflow_layer, int layer) {
    if (*overflow_layer == NO_OVERFLOW || layer < *overflow_layer)
        *overflow_layer = layer;
}

static double compute_squared_norm(const pn_step *step, const float *tensor, size_t row, size_t width) {
    return compute_dot_product(tensor + row * step->stride, tensor + row * step->stride, width);
}

// An infinite variance counts: the norm then outputs beta, which is finite but is not the model's function.
static bool has_overflow(const pn_step *step, size_t row, double squared_norm) {
    return !isfinite(squared_norm) || (step->moments && !isfinite(step->moments[2 * row + 1])) ||
           (step->update_moments && !isfinite(step->update_moments[2 * row + 1]));
}

void detect_overflow(int *overflow_layer, const pn_step *step, size_t width) {
    for (size_t row = 0; step->stream && step->layer >= 0 && row < (size_t)step->rows; row++)
        if (has_overflow(step, row, compute_squared_norm(step, step->stream, row, width)))
            record_overflow(overflow_layer, step->layer);
}

// Each residual add overwrites the layer's output, so the last one remains.
static void record_residual_add(layer_trace *trace, const pn_step *step, size_t row, double squared_norm) {
    const size_t position = (size_t)step->position + row, width = trace->width;
    const size_t index = (size_t)step->layer * trace->max_row_count + position - trace->position;
    memcpy(trace->outputs + index * width, step->stream + row * step->stride, width * sizeof(float));
    trace->output_squared_norms[index] = squared_norm;
    trace->sum_squared_norms[index] =
        step->sum == step->stream ? squared_norm : compute_squared_norm(step, step->sum, row, width);
    if (position == 0)
        return;
    layer_statistics *layer = &trace->statistics[step->layer];
    const double ratio =
        sqrt(compute_squared_norm(step, step->update, row, width) / trace->skip_squared_norms[row]);
    mean_add_value(&layer->metrics[UPDATE_RATIO], ratio);
    if (trace->sublayer_index < MAX_SUBLAYER_COUNT)
        mean_add_value(&layer->update_ratios[trace->sublayer_index], ratio);
}

void trace_add_step(layer_trace *trace, const pn_step *step) {
    if (!step->stream)
        return;
    if (step->kind == PN_STEP_EMBED || (step->update && step->layer != trace->current_layer)) {
        trace->current_layer = step->layer;
        trace->sublayer_index = 0;
    }
    for (size_t row = 0; row < (size_t)step->rows; row++) {
        const double squared_norm = compute_squared_norm(step, step->stream, row, trace->width);
        if (step->layer >= 0 && has_overflow(step, row, squared_norm))
            record_overflow(&trace->overflow_layer, step->layer);
        if (step->update)
            record_residual_add(trace, step, row, squared_norm);
        trace->skip_squared_norms[row] = squared_norm;
    }
    trace->sublayer_index += step->update != nullptr;
}

static double compute_output_distance(const layer_trace *a, size_t a_layer, const layer_trace *b,
                                      size_t b_layer, size_t row) {
    const double dot_product =
        compute_dot_product(trace_get_output(a, a_layer, row), trace_get_output(b, b_layer, row), a->width);
    return compute_angular_distance(dot_product, a->output_squared_norms[a_layer * a->max_row_count + row],
                                    b->output_squared_norms[b_layer * b->max_row_count + row]);
}

void trace_finish_chunk(layer_trace *trace, const layer_trace *baseline) {
    for (size_t layer = 0; layer < trace->layer_count; layer++) {
        running_mean *metrics = trace->statistics[layer].metrics;
        for (size_t row = 0; row < trace->row_count; row++) {
            const size_t index = layer * trace->max_row_count + row;
            const bool is_first_token = trace->position + row == 0;
            mean_add_value(&metrics[is_first_token ? FIRST_TOKEN_RMS : RESIDUAL_RMS],
                           sqrt(trace->output_squared_norms[index] / (double)trace->width));
            if (is_first_token)
                continue;
            mean_add_value(&metrics[SUM_RMS], sqrt(trace->sum_squared_norms[index] / (double)trace->width));
            if (layer + 1 < trace->layer_count && layer + 1 != trace->encoder_layer_count)
                mean_add_value(&metrics[NEXT_DISTANCE],
                               compute_output_distance(trace, layer, trace, layer + 1, row));
            if (baseline && layer < baseline->layer_count)
                mean_add_value(&metrics[BASELINE_DISTANCE],
                               compute_output_distance(trace, layer, baseline, layer, row));
        }
    }
}
