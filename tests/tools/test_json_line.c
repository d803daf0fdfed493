#include <cJSON.h>

#include "json_line.h"
#include "support/test.h"

static json_span id_span;

static pn_status find_id(const char *line, pn_error *error) {
    return json_line_find_members((json_span){line, strlen(line)}, (const char *const[]){"id", nullptr},
                                  &id_span, error);
}

TEST(member_span_is_source_text) {
    assert_ok(find_id(" {\"a\": {\"id\": 1}, \"id\" : [1.50e+3, \"}\\\"\"] , \"idx\": NaN}\r", &error));
    assert_int_equal(id_span.length, 16);
    assert_memory_equal(id_span.text, "[1.50e+3, \"}\\\"\"]", 16);
    assert_ok(find_id("{\"a\": {\"id\": 1}}", &error));
    assert_null(id_span.text);
}

TEST(non_object_line_is_rejected) {
    const char *const lines[] = {
        "[]",          "\"a\"",       "{",           "{} {}",           "{\"a\":1,}",
        "{\"a\":01}",  "{\"a\":1.}",  "{'a':1}",     "{\"a\":\"\\x\"}", "{\"a\":\"\\u12\"}",
        "{\"a\":\"\\", "{\"a\":[1}}", "{\"a\":tru}", "{\"a\":-NaN}",    "{\"a\":\"\t\"}"};
    for (size_t i = 0; i < COUNT(lines); i++)
        assert_fails(find_id(lines[i], &error), PN_BAD_INPUT, "one JSON object");
}

TEST(deep_nesting_is_rejected) {
    static char line[100000] = "{\"id\":";
    memset(line + 6, '[', sizeof line - 7);
    assert_fails(find_id(line, &error), PN_BAD_INPUT, "depth exceeds 200");
}

TEST(string_continues_after_nul) {
    static const char value[] = "\"\\u0000a\\\\u0000\\u0000\\ud83d\\ude00\"", expected[] = "\0a\\u0000\0😀";
    arena memory = {};
    const char *text = nullptr;
    size_t length = 0;
    assert_ok(json_line_decode_string((json_span){value, sizeof value - 1}, "text", &memory, &text, &length,
                                      &error));
    assert_int_equal(length, sizeof expected - 1);
    assert_memory_equal(text, expected, sizeof expected);
    arena_free(&memory);
}

TEST(mutated_line_is_accepted_only_if_cjson_accepts_it) {
    static const char alphabet[] = "{}[]\",:\\ 0e.-u";
    uint64_t seed = 1;
    int accepted_count = 0;
    for (int i = 0; i < 20000; i++) {
        char line[] = "{\"id\": [10, -2.5e3, {\"k\": null}], \"text\": \"a\\n\\u00e9\", \"t\": true}";
        for (int mutation_index = 0; mutation_index < 2; mutation_index++)
            line[draw_random_index(&seed, sizeof line - 1)] =
                alphabet[draw_random_index(&seed, sizeof alphabet)];
        if (find_id(line, nullptr) != PN_OK)
            continue;
        cJSON *parsed = cJSON_ParseWithOpts(line, nullptr, true);
        assert_non_null(parsed);
        assert_int_equal(cJSON_HasObjectItem(parsed, "id"), id_span.text != nullptr);
        cJSON_Delete(parsed);
        accepted_count++;
    }
    assert_true(accepted_count > 100);
}

TEST(last_duplicate_key_wins) {
    assert_ok(find_id("{\"id\": 1, \"id\": 2, \"\\u0069d\": 3, \"id\\u0000\": 4, \"i\": 5}", &error));
    assert_memory_equal(id_span.text, "3", id_span.length);
}

TEST(lone_surrogate_becomes_replacement_character) {
    assert_ok(find_id("{\"id\": \"\\ud83d\\ud83d\\ude00\\ude00\\ud83d\\u0041\\/\\b\\f\\t\\ud83d\"}", &error));
    arena memory = {};
    const char *text = nullptr;
    size_t length = 0;
    assert_ok(json_line_decode_string(id_span, "id", &memory, &text, &length, &error));
    assert_string_equal(text, "\ufffd😀\ufffd\ufffdA/\b\f\t\ufffd");
    arena_free(&memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(member_span_is_source_text),
        cmocka_unit_test(non_object_line_is_rejected),
        cmocka_unit_test(deep_nesting_is_rejected),
        cmocka_unit_test(string_continues_after_nul),
        cmocka_unit_test(mutated_line_is_accepted_only_if_cjson_accepts_it),
        cmocka_unit_test(last_duplicate_key_wins),
        cmocka_unit_test(lone_surrogate_becomes_replacement_character),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
