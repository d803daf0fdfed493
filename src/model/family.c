#include "model/family.h"

#include <stdio.h>
#include <string.h>

void read_sizes(json_reader *config, spec *s, default_sizes defaults) {
    s->vocab = json_read_count(config, "vocab_size", defaults.vocab);
    s->context = json_read_count(config, "max_position_embeddings", defaults.context);
    s->width = json_read_count(config, "hidden_size", defaults.width);
    s->layers = json_read_count(config, "num_hidden_layers", defaults.layers);
    s->heads = json_read_count(config, "num_attention_heads", defaults.heads);
}

int read_activation(json_reader *config, const char *key, const char *default_value) {
    static const struct {
        const char *name;
        activation activation;
    } known[] = {{"gelu", ACT_GELU_ERF},
                 {"gelu_python", ACT_GELU_ERF},
                 {"gelu_new", ACT_GELU_TANH},
                 {"gelu_fast", ACT_GELU_TANH},
                 {"gelu_accurate", ACT_GELU_TANH},
                 {"gelu_pytorch_tanh", ACT_GELU_TANH},
                 {"gelu_python_tanh", ACT_GELU_TANH},
                 {"relu", ACT_RELU},
                 {"silu", ACT_SILU},
                 {"swish", ACT_SILU}};
    const char *name = json_read_string(config, key, default_value);
    for (size_t i = 0; i < COUNT(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return (int)known[i].activation;
    json_fail(config, PN_UNSUPPORTED, "%s \"%s\" is not supported; GELU, ReLU and SiLU are", key, name);
    return ACT_NONE;
}

void require_flag(json_reader *config, const char *key, bool supported) {
    if (json_read_bool(config, key, supported) != supported)
        json_fail(config, PN_UNSUPPORTED, "%s = %s is not supported", key, supported ? "false" : "true");
}

double read_nullable(json_reader *config, const char *key, double default_value) {
    return json_read_number(config, key,
                            cJSON_GetObjectItemCaseSensitive(config->object, key) ? 0 : default_value);
}

double read_rope(json_reader *config, spec *s, double base, double fraction) {
    const cJSON *parameters = json_get(config->object, "rope_scaling");
    if (!parameters || (cJSON_IsObject(parameters) && !parameters->child))
        parameters = json_get(config->object, "rope_parameters");
    return read_rope_parameters(config, parameters, s, base, fraction);
}

double read_rope_parameters(json_reader *config, const cJSON *parameters, spec *s, double base,
                            double fraction) {
    json_reader rope = *config;
    rope.object = parameters;
    if (parameters && !cJSON_IsObject(parameters))
        json_fail(&rope, PN_BAD_FILE, "%s must be an object", parameters->string);
    if (json_get(parameters, "full_attention") || json_get(parameters, "sliding_attention"))
        json_fail(&rope, PN_UNSUPPORTED,
                  "rope_parameters for each layer type are not supported for this model_type");
    s->positions = POSITIONS_ROTARY;
    s->rotary_base = (float)json_read_number(&rope, "rope_theta", base);
    fraction = json_read_number(&rope, "partial_rotary_factor", fraction);
    const char *type = json_read_string(&rope, "rope_type", json_read_string(&rope, "type", "default"));
    if (strcmp(type, "llama3") == 0) {
        const char *key = "original_max_position_embeddings"; // the top level takes precedence
        s->rotary_context = json_read_count(config, key, json_read_count(&rope, key, s->context));
        s->rotary_low = (float)json_read_number(&rope, "low_freq_factor", 1);
        s->rotary_high = (float)json_read_number(&rope, "high_freq_factor", 4);
    }
    if (strcmp(type, "llama3") == 0 || strcmp(type, "linear") == 0)
        s->rotary_factor = (float)json_read_number(&rope, "factor", 0);
    else if (strcmp(type, "default") != 0)
        json_fail(&rope, PN_UNSUPPORTED,
                  "rope_type \"%.80s\" is not supported; default, linear and llama3 are", type);
    if (config->status == PN_OK)
        config->status = rope.status;
    return fraction;
}

static void set_window_layers(json_reader *config, spec *s, const bool is_sliding[MAX_LAYERS]) {
    bool is_alternating = true;
    for (int i = 0; i < s->layers && i < MAX_LAYERS; i++)
        is_alternating &= is_sliding[i] == is_sliding[i % 2];
    s->window_layers = !is_alternating || is_sliding[0] == is_sliding[1] ? WINDOW_ALL
                       : is_sliding[0]                                   ? WINDOW_EVEN
                                                                         : WINDOW_ODD;
    if (is_alternating && !is_sliding[0] && !is_sliding[1])
        s->window = 0;
    for (int i = 0, first_layer = 0; !is_alternating && i < s->layers && i < MAX_LAYERS; i++) {
        if (is_sliding[i]) {
            first_layer = i + 1;
            continue;
        }
        char change[64]; // replaces the previous layer's override, if that layer has full attention too
        snprintf(change, sizeof change, "window_layers@%d-%d=none", first_layer, i);
        if (spec_change(s, change, false, nullptr) != PN_OK)
            json_fail(config, PN_UNSUPPORTED, "more than %d runs of full-attention layers are not supported",
                      MAX_LAYER_OVERRIDES);
    }
}

void read_window_layers(json_reader *config, const char *key, spec *s) {
    const cJSON *types = json_get(config->object, key);
    if (!types)
        return;
    bool is_valid = cJSON_IsArray(types) && cJSON_GetArraySize(types) == s->layers;
    bool is_sliding[MAX_LAYERS] = {};
    int i = 0;
    for (const cJSON *type = types->child; type && is_valid && i < MAX_LAYERS; type = type->next, i++) {
        const char *name = cJSON_IsString(type) ? type->valuestring : "";
        is_sliding[i] = strcmp(name, "sliding_attention") == 0 || strcmp(name, "local") == 0;
        is_valid = is_sliding[i] || strcmp(name, "full_attention") == 0 || strcmp(name, "global") == 0;
    }
    if (!is_valid)
        json_fail(config, PN_UNSUPPORTED,
                  "this %s is not supported; it must give every layer full or sliding-window attention", key);
    set_window_layers(config, s, is_sliding);
}

void read_layer_types(json_reader *config, spec *s, int first_layer, int full_attention_period) {
    bool is_sliding[MAX_LAYERS] = {};
    for (int i = first_layer; i < s->layers && i < MAX_LAYERS; i++)
        is_sliding[i] = !full_attention_period || (i + 1) % full_attention_period;
    if (json_get(config->object, "layer_types"))
        read_window_layers(config, "layer_types", s);
    else
        set_window_layers(config, s, is_sliding);
}

void read_classifier(json_reader *config, spec *s, const char *task, pooler_kind pooler) {
    const char *architecture =
        cJSON_GetStringValue(cJSON_GetArrayItem(json_get(config->object, "architectures"), 0));
    if (!architecture || !strstr(architecture, task))
        return;
    const cJSON *labels = json_get(config->object, "id2label");
    s->head = HEAD_CLASSIFIER;
    s->pooler = (int)pooler;
    s->labels = labels ? cJSON_GetArraySize(labels) : json_read_count(config, "num_labels", 2);
}
