#include "compare/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"

static bool has_value(json_reader *spec, const char *key, const char *value) {
    return strcmp(json_read_string(spec, key, ""), value) == 0;
}

static const char *find_setting_without_gradient(json_reader *spec, const pn_model_info *info,
                                                 arena *memory) {
    if (info->kind == PN_ENCODER_DECODER)
        return "kind=encoder_decoder";
    const char *head = json_read_string(spec, "head", "linear");
    return strcmp(head, "linear") == 0 ? nullptr : arena_format(memory, "head=%s", head);
}

// The value of `key` in `layer`: that of the last member named "KEY", "KEY@N" or "KEY@FIRST-LAST" that covers
// it.
static const char *get_layer_value(const cJSON *spec, const char *key, long layer) {
    const size_t length = strlen(key);
    const char *value = "";
    for (const cJSON *member = spec->child; member; member = member->next) {
        if (strcspn(member->string, "@") != length || strncmp(member->string, key, length) != 0)
            continue;
        char *cursor = member->string + length;
        const long first = *cursor ? strtol(cursor + 1, &cursor, 10) : layer;
        const long last = *cursor ? strtol(cursor + 1, nullptr, 10) : first;
        if (first <= layer && layer <= last)
            value = member->valuestring;
    }
    return value;
}

pn_status read_settings(const pn_model *model, arena *memory, model_settings *settings, pn_error *error) {
    const pn_model_info *info = pn_model_describe(model);
    const char *text = pn_model_spec(model);
    cJSON *object = nullptr;
    TRY(json_parse("the spec", text, strlen(text), &object, error));
    json_reader spec = {.object = object, .path = "the spec", .error = error};
    const int head_count = json_read_count(&spec, "heads", 0);
    *settings = (model_settings){
        .layers = arena_alloc(memory, (size_t)info->layers, sizeof(layer_settings)),
        .has_final_norm = has_value(&spec, "final_norm", "on") && !has_value(&spec, "norm", "none"),
        .has_qk_norm = json_get(object, "qk_norm") && !has_value(&spec, "qk_norm", "off"),
        .seed = json_read_count(&spec, "seed", 0),
        .ffn_width = json_read_count(&spec, "ffn", 0),
        .head_count = head_count,
        .kv_head_count = json_read_count(&spec, "kv_heads", head_count),
        .head_dim = json_read_count(&spec, "head_dim", 0),
        .setting_without_gradient = find_setting_without_gradient(&spec, info, memory),
    };
    snprintf(settings->wiring, sizeof settings->wiring, "%s", json_read_string(&spec, "wiring", ""));
    snprintf(settings->init, sizeof settings->init, "%s", json_read_string(&spec, "init", ""));
    for (int i = 0; settings->layers && i < info->layers; i++) {
        layer_settings *layer = &settings->layers[i];
        snprintf(layer->wiring, sizeof layer->wiring, "%s", get_layer_value(object, "wiring", i));
        snprintf(layer->norm, sizeof layer->norm, "%s", get_layer_value(object, "norm", i));
    }
    cJSON_Delete(object);
    return memory->has_failed ? OUT_OF_MEMORY(error) : spec.status;
}

const char *append_overrides(const char *name, const char *name_overrides, const char *overrides,
                             arena *memory) {
    const char *separator = !name_overrides ? ":" : *name_overrides ? "," : "";
    return arena_format(memory, "%s%s%s", name, separator, overrides);
}

const char *get_rewiring_override(const model_settings *settings) {
    const bool is_post_norm =
        strcmp(settings->wiring, "post") == 0 || strcmp(settings->wiring, "deepnorm") == 0;
    return is_post_norm ? "wiring=pre" : "wiring=post";
}
