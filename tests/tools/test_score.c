#include "support/command.h"
#include "support/golden.h"

#define GPT2_FIXTURE "tests/fixtures/models/gpt2"
#define TEXT "The norm keeps the stream in range.\n"

static double sum_nats(const cJSON *result) {
    double nats = 0;
    const cJSON *logprob = nullptr;
    cJSON_ArrayForEach (logprob, get_member(result, "logprobs"))
        nats -= cJSON_IsNull(logprob) ? 0 : logprob->valuedouble;
    return nats;
}

static double compute_log_softmax(const float *logits, size_t vocab_size, int token) {
    double sum = 0;
    for (size_t i = 0; i < vocab_size; i++)
        sum += exp((double)logits[i]);
    return logits[token] - log(sum);
}

TEST(logprobs_are_log_softmax_of_logits) {
    const cJSON *result = parse_output_json(run_prenorm("score", "-m", GPT2_FIXTURE, "-p", TEXT, "--json"));
    const cJSON *logprob = get_member(result, "logprobs")->child;
    pn_model *model = nullptr;
    pn_context *context = nullptr;
    assert_ok(pn_model_open(GPT2_FIXTURE, nullptr, &model, &error));
    assert_ok(pn_context_open(model, 1, &context, &error));
    int count = 0;
    for (const cJSON *token = get_member(result, "tokens")->child; token->next;
         token = token->next, count++) {
        float logits[300];
        assert_ok(pn_forward(context, &(int32_t){token->valueint}, 1, 1, logits, &error));
        assert_close(logprob->valuedouble, compute_log_softmax(logits, COUNT(logits), token->next->valueint),
                     1e-4, 0);
        logprob = logprob->next;
    }
    assert_null(logprob);
    assert_close(get_member_number(result, "perplexity"), exp(sum_nats(result) / count), 0, 1e-6);
    pn_context_close(context);
    pn_model_close(model);
}

TEST(unscored_tokens_are_null_and_excluded) {
    const cJSON *result =
        parse_output_json(run_prenorm("score", "-m", GPT2_FIXTURE, "--tokenizer", "random", "-p",
                                      "0123456789", "-c", "4", "--stride", "4", "--json"));
    for (int i = 0; i < 9; i++)
        assert_int_equal(cJSON_IsNull(cJSON_GetArrayItem(get_member(result, "logprobs"), i)), i % 4 == 3);
    assert_int_equal(get_member_number(result, "scored_tokens"), 7);
    assert_close(get_member_number(result, "perplexity"), exp(sum_nats(result) / 7), 0, 1e-6);
    assert_close(get_member_number(result, "bits_per_byte"), sum_nats(result) / log(2) / 7, 0, 1e-6);
}

TEST(bits_per_byte_excludes_first_token) {
    const cJSON *result = parse_output_json(
        run_prenorm("score", "-m", GPT2_FIXTURE, "-p", ("<|endoftext|>naïve " TEXT), "--json"));
    assert_close(get_member_number(result, "bits_per_byte"),
                 sum_nats(result) / log(2) / strlen("naïve " TEXT), 0, 1e-6);
}

TEST(plain_output_prints_summary) {
    const command_result plain = run_invocation(
        (invocation){.arguments = STRING_ARRAY("score", "-m", GPT2_FIXTURE, "-q"), .input = TEXT});
    const cJSON *result = parse_output_json(run_prenorm("score", "-m", GPT2_FIXTURE, "-p", TEXT, "--json"));
    assert_close(strtod(plain.out + strlen("perplexity"), nullptr), get_member_number(result, "perplexity"),
                 0, 1e-5);
    assert_string_equal(plain.err, "");
}

TEST(invalid_text_or_window_is_rejected) {
    assert_command_fails(run_prenorm("score", "-m", GPT2_FIXTURE, "-p", "a"), 1, "2 tokens");
    assert_command_fails(run_prenorm("score", "-m", GPT2_FIXTURE), 1, "standard input: ");
    assert_command_fails(run_prenorm("score", "-m", GPT2_FIXTURE, "-p", TEXT, "-c", "161"), 2, "160");
    assert_command_fails(run_prenorm("score", "-m", GPT2_FIXTURE, "-p", TEXT, "-c", "8", "--stride", "9"), 2,
                         "stride");
}

