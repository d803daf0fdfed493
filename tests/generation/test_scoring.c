// pn_score: windows and strides against float64, and batches against single texts.
#include "support/command.h"
#include "support/golden.h"

enum { VOCAB = 300, TEXT_COUNT = 40, MAX_LENGTH = 400 };

// A logit's error, and as much again from the sum over the vocabulary.
static const double tolerance = 2 * LOGIT_TOLERANCE;

static void assert_scores(const char *kernels, const pn_score_options *options, const cJSON *golden,
                          const cJSON *window) {
    const test_model opened = open_model(MODELS "gpt2", nullptr, kernels);
    size_t count;
    int32_t *tokens = get_golden_tokens(golden, "tokens", &count);
    pn_scoring text = {.tokens = tokens, .count = count, .logprobs = calloc(count - 1, sizeof(float))};
    assert_ok(pn_score(opened.context, options, &text, 1, &error));
    assert_logprobs(text.logprobs, count - 1, get_member(window, "logprobs"), tolerance);
    free(text.logprobs);
    free(tokens);
    close_model(opened);
}

TEST(each_token_is_scored_by_the_first_window_that_predicts_it) {
    cJSON *golden = load_golden("gpt2-scores");
    const cJSON *window;
    cJSON_ArrayForEach (window, get_member(golden, "windows")) {
        const pn_score_options options = {.context = (int)get_member_number(window, "context"),
                                          .stride = (int)get_member_number(window, "stride")};
        for (const char *const *kernels = get_kernel_paths(); *kernels; kernels++)
            assert_scores(*kernels, &options, golden, window);
    }
    cJSON_Delete(golden);
}

TEST(by_default_windows_fill_the_context_and_overlap_by_one_token) {
    cJSON *golden = load_golden("gpt2-scores");
    const cJSON *window = get_member(golden, "windows")->child;
    assert_int_equal(get_member_number(window, "context"), 160);
    assert_int_equal(get_member_number(window, "stride"), 159);
    assert_scores(nullptr, nullptr, golden, window);
    cJSON_Delete(golden);
}

TEST(a_text_may_end_anywhere_in_a_window) {
    cJSON *golden = load_golden("gpt2-scores");
    size_t count;
    int32_t *tokens = get_golden_tokens(golden, "tokens", &count);
    const test_model opened = open_model(MODELS "gpt2", nullptr, nullptr);
    const cJSON *window;
    cJSON_ArrayForEach (window, get_member(golden, "windows")) {
        const pn_score_options options = {.context = (int)get_member_number(window, "context"),
                                          .stride = (int)get_member_number(window, "stride")};
        cJSON *expected = cJSON_GetObjectItem(window, "logprobs");
        const size_t context = (size_t)options.context;
        for (size_t length = context + 3; length >= max_size(context - 1, 2); length--) {
            while ((size_t)cJSON_GetArraySize(expected) >= length)
                cJSON_DeleteItemFromArray(expected, cJSON_GetArraySize(expected) - 1);
            pn_scoring text = {
                .tokens = tokens, .count = length, .logprobs = calloc(length - 1, sizeof(float))};
            assert_ok(pn_score(opened.context, &options, &text, 1, &error));
            assert_logprobs(text.logprobs, length - 1, expected, tolerance);
            free(text.logprobs);
        }
    }
    close_model(opened);
    free(tokens);
    cJSON_Delete(golden);
}

static int32_t tokens[TEXT_COUNT][MAX_LENGTH];
static float batched_logprobs[TEXT_COUNT][MAX_LENGTH], single_logprobs[MAX_LENGTH];

// Mostly short texts, so that several share a pass, and some of several windows.
static void draw_texts(uint64_t seed, pn_scoring texts[TEXT_COUNT]) {
    for (size_t t = 0; t < TEXT_COUNT; t++) {
        const size_t count = 2 + draw_random_index(&seed, t % 5 ? 30 : MAX_LENGTH - 2);
        for (size_t i = 0; i < count; i++)
            tokens[t][i] = (int32_t)draw_random_index(&seed, VOCAB);
        texts[t] = (pn_scoring){.tokens = tokens[t], .count = count, .logprobs = batched_logprobs[t]};
    }
}

static void score_alone(pn_context *context, const pn_score_options *options, pn_scoring text) {
    text.logprobs = single_logprobs;
    assert_ok(pn_score(context, options, &text, 1, &error));
}

