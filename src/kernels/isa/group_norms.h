// The bound on q8's levels that packed_matrix.h describes.
#pragma once

#include "kernels/isa/vector.h"

// Rounding 16 values to integers adds up to 2 to their L2 norm, and rounding a scale to f16 up to 0.125.
static constexpr float NORM_ROUNDING_MARGIN = 2.25F;

// `scale`, raised in magnitude where the weights of the LANES outputs from `column` on need it.
INLINE vfloat limit_group_norms(vfloat scale, const matrix_block *in, size_t column) {
    vfloat max_squared_norm = {};
    for (size_t first = 0; first < BLOCK; first += HALF_BLOCK) {
        vfloat squared_norms[4] = {};
        for (size_t k = first; k < first + HALF_BLOCK; k += 4) {
            UNROLL for (size_t i = 0; i < 4; i++) {
                const vfloat w = v_load(&in->weights[k + i][column]);
                squared_norms[i] = v_fma(w, w, squared_norms[i]);
            }
        }
        max_squared_norm = v_max(max_squared_norm, v_max(squared_norms[0] + squared_norms[1],
                                                         squared_norms[2] + squared_norms[3]));
    }
    vfloat max_norm;
    for (int lane = 0; lane < LANES; lane++)
        max_norm[lane] = sqrtf(max_squared_norm[lane]);
    // A scale that is subnormal in f16 is rounded by up to 2^-25.
    const vfloat min_scale = max_norm / (MAX_WEIGHT_NORM - NORM_ROUNDING_MARGIN) + 0x1p-25F;
    return v_select(v_abs(scale) < min_scale, v_select(scale < 0, -min_scale, min_scale), scale);
}
