#include "support/golden.h"

#include <dirent.h>
#include <unistd.h>

#include "base/json.h"
#include "support/command.h"

static char *read_directory_file(const char *directory, const char *name, size_t *size) {
    char path[PATH_SIZE];
    assert_ok(path_join(path, directory, name, &error));
    return read_file(path, size);
}

cJSON *load_golden(const char *name) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "tests/fixtures/golden/%s.json", name);
    cJSON *golden;
    assert_ok(json_load(path, &golden, &error));
    return golden;
}

int32_t *get_golden_tokens(const cJSON *golden, const char *key, size_t *count) {
    const cJSON *array = get_member(golden, key), *item;
    int32_t *tokens = calloc(cJSON_GetArraySize(array), sizeof *tokens);
    *count = 0;
    cJSON_ArrayForEach (item, array)
        tokens[(*count)++] = item->valueint;
    return tokens;
}

const char *const *get_kernel_paths(void) {
    static const char *const tuned[] = {"avx512", "avx2", "neon"};
    static const char *paths[COUNT(tuned) + 2];
    if (paths[0])
        return paths;
    size_t count = 0;
    for (size_t i = 0; i < COUNT(tuned); i++) {
        pn_model *model = nullptr;
        const pn_status status =
            pn_model_open(MODELS "gpt2", &(pn_model_options){.kernels = tuned[i]}, &model, nullptr);
        if (status == PN_OK)
            paths[count++] = tuned[i];
        else
            assert_int_equal(status, PN_UNSUPPORTED);
        pn_model_close(model);
    }
    paths[count] = "blas";
    return paths;
}

test_model open_model(const char *directory, const char *changes, const char *kernels) {
    test_model opened_model;
    const pn_model_options options = {.changes = changes, .kernels = kernels, .threads = 1};
    assert_ok(pn_model_open(directory, &options, &opened_model.model, &error));
    assert_ok(pn_context_open(opened_model.model, 1, &opened_model.context, &error));
    if (kernels)
        assert_string_equal(pn_model_describe(opened_model.model)->kernels, kernels);
    return opened_model;
}

void close_model(test_model opened_model) {
    pn_context_close(opened_model.context);
    pn_model_close(opened_model.model);
}

void assert_logits_match(test_model opened_model, const cJSON *run, const char *label) {
    size_t count;
    if (json_get(run, "source")) {
        int32_t *source = get_golden_tokens(run, "source", &count);
        assert_ok(pn_read_source(opened_model.context, source, count, &error));
        free(source);
    }
    int32_t *tokens = get_golden_tokens(run, "tokens", &count);
    const size_t vocab = (size_t)get_member_number(run, "vocab"),
                 step = (size_t)get_member_number(run, "step");
    const pn_model_info *info = pn_model_describe(opened_model.model);
    assert_int_equal(info->vocab, vocab);
    const size_t chunks[] = {count, 1};
    for (const size_t *chunk = chunks; chunk < chunks + COUNT(chunks); chunk++) {
        float *logits = calloc(count * vocab + 1, sizeof *logits);
        pn_truncate(opened_model.context, 0);
        for (size_t position = 0; position < count; position += *chunk)
            assert_ok(pn_forward(opened_model.context, tokens + position, *chunk, *chunk,
                                 logits + position * vocab, &error));
        const cJSON *expected = get_member(run, "logits")->child;
        for (size_t i = 0; i < count * vocab; i += step, expected = expected->next)
            if (!(fabs(logits[i] - expected->valuedouble) <= LOGIT_TOLERANCE))
                fail_test(__FILE__, __LINE__,
                          "%s on %s, %zu at a time: logit %zu of position %zu is %f, not %f", label,
                          info->kernels, *chunk, i % vocab, i / vocab, logits[i], expected->valuedouble);
        assert_null(expected);
        free(logits);
    }
    free(tokens);
}

void assert_golden_logits(const char *directory, const char *changes, const cJSON *run) {
    for (const char *const *kernels = get_kernel_paths(); *kernels; kernels++) {
        const test_model opened_model = open_model(directory, changes, *kernels);
        assert_logits_match(opened_model, run, changes ? changes : directory);
        close_model(opened_model);
    }
}

