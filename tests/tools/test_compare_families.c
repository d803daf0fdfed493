// `compare` on encoders, on T5 and on the decoders that are not GPT-2.
#include "tools/compare_helpers.h"

#define BERT (MODELS "bert")
#define T5 (MODELS "t5")
#define TEXT "1 2 3 5 8 13 21 34 55"
#define BOS_TEMPLATE                                                                                         \
    "{\"type\":\"TemplateProcessing\",\"single\":[{\"SpecialToken\":{\"id\":\"60\",\"type_id\":0}},"         \
    "{\"Sequence\":{\"id\":\"A\",\"type_id\":0}}],"                                                          \
    "\"special_tokens\":{\"60\":{\"id\":\"60\",\"ids\":[60],\"tokens\":[\"60\"]}}}"
#define BERT_TEMPLATE "{\"type\":\"BertProcessing\",\"cls\":[\"60\",60],\"sep\":[\"61\",61]}"
#define run_with_template(template, ...)                                                                     \
    run_prenorm("compare", "--tokenizer", create_number_tokenizer(template), "-n", "3", __VA_ARGS__)
#define run_text(...) run_with_template("null", __VA_ARGS__)
#define run_numbers_json(...) parse_output_json(run_text("--json", __VA_ARGS__))

static constexpr size_t TOKEN_COUNT = 9;

static double compute_log_sum_exp(const float *logits) {
    double sum = 0;
    for (size_t i = 0; i < FIXTURE_VOCAB_SIZE; i++)
        sum += exp((double)logits[i]);
    return log(sum);
}

TEST(an_encoders_statistics_match_transformers) {
    constexpr int WIDTH = 24;
    constexpr int ROW_COUNT = 8;
    cJSON *golden = load_golden("bert");
    char text[256] = "";
    for (const cJSON *id = get_member(golden, "prompt")->child; id; id = id->next)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%d ", id->valueint);
    double expected_rms = 0;
    for (int row = 1; row < ROW_COUNT; row++) {
        double sum_of_squares = 0;
        for (int i = row * WIDTH; i < (row + 1) * WIDTH; i++)
            sum_of_squares += pow(get_element(golden, "hidden", i)->valuedouble, 2);
        expected_rms += sqrt(sum_of_squares / WIDTH) / (ROW_COUNT - 1);
    }
    const cJSON *model = get_element(run_numbers_json(BERT, "-p", text), "models", 0);
    assert_close(get_member_number(get_element(model, "layers", 1), "residual_rms"), expected_rms, 1e-4, 0);
    cJSON_Delete(golden);
}

TEST(gradient_norms_match_autograd) {
    static const char *const keys[][2] = {{"gradient_norm", "total"},
                                          {"attention_gradient_norm", "attention"},
                                          {"ffn_gradient_norm", "ffn"},
                                          {"ffn_output_gradient_norm", "ffn_output"}};
    cJSON *golden = load_golden("gradients");
    char text[512] = "", name[256];
    for (const cJSON *id = get_member(golden, "tokens")->child; id; id = id->next)
        snprintf(text + strlen(text), sizeof text - strlen(text), "%d ", id->valueint);
    snprintf(text + strlen(text), sizeof text - strlen(text), "1 2 3"); // beyond --gradient-tokens
    for (const cJSON *expected = get_member(golden, "cases")->child; expected; expected = expected->next) {
        snprintf(name, sizeof name, MODELS "%s:%s", get_member_string(expected, "model"),
                 get_member_string(expected, "changes"));
        const cJSON *model =
            get_element(run_numbers_json(name, name, "-p", text, "--gradient-tokens", "38"), "models", 1);
        for (int layer = 0; layer < cJSON_GetArraySize(get_member(expected, "layers")); layer++)
            for (size_t i = 0; i < COUNT(keys); i++)
                assert_close(get_member_number(get_element(model, "layers", layer), keys[i][0]),
                             get_member_number(get_element(expected, "layers", layer), keys[i][1]), 0, 1e-3);
    }
    cJSON_Delete(golden);
}

