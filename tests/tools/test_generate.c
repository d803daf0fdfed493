#include <signal.h>
#include <unistd.h>

#include "support/command.h"

#define GPT2_FIXTURE "tests/fixtures/models/gpt2"
#define GENERATE(...) run_prenorm("generate", "-m", GPT2_FIXTURE, "-n", "24", "--ignore-eos", __VA_ARGS__)
#define LONG_GENERATION                                                                                      \
    "generate", "-m", "random:layers=2,context=100000", "-n", "90000", "--ignore-eos", "-p", "a", "-q"

static const cJSON *get_tokens(command_result result) {
    return get_member(parse_output_json(result), "tokens");
}

static bool have_same_tokens(command_result a, command_result b) {
    return cJSON_Compare(get_tokens(a), get_tokens(b), true);
}

static const char *copy_checkpoint(void) {
    const char *directory = create_temp_directory();
    char script[2 * PATH_SIZE];
    snprintf(script, sizeof script, "cp -L " GPT2_FIXTURE "/* %s", directory);
    assert_int_equal(run_shell(nullptr, script).status, 0);
    return directory;
}

static void write_text(const char *directory, const char *name, const char *text) {
    write_file(directory, name, text, strlen(text));
}

TEST(greedy_tokens_are_argmax_of_logits) {
    const cJSON *result = parse_output_json(GENERATE("-p", "The norm", "--temp", "0", "--json"));
    pn_model *model = nullptr;
    pn_context *context = nullptr;
    assert_ok(pn_model_open(GPT2_FIXTURE, nullptr, &model, &error));
    assert_ok(pn_context_open(model, 1, &context, &error));
    float logits[300] = {};
    const cJSON *token = nullptr;
    cJSON_ArrayForEach (token, get_member(result, "prompt_tokens"))
        assert_ok(pn_forward(context, &(int32_t){token->valueint}, 1, 1, logits, &error));
    cJSON_ArrayForEach (token, get_member(result, "tokens")) {
        for (size_t i = 0; i < COUNT(logits); i++)
            assert_true(logits[i] <= logits[token->valueint]);
        assert_ok(pn_forward(context, &(int32_t){token->valueint}, 1, 1, logits, &error));
    }
    assert_int_equal(cJSON_GetArraySize(get_member(result, "tokens")), 24);
    assert_string_equal(get_member_string(result, "stop_reason"), "length");
    assert_true(get_member_number(get_member(result, "timings"), "decode_ns") > 0);
    pn_context_close(context);
    pn_model_close(model);
}

TEST(printed_seed_reproduces_text) {
    const command_result first = GENERATE("-p", "The");
    char seed[32] = "";
    assert_int_equal(sscanf(first.err, "seed %20[0-9]", seed), 1);
    assert_contains(first.err, "tokens/s");
    const command_result second = GENERATE("-p", "The", "-s", seed, "-q", "--no-draft", "-t", "3");
    assert_int_equal(second.out_size, first.out_size);
    assert_memory_equal(second.out, first.out, first.out_size);
    assert_string_equal(second.err, "");
}

TEST(plain_output_is_completion_and_newline) {
    const char *text =
        get_member_string(parse_output_json(GENERATE("-p", "The", "-s", "1", "--json")), "text");
    const command_result plain = GENERATE("-p", "The", "-s", "1");
    assert_true(strlen(text) > 0);
    assert_memory_equal(plain.out, text, strlen(text));
    assert_int_equal(plain.out[plain.out_size - 1], '\n');
}

TEST(each_sampling_flag_takes_effect) {
    const command_result greedy = GENERATE("-p", "The", "--temp", "0", "--json");
    assert_false(have_same_tokens(greedy, GENERATE("-p", "The", "-s", "1", "--json")));
    assert_true(have_same_tokens(greedy, GENERATE("-p", "The", "--top-k", "1", "--json")));
    assert_true(have_same_tokens(greedy, GENERATE("-p", "The", "--top-p", "1e-6", "--json")));
    assert_true(have_same_tokens(greedy, GENERATE("-p", "The", "--min-p", "1", "--json")));
    assert_false(
        have_same_tokens(greedy, GENERATE("-p", "The", "--temp", "0", "--repeat-penalty", "5", "--json")));
}

