// A model as the forward pass runs it: a list of sublayers, with their parameters on a device.
#pragma once

#include "backend/backend.h"
#include "model/weights.h"

typedef struct {
    const packed_matrix *host; // nullptr if the model has no such matrix
    const device_matrix *device;
} linear_layer;

typedef struct {
    pn_norm_info info; // the name, and gamma and beta in host memory
    norm_params params;
} norm_layer;

// sum = alpha * residual + update_norm(update); out = norm(sum). The next sublayer reads `out`, or the sum if
// there is no norm. With neither an update nor a norm, it does nothing.
typedef struct {
    bool has_update;
    bool is_post_norm; // the residual stream continues from `out`, not from the sum
    float alpha;
    const norm_layer *update_norm, *norm; // each optional
} residual_norm;

typedef enum { SUBLAYER_ATTENTION, SUBLAYER_FFN } sublayer_kind;

typedef struct {
    sublayer_kind kind;
    int layer_index;         // in the whole model
    output_mode update_mode; // OUTPUT_ADD where parallel sublayers share one update
    residual_norm before, after;
    linear_layer in, out; // attention: the QKV and output projections. FFN: the up and down projections
    union {
        struct {
            attention_params attention;
            const norm_layer *query_norm, *key_norm; // both or neither; `attention` points to their params
            linear_layer cross_kv;                   // projects the encoder's output
            bool is_last_kv_store;                   // after it, only the batch's output rows matter
        };
        struct {
            linear_layer gate;
            activation act;
        };
    };
} sublayer;

typedef struct network {
    embed_params embedding;
    linear_layer project_in; // if present, projects the rows of `token_table`, or else an image's patches
    const device_matrix *token_table;
    residual_norm after_embedding;
    sublayer *sublayers;
    size_t sublayer_count;
    size_t window_layer_count; // the layers with a sliding window, which come first in the KV cache
    residual_norm before_head;
    float output_scale;
    linear_layer project_out; // then project_activation and head_norm, as in a masked-LM head
    activation project_activation;
    float project_soft_cap;                   // 1 gives a pooler's tanh
    const norm_layer *final_norm, *head_norm; // each optional
    linear_layer head;
    float logit_cap;
    pn_type compute_type;
    bool is_draft;
    const struct network *encoder; // of an encoder-decoder, whose decoder this is
} network;

// Wires `weights` as `spec` says, and uploads them to `device`.
pn_status network_build(const spec *spec, const model_weights *weights, const backend *backend,
                        device *device, arena *memory, network *built, pn_error *error);
