// Writing JSON directly to a stream, one top-level value per line.
//
// `key` names a member of an object, and is NULL elsewhere. The stream's owner checks it for errors.
#pragma once

#include <stdint.h>
#include <stdio.h>

typedef struct {
    FILE *file; // the other fields start as zero
    int depth;
    bool needs_comma;
} json_writer;

void json_begin_object(json_writer *json, const char *key);
void json_end_object(json_writer *json);
void json_begin_array(json_writer *json, const char *key);
void json_end_array(json_writer *json);

// NULL text is null. A byte that is not UTF-8 becomes U+FFFD.
void json_put_string(json_writer *json, const char *key, const char *text);
void json_put_bytes(json_writer *json, const char *key, const char *text, size_t length);

void json_put_bool(json_writer *json, const char *key, bool value);
void json_put_int(json_writer *json, const char *key, int64_t value);
void json_put_uint(json_writer *json, const char *key, uint64_t value);

// These round-trip exactly. An infinity or a NaN is null.
void json_put_float(json_writer *json, const char *key, float value);
void json_put_double(json_writer *json, const char *key, double value);

void json_put_tokens(json_writer *json, const char *key, const int32_t *tokens, size_t count);
void json_put_floats(json_writer *json, const char *key, const float *values, size_t count);

// A value that is JSON already. Its line breaks are dropped, and its control characters escaped.
void json_put_raw(json_writer *json, const char *key, const char *text, size_t length);

// Prints an integer without the overhead of printf.
void print_integer(FILE *file, int64_t value);
