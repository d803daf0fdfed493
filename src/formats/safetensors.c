#include "formats/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/json.h"

// The first three are in pn_type's order.
static const struct {
    const char *name;
    uint64_t bit_count;
} dtypes[] = {{"F32", 32},    {"F16", 16},    {"BF16", 16},       {"F64", 64},        {"I64", 64},
              {"U64", 64},    {"C64", 64},    {"I32", 32},        {"U32", 32},        {"I16", 16},
              {"U16", 16},    {"BOOL", 8},    {"U8", 8},          {"I8", 8},          {"F8_E5M2", 8},
              {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6},
              {"F6_E3M2", 6}, {"F4", 4}};

#define DOWNLOAD_ADVICE "; download or save the model again"

bool tensor_get_type(const stored_tensor *tensor, pn_type *type) {
    for (*type = PN_F32; *type <= PN_BF16; (*type)++)
        if (tensor->dtype == dtypes[*type].name)
            return true;
    return false;
}

static void read_bytes(safetensors_file *file, uint64_t offset, size_t byte_count, char *out) {
    for (size_t read_count = 0; read_count < byte_count;) {
        const ssize_t result =
            pread(file->descriptor, out + read_count, byte_count - read_count, (off_t)(offset + read_count));
        if (result > 0) {
            read_count += (size_t)result;
        } else if (result == 0 || errno != EINTR) {
            file->read_error = result == 0 ? EOF : errno;
            memset(out, 0, byte_count);
            return;
        }
    }
}

void tensor_read_bytes(const stored_tensor *tensor, uint64_t offset, size_t byte_count, void *out) {
    read_bytes(tensor->file, tensor->offset + offset, byte_count, out);
}

pn_status checkpoint_check_reads(const checkpoint *files, pn_error *error) {
    for (const safetensors_file *file = files->files; file != files->files + files->file_count; file++)
        if (file->read_error)
            return FAIL(error, PN_IO, "%s: %s", file->path,
                        file->read_error == EOF ? "the file was truncated during loading"
                                                : strerror(file->read_error));
    return PN_OK;
}

static pn_status read_entry(const cJSON *entry, uint64_t data_offset, stored_tensor *tensor,
                            pn_error *error) {
    const char *path = tensor->file->path;
    const char *dtype = cJSON_GetStringValue(json_get(entry, "dtype"));
    uint64_t bit_count = 0;
    for (size_t i = 0; dtype && i < COUNT(dtypes); i++)
        if (strcmp(dtype, dtypes[i].name) == 0) {
            tensor->dtype = dtypes[i].name;
            bit_count = dtypes[i].bit_count;
        }
    if (!bit_count)
        return FAIL(error, PN_BAD_FILE, "%s: %s has the unknown dtype \"%s\"" DOWNLOAD_ADVICE, path,
                    tensor->name, dtype ? dtype : "");
    const cJSON *shape = json_get(entry, "shape");
    bool is_valid = cJSON_IsArray(shape);
    for (const cJSON *size = is_valid ? shape->child : nullptr; size && is_valid; size = size->next) {
        is_valid = tensor->rank < MAX_RANK && json_is_count(size, 0x1p53) &&
                   !ckd_mul(&bit_count, bit_count, (uint64_t)size->valuedouble);
        if (is_valid)
            tensor->shape[tensor->rank++] = (uint64_t)size->valuedouble;
    }
    if (!is_valid)
        return FAIL(error, PN_BAD_FILE,
                    "%s: %s has a shape that is invalid, overflows or has over %d dimensions", path,
                    tensor->name, MAX_RANK);
    const cJSON *offsets = json_get(entry, "data_offsets");
    if (!cJSON_IsArray(offsets) || cJSON_GetArraySize(offsets) != 2 ||
        !json_is_count(offsets->child, 0x1p53) || !json_is_count(offsets->child->next, 0x1p53))
        return FAIL(error, PN_BAD_FILE, "%s: %s has invalid data_offsets" DOWNLOAD_ADVICE, path,
                    tensor->name);
    tensor->offset = data_offset + (uint64_t)offsets->child->valuedouble;
    const uint64_t end = data_offset + (uint64_t)offsets->child->next->valuedouble;
    tensor->byte_count = end - tensor->offset;
    if (end < tensor->offset || tensor->byte_count * 8 != bit_count)
        return FAIL(error, PN_BAD_FILE,
                    "%s: the data_offsets of %s do not match its shape and dtype" DOWNLOAD_ADVICE, path,
                    tensor->name);
    if (end > tensor->file->size)
        return FAIL(error, PN_BAD_FILE, "%s: truncated at %zu bytes, but %s ends at %" PRIu64 DOWNLOAD_ADVICE,
                    path, tensor->file->size, tensor->name, end);
    return PN_OK;
}

