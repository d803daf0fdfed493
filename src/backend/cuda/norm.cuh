// The residual add fused with a norm. A block holds one row in registers, so each tensor is accessed once.
#pragma once

#include "launcher.cuh"

struct row_moments {
    float mean, variance;
};

// `for_each_element(f)` calls f(x, is_padding) on this thread's share of the block's row; padding is zero.
//
// One reduction gives the mean and the mean square. Their difference loses at most one bit if the mean is
// within one standard deviation of zero. Any other row is measured again about its mean.
__device__ row_moments compute_moments(const norm_spec &norm, auto &&for_each_element) {
    if (norm.kind == NORM_KIND_DYT)
        return {};
    float sums[2] = {};
    for_each_element([&](float x, bool) {
        sums[0] += x;
        sums[1] = fmaf(x, x, sums[1]);
    });
    reduce_block<sum_operator>(sums);
    const float mean = norm.kind == NORM_KIND_LAYER ? sums[0] * norm.inverse_width : 0;
    const float variance = sums[1] * norm.inverse_width - mean * mean;
    if (mean * mean <= variance && variance < INFINITY)
        return {mean, variance};
    float sum = 0;
    for_each_element([&](float x, bool is_padding) { sum += is_padding ? 0 : (x - mean) * (x - mean); });
    return {mean, reduce_block<sum_operator>(sum) * norm.inverse_width};
}

template <int N>
__device__ float_vector<N> normalize_vector(const norm_spec &norm, row_moments moments, float_vector<N> x,
                                            const float_vector<N> &gamma, const float_vector<N> &beta) {
    // An overflowed variance gives NaN, and not a row of zeros.
    const float scale = moments.variance < INFINITY ? rsqrtf(moments.variance + norm.eps) : NAN;
    if (norm.kind == NORM_KIND_DYT)
        UNROLLED_FOR (int i = 0; i < N; i++)
            x[i] = tanhf(DYT_ALPHA * x[i]);
    else
        UNROLLED_FOR (int i = 0; i < N; i++)
            x[i] = (x[i] - moments.mean) * scale;
    UNROLLED_FOR (int i = 0; i < N; i++)
        x[i] = fmaf(x[i], gamma[i], beta[i]);
    return x;
}

// Together these are the fused kernel. Launched one at a time, they are the baselines.
enum { STAGE_ADD = 1, STAGE_MEAN = 2, STAGE_VARIANCE = 4, STAGE_SCALE = 8, STAGE_NORM = 14 };

constexpr int MAX_NORM_THREADS = 1024, MAX_NORM_ELEMENTS_PER_THREAD = 32;

template <typename T, int VECTOR_COUNT>
__global__ void __launch_bounds__(MAX_NORM_THREADS)
    add_norm_kernel(kernel_timing *timing, add_norm_op op, int stages, bf16 *bf16_out) {
    constexpr int N = 16 / sizeof(T);
    const kernel_scope scope(timing);
    const size_t row_offset = blockIdx.x * op.x.stride;
    const auto get_column = [](int v) { return int(N * (v * blockDim.x + threadIdx.x)); };
    const auto get_address = [&](tensor t, int v) {
        return reinterpret_cast<T *>(t.data) + row_offset + get_column(v);
    };
    if (blockIdx.x == 0) {
        prefetch_range(op.norm.gamma, op.norm.gamma ? op.width * sizeof(float) : 0);
        prefetch_range(op.norm.beta, op.norm.beta ? op.width * sizeof(float) : 0);
    }
    scope.wait_for_inputs();

    uint4 x_bits[VECTOR_COUNT] = {}, update_bits[VECTOR_COUNT] = {};
    UNROLLED_FOR (int v = 0; v < VECTOR_COUNT; v++) {
        if (get_column(v) < op.width)
            x_bits[v] = *reinterpret_cast<const uint4 *>(get_address(op.x, v));
        if (get_column(v) < op.width && op.update.data)
            update_bits[v] = *reinterpret_cast<const uint4 *>(get_address(op.update, v));
    }
    float_vector<N> x[VECTOR_COUNT];
    UNROLLED_FOR (int v = 0; v < VECTOR_COUNT; v++) {
        const int valid_count = op.width - get_column(v);
        x[v] = unpack_vector<T>(x_bits[v]);
        if (stages & STAGE_ADD) {
            const auto update = unpack_vector<T>(update_bits[v]);
            UNROLLED_FOR (int i = 0; i < N; i++)
                x[v][i] = fmaf(op.alpha, x[v][i], update[i]);
            if (op.sum.data && valid_count > 0)
                store_vector(get_address(op.sum, v), x[v]);
            x[v] = unpack_vector<T>(pack_vector<T>(x[v]));
        }
        if (op.width % N)
            UNROLLED_FOR (int i = 1; i < N; i++)
                x[v][i] = i < valid_count ? x[v][i] : 0;
    }
    if (!(stages & STAGE_NORM))
        return;

    float *const stored = op.moments.get_row(blockIdx.x);
    const row_moments moments =
        stages == STAGE_SCALE ? row_moments{stored[0], stored[1]}
                              : compute_moments(op.norm, [&](auto &&function) {
                                    UNROLLED_FOR (int i = 0; i < N * VECTOR_COUNT; i++)
                                        function(x[i / N][i % N], get_column(i / N) + i % N >= op.width);
                                });
    if (op.moments.data && threadIdx.x == 0 && stages & STAGE_MEAN)
        stored[0] = moments.mean;
    if (op.moments.data && threadIdx.x == 0 && stages & STAGE_VARIANCE)
        stored[1] = moments.variance;
    if (!(stages & STAGE_SCALE))
        return;

    UNROLLED_FOR (int v = 0; v < VECTOR_COUNT; v++) {
        const int column = get_column(v);
        if (column >= op.width)
            break;
        const auto out = normalize_vector(op.norm, moments, x[v], load_vector<N>(op.norm.gamma, column, 1),
                                          load_vector<N>(op.norm.beta, column));
        if (op.format != output_format::BF16)
            store_vector(get_address(op.out, v), out);
        if (bf16_out)
            store_vector(bf16_out + size_t(blockIdx.x) * align_up(op.width, BLOCK) + column, out);
    }
}

