// GEMM and weight packing, on every variant that this CPU runs, against float64.
#include "kernels/kernels.h"
#include "support/test.h"

typedef struct {
    packed_matrix matrix;
    float *weights;  // [outputs][inputs], before packing
    float *unpacked; // the same after packing and unpacking
    float *in;
    char *quantized; // `in` as the last run_gemm rounded it
    size_t row_count;
    bool has_fma;
    panel_part part; // FIRST_HALF means both halves in turn
    arena memory;
} gemm_problem;

static gemm_problem create_problem(const kernels *k, pn_type type, size_t row_count, size_t input_count,
                                   size_t output_count) {
    uint64_t seed = row_count * 1000003 + input_count * 1009 + output_count;
    gemm_problem p = {.matrix = {.type = type, .input_count = input_count, .output_count = output_count},
                      .row_count = row_count,
                      .has_fma = strcmp(k->name, "blas") != 0};
    packed_matrix *m = &p.matrix;
    if (type != PN_F32 && input_count % 2) {
        m->outlier_count = 1;
        m->outlier_channels[0] = (uint32_t)(input_count / 2);
    }
    m->panels = arena_alloc(&p.memory, get_matrix_bytes(m), 1);
    float *bias = arena_alloc(&p.memory, round_up(output_count, PANEL), sizeof(float));
    p.weights = arena_alloc(&p.memory, input_count * output_count, sizeof(float));
    p.unpacked = arena_alloc(&p.memory, input_count * output_count, sizeof(float));
    p.in = arena_alloc(&p.memory, row_count * get_row_stride(input_count), sizeof(float));
    for (size_t i = 0; i < input_count * output_count; i++)
        p.weights[i] = draw_random_float(&seed, -1, 1);
    // The padding is not zero either. With 15 fractional bits, the Hadamard transform is exact in float32.
    for (size_t i = 0; i < row_count * get_row_stride(input_count); i++)
        p.in[i] = roundf(draw_random_float(&seed, -1, 1) * 0x1p15F) * 0x1p-15F;
    for (size_t i = 0; i < output_count; i++)
        bias[i] = draw_random_float(&seed, -1, 1);
    m->bias = bias;
    for (size_t panel = 0; panel < get_panel_count(m); panel++)
        for (size_t index = 0; index < get_block_count(m); index++) {
            matrix_block block = {};
            for (size_t o = panel * PANEL; o < min_size(output_count, (panel + 1) * PANEL); o++)
                for (size_t i = index * BLOCK; i < min_size(input_count, (index + 1) * BLOCK); i++)
                    block.weights[i % BLOCK][o % PANEL] = p.weights[o * input_count + i];
            k->pack_block(m, panel, index, &block);
        }
    for (size_t o = 0; o < output_count; o++)
        k->unpack_output(m, o, p.unpacked + o * input_count);
    return p;
}

// Calls gemm_panel for `rows_per_call` rows at a time. Outputs are initialized to 3.
static float *run_gemm(const kernels *k, gemm_problem *p, gemm_args args, size_t rows_per_call) {
    const packed_matrix *m = args.weights = &p->matrix;
    args.out_stride = get_row_stride(m->output_count);
    args.out = arena_alloc(&p->memory, p->row_count * args.out_stride, sizeof(float));
    for (size_t i = 0; i < p->row_count * args.out_stride; i++)
        args.out[i] = 3;
    args.in = p->in;
    args.in_stride = get_row_stride(m->input_count) * sizeof(float);
    if (args.compute_type != PN_F32) {
        args.in_stride = get_quantized_stride(m, args.compute_type);
        p->quantized = arena_alloc(&p->memory, p->row_count, args.in_stride);
        for (size_t r = 0; r < p->row_count; r++)
            k->quantize_row(m, args.compute_type, p->in + r * get_row_stride(m->input_count),
                            p->quantized + r * args.in_stride);
        args.in = p->quantized;
    }
    args.panel_distance = get_panel_count(m) / count_part_panels(p->part);
    for (size_t panel = 0; panel < args.panel_distance; panel++)
        for (size_t first = 0; first < p->row_count; first += rows_per_call) {
            const size_t end = min_size(first + rows_per_call, p->row_count);
            k->gemm_panel(&args, panel, p->part, first, end);
            if (p->part == FIRST_HALF)
                k->gemm_panel(&args, panel, SECOND_HALF, first, end);
        }
    return args.out;
}