TEST(every_window_of_a_decoder_starts_with_one_bos) {
    static const int32_t windows[][6] = {{60, 1, 2, 3, 5, 8}, {60, 13, 21, 34, 55}};
    const test_model llama = open_model(MODELS "llama", nullptr, nullptr);
    double loss = 0;
    for (size_t window = 0; window < COUNT(windows); window++) {
        const size_t row_count = 5 - window;
        float logits[5][FIXTURE_VOCAB_SIZE];
        pn_truncate(llama.context, 0);
        assert_ok(pn_forward(llama.context, windows[window], row_count, row_count, logits[0], &error));
        for (size_t row = 0; row < row_count; row++)
            loss += compute_log_sum_exp(logits[row]) - logits[row][windows[window][row + 1]];
    }
    close_model(llama);
    static const char *const texts[] = {TEXT, "60 " TEXT};
    for (size_t i = 0; i < COUNT(texts); i++) {
        const cJSON *result = parse_output_json(
            run_with_template(BOS_TEMPLATE, "--json", (MODELS "llama"), "-c", "6", "-p", texts[i]));
        assert_close(get_member_number(get_element(result, "models", 0), "perplexity"),
                     exp(loss / TOKEN_COUNT), 0, 1e-5);
    }
}

TEST(every_window_of_an_encoder_has_the_template) {
    static const char *const expected[] = {"60", "1",  "2",  "3",  "5",  "61", "60",
                                           "8",  "13", "21", "34", "55", "61"};
    const cJSON *result = parse_output_json(
        run_with_template(BERT_TEMPLATE, "--json", BERT, "-c", "7", "-p", TEXT, "--lens-positions", "all"));
    const cJSON *model = get_element(result, "models", 0);
    assert_int_equal(cJSON_GetArraySize(get_member(model, "lens")), COUNT(expected));
    for (size_t i = 0; i < COUNT(expected); i++)
        assert_string_equal(get_member_string(get_element(model, "lens", (int)i), "text"), expected[i]);
    assert_command_fails(run_with_template(BERT_TEMPLATE, BERT, "-c", "3", "-p", TEXT), 2,
                         "needs at least 4");
}

// The logits for TEXT in windows of 4 and 5 tokens.
static void compute_windowed_logits(const char *directory, const char *changes,
                                    float (*logits)[FIXTURE_VOCAB_SIZE]) {
    static const int32_t tokens[] = {1, 2, 3, 5, 8, 13, 21, 34, 55},
                         decoder_tokens[] = {0, 1, 2, 3, 0, 8, 13, 21, 34};
    const test_model model = open_model(directory, changes, nullptr);
    const bool t5 = pn_model_describe(model.model)->kind == PN_ENCODER_DECODER;
    for (size_t first = 0, row_count = 4; first < TOKEN_COUNT; first += row_count++) {
        if (t5)
            assert_ok(pn_read_source(model.context, tokens + first, row_count, &error));
        assert_ok(pn_forward(model.context, (t5 ? decoder_tokens : tokens) + first, row_count, row_count,
                             logits[first], &error));
    }
    close_model(model);
}

TEST(kl_is_the_mean_over_every_position_of_every_window) {
    static const char *const cases[][2] = {{BERT, "wiring=pre"}, {T5, "wiring=post"}};
    for (size_t case_index = 0; case_index < COUNT(cases); case_index++) {
        float p[TOKEN_COUNT][FIXTURE_VOCAB_SIZE], q[TOKEN_COUNT][FIXTURE_VOCAB_SIZE];
        compute_windowed_logits(cases[case_index][0], nullptr, p);
        compute_windowed_logits(cases[case_index][0], cases[case_index][1], q);
        double kl = 0;
        for (size_t row = 0; row < TOKEN_COUNT; row++) {
            const double p_offset = compute_log_sum_exp(p[row]), q_offset = compute_log_sum_exp(q[row]);
            for (size_t i = 0; i < FIXTURE_VOCAB_SIZE; i++)
                kl += exp(p[row][i] - p_offset) * (p[row][i] - p_offset - q[row][i] + q_offset) / TOKEN_COUNT;
        }
        const cJSON *variant =
            get_element(run_numbers_json(cases[case_index][0], "-p", TEXT, "-c", "5"), "models", 1);
        assert_close(get_member_number(variant, "kl"), kl, 0, 1e-4);
    }
}

