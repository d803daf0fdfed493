// Tests file parsing, and the errors for malformed files and invalid text.
#include "helpers.h"

// write_json converts ' to ", which keeps these literals readable.
#define MODEL "'model': {'vocab': {'a': 0, 'b': 1, 'ab': 2}, 'merges': ['a b']}"

static const char *write_json(const char *directory, const char *name, const char *json) {
    char *text = strdup(json);
    assert_non_null(text);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    write_file(directory, name, text, strlen(text));
    free(text);
    return directory;
}

static void assert_open_fails(const char *directory, pn_status status, const char *expected_message) {
    pn_tokenizer *tokenizer = nullptr;
    assert_fails(pn_tokenizer_open(directory, &tokenizer, &error), status, expected_message);
    assert_null(tokenizer);
}

static void assert_ids(const char *directory, span text, const int32_t *ids, size_t count) {
    pn_tokenizer *tokenizer = open_tokenizer(directory);
    assert_output_equals(encode_text(tokenizer, text, true), (span){(const char *)ids, count * sizeof *ids});
    pn_tokenizer_close(tokenizer);
}

TEST(open_rejects_unknown_components_by_name) {
    static const char *const cases[][2] = {
        {"{'normalizer': {'type': 'Nmt'}, " MODEL "}", "normalizer \"Nmt\""},
        {"{'pre_tokenizer': {'type': 'Sequence', 'pretokenizers': [{'type': 'UnicodeScripts'}]}, " MODEL "}",
         "pre_tokenizer \"UnicodeScripts\""},
        {"{'pre_tokenizer': {'type': 'Punctuation', 'behavior': 'Odd'}, " MODEL "}", "behavior \"Odd\""},
        {"{'post_processor': {'type': 'Other'}, " MODEL "}", "post_processor \"Other\""},
        {"{'decoder': {'type': 'CTC'}, " MODEL "}", "decoder \"CTC\""},
        {"{'decoder': {'type': 'Strip', 'content': ' ', 'stop': 1}, " MODEL "}", "stop = 0"},
        {"{'decoder': {'type': 'Sequence', 'decoders': [{'type': 'Fuse'}, {'type': 'WordPiece'}]}, " MODEL
         "}",
         "\"WordPiece\" is not supported after Fuse"},
        {"{'model': {'vocab': {'a': 0}}}", "model \"WordLevel\""},
        {"{'model': {'vocab': {'a': 0}, 'merges': [], 'dropout': 0.1}}", "dropout"},
        {"{'model': {'vocab': {'a': 2000000000}, 'merges': []}}", "2000000000 is over the limit"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_open_fails(write_json(create_temp_directory(), "tokenizer.json", cases[i][0]), PN_UNSUPPORTED,
                          cases[i][1]);
}

TEST(open_reports_malformed_file_and_cause) {
    static const char *const cases[][2] = {
        {"", "tokenizer.json: not valid JSON"},
        {"{'model': {'vocab': {'a\\", "tokenizer.json: not valid JSON"},
        {"version https://git-lfs.github.com/spec/v1\n", "tokenizer.json: a Git LFS pointer"},
        {"{}", "tokenizer.json: model is missing"},
        {"{'model': {'vocab': {}, 'merges': []}}", "vocabulary is missing or empty"},
        {"{'model': {'vocab': {'a': -1}, 'merges': []}}", "entry 1 of the vocabulary"},
        {"{'model': {'vocab': {'a': 0}, 'merges': ['a a']}}", "merge 1 "},
        {"{'model': {'vocab': [['a', -1]], 'unk_id': 1}}", "unk_id"},
        {"{'added_tokens': [{'content': 'c'}], " MODEL "}", "\"c\" has no id"},
        {"{'normalizer': {'type': 'Precompiled', 'precompiled_charsmap': 'AAAB'}, " MODEL "}", "charsmap"},
        {"{'pre_tokenizer': {'type': 'Split', 'pattern': {'Regex': '(a'}}, " MODEL "}", "the regex (a"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_open_fails(write_json(create_temp_directory(), "tokenizer.json", cases[i][0]), PN_BAD_FILE,
                          cases[i][1]);
}

TEST(regex_match_is_clamped_to_search_start) {
    const char *json =
        "{'normalizer': {'type': 'Replace', 'pattern': {'Regex': '(?<=\\\\Ka)a'}, 'content': 'b'}, " MODEL
        "}";
    assert_ids(write_json(create_temp_directory(), "tokenizer.json", json), span_from_string("aaa"),
               (const int32_t[]){1, 1}, 2);
}

#define REPLACE_10X "{'type': 'Replace', 'pattern': {'String': 'a'}, 'content': 'aaaaaaaaaa'}"
#define SIX_REPLACE_STEPS                                                                                    \
    "[" REPLACE_10X "," REPLACE_10X "," REPLACE_10X "," REPLACE_10X "," REPLACE_10X "," REPLACE_10X "]"

TEST(excessive_text_growth_is_rejected) {
    const char *directory = create_temp_directory();
    write_json(directory, "tokenizer.json",
               "{'decoder': {'type': 'Sequence', 'decoders': " SIX_REPLACE_STEPS "}, " MODEL "}");
    assert_open_fails(directory, PN_UNSUPPORTED, "over 256 times");
    write_json(directory, "tokenizer.json",
               "{'pre_tokenizer': {'type': 'Metaspace', 'replacement': '   '}, " MODEL "}");
    assert_open_fails(directory, PN_BAD_FILE, "one character");
    write_json(directory, "tokenizer.json",
               "{'normalizer': {'type': 'Sequence', 'normalizers': " SIX_REPLACE_STEPS "}, " MODEL "}");
    pn_tokenizer *tokenizer = open_tokenizer(directory);
    int32_t *ids = nullptr;
    size_t count = 0;
    assert_fails(pn_encode(tokenizer, "a", 1, true, &ids, &count, &error), PN_BAD_INPUT, "over 256 times");
    pn_tokenizer_close(tokenizer);
}

// Recursively replaces each value with each other JSON type. Returns the number of variants that opened.
static size_t mutate_value_types(const cJSON *root, cJSON *parent, const char *directory) {
    static const int types[] = {cJSON_NULL, cJSON_Number, cJSON_String, cJSON_Array, cJSON_Object};
    size_t opened_count = 0, limit = cJSON_GetArraySize(parent) > 20 ? 2 : 20;
    for (cJSON *value = parent->child; value && limit > 0; value = value->next, limit--) {
        const cJSON original = *value;
        for (size_t i = 0; i < COUNT(types); i++) {
            value->type = types[i];
            value->child = nullptr;
            value->valuestring = "";
            char *json = cJSON_PrintUnformatted(root);
            write_file(directory, "tokenizer.json", json, strlen(json));
            free(json);
            pn_tokenizer *tokenizer = nullptr;
            pn_error error = {};
            if (pn_tokenizer_open(directory, &tokenizer, &error) != PN_OK) {
                assert_contains(error.message, "tokenizer.json: ");
                continue;
            }
            buffer ids = encode_text(tokenizer, span_from_string("the norm  comes first"), true);
            free(decode_ids(tokenizer, ids, false).data);
            free(ids.data);
            pn_tokenizer_close(tokenizer);
            opened_count++;
        }
        *value = original;
        opened_count += mutate_value_types(root, value, directory);
    }
    return opened_count;
}

TEST(wrong_json_type_is_ignored_or_reported) {
    const char *const directories[] = {FIXTURES "/llama2", FIXTURES "/t5", FIXTURES "/bert",
                                       FIXTURES "/other-bpe"};
    for (size_t i = 0; i < COUNT(directories); i++) {
        cJSON *root = load_json(directories[i], "tokenizer.json");
        assert_true(mutate_value_types(root, root, create_temp_directory()) > 0);
        cJSON_Delete(root);
    }
}

TEST(missing_tokenizer_error_suggests_remedy) {
    assert_open_fails(create_temp_directory(), PN_NOT_FOUND, "--tokenizer gpt2");
    assert_open_fails(write_json(create_temp_directory(), "vocab.json", "{}"), PN_NOT_FOUND, "merges.txt");
    assert_open_fails(write_json(create_temp_directory(), "spiece.model", "x"), PN_UNSUPPORTED,
                      "save_pretrained");
}

TEST(open_accepts_bom_crlf_and_blank_lines) {
    const char *bpe =
        write_json(create_temp_directory(), "vocab.json", "\uFEFF{'#': 0, 'b': 1,\r\n'##': 2, '##b': 3}\r\n");
    write_json(bpe, "merges.txt", "\uFEFF#version: 0.2\r\n# #\r\n\r\n## b");
    assert_ids(bpe, span_from_string("###"), (int32_t[]){2, 0}, 2);
    const char *wordpiece =
        write_json(create_temp_directory(), "vocab.txt", "\uFEFF[CLS]\r\n[SEP]\r\n\r\na\r\n##b\r\n[UNK]\r\n");
    assert_ids(wordpiece, span_from_string("Ab c"), (int32_t[]){0, 3, 4, 5, 1}, 5);
}

TEST(open_accepts_cr_line_endings) {
    const char *directory = write_json(create_temp_directory(), "vocab.txt", "[CLS]\r[SEP]\ra\r##b\r[UNK]\r");
    assert_ids(directory, span_from_string("Ab c"), (int32_t[]){0, 2, 3, 4, 1}, 5);
}

TEST(open_rejects_empty_merges_file) {
    const char *directory = write_json(create_temp_directory(), "vocab.json", "{'a': 0}");
    assert_open_fails(write_json(directory, "merges.txt", ""), PN_BAD_FILE, "merges.txt: the file is empty");
}

TEST(token_may_contain_nul) {
    const char *json = "{'model': {'vocab': {'a': 0, '\\u0000': 1, 'a\\u0000': 2, '\\\\u0000': 3}, "
                       "'merges': ['a \\u0000'], 'ignore_merges': true}}";
    const char *directory = write_json(create_temp_directory(), "tokenizer.json", json);
    assert_ids(directory, (span){"\0a\0a", 4}, (int32_t[]){1, 2, 0}, 3);
    assert_ids(directory, span_from_string("\\u0000"), (int32_t[]){3}, 1);
}

TEST(null_directory_opens_byte_tokenizer) {
    assert_ids(nullptr, (span){" \0\xC3\xA9", 4}, (int32_t[]){32, 0, 0xC3, 0xA9}, 4);
    pn_tokenizer *tokenizer = open_tokenizer(nullptr);
    assert_int_equal(pn_tokenizer_size(tokenizer), 256);
    assert_int_equal(pn_tokenizer_special(tokenizer, "eos"), -1);
    int32_t ids[] = {-5, 'a', 256, INT32_MAX};
    assert_output_equals(decode_ids(tokenizer, (buffer){.data = ids, .length = sizeof ids}, false),
                         span_from_string("a"));
    pn_tokenizer_close(tokenizer);
}

static int32_t get_role_id(const char *directory, const char *name) {
    pn_tokenizer *tokenizer = open_tokenizer(directory);
    const int32_t id = pn_tokenizer_special(tokenizer, name);
    pn_tokenizer_close(tokenizer);
    return id;
}

TEST(roles_use_settings_then_defaults) {
    assert_int_equal(get_role_id(FIXTURES "/gpt2", "eos"), 0);
    assert_int_equal(get_role_id(FIXTURES "/gpt2", "pad"), -1);
    assert_int_equal(get_role_id(FIXTURES "/gpt2", "other"), -1);
    assert_int_equal(get_role_id(FIXTURES "/legacy-bert", "mask"), 4);
    const char *directory = write_json(create_temp_directory(), "tokenizer.json", "{" MODEL "}");
    write_json(directory, "tokenizer_config.json", "{'eos_token': 'a', 'bos_token': {'content': 'ab'}}");
    write_json(directory, "special_tokens_map.json", "{'eos_token': 'b'}");
    assert_int_equal(get_role_id(directory, "bos"), 2);
    assert_int_equal(get_role_id(directory, "eos"), 1);
}

TEST(unk_role_defaults_to_model_unk_token) {
    const char *json = "{'model': {'vocab': {'a': 0, '<odd>': 1}, 'merges': [], 'unk_token': '<odd>'}}";
    assert_int_equal(get_role_id(write_json(create_temp_directory(), "tokenizer.json", json), "unk"), 1);
}

TEST(open_rejects_unsupported_settings_by_name) {
    static const char *const cases[][2] = {
        {"{'tokenizer_class': 'CodeLlamaTokenizer'}", "tokenizer_class \"CodeLlamaTokenizer\""},
        {"{'tokenizer_class': 'T5Tokenizer'}", "the model is BPE, but the tokenizer class needs Unigram"},
        {"{'tokenizer_class': 'RobertaTokenizer', 'sep_token': null}", "sep_token is null"},
        {"{'auto_map': {'AutoTokenizer': ['custom.Tokenizer', null]}}", "auto_map is not supported"},
        {"{'fix_mistral_regex': true}", "fix_mistral_regex is not supported"},
        {"{'gguf_file': 'model.gguf'}", "gguf_file is not supported"},
    };
    const char *directory = write_json(create_temp_directory(), "tokenizer.json", "{" MODEL "}");
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_open_fails(write_json(directory, "tokenizer_config.json", cases[i][0]), PN_UNSUPPORTED,
                          cases[i][1]);
    write_json(directory, "tokenizer_config.json", "{'split_special_tokens': 'yes'}");
    assert_open_fails(directory, PN_BAD_FILE,
                      "tokenizer_config.json: split_special_tokens must be true or false");
}

TEST(open_accepts_settings_without_effect) {
    const char *directory = write_json(create_temp_directory(), "tokenizer.json", "{" MODEL "}");
    write_json(
        directory, "tokenizer_config.json",
        "{'fix_mistral_regex': false, 'init_inputs': [], 'auto_map': null, 'errors': 'replace', 'new': 1}");
    assert_ids(directory, span_from_string("aba"), (int32_t[]){2, 0}, 2);
}

TEST(encode_rejects_invalid_utf8_with_offset) {
    static const char *const texts[] = {"caf\xE9 au", "caf\xC3", "caf\xC0\x80", "caf\xED\xA0\x80",
                                        "c\xC3\xA9\x80"};
    pn_tokenizer *tokenizer = open_tokenizer(nullptr);
    for (size_t i = 0; i < COUNT(texts); i++) {
        int32_t *ids = nullptr;
        char *normalized = nullptr;
        size_t count = 0;
        assert_fails(pn_encode(tokenizer, texts[i], strlen(texts[i]), true, &ids, &count, &error),
                     PN_BAD_INPUT, "byte offset 3");
        assert_fails(pn_normalize_text(tokenizer, texts[i], strlen(texts[i]), &normalized, &count, &error),
                     PN_BAD_INPUT, "byte offset 3");
    }
    pn_tokenizer_close(tokenizer);
}

TEST(encode_fails_without_unknown_token) {
    pn_tokenizer *tokenizer = open_tokenizer(
        write_json(create_temp_directory(), "tokenizer.json", "{'model': {'vocab': [['a', -1]]}}"));
    int32_t *ids = nullptr;
    size_t count = 0;
    assert_fails(pn_encode(tokenizer, "ab", 2, true, &ids, &count, &error), PN_BAD_INPUT,
                 "cannot encode \"b\"");
    assert_null(ids);
    pn_tokenizer_close(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(open_rejects_unknown_components_by_name),
        cmocka_unit_test(open_reports_malformed_file_and_cause),
        cmocka_unit_test(regex_match_is_clamped_to_search_start),
        cmocka_unit_test(excessive_text_growth_is_rejected),
        cmocka_unit_test(wrong_json_type_is_ignored_or_reported),
        cmocka_unit_test(missing_tokenizer_error_suggests_remedy),
        cmocka_unit_test(open_accepts_bom_crlf_and_blank_lines),
        cmocka_unit_test(open_accepts_cr_line_endings),
        cmocka_unit_test(open_rejects_empty_merges_file),
        cmocka_unit_test(token_may_contain_nul),
        cmocka_unit_test(null_directory_opens_byte_tokenizer),
        cmocka_unit_test(roles_use_settings_then_defaults),
        cmocka_unit_test(unk_role_defaults_to_model_unk_token),
        cmocka_unit_test(open_rejects_unsupported_settings_by_name),
        cmocka_unit_test(open_accepts_settings_without_effect),
        cmocka_unit_test(encode_rejects_invalid_utf8_with_offset),
        cmocka_unit_test(encode_fails_without_unknown_token),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
