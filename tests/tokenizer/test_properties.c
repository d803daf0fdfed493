// Property tests on seeded random text.
#include <pthread.h>

#include "helpers.h"
#include "tokenizer/byte_level.h"
#include "tokenizer/pattern.h"
#include "tokenizer/unicode.h"

static span generate_random_text(uint64_t *seed, size_t piece_count, buffer *text) {
    static const char *const choices[] = {
        " ",      " ", "  ",   "\n",     "\t",     "\r\n",   "\u00A0",    "\xC2\x85", "\u2003",
        "\u180E", "'", "'s",   "'S",     "'re",    "'ll",    "'l",        "a",        "the",
        "norm",   "t", "d",    "m",      "ve",     "7",      "\u00BD",    "\u2167",   "!",
        ".",      "_", "\x1C", "\u00E9", "\u0301", "\u5F52", "\U0001F642"};
    buffer_clear(text);
    for (size_t i = 0; i < piece_count; i++)
        if (draw_random_index(seed, 10))
            buffer_append(text, span_from_string(choices[draw_random_index(seed, COUNT(choices))]));
        else
            utf8_append_character(text, (int32_t)draw_random_index(seed, 0x500));
    return buffer_get_span(text);
}

TEST(word_scanner_matches_gpt2_regex) {
    cJSON *stage = cJSON_CreateObject();
    cJSON_AddStringToObject(
        cJSON_AddObjectToObject(stage, "pattern"), "Regex",
        "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+");
    json_reader reader = {.object = stage};
    stage_memory memory = {};
    const pattern regex = pattern_read(&reader, &memory);
    assert_int_equal(reader.status, PN_OK);
    workspace work = {};
    uint64_t seed = 1;
    for (size_t i = 0; i < 20000; i++) {
        const span text = generate_random_text(&seed, 1 + i % 10, &work.output);
        size_t end = 0;
        for (match word = {}; pattern_find_next(&regex, text, &word, &work);) {
            end = byte_level_find_word_end(text, end);
            assert_int_equal(end, word.end);
        }
        assert_int_equal(end, text.length);
    }
    workspace_free(&work);
    stage_memory_free(&memory);
    cJSON_Delete(stage);
}

// Decodes token by token, and asserts that each piece is valid UTF-8.
static buffer decode_streaming(const pn_tokenizer *tokenizer, buffer ids) {
    pn_decoder *decoder = nullptr;
    assert_ok(pn_decoder_open(tokenizer, false, &decoder, &error));
    buffer text = {};
    const size_t count = ids.length / sizeof(int32_t);
    for (size_t i = 0; i <= count; i++) {
        span piece = {};
        const int32_t id = i < count ? ((const int32_t *)ids.data)[i] : -1;
        assert_ok(pn_decoder_push(decoder, id, &piece.data, &piece.length, &error));
        assert_int_equal(utf8_get_valid_length(piece), piece.length);
        assert_int_equal(piece.data[piece.length], 0);
        buffer_append(&text, piece);
    }
    pn_decoder_close(decoder);
    return text;
}

static void assert_round_trips(const char *directory, bool is_lossless) {
    pn_tokenizer *tokenizer = open_tokenizer(directory);
    buffer scratch = {};
    uint64_t seed = 2;
    for (size_t i = 0; i < 300; i++) {
        const span text = generate_random_text(&seed, i % 20, &scratch);
        const buffer ids = encode_text(tokenizer, text, false), decoded = decode_ids(tokenizer, ids, false);
        if (is_lossless)
            assert_text_equals(buffer_get_span(&decoded), text);
        assert_output_equals(decode_streaming(tokenizer, ids), buffer_get_span(&decoded));
        free(ids.data);
        free(decoded.data);
    }
    free(scratch.data);
    pn_tokenizer_close(tokenizer);
}

TEST(lossless_tokenizers_round_trip) {
    const char *const directories[] = {nullptr,           FIXTURES "/gpt2",   FIXTURES "/llama3",
                                       FIXTURES "/bloom", FIXTURES "/llama2", FIXTURES "/gemma"};
    for (size_t i = 0; i < COUNT(directories); i++)
        assert_round_trips(directories[i], true);
}

