// The maximum length and the truncation side in a checkpoint's tokenizer files.
#pragma once

#include "base/json.h"

typedef struct {
    int max_token_count; // 0 for the model's context length
    bool is_left;        // truncation drops the start of a text
} truncation_config;

// `tokenizer_config` is the contents of `directory`'s tokenizer_config.json, or nullptr.
truncation_config truncation_read(const char *directory, const cJSON *tokenizer_config);

// Applies the model_max_length and truncation_side of `settings`, if it has them.
void truncation_override(truncation_config *config, const cJSON *settings);
