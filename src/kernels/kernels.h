// Single-threaded math on plain pointers. Each kernel is written once, in isa/, and compiled for every
// instruction set. All sets but "blas" give bit-identical float32 results.
#pragma once

#include "base/error.h"
#include "kernels/attention.h"
#include "kernels/packed_matrix.h"
#include "kernels/types.h"

// out (=, += or *=) act(in x weights + bias). Whole panels are written, so rows of `out` are padded to PANEL.
typedef struct {
    const packed_matrix *weights;
    pn_type compute_type; // PN_F32, or the form that quantize_row gave `in`
    const void *in;
    size_t in_stride; // bytes
    float *out;
    size_t out_stride; // floats
    activation act;
    output_mode mode;
    size_t panel_distance; // between the indices of a part's panels
} gemm_args;

enum { TILE_ROWS = 12, MAX_HALF_PANEL_ROWS = 3, PREFETCH_DISTANCE = 4096 };

// The outputs to compute. A half takes at most MAX_HALF_PANEL_ROWS rows. A few rows take up to
// get_max_tile_panels panels at once, since a core reads several streams faster than one.
typedef enum { WHOLE_PANEL, TWO_PANELS, THREE_PANELS, FOUR_PANELS, FIRST_HALF, SECOND_HALF } panel_part;

static inline bool is_half_panel(panel_part part) { return part >= FIRST_HALF; }
static inline size_t count_part_panels(panel_part part) { return is_half_panel(part) ? 1 : part + 1; }
static inline panel_part get_panel_part(size_t panel_count) {
    return panel_count > 3   ? FOUR_PANELS
           : panel_count > 2 ? THREE_PANELS
           : panel_count > 1 ? TWO_PANELS
                             : WHOLE_PANEL;
}

// out [rows][PANEL] = in [rows][depth] x weights [depth][PANEL], for 1 to TILE_ROWS rows.
typedef struct {
    const void *in;
    size_t in_stride; // bytes
    const void *weights;
    size_t depth;
    float *out;
    size_t out_stride;          // floats
    bool accumulates;           // continue the sums that `out` holds
    uintptr_t prefetch_address; // memory to prefetch during the multiplication
    size_t prefetch_stride;     // bytes of it to prefetch per 2 cache lines of weights
    panel_part part;
    size_t panel_stride; // bytes between the weights of the part's panels
} microkernel_args;

// Up to BLOCK inputs and PANEL outputs of a matrix as a checkpoint stores it.
typedef struct {
    pn_type type; // PN_F32, PN_F16 or PN_BF16
    const char *values;
    size_t stride; // elements between rows
    size_t input_count, output_count;
    bool is_transposed; // [inputs][outputs] rather than [outputs][inputs]
} stored_block;

// The parts of a norm. Together they are the fused kernel; one at a time, the baselines.
enum { NORM_ADD = 1, NORM_MEAN = 2, NORM_VARIANCE = 4, NORM_SCALE = 8, NORM_ALL = 15 };

typedef struct {
    pn_add_norm_options options; // alpha is never 0
    size_t stride;               // elements between rows
    float *moments;              // [rows][2]: mean and variance. Required when the parts run separately
    bool is_streaming;           // bypass the cache with the results, where alignment allows
} norm_kernel_args;

typedef struct {
    float max, sum; // of exp(x - max)
} exp_sum;

typedef struct kernels {
    const char *name;

    // Rows `first_row` to `end_row` of a matrix multiplication, for the `part` that starts at `panel_index`.
    void (*gemm_panel)(const gemm_args *args, size_t panel_index, panel_part part, size_t first_row,
                       size_t end_row);
    size_t (*get_max_tile_panels)(pn_type type, pn_type compute_type, size_t row_count);
    void (*gemm_microkernel)(const microkernel_args *args, size_t row_count); // in float32
    // Rounds a row of activations to PN_BF16 or PN_Q8, for multiplication by `weights`. `in` is readable, and
    // finite, up to a whole block.
    void (*quantize_row)(const packed_matrix *weights, pn_type compute_type, const float *in, void *out);

    void (*pack_block)(const packed_matrix *matrix, size_t panel_index, size_t block_index,
                       matrix_block *in); // overwrites `in`
    void (*unpack_block)(const packed_matrix *matrix, size_t panel_index, size_t block_index,
                         matrix_block *out);
    void (*unpack_output)(const packed_matrix *matrix, size_t output_index,
                          float *out); // its weights, [inputs]
    // Adds each output's sum of (a - b)^2 to `squared_errors` [PANEL], and of a^2 to `squared_norms`.
    void (*compare_blocks)(const matrix_block *a, const matrix_block *b, float *squared_errors,
                           float *squared_norms);
    void (*convert_to_f32)(pn_type type, const void *in, float *out, size_t count);
    void (*gather_block)(const stored_block *in, matrix_block *out);
    // out (= or +=) deviation * N(0, 1), from the elements of get_random_bits(key) from `first_index` on.
    void (*draw_normals)(uint64_t key, uint64_t first_index, float deviation, bool accumulates, float *out,
                         size_t count);

    void (*add_norm)(const norm_kernel_args *args, unsigned parts, size_t first_row, size_t end_row);
    // out = (in - mean) * scale + shift
    void (*rescale)(const float *in, float *out, size_t count, float mean, float scale, float shift);

    // Attention; kernels/attention.h states the contracts.
    void (*store_key_value)(const kv_head *cache, size_t position, const float *key, const float *value);
    void (*compute_scores)(const attention_tile *tile);
    void (*sum_values)(const attention_tile *tile);
    void (*softmax)(float *x, size_t count, float scale);             // of scale * x, in place; scale > 0
    void (*soft_cap)(float *x, size_t count, float scale, float cap); // x = cap * tanh(scale * x / cap)
    exp_sum (*sum_exponentials)(const float *x, size_t count);
    // The first index from `first` on whose value is above `threshold` or NaN; else `count`.
    size_t (*find_above)(const float *x, size_t first, size_t count, float threshold);

    // The machine's limits: loops that only read, only multiply, or only move an add + norm's bytes.
    float (*benchmark_read)(const void *memory, size_t byte_count);
    uint64_t (*benchmark_fma)(pn_type compute_type, size_t iteration_count); // returns the operation count
    void (*benchmark_stream)(const void *x, const void *update, void *sum, void *out, size_t byte_count,
                             bool is_streaming);
} kernels;

// The path called `name`; if that is NULL, the one in $PRENORM_KERNELS; else the best for this CPU.
pn_status kernels_select(const char *name, const kernels **selected, pn_error *error);

// Variant `index` of those that this CPU can run, best first; NULL after the last, which is "blas".
const kernels *kernels_get_variant(size_t index);
