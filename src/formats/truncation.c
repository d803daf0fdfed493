#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for memmem
#include "formats/truncation.h"

#include <string.h>

#include "base/file.h"
#include "base/memory.h"

static constexpr int MAX_LIMIT = 1 << 24; // transformers writes 1e30 for no limit

// Mapping and searching tokenizer.json is far cheaper than parsing its vocabulary a second time.
static bool is_saved_truncation_left(const char *directory) {
    static const char key[] = "\"truncation\":";
    char path[PATH_SIZE];
    mapped_file file;
    if (path_join(path, directory, "tokenizer.json", nullptr) != PN_OK ||
        file_map(path, &file, nullptr) != PN_OK)
        return false;
    bool is_left = false;
    const char *end = file.data + file.size;
    for (const char *match = file.data;
         match && (match = memmem(match, (size_t)(end - match), key, strlen(key)));) {
        match += strlen(key);
        cJSON *value = cJSON_ParseWithLength(match, min_size((size_t)(end - match), 1024));
        const char *direction = cJSON_GetStringValue(json_get(value, "direction"));
        is_left |= direction && strcmp(direction, "Left") == 0;
        cJSON_Delete(value);
    }
    file_unmap(&file);
    return is_left;
}

void truncation_override(truncation_config *config, const cJSON *settings) {
    const cJSON *limit = json_get(settings, "model_max_length");
    if (limit)
        config->max_token_count = json_is_count(limit, MAX_LIMIT) ? limit->valueint : 0;
    const char *side = cJSON_GetStringValue(json_get(settings, "truncation_side"));
    if (side)
        config->is_left = strcmp(side, "left") == 0;
}

truncation_config truncation_read(const char *directory, const cJSON *tokenizer_config) {
    const cJSON *legacy_limit = json_get(tokenizer_config, "max_len");
    truncation_config config = {
        .max_token_count = json_is_count(legacy_limit, MAX_LIMIT) ? legacy_limit->valueint : 0,
        .is_left = !json_get(tokenizer_config, "truncation_side") && is_saved_truncation_left(directory)};
    truncation_override(&config, tokenizer_config);
    return config;
}
