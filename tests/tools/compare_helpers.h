// Shared by the tests of `compare`.
#pragma once

#include "support/command.h"
#include "support/golden.h"

#define TINY_GPT2 "tests/fixtures/models/gpt2"
#define SMALL_PRESET "random:width=16,layers=2"
#define run_compare_json(...) parse_output_json(run_prenorm("compare", "--json", __VA_ARGS__))

constexpr size_t FIXTURE_VOCAB_SIZE = 67; // of every tiny checkpoint but GPT-2

static inline const cJSON *get_element(const cJSON *object, const char *key, int index) {
    const cJSON *element = cJSON_GetArrayItem(get_member(object, key), index);
    assert_non_null(element);
    return element;
}

static inline bool is_member_null(const cJSON *object, const char *key) {
    return cJSON_IsNull(get_member(object, key));
}

// The result is valid until the program exits.
static inline const char *join_path(const char *directory, const char *name) {
    static arena memory;
    return arena_format(&memory, "%s/%s", directory, name);
}

// A directory with a tokenizer that maps each number to the token with that id. `post_processor` is JSON.
static inline const char *create_number_tokenizer(const char *post_processor) {
    char json[2048];
    int length = snprintf(
        json, sizeof json,
        "{\"post_processor\":%s,\"pre_tokenizer\":{\"type\":\"BertPreTokenizer\"},\"model\":{\"type\":"
        "\"WordPiece\",\"unk_token\":\"0\",\"continuing_subword_prefix\":\"##\","
        "\"max_input_chars_per_word\":100,\"vocab\":{",
        post_processor);
    for (size_t id = 0; id < FIXTURE_VOCAB_SIZE; id++)
        length += snprintf(json + length, sizeof json - (size_t)length, "\"%zu\":%zu%s", id, id,
                           id + 1 < FIXTURE_VOCAB_SIZE ? "," : "}}}");
    const char *directory = create_temp_directory();
    write_file(directory, "tokenizer.json", json, (size_t)length);
    return directory;
}
