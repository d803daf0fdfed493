// T5 and Flan-T5: a Pre-Norm encoder and decoder, with RMSNorm and a learned relative position bias.
#include <string.h>

#include "model/family.h"

static void read_feed_forward(json_reader *config, spec *s) {
    const char *form = json_read_string(config, "feed_forward_proj", "relu");
    const bool is_gated = strncmp(form, "gated-", strlen("gated-")) == 0;
    const char *name =
        strcmp(form, "gated-gelu") == 0 ? "gelu_new" : form + (is_gated ? strlen("gated-") : 0);
    s->gated = json_read_bool(config, "is_gated_act", is_gated);
    s->activation = read_activation(config, "dense_act_fn", name);
}

static void read_t5(json_reader *config, spec *s) {
    s->kind = PN_ENCODER_DECODER;
    s->vocab = json_read_count(config, "vocab_size", 32128);
    s->context = json_read_count(config, "n_positions", 512);
    s->width = json_read_count(config, "hidden_size", json_read_count(config, "d_model", 512));
    s->encoder_layers = json_read_count(config, "num_layers", 6);
    s->layers = json_read_count(config, "num_decoder_layers", s->encoder_layers);
    s->encoder_layers = json_read_count(config, "num_hidden_layers", s->encoder_layers);
    s->heads = json_read_count(config, "num_attention_heads", json_read_count(config, "num_heads", 8));
    s->head_dim = json_read_count(config, "head_dim", json_read_count(config, "d_kv", 64));
    s->ffn = json_read_count(config, "d_ff", 2048);
    read_feed_forward(config, s);
    s->norm = PN_RMS_NORM;
    s->beta = false;
    s->eps = (float)json_read_number(config, "layer_norm_epsilon", 1e-6);
    s->positions = POSITIONS_RELATIVE;
    s->buckets = json_read_count(config, "relative_attention_num_buckets", 32);
    s->bucket_distance = json_read_count(config, "relative_attention_max_distance", 128);
    s->scale_scores = false;
    s->bias = BIAS_OFF;
    s->tied = true; // unless the checkpoint stores a different head; tie_word_embeddings only sets the scale
    s->scale_output =
        json_read_bool(config, "scale_decoder_outputs", json_read_bool(config, "tie_word_embeddings", true));
}

#define NAME(stack, sublayer, module) (#stack ".block.#.layer." #sublayer "." module)

// The FFN is the encoder's sublayer 1, and the decoder's sublayer 2.
#define STACK_NAMES(stack, ffn)                                                                              \
    [STACK_EMBEDDING] = (#stack ".embed_tokens"),                                                            \
    [RELATIVE_BIAS] = (#stack ".block.0.layer.0.SelfAttention.relative_attention_bias"),                     \
    [ATTENTION_NORM] = NAME(stack, 0, "layer_norm"), [QUERY] = NAME(stack, 0, "SelfAttention.q"),            \
    [KEY] = NAME(stack, 0, "SelfAttention.k"), [VALUE] = NAME(stack, 0, "SelfAttention.v"),                  \
    [ATTENTION_OUT] = NAME(stack, 0, "SelfAttention.o"), [FFN_NORM] = NAME(stack, ffn, "layer_norm"),        \
    [FFN_UP] = NAME(stack, ffn, "DenseReluDense.wi"), [FFN_GATE] = NAME(stack, ffn, "DenseReluDense.wi_0"),  \
    [FFN_GATED_UP] = NAME(stack, ffn, "DenseReluDense.wi_1"),                                                \
    [FFN_DOWN] = NAME(stack, ffn, "DenseReluDense.wo"), [FINAL_NORM] = (#stack ".final_layer_norm")

static const family t5_encoder = {.prefix = "", .names = {STACK_NAMES(encoder, 1)}};

const family t5_family = {
    .model_type = "t5",
    .read_config = read_t5,
    .prefix = "",
    .names =
        {
            [TOKEN_EMBEDDING] = "shared",
            STACK_NAMES(decoder, 2),
            [CROSS_NORM] = "decoder.block.#.layer.1.layer_norm",
            [CROSS_QUERY] = "decoder.block.#.layer.1.EncDecAttention.q",
            [CROSS_KEY] = "decoder.block.#.layer.1.EncDecAttention.k",
            [CROSS_VALUE] = "decoder.block.#.layer.1.EncDecAttention.v",
            [CROSS_OUT] = "decoder.block.#.layer.1.EncDecAttention.o",
            [HEAD] = "lm_head",
        },
    .encoder = &t5_encoder,
};
