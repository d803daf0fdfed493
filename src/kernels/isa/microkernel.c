// GEMM microkernels: a tile of a few rows times half a panel or up to four, with the accumulators in
// registers.
#include "kernels/isa/isa.h"
#include "kernels/isa/panel_reader.h"

// The most rows of a tile that spans half of the panel. With 16 lanes, TILE_ROWS rows span all of it.
#define HALF_TILE_ROWS (LANES == 16 ? MAX_HALF_PANEL_ROWS : TILE_ROWS / 2)
// The panel of a tile's vector `v`, given the first panel's address, and the vector's column in that panel.
#define PANEL_OF(address, v) ((address) + (v) / PANEL_VECTORS * panel_stride)
#define COLUMN_OF(v) ((v) % PANEL_VECTORS * LANES)
#define FOR_EACH_ROW UNROLL for (size_t r = 0; r < row_count; r++)
#define FOR_EACH_COLUMN UNROLL for (size_t v = 0; v < vector_count; v++)
// A tile of several panels takes a slice of two vectors at a time, so that its weights fit in the registers.
// The sums of several rows do not fit either, so each slice then takes a run of steps before the next slice.
#define SLICE_LENGTH (vector_count > PANEL_VECTORS ? 2 : vector_count)
#define HAS_RUNS (vector_count > PANEL_VECTORS && row_count > 1)
#define FOR_EACH_SLICE UNROLL for (size_t first = 0; first < vector_count; first += SLICE_LENGTH)
#define FOR_EACH_SLICE_COLUMN UNROLL for (size_t v = first; v < first + SLICE_LENGTH; v++)
enum { MAX_TILE_VECTORS = 4 * PANEL_VECTORS, FLOAT_RUN_STEPS = 4 };

// On AVX2, a loop over steps makes GCC spill accumulators, and shift q5's fifth bits by a variable.
#if LANES == 8
#define UNROLL_STEPS UNROLL
#else
#define UNROLL_STEPS
#endif

enum { L1_PREFETCH_DISTANCE = 8 * STEP_BYTES };

// Prefetches as many cache lines as a tile of `vector_count` vectors reads in one step.
INLINE uintptr_t prefetch_step(uintptr_t address, size_t prefetch_stride, size_t panel_stride,
                               size_t vector_count) {
    UNROLL for (size_t v = 0; v < vector_count; v += PANEL_VECTORS / 2)
        prefetch(PANEL_OF(address, v) + (COLUMN_OF(v) > 0 ? prefetch_stride / 2 : 0));
    return address + prefetch_stride;
}

INLINE void load_sums(const microkernel_args *args, size_t row_count, size_t column, size_t vector_count,
                      vfloat sums[][MAX_TILE_VECTORS]) {
    FOR_EACH_ROW FOR_EACH_COLUMN sums[r][v] =
        args->accumulates ? v_load(args->out + r * args->out_stride + column + v * LANES) : v_set(0);
}

INLINE void store_sums(const microkernel_args *args, size_t row_count, size_t column, size_t vector_count,
                       vfloat sums[][MAX_TILE_VECTORS]) {
    __asm__("" : "+r"(args)); // or the addresses of load_sums occupy registers throughout the tile
    float *out = args->out + column;
    const size_t out_stride = args->out_stride;
    FOR_EACH_ROW FOR_EACH_COLUMN v_store(out + r * out_stride + v * LANES, sums[r][v]);
}

// Weights in f32, f16 or bf16. Each step takes two cache lines of a panel: one input, or a pair.
INLINE void multiply_float_steps(const char *in, size_t in_stride, const char *weights, size_t panel_stride,
                                 size_t step_count, size_t row_count, size_t vector_count, pn_type type,
                                 pn_type compute_type, vfloat sums[][MAX_TILE_VECTORS]) {
    const size_t multiply_count = type == PN_F32 || compute_type == PN_BF16 ? 1 : 2;
    FOR_EACH_SLICE {
        UNROLL for (size_t k = 0; k < step_count * multiply_count; k++) {
            vfloat w[MAX_TILE_VECTORS];
            FOR_EACH_SLICE_COLUMN w[v] = read_weights(compute_type == PN_BF16 ? PN_F32 : type,
                                                      PANEL_OF(weights, v) + k / multiply_count * STEP_BYTES,
                                                      k % multiply_count, COLUMN_OF(v));
            FOR_EACH_ROW {
                const char *input = in + r * in_stride + k * sizeof(float);
                float x; // or a pair of bf16
                memcpy(&x, input, sizeof x);
                FOR_EACH_SLICE_COLUMN sums[r][v] =
                    compute_type == PN_BF16 ? v_dot_bf16(sums[r][v], (vuint)w[v], v_broadcast(input))
                                            : v_fma(w[v], v_set(x), sums[r][v]);
#if LANES == 8
                // Keeps the rows in order, and so in registers.
                if (vector_count < PANEL_VECTORS || step_count > 1)
                    __asm__ volatile("" : "+v"(sums[r][first]), "+v"(sums[r][first + 1]));
#endif
            }
        }
        if (step_count > 1)
            __asm__ volatile("" : "+r"(in)); // or GCC spills the inputs to share them among the slices
    }
}