// Without a fused multiply-add, the product is rounded to float32 first, which can make it a tie.
static double round_to_int8(const gemm_problem *p, double x, float max_magnitude) {
    const double scaled = x * (127 / max_magnitude);
    return nearbyint(p->has_fma ? scaled : (float)scaled) * max_magnitude / 127;
}

// The scale of the block from input `first` on, by the bounds in packed_matrix.h.
static double compute_q8_scale(const packed_matrix *m, const float *x, size_t first) {
    double max_magnitude = 0;
    double squared_norms[4] = {};
    for (size_t k = 0; k < BLOCK; k += 2) {
        double pair[2];
        for (size_t j = 0; j < 2; j++)
            pair[j] = first + k + j >= m->input_count ||
                              (m->outlier_count && first + k + j == m->outlier_channels[0])
                          ? 0
                          : x[first + k + j];
        max_magnitude =
            fmax(fmax(max_magnitude, fabs(pair[0] + pair[1])), fmax(fabs(pair[0]), fabs(pair[1])));
        squared_norms[k / HALF_BLOCK * 2 + k / 2 % 2] += pair[0] * pair[0] + pair[1] * pair[1];
    }
    double scale = max_magnitude / 127;
    for (size_t group = 0; group < COUNT(squared_norms); group++)
        scale = fmax(scale, sqrt(squared_norms[group]) / (MAX_ACTIVATION_NORM - 2.25));
    return scale;
}

// Input `i` rounded to `compute_type`, by that format's definition.
static double get_rounded_input(const gemm_problem *p, pn_type compute_type, size_t row, size_t i) {
    const packed_matrix *m = &p->matrix;
    const float *x = p->in + row * get_row_stride(m->input_count);
    if (compute_type == PN_F32 || x[i] == 0 || (m->outlier_count && i == m->outlier_channels[0]))
        return x[i];
    if (compute_type == PN_BF16) {
        const double ulp = ldexp(1, ilogbf(x[i]) - 7);
        return nearbyint(x[i] / ulp) * ulp;
    }
    // Rounding the scale to float32 can change a level, so the stored ones are checked and then used.
    const char *quantized_row = p->quantized + row * get_quantized_stride(m, PN_Q8);
    const quantized_block *block =
        (const quantized_block *)(quantized_row + m->outlier_count * sizeof(float)) + i / BLOCK;
    if (i % BLOCK == 0)
        assert_close(block->scale, compute_q8_scale(m, x, i), 0, 1e-6);
    assert_close(block->values[i % BLOCK], x[i] / block->scale, 0.5001, 0);
    return (double)block->values[i % BLOCK] * block->scale;
}

// Multiplies by the Sylvester matrix, whose entry (i, j) is (-1)^popcount(i & j) / sqrt(BLOCK).
static void apply_hadamard(double values[BLOCK]) {
    double products[BLOCK] = {};
    for (unsigned i = 0; i < BLOCK; i++)
        for (unsigned j = 0; j < BLOCK; j++)
            products[i] += (__builtin_parity(i & j) ? -values[j] : values[j]) / sqrt(BLOCK);
    memcpy(values, products, sizeof products);
}

// Adds one block's products, with its inputs rounded to int8 in the rotated basis.
static void add_rotated_block(const gemm_problem *p, size_t row, size_t block_index, double *sums) {
    const packed_matrix *m = &p->matrix;
    const float *x = p->in + row * get_row_stride(m->input_count);
    double inputs[BLOCK] = {};
    for (size_t i = block_index * BLOCK; i < min_size(m->input_count, (block_index + 1) * BLOCK); i++)
        inputs[i % BLOCK] = m->outlier_count && i == m->outlier_channels[0] ? 0 : x[i];
    apply_hadamard(inputs);
    float max_magnitude = 0;
    for (size_t k = 0; k < BLOCK; k++)
        max_magnitude = fmaxf(max_magnitude, (float)fabs(inputs[k]));
    for (size_t k = 0; max_magnitude > 0 && k < BLOCK; k++)
        inputs[k] = round_to_int8(p, inputs[k], max_magnitude);
    apply_hadamard(inputs);
    // Rounding leaves inputs and weights nonzero in the padding and the outlier channel, so read all BLOCK.
    for (size_t o = 0; o < m->output_count; o++) {
        const packed_matrix block = {m->type, BLOCK, PANEL, .panels = get_block(m, o / PANEL, block_index)};
        float weights[BLOCK];
        kernels_get_variant(0)->unpack_output(&block, o % PANEL, weights);
        for (size_t k = 0; k < BLOCK; k++)
            sums[o] += inputs[k] * weights[k];
    }
}