TEST(every_window_starts_with_bos) {
    const cJSON *result = parse_output_json(run_prenorm(
        "score", "-m", "random:layers=1,vocab=4096", "--tokenizer", "tests/fixtures/tokenizers/llama2",
        "--json", "-p", "the cat and the dog and the bird", "-c", "4"));
    const cJSON *tokens = get_member(result, "tokens");
    pn_model *model = nullptr;
    pn_context *context = nullptr;
    assert_ok(pn_model_open("random", &(pn_model_options){.changes = "layers=1,vocab=4096"}, &model, &error));
    assert_ok(pn_context_open(model, 1, &context, &error));
    static float logits[4096];
    assert_ok(pn_forward(context, &(int32_t){tokens->child->valueint}, 1, 1, logits, &error));
    assert_true(cJSON_GetArraySize(tokens) > 7);
    for (int start = 0; start + 1 < cJSON_GetArraySize(tokens); start += 3)
        assert_close(
            cJSON_GetArrayItem(get_member(result, "logprobs"), start)->valuedouble,
            compute_log_softmax(logits, COUNT(logits), cJSON_GetArrayItem(tokens, start + 1)->valueint), 1e-4,
            0);
    pn_context_close(context);
    pn_model_close(model);
}

TEST(continuation_and_top_logprobs_match_transformers) {
    cJSON *golden = load_golden("python");
    const cJSON *expected = get_member(golden, "score");
    const char *continuation = get_member_string(expected, "continuation");
    const cJSON *result = parse_output_json(
        run_prenorm("score", "-m", GPT2_FIXTURE, "-p", get_member_string(expected, "context"),
                    "--continuation", continuation, "--top-k", "3", "--json"));
    assert_true(cJSON_Compare(get_member(result, "tokens"), get_member(expected, "tokens"), true));
    const int first_row = (int)get_member_number(expected, "context_length") - 1;
    double sum = 0;
    for (int row = first_row; row < cJSON_GetArraySize(get_member(expected, "logprobs")); row++) {
        sum += cJSON_GetArrayItem(get_member(expected, "logprobs"), row)->valuedouble;
        const cJSON *top = cJSON_GetArrayItem(get_member(result, "top_logprobs"), row - first_row)->child;
        const cJSON *token = cJSON_GetArrayItem(get_member(expected, "top_tokens"), row)->child;
        const cJSON *logprob = cJSON_GetArrayItem(get_member(expected, "top_logprobs"), row)->child;
        for (; token; top = top->next, token = token->next, logprob = logprob->next) {
            assert_int_equal(get_member_number(top, "token"), token->valueint);
            assert_close(get_member_number(top, "logprob"), logprob->valuedouble, 1e-4, 0);
        }
    }
    assert_close(get_member_number(result, "logprob"), sum, 1e-3, 0);
    assert_close(sum_nats(result), -sum, 1e-3, 0);
    assert_close(get_member_number(result, "bits_per_byte"), -sum / M_LN2 / (double)strlen(continuation),
                 1e-3, 0);
    assert_true(cJSON_IsFalse(get_member(result, "is_greedy")));
    cJSON_Delete(golden);
}

TEST(lines_of_ids_may_have_a_continuation) {
    cJSON *golden = load_golden("gpt2");
    char *prompt = cJSON_PrintUnformatted(get_member(golden, "prompt"));
    char *greedy = cJSON_PrintUnformatted(get_member(golden, "greedy"));
    char input[1000];
    snprintf(input, sizeof input,
             "{\"tokens\": %s, \"continuation\": %s}\n{\"tokens\": [299, 5]}\n{\"tokens\": [], "
             "\"continuation\": [5]}\n"
             "{\"tokens\": [1], \"continuation\": []}\n{\"tokens\": [1], \"continuation\": [300]}\n",
             prompt, greedy);
    const command_result result = run_invocation(
        (invocation){.arguments = STRING_ARRAY("score", "-m", GPT2_FIXTURE, "--ids", "--jsonl", "-", "-q"),
                     .input = input});
    assert_command_fails(result, 1, "2 of 5 lines failed");
    assert_true(cJSON_IsTrue(get_member(parse_output_line(result, 0), "is_greedy")));
    assert_close(get_member_number(parse_output_line(result, 2), "logprob"),
                 -sum_nats(parse_output_line(result, 1)), 1e-4, 0);
    assert_contains(get_member_string(parse_output_line(result, 3), "error"), "has no tokens");
    assert_contains(get_member_string(parse_output_line(result, 4), "error"), "'300' is not a token id");
    assert_command_fails(run_prenorm("score", "-p", "a", "--continuation", "b", "-c", "8"), 2, "omit -c");
    assert_command_fails(run_prenorm("score", "-p", "a", "--top-k", "2"), 2, "add --json");
    cJSON_free(prompt);
    cJSON_free(greedy);
    cJSON_Delete(golden);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logprobs_are_log_softmax_of_logits),
        cmocka_unit_test(unscored_tokens_are_null_and_excluded),
        cmocka_unit_test(bits_per_byte_excludes_first_token),
        cmocka_unit_test(plain_output_prints_summary),
        cmocka_unit_test(invalid_text_or_window_is_rejected),
        cmocka_unit_test(every_window_starts_with_bos),
        cmocka_unit_test(continuation_and_top_logprobs_match_transformers),
        cmocka_unit_test(lines_of_ids_may_have_a_continuation),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
