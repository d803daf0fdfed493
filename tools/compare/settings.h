// The keys of a model's spec that a comparison needs.
#pragma once

#include "base/error.h"
#include "base/memory.h"

typedef struct {
    char wiring[16], norm[16];
} layer_settings;

typedef struct {
    char wiring[16], init[16];
    layer_settings *layers; // [info.layers], with the per-layer overrides applied
    bool has_final_norm, has_qk_norm;
    int seed, ffn_width, head_count, kv_head_count, head_dim;
    const char *setting_without_gradient; // one that pn_measure_gradients does not support, or nullptr
} model_settings;

[[nodiscard]] pn_status read_settings(const pn_model *model, arena *memory, model_settings *settings,
                                      pn_error *error);

// A model's name followed by more overrides; nullptr if memory runs out. `name_overrides` is
// the part of `name` after its colon, or nullptr if it has no colon.
const char *append_overrides(const char *name, const char *name_overrides, const char *overrides,
                             arena *memory);

// The override that moves the norms to the other side of the residual adds.
const char *get_rewiring_override(const model_settings *settings);
