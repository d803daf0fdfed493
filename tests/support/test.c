#define _XOPEN_SOURCE 700 // NOLINT(bugprone-reserved-identifier): for nftw
#include "support/test.h"

#include <ftw.h>
#include <unistd.h>

void fail_test(const char *file, int line, const char *format, ...) {
    fprintf(stderr, "%s:%d: ", file, line);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    fail();
    abort();
}

void check_close(const char *file, int line, double actual, double expected, double absolute_tolerance,
                 double relative_tolerance) {
    if (!(fabs(actual - expected) <= absolute_tolerance + relative_tolerance * fabs(expected)))
        fail_test(file, line, "got %.9g, expected %.9g", actual, expected);
}

uint32_t draw_random_index(uint64_t *seed, uint32_t bound) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*seed >> 32) * bound >> 32);
}

float draw_random_float(uint64_t *seed, float low, float high) {
    return low + (high - low) * (float)draw_random_index(seed, 1 << 24) * 0x1p-24F;
}

static arena paths;
static char temp_root[] = "/tmp/prenorm-test-XXXXXX";
static pid_t owner_pid;

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    remove(path);
    return 0;
}

static void remove_temp_root(void) {
    if (getpid() == owner_pid)
        nftw(temp_root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    arena_free(&paths);
}

const char *create_temp_directory(void) {
    if (!owner_pid) {
        assert_non_null(mkdtemp(temp_root));
        owner_pid = getpid();
        atexit(remove_temp_root);
    }
    char *path = arena_format(&paths, "%s/XXXXXX", temp_root);
    assert_non_null(mkdtemp(path));
    return path;
}

void write_file(const char *directory, const char *name, const void *data, size_t size) {
    char path[PATH_SIZE];
    assert_ok(path_join(path, directory, name, &error));
    unlink(path); // it may be a link to a fixture
    FILE *file = fopen(path, "wb");
    if (!file)
        fail_test(__FILE__, __LINE__, "cannot create %s", path);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

char *read_file(const char *path, size_t *size) {
    mapped_file file;
    assert_ok(file_map(path, &file, &error));
    char *data = calloc(file.size + 1, 1);
    memcpy(data, file.data, file.size);
    if (size)
        *size = file.size;
    file_unmap(&file);
    return data;
}