TEST(streaming_matches_decode_for_lossy_tokenizers) {
    const char *const directories[] = {FIXTURES "/openai-gpt", FIXTURES "/bert",
                                       FIXTURES "/t5",         FIXTURES "/mistral",
                                       FIXTURES "/other-bpe",  FIXTURES "/other-unigram"};
    for (size_t i = 0; i < COUNT(directories); i++)
        assert_round_trips(directories[i], false);
}

TEST(streaming_matches_decode_for_invalid_utf8) {
    static const int32_t bytes[] = {0,    'a',  0x80, 0x90, 0xA0, 0xBF, 0xC0,
                                    0xC3, 0xE0, 0xE2, 0xED, 0xF0, 0xF4, 0xFF};
    pn_tokenizer *tokenizer = open_tokenizer(nullptr);
    buffer ids = {};
    uint64_t seed = 3;
    for (size_t i = 0; i < 3000; i++) {
        buffer_clear(&ids);
        for (size_t n = 0; n < i % 8; n++)
            buffer_append_id(&ids, bytes[draw_random_index(&seed, COUNT(bytes))]);
        const buffer decoded = decode_ids(tokenizer, ids, false);
        assert_output_equals(decode_streaming(tokenizer, ids), buffer_get_span(&decoded));
        free(decoded.data);
    }
    free(ids.data);
    pn_tokenizer_close(tokenizer);
}

// Each token is one character, so every clean-up pattern is split across pushes.
TEST(streaming_matches_decode_with_space_cleanup) {
    const char *directory = create_temp_directory();
    const char *config = "{\"clean_up_tokenization_spaces\": true}";
    const char *json =
        "{\"decoder\": {\"type\": \"Fuse\"}, \"model\": {\"vocab\": [[\" \", 0], [\"'\", 0], [\"n\", 0], "
        "[\"t\", 0], [\"v\", 0], [\"r\", 0], [\"e\", 0], [\"s\", 0], [\".\", 0], [\" '\", 0], [\" n\", 0]]}}";
    write_file(directory, "tokenizer_config.json", config, strlen(config));
    write_file(directory, "tokenizer.json", json, strlen(json));
    pn_tokenizer *tokenizer = open_tokenizer(directory);
    buffer ids = {};
    uint64_t seed = 6;
    for (size_t i = 0; i < 5000; i++) {
        buffer_clear(&ids);
        for (size_t n = 0; n < 12; n++)
            buffer_append_id(&ids, (int32_t)draw_random_index(&seed, (uint32_t)pn_tokenizer_size(tokenizer)));
        const buffer decoded = decode_ids(tokenizer, ids, false);
        assert_output_equals(decode_streaming(tokenizer, ids), buffer_get_span(&decoded));
        free(decoded.data);
    }
    free(ids.data);
    pn_tokenizer_close(tokenizer);
}

TEST(streaming_emits_character_when_complete) {
    const char *const directories[] = {nullptr, FIXTURES "/gemma"};
    for (size_t i = 0; i < COUNT(directories); i++) {
        pn_tokenizer *tokenizer = open_tokenizer(directories[i]);
        const buffer ids = encode_text(tokenizer, span_from_string("\u20AC"), false);
        assert_int_equal(ids.length, 3 * sizeof(int32_t));
        pn_decoder *decoder = nullptr;
        assert_ok(pn_decoder_open(tokenizer, false, &decoder, &error));
        const char *const expected[] = {"", "", "\u20AC", ""}, *text = nullptr;
        for (size_t n = 0; n < COUNT(expected); n++) {
            assert_ok(pn_decoder_push(decoder, ((const int32_t *)ids.data)[n % 3], &text, nullptr, &error));
            assert_string_equal(text, expected[n]);
        }
        assert_ok(pn_decoder_push(decoder, -1, &text, nullptr, &error));
        assert_string_equal(text, REPLACEMENT_CHARACTER);
        pn_decoder_close(decoder);
        free(ids.data);
        pn_tokenizer_close(tokenizer);
    }
}

// Short texts use neither the word cache nor BPE's rank buckets. No token spans the "~" separator.
TEST(long_text_ids_equal_concatenated_part_ids) {
    const char *const directories[] = {FIXTURES "/bert", FIXTURES "/gemma"};
    for (size_t i = 0; i < COUNT(directories); i++) {
        pn_tokenizer *tokenizer = open_tokenizer(directories[i]);
        buffer part = {}, concatenated = {}, expected = {};
        uint64_t seed = 4;
        while (concatenated.length < 200000) {
            generate_random_text(&seed, 40, &part);
            buffer_append(&part, span_from_string("aaaaaaa~"));
            const buffer ids = encode_text(tokenizer, buffer_get_span(&part), false);
            buffer_append(&concatenated, buffer_get_span(&part));
            buffer_append(&expected, buffer_get_span(&ids));
            free(ids.data);
        }
        assert_output_equals(encode_text(tokenizer, buffer_get_span(&concatenated), false),
                             buffer_get_span(&expected));
        free(part.data);
        free(concatenated.data);
        free(expected.data);
        pn_tokenizer_close(tokenizer);
    }
}

