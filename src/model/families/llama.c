// LLaMA, and Mistral, which adds a sliding window.
#include "model/families/llama.h"

void read_llama_layer(json_reader *config, spec *s, llama_defaults defaults) {
    read_sizes(config, s, defaults.sizes);
    s->ffn = json_read_count(config, "intermediate_size", defaults.ffn);
    const bool has_key = cJSON_GetObjectItemCaseSensitive(config->object, "num_key_value_heads");
    s->kv_heads = json_read_count(config, "num_key_value_heads", has_key ? AUTO : defaults.kv_heads);
    s->head_dim = json_read_count(config, "head_dim", defaults.head_dim);
    s->norm = NORM_RMS;
    s->beta = false;
    s->eps = (float)json_read_number(config, "rms_norm_eps", 1e-6);
    s->gated = true;
    s->bias = json_read_bool(config, "attention_bias", false) ? BIAS_ATTENTION : BIAS_OFF;
    s->tied = json_read_bool(config, "tie_word_embeddings", defaults.is_tied);
}

void require_full_rotation(json_reader *config, const spec *s, double fraction) {
    if (fraction != 1 && s->rotary_factor != 1) // transformers ignores it unless RoPE is scaled
        json_fail(config, PN_UNSUPPORTED, "partial_rotary_factor is not supported for this model_type");
}

void read_llama_common(json_reader *config, spec *s, llama_defaults defaults) {
    read_llama_layer(config, s, defaults);
    const double base = json_read_number(config, "rope_theta", 10000);
    const double fraction = json_read_number(config, "partial_rotary_factor", 1);
    require_full_rotation(config, s, read_rope(config, s, base, fraction));
}

int read_window(json_reader *config) {
    return read_nullable(config, "sliding_window", 1) == 0 ? 0
                                                           : json_read_count(config, "sliding_window", 4096);
}

static void read_llama(json_reader *config, spec *s) {
    read_llama_common(config, s, (llama_defaults){{32000, 2048, 4096, 32, 32}, 11008, AUTO, AUTO, false});
    s->activation = read_activation(config, "hidden_act", "silu");
    if (json_read_bool(config, "mlp_bias", false))
        s->bias = s->bias == BIAS_ATTENTION ? BIAS_ON : BIAS_FFN;
}

static void read_mistral(json_reader *config, spec *s) {
    read_llama_common(config, s, (llama_defaults){{32000, 131072, 4096, 32, 32}, 14336, 8, AUTO, false});
    s->activation = read_activation(config, "hidden_act", "silu");
    s->bias = BIAS_OFF; // transformers ignores attention_bias here
    s->window = read_window(config);
    read_window_layers(config, "layer_types", s);
}

const family llama_family = {
    .model_type = "llama", .read_config = read_llama, .prefix = "model.", .names = {LLAMA_NAMES}};

const family mistral_family = {
    .model_type = "mistral", .read_config = read_mistral, .prefix = "model.", .names = {LLAMA_NAMES}};