TEST(sampling_filter_on_greedy_checkpoint_uses_temperature_0_8) {
    const char *directory = copy_checkpoint();
    write_text(directory, "generation_config.json", "{\"do_sample\": false}");
#define GREEDY_MODEL(...) GENERATE("-m", directory, "-p", "The", "-s", "1", "--json", __VA_ARGS__)
    assert_true(have_same_tokens(GREEDY_MODEL("-q"), GREEDY_MODEL("--temp", "0")));
    assert_true(
        have_same_tokens(GREEDY_MODEL("--top-k", "20"), GREEDY_MODEL("--top-k", "20", "--temp", "0.8")));
    assert_false(have_same_tokens(GREEDY_MODEL("--top-k", "20"), GREEDY_MODEL("-q")));
}

TEST(text_ends_before_stop_string) {
    const char *full_text =
        get_member_string(parse_output_json(GENERATE("-p", "The", "-s", "1", "--json")), "text");
    const char stop[] = {full_text[strcspn(full_text, "abcdefghijklmnopqrstuvwxyz")], 0};
    const cJSON *stopped =
        parse_output_json(GENERATE("-p", "The", "-s", "1", "--stop", "never", "--stop", stop, "--json"));
    assert_string_equal(get_member_string(stopped, "stop_reason"), "stop");
    assert_int_equal(strlen(get_member_string(stopped, "text")), strstr(full_text, stop) - full_text);
    assert_command_fails(GENERATE("-p", "The", "--stop", ""), 2, "stop string");
}

TEST(prompt_file_drops_one_newline) {
    const invocation call = {.arguments =
                                 STRING_ARRAY("generate", "-m", "random:layers=1", "-n", "1", "--json"),
                             .input = "a\r\n\r\n"};
    assert_contains(run_invocation(call).out, "\"prompt_tokens\":[97,10],");
    assert_int_equal(cJSON_GetArraySize(get_tokens(GENERATE("-p", "", "--json"))), 24);
}

TEST(end_of_context_is_reported) {
    const command_result result = GENERATE("-p", "The", "-n", "1000", "-q", "--json");
    assert_string_equal(get_member_string(parse_output_json(result), "stop_reason"), "context");
    assert_contains(result.err, "context of 160 tokens");
    char prompt[201] = "";
    memset(prompt, 'x', 200);
    const command_result rejected = run_invocation((invocation){
        .arguments = STRING_ARRAY("generate", "-m", GPT2_FIXTURE, "--tokenizer", "random"), .input = prompt});
    assert_command_fails(rejected, 1, "standard input: ");
    assert_contains(rejected.err, "200");
    assert_contains(rejected.err, "160");
    assert_string_equal(rejected.out, "");
}

TEST(batched_line_matches_single_run) {
    char input[512];
    snprintf(input, sizeof input,
             "{\"text\": \"The\"}\n{\"text\": \"%0300d\"}\n{\"text\": \"A norm\", \"seed\": "
             "18446744073709551615}\n",
             0);
    const command_result lines = run_invocation(
        (invocation){.arguments = STRING_ARRAY("generate", "-m", GPT2_FIXTURE, "-n", "24", "--ignore-eos",
                                               "-s", "5", "--no-timings", "--jsonl", "-"),
                     .input = input});
    assert_contains(lines.out, GENERATE("-p", "The", "-s", "5", "--json", "--no-timings").out);
    assert_contains(get_member_string(parse_output_line(lines, 1), "error"), "160");
    assert_contains(lines.out,
                    GENERATE("-p", "A norm", "-s", "18446744073709551615", "--json", "--no-timings").out);
    assert_contains(lines.out, "\"seed\":18446744073709551615,");
    assert_command_fails(lines, 1, "1 of 3 lines failed");
}