// Few rows are bound by latency, and use as many threads as they can. Many rows are bound by bandwidth, and
// need several loads in flight per thread.
template <typename T, int VECTOR_COUNT = 1>
void launch_norm_stages(launcher &l, const add_norm_op &op, int stages) {
    constexpr int ELEMENTS_PER_THREAD = VECTOR_COUNT * 16 / sizeof(T);
    const int thread_count = align_up(ceil_div(op.width, ELEMENTS_PER_THREAD), WARP_SIZE);
    if constexpr (ELEMENTS_PER_THREAD < MAX_NORM_ELEMENTS_PER_THREAD) {
        const bool prefers_more_loads =
            op.row_count >= l.gpu.sm_count && VECTOR_COUNT == 1 && thread_count > 4 * WARP_SIZE;
        if (thread_count > MAX_NORM_THREADS || prefers_more_loads)
            return launch_norm_stages<T, 2 * VECTOR_COUNT>(l, op, stages);
    }
    if (thread_count > MAX_NORM_THREADS)
        throw_error(PN_UNSUPPORTED, "a norm of width %d is not supported; the maximum is %d", op.width,
                    MAX_NORM_ELEMENTS_PER_THREAD * MAX_NORM_THREADS);
    l.launch(add_norm_kernel<T, VECTOR_COUNT>, {dim3(op.row_count), thread_count}, op, stages,
             l.reserve_bf16_output(op.format, op.row_count, op.width));
}

inline bool has_add_stage(const add_norm_op &op) {
    return op.update.data || op.alpha != 1 || (op.sum.data && op.sum != op.x);
}

template <typename T = float> void launch_operation(launcher &l, add_norm_op op) {
    const bool has_add = has_add_stage(op);
    const int add_stage = has_add ? STAGE_ADD : 0;
    if (!op.norm.width || op.method == PN_FUSED || op.method == PN_FOLDED)
        return launch_norm_stages<T>(l, op, add_stage | (op.norm.width ? STAGE_NORM : 0));
    if (has_add) {
        op.sum = op.sum.data ? op.sum : op.out;
        launch_norm_stages<T>(l, op, STAGE_ADD);
        op.x = op.sum;
        op.update = {};
    }
    if (op.method == PN_UNFUSED || op.norm.kind == NORM_KIND_DYT)
        return launch_norm_stages<T>(l, op, STAGE_NORM);
    if (!op.moments.data)
        op.moments = {l.reserve(l.moments, 2 * size_t(op.row_count)), 2};
    if (op.norm.kind == NORM_KIND_LAYER)
        launch_norm_stages<T>(l, op, STAGE_MEAN);
    launch_norm_stages<T>(l, op,
                          op.norm.kind == NORM_KIND_LAYER ? STAGE_VARIANCE : STAGE_MEAN | STAGE_VARIANCE);
    launch_norm_stages<T>(l, op, STAGE_SCALE);
}

// QK-norm in place. A block normalizes one group of a row: a head, or a whole projection.
__global__ void qk_norm_kernel(kernel_timing *timing, qk_norm_op op) {
    const kernel_scope scope(timing);
    const int query_group_count = op.query_width / op.query_norm.width;
    const int group = blockIdx.y;
    const bool is_query = group < query_group_count;
    const norm_spec norm = is_query ? op.query_norm : op.key_norm;
    float *const x =
        op.qkv.get_row(blockIdx.x) +
        (is_query ? group * norm.width : op.query_width + (group - query_group_count) * norm.width);
    scope.wait_for_inputs();
    const row_moments moments = compute_moments(norm, [&](auto &&function) {
        ROLLED_FOR (int i = threadIdx.x; i < norm.width; i += blockDim.x)
            function(x[i], false);
    });
    ROLLED_FOR (int i = threadIdx.x; i < norm.width; i += blockDim.x)
        x[i] = normalize_vector<1>(norm, moments, {x[i]}, load_vector<1>(norm.gamma, i, 1),
                                   load_vector<1>(norm.beta, i))[0];
}

inline void launch_operation(launcher &l, const qk_norm_op &op) {
    const int group_count = op.query_width / op.query_norm.width + op.key_width / op.key_norm.width;
    const int thread_count =
        std::min(512, align_up(std::max(op.query_norm.width, op.key_norm.width), WARP_SIZE));
    l.launch(qk_norm_kernel, {dim3(op.row_count, group_count), thread_count}, op);
}
