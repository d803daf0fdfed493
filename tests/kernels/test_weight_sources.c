// The kernels that supply the loader with weights, on every variant that this CPU runs.
#include "base/numbers.h"
#include "kernels/kernels.h"
#include "support/test.h"

static void check_gathered_block(const kernels *variant, const stored_block *in) {
    matrix_block block;
    memset(&block, 0xff, sizeof block);
    variant->gather_block(in, &block);
    for (size_t k = 0; k < BLOCK; k++)
        for (size_t i = 0; i < PANEL; i++) {
            const size_t index = in->is_transposed ? k * in->stride + i : i * in->stride + k;
            float expected = 0;
            if (k < in->input_count && i < in->output_count)
                variant->convert_to_f32(in->type, in->values + index * get_weight_bits(in->type) / 8,
                                        &expected, 1);
            assert_memory_equal(&block.weights[k][i], &expected, sizeof expected);
        }
}

TEST(gathered_block_is_input_major_and_zero_padded) {
    enum { STRIDE = 67 };
    uint64_t seed = 1;
    static char values[sizeof(float) * BLOCK * STRIDE];
    for (size_t i = 0; i < sizeof values; i++)
        values[i] = (char)draw_random_index(&seed, 256);
    for (size_t variant_index = 0; kernels_get_variant(variant_index); variant_index++)
        for (unsigned i = 0; i < 24; i++)
            check_gathered_block(
                kernels_get_variant(variant_index),
                &(stored_block){.type = (pn_type)(i / 8),
                                .values = values + 1,
                                .stride = STRIDE,
                                .input_count = BLOCK - (i & 1 ? draw_random_index(&seed, BLOCK) : 0),
                                .output_count = PANEL - (i & 2 ? draw_random_index(&seed, PANEL) : 0),
                                .is_transposed = i & 4});
}

// 48 coin flips and a 16-bit fraction, standardized: their variances are 12 and 1 / 12.
static double compute_normal(uint64_t bits) {
    return (__builtin_popcountll(bits >> 16) - 24 + ((double)(bits & 0xffff) - 32767.5) / 65536) /
           sqrt(12 + 1.0 / 12);
}

TEST(random_weights_follow_the_scalar_generator_at_every_length) {
    enum { MAX_LENGTH = 40 };
    for (size_t variant_index = 0; kernels_get_variant(variant_index); variant_index++)
        for (size_t length = 0; length < MAX_LENGTH; length++) {
            const uint64_t key = get_random_bits(0, length), first_index = key >> 20;
            const bool accumulates = length % 3 == 0;
            float values[MAX_LENGTH];
            for (size_t i = 0; i < MAX_LENGTH; i++)
                values[i] = 1;
            kernels_get_variant(variant_index)
                ->draw_normals(key, first_index, 2, accumulates, values, length);
            for (size_t i = 0; i < MAX_LENGTH; i++)
                assert_close(
                    values[i],
                    i < length ? accumulates + 2 * compute_normal(get_random_bits(key, first_index + i)) : 1,
                    2e-6, 0);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gathered_block_is_input_major_and_zero_padded),
        cmocka_unit_test(random_weights_follow_the_scalar_generator_at_every_length),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