// Starts a long generation, and waits for its first text.
static pid_t start_long_generation(int *output, int errors) {
    int ends[2];
    create_pipe(ends);
    const pid_t process = start_prenorm((invocation){.arguments = STRING_ARRAY(LONG_GENERATION)},
                                        STDIN_FILENO, ends[1], errors);
    close(ends[1]);
    char first = 0;
    assert_int_equal(read(ends[0], &first, 1), 1);
    *output = ends[0];
    return process;
}

TEST(signal_ends_partial_text_with_newline) {
    const int signals[] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT(signals); i++) {
        int output = -1;
        const pid_t process = start_long_generation(&output, STDERR_FILENO);
        kill(process, signals[i]);
        assert_int_equal(read_last_byte(output), '\n');
        assert_int_equal(wait_for_prenorm(process), 128 + signals[i]);
    }
}

TEST(closed_pipe_terminates_silently) {
    int errors[2], output = -1;
    create_pipe(errors);
    const pid_t process = start_long_generation(&output, errors[1]);
    close(errors[1]);
    close(output);
    assert_int_equal(wait_for_prenorm(process), 128 + SIGPIPE);
    assert_int_equal(read_last_byte(errors[0]), 0);
}

TEST(write_error_stops_generation) {
    assert_command_fails(
        run_invocation((invocation){.arguments = STRING_ARRAY(LONG_GENERATION), .output = "/dev/full"}), 1,
        "cannot write to standard output: No space");
}

TEST(binary_file_is_read_unchanged) {
    const invocation call = {.arguments = STRING_ARRAY("generate", "-m", "random:layers=1", "-n", "1",
                                                       "--json", "--binary-file", "-"),
                             .input = "\xef\xbb\xbfx\r\n"};
    assert_contains(run_invocation(call).out, "\"prompt_tokens\":[239,187,191,120,13,10],");
}

TEST(empty_output_is_explained) {
    const char *directory = copy_checkpoint();
    char config[64];
    snprintf(config, sizeof config, "{\"eos_token_id\": %d}",
             get_tokens(GENERATE("-p", "The", "--temp", "0", "--json"))->child->valueint);
    write_text(directory, "generation_config.json", config);
    const invocation call = {.arguments =
                                 STRING_ARRAY("generate", "-m", directory, "-p", "The", "--temp", "0", "-q")};
    assert_command_fails(run_invocation(call), 0, "first token was EOS; change the prompt");
    write_text(directory, "tokenizer_config.json", "{\"chat_template\": \"{{ messages }}\"}");
    assert_command_fails(run_invocation(call), 0, "first token was EOS; the model expects its chat template");
    write_text(directory, "tokenizer_config.json", "{}");
    write_text(directory, "chat_template.jinja", "{{ messages }}");
    assert_command_fails(run_invocation(call), 0, "chat template");
}

static command_result generate_lines(const char *input) {
    return run_invocation(
        (invocation){.arguments = STRING_ARRAY("generate", "-m", GPT2_FIXTURE, "-n", "24", "--ignore-eos",
                                               "-s", "5", "--no-timings", "--stop", "never", "--jsonl", "-"),
                     .input = input});
}

TEST(jsonl_settings_match_equivalent_flags) {
#define SINGLE_RUN(...)                                                                                      \
    parse_output_json(GENERATE("-p", "The", "-s", "5", "--json", "--no-timings", __VA_ARGS__))
    const cJSON *baseline = SINGLE_RUN("-q");
    const char *text = get_member_string(baseline, "text");
    const char stop[] = {text[strcspn(text, "abcdefghijklmnopqrstuvwxyz")], 0};
    char input[1024];
    snprintf(
        input, sizeof input,
        "{\"text\": \"The\", \"max_tokens\": 3.0}\n{\"text\": \"The\", \"temperature\": 0}\n"
        "{\"text\": \"The\", \"top_k\": 2}\n{\"text\": \"The\", \"top_p\": 1e-1}\n"
        "{\"text\": \"The\", \"min_p\": 0.9}\n{\"text\": \"The\", \"stop\": \"%s\"}\n"
        "{\"text\": \"The\", \"stop\": [ \"never\" , \"%s\" ]}\n"
        "{\"text\": \"The\", \"top_k\": null, \"top_p\": NaN, \"stop\": [], \"meta\": {\"max_tokens\": 1}}\n",
        stop, stop);
    const cJSON *expected[] = {SINGLE_RUN("-n", "3"),        SINGLE_RUN("--temp", "0"),
                               SINGLE_RUN("--top-k", "2"),   SINGLE_RUN("--top-p", "0.1"),
                               SINGLE_RUN("--min-p", "0.9"), SINGLE_RUN("--stop", stop),
                               SINGLE_RUN("--stop", stop),   baseline};
    const command_result result = generate_lines(input);
    for (size_t i = 0; i < COUNT(expected); i++) {
        assert_true(cJSON_Compare(parse_output_line(result, i), expected[i], true));
        assert_int_equal(cJSON_Compare(expected[i], baseline, true), expected[i] == baseline);
    }
}

