// Gemma scales LLaMA's embedding. Gemma 2 adds a norm after each sublayer, and Gemma 3 a QK-norm.
#include <string.h>

#include "model/families/llama.h"

static void read_gemma(json_reader *config, spec *s) {
    read_llama_common(config, s, (llama_defaults){{256000, 8192, 3072, 28, 16}, 24576, 16, 256, true});
    s->activation = read_activation(config, "hidden_act", "gelu_pytorch_tanh");
    if (strcmp(json_read_string(config, "hidden_act", ""), "gelu") == 0) // early configs mean the tanh form
        s->activation = ACT_GELU_TANH;
    s->scale_embedding = true;
    require_flag(config, "use_bidirectional_attention", false);
}

static void read_sandwich_layer(json_reader *config, spec *s) {
    s->activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
    s->scale_embedding = true;
    require_flag(config, "use_bidirectional_attention", false);
    s->wiring = WIRING_SANDWICH;
    s->score_dim = json_read_count(config, "query_pre_attn_scalar", 256);
    s->window = read_window(config);
}

static void read_gemma2(json_reader *config, spec *s) {
    read_llama_common(config, s, (llama_defaults){{256000, 8192, 2304, 26, 8}, 9216, 4, 256, true});
    read_sandwich_layer(config, s);
    s->score_cap = (float)read_nullable(config, "attn_logit_softcapping", 50);
    s->logit_cap = (float)read_nullable(config, "final_logit_softcapping", 30);
    s->window_layers = WINDOW_EVEN;
    read_window_layers(config, "layer_types", s);
}

// Each layer type has its own RoPE settings. The legacy rope_scaling is that of the full-attention layers.
static void read_gemma3_rope(json_reader *config, spec *s) {
    const cJSON *by_type = json_get(config->object, "rope_parameters");
    const cJSON *legacy = json_get(config->object, "rope_scaling");
    if (legacy && (by_type || !json_get(legacy, "rope_type")))
        json_fail(config, PN_UNSUPPORTED,
                  "rope_scaling is supported only with a rope_type, and without rope_parameters");
    const double fraction = json_read_number(config, "partial_rotary_factor", 1);
    spec sliding = *s;
    require_full_rotation(config, s,
                          read_rope_parameters(config, legacy ? legacy : json_get(by_type, "full_attention"),
                                               s, json_read_number(config, "rope_theta", 1e6), fraction));
    require_full_rotation(config, &sliding,
                          read_rope_parameters(config, json_get(by_type, "sliding_attention"), &sliding,
                                               json_read_number(config, "rope_local_base_freq", 1e4),
                                               fraction));
    if (sliding.rotary_context)
        json_fail(config, PN_UNSUPPORTED, "rope_type \"llama3\" is not supported for sliding_attention");
    if (s->window) {
        s->window_rotary_base = sliding.rotary_base;
        s->window_rotary_factor = sliding.rotary_factor;
    }
}

// transformers does not apply attn_logit_softcapping in this family.
static void read_gemma3(json_reader *config, spec *s) {
    read_llama_layer(config, s, (llama_defaults){{262208, 131072, 2304, 26, 8}, 9216, 4, 256, true});
    read_sandwich_layer(config, s);
    s->qk_norm = QK_NORM_HEAD;
    s->logit_cap = (float)json_read_number(config, "final_logit_softcapping", 0);
    read_layer_types(config, s, 0, json_read_count(config, "sliding_window_pattern", 6));
    read_gemma3_rope(config, s);
}

#define SANDWICH_NAMES                                                                                       \
    LLAMA_MATRIX_NAMES, [ATTENTION_NORM] = "layers.#.input_layernorm",                                       \
                        [ATTENTION_UPDATE_NORM] = "layers.#.post_attention_layernorm",                       \
                        [FFN_NORM] = "layers.#.pre_feedforward_layernorm",                                   \
                        [FFN_UPDATE_NORM] = "layers.#.post_feedforward_layernorm", [FINAL_NORM] = "norm"

const family gemma_family = {
    .model_type = "gemma",
    .read_config = read_gemma,
    .prefix = "model.",
    .has_unit_offset_norm = true,
    .names = {LLAMA_NAMES},
};

const family gemma2_family = {
    .model_type = "gemma2",
    .read_config = read_gemma2,
    .prefix = "model.",
    .has_unit_offset_norm = true,
    .names = {SANDWICH_NAMES},
};

const family gemma3_family = {
    .model_type = "gemma3_text",
    .read_config = read_gemma3,
    .prefix = "model.",
    .has_unit_offset_norm = true,
    .names = {SANDWICH_NAMES, QK_NORM_NAMES},
};
