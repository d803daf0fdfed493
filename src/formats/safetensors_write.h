// Writes tensors of 32-bit values as a safetensors file.
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "formats/safetensors.h"

typedef struct {
    const char *name;
    const char *dtype; // "F32" or "I32"
    size_t rank;
    size_t shape[MAX_RANK];
    const void *data;
} saved_tensor;

// `metadata` is a JSON object of strings. The caller checks `file` for write errors.
pn_status safetensors_write(FILE *file, const saved_tensor *tensors, size_t count, const cJSON *metadata,
                            pn_error *error);