static int compare_offsets(const void *a, const void *b) {
    const stored_tensor *x = a;
    const stored_tensor *y = b;
    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return (x->byte_count > y->byte_count) - (x->byte_count < y->byte_count);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const stored_tensor *)a)->name, ((const stored_tensor *)b)->name);
}

static int compare_strings(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static pn_status read_entries(checkpoint *files, const cJSON *header, safetensors_file *file,
                              uint64_t data_offset, pn_error *error) {
    const size_t first_index = files->count;
    const size_t capacity = first_index + (size_t)cJSON_GetArraySize(header);
    if (capacity > MAX_TENSORS)
        return FAIL(error, PN_BAD_FILE, "%s: %zu tensors, over the limit of %d", file->path, capacity,
                    MAX_TENSORS);
    stored_tensor *tensors = realloc(files->tensors, (capacity + 1) * sizeof *tensors);
    if (!tensors)
        return OUT_OF_MEMORY(error);
    files->tensors = tensors;
    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        if (strcmp(entry->string, "__metadata__") == 0)
            continue;
        stored_tensor *tensor = &tensors[files->count++];
        *tensor = (stored_tensor){.name = arena_format(&files->memory, "%s", entry->string), .file = file};
        if (!tensor->name)
            return OUT_OF_MEMORY(error);
        TRY(read_entry(entry, data_offset, tensor, error));
    }
    qsort(tensors + first_index, files->count - first_index, sizeof *tensors, compare_offsets);
    uint64_t offset = data_offset;
    for (size_t i = first_index; i < files->count; offset += tensors[i++].byte_count)
        if (tensors[i].offset != offset)
            return FAIL(error, PN_BAD_FILE, "%s: %s %s" DOWNLOAD_ADVICE, file->path, tensors[i].name,
                        tensors[i].offset < offset ? "overlaps another tensor" : "follows a gap in the data");
    if (offset != file->size)
        return FAIL(error, PN_BAD_FILE, "%s: trailing bytes after the last tensor" DOWNLOAD_ADVICE,
                    file->path);
    return PN_OK;
}

static pn_status read_header(checkpoint *files, const char *directory, const char *name, pn_error *error) {
    char *path = arena_alloc(&files->memory, PATH_SIZE, 1);
    if (!path)
        return OUT_OF_MEMORY(error);
    TRY(path_join(path, directory, name, error));
    safetensors_file *file = &files->files[files->file_count];
    file->path = path;
    TRY(file_open(path, &file->descriptor, &file->size, error));
    files->file_count++;
    uint64_t length = 0;
    read_bytes(file, 0, sizeof length, (char *)&length);
    if (length > MAX_HEADER_BYTES)
        return FAIL(error, PN_BAD_FILE,
                    "%s: not a safetensors file, or its header of %" PRIu64 " bytes is over the limit of %d",
                    path, length, MAX_HEADER_BYTES);
    const size_t data_offset = sizeof length + length;
    if (file->size < data_offset)
        return FAIL(error, PN_BAD_FILE, "%s: truncated at %zu bytes, inside the header" DOWNLOAD_ADVICE, path,
                    file->size);
    char *text = arena_alloc(&files->memory, length + 1, 1);
    if (!text)
        return OUT_OF_MEMORY(error);
    read_bytes(file, sizeof length, length, text);
    TRY(checkpoint_check_reads(files, error));
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): 0 selects no options
    if (utf8proc_decompose((const uint8_t *)text, (utf8proc_ssize_t)length, nullptr, 0, 0) < 0)
        return FAIL(error, PN_BAD_FILE, "%s: the header is not UTF-8" DOWNLOAD_ADVICE, path);
    cJSON *header = nullptr;
    TRY(json_parse(path, text, length, &header, error));
    const pn_status status = read_entries(files, header, file, data_offset, error);
    cJSON_Delete(header);
    return status;
}

