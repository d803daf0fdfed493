// The residual add fused with LayerNorm or RMSNorm. A row is read from memory once: the first pass adds and
// computes its moments, and the second normalizes it while it is still in cache. The second shares a loop
// with a later row's first, so that reads overlap writes.
#include "kernels/isa/isa.h"
#include "kernels/isa/vector_pair.h"

enum {
    ROW_BUFFER_BYTES = 65536, // a sum that bypasses the cache is buffered on the stack between the passes
    NARROW_ROW_BYTES = 2048,  // rows up to this size are pipelined two deep
    GROUP_LANES = PART_COUNT * LANES,
    GROUP_PAIRS = PART_COUNT / 2,
    FIRST_PASS_PARTS = NORM_ALL - NORM_SCALE,
    // Flags of a pass, beside the parts of a norm:
    PASS_STREAMING = NORM_ALL + 1,
    PASS_RECENTERED = 2 * PASS_STREAMING, // computes moments about pass_args.center
};

// An optional operand. If it is absent, `index_mask` is 0 and `data` holds GROUP_LANES identity elements,
// which spares the loops a branch.
typedef struct {
    const char *data;
    size_t index_mask;
} operand;

// A row whose moments are known, but which is not yet normalized. Empty if `out` is null.
typedef struct {
    const char *in;
    char *out;
    float mean, inverse_std;
} pending_row;

typedef struct {
    size_t width;
    const char *x;
    operand update, gamma, beta;
    float alpha, center;
    char *sum;          // receives the result of the add
    char *streamed_sum; // optional second destination, written with non-temporal stores
    pending_row pending;
} pass_args;

typedef struct {
    float mean, variance;
} moments;

#define REPEAT_4(x) x, x, x, x
#define REPEAT_64(x) REPEAT_4(REPEAT_4(REPEAT_4(x)))
alignas(64) static const float ones[GROUP_LANES] = {REPEAT_64(1)};
alignas(64) static const float negative_zeros[GROUP_LANES] = {REPEAT_64(-0.0F)};
alignas(64) static const uint16_t negative_zero_halves[GROUP_LANES] = {REPEAT_64(0x8000)};

INLINE operand create_operand(const void *data, const void *identity) {
    return data ? (operand){data, SIZE_MAX} : (operand){identity, 0};
}

// Elements `first` to `first + count` of the group of logical lanes that starts at element `base` of a row.
typedef struct {
    size_t base, first, count;
} pair_range;

INLINE vpair read_operand(pn_type type, lane_order order, operand source, pair_range range) {
    const size_t index = (range.base & source.index_mask) + range.first;
    return pair_read(type, order, source.data + index * get_type_size(type), range.count);
}

// The second pass, for one pair.
INLINE void normalize_pair(pn_type type, unsigned flags, const pass_args *args, pair_range range) {
    const size_t offset = (range.base + range.first) * get_type_size(type);
    const pending_row row = args->pending;
    const float mean = flags & NORM_VARIANCE && !(flags & NORM_MEAN) ? 0 : row.mean;
    const vpair v = pair_read(type, ORDER_SEQUENTIAL, row.in + offset, range.count);
    const vpair gamma = read_operand(PN_F32, ORDER_SEQUENTIAL, args->gamma, range);
    const vpair beta = read_operand(PN_F32, ORDER_SEQUENTIAL, args->beta, range);
    pair_write(type, ORDER_SEQUENTIAL, flags & PASS_STREAMING, row.out + offset, range.count,
               (vpair){v_fma((v.first - mean) * row.inverse_std, gamma.first, beta.first),
                       v_fma((v.second - mean) * row.inverse_std, gamma.second, beta.second)});
}

// Both passes, for one pair. Returns the values whose moments are to be accumulated.
INLINE vpair process_pair(pn_type type, unsigned flags, lane_order order, const pass_args *args,
                          pair_range range) {
    const size_t offset = (range.base + range.first) * get_type_size(type);
    vpair v = {};
    if (flags & FIRST_PASS_PARTS)
        v = pair_read(type, order, args->x + offset, range.count);
    if (flags & NORM_ADD) {
        const vpair update = read_operand(type, order, args->update, range);
        const vfloat alpha = v_set(args->alpha);
        v = (vpair){v_fma(v.first, alpha, update.first), v_fma(v.second, alpha, update.second)};
    }
    if (flags & NORM_SCALE && __builtin_expect(!!args->pending.out, 1))
        normalize_pair(type, flags, args, range); // before the write below, since rows share the row buffer
    if (flags & NORM_ADD && flags & PASS_STREAMING && __builtin_expect(!!args->streamed_sum, 1))
        pair_write(type, order, true, args->streamed_sum + offset, range.count, v);
    if (flags & NORM_ADD)
        v = pair_write(type, order, false, args->sum + offset, range.count, v);
    return flags & PASS_RECENTERED ? (vpair){v.first - args->center, v.second - args->center} : v;
}