TEST(undefined_metrics_are_null_and_explained) {
    const cJSON *result = run_numbers_json((MODELS "llama"), BERT, T5, "-p", TEXT);
    const cJSON *bert = get_element(result, "models", 1), *t5 = get_element(result, "models", 2);
    static const char *const keys[] = {"perplexity",     "bits_per_byte",    "kl",
                                       "top1_agreement", "first_difference", "bits_per_byte_difference"};
    for (size_t i = 0; i < COUNT(keys); i++)
        assert_true(is_member_null(bert, keys[i]) && is_member_null(t5, keys[i]));
    assert_true(is_member_null(bert, "text") && !is_member_null(t5, "text"));
    for (int i = 0; i < 4; i++) {
        const cJSON *layer = get_element(t5, "layers", i);
        assert_true(get_member_number(layer, "residual_rms") > 0);
        assert_true(is_member_null(layer, "gradient_norm"));
        assert_int_equal(is_member_null(layer, "lens_kl"), i < 2);
        assert_int_equal(is_member_null(layer, "next_distance"), i % 2);
        assert_int_equal(cJSON_GetArraySize(get_member(layer, "update_ratios")), i < 2 ? 2 : 3);
    }
    assert_contains(run_text(BERT, T5, "-p", TEXT, "--csv").out, "teacher-forced");

    const cJSON *headless = get_element(
        run_numbers_json("random:width=16,layers=2,kind=encoder,head=none", "-p", TEXT), "models", 1);
    assert_true(is_member_null(headless, "kl") &&
                is_member_null(get_element(headless, "layers", 1), "lens_kl"));
    assert_true(get_member_number(get_element(headless, "layers", 1), "baseline_distance") > 0);
    assert_contains(get_element(headless, "notes", 0)->valuestring, "without a head");
}

TEST(other_decoders_match_score) {
    static const char *const names[] = {MODELS "gemma2", MODELS "bloom", MODELS "opt-post",
                                        MODELS "gpt_neox"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const cJSON *result = run_numbers_json(names[i], "-p", TEXT),
                    *baseline = get_element(result, "models", 0);
        const cJSON *score = parse_output_json(run_prenorm(
            "score", "--json", "--tokenizer", create_number_tokenizer("null"), "-m", names[i], "-p", TEXT));
        assert_close(get_member_number(baseline, "perplexity"), get_member_number(score, "perplexity"), 0,
                     1e-5);
        assert_true(get_member_number(get_element(result, "models", 1), "kl") > 0);
    }
}

TEST(a_depth_sweep_rejects_a_nonlinear_head) {
    static const char *const cases[][2] = {{"xiong2020:kind=encoder_decoder", "has kind=encoder_decoder"},
                                           {"xiong2020:kind=encoder,head=none", "has head=none"},
                                           {"xiong2020:kind=encoder,head=masked_lm", "has head=masked_lm"}};
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_command_fails(run_prenorm("compare", cases[i][0], "--depths", "2"), 2, cases[i][1]);
}

TEST(a_sweep_needs_memory_only_for_its_own_depths) {
    const command_result result =
        run_prenorm("compare", "random:width=512,layers=4096", "--depths", "1", "--seeds", "1");
    assert_int_equal(result.status, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_encoders_statistics_match_transformers),
        cmocka_unit_test(gradient_norms_match_autograd),
        cmocka_unit_test(every_window_of_a_decoder_starts_with_one_bos),
        cmocka_unit_test(every_window_of_an_encoder_has_the_template),
        cmocka_unit_test(kl_is_the_mean_over_every_position_of_every_window),
        cmocka_unit_test(undefined_metrics_are_null_and_explained),
        cmocka_unit_test(other_decoders_match_score),
        cmocka_unit_test(a_depth_sweep_rejects_a_nonlinear_head),
        cmocka_unit_test(a_sweep_needs_memory_only_for_its_own_depths),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
