// The orthonormal Walsh-Hadamard transform of BLOCK values, which is its own inverse. Its stages run from
// distance 1 up, so the result is the same for every vector width.
#pragma once

#include "kernels/isa/vector.h"

enum { HADAMARD_RADIX = 8 };
static_assert(HADAMARD_RADIX * HADAMARD_RADIX == BLOCK, "1 / HADAMARD_RADIX normalizes the transform");

// The stages between `count` vectors.
INLINE void apply_butterflies(vfloat *x, size_t count) {
    UNROLL for (size_t distance = 1; distance < count; distance *= 2) {
        UNROLL for (size_t i = 0; i < count; i++) {
            if (i & distance) {
                const vfloat difference = x[i - distance] - x[i];
                x[i - distance] += x[i];
                x[i] = difference;
            }
        }
    }
}

INLINE void rotate_values(float values[BLOCK]) {
    vfloat x[PART_COUNT];
    UNROLL for (size_t part = 0; part < PART_COUNT; part++) {
        x[part] = v_load(values + part * LANES);
        UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
            vfloat signs;
            UNROLL for (int lane = 0; lane < LANES; lane++) signs[lane] = lane & distance ? -1 : 1;
            x[part] = v_fma(x[part], signs, v_swap(x[part], distance));
        }
    }
    apply_butterflies(x, PART_COUNT);
    UNROLL for (size_t part = 0; part < PART_COUNT; part++)
        v_store(values + part * LANES, x[part] / HADAMARD_RADIX);
}

// The stages between HADAMARD_RADIX inputs of `block`, `stride` apart.
INLINE void rotate_inputs(matrix_block *block, size_t first_input, size_t stride, float scale) {
    for (size_t column = 0; column < PANEL; column += LANES) {
        vfloat x[HADAMARD_RADIX];
        UNROLL for (size_t i = 0; i < HADAMARD_RADIX; i++) x[i] =
            v_load(&block->weights[first_input + i * stride][column]);
        apply_butterflies(x, HADAMARD_RADIX);
        UNROLL for (size_t i = 0; i < HADAMARD_RADIX; i++)
            v_store(&block->weights[first_input + i * stride][column], x[i] * scale);
    }
}

// Transforms each output's weights.
static inline void rotate_block(matrix_block *block) {
    for (size_t i = 0; i < HADAMARD_RADIX; i++)
        rotate_inputs(block, i * HADAMARD_RADIX, 1, 1);
    for (size_t i = 0; i < HADAMARD_RADIX; i++)
        rotate_inputs(block, i, HADAMARD_RADIX, 1.0F / HADAMARD_RADIX);
}
