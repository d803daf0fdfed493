// One panel of a matrix multiplication. For each group of rows, the panel is read in chunks of inputs; every
// tile of the group multiplies a chunk while it is in cache. The epilogue applies the bias and activation.
#include "kernels/isa/activations.h"
#include "kernels/isa/isa.h"
#include "kernels/isa/panel_reader.h"

#ifdef ISA_PORTABLE
#include "kernels/openblas.h"
#endif

// A chunk for many rows stays in L2, and is long so that the rows are read in long runs. One for few rows is
// short, since nothing has prefetched a thread's first chunk.
enum {
    GROUP_ROWS = 256,
    MAX_FEW_ROWS = 2 * TILE_ROWS,
    SHORT_CHUNK_BYTES = 17 << 10,
    LONG_CHUNK_BYTES = 128 << 10
};

// Rows of a matrix multiplication, and their sums for one panel.
typedef struct {
    const gemm_args *gemm;
    size_t panel_index;
    panel_part part;
    size_t first_row, row_count;
    pn_type chunk_type; // of the weights that the microkernel reads
    float *sums;        // [row_count][get_sum_stride(part)]
} row_group;

INLINE size_t get_sum_stride(panel_part part) { return count_part_panels(part) * PANEL; }

INLINE const char *get_input_row(const row_group *group, size_t row) {
    return (const char *)group->gemm->in + (group->first_row + row) * group->gemm->in_stride;
}

INLINE float *get_output_row(const row_group *group, size_t row) {
    return group->gemm->out + (group->first_row + row) * group->gemm->out_stride + group->panel_index * PANEL;
}

// The activation takes several vectors at once, so it is applied to the whole panel, whatever part is stored.
INLINE void apply_epilogue(activation act, panel_part part, const row_group *group, size_t first_row,
                           size_t end_row) {
    const size_t count = min_size(PANEL_VECTORS, MAX_EXP_VECTORS);
    const size_t sum_stride = get_sum_stride(part);
    const output_mode mode = group->gemm->mode;
    const size_t out_stride = group->gemm->out_stride;
    const float *biases = group->gemm->weights->bias;
    for (size_t column = 0; column < sum_stride; column += count * LANES) {
        const size_t offset = column / PANEL * group->gemm->panel_distance * PANEL + column % PANEL;
        vfloat bias[MAX_EXP_VECTORS];
        FOR_EACH_INPUT bias[i] =
            biases ? v_load(biases + group->panel_index * PANEL + offset + i * LANES) : v_set(0);
        const float *sums = group->sums + first_row * sum_stride + column;
        float *out = get_output_row(group, first_row) + offset;
        for (size_t row = first_row; row < end_row; row++, sums += sum_stride, out += out_stride) {
            vfloat y[MAX_EXP_VECTORS];
            FOR_EACH_INPUT y[i] = v_load(sums + i * LANES) + bias[i];
            apply_activation(act, y, count);
            FOR_EACH_INPUT {
                if (part == (column + i * LANES < PANEL / 2 ? SECOND_HALF : FIRST_HALF))
                    continue;
                if (mode != OUTPUT_STORE)
                    y[i] =
                        mode == OUTPUT_ADD ? v_load(out + i * LANES) + y[i] : v_load(out + i * LANES) * y[i];
                v_store(out + i * LANES, y[i]);
            }
        }
    }
}

static void dispatch_epilogue(const row_group *group, size_t first_row, size_t end_row) {
    if (group->gemm->act == ACT_NONE && group->part == WHOLE_PANEL)
        apply_epilogue(ACT_NONE, WHOLE_PANEL, group, first_row, end_row);
    else
        apply_epilogue(group->gemm->act, group->part, group, first_row, end_row);
}

// A quantized row starts with its outlier channels. From a float32 row they are gathered by index.
static void multiply_outliers(const row_group *group, microkernel_args args, size_t first_row,
                              size_t row_count) {
    const packed_matrix *matrix = group->gemm->weights;
    float gathered[TILE_ROWS][MAX_OUTLIERS];
    args.weights = get_panel(matrix, group->panel_index);
    args.in = get_input_row(group, first_row);
    args.depth = matrix->outlier_count;
    args.accumulates = false;
    args.prefetch_address -= args.depth * args.prefetch_stride;
    if (group->gemm->compute_type == PN_F32) {
        for (size_t row = 0; row < row_count; row++) {
            const float *in = (const float *)get_input_row(group, first_row + row);
            for (size_t outlier = 0; outlier < matrix->outlier_count; outlier++)
                gathered[row][outlier] = in[matrix->outlier_channels[outlier]];
        }
        args.in = gathered;
        args.in_stride = sizeof gathered[0];
    }
    KERNEL(gemm_microkernel)(&args, row_count);
}