// A row's last, partial pair. The result is in ORDER_NATIVE, and zero past the row.
INLINE vpair process_tail(pn_type type, unsigned flags, const pass_args *args) {
    const size_t count = args->width % PAIR_LANES, first_count = min_size(count, LANES);
    const vpair v =
        process_pair(type, flags, ORDER_SEQUENTIAL, args, (pair_range){args->width - count, 0, count});
    return pair_reorder(
        type, ORDER_NATIVE,
        (vpair){v_mask_tail(v.first, first_count, 0), v_mask_tail(v.second, count - first_count, 0)});
}

INLINE void accumulate_pair(unsigned flags, vpair v, vpair *sum, vpair *square_sum) {
    if (flags & NORM_MEAN)
        *sum = (vpair){sum->first + v.first, sum->second + v.second};
    if (flags & NORM_VARIANCE)
        *square_sum = (vpair){v_fma(v.first, v.first, square_sum->first),
                              v_fma(v.second, v.second, square_sum->second)};
}

// The reduction tree of v_reduce_sum, for pairs in ORDER_NATIVE.
INLINE float reduce_pairs(pn_type type, vpair pairs[GROUP_PAIRS]) {
    UNROLL for (int half = GROUP_PAIRS / 2; half > 0; half /= 2) {
        UNROLL for (int i = 0; i < half; i++) accumulate_pair(NORM_MEAN, pairs[i + half], &pairs[i], nullptr);
    }
    const vpair pair = pair_reorder(type, ORDER_SEQUENTIAL, pairs[0]);
    vfloat v = pair.first + pair.second;
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) v += v_swap(v, distance);
    return v[0];
}

// Prefetches the inputs at the start of each cache line. On AVX2 that slows down rows that are in cache.
INLINE void prefetch_inputs(pn_type type, unsigned flags, const pass_args *args, pair_range range) {
    const size_t type_size = get_type_size(type), first_byte = range.first * type_size;
    if (flags & FIRST_PASS_PARTS && (flags & PASS_STREAMING || LANES != 8) && first_byte % 64 == 0) {
        UNROLL for (size_t offset = first_byte; offset < first_byte + PAIR_LANES * type_size; offset += 64) {
            prefetch((uintptr_t)args->x + range.base * type_size + offset + PREFETCH_DISTANCE);
            if (flags & NORM_ADD)
                prefetch((uintptr_t)args->update.data + (range.base & args->update.index_mask) * type_size +
                         offset + PREFETCH_DISTANCE);
        }
    }
}

// One loop over a row, which does the parts in `flags`: NORM_SCALE for the pending row, and the others for
// this one. Returns the means of the sum and of its square.
INLINE moments run_pass(pn_type type, unsigned flags, pass_args args) {
    const size_t paired_width = args.width / PAIR_LANES * PAIR_LANES;
    vpair sums[GROUP_PAIRS], square_sums[GROUP_PAIRS];
    UNROLL for (size_t i = 0; i < GROUP_PAIRS; i++) sums[i] = square_sums[i] = (vpair){};
    for (size_t base = 0;; base += GROUP_LANES) {
        UNROLL for (size_t i = 0; i < GROUP_PAIRS; i++) {
            const pair_range range = {base, i * PAIR_LANES, PAIR_LANES};
            if (__builtin_expect(base + range.first == paired_width, 0))
                goto tail;
            prefetch_inputs(type, flags, &args, range);
            accumulate_pair(flags, process_pair(type, flags, ORDER_NATIVE, &args, range), &sums[i],
                            &square_sums[i]);
        }
    }
tail:
    if (__builtin_expect(paired_width < args.width, 0)) {
        const vpair v = process_tail(type, flags, &args);
        UNROLL for (size_t i = 0; i < GROUP_PAIRS; i++) {
            if (i == paired_width / PAIR_LANES % GROUP_PAIRS)
                accumulate_pair(flags, v, &sums[i], &square_sums[i]);
        }
    }
    return (moments){flags & NORM_MEAN ? reduce_pairs(type, sums) / (float)args.width : 0,
                     flags & NORM_VARIANCE ? reduce_pairs(type, square_sums) / (float)args.width : 0};
}

