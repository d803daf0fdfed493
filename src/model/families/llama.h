// What the families derived from LLaMA share: RMSNorm, rotary positions and a gated FFN.
#pragma once

#include "model/family.h"

typedef struct {
    default_sizes sizes;
    int ffn, kv_heads, head_dim;
    bool is_tied;
} llama_defaults;

// Every shared setting except those of RoPE.
void read_llama_layer(json_reader *config, spec *s, llama_defaults defaults);

// The same, and RoPE's.
void read_llama_common(json_reader *config, spec *s, llama_defaults defaults);

// Rejects a partial_rotary_factor `fraction` that would have an effect.
void require_full_rotation(json_reader *config, const spec *s, double fraction);

// sliding_window, or 0 if it is null.
int read_window(json_reader *config);

#define LLAMA_MATRIX_NAMES                                                                                   \
    [TOKEN_EMBEDDING] = "embed_tokens", [QUERY] = "layers.#.self_attn.q_proj",                               \
    [KEY] = "layers.#.self_attn.k_proj", [VALUE] = "layers.#.self_attn.v_proj",                              \
    [ATTENTION_OUT] = "layers.#.self_attn.o_proj", [FFN_GATE] = "layers.#.mlp.gate_proj",                    \
    [FFN_UP] = "layers.#.mlp.up_proj", [FFN_DOWN] = "layers.#.mlp.down_proj", [HEAD] = "lm_head"
#define LLAMA_NAMES                                                                                          \
    LLAMA_MATRIX_NAMES, [ATTENTION_NORM] = "layers.#.input_layernorm",                                       \
                        [FFN_NORM] = "layers.#.post_attention_layernorm", [FINAL_NORM] = "norm"
#define QK_NORM_NAMES [QUERY_NORM] = "layers.#.self_attn.q_norm", [KEY_NORM] = "layers.#.self_attn.k_norm"