TEST(a_batch_is_bit_identical_to_single_texts_on_any_tuned_path_and_thread_count) {
    const char *const *paths = get_kernel_paths();
    if (!paths[1])
        skip(); // only OpenBLAS, which does not promise bit-identical results
    const test_model single = open_model(MODELS "gpt2", nullptr, paths[0]);
    const pn_score_options windows[] = {{}, {.context = 24, .stride = 24}, {.context = 50, .stride = 13}};
    for (const char *const *kernels = paths; kernels[1]; kernels++) {
        const test_model batched = open_model(MODELS "gpt2", nullptr, *kernels);
        for (size_t w = 0; w < COUNT(windows); w++) {
            pn_scoring texts[TEXT_COUNT];
            draw_texts(w, texts);
            pn_context *context;
            assert_ok(pn_context_open(batched.model, (int)w + 1, &context, &error));
            assert_ok(pn_score(context, &windows[w], texts, TEXT_COUNT, &error));
            pn_context_close(context);
            for (size_t t = 0; t < TEXT_COUNT; t++) {
                score_alone(single.context, &windows[w], texts[t]);
                assert_true(single_logprobs[0] < 0);
                assert_memory_equal(batched_logprobs[t], single_logprobs,
                                    (texts[t].count - 1) * sizeof(float));
            }
        }
        close_model(batched);
    }
    close_model(single);
}

TEST(a_text_with_an_unknown_id_fails_and_the_others_finish) {
    const test_model opened = open_model(MODELS "gpt2", nullptr, nullptr);
    pn_scoring texts[TEXT_COUNT];
    draw_texts(7, texts);
    tokens[3][texts[3].count - 1] = VOCAB; // only ever a target
    tokens[8][0] = -1;
    assert_fails(pn_score(opened.context, nullptr, texts, TEXT_COUNT, &error), PN_BAD_INPUT, "300");
    for (size_t t = 0; t < TEXT_COUNT; t++) {
        const bool is_invalid = t == 3 || t == 8;
        assert_int_equal(texts[t].error.status, is_invalid ? PN_BAD_INPUT : PN_OK);
        if (is_invalid)
            continue;
        score_alone(opened.context, nullptr, texts[t]);
        for (size_t i = 0; i + 1 < texts[t].count; i++)
            assert_close(batched_logprobs[t][i], single_logprobs[i], tolerance, 0);
    }
    close_model(opened);
}

TEST(invalid_windows_are_rejected) {
    const test_model opened = open_model(MODELS "gpt2", nullptr, nullptr);
    pn_scoring text = {.tokens = (const int32_t[]){1, 2, 3}, .count = 3, .logprobs = single_logprobs};
    const struct {
        pn_score_options options;
        const char *cause;
    } cases[] = {{{.context = 161}, "160"},
                 {{.context = 1}, "context"},
                 {{.context = -5}, "context"},
                 {{.stride = -1}, "stride"},
                 {{.context = 8, .stride = 9}, "stride"}};
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_fails(pn_score(opened.context, &cases[i].options, &text, 1, &error), PN_INVALID,
                     cases[i].cause);
    close_model(opened);
}

// The expected values are those of each window as a text of its own, which the tests above check.
TEST(every_window_of_a_text_that_starts_with_bos_has_bos) {
    const test_model llama = open_model(MODELS "llama", nullptr, nullptr);
    const int32_t bos = pn_model_describe(llama.model)->bos_token;
    pn_tokenizer *without_template = nullptr;
    assert_ok(pn_tokenizer_open(nullptr, &without_template, &error));
    const int32_t text[] = {bos, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23};
    for (int has_bos = 0; has_bos < 2; has_bos++) {
        const pn_score_options options = {.context = 6, .tokenizer = has_bos ? nullptr : without_template};
        assert_ok(pn_score(llama.context, &options, &(pn_scoring){text, COUNT(text), batched_logprobs[0]}, 1,
                           &error));
        for (size_t start = 0; start < COUNT(text); start += 5) {
            int32_t window[6];
            const size_t count = min_size(COUNT(window), COUNT(text) - start);
            memcpy(window, text + start, count * sizeof *text);
            window[0] = has_bos ? bos : window[0];
            score_alone(llama.context, nullptr, (pn_scoring){window, count});
            for (size_t i = 0; i + 1 < count; i++)
                assert_close(batched_logprobs[0][start + i], single_logprobs[i], tolerance, 0);
        }
    }
    pn_tokenizer_close(without_template);
    close_model(llama);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_token_is_scored_by_the_first_window_that_predicts_it),
        cmocka_unit_test(by_default_windows_fill_the_context_and_overlap_by_one_token),
        cmocka_unit_test(a_text_may_end_anywhere_in_a_window),
        cmocka_unit_test(a_batch_is_bit_identical_to_single_texts_on_any_tuned_path_and_thread_count),
        cmocka_unit_test(a_text_with_an_unknown_id_fails_and_the_others_finish),
        cmocka_unit_test(invalid_windows_are_rejected),
        cmocka_unit_test(every_window_of_a_text_that_starts_with_bos_has_bos),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
