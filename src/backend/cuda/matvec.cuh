// Matrix multiplication for a few rows, as in decoding. It is bound by reading the weights, so each block
// starts to read its share while the previous kernel still runs.
//
// A block owns adjacent pairs of weight rows: two outputs, or the gate and up projections of one. A work item
// is one chunk of a pair's inputs. The warps take items in turn, and the epilogue adds the chunks in order.
#pragma once

#include "epilogue.cuh"
#include "norm.cuh"

constexpr int MAX_MATVEC_ROWS = 4, MATVEC_THREADS = 512;
constexpr int LOADS_PER_LANE = 4, CHUNK_VECTORS = LOADS_PER_LANE * WARP_SIZE; // a vector is 16 bytes

constexpr int PREFETCH_BYTES = 64 << 10; // to L2, per block, beyond the weights that its registers hold

struct matvec_plan {
    int pair_count, pairs_per_block;
    int vector_count, chunk_count; // per weight row
};

// A row of float32 inputs in shared memory. A vector of 16-bit weights needs two quads, so even and odd quads
// are stored apart, which avoids bank conflicts.
template <typename Weight> struct staged_row {
    static constexpr int QUADS_PER_VECTOR = sizeof(float) / sizeof(Weight);
    quad *quads;
    int vector_count;

    __device__ int get_quad_count() const { return vector_count * QUADS_PER_VECTOR; }
    __device__ quad &get_quad(int vector, int part) const { return quads[part * vector_count + vector]; }
    __device__ quad &operator[](unsigned index) const {
        return get_quad(index / QUADS_PER_VECTOR, index % QUADS_PER_VECTOR);
    }
    // Each thread copies the quads that it later normalizes. The padding is zero.
    __device__ void start_copy(const float *source, int width) const {
        for (int q = threadIdx.x; q < get_quad_count(); q += blockDim.x)
            copy_async(&(*this)[q], source + (4 * q < width ? 4 * q : 0), 4 * max(0, min(4, width - 4 * q)));
    }
};

// The folded norm. Every block repeats it, which takes less time than a kernel of its own.
template <typename Weight>
__device__ void normalize_input(const linear_op &op, int row, staged_row<Weight> x, staged_row<Weight> gamma,
                                staged_row<Weight> beta) {
    const norm_spec &norm = op.input_norm;
    const row_moments moments = compute_moments(norm, [&](auto &&function) {
        ROLLED_FOR (int q = threadIdx.x; 4 * q < norm.width; q += blockDim.x) {
            const quad values = x[q];
            UNROLLED_FOR (int i = 0; i < 4; i++)
                function(values[i], 4 * q + i >= norm.width);
        }
    });
    ROLLED_FOR (int q = threadIdx.x; 4 * q < norm.width; q += blockDim.x) {
        const quad values = normalize_vector(norm, moments, x[q], norm.gamma ? gamma[q] : quad{1, 1, 1, 1},
                                             norm.beta ? beta[q] : quad{});
        x[q] = values;
        if (blockIdx.x == 0)
            store_vector(op.normalized.get_row(row) + 4 * q, values);
    }
}

