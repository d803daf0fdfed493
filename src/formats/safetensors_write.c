#include "formats/safetensors_write.h"

#include <string.h>

static size_t get_byte_count(const saved_tensor *tensor) {
    size_t byte_count = sizeof(float);
    for (size_t i = 0; i < tensor->rank; i++)
        byte_count *= tensor->shape[i];
    return byte_count;
}

static bool add_sizes(cJSON *entry, const char *key, const size_t *sizes, size_t count) {
    cJSON *array = cJSON_AddArrayToObject(entry, key);
    bool is_complete = array;
    for (size_t i = 0; is_complete && i < count; i++)
        is_complete = cJSON_AddItemToArray(array, cJSON_CreateNumber((double)sizes[i]));
    return is_complete;
}

static char *print_header(const saved_tensor *tensors, size_t count, const cJSON *metadata) {
    cJSON *header = cJSON_CreateObject();
    bool is_complete = header && cJSON_AddItemToObjectCS(header, "__metadata__",
                                                         cJSON_CreateObjectReference(metadata->child));
    size_t offset = 0;
    for (const saved_tensor *tensor = tensors; is_complete && tensor < tensors + count; tensor++) {
        const size_t offsets[] = {offset, offset + get_byte_count(tensor)};
        cJSON *entry = cJSON_AddObjectToObject(header, tensor->name);
        is_complete = entry && cJSON_AddStringToObject(entry, "dtype", tensor->dtype) &&
                      add_sizes(entry, "shape", tensor->shape, tensor->rank) &&
                      add_sizes(entry, "data_offsets", offsets, COUNT(offsets));
        offset = offsets[1];
    }
    char *text = is_complete ? cJSON_PrintUnformatted(header) : nullptr;
    cJSON_Delete(header);
    return text;
}

pn_status safetensors_write(FILE *file, const saved_tensor *tensors, size_t count, const cJSON *metadata,
                            pn_error *error) {
    char *header = print_header(tensors, count, metadata);
    if (!header)
        return OUT_OF_MEMORY(error);
    const uint64_t length = round_up(strlen(header), sizeof length); // spaces align the data
    fwrite(&length, sizeof length, 1, file);
    fprintf(file, "%-*s", (int)length, header);
    cJSON_free(header);
    for (size_t i = 0; i < count; i++)
        fwrite(tensors[i].data, 1, get_byte_count(&tensors[i]), file);
    return PN_OK;
}
