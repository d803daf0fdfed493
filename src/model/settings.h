// Tables of the JSON settings that change the reference implementation's output and that are not implemented.
// scripts/check_settings.py classifies every other key, and checks both against transformers and PEFT.
#pragma once

#include "base/json.h"

typedef struct {
    const char *key;
    double min_neutral, max_neutral; // the numbers that change nothing; false and true count as 0 and 1
} unsupported_setting;

// The first key of `settings`, which ends with a null key, whose value in `object` has an effect; else
// nullptr. Null and an empty array have none.
static inline const char *find_unsupported_setting(const cJSON *object, const unsupported_setting *settings) {
    for (; settings->key; settings++) {
        const cJSON *value = json_get(object, settings->key);
        if (!value || (cJSON_IsArray(value) && !value->child))
            continue;
        const double number = cJSON_IsBool(value) ? cJSON_IsTrue(value) : cJSON_GetNumberValue(value);
        if (!(number >= settings->min_neutral && number <= settings->max_neutral))
            return settings->key;
    }
    return nullptr;
}

// Whether `key` is an object or an array with at least one element.
static inline bool has_elements(const cJSON *object, const char *key) {
    const cJSON *value = json_get(object, key);
    return value && value->child;
}