INLINE void multiply_float_tile(const microkernel_args *args, size_t row_count, size_t column,
                                size_t vector_count, pn_type type, pn_type compute_type) {
    const size_t inputs_per_step = type == PN_F32 ? 1 : 2;
    const size_t input_step_bytes = compute_type == PN_BF16 ? sizeof(float) : inputs_per_step * sizeof(float);
    const size_t in_stride = args->in_stride;
    const size_t panel_stride = args->panel_stride;
    const size_t prefetch_stride = args->prefetch_stride;
    const char *in = args->in;
    const char *weights = (const char *)args->weights + column * (type == PN_F16 ? 2 : 4);
    uintptr_t prefetch_address = args->prefetch_address;

    vfloat sums[TILE_ROWS][MAX_TILE_VECTORS];
    load_sums(args, row_count, column, vector_count, sums);
    size_t step_count = divide_up(args->depth, inputs_per_step);
    for (; HAS_RUNS && step_count >= FLOAT_RUN_STEPS; step_count -= FLOAT_RUN_STEPS) {
        multiply_float_steps(in, in_stride, weights, panel_stride, FLOAT_RUN_STEPS, row_count, vector_count,
                             type, compute_type, sums);
        in += FLOAT_RUN_STEPS * input_step_bytes;
        weights += (size_t)FLOAT_RUN_STEPS * STEP_BYTES;
    }
    for (; step_count > 0; step_count--) {
        if (LANES == 8 && vector_count < PANEL_VECTORS)
            __builtin_prefetch(weights + L1_PREFETCH_DISTANCE);
        // Several panels are read faster with the hardware prefetcher alone.
        if (vector_count <= PANEL_VECTORS)
            prefetch_address = prefetch_step(prefetch_address, prefetch_stride, panel_stride, vector_count);
        multiply_float_steps(in, in_stride, weights, panel_stride, 1, row_count, vector_count, type,
                             compute_type, sums);
        in += input_step_bytes;
        weights += STEP_BYTES;
    }
    store_sums(args, row_count, column, vector_count, sums);
}

// Adds the products of four inputs `x` to one row's sums.
INLINE void add_products([[maybe_unused]] pn_type type, vsum *sums, const vuint *w, vuint x,
                         size_t vector_count) {
#if LANES == 8
    // The empty statements fix the order: two multiplications, then two additions. GCC would reassociate the
    // additions and spill, and Zen 3 is slower if the two kinds alternate.
    UNROLL for (size_t v = 0; v < vector_count; v += 2) {
        vsum products[] = {v_dot_q4((vsum){}, w[v], x), v_dot_q4((vsum){}, w[v + 1], x)};
        __asm__ volatile("" : "+v"(products[0]), "+v"(products[1]));
        sums[v] += products[0];
        sums[v + 1] += products[1];
        __asm__ volatile("" : "+v"(sums[v]), "+v"(sums[v + 1]));
    }
#else
    FOR_EACH_COLUMN sums[v] = type == PN_Q8 ? v_dot_q8(sums[v], w[v], x) : v_dot_q4(sums[v], w[v], x);
#endif
}

// One block of a tile with quantized weights.
typedef struct {
    const quantized_block *in;
    const char *weights;
    uintptr_t prefetch_address;
    size_t in_stride, panel_stride, prefetch_stride;
} tile_block;

INLINE const quantized_block *get_input_block(tile_block block, size_t row) {
    return (const quantized_block *)((const char *)block.in + row * block.in_stride);
}

