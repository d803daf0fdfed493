// Reads a block of a matrix from a checkpoint's layout.
#include "kernels/isa/isa.h"

#define LIST_4(F, first) F(first), F((first) + 1), F((first) + 2), F((first) + 3)
#if LANES == 4
#define LIST_LANES(F) LIST_4(F, 0)
#elif LANES == 8
#define LIST_LANES(F) LIST_4(F, 0), LIST_4(F, 4)
#else
#define LIST_LANES(F) LIST_4(F, 0), LIST_4(F, 4), LIST_4(F, 8), LIST_4(F, 12)
#endif

// Shuffle indices into two vectors. Each pattern is one instruction in every instruction set.
#define ZIP_LOW(lane) ((lane) % 2 * LANES + (lane) / 4 * 4 + (lane) % 4 / 2) // within groups of 4 lanes
#define ZIP_HIGH(lane) (ZIP_LOW(lane) + 2)
#define EVEN_GROUPS(lane) ((lane) / 4 * 8 + (lane) % 4)
#define ODD_GROUPS(lane) (EVEN_GROUPS(lane) + 4)
#define SHUFFLE(a, b, pattern) __builtin_shufflevector(a, b, LIST_LANES(pattern))

// Transposes the 4 x 4 submatrices, and then the matrix of submatrices.
INLINE void transpose_vectors(vfloat v[LANES]) {
    UNROLL for (int stage = 0; 1 << stage < LANES; stage++) {
        const int distance = stage < 2 ? 2 >> stage : 1 << stage;
        UNROLL for (int i = 0; i < LANES; i++) {
            if (i & distance) {
                const vfloat a = v[i - distance], b = v[i];
                v[i - distance] = stage < 2 ? SHUFFLE(a, b, ZIP_LOW) : SHUFFLE(a, b, EVEN_GROUPS);
                v[i] = stage < 2 ? SHUFFLE(a, b, ZIP_HIGH) : SHUFFLE(a, b, ODD_GROUPS);
            }
        }
    }
}

INLINE void gather_whole_block(pn_type type, stored_block in, matrix_block *out) {
    if (in.is_transposed) {
        for (size_t k = 0; k < BLOCK; k++) {
            UNROLL for (size_t column = 0; column < PANEL; column += LANES)
                v_store(&out->weights[k][column], v_read(type, in.values, k * in.stride + column, LANES));
        }
        return;
    }
    for (size_t column = 0; column < PANEL; column += LANES)
        for (size_t k = 0; k < BLOCK; k += LANES) {
            vfloat v[LANES];
            UNROLL for (size_t i = 0; i < LANES; i++) v[i] =
                v_read(type, in.values, (column + i) * in.stride + k, LANES);
            transpose_vectors(v);
            UNROLL for (size_t i = 0; i < LANES; i++) v_store(&out->weights[k + i][column], v[i]);
        }
}

void KERNEL(gather_block)(const stored_block *in, matrix_block *out) {
    stored_block whole = *in;
    matrix_block padded;
    if (in->input_count < BLOCK || in->output_count < PANEL) {
        padded = (matrix_block){};
        whole.values = (const char *)&padded;
        whole.stride = in->is_transposed ? PANEL : BLOCK;
        const size_t type_size = get_type_size(in->type);
        for (size_t row = 0; row < (in->is_transposed ? in->input_count : in->output_count); row++)
            memcpy((char *)&padded + row * whole.stride * type_size,
                   in->values + row * in->stride * type_size,
                   (in->is_transposed ? in->output_count : in->input_count) * type_size);
    }
    if (in->type == PN_F32)
        gather_whole_block(PN_F32, whole, out);
    else if (in->type == PN_F16)
        gather_whole_block(PN_F16, whole, out);
    else
        gather_whole_block(PN_BF16, whole, out);
}
