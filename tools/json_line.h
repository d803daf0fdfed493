// Finding the members of a JSONL line, as Python's json module reads them, but as spans of the source text.
// cJSON would round a long id or seed to a double, truncate a string at its first NUL and reject NaN.
#pragma once

#include "base/error.h"
#include "base/memory.h"

constexpr int JSON_LINE_MAX_DEPTH = 200;

typedef struct {
    const char *text; // NULL if absent
    size_t length;
} json_span;

// Checks that `line`, which is NUL-terminated, is one object, and finds the last value of each of `keys`, a
// NULL-terminated array of ASCII strings. The functions below take only the values that this one finds.
[[nodiscard]] pn_status json_line_find_members(json_span line, const char *const *keys, json_span *values,
                                               pn_error *error);

// Decodes a value that must be a string. A lone surrogate becomes U+FFFD. `key` is for messages.
[[nodiscard]] pn_status json_line_decode_string(json_span value, const char *key, arena *memory,
                                                const char **text, size_t *length, pn_error *error);

// Advances `element`, which starts zeroed, through `array`. Returns false after the last element.
bool json_line_get_next_element(json_span array, json_span *element);

// Whether a value is absent, null or NaN, which is how pandas writes a missing value.
static inline bool json_line_is_missing(json_span value) {
    return !value.text || value.text[0] == 'n' || value.text[0] == 'N';
}
