// Compares the tiny tokenizers, and variants of their settings, with the output of AutoTokenizer.
#include <glob.h>

#include "helpers.h"

static span read_ids(const cJSON *list, buffer *ids) {
    const cJSON *id;
    buffer_clear(ids);
    cJSON_ArrayForEach (id, list)
        buffer_append_id(ids, id->valueint);
    return buffer_get_span(ids);
}

// Frees `actual`.
static void assert_ids_equal(buffer actual, const cJSON *expected, const cJSON *text) {
    buffer ids = {};
    if (!span_equals(buffer_get_span(&actual), read_ids(expected, &ids)))
        fail_test(__FILE__, __LINE__, "the ids of \"%s\" are not %s", text->valuestring,
                  cJSON_PrintUnformatted(expected));
    free(actual.data);
    free(ids.data);
}

static void assert_encoding(const pn_tokenizer *tokenizer, const cJSON *text, bool add_special,
                            const cJSON *expected) {
    buffer scratch = {};
    assert_ids_equal(encode_text(tokenizer, read_string(text, &scratch), add_special), expected, text);
    free(scratch.data);
}

static void assert_pair_encoding(const pn_tokenizer *tokenizer, const cJSON *texts, const cJSON *golden) {
    const char *text = texts->child->valuestring, *pair = texts->child->next->valuestring;
    int32_t *ids = nullptr;
    size_t count = 0, second_type_start = 0;
    assert_ok(pn_encode_pair(tokenizer, text, strlen(text), pair, strlen(pair), &ids, &count,
                             &second_type_start, &error));
    assert_ids_equal((buffer){.data = ids, .length = count * sizeof *ids}, get_member(golden, "pair"),
                     texts->child);
    assert_int_equal(second_type_start, get_member_number(golden, "second_type_start"));
}

static void assert_decoding(const pn_tokenizer *tokenizer, const cJSON *cases) {
    buffer ids = {}, scratch = {};
    const cJSON *item;
    assert_true(cJSON_GetArraySize(cases) > 0);
    cJSON_ArrayForEach (item, cases) {
        read_ids(get_member(item, "ids"), &ids);
        assert_output_equals(decode_ids(tokenizer, ids, false),
                             read_string(get_member(item, "decoded"), &scratch));
        assert_output_equals(decode_ids(tokenizer, ids, true),
                             read_string(get_member(item, "skipped"), &scratch));
    }
    free(ids.data);
    free(scratch.data);
}

static void assert_normalization(const pn_tokenizer *tokenizer, const char *text, const char *expected) {
    char *normalized = nullptr;
    size_t length = 0;
    assert_ok(pn_normalize_text(tokenizer, text, strlen(text), &normalized, &length, &error));
    assert_output_equals((buffer){.data = normalized, .length = length}, span_from_string(expected));
}

static void assert_matches_golden(const char *directory, const char *texts_key, const cJSON *golden) {
    pn_tokenizer *tokenizer = open_tokenizer(directory);
    cJSON *inputs = load_json(FIXTURES, "texts.json");
    const cJSON *texts = get_member(inputs, texts_key), *pair = get_member(inputs, "pair"), *role;
    assert_int_equal(pn_tokenizer_size(tokenizer), get_member_number(golden, "size"));
    cJSON_ArrayForEach (role, get_member(golden, "roles"))
        assert_int_equal(pn_tokenizer_special(tokenizer, role->string), role->valueint);
    for (int i = 0; i < cJSON_GetArraySize(texts); i++)
        assert_encoding(tokenizer, cJSON_GetArrayItem(texts, i), true,
                        get_member(cJSON_GetArrayItem(get_member(golden, "texts"), i), "ids"));
    assert_encoding(tokenizer, pair->child, false, get_member(golden, "plain"));
    assert_pair_encoding(tokenizer, pair, golden);
    assert_normalization(tokenizer, cJSON_GetArrayItem(get_member(inputs, "texts"), 4)->valuestring,
                         get_member_string(golden, "normalized"));
    assert_decoding(tokenizer, get_member(golden, "texts"));
    assert_decoding(tokenizer, get_member(golden, "random"));
    cJSON_Delete(inputs);
    pn_tokenizer_close(tokenizer);
}

TEST(fixture_matches_transformers) {
    cJSON *golden = load_json(*state, "golden.json");
    assert_matches_golden(*state, "texts", golden);
    cJSON_Delete(golden);
}

static const char *copy_fixture(const char *name) {
    const char *directory = create_temp_directory();
    char file_pattern[PATH_SIZE];
    snprintf(file_pattern, sizeof file_pattern, FIXTURES "/%s/*", name);
    glob_t paths;
    assert_int_equal(glob(file_pattern, 0, nullptr, &paths), 0);
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        size_t size = 0;
        char *content = read_file(paths.gl_pathv[i], &size);
        write_file(directory, strrchr(paths.gl_pathv[i], '/') + 1, content, size);
        free(content);
    }
    globfree(&paths);
    return directory;
}

TEST(settings_match_transformers) {
    cJSON *settings = load_json(FIXTURES, "settings.json");
    const cJSON *golden, *file;
    assert_true(cJSON_GetArraySize(get_member(settings, "cases")) > 0);
    cJSON_ArrayForEach (golden, get_member(settings, "cases")) {
        const char *directory = copy_fixture(get_member_string(golden, "base"));
        cJSON_ArrayForEach (file, get_member(golden, "files")) {
            char *json = cJSON_PrintUnformatted(file);
            write_file(directory, file->string, json, strlen(json));
            free(json);
        }
        assert_matches_golden(directory, "setting_texts", golden);
    }
    cJSON_Delete(settings);
}

#define GOLDEN(name)                                                                                         \
    {name " matches transformers", fixture_matches_transformers, nullptr, nullptr, FIXTURES "/" name}

int main(void) {
    const struct CMUnitTest tests[] = {
        GOLDEN("gpt2"),
        GOLDEN("roberta"),
        GOLDEN("added"),
        GOLDEN("llama3"),
        GOLDEN("bloom"),
        GOLDEN("llama2"),
        GOLDEN("mistral"),
        GOLDEN("gemma"),
        GOLDEN("openai-gpt"),
        GOLDEN("bert"),
        GOLDEN("t5"),
        GOLDEN("other-unigram"),
        GOLDEN("other-bpe"),
        GOLDEN("legacy-gpt2"),
        GOLDEN("legacy-roberta"),
        GOLDEN("legacy-openai-gpt"),
        GOLDEN("legacy-bert"),
        GOLDEN("legacy-cased"),
        GOLDEN("legacy-finetune"),
        GOLDEN("legacy-listed"),
        cmocka_unit_test(settings_match_transformers),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
