// Helper functions for the tokenizer tests.
#pragma once

#include "support/command.h"
#include "tokenizer/stage.h"

#define FIXTURES "tests/fixtures/tokenizers"

static inline pn_tokenizer *open_tokenizer(const char *directory) {
    pn_tokenizer *tokenizer = nullptr;
    assert_ok(pn_tokenizer_open(directory, &tokenizer, &error));
    return tokenizer;
}

// Read its strings with read_string, which preserves NULs.
static inline cJSON *load_json(const char *directory, const char *name) {
    char path[PATH_SIZE];
    cJSON *object = nullptr;
    assert_ok(path_join(path, directory, name, &error));
    assert_ok(json_load(path, &object, &error));
    return object;
}

static inline span read_string(const cJSON *string, buffer *scratch) {
    assert_true(cJSON_IsString(string));
    stage_append_json_string(buffer_clear(scratch), string->valuestring);
    return buffer_get_span(scratch);
}

static inline void assert_text_equals(span actual, span expected) {
    if (!span_equals(actual, expected))
        fail_test(__FILE__, __LINE__, "\"%.*s\" is not \"%.*s\"", (int)actual.length, actual.data,
                  (int)expected.length, expected.data);
}

// Returns the ids as a byte buffer, for comparison and concatenation. The caller frees the data.
static inline buffer encode_text(const pn_tokenizer *tokenizer, span text, bool add_special) {
    int32_t *ids = nullptr;
    size_t count = 0;
    assert_ok(pn_encode(tokenizer, text.data, text.length, add_special, &ids, &count, &error));
    return (buffer){.data = ids, .length = count * sizeof *ids};
}

static inline buffer decode_ids(const pn_tokenizer *tokenizer, buffer ids, bool skip_special) {
    char *text = nullptr;
    size_t length = 0;
    assert_ok(
        pn_decode(tokenizer, ids.data, ids.length / sizeof(int32_t), skip_special, &text, &length, &error));
    assert_int_equal(text[length], 0);
    return (buffer){.data = text, .length = length};
}

// Compares, and frees `actual`.
static inline void assert_output_equals(buffer actual, span expected) {
    assert_text_equals(buffer_get_span(&actual), expected);
    free(actual.data);
}
