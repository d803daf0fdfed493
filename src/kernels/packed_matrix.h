// The memory layout of weight matrices.
//
// A matrix is split into panels of PANEL outputs, each stored input by input. A vector of weights
// thus serves several outputs, each output is one chain of multiply-adds in the order of the inputs, and
// the result cannot depend on the vector width, the batch size or the thread that computed it.
//
//   f32, f16   [inputs][PANEL]
//   bf16       [inputs / 2][PANEL][2]
//   q8         for each BLOCK of inputs: f16 scales [PANEL], and
//              bytes [BLOCK / 4][PANEL][4] that hold weight / scale + 128
//   q4         the same with bytes [BLOCK / 8][PANEL][4], whose low halves hold four inputs' weight / scale
//              + 8, and whose high halves the next four's
//   q5         the low four bits of weight / scale + 16 as in q4. Bytes [PANEL][4] of fifth bits precede
//   every
//              four rows: bits j and j + 4 of a byte belong to the halves of that byte in row j
//
// q4, q5 and optionally q8 store each block's Hadamard transform, and activations are transformed to match.
// The transform is orthogonal, so it preserves the dot product, and it spreads a large weight or activation
// over the block, which lowers the scale.
//
// A panel that is not f32 may start with [outlier_count][PANEL] weights in f32, which are then zero in the
// rest.
#pragma once

#include "base/memory.h"
#include "prenorm.h"

enum { PANEL = 32, BLOCK = 64, HALF_BLOCK = BLOCK / 2, MAX_OUTLIERS = 16 };

/* Without VNNI, x86 multiplies bytes fastest if it sums them in 16 bits. One such sum takes a *group* of 16
 * inputs: the even or the odd pairs of half a block. With q5 it cannot overflow, nor with q4 over a whole
 * block. For q8, scales are raised until each group's levels have at most these L2 norms, whose product
 * bounds the sum (Cauchy-Schwarz), and until no pair of activations adds up to more than 128 in magnitude.
 * Every instruction set does so. */
enum { MAX_WEIGHT_NORM = 208, MAX_ACTIVATION_NORM = INT16_MAX / MAX_WEIGHT_NORM };

// A storage type that only weights=q4 selects.
static constexpr pn_type TYPE_Q5 = (pn_type)(PN_Q4 + 1);

typedef struct {
    pn_type type;
    size_t input_count, output_count;
    size_t outlier_count;                    // input channels that are too large to quantize
    uint32_t outlier_channels[MAX_OUTLIERS]; // their indices
    uint8_t *panels;
    const float *bias;  // [outputs, rounded up to PANEL], optional
    bool is_rotated_q8; // false in a draft model, since head screening bounds the error of unrotated rows
} packed_matrix;

// BLOCK inputs of one panel in float32, zero past the matrix's edges: the intermediate form of every
// conversion.
typedef struct {
    alignas(64) float weights[BLOCK][PANEL];
} matrix_block;

// BLOCK activations in int8. A row is the outlier channels in f32, then these.
typedef struct {
    float scale;
    uint32_t initial_sums[2]; // of the accumulators; they cancel the offset that the weights are stored with
    int8_t values[BLOCK];
} quantized_block;

static inline bool has_nibbles(pn_type type) { return type == PN_Q4 || type == TYPE_Q5; }
static inline bool is_quantized(pn_type type) { return type == PN_Q8 || has_nibbles(type); }
static inline bool is_rotated(const packed_matrix *m) { return has_nibbles(m->type) || m->is_rotated_q8; }
static inline size_t get_panel_count(const packed_matrix *m) { return divide_up(m->output_count, PANEL); }
static inline size_t get_block_count(const packed_matrix *m) { return divide_up(m->input_count, BLOCK); }

static inline size_t get_weight_bits(pn_type type) {
    return type == PN_F32 ? 32 : type == PN_Q8 ? 8 : type == TYPE_Q5 ? 5 : type == PN_Q4 ? 4 : 16;
}
static inline size_t get_block_bytes(pn_type type) {
    return PANEL * (BLOCK * get_weight_bits(type) / 8 + (is_quantized(type) ? sizeof(uint16_t) : 0));
}

static inline size_t get_outlier_bytes(const packed_matrix *m) {
    return m->outlier_count * PANEL * sizeof(float);
}
static inline size_t get_panel_bytes(const packed_matrix *m) {
    return get_outlier_bytes(m) + get_block_count(m) * get_block_bytes(m->type);
}
static inline size_t get_matrix_bytes(const packed_matrix *m) {
    return get_panel_count(m) * get_panel_bytes(m);
}
static inline uint8_t *get_panel(const packed_matrix *m, size_t panel) {
    return m->panels + panel * get_panel_bytes(m);
}
static inline uint8_t *get_block(const packed_matrix *m, size_t panel, size_t block) {
    return get_panel(m, panel) + get_outlier_bytes(m) + block * get_block_bytes(m->type);
}

// The floats between rows of activations: whole blocks, and a cache line more, which keeps the rows of a
// tile out of each other's cache sets.
static inline size_t get_row_stride(size_t width) { return round_up(width, BLOCK) + 16; }

// The bytes of BLOCK activations.
static inline size_t get_input_block_bytes(pn_type compute_type) {
    return compute_type == PN_Q8 ? sizeof(quantized_block) : BLOCK * get_weight_bits(compute_type) / 8;
}

// The bytes between rows of activations in bf16 or int8, for multiplication by `m`: an odd number of cache
// lines, and never more than float32 takes.
static inline size_t get_quantized_stride(const packed_matrix *m, pn_type compute_type) {
    const size_t per_block = get_input_block_bytes(compute_type);
    return (divide_up(m->outlier_count * sizeof(float) + get_block_count(m) * per_block, 64) | 1) * 64;
}