template <typename Weight, int MAX_ROWS>
__global__ void __launch_bounds__(MATVEC_THREADS, MAX_ROWS == 1 ? 2 : 1)
    matvec_kernel(kernel_timing *timing, linear_op op, matvec_plan plan) {
    const kernel_scope scope(timing);
    const int row_count = MAX_ROWS == 1 ? 1 : op.row_count;
    const int lane = threadIdx.x % WARP_SIZE;
    const int warp_count = blockDim.x / WARP_SIZE;
    const int first_pair = blockIdx.x * plan.pairs_per_block;
    const int pair_count = min(plan.pairs_per_block, plan.pair_count - first_pair);
    const int item_count = pair_count * plan.chunk_count;
    const int outputs_per_pair = op.is_gated() ? 1 : 2;

    // Shared memory holds the input rows, then gamma and beta if there are any, then the items' sums.
    using input_row = staged_row<Weight>;
    const auto get_staged_row = [&](int index) {
        quad *const base = reinterpret_cast<quad *>(get_dynamic_shared_memory());
        return input_row{base + index * plan.vector_count * input_row::QUADS_PER_VECTOR, plan.vector_count};
    };
    const int beta_index = row_count + (op.input_norm.gamma ? 1 : 0);
    const input_row gamma = get_staged_row(row_count);
    const input_row beta = get_staged_row(beta_index);
    float *const item_sums =
        &get_staged_row(beta_index + (op.input_norm.beta ? 1 : 0))[0][0]; // [item][row][2]

    const int pair_stride = outputs_per_pair * plan.vector_count;
    const uint4 *const first_rows =
        static_cast<const uint4 *>(op.matrix.weights) + size_t(first_pair) * pair_stride;
    const uint4 *const second_rows =
        op.is_gated() ? static_cast<const uint4 *>(op.up_matrix.weights) + size_t(first_pair) * pair_stride
                      : first_rows + plan.vector_count;
    uint4 weights[LOADS_PER_LANE][2];
    int first_vector = 0;
    const auto load_item = [&](int item) {
        const int offset = item / plan.chunk_count * pair_stride;
        first_vector = item % plan.chunk_count * CHUNK_VECTORS + lane;
        UNROLLED_FOR (int i = 0; i < LOADS_PER_LANE; i++) {
            const int vector = first_vector + i * WARP_SIZE;
            if (item < item_count && vector < plan.vector_count) {
                weights[i][0] = load_streaming(first_rows + offset + vector);
                weights[i][1] = load_streaming(second_rows + offset + vector);
            }
        }
    };

    // Read the constants. In the epilogue, this thread computes one output of one row.
    const int local_output = threadIdx.x / MAX_ROWS;
    const int output = first_pair * outputs_per_pair + local_output;
    const int output_row = threadIdx.x % MAX_ROWS;
    const bool has_output = local_output < pair_count * outputs_per_pair && output < op.matrix.output_count &&
                            output_row < row_count;
    float values[2] = {has_output && op.matrix.bias ? op.matrix.bias[output] : 0,
                       has_output && op.up_matrix.bias ? op.up_matrix.bias[output] : 0};
    if (op.input_norm.gamma)
        gamma.start_copy(op.input_norm.gamma, op.input_norm.width);
    if (op.input_norm.beta)
        beta.start_copy(op.input_norm.beta, op.input_norm.width);
    int item = threadIdx.x / WARP_SIZE;
    load_item(item);
    const int loaded_vector_count = warp_count / plan.chunk_count * pair_stride;
    const int prefetch_bytes = min(PREFETCH_BYTES * outputs_per_pair / 2,
                                   16 * max(0, pair_count * pair_stride - loaded_vector_count));
    prefetch_range(first_rows + loaded_vector_count, prefetch_bytes);
    prefetch_range(second_rows + loaded_vector_count, op.is_gated() ? prefetch_bytes : 0);

    scope.wait_for_inputs();
    for (int row = 0; row < row_count; row++)
        get_staged_row(row).start_copy(op.in.get_row(row), op.matrix.input_count);
    const float previous = has_output && op.mode != OUTPUT_STORE ? op.out.get_row(output_row)[output] : 0;
    const float residual = has_output && op.residual.sum.data ? op.residual.x.get_row(output_row)[output] : 0;
    wait_for_async_copies();
    for (int row = 0; op.input_norm.width && row < row_count; row++)
        normalize_input(op, row, get_staged_row(row), gamma, beta);
    __syncthreads();

    for (; item < item_count; item += warp_count) {
        float sums[MAX_ROWS][2] = {};
        UNROLLED_FOR (int i = 0; i < LOADS_PER_LANE; i++) {
            const int vector = first_vector + i * WARP_SIZE;
            if (vector >= plan.vector_count)
                break;
            const auto first = unpack_vector<Weight>(weights[i][0]);
            const auto second = unpack_vector<Weight>(weights[i][1]);
            UNROLLED_FOR (int row = 0; row < MAX_ROWS; row++) {
                UNROLLED_FOR (int part = 0; part < input_row::QUADS_PER_VECTOR; part++) {
                    const quad x = get_staged_row(min(row, row_count - 1)).get_quad(vector, part);
                    UNROLLED_FOR (int k = 0; k < 4; k++) {
                        sums[row][0] = fmaf(first[4 * part + k], x[k], sums[row][0]);
                        sums[row][1] = fmaf(second[4 * part + k], x[k], sums[row][1]);
                    }
                }
            }
        }
        load_item(item + warp_count);
        UNROLLED_FOR (int row = 0; row < MAX_ROWS; row++) {
            // Even lanes reduce the first sum, and odd lanes the second.
            const float received = __shfl_xor_sync(FULL_MASK, lane % 2 ? sums[row][0] : sums[row][1], 1);
            const float sum =
                reduce_warp<sum_operator>((lane % 2 ? sums[row][1] : sums[row][0]) + received, 2);
            if (lane < 2)
                item_sums[(item * MAX_ROWS + row) * 2 + lane] = sum;
        }
    }
    __syncthreads();

    if (!has_output)
        return;
    const int pair = op.is_gated() ? local_output : local_output / 2;
    ROLLED_FOR (int chunk = 0; chunk < plan.chunk_count; chunk++) {
        const float *const sums = item_sums + ((pair * plan.chunk_count + chunk) * MAX_ROWS + output_row) * 2;
        values[0] += sums[op.is_gated() ? 0 : local_output % 2];
        values[1] += sums[1];
    }
    values[0] +=
        sum_outliers(op.matrix, output, [&](unsigned k) { return get_staged_row(output_row)[k / 4][k % 4]; });
    const float result = apply_epilogue(op, values[0], values[1], previous);
    op.out.get_row(output_row)[output] = result;
    if (op.residual.sum.data)
        op.residual.sum.get_row(output_row)[output] = fmaf(op.residual.alpha, residual, result);
}

