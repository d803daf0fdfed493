// The forward pass over the executor's batch. Prefill, decoding and the verification of speculative tokens
// are all this one pass.
#pragma once

#include "runtime/executor.h"

// Runs the batch through `net` up to its head. Afterwards `e->input` holds the batch's output rows.
pn_status run_forward(executor *e, const network *net, pn_error *error);

// After an encoder's pass: stores the keys and values of each of `decoder`'s cross-attention sublayers.
void store_cross_kv(executor *e, const network *decoder);

// Runs `layer` on the pass's rows. `args` gives the tensors and the epilogue.
void run_linear(executor *e, const linear_layer *layer, linear_args args);

// In add_norm.c.
void run_add_norm(executor *e, const residual_norm *step);

/* head.c */

// Transforms `e->input` into the input of the output matrix, in the models where they differ.
void prepare_head(executor *e);

// After prepare_head: the logits of `row_count` output rows, at most logit_row_capacity, into `e->logits`.
void compute_logits(executor *e, size_t first_row, size_t row_count);

// Runs the whole head on every output row, into `logits` [output_count][vocab or labels] on the host.
pn_status read_logits(executor *e, float *logits, pn_error *error);

#define NOT_FINITE(error, position)                                                                          \
    FAIL(error, PN_NOT_FINITE,                                                                               \
         "the logits at position %zu are not finite: the weights hold a NaN or an infinity, or the model "   \
         "overflows with this wiring",                                                                       \
         position)