// Sums one span of get_sum_length inputs for the vectors from `begin` to `end`. Returns the next
// prefetch address.
INLINE uintptr_t sum_span(tile_block block, size_t span, size_t begin, size_t end, size_t row_count,
                          size_t column, size_t vector_count, pn_type type,
                          vint block_sums[][MAX_TILE_VECTORS]) {
    const size_t nibble_count = type == PN_Q8 ? 1 : 2;
    const size_t step_count = get_sum_length(type) / 4 / nibble_count;
    const size_t run_index = begin / (end - begin), run_count = vector_count / (end - begin);
    const size_t panel_stride = block.panel_stride;
    const char *words = block.weights + PANEL * sizeof(uint16_t);
    uintptr_t prefetch_address = block.prefetch_address;
    vsum sums[TILE_ROWS][MAX_TILE_VECTORS];
    FOR_EACH_ROW UNROLL for (size_t v = begin; v < end; v++) sums[r][v] =
        (vsum)v_broadcast(&get_input_block(block, r)->initial_sums[span]);
    UNROLL_STEPS for (size_t step = span * step_count; step < (span + 1) * step_count; step++) {
        if (type == TYPE_Q5 && step % 4 == 0 && begin == 0) // a row of fifth bits
            prefetch_address =
                prefetch_step(prefetch_address, block.prefetch_stride, panel_stride, vector_count);
        if ((run_index * step_count + step) % run_count == 0) // the runs share the span's prefetches
            prefetch_address =
                prefetch_step(prefetch_address, block.prefetch_stride, panel_stride, vector_count);
        UNROLL for (size_t first = begin; first < end; first += SLICE_LENGTH) {
            UNROLL for (size_t nibble = 0; nibble < nibble_count; nibble++) {
                vuint w[MAX_TILE_VECTORS];
                FOR_EACH_SLICE_COLUMN w[v] =
                    read_levels(type, PANEL_OF(words, v), step, nibble, column + COLUMN_OF(v));
                const size_t k = (step * nibble_count + nibble) * 4;
                FOR_EACH_ROW add_products(type, sums[r] + first, w + first,
                                          v_broadcast(get_input_block(block, r)->values + k), SLICE_LENGTH);
            }
        }
    }
    FOR_EACH_ROW UNROLL for (size_t v = begin; v < end; v++) block_sums[r][v] =
        v_widen_sums(sums[r][v]) + (span ? block_sums[r][v] : (vint){});
    return prefetch_address;
}

// Quantized weights and activations in int8. A block sums exactly in integers, and is then scaled.
INLINE void multiply_integer_tile(const microkernel_args *args, size_t row_count, size_t column,
                                  size_t vector_count, pn_type type) {
    const size_t panel_stride = args->panel_stride;
    const size_t run_vector_count = HAS_RUNS ? SLICE_LENGTH : vector_count;
    tile_block block = {args->in,        args->weights, args->prefetch_address,
                        args->in_stride, panel_stride,  args->prefetch_stride};
    vfloat totals[TILE_ROWS][MAX_TILE_VECTORS];
    load_sums(args, row_count, column, vector_count, totals);
    for (size_t remaining_count = divide_up(args->depth, BLOCK); remaining_count > 0;
         remaining_count--, block.in++, block.weights += get_block_bytes(type)) {
        UNROLL for (size_t v = 0; v < vector_count; v += PANEL_VECTORS)
            prefetch(PANEL_OF(block.prefetch_address, v));
        block.prefetch_address += block.prefetch_stride / 2;
        vint block_sums[TILE_ROWS][MAX_TILE_VECTORS];
        UNROLL for (size_t span = 0; span < BLOCK / get_sum_length(type); span++) {
            UNROLL for (size_t v = 0; v < vector_count; v += run_vector_count) {
                block.prefetch_address = sum_span(block, span, v, v + run_vector_count, row_count, column,
                                                  vector_count, type, block_sums);
                if (HAS_RUNS)
                    __asm__ volatile("" : "+r"(block.in)); // as in multiply_float_steps
            }
        }
        FOR_EACH_COLUMN {
            const vfloat scale = v_read(PN_F16, PANEL_OF(block.weights, v), column + COLUMN_OF(v), LANES);
            FOR_EACH_ROW totals[r][v] =
                v_fma(v_to_float(block_sums[r][v]), scale * get_input_block(block, r)->scale, totals[r][v]);
        }
    }
    store_sums(args, row_count, column, vector_count, totals);
}

// Does nothing for a shape that this instruction set does not use.
INLINE void multiply_tile(const microkernel_args *args, size_t row_count, size_t vector_count, pn_type type,
                          pn_type compute_type) {
    const bool is_used = vector_count < PANEL_VECTORS ? row_count <= HALF_TILE_ROWS
                         : vector_count > PANEL_VECTORS
                             ? vector_count / PANEL_VECTORS <= get_tile_panel_limit(type, row_count)
                             : row_count <= get_whole_tile_rows(type);
    const size_t column = vector_count < PANEL_VECTORS ? get_first_column(args->part) : 0;
    if (is_used && compute_type == PN_Q8)
        multiply_integer_tile(args, row_count, column, vector_count, type);
    else if (is_used)
        multiply_float_tile(args, row_count, column, vector_count, type, compute_type);
}

typedef void microkernel(const microkernel_args *args);
typedef microkernel *const microkernel_table[TILE_ROWS][SECOND_HALF + 1];