static void compute_expected_row(const gemm_problem *p, pn_type compute_type, size_t row, double *sums) {
    const packed_matrix *m = &p->matrix;
    for (size_t o = 0; o < m->output_count; o++)
        sums[o] = m->bias[o];
    const bool has_rotated_inputs = is_rotated(m) && compute_type == PN_Q8;
    for (size_t block_index = 0; has_rotated_inputs && block_index < get_block_count(m); block_index++)
        add_rotated_block(p, row, block_index, sums);
    for (size_t i = 0; i < m->input_count; i++) {
        if (has_rotated_inputs && (!m->outlier_count || i != m->outlier_channels[0]))
            continue;
        const double x = get_rounded_input(p, compute_type, row, i);
        for (size_t o = 0; o < m->output_count; o++)
            sums[o] += x * p->unpacked[o * m->input_count + i];
    }
}

static void assert_gemm_matches_float64(const kernels *k, gemm_problem *p, pn_type compute_type) {
    const size_t output_count = p->matrix.output_count;
    const float *out = run_gemm(k, p, (gemm_args){.compute_type = compute_type}, p->row_count);
    for (size_t row = 0; row < p->row_count; row++) {
        double sums[2 * PANEL + 1] = {};
        compute_expected_row(p, compute_type, row, sums);
        for (size_t o = 0; o < output_count; o++)
            assert_close(out[row * get_row_stride(output_count) + o], sums[o], 1e-5, 1e-6);
    }
}

static const pn_type type_pairs[][2] = {
    {PN_F32, PN_F32}, {PN_F16, PN_F32}, {PN_BF16, PN_F32}, {PN_BF16, PN_BF16}, {PN_Q8, PN_F32},
    {PN_Q8, PN_Q8},   {PN_Q4, PN_F32},  {PN_Q4, PN_Q8},    {TYPE_Q5, PN_F32},  {TYPE_Q5, PN_Q8}};

TEST(gemm_matches_float64_at_every_tail_length) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (size_t pair = 0; pair < COUNT(type_pairs); pair++)
            for (size_t n = 1; n <= 2 * BLOCK + 2; n++) {
                const size_t output_count = 1 + n % (2 * PANEL + 1);
                gemm_problem p =
                    create_problem(k, type_pairs[pair][0], 1 + n % (2 * TILE_ROWS + 1), n, output_count);
                assert_gemm_matches_float64(k, &p, type_pairs[pair][1]);
                arena_free(&p.memory);
            }
}

TEST(tuned_variants_are_bit_identical_for_any_row_partition) {
    if (!kernels_get_variant(1))
        skip();
    for (size_t pair = 0; pair < COUNT(type_pairs); pair++) {
        const gemm_args args = {.compute_type = type_pairs[pair][1], .act = (activation)(pair % 5)};
        gemm_problem first = create_problem(kernels_get_variant(0), type_pairs[pair][0], 29, 201, 70);
        const float *expected = run_gemm(kernels_get_variant(0), &first, args, 1);
        // The rounding of the bf16 dot product differs between CPUs.
        for (size_t variant_index = 0;
             kernels_get_variant(variant_index + 1) && (args.compute_type != PN_BF16 || !variant_index);
             variant_index++) {
            gemm_problem p =
                create_problem(kernels_get_variant(variant_index), type_pairs[pair][0], 29, 201, 70);
            for (size_t rows_per_call = 2; rows_per_call <= 29; rows_per_call++)
                assert_memory_equal(run_gemm(kernels_get_variant(variant_index), &p, args, rows_per_call),
                                    expected, 29 * get_row_stride(70) * sizeof(float));
            arena_free(&p.memory);
        }
        arena_free(&first.memory);
    }
}