TEST(invalid_jsonl_setting_fails_only_its_line) {
    const char *const members[][2] = {{"max_tokens", "0"},      {"max_tokens", "1.5"},
                                      {"max_tokens", "1e99"},   {"temperature", "-1"},
                                      {"temperature", "\"0\""}, {"temperature", "Infinity"},
                                      {"top_k", "true"},        {"top_p", "0"},
                                      {"min_p", "2"},           {"stop", "\"\""},
                                      {"stop", "[\"a\", 1]"},   {"stop", "\"a\\u0000\""},
                                      {"stop", "{}"},           {"seed", "-1"}};
    char input[2048], *end = input;
    for (size_t i = 0; i < COUNT(members); i++)
        end += sprintf(end, "{\"text\": \"a\", \"%s\": %s}\n", members[i][0], members[i][1]);
    stpcpy(end, "{\"text\": \"a\"}");
    const command_result result = generate_lines(input);
    for (size_t i = 0; i < COUNT(members); i++)
        assert_contains(get_member_string(parse_output_line(result, i), "error"), members[i][0]);
    assert_command_fails(result, 1, "14 of 15 lines failed");
}

TEST(explicit_bos_is_not_duplicated_except_by_tokenize) {
#define LLAMA2                                                                                               \
    "-m", "random:layers=1,vocab=4096", "--tokenizer", "tests/fixtures/tokenizers/llama2", "--json", "-p",   \
        "<s> the cat"
    const cJSON *reference = get_tokens(run_prenorm("tokenize", LLAMA2));
    assert_int_equal(reference->child->valueint, reference->child->next->valueint);
    const int expected_count = cJSON_GetArraySize(reference) - 1;
    assert_int_equal(cJSON_GetArraySize(get_tokens(run_prenorm("score", LLAMA2))), expected_count);
    const cJSON *result = parse_output_json(run_prenorm("generate", LLAMA2, "-n", "1"));
    assert_int_equal(cJSON_GetArraySize(get_member(result, "prompt_tokens")), expected_count);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_tokens_are_argmax_of_logits),
        cmocka_unit_test(printed_seed_reproduces_text),
        cmocka_unit_test(plain_output_is_completion_and_newline),
        cmocka_unit_test(each_sampling_flag_takes_effect),
        cmocka_unit_test(sampling_filter_on_greedy_checkpoint_uses_temperature_0_8),
        cmocka_unit_test(text_ends_before_stop_string),
        cmocka_unit_test(prompt_file_drops_one_newline),
        cmocka_unit_test(end_of_context_is_reported),
        cmocka_unit_test(batched_line_matches_single_run),
        cmocka_unit_test(signal_ends_partial_text_with_newline),
        cmocka_unit_test(closed_pipe_terminates_silently),
        cmocka_unit_test(write_error_stops_generation),
        cmocka_unit_test(binary_file_is_read_unchanged),
        cmocka_unit_test(empty_output_is_explained),
        cmocka_unit_test(jsonl_settings_match_equivalent_flags),
        cmocka_unit_test(invalid_jsonl_setting_fails_only_its_line),
        cmocka_unit_test(explicit_bos_is_not_duplicated_except_by_tokenize),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
