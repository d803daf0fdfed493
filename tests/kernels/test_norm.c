// The fused add + norm, on every variant that this CPU runs, against float64.
#include "backend/cpu/norm.h"
#include "support/test.h"

enum { MAX_ROWS = 5 };

static size_t get_type_size(pn_type type) { return type == PN_F32 ? 4 : 2; }

static double round_to_type(pn_type type, double x) {
    if (type == PN_F32 || x == 0)
        return (float)x;
    const int exponent = ilogb(x);
    const double ulp =
        type == PN_BF16 ? ldexp(1, exponent - 7) : ldexp(1, (exponent < -14 ? -14 : exponent) - 10);
    return nearbyint((float)x / ulp) * ulp;
}

static void store_element(pn_type type, char *array, size_t i, double x) {
    const float value = (float)round_to_type(type, x);
    const float rebiased = fabsf(value) * 0x1p-112F;
    uint32_t bits = 0, magnitude = 0;
    memcpy(&bits, &value, 4);
    memcpy(&magnitude, &rebiased, 4);
    bits = type == PN_F32 ? bits : type == PN_BF16 ? bits >> 16 : (bits >> 16 & 0x8000) | magnitude >> 13;
    memcpy(array + i * get_type_size(type), &bits, get_type_size(type));
}

static double load_element(pn_type type, const char *array, size_t i) {
    float value = 0;
    kernels_get_variant(0)->convert_to_f32(type, array + i * get_type_size(type), &value, 1);
    return value;
}

// Checks one call's results. `x` and `update` are the inputs before the call.
static void check_against_float64(const pn_add_norm_options *o, const char *x, const char *update,
                                  double tolerance) {
    const double precision = o->type == PN_F32 ? 2e-7 : o->type == PN_F16 ? 0x1p-11 : 0x1p-8;
    double *sums = calloc(o->width, sizeof *sums);
    for (size_t first = 0; first < o->rows * o->width; first += o->width) {
        double mean = 0, variance = 0;
        for (size_t i = 0; i < o->width; i++) {
            sums[i] = round_to_type(o->type, o->alpha * load_element(o->type, x, first + i) +
                                                 (update ? load_element(o->type, update, first + i) : 0));
            mean += o->kind == PN_LAYER_NORM ? sums[i] : 0;
        }
        mean /= (double)o->width;
        for (size_t i = 0; i < o->width; i++)
            variance += pow(sums[i] - mean, 2) / (double)o->width;
        for (size_t i = 0; i < o->width; i++) {
            const double y = (sums[i] - mean) / sqrt(variance + o->eps) * (o->gamma ? o->gamma[i] : 1);
            assert_close(load_element(o->type, o->out, first + i), y + (o->beta ? o->beta[i] : 0), tolerance,
                         precision);
            if (o->sum)
                assert_true(load_element(o->type, o->sum, first + i) == sums[i]);
        }
    }
    free(sums);
}