static void assert_prompt_ids(const char *directory, const char *prompt, bool expects_template) {
    pn_tokenizer *tokenizer = open_tokenizer(directory);
    const buffer expected = encode_text(tokenizer, span_from_string(prompt), expects_template);
    int32_t *ids = nullptr;
    size_t count = 0;
    assert_ok(pn_encode_prompt(tokenizer, prompt, strlen(prompt), &ids, &count, &error));
    assert_output_equals((buffer){.data = ids, .length = count * sizeof *ids}, buffer_get_span(&expected));
    free(expected.data);
    pn_tokenizer_close(tokenizer);
}

TEST(encode_prompt_does_not_duplicate_bos) {
    assert_prompt_ids(FIXTURES "/llama2", "<s> the cat", false);
    assert_prompt_ids(FIXTURES "/llama2", "<s>", false);
    assert_prompt_ids(FIXTURES "/llama2", "the <s> cat", true);
    assert_prompt_ids(FIXTURES "/llama2", "", true);
    assert_prompt_ids(FIXTURES "/gpt2", "<|endoftext|><|endoftext|>", true);
    assert_prompt_ids(FIXTURES "/t5", "</s>", true);
}

typedef struct {
    const pn_tokenizer *tokenizer;
    span text;
    int32_t *ids;
    size_t count;
} encode_task;

static void *encode_on_thread(void *argument) {
    encode_task *call = argument;
    pn_encode(call->tokenizer, call->text.data, call->text.length, true, &call->ids, &call->count, nullptr);
    return nullptr;
}

TEST(concurrent_encoding_returns_same_ids) {
    pn_tokenizer *tokenizer = open_tokenizer(FIXTURES "/llama3");
    buffer scratch = {};
    const span text = generate_random_text(&(uint64_t){5}, 50000, &scratch);
    const buffer expected = encode_text(tokenizer, text, true);
    pthread_t threads[4];
    encode_task calls[COUNT(threads)];
    for (size_t i = 0; i < COUNT(threads); i++) {
        calls[i] = (encode_task){.tokenizer = tokenizer, .text = text};
        assert_int_equal(pthread_create(&threads[i], nullptr, encode_on_thread, &calls[i]), 0);
    }
    for (size_t i = 0; i < COUNT(threads); i++) {
        pthread_join(threads[i], nullptr);
        assert_output_equals((buffer){.data = calls[i].ids, .length = calls[i].count * sizeof(int32_t)},
                             buffer_get_span(&expected));
    }
    free(expected.data);
    free(scratch.data);
    pn_tokenizer_close(tokenizer);
}

TEST(utf8_validation_matches_utf8proc) {
    for (unsigned pair = 0x8000; pair <= 0xFFFF; pair++) {
        const uint8_t bytes[] = {pair >> 8, pair & 0xFF, 0x80, 0x80};
        int32_t character = 0;
        const utf8proc_ssize_t size = utf8proc_iterate(bytes, sizeof bytes, &character);
        assert_int_equal(utf8_get_valid_length((span){(const char *)bytes, sizeof bytes}),
                         size > 0 ? size : 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(word_scanner_matches_gpt2_regex),
        cmocka_unit_test(lossless_tokenizers_round_trip),
        cmocka_unit_test(streaming_matches_decode_for_lossy_tokenizers),
        cmocka_unit_test(streaming_matches_decode_for_invalid_utf8),
        cmocka_unit_test(streaming_matches_decode_with_space_cleanup),
        cmocka_unit_test(streaming_emits_character_when_complete),
        cmocka_unit_test(long_text_ids_equal_concatenated_part_ids),
        cmocka_unit_test(encode_prompt_does_not_duplicate_bos),
        cmocka_unit_test(concurrent_encoding_returns_same_ids),
        cmocka_unit_test(utf8_validation_matches_utf8proc),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
