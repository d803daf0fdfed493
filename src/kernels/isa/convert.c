// Conversions between float32 and the storage formats that packed_matrix.h describes.
#include "kernels/isa/group_norms.h"
#include "kernels/isa/hadamard.h"
#include "kernels/isa/isa.h"
#include "kernels/isa/panel_reader.h"

void KERNEL(convert_to_f32)(pn_type type, const void *in, float *out, size_t length) {
    if (type == PN_F32)
        FOR_EACH_VECTOR(length, v_write(PN_F32, out, index, count, v_read(PN_F32, in, index, count)));
    else
        FOR_EACH_VECTOR(length, v_write(PN_F32, out, index, count, v_read(type, in, index, count)));
}

// Levels are stored plus this offset, which makes them unsigned.
INLINE int get_level_offset(pn_type type) { return 1 << (get_weight_bits(type) - 1); }

// The position of input k of a block: its bit offset in a 32-bit word, and that word's index for one output.
INLINE size_t get_weights_per_word(pn_type type) { return type == PN_Q8 ? 4 : 8; }
INLINE int get_bit_offset(pn_type type, size_t k) { return (int)(k % 4 * 8 + (type == PN_Q8 ? 0 : k & 4)); }
INLINE size_t get_word_index(pn_type type, size_t k) {
    return get_level_row(type, k / get_weights_per_word(type));
}
INLINE uint32_t get_level_mask(pn_type type) { return type == PN_Q8 ? 0xff : 0x0f; }

// The same for q5's fifth bit.
INLINE int get_fifth_bit_offset(size_t k) { return get_bit_offset(TYPE_Q5, k) + (int)(k / 8 % 4); }

INLINE vfloat get_reciprocal(vfloat scale) { return v_select(scale == 0, v_set(0), 1 / scale); }

// The nearest level to `scaled` that the type can store, plus ROUNDING_MAGIC.
INLINE vfloat round_to_biased_level(pn_type type, vfloat scaled) {
    const float max_level = (float)get_level_offset(type) - 1;
    return v_min(v_max(scaled, v_set(-max_level - 1)), v_set(max_level)) + ROUNDING_MAGIC;
}

// The weight of largest magnitude maps to the most negative level, which has no positive counterpart. With
// few levels, clipping it slightly lowers the error, so q4 and q5 try several candidates and take the
// least-squares scale of the best.
INLINE vfloat choose_scale(pn_type type, const matrix_block *in, size_t column) {
    vfloat low = v_set(0);
    vfloat high = v_set(0);
    vfloat nan_propagator = v_set(0); // NaN if any weight is not finite, so that the scale is NaN too
    for (size_t k = 0; k < BLOCK; k += 2) {
        const vfloat even = v_load(&in->weights[k][column]), odd = v_load(&in->weights[k + 1][column]);
        low = v_min(low, v_min(even, odd));
        high = v_max(high, v_max(even, odd));
        nan_propagator += v_fma(even, v_set(0), odd * 0);
    }
    const vfloat extreme = v_select(high > -low, high, low) + nan_propagator;
    if (type == PN_Q8)
        return limit_group_norms(extreme / -128, in, column);
    enum { CANDIDATE_COUNT = 4 };
    vfloat inverse_scales[CANDIDATE_COUNT];
    vfloat dot_products[CANDIDATE_COUNT] = {};
    vfloat squared_norms[CANDIDATE_COUNT] = {};
    UNROLL for (int t = 0; t < CANDIDATE_COUNT; t++) inverse_scales[t] =
        get_reciprocal(extreme / -((float)get_level_offset(type) + 0.5F * (float)(t - 1)));
    for (size_t k = 0; k < BLOCK; k++) {
        const vfloat w = v_load(&in->weights[k][column]);
        UNROLL for (int t = 0; t < CANDIDATE_COUNT; t++) {
            const vfloat q = round_to_biased_level(type, w * inverse_scales[t]) - ROUNDING_MAGIC;
            dot_products[t] = v_fma(q, w, dot_products[t]);
            squared_norms[t] = v_fma(q, q, squared_norms[t]);
        }
    }
    vfloat best_scale = nan_propagator;
    vfloat best_gain = v_set(0);
    UNROLL for (int t = 0; t < CANDIDATE_COUNT; t++) {
        const vfloat scale = dot_products[t] * get_reciprocal(squared_norms[t]);
        best_scale = v_select(scale * dot_products[t] > best_gain, scale, best_scale);
        best_gain = v_max(best_gain, scale * dot_products[t]);
    }
    return best_scale + nan_propagator;
}

