// The sampler, against the distribution that transformers' filters define.
#include "base/numbers.h"
#include "generation/sampler.h"
#include "support/test.h"

enum { VOCAB = 37, DRAWS = 20000 };

static const int32_t history_tokens[] = {3, 5, 3, 20};

// Sorts, as the definitions do.
static void compute_expected_distribution(const float *logits, pn_sampling s, double *p) {
    double scores[VOCAB];
    size_t order[VOCAB];
    for (size_t i = 0; i < VOCAB; i++) {
        const double penalty = i == 3 || i == 5 || i == 20 ? s.repeat_penalty : 1;
        scores[i] = (logits[i] < 0 ? logits[i] * penalty : logits[i] / penalty) / s.temperature;
        size_t rank = i;
        for (; rank > 0 && scores[order[rank - 1]] < scores[i]; rank--)
            order[rank] = order[rank - 1];
        order[rank] = i;
        p[i] = 0;
    }
    const size_t count = s.top_k ? min_size(s.top_k, VOCAB) : VOCAB;
    double total = 0, kept_mass = 0;
    for (size_t i = 0; i < count; i++)
        total += exp(scores[order[i]]);
    for (size_t i = 0;
         i < count && kept_mass / total < s.top_p && exp(scores[order[i]] - scores[order[0]]) >= s.min_p; i++)
        kept_mass += p[order[i]] = exp(scores[order[i]]);
    for (size_t i = 0; i < VOCAB; i++)
        p[i] /= kept_mass;
}

static int32_t draw_token(pn_sampling settings, const float *logits, uint64_t seed) {
    arena memory = {};
    sampler s;
    assert_ok(sampling_resolve(&settings, &error));
    sampler_init(&s, kernels_get_variant(0), VOCAB, &memory);
    const int32_t token =
        sampler_sample(&s, logits, (token_history){history_tokens, COUNT(history_tokens), seed, &settings})
            .token;
    arena_free(&memory);
    return token;
}

TEST(draws_follow_the_filtered_distribution) {
    const pn_sampling cases[] = {{1, 0, 1, 0, 1},       {0.8F, 10, 0.95F, 0, 1}, {2, 0, 0.6F, 0, 1},
                                 {1, 0, 1, 0.2F, 1},    {1.5F, 2, 1, 0, 1},      {1, 1000, 0.9F, 0.05F, 1.7F},
                                 {0.5F, 20, 1, 0, 0.7F}};
    uint64_t seed = 4;
    float logits[VOCAB];
    for (size_t i = 0; i < VOCAB; i++)
        logits[i] = draw_random_float(&seed, -2, 3);
    for (size_t c = 0; c < COUNT(cases); c++) {
        double p[VOCAB], counts[VOCAB] = {};
        compute_expected_distribution(logits, cases[c], p);
        for (uint64_t draw = 0; draw < DRAWS; draw++)
            counts[draw_token(cases[c], logits, draw)]++;
        for (size_t i = 0; i < VOCAB; i++) // a token that is filtered out is never drawn
            assert_close(counts[i], DRAWS * p[i], 4.5 * sqrt(DRAWS * p[i] * (1 - p[i])), 0);
    }
}

TEST(positions_draw_independently) {
    arena memory = {};
    sampler s;
    sampler_init(&s, kernels_get_variant(0), VOCAB, &memory);
    const pn_sampling settings = {.temperature = 1, .top_p = 1, .repeat_penalty = 1};
    const float flat[VOCAB] = {};
    double equal_count = 0;
    for (size_t position = 1; position <= DRAWS; position++)
        equal_count += sampler_sample(&s, flat, (token_history){nullptr, position, 7, &settings}).token ==
                       sampler_sample(&s, flat, (token_history){nullptr, position + 1, 7, &settings}).token;
    assert_close(equal_count, (double)DRAWS / VOCAB, 4.5 * sqrt((double)DRAWS / VOCAB), 0);
    arena_free(&memory);
}

TEST(ties_go_to_the_lowest_id) {
    float logits[VOCAB] = {};
    logits[30] = logits[11] = logits[17] = 1;
    assert_int_equal(draw_token((pn_sampling){}, logits, 0), 11);
    for (uint64_t seed = 0; seed < 100; seed++) {
        const int32_t token = draw_token((pn_sampling){.temperature = 1, .top_k = 2}, logits, seed);
        assert_true(token == 11 || token == 17);
        assert_int_equal(draw_token((pn_sampling){.temperature = 1, .top_p = 1e-6F}, logits, seed), 11);
    }
}

TEST(extreme_settings_pick_the_likeliest_token) {
    float logits[VOCAB] = {};
    logits[9] = 0.001F;
    const pn_sampling cases[] = {{.temperature = 1e-44F, .top_p = 0.9F},
                                 {.temperature = 1, .min_p = 1},
                                 {.temperature = 1e30F, .top_k = 1}};
    for (uint64_t i = 0; i < 30; i++)
        assert_int_equal(draw_token(cases[i % COUNT(cases)], logits, i), 9);
}

TEST(logits_that_are_not_finite_give_no_token) {
    const pn_sampling cases[] = {{}, {.temperature = 1}, {.temperature = 1, .top_k = 5}};
    for (size_t index = 0; index < VOCAB; index++) {
        float logits[VOCAB] = {};
        logits[index] = index % 2 ? NAN : INFINITY;
        for (size_t c = 0; c < COUNT(cases); c++)
            assert_int_equal(draw_token(cases[c], logits, 0), -1);
    }
}

TEST(the_portable_logarithm_matches_libm) {
    uint64_t seed = 5;
    for (int i = 0; i < 10000; i++) {
        const double x = ldexp(draw_random_float(&seed, 0.5F, 1),
                               i % 3 ? i % 3 - 1 : (int)draw_random_index(&seed, 600) - 300);
        assert_close(portable_log(x), log(x), 0, 5e-16);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_the_filtered_distribution),
        cmocka_unit_test(positions_draw_independently),
        cmocka_unit_test(ties_go_to_the_lowest_id),
        cmocka_unit_test(extreme_settings_pick_the_likeliest_token),
        cmocka_unit_test(logits_that_are_not_finite_give_no_token),
        cmocka_unit_test(the_portable_logarithm_matches_libm),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
