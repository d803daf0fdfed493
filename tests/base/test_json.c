// JSON parsing. The expected values are those of Python's json.loads, except where json.h states otherwise.
#include "base/json.h"
#include "support/test.h"

static cJSON *parse_text(const char *text) {
    cJSON *object = nullptr;
    assert_ok(json_parse("input", text, strlen(text), &object, &error));
    return object;
}

static void assert_parses_as(const char *text, const char *expected) {
    cJSON *object = parse_text(text);
    char *actual = cJSON_PrintUnformatted(object);
    assert_string_equal(actual, expected);
    cJSON_free(actual);
    cJSON_Delete(object);
}

TEST(duplicate_key_keeps_first_position_and_last_value) {
    assert_parses_as("{\"a\": 1, \"a\": 2}", "{\"a\":2}");
    assert_parses_as("{\"a\": [1], \"b\": 2, \"\\u0061\": 3, \"A\": 4, \"a\": null}",
                     "{\"a\":null,\"b\":2,\"A\":4}");
    assert_parses_as("{\"a\": [{}, {\"b\": 1, \"b\": {\"c\": 1, \"c\": 2}}]}",
                     "{\"a\":[{},{\"b\":{\"c\":2}}]}");
}

// The largest object would take minutes with a quadratic algorithm.
TEST(random_objects_match_reference_dictionary) {
    uint64_t seed = 1;
    for (uint32_t member_count = 1; member_count < 400'000;
         member_count += member_count < 64 ? 1 : 2 * member_count) {
        arena memory = {};
        char *text = arena_alloc(&memory, member_count + 1, 32), *end = text;
        uint32_t *last_values = arena_alloc(&memory, member_count, sizeof *last_values);
        uint32_t *ordered_keys = arena_alloc(&memory, member_count, sizeof *ordered_keys);
        size_t key_count = 0;
        for (uint32_t value = 1; value <= member_count; value++) {
            const uint32_t key = draw_random_index(&seed, member_count);
            if (!last_values[key])
                ordered_keys[key_count++] = key;
            last_values[key] = value;
            end += sprintf(end, "%c\"%u\":%u", value == 1 ? '{' : ',', key, value);
        }
        *end = '}';
        cJSON *object = parse_text(text);
        assert_int_equal(cJSON_GetArraySize(object), key_count);
        const cJSON *member = nullptr;
        cJSON_ArrayForEach (member, object) {
            assert_int_equal(strtoul(member->string, nullptr, 10), *ordered_keys);
            assert_int_equal(member->valueint, last_values[*ordered_keys++]);
        }
        cJSON_Delete(object);
        arena_free(&memory);
    }
}

TEST(unpaired_surrogate_becomes_replacement_character) {
    assert_parses_as("{\"\\ud83d\": \"a\\uDE00b\"}", "{\"\uFFFD\":\"a\uFFFDb\"}");
    assert_parses_as("{\"a\": \"\\ud83d\\ud83d\\ude00\\ud83d\\u0041\\ude00\\ud83d\"}",
                     "{\"a\":\"\uFFFD😀\uFFFDA\uFFFD\uFFFD\"}");
    assert_parses_as("{\"a\": \"\\\\ud83d\"}", "{\"a\":\"\\\\ud83d\"}");
}

TEST(escaped_nul_does_not_truncate_string) {
    assert_parses_as("{\"a\": 1, \"a\\u0000z\": \"\\u0000\\\\u0000\"}",
                     "{\"a\":1,\"a\xffz\":\"\xff\\\\u0000\"}");
}

TEST(bom_and_non_finite_literals_are_accepted) {
    assert_parses_as("\uFEFF{\"NaN\": [NaN, Infinity, -Infinity]}\r\n", "{\"NaN\":[null,null,null]}");
}

TEST(truncated_text_is_rejected_with_line_number) {
    static const char text[] = "{\n\"a\": \"\\ud83d\\ude00\\u0000\"}";
    for (size_t length = 3; length < strlen(text); length++) {
        char *prefix = malloc(length); // exact size, so that ASan detects an overrun
        assert_non_null(prefix);
        memcpy(prefix, text, length);
        assert_fails(json_parse("input", prefix, length, &(cJSON *){}, &error), PN_BAD_FILE,
                     "input: not valid JSON at line 2");
        free(prefix);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(duplicate_key_keeps_first_position_and_last_value),
        cmocka_unit_test(random_objects_match_reference_dictionary),
        cmocka_unit_test(unpaired_surrogate_becomes_replacement_character),
        cmocka_unit_test(escaped_nul_does_not_truncate_string),
        cmocka_unit_test(bom_and_non_finite_literals_are_accepted),
        cmocka_unit_test(truncated_text_is_rejected_with_line_number),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
