// BLOOM: Pre-Norm, with an additional norm on the embedding, and ALiBi instead of position embeddings.
#include "model/family.h"

static void read_bloom(json_reader *config, spec *s) {
    read_sizes(config, s,
               (default_sizes){250880, json_read_count(config, "seq_length", 2048), 64,
                               json_read_count(config, "n_layer", 2), json_read_count(config, "n_head", 8)});
    s->width = json_read_count(config, "n_embed", s->width);
    s->positions = POSITIONS_ALIBI;
    s->embedding_norm = true;
    s->eps = (float)json_read_number(config, "layer_norm_epsilon", 1e-5);
    s->tied = json_read_bool(config, "tie_word_embeddings", true);
    require_flag(config, "apply_residual_connection_post_layernorm", false);
    if (json_read_count(config, "pretraining_tp", 1) > 1) // then transformers omits two of the biases
        require_flag(config, "slow_but_exact", false);
}

const family bloom_family = {
    .model_type = "bloom",
    .read_config = read_bloom,
    .prefix = "transformer.",
    .is_interleaved = true,
    .names =
        {
            [TOKEN_EMBEDDING] = "word_embeddings",
            [EMBEDDING_NORM] = "word_embeddings_layernorm",
            [ATTENTION_NORM] = "h.#.input_layernorm",
            [QKV] = "h.#.self_attention.query_key_value",
            [ATTENTION_OUT] = "h.#.self_attention.dense",
            [FFN_NORM] = "h.#.post_attention_layernorm",
            [FFN_UP] = "h.#.mlp.dense_h_to_4h",
            [FFN_DOWN] = "h.#.mlp.dense_4h_to_h",
            [FINAL_NORM] = "ln_f",
            [HEAD] = "lm_head",
        },
};
