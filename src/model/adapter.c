#include "model/adapter.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "model/settings.h"

#define CONFIG_NAME "adapter_config.json"

static const unsupported_setting unsupported_in_adapter[] = {{.key = "use_dora"},
                                                             {.key = "use_qalora"},
                                                             {.key = "use_bdlora"},
                                                             {.key = "lora_bias"},
                                                             {.key = "modules_to_save"},
                                                             {.key = "trainable_token_indices"},
                                                             {.key = "target_parameters"},
                                                             {.key = "layer_replication"},
                                                             {.key = "alora_invocation_tokens"},
                                                             {.key = "arrow_config"},
                                                             {.key = "kasa_config"},
                                                             {.key = "monteclora_config"},
                                                             {}};

static void read_config(json_reader *config, lora_adapter *adapter) {
    const char *type = json_read_string(config, "peft_type", "");
    if (strcmp(type, "LORA") != 0)
        json_fail(config, PN_UNSUPPORTED, "peft_type \"%.80s\" is not supported; LORA is", type);
    const char *key = find_unsupported_setting(config->object, unsupported_in_adapter);
    if (has_elements(config->object, "alpha_pattern"))
        key = "alpha_pattern";
    if (strcmp(json_read_string(config, "bias", "none"), "none") != 0)
        key = "bias";
    // The other initializations, such as PiSSA, also modify the base weights when PEFT loads the adapter.
    const char *init = cJSON_GetStringValue(json_get(config->object, "init_lora_weights"));
    if (init && strcmp(init, "gaussian") != 0 && strcmp(init, "eva") != 0 && strcmp(init, "orthogonal") != 0)
        key = "init_lora_weights";
    if (key)
        json_fail(config, PN_UNSUPPORTED,
                  "this %s is not supported; merge the adapter with PEFT's merge_and_unload", key);
    adapter->rank = has_elements(config->object, "rank_pattern") ? 0 : json_read_count(config, "r", 8);
    adapter->alpha = json_read_number(config, "lora_alpha", 8);
    adapter->uses_rslora = json_read_bool(config, "use_rslora", false);
}

pn_status adapter_open(const char *directory, lora_adapter *adapter, pn_error *error) {
    if (!file_exists(directory, CONFIG_NAME))
        return PN_OK;
    if (!file_exists(directory, "model.safetensors") &&
        !file_exists(directory, "model.safetensors.index.json"))
        return FAIL(
            error, PN_UNSUPPORTED,
            "%s: holds only a LoRA adapter; copy the base model's files into it, or merge it with PEFT's "
            "merge_and_unload",
            directory);
    char path[PATH_SIZE];
    cJSON *object = nullptr;
    TRY(path_join(path, directory, CONFIG_NAME, error));
    TRY(json_load(path, &object, error));
    json_reader config = {.object = object, .path = path, .error = error};
    read_config(&config, adapter);
    cJSON_Delete(object);
    TRY(config.status);
    return checkpoint_open_file(directory, "adapter_model.safetensors", &adapter->files, error);
}

static stored_tensor *find_factor(const lora_adapter *adapter, const char *prefix, const char *name,
                                  char factor) {
    char full_name[256];
    snprintf(full_name, sizeof full_name, "base_model.model.%s%s.lora_%c.weight", prefix, name, factor);
    return checkpoint_find(&adapter->files, full_name);
}

pn_status adapter_find_update(const lora_adapter *adapter, const char *prefix, const char *name, tensor *t,
                              pn_error *error) {
    if (!find_factor(adapter, prefix, name, 'A'))
        prefix = "";
    stored_tensor *a = find_factor(adapter, prefix, name, 'A');
    stored_tensor *b = find_factor(adapter, prefix, name, 'B');
    if (!a || !b)
        return PN_OK;
    const size_t rank = adapter->rank ? (size_t)adapter->rank : max_size(a->shape[0], 1);
    TRY(tensor_validate(a, (tensor_shape){rank, t->stored->shape[!t->is_transposed]}, CONFIG_NAME, error));
    TRY(tensor_validate(b, (tensor_shape){t->stored->shape[t->is_transposed], rank}, CONFIG_NAME, error));
    a->is_used = b->is_used = true;
    const double divisor = adapter->uses_rslora ? sqrt((double)rank) : (double)rank;
    t->update = (lora_update){.a = a, .b = b, .scale = (float)(adapter->alpha / divisor)};
    return PN_OK;
}