// Random options, alignment and aliasing. Every method, tuned variant and kind of store is bit-identical.
static void check_width(size_t width, uint64_t seed) {
    arena memory = {};
    const pn_type type = (pn_type)draw_random_index(&seed, 3);
    const size_t rows = 1 + draw_random_index(&seed, MAX_ROWS), bytes = rows * width * get_type_size(type);
    const size_t offset = draw_random_index(&seed, 2) ? draw_random_index(&seed, 8) : 0;
    char *buffers[7]; // the original x and update, the four arguments, and the first result
    for (size_t i = 0; i < COUNT(buffers); i++)
        buffers[i] = (char *)arena_alloc(&memory, bytes + offset, 1) + offset;
    float *parameters = arena_alloc(&memory, 2 * width, sizeof(float));
    const float shift = draw_random_index(&seed, 2) ? 0 : 6;
    for (size_t i = 0; i < 2 * rows * width; i++)
        store_element(type, buffers[i % 2], i / 2, shift + draw_random_float(&seed, -3, 3));
    for (size_t i = 0; i < 2 * width; i++)
        parameters[i] = draw_random_float(&seed, -2, 2);
    const uint32_t aliasing = draw_random_index(&seed, 4);
    float moments[2 * MAX_ROWS];
    norm_kernel_args args = {.options = {.kind = (pn_norm_kind)draw_random_index(&seed, 2),
                                         .type = type,
                                         .rows = rows,
                                         .width = width,
                                         .x = buffers[2],
                                         .threads = 1,
                                         .eps = 1e-2F},
                             .stride = width,
                             .moments = moments};
    pn_add_norm_options *o = &args.options;
    o->update = draw_random_index(&seed, 4) ? buffers[3] : nullptr;
    o->alpha = draw_random_index(&seed, 2) ? 1 : 2;
    o->gamma = draw_random_index(&seed, 4) ? parameters : nullptr;
    o->beta = draw_random_index(&seed, 2) ? parameters + width : nullptr;
    o->sum = draw_random_index(&seed, 4) ? buffers[aliasing == 1 ? 2 : 4] : nullptr;
    o->out = buffers[aliasing == 2 ? 2 : aliasing == 1 ? 3 : 5];
    for (size_t variant_index = 0; kernels_get_variant(variant_index); variant_index++)
        for (int method_index = 0; method_index < 4; method_index++) {
            o->method = (pn_norm_method)(method_index % 3);
            args.is_streaming = method_index == 3;
            memcpy(buffers[2], buffers[0], bytes);
            memcpy(buffers[3], buffers[1], bytes);
            norm_rows(kernels_get_variant(variant_index), nullptr, &args, NORM_ALL);
            if (method_index == 0 && (variant_index == 0 || !kernels_get_variant(variant_index + 1)))
                memcpy(buffers[6], o->out, bytes);
            assert_memory_equal(o->out, buffers[6], bytes);
            if (method_index % 3 == 0)
                check_against_float64(o, buffers[0], o->update ? buffers[1] : nullptr, 3e-5);
        }
    arena_free(&memory);
}

TEST(methods_are_bit_identical_and_match_float64_at_every_tail_length) {
    for (size_t width = 1; width <= 200; width++)
        for (uint64_t seed = 0; seed < (width % 16 ? 3 : 24); seed++)
            check_width(width, width * 100 + seed);
}

TEST(wide_rows_match_float64) {
    const size_t widths[] = {512, 768, 1024, 1056, 12288, 16400, 65536, 70001};
    for (size_t i = 0; i < COUNT(widths); i++)
        check_width(widths[i], i);
}

static void check_row(pn_type type, const double *values, size_t width, float eps, double tolerance) {
    char x[4 * 800], out[4 * 800];
    for (size_t i = 0; i < width; i++)
        store_element(type, x, i, values[i]);
    const norm_kernel_args args = {
        .options = {.type = type, .rows = 1, .width = width, .x = x, .alpha = 1, .eps = eps, .out = out}};
    for (size_t variant_index = 0; kernels_get_variant(variant_index); variant_index++) {
        kernels_get_variant(variant_index)->add_norm(&args, NORM_ALL, 0, 1);
        check_against_float64(&args.options, x, nullptr, tolerance);
    }
}

TEST(constant_row_normalizes_to_exactly_zero) {
    const double constants[] = {1234, 1234.567, -0.1, 0};
    double row[800];
    for (size_t c = 0; c < COUNT(constants); c++)
        for (size_t width = 255; width < 800; width += width % 2 ? 1 : 259) {
            for (size_t i = 0; i < width; i++)
                row[i] = constants[c];
            for (pn_type type = PN_F32; type <= PN_BF16; type++)
                check_row(type, row, width, 1e-12F, 0);
        }
}

TEST(small_variance_is_accurate_with_large_mean) {
    check_row(PN_F32, (const double[]){40000, 40001, 40002, 40003}, 4, 1e-5F, 1e-7);
}

TEST(massive_activations_leave_the_other_channels_accurate) {
    uint64_t seed = 1;
    double row[768];
    for (size_t i = 0; i < COUNT(row); i++)
        row[i] = draw_random_float(&seed, -2, 2);
    row[138] = 790;
    row[378] = 65;
    row[447] = 2980;
    for (pn_type type = PN_F32; type <= PN_BF16; type++)
        check_row(type, row, COUNT(row), 1e-5F, 1e-7);
}

