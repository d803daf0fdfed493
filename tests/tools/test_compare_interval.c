// The paired confidence interval of `compare`, and when it names a winner.
#include "compare/comparison.h"
#include "tools/compare_helpers.h"

static const char long_text[] =
    "The norm follows the sum, and the stream is normalized again and again in each layer. The sum follows "
    "the norm, and each layer adds to the stream. Then the head reads the stream, and the loss is measured.";

// Token losses are AR(1) noise on top of a large shared component, which only a paired interval cancels.
TEST(the_interval_covers_the_true_difference_95_percent_of_the_time) {
    constexpr int TRIAL_COUNT = 400;
    static const size_t block_counts[] = {7, 30};
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(block_counts); i++) {
        const size_t block_count = block_counts[i];
        int covered_count = 0;
        for (int trial = 0; trial < TRIAL_COUNT; trial++) {
            double a[30] = {}, b[30] = {}, noise = 0;
            for (size_t token = 0; token < block_count * block_count; token++) {
                const double shared = draw_random_float(&seed, 0, 100);
                noise = 0.5 * noise + draw_random_float(&seed, -1, 1);
                a[token / block_count] += shared + noise + 1 / (double)(block_count * block_count);
                b[token / block_count] += shared;
            }
            const confidence_interval interval = bootstrap_paired_difference(a, b, block_count);
            covered_count += interval.low <= 1 && 1 <= interval.high;
        }
        assert_close((double)covered_count / TRIAL_COUNT, 0.95, 0.03, 0);
    }
}

TEST(the_interval_needs_four_blocks_and_finite_values) {
    const double a[] = {1, 2, 4, INFINITY}, b[] = {0, 0, 0, 0};
    assert_close(bootstrap_paired_difference(a, b, 3).mean, 7, 0, 0);
    assert_true(isnan(bootstrap_paired_difference(a, b, 3).low));
    assert_false(interval_excludes_zero(bootstrap_paired_difference(a, b, 4)));
    assert_close(bootstrap_paired_difference(b, b, 4).high, 0, 0, 0);
}

static confidence_interval get_difference(const cJSON *result, int index) {
    const cJSON *difference = get_member(get_element(result, "models", index), "bits_per_byte_difference");
    return (confidence_interval){get_member_number(difference, "low"), get_member_number(difference, "mean"),
                                 get_member_number(difference, "high")};
}

// The first variant has large random logits, and so a far higher loss. The second differs only by noise.
TEST(a_winner_is_named_only_if_the_interval_excludes_zero) {
    static const char *const variants[] = {SMALL_PRESET ",scale_embedding=on,final_norm=off",
                                           SMALL_PRESET ",wiring=after"};
    for (size_t i = 0; i < COUNT(variants); i++) {
        const bool has_winner = i == 0;
        const cJSON *result = run_compare_json(SMALL_PRESET, variants[i], "-p", long_text, "-c", "40");
        const confidence_interval difference = get_difference(result, 1);
        assert_close(difference.mean,
                     get_member_number(get_element(result, "models", 1), "bits_per_byte") -
                         get_member_number(get_element(result, "models", 0), "bits_per_byte"),
                     1e-9, 0);
        assert_true(difference.low < difference.mean && difference.mean < difference.high);
        assert_close(get_difference(result, 0).high, 0, 0, 0);
        assert_int_equal(interval_excludes_zero(difference), has_winner);
        assert_int_equal(is_member_null(result, "winner"), !has_winner);
        if (has_winner)
            assert_string_equal(get_member_string(result, "winner"), SMALL_PRESET);
        const char *text = run_prenorm("compare", SMALL_PRESET, variants[i], "-p", long_text, "-c", "40").out;
        assert_int_equal(strstr(text, "Neither") == nullptr, has_winner);
    }
    assert_true(is_member_null(run_compare_json(SMALL_PRESET, variants[0], "-p", "too short"), "winner"));
}

// GPT-2's tokenizer needs far fewer tokens per byte for the text's first half than for its second.
TEST(blocks_of_different_tokenizers_cover_the_same_text) {
    char text[801] = "";
    for (size_t i = 0; i < 800; i++)
        text[i] = (char)(i < 400 ? " the"[i % 4] : '~');
    static comparison comparison = {.model_count = 2, .kind = KIND_INDEPENDENT_MODELS};
    pn_tokenizer *tokenizers[2];
    for (size_t i = 0; i < 2; i++) {
        compared_model *model = &comparison.models[i];
        assert_ok(pn_tokenizer_open(i ? TINY_GPT2 : nullptr, &tokenizers[i], &error));
        assert_ok(pn_encode(tokenizers[i], text, 800, false, &model->tokens, &model->token_count, &error));
        model->tokenizer = tokenizers[i];
    }
    assert_ok(comparison_assign_blocks(&comparison, &error));
    assert_true(comparison.models[1].token_count < 600);
    for (size_t i = 0; i < 2; i++) {
        const compared_model *model = &comparison.models[i];
        // The second half starts at 300 of the 700 bytes that are not whitespace.
        assert_int_equal(model->block_indices[model->token_count - 400], comparison.block_count * 300 / 701);
        pn_free(model->tokens);
        pn_tokenizer_close(tokenizers[i]);
    }
    arena_free(&comparison.memory);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_interval_covers_the_true_difference_95_percent_of_the_time),
        cmocka_unit_test(the_interval_needs_four_blocks_and_finite_values),
        cmocka_unit_test(a_winner_is_named_only_if_the_interval_excludes_zero),
        cmocka_unit_test(blocks_of_different_tokenizers_cover_the_same_text),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
