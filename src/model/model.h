// A loaded model: its spec, its weights, and the network that runs them on a device.
#pragma once

#include <stdatomic.h>

#include "model/sublayers.h"

// Models that differ only in how they run share one of these.
typedef struct {
    atomic_int reference_count;
    const char *source_name, *warning;
    bool is_trained;
    spec spec;
    model_weights weights;
    arena memory;
} shared_weights;

typedef struct {
    spec spec;
    network network;
    const backend *backend;
    device *device;
    const kernels *kernels; // for the work on the host
    generation_config generation;
    pooling_config pooling;
    pn_model_info info;
    const char *spec_json;
    const pn_norm_info **norms; // [info.norms], in execution order
    shared_weights *shared;
    arena memory;
} loaded_model;

// `model` starts zeroed, with its backend set. `share` is optional. Close the model even after a failure.
pn_status model_open(loaded_model *model, const char *source_name, const pn_model_options *options,
                     const loaded_model *share, pn_error *error);
void model_close(loaded_model *model);

pn_status model_check_tokens(const loaded_model *model, const int32_t *tokens, size_t count, pn_error *error);

// In describe.c: fills in `info` and `norms`. Check `model->memory.has_failed` afterwards.
void model_describe(loaded_model *model, const model_source *source);
