// Text and ids through the fixtures' tokenizers, and through the command's readers of text and JSON lines.
#include <glob.h>

#include "fuzz/fuzz.h"
#include "input.h"
#include "json_line.h"

static const pn_tokenizer *get_fixture_tokenizer(size_t selector) {
    static pn_tokenizer *tokenizers[64];
    static glob_t directories;
    CHECK(directories.gl_pathc || glob("tests/fixtures/tokenizers/*/", 0, nullptr, &directories) == 0);
    const size_t i = selector % min_size(directories.gl_pathc, COUNT(tokenizers));
    CHECK(tokenizers[i] || pn_tokenizer_open(directories.gl_pathv[i], &tokenizers[i], nullptr) == PN_OK);
    return tokenizers[i];
}

static void check_text(const pn_tokenizer *tokenizer, const char *text, size_t length) {
    pn_error error = {};
    int32_t *tokens = nullptr;
    size_t count = 0;
    if (!check_status(pn_encode(tokenizer, text, length, length % 2, &tokens, &count, &error), &error))
        return;
    CHECK(get_valid_utf8_length(text, length) == length);
    for (size_t i = 0; i < count; i++)
        CHECK(tokens[i] >= 0 && tokens[i] < pn_tokenizer_size(tokenizer));
    check_decoding(tokenizer, tokens, count, true);
    pn_free(tokens);
    char *normalized = nullptr;
    CHECK(pn_normalize_text(tokenizer, text, length, &normalized, &length, &error) == PN_OK);
    CHECK(get_valid_utf8_length(normalized, length) == length);
    pn_free(normalized);
}

static void check_ids(const pn_tokenizer *tokenizer, const uint8_t *data, size_t size) {
    int32_t ids[256];
    const size_t count = min_size(size / 2, COUNT(ids));
    for (size_t i = 0; i < count; i++)
        ids[i] = (data[2 * i] << 8 | data[2 * i + 1]) % (pn_tokenizer_size(tokenizer) + 2);
    check_decoding(tokenizer, ids, count, true);
}

static void check_json_line(const char *line, size_t length) {
    pn_error error = {};
    arena memory = {};
    char *copy = calloc(length + 1, 1);
    CHECK(copy);
    json_span values[2];
    const char *const keys[] = {"text", "seed", nullptr};
    const json_span line_span = {memcpy(copy, line, length), length};
    const char *text = nullptr;
    uint64_t seed = 0;
    if (check_status(json_line_find_members(line_span, keys, values, &error), &error)) {
        if (values[0].text &&
            check_status(json_line_decode_string(values[0], "text", &memory, &text, &length, &error), &error))
            CHECK(length < values[0].length && text[length] == '\0');
        if (values[1].text)
            parse_seed(values[1].text, values[1].length, &seed);
    }
    free(copy);
    arena_free(&memory);
}

static void check_lines(const char *path, size_t size) {
    line_reader reader;
    CHECK(reader_open(path, &reader, nullptr) == PN_OK);
    for (size_t total = 0, length = 0;; total += length + 1) {
        const char *line = nullptr;
        CHECK(reader_read_line(&reader, true, &line, &length, nullptr) == PN_OK);
        if (!line)
            break;
        CHECK(total + length <= size && !memchr(line, '\n', length));
        check_json_line(line, length);
    }
    reader_close(&reader);
}

static void check_whole_file(char *path, size_t size) {
    pn_error error = {};
    arena memory = {};
    command_line line;
    const command reader_command = {.flags = {text_flags}};
    CHECK(flags_parse(&reader_command, 2, (char *const[]){"-f", path}, &memory, &line, &error) == PN_OK);
    input_text input;
    if (check_status(read_text(&line, size % 2 ? TEXT_PROMPT : TEXT_DOCUMENT, &input, &error), &error))
        CHECK(input.length <= size && input.text[input.length] == '\0');
    free(input.text);
    arena_free(&memory);
}

// The first byte chooses the tokenizer.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    const pn_tokenizer *tokenizer = get_fixture_tokenizer(*data++);
    size--;
    check_text(tokenizer, (const char *)data, size);
    check_ids(tokenizer, data, size);
    char path[PATH_SIZE];
    fuzz_write_file("text", data, size);
    check_lines(fuzz_get_path("text", path), size);
    check_whole_file(path, size);
    return 0;
}
