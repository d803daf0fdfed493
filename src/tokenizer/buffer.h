// String views and growable arrays.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

typedef struct {
    const char *data; // not NUL-terminated; may contain NULs
    size_t length;
} span;

static inline span span_from_string(const char *text) { return (span){text, strlen(text)}; }
static inline span span_slice(span text, size_t start, size_t end) {
    return (span){text.data + start, end - start};
}
static inline span span_slice_from(span text, size_t start) { return span_slice(text, start, text.length); }
static inline bool span_starts_with(span text, span prefix) {
    return text.length >= prefix.length && memcmp(text.data, prefix.data, prefix.length) == 0;
}

static inline bool span_equals(span left, span right) {
    return left.length == right.length && span_starts_with(left, right);
}

typedef struct {
    void *data;
    size_t length, capacity; // in bytes
    bool has_failed;         // sticky, so one check covers a series of writes
} buffer;

// Appends `size` uninitialized bytes and returns their address, or NULL.
static inline void *buffer_extend(buffer *array, size_t size) {
    if (!array->data || size > array->capacity - array->length) {
        const size_t capacity = max_size(array->length + size, 2 * array->capacity + 256);
        void *data = array->has_failed ? nullptr : realloc(array->data, capacity);
        if (!data) {
            array->has_failed = true;
            return nullptr;
        }
        array->data = data;
        array->capacity = capacity;
    }
    array->length += size;
    return (char *)array->data + array->length - size;
}

static inline void buffer_append(buffer *array, span text) {
    void *destination = buffer_extend(array, text.length);
    if (destination)
        memcpy(destination, text.data, text.length);
}

static inline void buffer_append_id(buffer *ids, int32_t id) {
    buffer_append(ids, (span){(const char *)&id, sizeof id});
}

static inline buffer *buffer_clear(buffer *array) {
    array->length = 0;
    return array;
}

static inline span buffer_get_span(const buffer *array) {
    return array->data ? (span){array->data, array->length} : span_from_string("");
}
