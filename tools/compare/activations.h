// Activations from a probe's steps, under the hook names of TransformerLens 4.5.
#pragma once

#include "base/memory.h"
#include "compare/settings.h"

typedef struct {
    char text[96];
} hook_name;

typedef struct cached_tensor {
    hook_name name;
    size_t shape[3]; // without the batch dimension; the last is 0 in a matrix
    float *values;
    struct cached_tensor *next;
} cached_tensor;

// Replaces an activation_cache's `filters` and `memory`.
typedef struct {
    bool (*is_selected)(void *user, const char *name);
    // Returns the same zero-initialized values on each call with one name, or nullptr to omit the tensor.
    float *(*get_tensor)(void *user, const char *name, const size_t shape[3]);
    void *user;
} tensor_store;

// The activations of one model on one window, which may take several forward passes.
typedef struct {
    const char *model_name;
    const pn_model_info *info;
    const model_settings *settings;
    const char *const
        *filters; // glob patterns, nullptr-terminated; if empty, residual streams and norm scales
    size_t row_count;
    size_t source_length;                   // the keys of cross-attention; 0 means row_count
    const int32_t *tokens, *encoder_tokens; // [row_count]; the latter only for an encoder-decoder
    arena *memory;                          // a failed allocation sets its has_failed
    bool is_encoding;                       // the steps come from an encoder-decoder's encoder
    const tensor_store *store;              // optional
    cached_tensor *tensors;                 // the results, without a `store`
    // Private:
    int norm_layer, norm_count;         // the block of the latest norm, and its norms so far
    int sublayer_layer, sublayer_count; // likewise for sublayers
    int pending_update_count;           // sublayers since the latest residual add
    bool is_after_ffn;
} activation_cache;

// Whether a filter selects an attention pattern, which the probe must then provide.
bool cache_needs_patterns(const activation_cache *cache);

void cache_add_step(activation_cache *cache, const pn_step *step);