// Each shape of tile and pair of types is a function of its own: in a large one, GCC spills accumulators.
// clang-format off
#define FOR_EACH_ROW_COUNT(X, ...) \
    X(1, __VA_ARGS__) X(2, __VA_ARGS__)  X(3, __VA_ARGS__)  X(4, __VA_ARGS__) \
    X(5, __VA_ARGS__) X(6, __VA_ARGS__)  X(7, __VA_ARGS__)  X(8, __VA_ARGS__) \
    X(9, __VA_ARGS__) X(10, __VA_ARGS__) X(11, __VA_ARGS__) X(12, __VA_ARGS__)
#define DEFINE_TILE(function, ...) \
    static void function(const microkernel_args *args) { multiply_tile(args, __VA_ARGS__); }
#define DEFINE_TILES(row_count, name, ...) \
    DEFINE_TILE(name##_half_##row_count, row_count, PANEL_VECTORS / 2, __VA_ARGS__) \
    DEFINE_TILE(name##_whole_##row_count, row_count, PANEL_VECTORS, __VA_ARGS__) \
    DEFINE_TILE(name##_double_##row_count, row_count, (size_t)2 * PANEL_VECTORS, __VA_ARGS__) \
    DEFINE_TILE(name##_triple_##row_count, row_count, (size_t)3 * PANEL_VECTORS, __VA_ARGS__) \
    DEFINE_TILE(name##_quadruple_##row_count, row_count, MAX_TILE_VECTORS, __VA_ARGS__)
#define LIST_TILES(row_count, name) \
    {[WHOLE_PANEL] = name##_whole_##row_count, [TWO_PANELS] = name##_double_##row_count, \
     [THREE_PANELS] = name##_triple_##row_count, [FOUR_PANELS] = name##_quadruple_##row_count, \
     [FIRST_HALF] = name##_half_##row_count, [SECOND_HALF] = name##_half_##row_count},
#define DEFINE_MICROKERNEL(name, ...) \
    FOR_EACH_ROW_COUNT(DEFINE_TILES, name, __VA_ARGS__) \
    static microkernel_table name = {FOR_EACH_ROW_COUNT(LIST_TILES, name)};
// clang-format on
DEFINE_MICROKERNEL(multiply_f32, PN_F32, PN_F32)
DEFINE_MICROKERNEL(multiply_f16, PN_F16, PN_F32)
DEFINE_MICROKERNEL(multiply_bf16, PN_BF16, PN_F32)
DEFINE_MICROKERNEL(multiply_bf16_pairs, PN_BF16, PN_BF16)
DEFINE_MICROKERNEL(multiply_q8, PN_Q8, PN_Q8)
DEFINE_MICROKERNEL(multiply_q4, PN_Q4, PN_Q8)
DEFINE_MICROKERNEL(multiply_q5, TYPE_Q5, PN_Q8)

void KERNEL(run_microkernel)(const microkernel_args *args, size_t row_count, pn_type type,
                             pn_type compute_type) {
    static microkernel_table *const tables[] = {[PN_F32] = &multiply_f32,   [PN_F16] = &multiply_f16,
                                                [PN_BF16] = &multiply_bf16, [PN_Q8] = &multiply_q8,
                                                [PN_Q4] = &multiply_q4,     [TYPE_Q5] = &multiply_q5};
    microkernel_table *table = compute_type == PN_BF16 ? &multiply_bf16_pairs : tables[type];
    if (args->part != WHOLE_PANEL || row_count <= get_whole_tile_rows(type)) {
        (*table)[row_count - 1][args->part](args);
        return;
    }
    // Each pass over the weights prefetches an equal share, so that memory is read during all of them.
    const size_t tile_count = divide_up(row_count, HALF_TILE_ROWS);
    const size_t step_count = count_steps(type, args->depth);
    microkernel_args pass = *args;
    pass.prefetch_stride = divide_up(args->prefetch_stride, 2 * tile_count);
    for (size_t tile = 0; tile < tile_count; tile++) {
        const size_t tile_rows = (row_count + tile) / tile_count;
        for (pass.part = FIRST_HALF; pass.part <= SECOND_HALF; pass.part++) {
            (*table)[tile_rows - 1][pass.part](&pass);
            pass.prefetch_address += step_count * pass.prefetch_stride;
        }
        pass.in = (const char *)pass.in + tile_rows * pass.in_stride;
        pass.out += tile_rows * pass.out_stride;
    }
}

void KERNEL(gemm_microkernel)(const microkernel_args *args, size_t row_count) {
    KERNEL(run_microkernel)(args, row_count, PN_F32, PN_F32);
}
