// DistilBERT: BERT without token types, under other names.
#include "model/family.h"

static void read_distilbert(json_reader *config, spec *s) {
    read_sizes(config, s,
               (default_sizes){30522, 512, json_read_count(config, "dim", 768),
                               json_read_count(config, "n_layers", 6),
                               json_read_count(config, "n_heads", 12)});
    s->kind = PN_ENCODER;
    s->ffn = json_read_count(config, "hidden_dim", 3072);
    s->wiring = WIRING_POST;
    s->embedding_norm = true;
    s->eps = 1e-12F;
    s->activation = read_activation(config, "activation", "gelu");
    s->head = HEAD_MASKED_LM;
    read_classifier(config, s, "ForSequenceClassification", POOLER_RELU);
    s->tied = json_read_bool(config, "tie_word_embeddings", true);
}

const family distilbert_family = {
    .model_type = "distilbert",
    .read_config = read_distilbert,
    .prefix = "distilbert.",
    .names =
        {
            [TOKEN_EMBEDDING] = "embeddings.word_embeddings",
            [POSITION_EMBEDDING] = "embeddings.position_embeddings",
            [EMBEDDING_NORM] = "embeddings.LayerNorm",
            [QUERY] = "transformer.layer.#.attention.q_lin",
            [KEY] = "transformer.layer.#.attention.k_lin",
            [VALUE] = "transformer.layer.#.attention.v_lin",
            [ATTENTION_OUT] = "transformer.layer.#.attention.out_lin",
            [ATTENTION_NORM] = "transformer.layer.#.sa_layer_norm",
            [FFN_UP] = "transformer.layer.#.ffn.lin1",
            [FFN_DOWN] = "transformer.layer.#.ffn.lin2",
            [FFN_NORM] = "transformer.layer.#.output_layer_norm",
            [PROJECT_OUT] = "vocab_transform",
            [HEAD_NORM] = "vocab_layer_norm",
            [HEAD] = "vocab_projector",
            [HEAD_BIAS] = "vocab_projector",
            [POOLER] = "pre_classifier",
            [CLASSIFIER] = "classifier",
        },
};
