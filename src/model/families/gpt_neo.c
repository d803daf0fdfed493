// GPT-Neo: GPT-3's architecture, in which every other layer uses sliding-window attention.
#include "model/family.h"

// Each entry of attention_types is a list of layer types and how often it repeats.
static void read_attention_types(json_reader *config, spec *s) {
    const cJSON *entries = json_get(config->object, "attention_types");
    cJSON *expanded = cJSON_CreateObject();
    cJSON *layers = cJSON_AddArrayToObject(expanded, "attention_types");
    bool is_allocated = layers;
    int count = 0;
    for (const cJSON *entry = entries->child; entry; entry = entry->next) {
        const cJSON *types = cJSON_GetArrayItem(entry, 0);
        const cJSON *repeats = cJSON_GetArrayItem(entry, 1);
        for (int i = 0; json_is_count(repeats, MAX_LAYERS) && i < repeats->valueint; i++)
            for (const cJSON *type = types->child; type && is_allocated && count <= MAX_LAYERS;
                 type = type->next, count++)
                is_allocated = cJSON_AddItemToArray(layers, cJSON_Duplicate(type, false));
    }
    json_reader list = *config;
    list.object = expanded;
    if (!is_allocated)
        json_fail(&list, PN_NO_MEMORY, "out of memory");
    read_window_layers(&list, "attention_types", s);
    config->status = list.status;
    cJSON_Delete(expanded);
}

static void read_gpt_neo(json_reader *config, spec *s) {
    read_sizes(config, s,
               (default_sizes){50257, 2048, 2048, json_read_count(config, "num_layers", 24),
                               json_read_count(config, "num_heads", 16)});
    s->ffn = json_read_count(config, "intermediate_size", AUTO);
    s->eps = (float)json_read_number(config, "layer_norm_epsilon", 1e-5);
    s->activation = read_activation(config, "activation_function", "gelu_new");
    s->scale_scores = false;
    s->bias = BIAS_BUT_QKV;
    s->tied = json_read_bool(config, "tie_word_embeddings", true);
    s->window = json_read_count(config, "window_size", 256);
    s->window_layers = WINDOW_ODD;
    if (json_get(config->object, "attention_layers")) // the expanded form, which takes precedence
        read_window_layers(config, "attention_layers", s);
    else if (json_get(config->object, "attention_types"))
        read_attention_types(config, s);
}

const family gpt_neo_family = {
    .model_type = "gpt_neo",
    .read_config = read_gpt_neo,
    .prefix = "transformer.",
    .names =
        {
            [TOKEN_EMBEDDING] = "wte",
            [POSITION_EMBEDDING] = "wpe",
            [ATTENTION_NORM] = "h.#.ln_1",
            [QUERY] = "h.#.attn.attention.q_proj",
            [KEY] = "h.#.attn.attention.k_proj",
            [VALUE] = "h.#.attn.attention.v_proj",
            [ATTENTION_OUT] = "h.#.attn.attention.out_proj",
            [FFN_NORM] = "h.#.ln_2",
            [FFN_UP] = "h.#.mlp.c_fc",
            [FFN_DOWN] = "h.#.mlp.c_proj",
            [FINAL_NORM] = "ln_f",
            [HEAD] = "lm_head",
        },
};
