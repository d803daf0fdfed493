// The KV cache kernels of every instruction set, against float64.
#include "kernels/kernels.h"
#include "support/test.h"

enum { CAPACITY = 160, LENGTH = 365, BEGIN = 224, MAX_HEAD_DIM = 71, STRIDE = 192 };

// Rounds to nearest, ties to even, to the significand of `type`. `x` is in its normal range.
static double round_to_type(pn_type type, float x) {
    const int bit_count = type == PN_F32 ? 24 : type == PN_F16 ? 11 : 8;
    int exponent = 0;
    const double fraction = frexp((double)x, &exponent);
    return ldexp(nearbyint(ldexp(fraction, bit_count)), exponent - bit_count);
}

static float keys[LENGTH + 1][MAX_HEAD_DIM], values[LENGTH + 1][MAX_HEAD_DIM];

// The positions wrap around the ring buffer once before BEGIN, and again inside the range.
static void check_kernels(const kernels *k, pn_type type, size_t head_dim, size_t row_count, uint64_t *seed) {
    static char key_bytes[CAPACITY * STRIDE * 4], value_bytes[CAPACITY * STRIDE * 4];
    memset(key_bytes, 0xff, sizeof key_bytes); // NaN in every type
    memset(value_bytes, 0xff, sizeof value_bytes);
    const kv_head cache = {type, CAPACITY, head_dim, key_bytes, value_bytes};
    for (size_t position = 0; position <= LENGTH; position++)
        k->store_key_value(&cache, position, keys[position], values[position]);
    float queries[TILE_ROWS][STRIDE] = {}, weights[TILE_ROWS][STRIDE] = {}, out[TILE_ROWS][STRIDE];
    for (size_t row = 0; row < row_count; row++) {
        for (size_t dim = 0; dim < head_dim; dim++)
            queries[row][dim] = draw_random_float(seed, -1, 1);
        for (size_t i = 0; i < LENGTH - BEGIN; i++)
            weights[row][i] = draw_random_float(seed, 0, 0.1F);
    }
    attention_tile tile = {&cache, row_count, BEGIN, LENGTH, 0, queries[0], out[0], STRIDE, STRIDE};
    k->compute_scores(&tile);
    for (size_t row = 0; row < row_count; row++)
        for (size_t position = BEGIN; position < LENGTH; position++) {
            double expected = 0;
            for (size_t dim = 0; dim < head_dim; dim++)
                expected += queries[row][dim] * round_to_type(type, keys[position][dim]);
            assert_close(out[row][position - BEGIN], expected, 1e-5, 0);
        }
    tile.in = weights[0];
    for (; tile.dim < head_dim; tile.dim += MAX_VALUE_DIMS) {
        tile.dim_count = min_size(MAX_VALUE_DIMS, head_dim - tile.dim);
        k->sum_values(&tile);
        for (size_t row = 0; row < row_count; row++)
            for (size_t dim = tile.dim; dim < tile.dim + tile.dim_count; dim++) {
                double expected = 0;
                for (size_t position = BEGIN; position < LENGTH; position++)
                    expected += weights[row][position - BEGIN] * round_to_type(type, values[position][dim]);
                assert_close(out[row][dim - tile.dim], expected, 1e-5, 0);
            }
    }
}

TEST(scores_and_value_sums_match_float64_of_the_rounded_cache) {
    uint64_t seed = 3;
    for (size_t position = 0; position <= LENGTH; position++)
        for (size_t dim = 0; dim < MAX_HEAD_DIM; dim++) {
            keys[position][dim] = draw_random_float(&seed, 0.01F, 1) * (dim % 3 ? 1.0F : -1.0F);
            values[position][dim] = draw_random_float(&seed, 0.01F, 1) * (position % 2 ? 1.0F : -1.0F);
        }
    const size_t head_dims[] = {1, MAX_HEAD_DIM, 8, 33, 64};
    for (size_t variant = 0; kernels_get_variant(variant); variant++)
        for (pn_type type = PN_F32; type <= PN_BF16; type++)
            for (size_t row_count = 1; row_count <= TILE_ROWS; row_count++)
                check_kernels(kernels_get_variant(variant), type, head_dims[row_count % COUNT(head_dims)],
                              row_count, &seed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scores_and_value_sums_match_float64_of_the_rounded_cache),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