// Each pass is compiled once, as a function of its own, so that its loop has all the registers.
typedef moments pass_function(const pass_args *args);

// clang-format off
#define FOR_EACH_PASS(X, type) \
    X(type, add, NORM_ADD) \
    X(type, mean, NORM_MEAN) \
    X(type, recentered, NORM_MEAN | NORM_VARIANCE | PASS_RECENTERED) \
    X(type, scale, NORM_SCALE) \
    X(type, rms, NORM_VARIANCE | NORM_SCALE) \
    X(type, layer, NORM_MEAN | NORM_VARIANCE | NORM_SCALE) \
    X(type, add_rms, NORM_ALL - NORM_MEAN) \
    X(type, add_layer, NORM_ALL) \
    X(type, streaming_scale, PASS_STREAMING | NORM_SCALE) \
    X(type, streaming_rms, PASS_STREAMING | NORM_VARIANCE | NORM_SCALE) \
    X(type, streaming_layer, PASS_STREAMING | NORM_MEAN | NORM_VARIANCE | NORM_SCALE) \
    X(type, streaming_add_rms, PASS_STREAMING | (NORM_ALL - NORM_MEAN)) \
    X(type, streaming_add_layer, PASS_STREAMING | NORM_ALL)
// clang-format on
#define FOR_EACH_TYPE_AND_PASS(X) FOR_EACH_PASS(X, PN_F32) FOR_EACH_PASS(X, PN_F16) FOR_EACH_PASS(X, PN_BF16)

#define DEFINE_PASS(type, name, flags)                                                                       \
    static moments run_##name##_##type(const pass_args *args) { return run_pass(type, flags, *args); }
FOR_EACH_TYPE_AND_PASS(DEFINE_PASS)

#define LIST_PASS(type, name, flags) [type][flags] = run_##name##_##type,
static pass_function *const passes[PN_BF16 + 1][2 * PASS_RECENTERED] = {FOR_EACH_TYPE_AND_PASS(LIST_PASS)};

// The variance is the mean square about a center, minus the squared distance of the mean from that center.
// About zero this is safe only while the mean is within one standard deviation, where at most one bit
// cancels. Any other row's moments are recomputed about its mean, as in the two-pass algorithm.
INLINE moments compute_stable_moments(const pn_add_norm_options *options, const char *row,
                                      moments about_zero) {
    const float mean = about_zero.mean;
    const float variance = about_zero.variance - mean * mean;
    if (__builtin_expect(mean * mean <= variance && variance < INFINITY, 1))
        return (moments){mean, variance};
    const moments about_mean = passes[options->type][NORM_MEAN | NORM_VARIANCE | PASS_RECENTERED](
        &(pass_args){.width = options->width, .x = row, .center = mean});
    const float refined_variance = about_mean.variance - about_mean.mean * about_mean.mean;
    return (moments){mean + about_mean.mean, refined_variance < 0 ? 0 : refined_variance};
}

// A row after its first pass.
typedef struct {
    const char *values;
    moments about_zero;
} measured_row;

// Completes the moments that the first pass computed, and exchanges them with args->moments.
INLINE pending_row finish_moments(const norm_kernel_args *args, unsigned parts, size_t row_index,
                                  measured_row row) {
    const pn_add_norm_options *options = &args->options;
    moments result = row.about_zero;
    if (!(parts & NORM_MEAN) && parts & (NORM_VARIANCE | NORM_SCALE))
        result.mean = args->moments[2 * row_index];
    if (!(parts & NORM_VARIANCE) && parts & NORM_SCALE)
        result.variance = args->moments[2 * row_index + 1];
    if (parts & NORM_VARIANCE && options->kind == PN_LAYER_NORM)
        result = compute_stable_moments(options, row.values, result);
    if (args->moments && parts & (NORM_MEAN | NORM_VARIANCE))
        memcpy(args->moments + 2 * row_index, &result, sizeof result);
    if (!(parts & NORM_SCALE))
        return (pending_row){};
    const size_t offset = row_index * args->stride * get_type_size(options->type);
    char *out = (char *)options->out + offset; // NOLINT(*NullPointerArithm): NORM_SCALE requires `out`
    // An overflowed variance must give NaN, not a row of zeros.
    const float inverse_std = result.variance < INFINITY ? 1 / sqrtf(result.variance + options->eps) : NAN;
    return (pending_row){row.values, out, result.mean, inverse_std};
}

