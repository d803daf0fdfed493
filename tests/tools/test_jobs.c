#include <signal.h>
#include <unistd.h>

#include "jobs.h"
#include "support/command.h"

#define GPT2_FIXTURE "tests/fixtures/models/gpt2"
#define TOKENIZE_LINES STRING_ARRAY("tokenize", "-m", "random", "--jsonl", "-")

static command_result run_with_input(const char *const *arguments, const char *input) {
    return run_invocation((invocation){.arguments = arguments, .input = input});
}

TEST(ids_and_texts_are_preserved) {
    const command_result result = run_with_input(
        TOKENIZE_LINES, "\xef\xbb\xbf{\"text\": \"\\r\\n\", \"id\": 123456789012345678901234567890}\r\n"
                        " \r\n\n"
                        "{\"id\": {\"a\": [1.0, \"\\u00e9\"]}, \"text\": \"\\u0000a\", \"more\": NaN}\n"
                        "{\"text\": \"\"}");
    assert_string_equal(result.out, "{\"id\":123456789012345678901234567890,\"tokens\":[13,10]}\n"
                                    "{\"id\":{\"a\": [1.0, \"\\u00e9\"]},\"tokens\":[0,97]}\n"
                                    "{\"tokens\":[]}\n");
    assert_int_equal(result.status, 0);
}

TEST(invalid_line_gives_error_record) {
    const command_result result =
        run_with_input(TOKENIZE_LINES, "oops\n\n{\"id\": 7}\n{\"text\": 1}\n{\"text\": \"\xff\"}\n"
                                       "{\"text\": \"\",}\n{\"text\": \"a\", \"seed\": -1}\n");
    const char *const expected_errors[] = {"one JSON object", "no \"text\"", "must be a string", "UTF-8",
                                           "at byte 13"};
    for (size_t i = 0; i < COUNT(expected_errors); i++) {
        assert_contains(get_member_string(parse_output_line(result, i), "error"), expected_errors[i]);
        assert_int_equal(get_member_number(parse_output_line(result, i), "line"), i ? i + 2 : 1);
    }
    assert_int_equal(get_member_number(parse_output_line(result, 1), "id"), 7);
    assert_contains(result.out, "}\n{\"tokens\":[97]}\n");
    assert_command_fails(result, 1, "5 of 6 lines failed, first line 1: invalid JSON");
}

TEST(piped_line_is_processed_immediately) {
    int in[2], out[2];
    create_pipe(in);
    create_pipe(out);
    const pid_t process =
        start_prenorm((invocation){.arguments = TOKENIZE_LINES}, in[0], out[1], STDERR_FILENO);
    close(out[1]);
    const char *const parts[] = {"{\"text\": \"a\"}\n\n{\"te", "xt\": \"b\"}\n"};
    const char *const expected_records[] = {"{\"tokens\":[97]}\n", "{\"tokens\":[98]}\n"};
    for (size_t i = 0; i < 2; i++) {
        char record[64] = "";
        assert_int_equal(write(in[1], parts[i], strlen(parts[i])), strlen(parts[i]));
        assert_true(read(out[0], record, sizeof record - 1) > 0);
        assert_string_equal(record, expected_records[i]);
    }
    close(in[1]);
    assert_int_equal(wait_for_prenorm(process), 0);
}

TEST(seed_accepts_pandas_formats) {
    const command_result result =
        run_with_input(STRING_ARRAY("generate", "-m", GPT2_FIXTURE, "-n", "1", "-s", "5", "--jsonl", "-"),
                       "{\"text\": \"a\", \"seed\": 7.0}\n{\"text\": \"a\", \"seed\": null}\n"
                       "{\"text\": \"a\", \"seed\": NaN}\n{\"text\": \"a\", \"seed\": 7.5}\n");
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(get_member_number(parse_output_line(result, i), "seed"), i ? 5 : 7);
    assert_command_fails(result, 1, "line 4: \"seed\" must be an integer");
}

// JSONL lines with the ids `first` to `last`, to be freed.
static char *create_numbered_lines(int first, int last, int padding) {
    char *text = nullptr;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    for (int i = first; i <= last; i++)
        fprintf(file, "{\"id\": %d, \"text\": \"line %d%*s\"}%*s\n", i, i * i % 977, i % 23, "", padding, "");
    fclose(file);
    return text;
}

static long measure_peak_kilobytes(int lines) {
    const char *directory = create_temp_directory();
    char *text = create_numbered_lines(1, 1000, 200), path[PATH_SIZE];
    assert_ok(path_join(path, directory, "lines", &error));
    FILE *file = fopen(path, "w");
    for (int written = 0; file && written < lines; written += 1000)
        fputs(text, file);
    assert_true(file && fclose(file) == 0);
    free(text);
    const command_result result =
        run_invocation((invocation){.arguments = STRING_ARRAY("tokenize", "-m", "random", "--jsonl", path),
                                    .environment = STRING_ARRAY("ASAN_OPTIONS=quarantine_size_mb=0"),
                                    .output = "/dev/null"});
    assert_int_equal(result.status, 0);
    return result.peak_kilobytes;
}