// OUTPUT_ADD shows an output that is written twice.
TEST(halves_and_groups_of_panels_are_bit_identical_to_whole_panels) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (size_t pair = 0; pair < COUNT(type_pairs); pair++)
            for (size_t row_count = 1; row_count <= TILE_ROWS / 2; row_count++) {
                const gemm_args args = {.compute_type = type_pairs[pair][1], .mode = OUTPUT_ADD};
                gemm_problem p = create_problem(k, type_pairs[pair][0], row_count, 201, 380);
                const float *expected = run_gemm(k, &p, args, row_count);
                const size_t byte_count = row_count * get_row_stride(380) * sizeof(float);
                const size_t max_panel_count =
                    k->get_max_tile_panels(p.matrix.type, args.compute_type, row_count);
                for (p.part = TWO_PANELS;
                     p.part <= FOUR_PANELS && count_part_panels(p.part) <= max_panel_count; p.part++)
                    assert_memory_equal(run_gemm(k, &p, args, row_count), expected, byte_count);
                p.part = FIRST_HALF;
                if (row_count <= MAX_HALF_PANEL_ROWS)
                    assert_memory_equal(run_gemm(k, &p, args, row_count), expected, byte_count);
                arena_free(&p.memory);
            }
}

// One row reads its panel in one pass. The others take several chunks of every type, and two groups of rows.
TEST(chunks_and_row_groups_are_bit_identical_to_one_pass) {
    if (!kernels_get_variant(1))
        skip();
    const size_t shapes[][2] = {{7, 1099}, {13, 1099}, {25, 8003}, {259, 131}}; // rows, inputs
    for (size_t variant_index = 0; kernels_get_variant(variant_index + 1); variant_index++)
        for (size_t i = 0; i < COUNT(type_pairs) * COUNT(shapes); i++) {
            const kernels *k = kernels_get_variant(variant_index);
            const size_t *shape = shapes[i % COUNT(shapes)];
            const pn_type *types = type_pairs[i / COUNT(shapes)];
            const gemm_args args = {.compute_type = types[1], .mode = OUTPUT_ADD};
            gemm_problem p = create_problem(k, types[0], shape[0], shape[1], 3);
            assert_memory_equal(run_gemm(k, &p, args, p.row_count), run_gemm(k, &p, args, 1),
                                p.row_count * get_row_stride(3) * sizeof(float));
            arena_free(&p.memory);
        }
}

// Sums in 16 bits are largest where the inputs are parallel to the weights. Row and output n have their first
// n + 1 values equal, and with the smallest magnitude q8's scale is subnormal in f16.
TEST(q8_sums_do_not_overflow_for_parallel_inputs) {
    const float magnitudes[] = {1, -1, 0x1.7p-19F};
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (size_t i = 0; i < COUNT(magnitudes); i++) {
            gemm_problem p = create_problem(k, PN_Q8, PANEL, BLOCK, PANEL);
            matrix_block block;
            for (size_t n = 0; n < PANEL; n++)
                for (size_t input = 0; input < BLOCK; input++) {
                    block.weights[input][n] = input <= n           ? magnitudes[i]
                                              : input == BLOCK - 1 ? -magnitudes[i]
                                                                   : 0;
                    p.in[n * get_row_stride(BLOCK) + input] = input <= n ? 1 / magnitudes[i] : 0;
                }
            k->pack_block(&p.matrix, 0, 0, &block);
            for (size_t o = 0; o < PANEL; o++)
                k->unpack_output(&p.matrix, o, p.unpacked + o * BLOCK);
            assert_gemm_matches_float64(k, &p, PN_Q8);
            arena_free(&p.memory);
        }
}

// Level 0 of q4 and q5 is the largest weight, and an input that rotates to a constant has only level 127.
TEST(q4_and_q5_sums_do_not_overflow_at_the_extreme_levels) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (int i = 0; i < 4; i++) {
            // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): TYPE_Q5 is not in the public enum
            gemm_problem p = create_problem(k, i / 2 ? TYPE_Q5 : PN_Q4, 2 * (size_t)TILE_ROWS, BLOCK, PANEL);
            const size_t scale_bytes = PANEL * sizeof(uint16_t);
            memset(p.matrix.panels + scale_bytes, i % 2 ? 0xff : 0,
                   get_matrix_bytes(&p.matrix) - scale_bytes);
            memset(p.in, 0, p.row_count * get_row_stride(BLOCK) * sizeof(float));
            for (size_t row = 0; row < p.row_count; row++)
                p.in[row * get_row_stride(BLOCK)] = row % 2 ? -1 : 1;
            assert_gemm_matches_float64(k, &p, PN_Q8);
            arena_free(&p.memory);
        }
}