inline int get_matvec_row_capacity(const linear_op &op) { return op.row_count == 1 ? 1 : MAX_MATVEC_ROWS; }

inline matvec_plan plan_matvec(const gpu_properties &gpu, const linear_op &op) {
    const int outputs_per_pair = op.is_gated() ? 1 : 2;
    const int pair_count = ceil_div(op.matrix.output_count, outputs_per_pair);
    const int max_pairs_per_block = MATVEC_THREADS / get_matvec_row_capacity(op) / outputs_per_pair;
    const int vector_count = op.matrix.stride * int(get_type_size(op.matrix.type)) / 16;
    const int block_count = align_up(ceil_div(pair_count, max_pairs_per_block), gpu.sm_count);
    return {pair_count, ceil_div(pair_count, block_count), vector_count,
            ceil_div(vector_count, CHUNK_VECTORS)};
}

inline size_t get_matvec_shared_bytes(const linear_op &op, const matvec_plan &plan) {
    const size_t staged_row_count =
        op.row_count + (op.input_norm.gamma ? 1 : 0) + (op.input_norm.beta ? 1 : 0);
    const size_t sum_count =
        size_t(plan.pairs_per_block) * plan.chunk_count * get_matvec_row_capacity(op) * 2;
    return (staged_row_count * op.matrix.stride + sum_count) * sizeof(float);
}

inline bool is_matvec(const gpu_properties &gpu, const linear_op &op) {
    return op.row_count <= MAX_MATVEC_ROWS &&
           get_matvec_shared_bytes(op, plan_matvec(gpu, op)) <= gpu.max_shared_bytes;
}

inline void launch_matvec(launcher &l, const linear_op &op) {
    const matvec_plan plan = plan_matvec(l.gpu, op);
    const launch_shape shape = {dim3(ceil_div(plan.pair_count, plan.pairs_per_block)), MATVEC_THREADS,
                                get_matvec_shared_bytes(op, plan)};
    dispatch_type(op.matrix.type, [&]<typename Weight>(Weight) {
        l.launch(op.row_count == 1 ? matvec_kernel<Weight, 1> : matvec_kernel<Weight, MAX_MATVEC_ROWS>, shape,
                 op, plan);
    });
}
