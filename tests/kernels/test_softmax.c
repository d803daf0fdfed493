// Softmax and the scans over logits, on every variant that this CPU runs, against float64.
#include "kernels/kernels.h"
#include "support/test.h"

enum { MAX_LENGTH = 200 };

// Allocated with the exact size, so that ASan detects any overrun.
static float *create_random_row(size_t length, float range) {
    uint64_t seed = length;
    float *x = malloc(length * sizeof *x);
    for (size_t i = 0; i < length; i++)
        x[i] = draw_random_float(&seed, -range, range) - 2 * range;
    return x;
}

TEST(softmax_matches_float64_and_tuned_variants_are_bit_identical) {
    for (size_t length = 1; length <= MAX_LENGTH; length++) {
        const float range = length % 2 ? 4 : 100;
        float *x = create_random_row(length, range);
        double max = -INFINITY, sum = 0, unscaled_sum = 0;
        for (size_t i = 0; i < length; i++)
            max = fmax(max, x[i]);
        for (size_t i = 0; i < length; i++) {
            sum += exp((x[i] - max) / 2);
            unscaled_sum += exp(x[i] - max);
        }
        float expected[MAX_LENGTH];
        const kernels *k = nullptr;
        for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++) {
            const exp_sum e = k->sum_exponentials(x, length);
            assert_true(e.max == max);
            assert_close(e.sum, unscaled_sum, 0, 5e-7);
            float *y = create_random_row(length, range);
            k->softmax(y, length, 0.5F);
            for (size_t i = 0; i < length; i++)
                assert_close(y[i], exp((x[i] - max) / 2) / sum, 2e-38, range > 4 ? 1e-5 : 1e-6);
            if (variant_index == 0)
                memcpy(expected, y, length * sizeof *y);
            if (kernels_get_variant(variant_index + 1))
                assert_memory_equal(y, expected, length * sizeof *y);
            free(y);
        }
        free(x);
    }
}

TEST(find_above_detects_larger_value_or_nan_at_every_index) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (size_t index = 0; index < MAX_LENGTH; index++) {
            float *x = create_random_row(MAX_LENGTH, 1);
            x[index] = 0;
            assert_int_equal(k->find_above(x, 0, MAX_LENGTH, 0), MAX_LENGTH);
            assert_int_equal(k->find_above(x, index / 2, MAX_LENGTH, -0.5F), index);
            x[index] = NAN;
            assert_int_equal(k->find_above(x, 0, MAX_LENGTH, 0), index);
            assert_true(isnan(k->sum_exponentials(x, MAX_LENGTH).sum));
            free(x);
        }
}

TEST(kernels_select_accepts_only_supported_names) {
    const kernels *k = nullptr;
    assert_ok(kernels_select("blas", &k, &error));
    assert_string_equal(k->name, "blas");
    assert_fails(kernels_select("sse", &k, &error), PN_INVALID, "avx512, avx2, neon or blas");
    const bool is_arm = strcmp(kernels_get_variant(0)->name, "neon") == 0;
    assert_fails(kernels_select(is_arm ? "avx2" : "neon", &k, &error), PN_UNSUPPORTED, "does not support");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(softmax_matches_float64_and_tuned_variants_are_bit_identical),
        cmocka_unit_test(find_above_detects_larger_value_or_nan_at_every_index),
        cmocka_unit_test(kernels_select_accepts_only_supported_names),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