// Rounding to the nearest level also shrinks the weights, by a different factor for each output. That error
// grows with the dot product, which is large where the input is nearly parallel to the weights, as in
// Pythia's head. So q4 and q5 finally store the scale that makes the error orthogonal to the weights.
INLINE void quantize_block(pn_type type, const matrix_block *in, uint8_t *block) {
    uint8_t *words = block + PANEL * sizeof(uint16_t);
    for (size_t column = 0; column < PANEL; column += LANES) {
        v_write(PN_F16, block, column, LANES, choose_scale(type, in, column));
        const vfloat inverse_scale = get_reciprocal(v_read(PN_F16, block, column, LANES));
        vuint fifth_bits = {};
        vfloat squared_norm = {};
        vfloat dot_product = {};
        for (size_t first = 0; first < BLOCK; first += get_weights_per_word(type)) {
            vuint word = {};
            UNROLL for (size_t i = 0; i < get_weights_per_word(type); i++) {
                const vfloat w = v_load(&in->weights[first + i][column]);
                const vfloat biased_level = round_to_biased_level(type, w * inverse_scale);
                squared_norm = v_fma(w, w, squared_norm);
                dot_product = v_fma(biased_level - ROUNDING_MAGIC, w, dot_product);
                const vuint q =
                    (vuint)biased_level - (vuint)v_set(ROUNDING_MAGIC - (float)get_level_offset(type));
                word |= (type == TYPE_Q5 ? q & 0x0f : q) << get_bit_offset(type, i);
                fifth_bits |= q >> 4 << get_fifth_bit_offset(first + i);
            }
            v_write(PN_F32, words, get_word_index(type, first) * PANEL + column, LANES, (vfloat)word);
            if (type == TYPE_Q5 && first % 32 == 24) {
                v_write(PN_F32, words, get_fifth_bit_row(first / 8) * PANEL + column, LANES,
                        (vfloat)fifth_bits);
                fifth_bits = (vuint){};
            }
        }
        if (type != PN_Q8)
            v_write(PN_F16, block, column, LANES, squared_norm * get_reciprocal(dot_product));
    }
}

void KERNEL(pack_block)(const packed_matrix *matrix, size_t panel_index, size_t block_index,
                        matrix_block *in) {
    for (size_t outlier = 0; outlier < matrix->outlier_count; outlier++)
        if (matrix->outlier_channels[outlier] / BLOCK == block_index) {
            float *row = in->weights[matrix->outlier_channels[outlier] % BLOCK];
            memcpy(get_panel(matrix, panel_index) + outlier * sizeof in->weights[0], row,
                   sizeof in->weights[0]);
            memset(row, 0, sizeof in->weights[0]);
        }
    uint8_t *destination = get_block(matrix, panel_index, block_index);
    if (is_rotated(matrix))
        rotate_block(in);
    if (matrix->type == PN_Q8) {
        quantize_block(PN_Q8, in, destination);
    } else if (matrix->type == PN_Q4) {
        quantize_block(PN_Q4, in, destination);
    } else if (matrix->type == TYPE_Q5) {
        quantize_block(TYPE_Q5, in, destination);
    } else if (matrix->type == PN_BF16) {
        for (size_t k = 0; k < BLOCK; k += 2)
            for (size_t column = 0; column < PANEL; column += LANES) {
                const vuint even = v_widen(v_to_bf16(v_load(&in->weights[k][column])));
                const vuint odd = v_widen(v_to_bf16(v_load(&in->weights[k + 1][column])));
                v_write(PN_F32, destination, k / 2 * PANEL + column, LANES, (vfloat)(even | odd << 16));
            }
    } else if (matrix->type == PN_F16) {
        UNROLL for (size_t index = 0; index < (size_t)BLOCK * PANEL; index += LANES)
            v_write(PN_F16, destination, index, LANES, v_read(PN_F32, in->weights, index, LANES));
    } else {
        memcpy(destination, in, sizeof *in);
    }
}

