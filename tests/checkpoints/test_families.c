// Real checkpoints of the families beyond GPT-2, against transformers in float64.
#include "support/command.h"
#include "support/golden.h"

enum { ROW_COUNT = 8 }; // of logits in a golden file, and the length of its continuation

static void assert_log_softmax(const float *logits, size_t vocab, const cJSON *golden, double tolerance) {
    double log_sums[ROW_COUNT];
    for (size_t row = 0; row < ROW_COUNT; row++) {
        log_sums[row] = -INFINITY;
        for (size_t i = row * vocab; i < (row + 1) * vocab; i++)
            log_sums[row] = fmax(log_sums[row], logits[i]) + log1p(exp(-fabs(log_sums[row] - logits[i])));
    }
    const cJSON *expected = get_member(golden, "logprobs")->child;
    for (size_t i = 0; i < ROW_COUNT * vocab;
         i += (size_t)get_member_number(golden, "step"), expected = expected->next)
        assert_close(logits[i] - log_sums[i / vocab], expected->valuedouble, tolerance, 0);
    assert_null(expected);
}

static void assert_logits(const char *directory, const cJSON *golden, double tolerance) {
    const char *text = get_member_string(golden, "text");
    pn_tokenizer *tokenizer;
    int32_t *tokens;
    size_t count;
    assert_ok(pn_tokenizer_open(directory, &tokenizer, &error));
    assert_ok(pn_encode(tokenizer, text, strlen(text), true, &tokens, &count, &error));
    const test_model opened_model = open_model(directory, nullptr, nullptr);
    const pn_model_info *info = pn_model_describe(opened_model.model);
    float *logits = calloc(ROW_COUNT * (size_t)info->vocab, sizeof *logits);
    if (info->kind == PN_ENCODER_DECODER) {
        assert_ok(pn_read_source(opened_model.context, tokens, count, &error));
        assert_ok(pn_forward(opened_model.context, &info->bos_token, 1, 0, nullptr, &error));
        pn_free(tokens);
        tokens = get_golden_tokens(golden, "greedy", &count);
    }
    assert_ok(pn_forward(opened_model.context, tokens, count, ROW_COUNT, logits, &error));
    assert_log_softmax(logits, (size_t)info->vocab, golden, tolerance);
    free(logits);
    free(tokens);
    close_model(opened_model);
    pn_tokenizer_close(tokenizer);
}

static void assert_matches_transformers(const char *name, double tolerance) {
    cJSON *golden = load_golden(name);
    const char *model = get_member_string(golden, "hub_id"), *text = get_member_string(golden, "text");
    if (cJSON_HasObjectItem(golden, "logprobs"))
        assert_logits(get_member_string(parse_output_json(run_prenorm("pull", "--json", model)), "path"),
                      golden, tolerance);
    if (cJSON_HasObjectItem(golden, "greedy")) {
        const cJSON *result = parse_output_json(run_prenorm("generate", "-m", model, "-p", text, "-n", "8",
                                                            "--temp", "0", "--ignore-eos", "--json"));
        assert_true(cJSON_Compare(get_member(result, "tokens"), get_member(golden, "greedy"), true));
    } else {
        const cJSON *value =
            get_member(parse_output_json(run_prenorm("embed", "-m", model, "-p", text, "--json")),
                       "embedding")
                ->child;
        for (const cJSON *expected = get_member(golden, "vector")->child; expected;
             expected = expected->next, value = value->next)
            assert_close(value->valuedouble, expected->valuedouble, 2e-5, 0);
        assert_null(value);
    }
    cJSON_Delete(golden);
}

TEST(smollm2_matches_transformers) { assert_matches_transformers("real-smollm2", 1e-3); }
// Pythia is sensitive to rounding: PyTorch itself is off by 5e-3 here in float32.
TEST(pythia_matches_transformers) { assert_matches_transformers("real-pythia", 1e-2); }
TEST(gpt_neo_matches_transformers_past_its_window) { assert_matches_transformers("real-gpt-neo", 1e-3); }
TEST(bert_matches_transformers) { assert_matches_transformers("real-bert", 1e-3); }
TEST(roberta_matches_transformers) { assert_matches_transformers("real-roberta", 1e-3); }
TEST(minilm_matches_transformers) { assert_matches_transformers("real-minilm", 1e-3); }
TEST(t5_matches_transformers_past_its_last_bucket) { assert_matches_transformers("real-t5", 1e-3); }
TEST(flan_t5_matches_transformers) { assert_matches_transformers("real-flan-t5", 1e-3); }

static const char *predict_masked_token(const char *model, const char *text) {
    return get_member_string(
        get_member(parse_output_json(run_prenorm("fill", "-m", model, "-p", text, "--json")), "candidates")
            ->child,
        "text");
}

TEST(bert_and_roberta_predict_paris_and_minilm_has_no_head) {
    assert_string_equal(predict_masked_token("bert-base-uncased", "The capital of France is [MASK]."),
                        "paris");
    assert_string_equal(predict_masked_token("roberta-base", "The capital of France is <mask>."), "Paris");
    assert_command_fails(
        run_prenorm("fill", "-m", "sentence-transformers/all-MiniLM-L6-v2", "-p", "a [MASK]"), 1,
        "no masked-LM head");
}

TEST(distilbert_matches_transformers) { assert_matches_transformers("real-distilbert", 1e-3); }
TEST(xlm_roberta_matches_transformers) { assert_matches_transformers("real-xlm-roberta", 1e-3); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(smollm2_matches_transformers),
        cmocka_unit_test(pythia_matches_transformers),
        cmocka_unit_test(gpt_neo_matches_transformers_past_its_window),
        cmocka_unit_test(bert_matches_transformers),
        cmocka_unit_test(roberta_matches_transformers),
        cmocka_unit_test(minilm_matches_transformers),
        cmocka_unit_test(t5_matches_transformers_past_its_last_bucket),
        cmocka_unit_test(flan_t5_matches_transformers),
        cmocka_unit_test(bert_and_roberta_predict_paris_and_minilm_has_no_head),
        cmocka_unit_test(distilbert_matches_transformers),
        cmocka_unit_test(xlm_roberta_matches_transformers),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