// As in transformers, the index only lists the shards: their headers say which tensors they hold.
static pn_status read_shards(checkpoint *files, const char *directory, const cJSON *map, pn_error *error) {
    const size_t count = (size_t)cJSON_GetArraySize(map);
    if (!cJSON_IsObject(map) || count == 0 || count > MAX_TENSORS)
        return FAIL(error, PN_BAD_FILE, "%s: needs a weight_map of 1 to %d tensors", files->path,
                    MAX_TENSORS);
    const char **names = arena_alloc(&files->memory, count, sizeof *names);
    files->files = arena_alloc(&files->memory, count, sizeof *files->files);
    if (!names || !files->files)
        return OUT_OF_MEMORY(error);
    const cJSON *entry = map->child;
    for (size_t i = 0; i < count; i++, entry = entry->next) {
        names[i] = cJSON_GetStringValue(entry);
        if (!names[i] || names[i][0] == '/' || strstr(names[i], "../"))
            return FAIL(error, PN_BAD_FILE, "%s: the shard of %s, \"%s\", is outside the model's directory",
                        files->path, entry->string, names[i] ? names[i] : "");
    }
    qsort(names, count, sizeof *names, compare_strings);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || strcmp(names[i], names[i - 1]) != 0)
            TRY(read_header(files, directory, names[i], error));
    return PN_OK;
}

// Sorts by name. Of tensors with the same name, the one in the last shard is kept, as in transformers.
static void index_tensors(checkpoint *files) {
    stored_tensor *tensors = files->tensors;
    qsort(tensors, files->count, sizeof *tensors, compare_names);
    size_t unique_count = 0;
    for (size_t i = 0; i < files->count; i++) {
        if (unique_count == 0 || compare_names(&tensors[unique_count - 1], &tensors[i]) != 0)
            tensors[unique_count++] = tensors[i];
        else if (tensors[i].file > tensors[unique_count - 1].file)
            tensors[unique_count - 1] = tensors[i];
    }
    files->count = unique_count;
}

pn_status checkpoint_open_file(const char *directory, const char *name, checkpoint *opened, pn_error *error) {
    *opened = (checkpoint){};
    char *path = arena_alloc(&opened->memory, PATH_SIZE, 1);
    opened->files = arena_alloc(&opened->memory, 1, sizeof *opened->files);
    if (!path || !opened->files)
        return OUT_OF_MEMORY(error);
    opened->path = path;
    TRY(path_join(path, directory, name, error));
    cJSON *index = nullptr;
    if (strstr(name, ".json"))
        TRY(json_load(path, &index, error));
    const pn_status status = index ? read_shards(opened, directory, json_get(index, "weight_map"), error)
                                   : read_header(opened, directory, name, error);
    cJSON_Delete(index);
    if (status == PN_OK)
        index_tensors(opened);
    return status;
}

pn_status checkpoint_open(const char *directory, checkpoint *opened, pn_error *error) {
    *opened = (checkpoint){};
    if (file_exists(directory, "model.safetensors"))
        return checkpoint_open_file(directory, "model.safetensors", opened, error);
    if (file_exists(directory, "model.safetensors.index.json"))
        return checkpoint_open_file(directory, "model.safetensors.index.json", opened, error);
    if (file_exists(directory, "pytorch_model.bin") || file_exists(directory, "pytorch_model.bin.index.json"))
        return FAIL(error, PN_UNSUPPORTED,
                    "%s: has only pytorch_model.bin weights; load them in transformers and call "
                    "save_pretrained to write model.safetensors",
                    directory);
    return FAIL(error, PN_NOT_FOUND,
                "%s: the weights are missing: no model.safetensors or model.safetensors.index.json; download "
                "them, or run the architecture alone with `prenorm profile --random-weights`",
                directory);
}

void checkpoint_close(checkpoint *files) {
    for (size_t i = 0; i < files->file_count; i++)
        close(files->files[i].descriptor);
    free(files->tensors);
    arena_free(&files->memory);
    *files = (checkpoint){};
}

stored_tensor *checkpoint_find(const checkpoint *files, const char *name) {
    const stored_tensor key = {.name = name};
    return files->count ? bsearch(&key, files->tensors, files->count, sizeof key, compare_names) : nullptr;
}
