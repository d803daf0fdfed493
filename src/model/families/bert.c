// BERT, the Post-Norm encoder, and RoBERTa and XLM-RoBERTa, which differ in how they number positions.
#include <string.h>

#include "model/family.h"

static void read_common_config(json_reader *config, spec *s, int vocab) {
    read_sizes(config, s, (default_sizes){vocab, 512, 768, 12, 12});
    s->kind = PN_ENCODER;
    s->ffn = json_read_count(config, "intermediate_size", 3072);
    s->wiring = WIRING_POST;
    s->embedding_norm = true;
    s->token_types = json_read_count(config, "type_vocab_size", 2);
    s->eps = (float)json_read_number(config, "layer_norm_eps", 1e-12);
    s->activation = read_activation(config, "hidden_act", "gelu");
    s->head = HEAD_MASKED_LM;
    read_classifier(config, s, "ForSequenceClassification", POOLER_TANH);
    s->tied = json_read_bool(config, "tie_word_embeddings", true);
    require_flag(config, "is_decoder", false);
    require_flag(config, "add_cross_attention", false);
    const char *positions = json_read_string(config, "position_embedding_type", "absolute");
    if (strcmp(positions, "absolute") != 0)
        json_fail(config, PN_UNSUPPORTED, "position_embedding_type \"%.80s\" is not supported; absolute is",
                  positions);
}

static void read_bert(json_reader *config, spec *s) { read_common_config(config, s, 30522); }

static void read_roberta_config(json_reader *config, spec *s, int vocab) {
    read_common_config(config, s, vocab);
    const int pad_token = json_read_count(config, "pad_token_id", 1);
    s->position_offset = pad_token < s->context ? pad_token + 1 : s->context;
    s->context -= s->position_offset;
    s->skips_padding = true;
    if (s->activation != ACT_GELU_ERF) // its head would keep GELU, and the spec has one activation
        json_fail(config, PN_UNSUPPORTED, "a hidden_act other than gelu is not supported for roberta");
}

static void read_roberta(json_reader *config, spec *s) { read_roberta_config(config, s, 50265); }
static void read_xlm_roberta(json_reader *config, spec *s) { read_roberta_config(config, s, 30522); }

#define COMMON_NAMES                                                                                         \
    [TOKEN_EMBEDDING] = "embeddings.word_embeddings",                                                        \
    [POSITION_EMBEDDING] = "embeddings.position_embeddings",                                                 \
    [TYPE_EMBEDDING] = "embeddings.token_type_embeddings", [EMBEDDING_NORM] = "embeddings.LayerNorm",        \
    [QUERY] = "encoder.layer.#.attention.self.query", [KEY] = "encoder.layer.#.attention.self.key",          \
    [VALUE] = "encoder.layer.#.attention.self.value",                                                        \
    [ATTENTION_OUT] = "encoder.layer.#.attention.output.dense",                                              \
    [ATTENTION_NORM] = "encoder.layer.#.attention.output.LayerNorm",                                         \
    [FFN_UP] = "encoder.layer.#.intermediate.dense", [FFN_DOWN] = "encoder.layer.#.output.dense",            \
    [FFN_NORM] = "encoder.layer.#.output.LayerNorm"

const family bert_family = {
    .model_type = "bert",
    .read_config = read_bert,
    .prefix = "bert.",
    .names =
        {
            COMMON_NAMES,
            [PROJECT_OUT] = "cls.predictions.transform.dense",
            [HEAD_NORM] = "cls.predictions.transform.LayerNorm",
            [HEAD] = "cls.predictions.decoder",
            [HEAD_BIAS] = "cls.predictions",
            [POOLER] = "pooler.dense",
            [CLASSIFIER] = "classifier",
        },
};

#define ROBERTA_NAMES                                                                                        \
    COMMON_NAMES, [PROJECT_OUT] = "lm_head.dense", [HEAD_NORM] = "lm_head.layer_norm",                       \
                  [HEAD] = "lm_head.decoder", [HEAD_BIAS] = "lm_head", [POOLER] = "classifier.dense",        \
                  [CLASSIFIER] = "classifier.out_proj"

const family roberta_family = {
    .model_type = "roberta", .read_config = read_roberta, .prefix = "roberta.", .names = {ROBERTA_NAMES}};

const family xlm_roberta_family = {.model_type = "xlm-roberta",
                                   .read_config = read_xlm_roberta,
                                   .prefix = "roberta.",
                                   .names = {ROBERTA_NAMES}};
