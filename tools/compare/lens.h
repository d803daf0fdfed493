// The logit lens: the final norm and the output head, applied to each layer's output at selected positions.
#pragma once

#include "compare/evaluator.h"
#include "compare/layers.h"

typedef struct {
    const char *positions; // "all", or indices and inclusive ranges such as "0,5-9"; optional
    size_t position_count; // without `positions`: this many, evenly spaced and ending at the last token
} lens_options;

typedef struct {
    size_t first_layer, layer_count; // the layers whose residual stream reaches the output head
    size_t *positions;               // [position_count], ascending
    size_t position_count, finished_count;
    row_metrics *predictions; // [position_count][layer_count]
} logit_lens;

// Selects positions among `token_count` tokens: none for a model without an output head.
[[nodiscard]] pn_status lens_create(lens_options options, const pn_model_info *info, size_t token_count,
                                    arena *memory, logit_lens *lens, pn_error *error);

typedef struct {
    logit_evaluator evaluator;
    size_t row_capacity; // at least the layer count
    float *inputs;       // [row_capacity][width]
    float *logits;       // [row_capacity][vocab_size]
} lens_workspace;

// Evaluates the selected positions in the trace's current chunk, which starts at token `first_position`, and
// adds the results to the trace's statistics.
[[nodiscard]] pn_status lens_evaluate_chunk(logit_lens *lens, layer_trace *trace, size_t first_position,
                                            pn_context *context, size_t vocab_size,
                                            const lens_workspace *workspace, pn_error *error);
