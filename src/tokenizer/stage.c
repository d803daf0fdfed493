#include "tokenizer/stage.h"

static void restore_nuls(char *text, span string) {
    for (size_t i = 0; text && i < string.length; i++)
        text[i] = (char)(string.data[i] == JSON_NUL_BYTE ? 0 : string.data[i]);
}

void stage_append_json_string(buffer *text, const char *string) {
    const span source = span_from_string(string);
    restore_nuls(buffer_extend(text, source.length), source);
}

span stage_read_text(json_reader *reader, arena *memory, const char *key, const char *fallback) {
    const char *string = json_read_string(reader, key, fallback);
    if (!string)
        json_fail(reader, PN_BAD_FILE, "%s is missing; save the tokenizer again", key);
    const span source = span_from_string(string ? string : "");
    char *copy = arena_alloc(memory, source.length + 1, 1);
    if (!copy)
        json_fail(reader, PN_NO_MEMORY, "out of memory");
    restore_nuls(copy, source);
    return copy ? (span){copy, source.length} : span_from_string("");
}

int stage_read_enum(json_reader *reader, const char *key, const char *const *names, int fallback) {
    const char *name = json_read_string(reader, key, names[fallback]);
    for (int i = 0; names[i]; i++)
        if (strcmp(name, names[i]) == 0)
            return i;
    json_fail(reader, PN_UNSUPPORTED, "%s \"%s\" is not supported", key, name);
    return fallback;
}

static void read_stage(json_reader *reader, const cJSON *stage, const char *key, const char *list,
                       stage_reader *read, void *target) {
    const cJSON *outer = reader->object;
    reader->object = stage;
    const char *type = json_read_string(reader, "type", nullptr);
    if (!type) {
        json_fail(reader, PN_BAD_FILE, "%s has no type; save the tokenizer again", key);
    } else if (strcmp(type, "Sequence") == 0) {
        const cJSON *inner;
        if (!cJSON_IsArray(json_get(stage, list)))
            json_fail(reader, PN_BAD_FILE, "%s must be a list", list);
        cJSON_ArrayForEach (inner, json_get(stage, list))
            read_stage(reader, inner, key, list, read, target);
    } else if (reader->status == PN_OK && !read(reader, type, target)) {
        json_fail(reader, PN_UNSUPPORTED,
                  "the %s \"%s\" is not supported; docs/tokenizer.md lists those that are", key, type);
    }
    reader->object = outer;
}

void stage_read_sequence(json_reader *reader, const char *key, const char *list, stage_reader *read,
                         void *target) {
    const cJSON *stage = json_get(reader->object, key);
    if (stage)
        read_stage(reader, stage, key, list, read, target);
}

size_t stage_allocate_index(json_reader *reader, size_t *count) {
    if (*count < MAX_STAGE_COUNT)
        ++*count;
    else
        json_fail(reader, PN_UNSUPPORTED, "a Sequence has more than %d steps", MAX_STAGE_COUNT);
    return *count - 1;
}

void stage_memory_free(stage_memory *memory) {
    for (size_t i = 0; i < memory->regex_count; i++)
        onig_free(memory->regexes[i]);
    arena_free(&memory->strings);
}

pn_status workspace_get_status(const workspace *work, pn_error *error) {
    for (size_t i = 0; i < COUNT(work->buffers); i++)
        if (work->buffers[i].has_failed)
            return OUT_OF_MEMORY(error);
    if (work->error.status != PN_OK && error)
        *error = work->error;
    return work->error.status;
}

void workspace_free(workspace *work) {
    for (size_t i = 0; i < COUNT(work->buffers); i++)
        free(work->buffers[i].data);
    onig_region_free(&work->region, 0);
}

pn_status workspace_finish(workspace *work, void **output, size_t *size, pn_error *error) {
    buffer_append(&work->output, (span){"", 1});
    const pn_status status = workspace_get_status(work, error);
    *output = status == PN_OK ? work->output.data : nullptr;
    if (size)
        *size = status == PN_OK ? work->output.length - 1 : 0;
    if (status == PN_OK)
        work->output.data = nullptr;
    workspace_free(work);
    return status;
}
