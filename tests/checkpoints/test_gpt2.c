// Real GPT-2, DistilGPT2 and GPT-1 against transformers in float64, and GPT-2's published perplexity.
#include <stdlib.h>
#include <unistd.h>

#include "support/command.h"
#include "support/golden.h"

#define WIKITEXT "../shared/data/wikitext2-test.txt"
static const double tolerance = 2e-3;

static void skip_without_wikitext(void) {
    if (access(WIKITEXT, R_OK) != 0) {
        print_message("%s is absent\n", WIKITEXT);
        skip();
    }
}

// Scores the start of WikiText-2 as one window, on every kernel path, against the array `key`.
static void assert_first_window(const char *name, const char *changes, const char *key) {
    skip_without_wikitext();
    cJSON *golden = load_golden(name);
    const char *directory = get_member_string(
        parse_output_json(run_prenorm("pull", "--json", get_member_string(golden, "hub_id"))), "path");
    pn_tokenizer *tokenizer;
    assert_ok(pn_tokenizer_open(directory, &tokenizer, &error));
    size_t size, count;
    char *wikitext = read_file(WIKITEXT, &size);
    int32_t *tokens;
    assert_ok(pn_encode(tokenizer, wikitext, size, false, &tokens, &count, &error));
    const size_t scored_count = (size_t)cJSON_GetArraySize(get_member(golden, key));
    assert_true(count > scored_count);
    for (const char *const *kernels = get_kernel_paths(); *kernels; kernels++) {
        const test_model opened_model = open_model(directory, changes, *kernels);
        pn_scoring text = {
            .tokens = tokens, .count = scored_count + 1, .logprobs = calloc(scored_count, sizeof(float))};
        assert_ok(pn_score(opened_model.context, nullptr, &text, 1, &error));
        assert_logprobs(text.logprobs, scored_count, get_member(golden, key), tolerance);
        free(text.logprobs);
        close_model(opened_model);
    }
    pn_free(tokens);
    free(wikitext);
    pn_tokenizer_close(tokenizer);
    cJSON_Delete(golden);
}

static void assert_greedy_text(const char *name) {
    cJSON *golden = load_golden(name);
    char count[16];
    snprintf(count, sizeof count, "%d", cJSON_GetArraySize(get_member(golden, "greedy")));
    for (int disables_draft = 0; disables_draft < 2; disables_draft++) {
        const cJSON *result = parse_output_json(run_prenorm(
            "generate", "-m", get_member_string(golden, "hub_id"), "-p", get_member_string(golden, "prompt"),
            "-n", count, "--temp", "0", "--json", disables_draft ? "--no-draft" : nullptr));
        assert_true(cJSON_Compare(get_member(result, "tokens"), get_member(golden, "greedy"), true));
        assert_string_equal(get_member_string(result, "text"), get_member_string(golden, "text"));
    }
    cJSON_Delete(golden);
}

TEST(gpt2_scores_a_full_window_like_transformers) { assert_first_window("real-gpt2", nullptr, "logprobs"); }

TEST(distilgpt2_scores_a_full_window_like_transformers) {
    assert_first_window("real-distilgpt2", nullptr, "logprobs");
}

TEST(gpt1_scores_a_full_window_like_transformers) {
    assert_first_window("real-openai-gpt", nullptr, "logprobs");
}

TEST(gpt2_rewired_as_post_norm_scores_like_pytorch) {
    assert_first_window("real-gpt2", "wiring=post", "wiring=post");
}

TEST(gpt2_generates_the_greedy_text_of_transformers) { assert_greedy_text("real-gpt2"); }

TEST(distilgpt2_generates_the_greedy_text_of_transformers) { assert_greedy_text("real-distilgpt2"); }

TEST(gpt1_generates_the_greedy_text_of_transformers) { assert_greedy_text("real-openai-gpt"); }

// The expected value is from transformers in float64, on three windows that do not overlap.
TEST(gpt2_has_the_perplexity_of_transformers_on_the_start_of_wikitext2) {
    skip_without_wikitext();
    size_t size = 0;
    char *text = read_file(WIKITEXT, &size);
    assert_true(size >= 12000);
    text[12000] = '\0';
    const cJSON *result = parse_output_json(run_prenorm("score", "--stride", "1024", "-p", text, "--json"));
    free(text);
    assert_int_equal(get_member_number(result, "scored_tokens"), 2671);
    assert_close(get_member_number(result, "perplexity"), 26.320742, 0, 1e-5);
}

TEST(gpt2_has_its_published_perplexity_on_wikitext2) {
    if (getenv("SKIP_SLOW")) {
        print_message("SKIP_SLOW is set, and all of WikiText-2 takes minutes\n");
        skip();
    }
    skip_without_wikitext();
    const cJSON *result =
        parse_output_json(run_prenorm("score", "--stride", "1024", "-f", WIKITEXT, "--json"));
    assert_int_equal(cJSON_GetArraySize(get_member(result, "tokens")), 287644);
    assert_close(get_member_number(result, "perplexity"), 29.94, 0.05, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gpt2_scores_a_full_window_like_transformers),
        cmocka_unit_test(distilgpt2_scores_a_full_window_like_transformers),
        cmocka_unit_test(gpt1_scores_a_full_window_like_transformers),
        cmocka_unit_test(gpt2_rewired_as_post_norm_scores_like_pytorch),
        cmocka_unit_test(gpt2_generates_the_greedy_text_of_transformers),
        cmocka_unit_test(distilgpt2_generates_the_greedy_text_of_transformers),
        cmocka_unit_test(gpt1_generates_the_greedy_text_of_transformers),
        cmocka_unit_test(gpt2_has_the_perplexity_of_transformers_on_the_start_of_wikitext2),
        cmocka_unit_test(gpt2_has_its_published_perplexity_on_wikitext2),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
