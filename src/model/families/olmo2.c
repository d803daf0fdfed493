// OLMo 2 normalizes each sublayer's output instead of its input, and the whole query and key projections.
#include "model/families/llama.h"

static void read_olmo2(json_reader *config, spec *s) {
    read_llama_common(config, s, (llama_defaults){{50304, 2048, 4096, 32, 32}, 11008, AUTO, AUTO, false});
    s->activation = read_activation(config, "hidden_act", "silu");
    s->eps = (float)json_read_number(config, "rms_norm_eps", 1e-5);
    s->wiring = WIRING_AFTER;
    s->qk_norm = QK_NORM_PROJECTION;
}

const family olmo2_family = {
    .model_type = "olmo2",
    .read_config = read_olmo2,
    .prefix = "model.",
    .names =
        {
            LLAMA_MATRIX_NAMES,
            QK_NORM_NAMES,
            [ATTENTION_NORM] = "layers.#.post_attention_layernorm",
            [FFN_NORM] = "layers.#.post_feedforward_layernorm",
            [FINAL_NORM] = "norm",
        },
};
