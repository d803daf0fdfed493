#include "json_writer.h"
#include "support/test.h"

static char output_buffer[256];

static json_writer open_writer(void) {
    json_writer json = {.file = fmemopen(output_buffer, sizeof output_buffer, "w")};
    assert_non_null(json.file);
    return json;
}

TEST(nested_values_share_one_line) {
    json_writer json = open_writer();
    json_begin_object(&json, nullptr);
    json_put_tokens(&json, "a", (const int32_t[]){0, -1, 50256}, 3);
    json_put_floats(&json, "b", (const float[]){0.5F, NAN, -INFINITY}, 3);
    json_begin_array(&json, "c");
    json_put_uint(&json, nullptr, UINT64_MAX);
    json_put_int(&json, nullptr, INT64_MIN);
    json_put_double(&json, nullptr, 0.1);
    json_put_double(&json, nullptr, INFINITY);
    json_put_bool(&json, nullptr, true);
    json_put_string(&json, nullptr, nullptr);
    json_put_raw(&json, nullptr, "{\n}", 3);
    json_end_array(&json);
    json_end_object(&json);
    fclose(json.file);
    assert_string_equal(output_buffer,
                        "{\"a\":[0,-1,50256],\"b\":[0.5,null,null],\"c\":[18446744073709551615,"
                        "-9223372036854775808,0.1,null,true,null,{}]}\n");
}

TEST(string_escapes_control_characters) {
    static const char text[] = "\"\\\n\0\x1b\xc2\x85\xe2\x80\xa8é\xff";
    json_writer json = open_writer();
    json_put_bytes(&json, nullptr, text, sizeof text - 1);
    fclose(json.file);
    assert_string_equal(output_buffer, "\"\\\"\\\\\\n\\u0000\\u001b\\u0085\\u2028é\\ufffd\"");
}

TEST(random_numbers_round_trip) {
    uint64_t seed = 1;
    for (int i = 0; i < 20000; i++) {
        const float float_value =
            ldexpf(draw_random_float(&seed, -1, 1), (int)draw_random_index(&seed, 260) - 140);
        const double double_value = float_value / 3.0;
        json_writer json = open_writer();
        json_begin_array(&json, nullptr);
        json_put_float(&json, nullptr, float_value);
        json_put_double(&json, nullptr, double_value);
        fclose(json.file);
        char *comma = nullptr;
        assert_true((float)strtod(output_buffer + 1, &comma) == float_value);
        assert_true(strtod(comma + 1, nullptr) == double_value);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nested_values_share_one_line),
        cmocka_unit_test(string_escapes_control_characters),
        cmocka_unit_test(random_numbers_round_trip),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
