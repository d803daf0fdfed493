// JSON files, and typed access to their keys.
#pragma once

#include <cJSON.h>

#include "base/error.h"

// A parsed value takes about 100 bytes, however short its text. Large tokenizers have two or three million.
enum { JSON_MAX_BYTES = 100'000'000, JSON_MAX_VALUES = 10'000'000, JSON_MAX_DEPTH = 200 };

// cJSON strings end at a NUL, so \u0000 is stored as this byte, which is never valid UTF-8.
constexpr char JSON_NUL_BYTE = '\xff';

// Parses one object that spans all of `text`, after an optional BOM. As in Python, a duplicate key keeps its
// first position and its last value. Python's NaN and Infinity are read as null, and an unpaired surrogate as
// U+FFFD. `name` is for messages. Free the result with cJSON_Delete.
[[nodiscard]] pn_status json_parse(const char *name, const char *text, size_t length, cJSON **object,
                                   pn_error *error);
[[nodiscard]] pn_status json_load(const char *path, cJSON **object, pn_error *error);

// The value of `key`, or nullptr if it is absent or null.
const cJSON *json_get(const cJSON *object, const char *key);

// Whether `value` is an integer from 0 to `max`.
bool json_is_count(const cJSON *value, double max);

// Reads keys of one object. `status` keeps the first failure, so a sequence of reads needs one check.
typedef struct {
    const cJSON *object;
    const char *path; // for messages
    pn_error *error;
    pn_status status;
} json_reader;

// Each returns `default_value` for a key that is absent or null, or that has the wrong type, which is a
// failure.
int json_read_count(json_reader *reader, const char *key, int default_value);
double json_read_number(json_reader *reader, const char *key, double default_value);
bool json_read_bool(json_reader *reader, const char *key, bool default_value);
const char *json_read_string(json_reader *reader, const char *key, const char *default_value);

// Records "path: message" unless a failure is recorded already.
[[gnu::format(printf, 3, 4)]] void json_fail(json_reader *reader, pn_status status, const char *format, ...);
