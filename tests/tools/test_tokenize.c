// The `random` preset's tokens are bytes, so these tests see exactly the text that was read.
#include "support/command.h"

#define GPT2_FIXTURE "tests/fixtures/models/gpt2"

static command_result tokenize_bytes(const char *input, size_t size) {
    return run_invocation((invocation){
        .arguments = STRING_ARRAY("tokenize", "-m", "random"), .input = input, .input_size = size});
}

TEST(file_drops_only_bom_and_crlf) {
    static const char text[] = "\xef\xbb\xbfx\r\n\r\0\n";
    assert_string_equal(tokenize_bytes(text, sizeof text - 1).out, "120 10 13 0 10\n");
    assert_string_equal(tokenize_bytes("", 0).out, "\n");
}

TEST(prompt_flag_is_unchanged) {
    assert_string_equal(run_prenorm("tokenize", "-m", "random", "-p", "\xef\xbb\xbf\r\n", "--json").out,
                        "{\"tokens\":[239,187,191,13,10]}\n");
}

TEST(invalid_text_reports_file_and_line) {
    const char *directory = create_temp_directory();
    write_file(directory, "latin.txt", "ok\ncaf\xe9\n", 8);
    const invocation call = {.arguments = STRING_ARRAY("tokenize", "-m", "random", "-f", "latin.txt"),
                             .directory = directory};
    assert_command_fails(run_invocation(call), 1, "latin.txt: not UTF-8 at line 2");
    assert_command_fails(tokenize_bytes("\xff\xfex\0", 4), 1, "standard input: not UTF-8");
    assert_command_fails(run_prenorm("tokenize", "-f", "missing.txt"), 1, "missing.txt: No such file");
    assert_command_fails(run_prenorm("tokenize", "-f", "tests"), 1, "tests: Is a directory");
}

TEST(decode_inverts_encode) {
    static const char text[] = "The norm,  naïve 日本語\n<|endoftext|>";
    const invocation plain = {.arguments = STRING_ARRAY("tokenize", "-m", GPT2_FIXTURE, "--decode"),
                              .input = run_prenorm("tokenize", "-m", GPT2_FIXTURE, "-p", text).out};
    assert_string_equal(run_invocation(plain).out, text);
    const invocation lines = {.arguments =
                                  STRING_ARRAY("tokenize", "-m", GPT2_FIXTURE, "--decode", "--jsonl", "-"),
                              .input = run_prenorm("tokenize", "-m", GPT2_FIXTURE, "-p", text, "--json").out};
    assert_string_equal(get_member_string(parse_output_json(run_invocation(lines)), "text"), text);
    assert_string_equal(run_prenorm("tokenize", "-m", "random", "-d", "-p", "[104, 105]").out, "hi");
}

TEST(decode_rejects_invalid_id) {
    const char *const ids[] = {"256", "-1", "1.5", "hello", "99999999999999999999"};
    for (size_t i = 0; i < COUNT(ids); i++)
        assert_command_fails(run_prenorm("tokenize", "-m", "random", "-d", "-p", ids[i]), 1, "from 0 to 255");
}

TEST(write_error_exits_with_status_1) {
    const invocation call = {.arguments = STRING_ARRAY("tokenize", "-m", "random", "-p", "a"),
                             .output = "/dev/full"};
    assert_command_fails(run_invocation(call), 1, "cannot write to standard output: No space");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(file_drops_only_bom_and_crlf),
        cmocka_unit_test(prompt_flag_is_unchanged),
        cmocka_unit_test(invalid_text_reports_file_and_line),
        cmocka_unit_test(decode_inverts_encode),
        cmocka_unit_test(decode_rejects_invalid_id),
        cmocka_unit_test(write_error_exits_with_status_1),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