TEST(memory_is_constant_over_100000_lines) {
    const long small_peak = measure_peak_kilobytes(1000), large_peak = measure_peak_kilobytes(100000);
    assert_in_range(large_peak, 1, small_peak + 2000);
}

TEST(split_input_gives_same_output) {
    const char *const *const jobs[] = {
        STRING_ARRAY("generate", "-m", GPT2_FIXTURE, "-n", "6", "-s", "3", "--no-timings", "--jsonl", "-"),
        STRING_ARRAY("score", "-m", GPT2_FIXTURE, "--jsonl", "-")};
    char *all_lines = create_numbered_lines(1, 70, 0), *head = create_numbered_lines(1, 29, 0),
         *tail = create_numbered_lines(30, 70, 0);
    for (size_t i = 0; i < COUNT(jobs); i++) {
        const command_result full_result = run_with_input(jobs[i], all_lines),
                             first = run_with_input(jobs[i], head);
        assert_int_equal(full_result.status, 0);
        assert_int_equal(get_member_number(parse_output_line(full_result, 69), "id"), 70);
        assert_memory_equal(full_result.out, first.out, first.out_size);
        assert_string_equal(full_result.out + first.out_size, run_with_input(jobs[i], tail).out);
    }
    free(all_lines);
    free(head);
    free(tail);
}

TEST(id_escapes_control_characters) {
    assert_string_equal(
        run_with_input(TOKENIZE_LINES, "{\"id\": {\"\x7f\": \"\xc2\x9b[2Jé\\\\\"}, \"text\": \"\"}").out,
        "{\"id\":{\"\\u007f\": \"\\u009b[2Jé\\\\\"},\"tokens\":[]}\n");
}

static void write_text(void *, const job *request, json_writer *json) {
    json_put_string(json, "text", request->text);
}

TEST(oversized_line_gives_error_record) {
    const char *directory = create_temp_directory();
    run_shell(directory, "printf '{\"text\": \"%0200000d\"}\\n{\"text\": \"a\"}\\n%0101d' 0 0 > in");
    const pid_t process = fork();
    if (process == 0) {
        job_source source = {.json = true, .is_jsonl = true};
        if (chdir(directory) != 0 || !freopen("out", "w", stdout) ||
            reader_open("in", &source.reader, nullptr))
            _exit(127);
        source.reader.max_bytes = 100;
        _exit((int)jobs_run(&source, &(job_handlers){.write = write_text}, &(pn_error){}));
    }
    assert_int_equal(wait_for_prenorm(process), PN_BAD_INPUT);
    const command_result result = run_shell(directory, "cat out");
    assert_contains(get_member_string(parse_output_line(result, 0), "error"), "limit of 100 bytes");
    assert_string_equal(get_member_string(parse_output_line(result, 1), "text"), "a");
    assert_int_equal(get_member_number(parse_output_line(result, 2), "line"), 3);
}

TEST(waiting_for_stdin_is_reported) {
    const char *const *const argument_lists[] = {TOKENIZE_LINES, STRING_ARRAY("profile", "-m", "random"),
                                                 STRING_ARRAY("compare", "random")};
    int input[2], errors[COUNT(argument_lists)][2];
    pid_t processes[COUNT(argument_lists)];
    create_pipe(input);
    for (size_t i = 0; i < COUNT(argument_lists); i++) {
        create_pipe(errors[i]);
        processes[i] = start_prenorm((invocation){.arguments = argument_lists[i]}, input[0], STDOUT_FILENO,
                                     errors[i][1]);
        close(errors[i][1]);
    }
    for (size_t i = 0; i < COUNT(argument_lists); i++) {
        char message[32] = "";
        for (size_t length = 0; length + 1 < sizeof message; length++)
            assert_int_equal(read(errors[i][0], message + length, 1), 1);
        assert_contains(message, "waiting for stdin");
        kill(processes[i], SIGTERM);
        assert_int_equal(wait_for_prenorm(processes[i]), 128 + SIGTERM);
    }
    assert_string_equal(run_shell(nullptr, "(sleep 0.1; echo a) | prenorm tokenize -m random 2>&1").out,
                        "97 10\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_and_texts_are_preserved),
        cmocka_unit_test(invalid_line_gives_error_record),
        cmocka_unit_test(piped_line_is_processed_immediately),
        cmocka_unit_test(seed_accepts_pandas_formats),
        cmocka_unit_test(memory_is_constant_over_100000_lines),
        cmocka_unit_test(split_input_gives_same_output),
        cmocka_unit_test(id_escapes_control_characters),
        cmocka_unit_test(oversized_line_gives_error_record),
        cmocka_unit_test(waiting_for_stdin_is_reported),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
