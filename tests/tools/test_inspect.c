#include "support/command.h"

#define GPT2_FIXTURE "tests/fixtures/models/gpt2"

enum { WIDTH = 48, VOCAB = 300, CONTEXT = 160, LAYERS = 2 };

// Reads a tensor directly from the checkpoint.
static void read_row(const char *name, size_t row, float values[WIDTH]) {
    char *file = read_file(GPT2_FIXTURE "/model.safetensors", nullptr);
    uint64_t header_size = 0;
    memcpy(&header_size, file, 8);
    cJSON *header = cJSON_ParseWithLength(file + 8, header_size);
    const size_t offset = (size_t)get_member(get_member(header, name), "data_offsets")->child->valueint;
    memcpy(values, file + 8 + header_size + offset + row * WIDTH * sizeof(float), WIDTH * sizeof(float));
    cJSON_Delete(header);
    free(file);
}

static void compute_moments(const float values[WIDTH], double *mean, double *variance) {
    *mean = *variance = 0;
    for (int i = 0; i < WIDTH; i++)
        *mean += values[i] / (double)WIDTH;
    for (int i = 0; i < WIDTH; i++)
        *variance += pow(values[i] - *mean, 2) / WIDTH;
}

static double get_element(const cJSON *object, const char *key, int index) {
    return cJSON_GetNumberValue(cJSON_GetArrayItem(get_member(object, key), index));
}

TEST(parameters_and_statistics_match_checkpoint) {
    const cJSON *result = parse_output_json(run_prenorm("inspect", "-m", GPT2_FIXTURE, "--json"));
    assert_int_equal(get_member_number(result, "parameters"),
                     (VOCAB + CONTEXT + 2) * WIDTH + LAYERS * (12 * WIDTH * WIDTH + 13 * WIDTH));
    assert_int_equal(cJSON_GetArraySize(get_member(result, "norms")), 2 * LAYERS + 1);
    const cJSON *norm = cJSON_GetArrayItem(get_member(result, "norms"), 1);
    assert_string_equal(get_member_string(norm, "name"), "h.0.ln_2");
    const char *const tensors[][2] = {{"gamma", "transformer.h.0.ln_2.weight"},
                                      {"beta", "transformer.h.0.ln_2.bias"}};
    for (size_t i = 0; i < 2; i++) {
        float values[WIDTH];
        double mean = 0, variance = 0;
        read_row(tensors[i][1], 0, values);
        compute_moments(values, &mean, &variance);
        assert_close(get_member_number(get_member(norm, tensors[i][0]), "mean"), mean, 1e-6, 0);
        assert_close(get_member_number(get_member(norm, tensors[i][0]), "std"), sqrt(variance), 1e-6, 0);
    }
    assert_contains(run_prenorm("inspect", "-m", GPT2_FIXTURE).out, "\nh.1.ln_2 ");
    assert_contains(run_prenorm("inspect", "-m", (GPT2_FIXTURE ":beta=off"), "--json").out, "\"beta\":null");
}

TEST(norm_trace_matches_float64_reference) {
    const cJSON *result = parse_output_json(run_prenorm("inspect", "-m", (GPT2_FIXTURE ":eps=0.01"), "--norm",
                                                        "h.0.ln_1", "-p", "Norm it", "--json"));
    float gamma[WIDTH], beta[WIDTH], x[WIDTH], position[WIDTH];
    read_row("transformer.h.0.ln_1.weight", 0, gamma);
    read_row("transformer.h.0.ln_1.bias", 0, beta);
    size_t count = 0;
    const cJSON *row = nullptr;
    cJSON_ArrayForEach (row, get_member(result, "rows")) {
        read_row("transformer.wte.weight", (size_t)get_member_number(row, "token"), x);
        read_row("transformer.wpe.weight", count++, position);
        for (int i = 0; i < WIDTH; i++)
            x[i] += position[i];
        double mean = 0, variance = 0;
        compute_moments(x, &mean, &variance);
        assert_close(get_member_number(row, "mean"), mean, 1e-6, 0);
        assert_close(get_member_number(row, "variance"), variance, 0, 1e-5);
        for (int i = 0; i < 4; i++) {
            const double normalized = (x[i] - mean) / sqrt(variance + 0.01);
            assert_close(get_element(row, "normalized", i), normalized, 1e-5, 0);
            assert_close(get_element(row, "output", i), gamma[i] * normalized + beta[i], 1e-5, 0);
        }
    }
    assert_true(count > 2);
}