// Copies a block of q5 to q8's layout. The levels keep their offset.
static void widen_q5_block(const char *block, char *out) {
    const size_t scale_bytes = PANEL * sizeof(uint16_t);
    memcpy(out, block, scale_bytes);
    for (size_t column = 0; column < PANEL; column += LANES) {
        UNROLL for (size_t i = 0; i < BLOCK / 4; i++) {
            const vuint levels = read_levels(TYPE_Q5, block + scale_bytes, i / 2, i % 2, column);
            v_write(PN_F32, out + scale_bytes, i * PANEL + column, LANES, (vfloat)levels);
        }
    }
}

static void unpack_chunk(const row_group *group, size_t first_block, size_t block_count, char *out) {
    const packed_matrix *matrix = group->gemm->weights;
    for (size_t i = first_block; i < first_block + block_count; i++) {
        if (group->chunk_type == PN_F32)
            KERNEL(unpack_block)(matrix, group->panel_index, i, (matrix_block *)out);
        else
            widen_q5_block((const char *)get_block(matrix, group->panel_index, i), out);
        out += get_block_bytes(group->chunk_type);
    }
}

// Quantized weights are unpacked for float32 activations. On AVX2, so is q5 for enough rows to share the
// cost.
static pn_type get_chunk_type(const gemm_args *gemm, size_t row_count) {
    const pn_type type = gemm->weights->type;
    const bool is_unpacked = gemm->compute_type == PN_F32
                                 ? is_quantized(type)
                                 : LANES == 8 && type == TYPE_Q5 && row_count > TILE_ROWS;
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): TYPE_Q5 is not in the public enum
    return is_unpacked ? gemm->compute_type : type;
}

// Multiplies every tile by the weights in `args`, which start at `first_block`.
static void multiply_chunk(const row_group *group, microkernel_args args, size_t first_block) {
    const gemm_args *gemm = group->gemm;
    const packed_matrix *matrix = gemm->weights;
    const bool is_float32 = gemm->compute_type == PN_F32;
    // unpack_block restores the outlier channels.
    const size_t outlier_count = is_float32 && is_quantized(matrix->type) ? 0 : matrix->outlier_count;
    const size_t in_offset = (is_float32 ? 0 : outlier_count * sizeof(float)) +
                             first_block * get_input_block_bytes(gemm->compute_type);
    const bool is_last = first_block * BLOCK + args.depth == matrix->input_count;
    // An integer tile has two sets of sums, and only half as many rows keep both in 32 registers.
    const bool uses_half_tiles =
        LANES < 16 || (gemm->compute_type == PN_Q8 && group->row_count > MAX_FEW_ROWS);
    const size_t tile_count = divide_up(group->row_count, uses_half_tiles ? TILE_ROWS / 2 : TILE_ROWS);
    args.prefetch_stride = divide_up(args.prefetch_stride, tile_count); // each tile prefetches its share
    for (size_t row = 0, remaining_count = tile_count; remaining_count > 0; remaining_count--) {
        const size_t row_count = divide_up(group->row_count - row, remaining_count);
        for (size_t i = row; is_last && i < row + row_count; i++) {
            prefetch((uintptr_t)get_output_row(group, i));
            prefetch((uintptr_t)(get_output_row(group, i) + PANEL / 2));
        }
        args.out = group->sums + row * args.out_stride;
        if (first_block == 0 && outlier_count)
            multiply_outliers(group, args, row, row_count);
        args.in = get_input_row(group, row) + in_offset;
        args.accumulates = first_block > 0 || outlier_count;
        KERNEL(run_microkernel)(&args, row_count, group->chunk_type, gemm->compute_type);
        if (is_last)
            dispatch_epilogue(group, row, row + row_count);
        args.prefetch_address += count_steps(group->chunk_type, args.depth) * args.prefetch_stride;
        row += row_count;
    }
}