// Input k's weights for the LANES outputs from `column` on.
INLINE vfloat unpack_vector(pn_type type, const uint8_t *block, size_t k, size_t column) {
    if (is_quantized(type)) {
        const uint8_t *words = block + PANEL * sizeof(uint16_t);
        const vuint word = (vuint)v_read(PN_F32, words, get_word_index(type, k) * PANEL + column, LANES);
        vuint q = word >> get_bit_offset(type, k) & get_level_mask(type);
        if (type == TYPE_Q5) {
            const vuint fifth_bits =
                (vuint)v_read(PN_F32, words, get_fifth_bit_row(k / 8) * PANEL + column, LANES);
            q |= (fifth_bits >> get_fifth_bit_offset(k) & 1) << 4;
        }
        return v_to_float((vint)q - get_level_offset(type)) * v_read(PN_F16, block, column, LANES);
    }
    if (type != PN_BF16)
        return v_read(type, block, k * PANEL + column, LANES);
    const vuint pair = (vuint)v_read(PN_F32, block, k / 2 * PANEL + column, LANES);
    return (vfloat)(k % 2 ? pair & 0xffff0000 : pair << 16);
}

INLINE void unpack_vectors(pn_type type, const uint8_t *block, matrix_block *out) {
    for (size_t k = 0; k < BLOCK; k++) {
        if (type == PN_F32 || type == PN_BF16) { // building the draft model reads these uncached
            const uintptr_t prefetch_address =
                (uintptr_t)block + PREFETCH_DISTANCE + k * PANEL * get_type_size(type);
            prefetch(prefetch_address);
            prefetch(prefetch_address + 64);
        }
        UNROLL for (size_t column = 0; column < PANEL; column += LANES) {
            v_store(&out->weights[k][column], unpack_vector(type, block, k, column));
        }
    }
}

void KERNEL(unpack_block)(const packed_matrix *matrix, size_t panel_index, size_t block_index,
                          matrix_block *out) {
    const uint8_t *source = get_block(matrix, panel_index, block_index);
    if (matrix->type == PN_F32)
        unpack_vectors(PN_F32, source, out);
    else if (matrix->type == PN_Q8)
        unpack_vectors(PN_Q8, source, out);
    else
        unpack_vectors(matrix->type, source, out);
    if (is_rotated(matrix))
        rotate_block(out);
    for (size_t outlier = 0; outlier < matrix->outlier_count; outlier++)
        if (matrix->outlier_channels[outlier] / BLOCK == block_index)
            memcpy(out->weights[matrix->outlier_channels[outlier] % BLOCK],
                   get_panel(matrix, panel_index) + outlier * sizeof out->weights[0], sizeof out->weights[0]);
}

void KERNEL(unpack_output)(const packed_matrix *matrix, size_t output_index, float *out) {
    const size_t panel_index = output_index / PANEL;
    const size_t lane = output_index % LANES;
    const size_t column = output_index % PANEL - lane;
    const pn_type type = matrix->type;
    for (size_t first = 0; first < matrix->input_count; first += BLOCK) {
        const uint8_t *block = get_block(matrix, panel_index, first / BLOCK);
        float weights[BLOCK];
        for (size_t k = 0; k < BLOCK; k++)
            weights[k] = unpack_vector(type, block, k, column)[lane];
        if (is_rotated(matrix))
            rotate_values(weights);
        memcpy(out + first, weights, min_size(BLOCK, matrix->input_count - first) * sizeof *out);
    }
    for (size_t outlier = 0; outlier < matrix->outlier_count; outlier++)
        out[matrix->outlier_channels[outlier]] =
            ((const float *)get_panel(matrix, panel_index))[outlier * PANEL + output_index % PANEL];
}

void KERNEL(compare_blocks)(const matrix_block *a, const matrix_block *b, float *squared_errors,
                            float *squared_norms) {
    for (size_t column = 0; column < PANEL; column += LANES) {
        vfloat squared_error = v_load(squared_errors + column);
        vfloat squared_norm = v_load(squared_norms + column);
        for (size_t k = 0; k < BLOCK; k++) {
            const vfloat w = v_load(&a->weights[k][column]);
            const vfloat difference = w - v_load(&b->weights[k][column]);
            squared_error = v_fma(difference, difference, squared_error);
            squared_norm = v_fma(w, w, squared_norm);
        }
        v_store(squared_errors + column, squared_error);
        v_store(squared_norms + column, squared_norm);
    }
}
