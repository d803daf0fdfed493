// Qwen2 adds a QKV bias to LLaMA's layer. Qwen3 has a QK-norm on each head instead.
#include "model/families/llama.h"

static void read_common_config(json_reader *config, spec *s, int head_dim) {
    read_llama_common(config, s, (llama_defaults){{151936, 32768, 4096, 32, 32}, 22016, 32, head_dim, false});
    s->activation = read_activation(config, "hidden_act", "silu");
    s->window = json_read_bool(config, "use_sliding_window", false) ? read_window(config) : 0;
    if (s->window)
        read_layer_types(config, s, json_read_count(config, "max_window_layers", 28), 0);
}

static void read_qwen2(json_reader *config, spec *s) {
    read_common_config(config, s, AUTO);
    s->bias = BIAS_QKV;
}

static void read_qwen3(json_reader *config, spec *s) {
    read_common_config(config, s, 128);
    s->qk_norm = QK_NORM_HEAD;
}

const family qwen2_family = {
    .model_type = "qwen2",
    .read_config = read_qwen2,
    .prefix = "model.",
    .has_window_switch = true,
    .names = {LLAMA_NAMES},
};

const family qwen3_family = {
    .model_type = "qwen3",
    .read_config = read_qwen3,
    .prefix = "model.",
    .has_window_switch = true,
    .names = {LLAMA_NAMES, QK_NORM_NAMES},
};