TEST(eps_below_half_precision_range_is_applied) {
    uint64_t seed = 2;
    double row[100];
    for (int power = -12; power <= -4; power++) {
        for (size_t i = 0; i < COUNT(row); i++)
            row[i] = draw_random_float(&seed, -2, 2) * pow(10, power / 2.0);
        check_row(PN_F16, row, COUNT(row), powf(10, (float)power), 1e-6);
        check_row(PN_BF16, row, COUNT(row), powf(10, (float)power), 1e-6);
    }
}

// With gamma = 0, each output is its beta, rounded.
TEST(bf16_output_rounds_ties_to_even_and_keeps_nan) {
    static const struct {
        uint32_t bits;
        uint16_t expected; // 0 for any NaN
    } cases[] = {{0x3f808000, 0x3f80}, {0x3f818000, 0x3f82}, {0x3f808001, 0x3f81}, {0x3f817fff, 0x3f81},
                 {0xbf808000, 0xbf80}, {0xbf818000, 0xbf82}, {0x3fffffff, 0x4000}, {0x7f7f8000, 0x7f80},
                 {0xff7fffff, 0xff80}, {0x7f800000, 0x7f80}, {0x7fffffff, 0},      {0xffffffff, 0},
                 {0x7f800001, 0}};
    enum { WIDTH = 77 };
    const float gamma[WIDTH] = {};
    float beta[WIDTH];
    uint16_t x[WIDTH] = {}, out[WIDTH];
    for (size_t i = 0; i < WIDTH; i++)
        memcpy(&beta[i], &cases[i % COUNT(cases)].bits, sizeof beta[i]);
    const norm_kernel_args args = {.options = {.type = PN_BF16,
                                               .rows = 1,
                                               .width = WIDTH,
                                               .x = x,
                                               .alpha = 1,
                                               .gamma = gamma,
                                               .beta = beta,
                                               .eps = 1,
                                               .out = out}};
    for (size_t variant_index = 0; kernels_get_variant(variant_index); variant_index++) {
        kernels_get_variant(variant_index)->add_norm(&args, NORM_ALL, 0, 1);
        for (size_t i = 0; i < WIDTH; i++)
            assert_int_equal(isnan(load_element(PN_BF16, (const char *)out, i)) ? 0 : out[i],
                             cases[i % COUNT(cases)].expected);
    }
}

TEST(bf16_sum_keeps_nan_and_infinity) {
    enum { WIDTH = 35 };
    const uint32_t nan_bits = 0x7fffffff;
    uint16_t x[WIDTH], sum[WIDTH], out[WIDTH];
    for (size_t i = 0; i < WIDTH; i++)
        x[i] = (const uint16_t[]){0x7fff, 0xffff, 0x7f81, 0x7f80, 0xff7f}[i % 5];
    norm_kernel_args args = {
        .options = {.type = PN_BF16, .rows = 1, .width = WIDTH, .x = x, .sum = sum, .out = out}};
    float alphas[2] = {2};
    memcpy(&alphas[1], &nan_bits, sizeof nan_bits);
    for (size_t variant_index = 0; kernels_get_variant(variant_index); variant_index++)
        for (size_t a = 0; a < COUNT(alphas); a++) {
            args.options.alpha = alphas[a];
            kernels_get_variant(variant_index)->add_norm(&args, NORM_ALL, 0, 1);
            for (size_t i = 0; i < WIDTH; i++) {
                const double expected = alphas[a] * (float)load_element(PN_BF16, (const char *)x, i);
                const double actual = load_element(PN_BF16, (const char *)sum, i);
                assert_true(isnan(expected) ? isnan(actual) : actual == expected);
                assert_true(isnan(load_element(PN_BF16, (const char *)out, i)));
            }
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(methods_are_bit_identical_and_match_float64_at_every_tail_length),
        cmocka_unit_test(wide_rows_match_float64),
        cmocka_unit_test(constant_row_normalizes_to_exactly_zero),
        cmocka_unit_test(small_variance_is_accurate_with_large_mean),
        cmocka_unit_test(massive_activations_leave_the_other_channels_accurate),
        cmocka_unit_test(eps_below_half_precision_range_is_applied),
        cmocka_unit_test(bf16_output_rounds_ties_to_even_and_keeps_nan),
        cmocka_unit_test(bf16_sum_keeps_nan_and_infinity),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