// With a `row_buffer`, the results bypass the cache.
static void add_norm_rows(const norm_kernel_args *args, unsigned parts, size_t first_row, size_t end_row,
                          char *row_buffer) {
    const pn_add_norm_options *options = &args->options;
    const size_t type_size = get_type_size(options->type);
    const bool has_add =
        options->update || options->alpha != 1 || (options->sum && options->sum != options->x);
    const unsigned store_flag = row_buffer ? PASS_STREAMING : 0;
    const unsigned flags = (has_add ? parts & NORM_ADD : 0) |
                           (options->kind == PN_LAYER_NORM ? parts & NORM_MEAN : 0) |
                           (parts & NORM_VARIANCE ? NORM_VARIANCE | NORM_SCALE : 0) | store_flag;
    char *sums = options->sum ? options->sum : options->out;
    const char *inputs = has_add && !(parts & NORM_ADD) ? sums : options->x;
    pass_args pass = {.width = options->width,
                      .update = create_operand(options->update, type_size == 4 ? (const void *)negative_zeros
                                                                               : negative_zero_halves),
                      .gamma = create_operand(options->gamma, ones),
                      .beta = create_operand(options->beta, negative_zeros),
                      .alpha = isnan(options->alpha) ? NAN : options->alpha}; // a NaN loses its payload
    // A row's second pass runs with the first pass of the row `lag` later. With a lag of 2, the reduction and
    // the square root each overlap a pass, which pays while the rows are narrow.
    const size_t lag = options->width * type_size <= NARROW_ROW_BYTES ? 2 : 1;
    measured_row measured[2];
    for (size_t row_index = first_row; row_index < end_row + lag; row_index++) {
        const size_t offset = row_index * args->stride * type_size, slot = row_index & (lag - 1);
        pass.pending.out = nullptr;
        if (row_index >= first_row + lag)
            pass.pending = finish_moments(args, parts, row_index - lag, measured[slot]);
        if (pass.pending.out && (row_index >= end_row || !(flags & NORM_SCALE)))
            passes[options->type][NORM_SCALE | store_flag](&pass);
        if (row_index >= end_row)
            continue;
        pass.x = inputs + offset;
        if (flags & NORM_ADD) {
            pass.update.data = options->update ? (const char *)options->update + offset : pass.update.data;
            pass.sum = row_buffer ? row_buffer + slot * NARROW_ROW_BYTES : sums + offset;
            pass.streamed_sum = options->sum ? sums + offset : nullptr;
        }
        measured[slot] = (measured_row){flags & NORM_ADD ? pass.sum : pass.x,
                                        flags ? passes[options->type][flags](&pass) : (moments){}};
    }
}

[[gnu::noinline]] static void stream_rows(const norm_kernel_args *args, size_t first_row, size_t end_row) {
    alignas(64) char row_buffer[ROW_BUFFER_BYTES];
    add_norm_rows(args, NORM_ALL, first_row, end_row, row_buffer);
    v_fence();
}

void KERNEL(add_norm)(const norm_kernel_args *args, unsigned parts, size_t first_row, size_t end_row) {
    const pn_add_norm_options *options = &args->options;
    const size_t type_size = get_type_size(options->type), row_bytes = options->width * type_size;
    const uintptr_t alignment =
        (uintptr_t)options->sum | (uintptr_t)options->out | row_bytes | args->stride * type_size;
    if (args->is_streaming && parts == NORM_ALL && alignment % get_streaming_alignment(options->type) == 0 &&
        row_bytes <= ROW_BUFFER_BYTES)
        stream_rows(args, first_row, end_row);
    else
        add_norm_rows(args, parts, first_row, end_row, nullptr);
}

void KERNEL(rescale)(const float *in, float *out, size_t length, float mean, float scale, float shift) {
    FOR_EACH_VECTOR(length,
                    v_write(PN_F32, out, index, count,
                            v_fma(v_read(PN_F32, in, index, count) - mean, v_set(scale), v_set(shift))));
}
