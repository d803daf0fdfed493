// pn_classify's batching and errors. tests/tools/test_classify.c compares its logits with transformers.
#include "support/golden.h"

enum { INPUT_COUNT = 150, MAX_LABEL_COUNT = 5, MAX_TOKEN_COUNT = 20, PIXEL_COUNT = 3 * 15 * 15 };

static void assert_batch_invariant(const char *directory) {
    static int32_t tokens[INPUT_COUNT][MAX_TOKEN_COUNT];
    static float pixels[INPUT_COUNT][PIXEL_COUNT], logits[INPUT_COUNT][MAX_LABEL_COUNT];
    static pn_classification inputs[INPUT_COUNT];
    const test_model model = open_model(directory, nullptr, nullptr);
    const pn_model_info *info = pn_model_describe(model.model);
    uint64_t seed = 1;
    for (size_t i = 0; i < INPUT_COUNT; i++) {
        for (size_t j = 0; j < MAX_TOKEN_COUNT; j++)
            tokens[i][j] = (int32_t)draw_random_index(&seed, (uint32_t)info->vocab);
        for (size_t j = 0; j < PIXEL_COUNT; j++)
            pixels[i][j] = draw_random_float(&seed, -1, 1);
        const uint32_t token_count = 1 + draw_random_index(&seed, MAX_TOKEN_COUNT);
        inputs[i] = info->image_size
                        ? (pn_classification){.pixels = pixels[i]}
                        : (pn_classification){tokens[i], token_count, draw_random_index(&seed, token_count)};
        inputs[i].logits = logits[i];
    }
    assert_ok(pn_classify(model.context, inputs, INPUT_COUNT, &error));
    for (size_t i = 0; i < INPUT_COUNT; i++) {
        float single_logits[MAX_LABEL_COUNT];
        inputs[i].logits = single_logits;
        assert_ok(pn_classify(model.context, &inputs[i], 1, &error));
        assert_memory_equal(single_logits, logits[i], (size_t)info->label_count * sizeof(float));
    }
    close_model(model);
}

TEST(text_logits_are_batch_invariant) { assert_batch_invariant(MODELS "bert-classifier"); }
TEST(image_logits_are_batch_invariant) { assert_batch_invariant(MODELS "vit"); }

TEST(invalid_input_fails_alone) {
    static const float pixels[PIXEL_COUNT], nan_pixels[PIXEL_COUNT] = {NAN};
    float logits[3][MAX_LABEL_COUNT];
    pn_classification inputs[] = {{(int32_t[]){0}, 1, .logits = logits[0]},
                                  {.pixels = nan_pixels, .logits = logits[1]},
                                  {.pixels = pixels, .logits = logits[2]}};
    const test_model vit = open_model(MODELS "vit", nullptr, nullptr);
    assert_fails(pn_classify(vit.context, inputs, COUNT(inputs), &error), PN_BAD_INPUT, "pixels is NULL");
    assert_int_equal(inputs[1].error.status, PN_NOT_FINITE);
    assert_int_equal(inputs[2].error.status, PN_OK);
    close_model(vit);
    const test_model bert = open_model(MODELS "bert-classifier", nullptr, nullptr);
    assert_fails(pn_classify(bert.context, inputs, COUNT(inputs), &error), PN_BAD_INPUT,
                 "pixels must be NULL");
    assert_int_equal(inputs[0].error.status, PN_OK);
    close_model(bert);
}

TEST(text_model_without_classifier_is_rejected) {
    const test_model model = open_model(MODELS "bert", nullptr, nullptr);
    assert_fails(pn_classify(model.context, nullptr, 0, &error), PN_UNSUPPORTED, "no classification head");
    close_model(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_logits_are_batch_invariant),
        cmocka_unit_test(image_logits_are_batch_invariant),
        cmocka_unit_test(invalid_input_fails_alone),
        cmocka_unit_test(text_model_without_classifier_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