static double apply_activation(activation act, double x) {
    const double results[] = {x, x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))),
                              x / 2 * erfc(-x / sqrt(2)), fmax(x, 0), x / (1 + exp(-x))};
    return results[act];
}

TEST(epilogue_matches_float64_for_each_activation_and_output_mode) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (int kind = 0; kind < 5 * 3; kind++) {
            const gemm_args args = {.act = (activation)(kind % 5), .mode = (output_mode)(kind / 5)};
            gemm_problem p = create_problem(k, PN_F32, 40, 1, 64);
            for (size_t row = 0; row < p.row_count; row++)
                p.in[row * get_row_stride(1)] = powf(1.3F, (float)row) / 4;
            const float *preactivations = run_gemm(k, &p, (gemm_args){}, p.row_count);
            const float *out = run_gemm(k, &p, args, p.row_count);
            for (size_t i = 0; i < p.row_count * 64; i++) {
                const size_t index = i / 64 * get_row_stride(64) + i % 64;
                const double y = apply_activation(args.act, preactivations[index]);
                assert_close(out[index],
                             args.mode == OUTPUT_STORE ? y
                             : args.mode == OUTPUT_ADD ? 3 + y
                                                       : 3 * y,
                             1e-6, 5e-7);
            }
            arena_free(&p.memory);
        }
}

TEST(packing_error_is_within_type_precision) {
    // The root mean square error of rounding uniform numbers in [-1, 1] is step / sqrt(12).
    // Rotation makes them Gaussian with variance 1 / 3. The best uniform quantizer of a unit Gaussian has a
    // mean squared error of 0.01154 at 16 levels, and 0.00349 at 32 (Max, 1960).
    // q8's step follows the largest squared norm of 4 groups, each with mean 16 / 3 and variance 64 / 45. On
    // average it is at most 3 / sqrt(7) standard deviations above the mean.
    const double steps[] = {[PN_F32] = 0,
                            [PN_F16] = 0x1p-11,
                            [PN_BF16] = 0x1p-8,
                            [PN_Q8] =
                                sqrt(16.0 / 3 + 3 / sqrt(7) * sqrt(64.0 / 45)) / (MAX_WEIGHT_NORM - 2.25),
                            [PN_Q4] = sqrt(12 * 0.01154 / 3),
                            [TYPE_Q5] = sqrt(12 * 0.00349 / 3)};
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (pn_type type = PN_F32; type <= TYPE_Q5; type++) {
            gemm_problem p = create_problem(k, type, 1, 131, 70);
            double squared_error = 0;
            for (size_t i = 0; i < (size_t)131 * 70; i++)
                squared_error += pow(p.unpacked[i] - p.weights[i], 2);
            assert_true(sqrt(squared_error / (131 * 70)) <= steps[type] / sqrt(12));
            if (p.matrix.outlier_count)
                assert_true(p.unpacked[65] == p.weights[65]);
            arena_free(&p.memory);
        }
}

// Without rotation, the large weight sets a step of 2, every other weight rounds to 0, and the squared error
// is about 63 / 3 per output.
TEST(a_large_weight_does_not_erase_its_q4_block) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++) {
        uint64_t seed = 1;
        matrix_block original;
        for (size_t i = 0; i < (size_t)BLOCK * PANEL; i++)
            original.weights[i / PANEL][i % PANEL] =
                i / PANEL == i % PANEL ? 16 : draw_random_float(&seed, -1, 1);
        alignas(64) uint8_t panels[BLOCK * PANEL];
        const packed_matrix matrix = {PN_Q4, BLOCK, PANEL, .panels = panels};
        matrix_block block = original;
        k->pack_block(&matrix, 0, 0, &block);
        k->unpack_block(&matrix, 0, 0, &block);
        double squared_error = 0;
        for (size_t i = 0; i < (size_t)BLOCK * PANEL; i++)
            squared_error +=
                pow(block.weights[i / PANEL][i % PANEL] - original.weights[i / PANEL][i % PANEL], 2);
        assert_true(squared_error / PANEL < 0.01154 * (16 * 16 + 63.0 / 3));
    }
}

