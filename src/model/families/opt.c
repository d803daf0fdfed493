// OPT: GPT-3's sizes. All are Pre-Norm but the 350M, which is Post-Norm and has a narrower embedding.
#include "model/family.h"

static void read_opt(json_reader *config, spec *s) {
    read_sizes(config, s, (default_sizes){50272, 2048, 768, 12, 12});
    s->ffn = json_read_count(config, "ffn_dim", 3072);
    s->embedding_width = json_read_count(config, "word_embed_proj_dim", AUTO);
    s->position_offset = 2;
    s->wiring = json_read_bool(config, "do_layer_norm_before", true) ? WIRING_PRE : WIRING_POST;
    s->final_norm = s->wiring == WIRING_PRE && !json_read_bool(config, "_remove_final_layer_norm", false);
    s->activation = read_activation(config, "activation_function", "relu");
    s->bias = json_read_bool(config, "enable_bias", true) ? BIAS_ON : BIAS_OFF;
    s->tied = json_read_bool(config, "tie_word_embeddings", true);
    require_flag(config, "layer_norm_elementwise_affine", true);
}

const family opt_family = {
    .model_type = "opt",
    .read_config = read_opt,
    .prefix = "model.",
    .names =
        {
            [TOKEN_EMBEDDING] = "decoder.embed_tokens",
            [PROJECT_IN] = "decoder.project_in",
            [POSITION_EMBEDDING] = "decoder.embed_positions",
            [ATTENTION_NORM] = "decoder.layers.#.self_attn_layer_norm",
            [QUERY] = "decoder.layers.#.self_attn.q_proj",
            [KEY] = "decoder.layers.#.self_attn.k_proj",
            [VALUE] = "decoder.layers.#.self_attn.v_proj",
            [ATTENTION_OUT] = "decoder.layers.#.self_attn.out_proj",
            [FFN_NORM] = "decoder.layers.#.final_layer_norm",
            [FFN_UP] = "decoder.layers.#.fc1",
            [FFN_DOWN] = "decoder.layers.#.fc2",
            [FINAL_NORM] = "decoder.final_layer_norm",
            [PROJECT_OUT] = "decoder.project_out",
            [HEAD] = "lm_head",
        },
};
