// Paths and read-only mapped files.
#pragma once

#include "base/error.h"

enum { PATH_SIZE = 4096 };

typedef struct {
    const char *data; // not NUL-terminated
    size_t size;
} mapped_file;

// Writes "directory/name" to `path`.
pn_status path_join(char path[PATH_SIZE], const char *directory, const char *name, pn_error *error);

// Whether `directory` has an entry `name`. A broken link counts, so that opening it reports the cause.
bool file_exists(const char *directory, const char *name);
bool is_directory(const char *path);

// Opens a regular file for reading. A Git LFS pointer is an error. On failure, `descriptor` is -1.
[[nodiscard]] pn_status file_open(const char *path, int *descriptor, size_t *size, pn_error *error);

// Maps a file that file_open accepts.
[[nodiscard]] pn_status file_map(const char *path, mapped_file *file, pn_error *error);
void file_unmap(mapped_file *file);

// Reads up to two numbers that follow `label` at the start of a line of a system file. Returns their count.
int file_read_numbers(const char *path, const char *label, uint64_t numbers[2]);
