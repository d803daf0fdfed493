// GPT-NeoX and Pythia: attention and the FFN run in parallel, as in PaLM, and RoPE covers part of a head.
#include "model/family.h"

static void read_gpt_neox(json_reader *config, spec *s) {
    read_sizes(config, s, (default_sizes){50432, 2048, 6144, 44, 64});
    s->ffn = json_read_count(config, "intermediate_size", 24576);
    s->wiring = json_read_bool(config, "use_parallel_residual", true) ? WIRING_PARALLEL : WIRING_PRE;
    s->eps = (float)json_read_number(config, "layer_norm_eps", 1e-5);
    s->activation = read_activation(config, "hidden_act", "gelu");
    s->bias = json_read_bool(config, "attention_bias", true) ? BIAS_ON : BIAS_FFN;
    s->tied = json_read_bool(config, "tie_word_embeddings", false);
    const double base = json_read_number(config, "rotary_emb_base", 10000);
    const double fraction = read_rope(config, s, base, json_read_number(config, "rotary_pct", 0.25));
    const int head_dim = json_read_count(config, "head_dim", s->heads ? s->width / s->heads : 0);
    if (fraction >= 0 && fraction <= 1)
        s->rotary_dim = (int)(head_dim * fraction);
    else
        json_fail(config, PN_BAD_FILE, "rotary_pct and partial_rotary_factor must be from 0 to 1");
}

const family gpt_neox_family = {
    .model_type = "gpt_neox",
    .read_config = read_gpt_neox,
    .prefix = "gpt_neox.",
    .is_interleaved = true,
    .names =
        {
            [TOKEN_EMBEDDING] = "embed_in",
            [ATTENTION_NORM] = "layers.#.input_layernorm",
            [QKV] = "layers.#.attention.query_key_value",
            [ATTENTION_OUT] = "layers.#.attention.dense",
            [FFN_NORM] = "layers.#.post_attention_layernorm",
            [FFN_UP] = "layers.#.mlp.dense_h_to_4h",
            [FFN_DOWN] = "layers.#.mlp.dense_4h_to_h",
            [FINAL_NORM] = "final_layer_norm",
            [HEAD] = "embed_out",
        },
};