// The tolerance is the rounding of the f16 scale. A least-squares scale is off by 1% in q4, and 0.3% in q5.
TEST(q4_and_q5_errors_are_orthogonal_to_the_weights) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (pn_type type = PN_Q4; type <= TYPE_Q5; type++) {
            gemm_problem p = create_problem(k, type, 1, BLOCK, 70);
            for (size_t first = 0; first < (size_t)BLOCK * 70; first += BLOCK) {
                double dot_product = 0;
                double squared_norm = 0;
                for (size_t i = first; i < first + BLOCK; i++) {
                    dot_product += (double)p.unpacked[i] * p.weights[i];
                    squared_norm += pow(p.weights[i], 2);
                }
                assert_true(fabs(dot_product / squared_norm - 1) < 0x1p-11 + 1e-6);
            }
            arena_free(&p.memory);
        }
}

TEST(every_f16_value_round_trips_through_f32) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (uint32_t first = 0; first < 1 << 16; first += BLOCK * PANEL) {
            alignas(64) uint16_t halves[BLOCK * PANEL], repacked[BLOCK * PANEL];
            for (uint32_t i = 0; i < BLOCK * PANEL; i++)
                halves[i] = (uint16_t)(first + i);
            matrix_block block;
            k->convert_to_f32(PN_F16, halves, (float *)&block, COUNT(halves));
            k->pack_block(&(packed_matrix){PN_F16, BLOCK, PANEL, .panels = (uint8_t *)repacked}, 0, 0,
                          &block);
            for (size_t i = 0; i < COUNT(halves); i++) {
                const int exponent = halves[i] >> 10 & 31, fraction = halves[i] & 1023;
                const float actual = block.weights[i / PANEL][i % PANEL];
                if (exponent == 31 && fraction) {
                    assert_true(isnan(actual) && (repacked[i] & 0x7fff) > 0x7c00);
                    continue;
                }
                const double size = exponent == 31 ? INFINITY
                                    : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                                   : ldexp(fraction, -24);
                assert_true(actual == (halves[i] >> 15 ? -size : size));
                assert_int_equal(repacked[i], halves[i]);
            }
        }
}

TEST(nan_input_or_weight_propagates_to_output) {
    const kernels *k = nullptr;
    for (size_t variant_index = 0; (k = kernels_get_variant(variant_index)); variant_index++)
        for (size_t pair = 0; pair < COUNT(type_pairs); pair++) {
            gemm_problem p = create_problem(k, type_pairs[pair][0], 2, 100, 8);
            p.in[70] = NAN;
            matrix_block block = {};
            block.weights[5][3] = NAN;
            k->pack_block(&p.matrix, 0, 0, &block);
            const float *out =
                run_gemm(k, &p, (gemm_args){.compute_type = type_pairs[pair][1], .act = ACT_GELU_TANH}, 2);
            assert_true(isnan(out[0]) && isnan(out[get_row_stride(8) + 3]) &&
                        isfinite(out[get_row_stride(8)]));
            arena_free(&p.memory);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gemm_matches_float64_at_every_tail_length),
        cmocka_unit_test(tuned_variants_are_bit_identical_for_any_row_partition),
        cmocka_unit_test(halves_and_groups_of_panels_are_bit_identical_to_whole_panels),
        cmocka_unit_test(chunks_and_row_groups_are_bit_identical_to_one_pass),
        cmocka_unit_test(q8_sums_do_not_overflow_for_parallel_inputs),
        cmocka_unit_test(q4_and_q5_sums_do_not_overflow_at_the_extreme_levels),
        cmocka_unit_test(epilogue_matches_float64_for_each_activation_and_output_mode),
        cmocka_unit_test(packing_error_is_within_type_precision),
        cmocka_unit_test(a_large_weight_does_not_erase_its_q4_block),
        cmocka_unit_test(q4_and_q5_errors_are_orthogonal_to_the_weights),
        cmocka_unit_test(every_f16_value_round_trips_through_f32),
        cmocka_unit_test(nan_input_or_weight_propagates_to_output),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
