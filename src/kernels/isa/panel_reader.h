// Loads vectors of weights from the layouts that packed_matrix.h describes.
#pragma once

#include "kernels/isa/vector.h"

// A step is two cache lines of a panel: one input in f32, two in 16 bits, four in q8, eight in q4.
enum { STEP_BYTES = PANEL * sizeof(float) };

INLINE size_t count_steps(pn_type type, size_t depth) {
    return is_quantized(type) ? divide_up(depth, BLOCK) * get_block_bytes(type) / STEP_BYTES
                              : depth * get_type_size(type) / sizeof(float);
}

INLINE size_t get_first_column(panel_part part) { return part == SECOND_HALF ? PANEL / 2 : 0; }

// Input `k` of a step in f32, f16 or bf16, for the LANES outputs from `column` on.
INLINE vfloat read_weights(pn_type type, const char *step, size_t k, size_t column) {
    if (type == PN_F16)
        return v_read(type, step, k * PANEL + column, LANES);
    const vuint words = (vuint)v_read(PN_F32, step, column, LANES);
    return (vfloat)(type == PN_F32 ? words : k ? words & 0xffff0000 : words << 16);
}

// Where a block stores its `row` of levels, and that row's fifth bits, in rows of [PANEL][4] bytes.
INLINE size_t get_level_row(pn_type type, size_t row) { return type == TYPE_Q5 ? row + row / 4 + 1 : row; }
INLINE size_t get_fifth_bit_row(size_t row) { return row / 4 * 5; }

// Four inputs' levels for the LANES outputs from `column` on. `words` points past a block's scales.
INLINE vuint read_levels(pn_type type, const char *words, size_t row, size_t nibble, size_t column) {
    const vuint word = (vuint)v_read(PN_F32, words, get_level_row(type, row) * PANEL + column, LANES);
    if (type == PN_Q8)
        return word;
    const vuint low_bits = word >> 4 * nibble & 0x0f0f0f0f;
    if (type == PN_Q4)
        return low_bits;
    const vuint fifth_bits = (vuint)v_read(PN_F32, words, get_fifth_bit_row(row) * PANEL + column, LANES);
    const int shift = (int)(row % 4);
    return low_bits | ((nibble ? fifth_bits >> shift : fifth_bits << (4 - shift)) & 0x10101010);
}