TEST(every_norm_of_every_wiring_can_be_traced) {
    const char *const models[] = {GPT2_FIXTURE,
                                  GPT2_FIXTURE ":wiring=post",
                                  GPT2_FIXTURE ":wiring=sandwich",
                                  GPT2_FIXTURE ":wiring=after",
                                  GPT2_FIXTURE ":wiring=parallel",
                                  GPT2_FIXTURE ":norm=rms"};
    for (size_t m = 0; m < COUNT(models); m++) {
        const cJSON *norm = nullptr;
        cJSON_ArrayForEach (
            norm, get_member(parse_output_json(run_prenorm("inspect", "-m", models[m], "--json")), "norms")) {
            const cJSON *result = parse_output_json(run_prenorm(
                "inspect", "-m", models[m], "--norm", get_member_string(norm, "name"), "-p", "xy", "--json"));
            const cJSON *row = get_member(result, "rows")->child;
            assert_true(get_member_number(row, "variance") > 0);
            assert_close(get_element(row, "normalized", 0), 0, sqrt(WIDTH), 0);
        }
    }
}

TEST(token_text_escapes_control_characters) {
    assert_contains(run_prenorm("inspect", "-m", GPT2_FIXTURE, "--norm", "ln_f", "-p", "\x1b").out,
                    "'\\x1b'\n");
}

TEST(unknown_norm_lists_valid_names) {
    assert_command_fails(run_prenorm("inspect", "-m", GPT2_FIXTURE, "--norm", "ln_9", "-p", "a"), 2,
                         "h.0.ln_1");
    assert_command_fails(run_prenorm("inspect", "-m", GPT2_FIXTURE, "-p", "a"), 2, "--norm");
    assert_command_fails(run_prenorm("inspect", "-m", GPT2_FIXTURE, "--norm", "ln_f", "-p", ""), 1, "empty");
}

TEST(dyt_trace_has_no_moments) {
    const char *model = GPT2_FIXTURE ":norm@0=dyt";
    const cJSON *result =
        parse_output_json(run_prenorm("inspect", "-m", model, "--norm", "h.0.ln_1", "-p", "a", "--json"));
    const cJSON *row = get_member(result, "rows")->child;
    float embedding[WIDTH], position[WIDTH];
    read_row("transformer.wte.weight", (size_t)get_member_number(row, "token"), embedding);
    read_row("transformer.wpe.weight", 0, position);
    assert_close(get_element(row, "normalized", 0), tanh(0.5 * (embedding[0] + position[0])), 1e-6, 0);
    assert_true(cJSON_IsNull(cJSON_GetObjectItem(row, "variance")));
}

TEST(tracing_a_qk_norm_is_rejected) {
    const char *model = GPT2_FIXTURE ":qk_norm=on";
    assert_command_fails(run_prenorm("inspect", "-m", model, "--norm", "layers.0.q_norm", "-p", "a"), 1,
                         "QK-norm");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parameters_and_statistics_match_checkpoint),
        cmocka_unit_test(norm_trace_matches_float64_reference),
        cmocka_unit_test(every_norm_of_every_wiring_can_be_traced),
        cmocka_unit_test(token_text_escapes_control_characters),
        cmocka_unit_test(unknown_norm_lists_valid_names),
        cmocka_unit_test(dyt_trace_has_no_moments),
        cmocka_unit_test(tracing_a_qk_norm_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
