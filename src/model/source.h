// The source of a model: a checkpoint's directory, or a preset with random weights. Both provide a spec and
// tensors, so the loader treats them alike.
#pragma once

#include "model/adapter.h"
#include "model/family.h"
#include "model/pooling_config.h"

enum { MAX_EOS_TOKENS = 16, NAME_SIZE = 160 };

typedef struct {
    pn_sampling sampling;
    int32_t bos_token;
    int32_t eos_tokens[MAX_EOS_TOKENS];
    size_t eos_token_count;
    const char *unsupported_setting; // a key that changes generation and is not implemented
} generation_config;

typedef struct {
    const char *name; // as the user gave it
    const family *family;
    bool is_trained;
    spec stored; // as the checkpoint has it
    spec spec;   // with the changes
    generation_config generation;
    pooling_config pooling;
    const char **labels; // a classifier's, [stored.labels]; nullptr without id2label
    bool is_multi_label;
    checkpoint files;
    const stored_tensor *embedding, *head; // after aliases and ties are resolved; nullptr if missing
    lora_adapter adapter;
    char warning[512]; // names the stored tensors that are unused; may be empty
    arena memory;
} model_source;

// Close the source even after a failure. source_open_random reads only a checkpoint's configs.
[[nodiscard]] pn_status source_open(const char *name, const char *changes, model_source *source,
                                    pn_error *error);
[[nodiscard]] pn_status source_open_random(const char *name, const char *changes, model_source *source,
                                           pn_error *error);
void source_close(model_source *source);

// The module's name in this source, without a prefix; "" if it has no such module.
void source_get_module_name(const model_source *source, tensor_role role, int layer_index,
                            char name[NAME_SIZE]);

// Whether the checkpoint stores a module's weight, or its bias.
bool source_has_tensor(const model_source *source, tensor_role role, int layer_index, bool is_bias);

// Finds a module's weight, [output_count][input_count], or a vector, for which input_count is 0.
[[nodiscard]] pn_status source_find_tensor(const model_source *source, tensor_role role, int layer_index,
                                           bool is_bias, size_t output_count, size_t input_count,
                                           tensor *found, pn_error *error);

// Once the loader has found its tensors, names the others in `warning`. One in the adapter is an error.
[[nodiscard]] pn_status source_check_unused_tensors(model_source *source, pn_error *error);

// config.c: reads the directory's config.json and generation_config.json into `stored` and `generation`.
[[nodiscard]] pn_status config_read(model_source *source, pn_error *error);

// Fails as config_read would on `directory`'s config.json.
[[nodiscard]] pn_status config_check(const char *directory, pn_error *error);

// preset.c: reads a built-in preset, a preset's file or a checkpoint's configs into `stored`.
[[nodiscard]] pn_status preset_read(model_source *source, pn_error *error);
tensor preset_get_tensor(const spec *s, tensor_role role, int layer_index, bool is_bias, size_t output_count,
                         size_t input_count);
