// Results of Xiong et al. 2020 and Liu et al. 2020, on the preset with the former's conditions.
#include "api/handles.h"
#include "compare/trial.h"
#include "support/test.h"

enum { PRE, POST, WIRING_COUNT };
enum { SEED_COUNT = 24, DEPTH_COUNT = 2 };
static const int depths[DEPTH_COUNT] = {6, 48};

static double means[WIRING_COUNT][DEPTH_COUNT][TRIAL_METRIC_COUNT];

static int run_trials(void **) {
    for (int wiring = 0; wiring < WIRING_COUNT; wiring++)
        for (int depth = 0; depth < DEPTH_COUNT; depth++)
            for (int seed = 0; seed < SEED_COUNT; seed++) {
                trial_result result;
                assert_ok(run_trial("xiong2020", wiring == PRE ? "wiring=pre" : "wiring=post", depths[depth],
                                    seed, &result, &error));
                for (int i = 0; i < TRIAL_METRIC_COUNT; i++)
                    means[wiring][depth][i] += result.values[i] / SEED_COUNT;
            }
    return 0;
}

static double get_growth(int wiring, trial_metric metric) {
    return means[wiring][DEPTH_COUNT - 1][metric] / means[wiring][0][metric];
}

static double get_log_log_slope(int wiring, trial_metric metric) {
    return log(get_growth(wiring, metric)) / log((double)depths[DEPTH_COUNT - 1] / depths[0]);
}

TEST(lemma_2_post_norm_sums_have_a_mean_square_of_three_halves) {
    for (int depth = 0; depth < DEPTH_COUNT; depth++) {
        assert_close(means[POST][depth][SUM_MEAN_SQUARE], 1.5, 0.15, 0);
        assert_close(means[POST][depth][STREAM_MEAN_SQUARE], 1, 1e-4, 0);
    }
}

TEST(lemma_2_the_pre_norm_stream_grows_linearly) {
    for (int depth = 0; depth < DEPTH_COUNT; depth++) {
        assert_true(means[PRE][depth][STREAM_MEAN_SQUARE] >= 1 + 0.5 * depths[depth]);
        assert_true(means[PRE][depth][STREAM_MEAN_SQUARE] <= 1 + 1.5 * depths[depth]);
    }
}

TEST(theorem_1_only_pre_norm_shrinks_the_last_gradient_with_depth) {
    assert_close(get_log_log_slope(POST, LAST_GRADIENT_NORM), 0, 0.15, 0);
    assert_close(get_log_log_slope(PRE, LAST_GRADIENT_NORM), -0.5, 0.15, 0);
}

TEST(sensitivity_grows_faster_under_post_norm) {
    assert_true(get_growth(POST, SENSITIVITY) > 5);
    assert_true(get_growth(PRE, SENSITIVITY) > 1 && get_growth(PRE, SENSITIVITY) < 3);
}

enum { VOCAB_SIZE = 11, WIDTH = 10, FFN_WIDTH = 6, LAYER_COUNT = 2, SEED = 5 };

static double compute_trial_loss(pn_context *context) {
    int32_t tokens[TRIAL_TOKEN_COUNT];
    float logits[TRIAL_TOKEN_COUNT][VOCAB_SIZE];
    for (size_t i = 0; i < TRIAL_TOKEN_COUNT; i++)
        tokens[i] = (int32_t)i % VOCAB_SIZE;
    pn_truncate(context, 0);
    assert_ok(pn_forward(context, tokens, TRIAL_TOKEN_COUNT, TRIAL_TOKEN_COUNT, logits[0], &error));
    double loss = 0;
    for (size_t row = 0; row < TRIAL_TOKEN_COUNT; row++) {
        double sum = 0;
        for (size_t i = 0; i < VOCAB_SIZE; i++)
            sum += exp((double)logits[row][i]);
        loss += log(sum) - logits[row][trial_get_target(SEED, row, VOCAB_SIZE)];
    }
    return loss / TRIAL_TOKEN_COUNT;
}

static double compute_finite_difference_gradient(const char *overrides) {
    pn_model *model = nullptr;
    pn_context *context = nullptr;
    assert_ok(pn_model_open("random", &(pn_model_options){.changes = overrides}, &model, &error));
    assert_ok(pn_context_open(model, 1, &context, &error));
    float *panel =
        (float *)model->model.shared->weights.layers[LAYER_COUNT - 1].ffn_down.panels; // [FFN][PANEL]
    const float step = 1.0F / 256;
    double sum_of_squares = 0;
    for (size_t i = 0; i < (size_t)FFN_WIDTH * WIDTH; i++) {
        float *weight = &panel[i / WIDTH * PANEL + i % WIDTH];
        const float original = *weight;
        *weight = original + step;
        const double upper_loss = compute_trial_loss(context);
        *weight = original - step;
        sum_of_squares += pow((upper_loss - compute_trial_loss(context)) / (2 * step), 2);
        *weight = original;
    }
    pn_context_close(context);
    pn_model_close(model);
    return sqrt(sum_of_squares);
}

TEST(the_gradient_matches_finite_differences_under_every_wiring) {
    static const char *const cases[] = {"pre",
                                        "post",
                                        "parallel",
                                        "sandwich",
                                        "after",
                                        "deepnorm",
                                        "pre,norm=rms",
                                        "post,final_norm=on",
                                        "pre,final_norm=off",
                                        "sandwich,eps=0.5",
                                        "pre,logit_cap=2",
                                        "pre,scale_output=on",
                                        "pre,embedding_width=8"};
    for (size_t i = 0; i < COUNT(cases); i++) {
        char overrides[128];
        snprintf(overrides, sizeof overrides, "vocab=%d,width=%d,ffn=%d,layers=%d,seed=%d,wiring=%s",
                 VOCAB_SIZE, WIDTH, FFN_WIDTH, LAYER_COUNT, SEED, cases[i]);
        trial_result result;
        assert_ok(run_trial("random", overrides, LAYER_COUNT, SEED, &result, &error));
        assert_close(result.values[LAST_GRADIENT_NORM], compute_finite_difference_gradient(overrides), 0,
                     1e-3);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lemma_2_post_norm_sums_have_a_mean_square_of_three_halves),
        cmocka_unit_test(lemma_2_the_pre_norm_stream_grows_linearly),
        cmocka_unit_test(theorem_1_only_pre_norm_shrinks_the_last_gradient_with_depth),
        cmocka_unit_test(sensitivity_grows_faster_under_post_norm),
        cmocka_unit_test(the_gradient_matches_finite_differences_under_every_wiring),
    };
    return cmocka_run_group_tests(tests, run_trials, nullptr);
}
