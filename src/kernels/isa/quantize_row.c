// Rounds activations to bf16 or int8 for a matrix multiplication.
#include "kernels/isa/group_norms.h"
#include "kernels/isa/hadamard.h"
#include "kernels/isa/isa.h"

static_assert(BLOCK == PART_COUNT * LANES, "a block is reduced as one set of logical lanes");
enum { HALF_PART_COUNT = PART_COUNT / 2 };

// A block's steps form one long dependency chain, so each step runs on this many blocks before the next.
enum { BATCH_BLOCKS = 16 };

// Sums half a block by groups, in the same order for every vector width. Lane 0 has the even pairs' sum and
// lane 2 the odd pairs', and every other lane repeats one of them.
INLINE vfloat sum_groups(vfloat parts[HALF_PART_COUNT]) {
    UNROLL for (int count = HALF_PART_COUNT / 2; count > 0; count /= 2) {
        UNROLL for (int i = 0; i < count; i++) parts[i] += parts[i + count];
    }
    vfloat sums = parts[0];
    UNROLL for (int distance = LANES / 2; distance >= 4; distance /= 2) sums += v_swap(sums, distance);
    return sums + v_swap(sums, 1);
}

// The magnitude that maps to level 127. For q8, it also keeps the bounds that packed_matrix.h describes.
INLINE float compute_range(const float values[BLOCK], pn_type type) {
    vfloat magnitude = {};
    vfloat squares[PART_COUNT];
    UNROLL for (size_t part = 0; part < PART_COUNT; part++) {
        const vfloat x = v_load(values + part * LANES);
        magnitude = v_max(magnitude, type == PN_Q8 ? v_max(v_abs(x), v_abs(x + v_swap(x, 1))) : v_abs(x));
        squares[part] = x * x;
    }
    if (type != PN_Q8)
        return v_reduce_max(magnitude);
    const vfloat squared_norms = v_max(sum_groups(squares), sum_groups(squares + HALF_PART_COUNT));
    const float norm = sqrtf(v_max(squared_norms, v_swap(squared_norms, 2))[0]);
    return v_max(v_set(v_reduce_max(magnitude)),
                 v_set(norm * (127 / (MAX_ACTIVATION_NORM - NORM_ROUNDING_MARGIN))))[0];
}

INLINE void quantize_activations(const float values[BLOCK], float range, pn_type type, quantized_block *out) {
    const int weight_offset = type == PN_Q8   ? Q8_WEIGHT_OFFSET
                              : type == PN_Q4 ? Q4_WEIGHT_OFFSET
                                              : 2 * Q4_WEIGHT_OFFSET;
    // The squares of smaller values would underflow.
    const float inverse_scale = range > (type == PN_Q8 ? 0x1p-50F : 0x1p-100F) ? 127 / range : 0;
    vfloat x[PART_COUNT];
    UNROLL for (size_t part = 0; part < PART_COUNT; part++) {
        const vfloat rounded =
            v_fma(v_load(values + part * LANES), v_set(inverse_scale), v_set(ROUNDING_MAGIC));
        const vbyte bytes = v_pack_int8((vint)rounded);
        memcpy(out->values + part * LANES, &bytes, sizeof bytes);
        x[part] = rounded - ROUNDING_MAGIC;
    }
    vfloat sums[2] = {sum_groups(x), sum_groups(x + HALF_PART_COUNT)};
    const vfloat block_sums = sums[0] + sums[1];
    const vfloat total = block_sums + v_swap(block_sums, 2);
    out->scale = isnan(total[0]) ? total[0] : range / 127;
    if (get_sum_length(type) == BLOCK)
        sums[0] = HAS_16_BIT_SUMS ? block_sums : total;
    UNROLL for (size_t i = 0; i < COUNT(sums); i++) {
        const vuint words = (vuint)v_round(sums[i] * (float)-weight_offset);
        out->initial_sums[i] = HAS_16_BIT_SUMS ? (words[0] & 0xffff) | words[2] << 16 : words[0];
    }
}

static void quantize_blocks(const packed_matrix *weights, const float *in, size_t first_input,
                            quantized_block *out) {
    const size_t input_count = min_size(weights->input_count - first_input, (size_t)BATCH_BLOCKS * BLOCK);
    const size_t block_count = divide_up(input_count, BLOCK);
    alignas(64) float values[BATCH_BLOCKS * BLOCK];
    memcpy(values, in + first_input, input_count * sizeof *values);
    memset(values + input_count, 0, (block_count * BLOCK - input_count) * sizeof *values);
    for (size_t outlier = 0; outlier < weights->outlier_count; outlier++)
        if (weights->outlier_channels[outlier] - first_input < input_count)
            values[weights->outlier_channels[outlier] - first_input] = 0;
    for (size_t i = 0; is_rotated(weights) && i < block_count; i++)
        rotate_values(values + i * BLOCK);
    float ranges[BATCH_BLOCKS];
    for (size_t i = 0; i < block_count; i++)
        ranges[i] = weights->type == PN_Q8 ? compute_range(values + i * BLOCK, PN_Q8)
                                           : compute_range(values + i * BLOCK, PN_Q4);
    for (size_t i = 0; i < block_count; i++)
        quantize_activations(values + i * BLOCK, ranges[i], weights->type, &out[i]);
}

void KERNEL(quantize_row)(const packed_matrix *weights, pn_type compute_type, const float *in, void *out) {
    float *outliers = out;
    for (size_t outlier = 0; outlier < weights->outlier_count; outlier++)
        outliers[outlier] = in[weights->outlier_channels[outlier]];
    if (compute_type == PN_BF16) {
        for (size_t index = 0; index < weights->input_count; index += LANES)
            v_write(PN_BF16, outliers + weights->outlier_count, index, LANES, v_load(in + index));
        return;
    }
    quantized_block *blocks = (quantized_block *)(outliers + weights->outlier_count);
    for (size_t i = 0; i < get_block_count(weights); i += BATCH_BLOCKS)
        quantize_blocks(weights, in, i * BLOCK, blocks + i);
}
