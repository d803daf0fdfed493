// `compare` with per-layer overrides, and --sweep-layers.
#include "compare/statistics.h"
#include "tools/compare_helpers.h"

static const char text[] = "The norm follows the sum, and the stream is normalized again and again in each "
                           "layer, until the head reads it and the loss is measured.";

static double score_bits_per_byte(const char *name) {
    return get_member_number(
        parse_output_json(run_prenorm("score", "--json", "-m", name, "-c", "20", "-p", text)),
        "bits_per_byte");
}

TEST(each_layer_of_a_sweep_matches_score_with_that_override) {
    static const char *const names[] = {TINY_GPT2, TINY_GPT2 ":norm=rms"};
    const cJSON *result =
        run_compare_json(names[0], names[1], "--sweep-layers", "wiring=post,eps=0.5", "-c", "20", "-p", text);
    for (int i = 0; i < 2; i++) {
        const cJSON *model = get_element(result, "models", i);
        const double unmodified = score_bits_per_byte(names[i]);
        assert_close(get_member_number(model, "bits_per_byte"), unmodified, 0, 1e-6);
        assert_int_equal(cJSON_GetArraySize(get_member(model, "layers")), 2);
        for (int layer = 0; layer < 2; layer++) {
            char name[256];
            snprintf(name, sizeof name, "%s%cwiring@%d=post,eps@%d=0.5", names[i], i ? ',' : ':', layer,
                     layer);
            const double expected = score_bits_per_byte(name);
            const cJSON *actual = get_element(model, "layers", layer);
            const cJSON *difference = get_member(actual, "bits_per_byte_difference");
            assert_close(get_member_number(actual, "bits_per_byte"), expected, 0, 1e-6);
            assert_close(get_member_number(difference, "mean"), expected - unmodified, 1e-5, 0);
            assert_true(get_member_number(difference, "low") < get_member_number(difference, "high"));
        }
    }
}

TEST(a_sweep_charts_its_result_and_names_only_a_measurable_effect) {
    const char *path = join_path(create_temp_directory(), "chart.svg");
    // Without a final norm, only the last layer's norm keeps the logits small.
    const char *preset = SMALL_PRESET ",wiring=post,scale_embedding=on,norm@0=none";
    const char *output = run_prenorm("compare", preset, "--sweep-layers", "norm=none", "--svg", path).out;
    assert_contains(output, "most in layer 1");
    assert_null(strstr(output, "measurably"));
    char *chart = read_file(path, nullptr);
    assert_contains(chart, "Loss with norm=none in one layer");
    free(chart);
    assert_contains(run_prenorm("compare", SMALL_PRESET, "--sweep-layers", "wiring=pre").out,
                    "finite, measurable");
}

TEST(invalid_sweeps_are_rejected) {
    static const char *const cases[][2] = {{"norm", "expected KEY=VALUE"},
                                           {"norm@1=rms", "expected KEY=VALUE"},
                                           {"norm=rms,", "expected KEY=VALUE"},
                                           {"norm=batch", "batch"},
                                           {"width=8", "width"}};
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_command_fails(run_prenorm("compare", SMALL_PRESET, "--sweep-layers", cases[i][0]), 2,
                             cases[i][1]);
    assert_command_fails(run_prenorm("compare", (SMALL_PRESET ",kind=encoder"), "--sweep-layers", "norm=rms"),
                         2, "not a decoder");
    assert_command_fails(run_prenorm("compare", SMALL_PRESET, "--sweep-layers", "norm=rms", "-n", "3"), 2,
                         "remove --n-predict");
}

static double compute_rms(const float *row, size_t width) {
    return sqrt(compute_dot_product(row, row, width) / (double)width);
}

// Layer 0 is Post-Norm, layer 1 has no norm, and layer 2 is Pre-Norm with its own eps.
TEST(statistics_and_dumps_follow_each_layers_settings) {
    constexpr size_t WIDTH = 16;
    const char *directory = create_temp_directory();
    const char *name = "random:width=16,layers=3,norm=rms,wiring@0=post,norm@1=none,eps@2=0.25";
    const cJSON *result = run_compare_json(name, name, "-p", "ab", "--dump",
                                           join_path(directory, "model.safetensors"), "--dump-filter", "*");
    const cJSON *model = get_element(result, "models", 0);
    const tensor_file dump = read_tensors(directory);
    for (int layer = 0; layer < 3; layer++) {
        char hook[64];
        snprintf(hook, sizeof hook, "blocks.%d.hook_resid_post", layer);
        const cJSON *statistics = get_element(model, "layers", layer);
        assert_close(get_member_number(statistics, "residual_rms"),
                     compute_rms(get_tensor_values(&dump, hook) + WIDTH, WIDTH), 0, 1e-6);
        assert_int_equal(cJSON_GetArraySize(get_member(statistics, "update_ratios")), 2);
        assert_true(get_member_number(statistics, "gradient_norm") > 0);
        assert_string_equal(get_member_string(statistics, "wiring"), layer == 0 ? "post" : "pre");
        assert_string_equal(get_member_string(statistics, "norm"), layer == 1 ? "none" : "rms");
    }
    assert_close(get_member_number(get_element(model, "layers", 0), "residual_rms"), 1, 1e-4, 0);
    assert_null(cJSON_GetObjectItem(dump.header, "blocks.1.ln1.hook_scale"));
    const double input_rms = compute_rms(get_tensor_values(&dump, "blocks.2.hook_resid_pre"), WIDTH);
    assert_close(*get_tensor_values(&dump, "blocks.2.ln1.hook_scale"), sqrt(input_rms * input_rms + 0.25), 0,
                 1e-5);
    cJSON_Delete(dump.header);
    free(dump.data);
    const char *facts = run_prenorm("compare", name, "--csv").out;
    assert_contains(facts, "layer 0: Post-Norm, N(x + F(x)), RMSNorm; layer 1: no norm; layer 2: Pre-Norm");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_layer_of_a_sweep_matches_score_with_that_override),
        cmocka_unit_test(a_sweep_charts_its_result_and_names_only_a_measurable_effect),
        cmocka_unit_test(invalid_sweeps_are_rejected),
        cmocka_unit_test(statistics_and_dumps_follow_each_layers_settings),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
