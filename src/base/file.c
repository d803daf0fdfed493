#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

pn_status path_join(char path[PATH_SIZE], const char *directory, const char *name, pn_error *error) {
    const size_t length = strlen(directory);
    const char *slash = length && directory[length - 1] == '/' ? "" : "/";
    if (snprintf(path, PATH_SIZE, "%s%s%s", directory, slash, name) >= PATH_SIZE)
        return FAIL(error, PN_INVALID, "%.200s...: the path is over %d bytes long", directory, PATH_SIZE - 1);
    return PN_OK;
}

bool file_exists(const char *directory, const char *name) {
    char path[PATH_SIZE];
    struct stat status;
    return path_join(path, directory, name, nullptr) == PN_OK && lstat(path, &status) == 0;
}

bool is_directory(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static pn_status check_contents(int descriptor, const char *path, size_t *size, pn_error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return FAIL(error, PN_BAD_FILE, "%s: not a regular file", path);
    static const char lfs_prefix[] = "version https://git-lfs";
    char prefix[sizeof lfs_prefix - 1];
    if (pread(descriptor, prefix, sizeof prefix, 0) == sizeof prefix &&
        memcmp(prefix, lfs_prefix, sizeof prefix) == 0)
        return FAIL(error, PN_BAD_FILE, "%s: a Git LFS pointer, not the file itself; run `git lfs pull`",
                    path);
    *size = (size_t)status.st_size;
    return PN_OK;
}

pn_status file_open(const char *path, int *descriptor, size_t *size, pn_error *error) {
    *descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (*descriptor < 0 && errno == ENOENT)
        return FAIL(error, PN_NOT_FOUND, "%s: no such file", path);
    if (*descriptor < 0)
        return FAIL(error, PN_IO, "%s: %s", path, strerror(errno));
    const pn_status status = check_contents(*descriptor, path, size, error);
    if (status != PN_OK) {
        close(*descriptor);
        *descriptor = -1;
    }
    return status;
}

pn_status file_map(const char *path, mapped_file *file, pn_error *error) {
    *file = (mapped_file){};
    int descriptor = -1;
    size_t size = 0;
    TRY(file_open(path, &descriptor, &size, error));
    const char *data = size ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : "";
    const int map_errno = errno;
    close(descriptor);
    if (data == MAP_FAILED)
        return FAIL(error, map_errno == ENOMEM ? PN_NO_MEMORY : PN_IO, "%s: %s", path, strerror(map_errno));
    *file = (mapped_file){data, size};
    return PN_OK;
}

void file_unmap(mapped_file *file) {
    if (file->size)
        munmap((void *)file->data, file->size);
    *file = (mapped_file){};
}

int file_read_numbers(const char *path, const char *label, uint64_t numbers[2]) {
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    int count = 0;
    char line[256];
    while (count == 0 && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        for (char *cursor = line + strlen(label), *end; count < 2; cursor = end) {
            const long long number = strtoll(cursor, &end, 10);
            if (end == cursor || number < 0)
                break;
            numbers[count++] = (uint64_t)number;
        }
    }
    fclose(file);
    return count;
}