void assert_logprobs(const float *logprobs, size_t count, const cJSON *expected, double tolerance) {
    assert_int_equal(count, cJSON_GetArraySize(expected));
    const cJSON *item = expected->child;
    for (size_t i = 0; i < count; i++, item = item->next) {
        const double value = cJSON_GetNumberValue(item);
        if (isnan(value) ? !isnan(logprobs[i]) : !(fabs(logprobs[i] - value) <= tolerance))
            fail_test(__FILE__, __LINE__, "log-probability %zu is %f, not %f", i, logprobs[i], value);
    }
}

void copy_files(const char *source_directory, const char *directory) {
    DIR *entries = opendir(source_directory);
    if (!entries)
        fail_test(__FILE__, __LINE__, "%s is missing", source_directory);
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (entry->d_name[0] == '.')
            continue;
        size_t size;
        char *data = read_directory_file(source_directory, entry->d_name, &size);
        write_file(directory, entry->d_name, data, size);
        free(data);
    }
    closedir(entries);
}

const char *copy_model(const char *name) {
    const char *directory = create_temp_directory();
    char source_directory[PATH_SIZE];
    assert_ok(path_join(source_directory, MODELS, name, &error));
    copy_files(source_directory, directory);
    return directory;
}

void remove_file(const char *directory, const char *name) {
    char path[PATH_SIZE];
    assert_ok(path_join(path, directory, name, &error));
    assert_int_equal(unlink(path), 0);
}

void set_key(const char *directory, const char *name, const char *key, const char *value) {
    char *text = read_directory_file(directory, name, nullptr);
    cJSON *object = cJSON_Parse(text);
    free(text);
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    if (value)
        assert_non_null(cJSON_AddRawToObject(object, key, value));
    text = cJSON_Print(object);
    write_file(directory, name, text, strlen(text));
    free(text);
    cJSON_Delete(object);
}

tensor_file read_tensors(const char *directory) {
    size_t size;
    char *bytes = read_directory_file(directory, "model.safetensors", &size);
    uint64_t length;
    memcpy(&length, bytes, sizeof length);
    const tensor_file file = {cJSON_ParseWithLength(bytes + 8, length), bytes, size - 8 - length};
    assert_non_null(file.header);
    memmove(bytes, bytes + 8 + length, file.size);
    return file;
}

float *get_tensor_values(const tensor_file *file, const char *name) {
    return (float *)file->data +
           get_member(get_member(file->header, name), "data_offsets")->child->valueint / 4;
}

void rename_tensor(tensor_file *file, const char *name, const char *new_name) {
    cJSON *entry = cJSON_DetachItemFromObjectCaseSensitive(file->header, name);
    assert_true(cJSON_AddItemToObject(file->header, new_name, entry));
}

void *add_tensor(tensor_file *file, const char *name, const char *dtype, const char *shape, size_t size) {
    char entry[256];
    snprintf(entry, sizeof entry, "{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}", dtype, shape,
             file->size, file->size + size);
    assert_true(cJSON_AddItemToObject(file->header, name, cJSON_Parse(entry)));
    char *resized_data = realloc(file->data, file->size + size);
    assert_non_null(resized_data);
    file->data = resized_data;
    file->size += size;
    return memset(resized_data + file->size - size, 0, size);
}

void write_tensors(const char *directory, tensor_file file, size_t misalignment) {
    char *header = cJSON_PrintUnformatted(file.header);
    const uint64_t length = round_up(strlen(header), 8) + misalignment;
    char *bytes = malloc(8 + length + file.size + 1);
    memcpy(bytes, &length, sizeof length);
    sprintf(bytes + 8, "%-*s", (int)length, header);
    memcpy(bytes + 8 + length, file.data, file.size);
    write_file(directory, "model.safetensors", bytes, 8 + length + file.size);
    free(bytes);
    free(header);
    free(file.data);
    cJSON_Delete(file.header);
}
