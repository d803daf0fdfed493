// The benchmarks run and give their documented results. No test asserts a speed.
#include "support/command.h"

#define TINY "random:layers=1,width=32,context=100"

TEST(bench_model_reports_a_speed_and_a_limit_per_supported_workload) {
    const cJSON *json = parse_output_json(
        run_prenorm("bench", "model", "-m", TINY, "-n", "4", "-r", "1", "-t", "1", "--json"));
    const char *const names[] = {
        "prefill", "score", "decode", "decode_drafted", "decode_greedy", "decode_unfiltered", "decode_batch"};
    const double token_counts[] = {100, 99, 4, 4, 4, 4, 64};
    const cJSON *results = get_member(json, "results");
    assert_int_equal(cJSON_GetArraySize(results), COUNT(names));
    assert_true(get_member_number(json, "threads") == 1);
    for (int i = 0; i < (int)COUNT(names); i++) {
        const cJSON *result = cJSON_GetArrayItem(results, i);
        assert_string_equal(get_member_string(result, "name"), names[i]);
        assert_true(get_member_number(result, "tokens_per_second") > 0);
        assert_true(get_member_number(result, "limit_tokens_per_second") > 0);
        assert_true(get_member_number(result, "tokens") == token_counts[i]);
    }
}

TEST(bench_model_takes_a_position_and_a_sequence_count) {
    const cJSON *results =
        get_member(parse_output_json(run_prenorm("bench", "model", "-m", TINY, "-n", "8", "-r", "1", "-t",
                                                 "1", "--json", "--only=decode_long", "--only=decode_batch",
                                                 "--position=66", "--sequences=3")),
                   "results");
    // 9 tokens follow a prompt of 62, and each has a key and a value of 32 floats.
    assert_true(get_member_number(cJSON_GetArrayItem(results, 0), "cache_bytes") == 66.5 * 2 * 32 * 4);
    assert_true(get_member_number(cJSON_GetArrayItem(results, 1), "tokens") == 3 * 8);
    assert_command_fails(run_prenorm("bench", "model", "-m", TINY, "--position=67"), 2, "context of 100");
    assert_command_fails(run_prenorm("bench", "model", "-m", TINY, "--random-weights", "-p", "a"), 2,
                         "needs a tokenizer");
}

TEST(bench_norm_sweeps_kinds_types_and_shapes) {
    const cJSON *results =
        get_member(parse_output_json(run_prenorm("bench", "norm", "--rows", "1,3", "--width", "50", "-r", "1",
                                                 "-t", "1", "--json")),
                   "results");
    assert_int_equal(cJSON_GetArraySize(results), 2 * 3 * 2);
    const cJSON *last = cJSON_GetArrayItem(results, 11);
    assert_string_equal(get_member_string(last, "kind"), "rms");
    assert_string_equal(get_member_string(last, "type"), "bf16");
    assert_true(get_member_number(last, "rows") == 3 && get_member_number(last, "width") == 50);
    assert_true(get_member_number(last, "fused_ns") > 0 && get_member_number(last, "unfused_ns") > 0 &&
                get_member_number(last, "stream_ns") > 0);
}

TEST(bench_limits_prints_a_table) {
    const command_result result = run_prenorm("bench", "limits", "-t", "1");
    assert_int_equal(result.status, 0);
    assert_contains(result.out, "read_bandwidth  GB/s");
}

TEST(oversized_shapes_are_rejected) {
    assert_command_fails(run_prenorm("bench", "norm", "--rows", "16000000", "--width", "16000000"), 1,
                         "GB of memory");
    assert_command_fails(run_prenorm("bench", "model", "-m", TINY, "--prompt-tokens", "101"), 1,
                         "context of 100");
    assert_command_fails(run_prenorm("bench", "model", "-m", "random:width=131072,layers=4096"), 1,
                         "GB of memory");
}

TEST(an_unavailable_gpu_is_an_error_not_a_fallback) {
    const char *const subcommands[] = {"limits", "norm", "model"};
    for (size_t i = 0; i < COUNT(subcommands); i++) {
        const invocation call = {STRING_ARRAY("bench", subcommands[i], "-m", TINY, "--device", "cuda"),
                                 .environment = STRING_ARRAY("CUDA_VISIBLE_DEVICES=")};
        assert_command_fails(run_invocation(call), 1, "CUDA");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bench_model_takes_a_position_and_a_sequence_count),
        cmocka_unit_test(bench_model_reports_a_speed_and_a_limit_per_supported_workload),
        cmocka_unit_test(bench_norm_sweeps_kinds_types_and_shapes),
        cmocka_unit_test(bench_limits_prints_a_table),
        cmocka_unit_test(oversized_shapes_are_rejected),
        cmocka_unit_test(an_unavailable_gpu_is_an_error_not_a_fallback),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