// Returns false if OpenBLAS does not serve this variant or these weights.
static bool multiply_with_blas([[maybe_unused]] const row_group *group) {
#ifdef ISA_PORTABLE
    const packed_matrix *matrix = group->gemm->weights;
    const microkernel_args args = {get_input_row(group, 0),
                                   group->gemm->in_stride,
                                   get_panel(matrix, group->panel_index),
                                   matrix->input_count,
                                   group->sums,
                                   PANEL};
    if (matrix->type == PN_F32 && openblas_multiply(&args, group->row_count)) {
        dispatch_epilogue(group, 0, group->row_count);
        return true;
    }
#endif
    return false;
}

// For a single pass. A long distance would disturb the hardware prefetcher's streams.
static size_t get_prefetch_distance(const row_group *group) {
    return count_part_panels(group->part) == 1                      ? PREFETCH_DISTANCE
           : has_nibbles(group->chunk_type) || group->row_count > 1 ? 8 * STEP_BYTES
                                                                    : 2 * STEP_BYTES;
}

static void multiply_group(const row_group *group) {
    const packed_matrix *matrix = group->gemm->weights;
    const size_t block_count = get_block_count(matrix);
    const bool is_unpacked = group->chunk_type != matrix->type;
    const bool is_single_pass = !is_unpacked && (count_part_panels(group->part) > 1 ||
                                                 group->row_count <= get_whole_tile_rows(matrix->type));
    const size_t chunk_bytes =
        is_unpacked || group->row_count <= MAX_FEW_ROWS ? SHORT_CHUNK_BYTES : LONG_CHUNK_BYTES;
    const size_t chunk_block_count =
        is_single_pass ? block_count
                       : min_size(block_count, chunk_bytes / get_block_bytes(group->chunk_type));
    // Several passes over a chunk prefetch the next one.
    const size_t distance =
        is_single_pass ? get_prefetch_distance(group) : chunk_block_count * get_block_bytes(matrix->type);
    // Half a panel is left to the hardware, since prefetching would read the other half too.
    const size_t prefetch_stride =
        is_half_panel(group->part)
            ? 0
            : divide_up(STEP_BYTES * get_block_bytes(matrix->type), get_block_bytes(group->chunk_type));
    alignas(64) char unpacked[SHORT_CHUNK_BYTES];
    for (size_t first_block = 0; first_block < block_count; first_block += chunk_block_count) {
        const void *weights = get_block(matrix, group->panel_index, first_block);
        const microkernel_args args = {
            .in_stride = group->gemm->in_stride,
            .weights = is_unpacked ? unpacked : weights,
            .depth = min_size(chunk_block_count * BLOCK, matrix->input_count - first_block * BLOCK),
            .out_stride = get_sum_stride(group->part),
            .prefetch_address = (uintptr_t)weights + distance,
            .prefetch_stride = prefetch_stride,
            .part = group->part,
            .panel_stride = group->gemm->panel_distance * get_panel_bytes(matrix)};
        if (is_unpacked)
            unpack_chunk(group, first_block, divide_up(args.depth, BLOCK), unpacked);
        multiply_chunk(group, args, first_block);
    }
}

size_t KERNEL(get_max_tile_panels)(pn_type type, pn_type compute_type, size_t row_count) {
    return is_quantized(type) && compute_type == PN_F32 ? 1 : get_tile_panel_limit(type, row_count);
}

void KERNEL(gemm_panel)(const gemm_args *args, size_t panel_index, panel_part part, size_t first_row,
                        size_t end_row) {
    alignas(64) float sums[GROUP_ROWS * PANEL];
    if (is_half_panel(part))
        memset(sums, 0, sizeof(float[MAX_HALF_PANEL_ROWS][PANEL]));
    for (size_t remaining_count = divide_up(end_row - first_row, GROUP_ROWS); remaining_count > 0;
         remaining_count--) {
        const size_t row_count = divide_up(end_row - first_row, remaining_count);
        const row_group group = {
            args, panel_index, part, first_row, row_count, get_chunk_type(args, row_count), sums};
        if (!multiply_with_blas(&group))
            multiply_group(&group);
        first_row += row_count;
    }
}
