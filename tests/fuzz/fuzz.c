#include "fuzz/fuzz.h"

#include <unistd.h>

#include "input.h"

[[noreturn]] void fail_check(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
    abort();
}

bool check_status(pn_status status, const pn_error *error) {
    CHECK(status == PN_OK || (error->status == status && *error->message && !strchr(error->message, '\n')));
    return status == PN_OK;
}

const char *fuzz_get_directory(void) {
    const char *directory = getenv("FUZZ_DIRECTORY");
    CHECK(directory);
    return directory;
}

const char *fuzz_get_path(const char *name, char path[PATH_SIZE]) {
    CHECK(path_join(path, fuzz_get_directory(), name, nullptr) == PN_OK);
    return path;
}

void fuzz_write_file(const char *name, const void *data, size_t size) {
    char path[PATH_SIZE];
    unlink(fuzz_get_path(name, path)); // truncating a file would make the system flush it
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

// The first `marker` in [cursor, end), or `end`.
static const uint8_t *find_marker(const uint8_t *cursor, const uint8_t *end, const char *marker) {
    const size_t length = strlen(marker);
    for (; (cursor = memchr(cursor, *marker, (size_t)(end - cursor))); cursor++)
        if ((size_t)(end - cursor) >= length && memcmp(cursor, marker, length) == 0)
            return cursor;
    return end;
}

void fuzz_unpack_files(const uint8_t *data, size_t size, const char *const *names) {
    const uint8_t *end = data + size;
    for (; *names; names++) {
        char header[100];
        char path[PATH_SIZE];
        snprintf(header, sizeof header, "==> %s <==\n", *names);
        const uint8_t *start = find_marker(data, end, header);
        if (start == end) {
            unlink(fuzz_get_path(*names, path));
            continue;
        }
        start += strlen(header);
        fuzz_write_file(*names, start, (size_t)(find_marker(start, end, "\n==> ") - start));
    }
}

void check_decoding(const pn_tokenizer *tokenizer, const int32_t *tokens, size_t count, bool compares_texts) {
    pn_error error = {};
    char *full_text = nullptr;
    size_t length = 0;
    const bool skip_special = count % 2;
    if (!check_status(pn_decode(tokenizer, tokens, count, skip_special, &full_text, &length, &error), &error))
        return;
    CHECK(get_valid_utf8_length(full_text, length) == length && full_text[length] == '\0');
    for (size_t i = 0; i < length; i++) // a decoder cannot retract the start of an invalid byte sequence
        compares_texts &= strncmp(full_text + i, "\uFFFD", 3) != 0;
    pn_decoder *decoder = nullptr;
    CHECK(pn_decoder_open(tokenizer, skip_special, &decoder, &error) == PN_OK);
    size_t streamed_length = 0;
    for (size_t i = 0; i <= count; i++) {
        const char *piece = nullptr;
        size_t size = 0;
        if (!check_status(pn_decoder_push(decoder, i < count ? tokens[i] : -1, &piece, &size, &error),
                          &error))
            break;
        CHECK(get_valid_utf8_length(piece, size) == size && piece[size] == '\0');
        CHECK(!compares_texts ||
              (size <= length - streamed_length && memcmp(full_text + streamed_length, piece, size) == 0));
        streamed_length += size;
    }
    CHECK(!compares_texts || streamed_length == length);
    pn_decoder_close(decoder);
    pn_free(full_text);
}

void check_model(const char *source, const char *changes) {
    pn_error error = {};
    pn_model *model = nullptr;
    const pn_model_options model_options = {.changes = changes, .threads = 1};
    if (!check_status(pn_model_open(source, &model_options, &model, &error), &error))
        return;
    pn_context *context = nullptr;
    if (check_status(pn_context_open(model, 1, &context, &error), &error)) {
        const int32_t last = pn_model_describe(model)->vocab - 1;
        pn_generation sequences[] = {{.prompt = &last, .prompt_count = 1}, {}};
        const pn_generate_options options = {.max_tokens = 2};
        check_status(pn_generate(context, &options, sequences, COUNT(sequences), &error), &error);
        float *vector = calloc((size_t)pn_model_describe(model)->width, sizeof *vector);
        CHECK(vector);
        pn_embedding text = {.tokens = (const int32_t[]){last, 0, last}, .count = 3, .vector = vector};
        check_status(pn_embed(context, nullptr, &text, 1, &error), &error);
        free(vector);
    }
    pn_context_close(context);
    pn_model_close(model);
}
