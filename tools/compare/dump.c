#include "compare/dump.h"

#include <fnmatch.h>

#include "formats/safetensors_write.h"
#include "output.h"

static pn_status check_filter(const activation_cache *const *caches, size_t cache_count, const char *filter,
                              pn_error *error) {
    for (size_t i = 0; i < cache_count; i++)
        for (const cached_tensor *tensor = caches[i]->tensors; tensor; tensor = tensor->next)
            if (fnmatch(filter, tensor->name.text, 0) == 0)
                return PN_OK;
    return FAIL(
        error, PN_INVALID,
        "--dump-filter '%.100s' matches no tensor; give a glob such as '*.hook_pattern' or '*blocks.0.*'",
        filter);
}

// Returns the end of what it wrote to `list`.
static saved_tensor *list_tensors(const activation_cache *cache, const char *prefix, saved_tensor *list,
                                  arena *memory) {
    if (cache->encoder_tokens)
        *list++ = (saved_tensor){arena_format(memory, "%sencoder.tokens", prefix),
                                 "I32",
                                 2,
                                 {1, cache->row_count},
                                 cache->encoder_tokens};
    *list++ = (saved_tensor){
        arena_format(memory, "%stokens", prefix), "I32", 2, {1, cache->row_count}, cache->tokens};
    for (const cached_tensor *tensor = cache->tensors; tensor; tensor = tensor->next)
        *list++ = (saved_tensor){.name = arena_format(memory, "%s%s", prefix, tensor->name.text),
                                 .dtype = "F32",
                                 .rank = tensor->shape[2] ? 4 : 3,
                                 .shape = {1, tensor->shape[0], tensor->shape[1], tensor->shape[2]},
                                 .data = tensor->values};
    return list;
}

static pn_status write_tensors(const activation_cache *const *caches, size_t cache_count, cJSON *metadata,
                               FILE *file, pn_error *error) {
    arena *memory = caches[0]->memory;
    size_t capacity = 2 * cache_count; // for the tokens
    for (size_t i = 0; i < cache_count; i++)
        for (const cached_tensor *tensor = caches[i]->tensors; tensor; tensor = tensor->next)
            capacity++;
    saved_tensor *list = arena_alloc(memory, capacity, sizeof *list), *end = list;
    for (size_t i = 0; i < cache_count; i++) {
        const char *key = arena_format(memory, "models.%zu", i);
        const char *prefix = i ? arena_format(memory, "models.%zu.", i) : "";
        if (memory->has_failed || !cJSON_AddStringToObject(metadata, key, caches[i]->model_name))
            return OUT_OF_MEMORY(error);
        end = list_tensors(caches[i], prefix, end, memory);
    }
    if (memory->has_failed)
        return OUT_OF_MEMORY(error);
    for (const char *const *filter = caches[0]->filters; *filter; filter++)
        TRY(check_filter(caches, cache_count, *filter, error));
    return safetensors_write(file, list, (size_t)(end - list), metadata, error);
}

pn_status write_dump(const activation_cache *const *caches, size_t cache_count, const char *path,
                     pn_error *error) {
    output_file output;
    TRY(output_open(path, &output, error));
    cJSON *metadata = cJSON_CreateObject();
    const pn_status status =
        metadata ? write_tensors(caches, cache_count, metadata, output.file, error) : OUT_OF_MEMORY(error);
    cJSON_Delete(metadata);
    return output_close(&output, status, error);
}
