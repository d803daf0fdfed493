// The kernels that move rows: copying, embedding and selecting.
#pragma once

#include "launcher.cuh"

constexpr int ROW_THREADS = 256;

// Either side may be pinned host memory. A copy node in a graph has more latency than this kernel.
__global__ void copy_kernel(kernel_timing *timing, copy_op op) {
    const kernel_scope scope(timing);
    scope.wait_for_inputs();
    const size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (index < op.word_count)
        static_cast<uint32_t *>(op.to)[index] = static_cast<const uint32_t *>(op.from)[index];
}

inline void launch_operation(launcher &l, const copy_op &op) {
    l.launch(copy_kernel, {dim3(unsigned(divide_up(op.word_count, ROW_THREADS))), ROW_THREADS}, op);
    l.may_overlap_previous = false; // kernels read the batch before wait_for_inputs
}

template <typename Weight> __global__ void embed_kernel(kernel_timing *timing, embed_op op) {
    const kernel_scope scope(timing);
    const row_descriptor &row = op.batch.rows[blockIdx.x];
    const device_matrix &table = op.token_table;
    const int column = blockIdx.y * blockDim.x + threadIdx.x;
    scope.wait_for_inputs();
    if (column >= op.width)
        return;
    float &out = op.out.get_row(blockIdx.x)[column];
    const float position_embedding =
        op.position_table ? op.position_table[size_t(row.position) * op.width + column] : 0;
    float value =
        table.weights
            ? float(static_cast<const Weight *>(table.weights)[size_t(row.token) * table.stride + column])
            : out;
    UNROLLED_FOR (int i = 0; i < MAX_OUTLIERS; i++) {
        if (i < table.outlier_count && int(table.outlier_channels[i]) == column)
            value = table.outlier_weights[i * table.output_count + row.token];
    }
    out = op.scale * value + position_embedding +
          (op.type_offset && row.token_type ? op.type_offset[column] : 0);
}

inline void launch_operation(launcher &l, const embed_op &op) {
    dispatch_type(op.token_table.type, [&]<typename Weight>(Weight) {
        l.launch(embed_kernel<Weight>,
                 {dim3(op.batch.row_count, ceil_div(op.width, ROW_THREADS)), ROW_THREADS}, op);
    });
}

// Rows move forward in place, so one thread moves a whole column, in order.
__global__ void select_rows_kernel(kernel_timing *timing, select_rows_op op) {
    constexpr int GROUP_SIZE = 16; // loads in flight
    const kernel_scope scope(timing);
    const size_t column = blockIdx.x * blockDim.x + threadIdx.x;
    scope.wait_for_inputs();
    for (int first = 0; column < op.rows.stride && first < op.outputs.row_count; first += GROUP_SIZE) {
        float values[GROUP_SIZE];
        UNROLLED_FOR (int i = 0; i < GROUP_SIZE; i++)
            values[i] = op.rows.get_row(
                op.outputs.rows[min(first + i, op.outputs.row_count - 1)].batch_index)[column];
        UNROLLED_FOR (int i = 0; i < GROUP_SIZE; i++) {
            if (first + i < op.outputs.row_count)
                op.rows.get_row(first + i)[column] = values[i];
        }
    }
}

inline void launch_operation(launcher &l, const select_rows_op &op) {
    l.launch(select_rows_kernel, {dim3(unsigned(divide_up(op.rows.stride, ROW_THREADS))), ROW_THREADS}, op);
}
