// Matrix multiplication for many rows: cuBLASLt, between a kernel that converts its input and one that
// applies the epilogue.
//
// Tensor cores need the input in the type of the weights. To multiply float32 activations by 16-bit weights
// without rounding them, each row is split into three 16-bit terms whose sum is the row.
#pragma once

#include "epilogue.cuh"
#include "launcher.cuh"

constexpr int SPLIT_TERM_COUNT = 3, ELEMENTWISE_THREADS = 256;

// Writes terms [term_count][row_count][stride]. With `row_scales`, a row is first scaled by a power of two
// into the range of f16, and the inverse is stored there.
template <typename T>
__global__ void split_input_kernel(kernel_timing *timing, linear_op op, int term_count, T *terms,
                                   float *row_scales) {
    const kernel_scope scope(timing);
    const int row = blockIdx.x;
    const int width = op.matrix.input_count;
    const float *const in = op.in.get_row(row);
    scope.wait_for_inputs();
    float scale = 1;
    if (row_scales) {
        float magnitude = 0x1p-100F;
        for (int i = threadIdx.x; i < width; i += blockDim.x)
            magnitude = fmaxf(magnitude, fabsf(in[i]));
        scale = ldexpf(1, 14 - ilogbf(fminf(reduce_block<max_operator>(magnitude), FLT_MAX)));
        if (threadIdx.x == 0)
            row_scales[row] = 1 / scale;
    }
    for (int column = 4 * threadIdx.x; column < width; column += 4 * blockDim.x) {
        quad remainder = load_vector<4>(in, column);
        UNROLLED_FOR (int i = 0; i < 4; i++)
            remainder[i] *= scale;
        ROLLED_FOR (int term = 0; term < term_count; term++) {
            store_vector(terms + (size_t(term) * op.row_count + row) * op.matrix.stride + column, remainder);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                remainder[i] -= float(T(remainder[i]));
        }
    }
}

struct gemm_products {
    const void *data, *up_data; // [term_count][row_count][stride]
    int term_count, stride;
    const float *row_scales; // optional
};

__global__ void epilogue_kernel(kernel_timing *timing, linear_op op, gemm_products products, bf16 *bf16_out) {
    const kernel_scope scope(timing);
    const int row = blockIdx.x;
    const int width = op.matrix.output_count;
    const auto load_product = [&](const void *data, const float *bias, int column) {
        quad sum = {};
        UNROLLED_FOR (int term = SPLIT_TERM_COUNT - 1; term >= 0; term--) {
            const float *const product_row =
                static_cast<const float *>(data) + (size_t(term) * op.row_count + row) * products.stride;
            const quad product =
                load_vector<4>(data && term < products.term_count ? product_row : nullptr, column);
            UNROLLED_FOR (int i = 0; i < 4; i++)
                sum[i] += product[i];
        }
        const quad offsets = load_vector<4>(bias, column);
        const float scale = products.row_scales ? products.row_scales[row] : 1;
        UNROLLED_FOR (int i = 0; i < 4; i++)
            sum[i] = fmaf(sum[i], scale, offsets[i]);
        return sum;
    };
    scope.wait_for_inputs();
    const int column = 4 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (column >= width)
        return;
    quad values = load_product(products.data, op.matrix.bias, column);
    const quad up_values = load_product(products.up_data, op.up_matrix.bias, column);
    const quad previous = load_vector<4>(op.mode != OUTPUT_STORE ? op.out.get_row(row) : nullptr, column);
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        values[i] += sum_outliers(op.matrix, min(column + i, width - 1),
                                  [&](unsigned k) { return op.in.get_row(row)[k]; });
        values[i] = apply_epilogue(op, values[i], up_values[i], previous[i]);
    }
    if (op.format != output_format::BF16)
        store_vector(op.out.get_row(row) + column, values);
    if (bf16_out)
        store_vector(bf16_out + size_t(row) * align_up(width, BLOCK) + column, values);
}

