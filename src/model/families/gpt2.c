// GPT-2 (Pre-Norm), and the first GPT (Post-Norm), whose layer is otherwise the same.
#include "model/family.h"

static void read_common_config(json_reader *config, spec *s, int vocab, int context) {
    read_sizes(config, s,
               (default_sizes){vocab, json_read_count(config, "n_positions", context),
                               json_read_count(config, "n_embd", 768), json_read_count(config, "n_layer", 12),
                               json_read_count(config, "n_head", 12)});
    s->eps = (float)json_read_number(config, "layer_norm_epsilon", 1e-5);
    s->tied = json_read_bool(config, "tie_word_embeddings", true);
}

static void read_gpt2(json_reader *config, spec *s) {
    read_common_config(config, s, 50257, 1024);
    s->ffn = json_read_count(config, "n_inner", AUTO);
    s->activation = read_activation(config, "activation_function", "gelu_new");
    s->scale_scores = json_read_bool(config, "scale_attn_weights", true);
    s->scale_by_layer = json_read_bool(config, "scale_attn_by_inverse_layer_idx", false);
    require_flag(config, "add_cross_attention", false);
}

static void read_openai_gpt(json_reader *config, spec *s) {
    read_common_config(config, s, 40478, 512);
    s->wiring = WIRING_POST;
    s->activation = read_activation(config, "afn", "gelu");
    if (s->activation == ACT_GELU_ERF) // here "gelu" names the tanh form
        s->activation = ACT_GELU_TANH;
}

#define LAYER_NAMES                                                                                          \
    [ATTENTION_NORM] = "h.#.ln_1", [QKV] = "h.#.attn.c_attn", [ATTENTION_OUT] = "h.#.attn.c_proj",           \
    [FFN_NORM] = "h.#.ln_2", [FFN_UP] = "h.#.mlp.c_fc", [FFN_DOWN] = "h.#.mlp.c_proj"

const family gpt2_family = {
    .model_type = "gpt2",
    .read_config = read_gpt2,
    .prefix = "transformer.",
    .is_transposed = true,
    .names =
        {
            [TOKEN_EMBEDDING] = "wte",
            [POSITION_EMBEDDING] = "wpe",
            LAYER_NAMES,
            [FINAL_NORM] = "ln_f",
            [HEAD] = "lm_head",
        },
};

const family openai_gpt_family = {
    .model_type = "openai-gpt",
    .read_config = read_openai_gpt,
    .prefix = "transformer.",
    .is_transposed = true,
    .names =
        {
            [TOKEN_EMBEDDING] = "tokens_embed",
            [POSITION_EMBEDDING] = "positions_embed",
            LAYER_NAMES,
            [HEAD] = "lm_head",
        },
};
