// What every test includes: cmocka, seeded random numbers, tolerances and temporary directories.
#pragma once

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/file.h"
#include "base/memory.h"

#define TEST(name) static void name([[maybe_unused]] void **state)

// `call` takes `&error` as its last argument.
#define assert_ok(call)                                                                                      \
    do {                                                                                                     \
        pn_error error = {};                                                                                 \
        if ((call) != PN_OK)                                                                                 \
            fail_test(__FILE__, __LINE__, "%s", error.message);                                              \
    } while (0)

#define assert_fails(call, expected_status, expected_substring)                                              \
    do {                                                                                                     \
        pn_error error = {};                                                                                 \
        const pn_status actual_status = (call);                                                              \
        assert_contains(error.message, expected_substring);                                                  \
        assert_int_equal(actual_status, expected_status);                                                    \
    } while (0)

#define assert_contains(text, substring)                                                                     \
    (strstr(text, substring)                                                                                 \
         ? (void)0                                                                                           \
         : fail_test(__FILE__, __LINE__, "\"%s\" does not contain \"%s\"", text, substring))

// |actual - expected| <= absolute + relative * |expected|. A NaN fails.
#define assert_close(actual, expected, absolute_tolerance, relative_tolerance)                               \
    check_close(__FILE__, __LINE__, actual, expected, absolute_tolerance, relative_tolerance)

[[noreturn, gnu::format(printf, 3, 4)]] void fail_test(const char *file, int line, const char *format, ...);
void check_close(const char *file, int line, double actual, double expected, double absolute_tolerance,
                 double relative_tolerance);

uint32_t draw_random_index(uint64_t *seed, uint32_t bound);
float draw_random_float(uint64_t *seed, float low, float high);

// An empty directory that is removed when the program exits. The path is valid until then.
const char *create_temp_directory(void);
void write_file(const char *directory, const char *name, const void *data, size_t size);

// A file's contents, NUL-terminated, to be freed. `size` may be NULL.
char *read_file(const char *path, size_t *size);
