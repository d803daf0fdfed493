// The functions that replace libm's in positions and soft-caps, against libm in float64.
#include "base/numbers.h"
#include "kernels/kernels.h"
#include "support/test.h"

TEST(exp_is_accurate_over_its_range) {
    uint64_t seed = 1;
    for (int i = 0; i < 10000; i++) {
        const double x = draw_random_float(&seed, -700, 700);
        assert_close(portable_exp(x), exp(x), 0, 1e-13);
    }
}

TEST(cos_and_sin_are_accurate_up_to_the_maximum_position) {
    uint64_t seed = 2;
    for (int i = 0; i < 10000; i++) {
        const double angle = draw_random_float(&seed, 0, i % 2 ? 7 : 0x1p24F);
        assert_close(portable_cos_sin(angle).cosine, cos(angle), 1e-8, 0);
        assert_close(portable_cos_sin(angle).sine, sin(angle), 1e-8, 0);
    }
}

TEST(a_soft_cap_is_accurate_at_every_size_and_length_and_keeps_a_nan) {
    enum { MAX_LENGTH = 140 };
    uint64_t seed = 3;
    const kernels *k;
    for (size_t variant = 0; (k = kernels_get_variant(variant)); variant++)
        for (size_t length = 1; length < MAX_LENGTH; length++) {
            float in[MAX_LENGTH], out[MAX_LENGTH];
            for (size_t i = 0; i < MAX_LENGTH; i++)
                out[i] = in[i] = draw_random_float(&seed, -1, 1) * expf(draw_random_float(&seed, -8, 12));
            out[0] = NAN;
            k->soft_cap(out, length, 0.25F, 50);
            assert_true(isnan(out[0]));
            for (size_t i = 1; i < MAX_LENGTH; i++)
                assert_close(out[i], i < length ? 50 * tanh(in[i] * 0.25 / 50) : in[i], 0, 1e-6);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exp_is_accurate_over_its_range),
        cmocka_unit_test(cos_and_sin_are_accurate_up_to_the_maximum_position),
        cmocka_unit_test(a_soft_cap_is_accurate_at_every_size_and_length_and_keeps_a_nan),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
