// Reads the safetensors files of a checkpoint, sharded or not. It uses pread, because access to a mapped file
// that another process has truncated raises SIGBUS.
#pragma once

#include <stdatomic.h>

#include "base/file.h"
#include "base/memory.h"

enum { MAX_HEADER_BYTES = 16 << 20, MAX_TENSORS = 100000, MAX_RANK = 8 };

typedef struct {
    const char *path;
    int descriptor;
    size_t size;
    atomic_int read_error; // 0, an errno value, or EOF if the file is now shorter than `size`
} safetensors_file;

typedef struct {
    const char *name;
    const char *dtype; // as the format names it
    size_t rank;
    uint64_t shape[MAX_RANK];
    safetensors_file *file;
    uint64_t offset, byte_count; // in the file
    bool is_used;                // for the caller to set
} stored_tensor;

typedef struct {
    const char *path;       // of the single file, or of the index
    stored_tensor *tensors; // sorted by name
    size_t count;
    safetensors_file *files;
    size_t file_count;
    arena memory;
} checkpoint;

// Opens model.safetensors or its shards, and validates every header. Close the checkpoint even after a
// failure.
[[nodiscard]] pn_status checkpoint_open(const char *directory, checkpoint *opened, pn_error *error);

// The same for the file `name`, which is an index of shards if it ends in ".json".
[[nodiscard]] pn_status checkpoint_open_file(const char *directory, const char *name, checkpoint *opened,
                                             pn_error *error);
void checkpoint_close(checkpoint *files);

// nullptr if no tensor has that name.
stored_tensor *checkpoint_find(const checkpoint *files, const char *name);

// Whether the tensor is F32, F16 or BF16, and which.
bool tensor_get_type(const stored_tensor *tensor, pn_type *type);

// Thread-safe. After a failure `out` holds zeros, and checkpoint_check_reads returns the error.
void tensor_read_bytes(const stored_tensor *tensor, uint64_t offset, size_t byte_count, void *out);
[[nodiscard]] pn_status checkpoint_check_reads(const checkpoint *files, pn_error *error);