// The common case of bf16 prefill: an FFN's activation, from bf16 products to the next GEMM's input. It is
// bound by bandwidth only if it does nothing else.
template <activation ACT>
__global__ void bf16_activation_kernel(kernel_timing *timing, linear_op op, gemm_products products,
                                       bf16 *out) {
    const kernel_scope scope(timing);
    const int column = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    const size_t offset = size_t(blockIdx.x) * products.stride + column;
    const auto load_product = [&](const void *data, const float *bias) {
        auto values = unpack_vector<bf16>(load_streaming(static_cast<const bf16 *>(data) + offset));
        const auto offsets = load_vector<8>(bias, column);
        UNROLLED_FOR (int i = 0; i < 8; i++)
            values[i] += offsets[i];
        return values;
    };
    scope.wait_for_inputs();
    if (column >= op.matrix.output_count)
        return;
    float_vector<8> values = load_product(products.data, op.matrix.bias);
    const auto up_values =
        op.is_gated() ? load_product(products.up_data, op.up_matrix.bias) : load_vector<8>(nullptr, 0, 1);
    UNROLLED_FOR (int i = 0; i < 8; i++)
        values[i] = apply_activation(ACT, values[i]) * up_values[i];
    store_vector(out + size_t(blockIdx.x) * align_up(op.matrix.output_count, BLOCK) + column, values);
}

inline void launch_gemm(launcher &l, const linear_op &op) {
    const device_matrix &matrix = op.matrix;
    const bool is_split = matrix.type != PN_F32 && op.compute_type == PN_F32;
    const int term_count = is_split ? SPLIT_TERM_COUNT : 1;
    const int padded_output_count = align_up(matrix.output_count, PANEL);
    gemm_shape shape = {.operand_type = matrix.type,
                        .out_type = PN_F32,
                        .row_count = size_t(term_count) * op.row_count,
                        .input_count = size_t(matrix.input_count),
                        .output_count = size_t(padded_output_count),
                        .in_stride = matrix.type == PN_F32 ? op.in.stride : matrix.stride,
                        .weight_stride = size_t(matrix.stride),
                        .out_stride = size_t(padded_output_count)};

    void *const in = matrix.type == PN_F32 ? static_cast<void *>(op.in.data)
                                           : l.reserve(l.operand, shape.row_count * shape.in_stride * 2);
    float *const row_scales = matrix.type == PN_F16 ? l.reserve(l.row_scales, op.row_count) : nullptr;
    const launch_shape block_per_row = {dim3(op.row_count), ELEMENTWISE_THREADS};
    if (matrix.type == PN_F16)
        l.launch(split_input_kernel<f16>, block_per_row, op, term_count, static_cast<f16 *>(in), row_scales);
    else if (matrix.type == PN_BF16 && !op.has_bf16_input)
        l.launch(split_input_kernel<bf16>, block_per_row, op, term_count, static_cast<bf16 *>(in), nullptr);

    const bool is_affine =
        op.act == ACT_NONE && !op.is_gated() && op.mode != OUTPUT_MULTIPLY && op.soft_cap <= 0;
    if (is_affine && !is_split && !matrix.outlier_count && op.format == output_format::F32) {
        shape.out_stride = op.out.stride;
        shape.has_bias = matrix.bias != nullptr;
        shape.accumulates = op.mode == OUTPUT_ADD;
        l.launch_gemm(shape, {in, matrix.weights, matrix.bias, op.out.data});
        if (l.timings) // marks the end of cuBLASLt's kernel, which has no timestamps
            l.launch(empty_kernel, {dim3(1), WARP_SIZE});
        return;
    }

    const bool has_bf16_products = op.format == output_format::BF16 &&
                                   (op.act == ACT_SILU || op.act == ACT_GELU_TANH) &&
                                   op.mode == OUTPUT_STORE && op.soft_cap <= 0 && !matrix.outlier_count;
    shape.out_type = has_bf16_products ? PN_BF16 : PN_F32;
    const size_t product_bytes = shape.row_count * shape.out_stride * get_type_size(shape.out_type);
    char *const data = l.reserve(l.products, (op.is_gated() ? 2 : 1) * product_bytes);
    l.launch_gemm(shape, {in, matrix.weights, nullptr, data});
    if (op.is_gated())
        l.launch_gemm(shape, {in, op.up_matrix.weights, nullptr, data + product_bytes});
    const gemm_products products = {data, op.is_gated() ? data + product_bytes : nullptr, term_count,
                                    padded_output_count, row_scales};
    const auto kernel = !has_bf16_products   ? epilogue_kernel
                        : op.act == ACT_SILU ? bf16_activation_kernel<ACT_SILU>
                                             : bf16_activation_kernel<ACT_GELU_TANH>;
    const int columns_per_block = (has_bf16_products ? 8 : 4) * ELEMENTWISE_THREADS;
    l.launch(kernel,
             {dim3(op.row_count, ceil_div(matrix.output_count, columns_per_block)), ELEMENTWISE_THREADS}, op,
             products, l.reserve_bf16_output(op.format, op.row_count, matrix.output_count));
}
