// What follows the dot products of a linear_op, for matvec.cuh and gemm.cuh.
#pragma once

#include "operations.cuh"

__device__ inline float apply_activation(activation act, float x) {
    switch (act) {
    case ACT_GELU_TANH: // (1 + tanh(y)) / 2 is the logistic function of 2y
        return __fdividef(x, 1 + __expf(-x * fmaf(0.0713548163F * x, x, 1.59576912F)));
    case ACT_GELU_ERF:
        return 0.5F * x * (1 + erff(0.707106781F * x));
    case ACT_RELU:
        return x < 0 ? 0 : x;
    case ACT_SILU:
        return __fdividef(x, 1 + __expf(-x));
    default:
        return x;
    }
}

// The outlier channels' share of a dot product. `get_input(channel)` gives the float32 input.
__device__ float sum_outliers(const device_matrix &matrix, int output, auto &&get_input) {
    float sum = 0;
    if (matrix.outlier_count == 0)
        return sum;
    UNROLLED_FOR (int i = 0; i < MAX_OUTLIERS; i++) { // unrolled, so that the loads overlap
        const int index = min(i, matrix.outlier_count - 1);
        const float weight = matrix.outlier_weights[index * matrix.output_count + output];
        sum = fmaf(i == index ? weight : 0, get_input(matrix.outlier_channels[index]), sum);
    }
    return sum;
}

// `value` and `up_value` include their biases. `previous` is the element of `out`, if the mode reads it.
__device__ inline float apply_epilogue(const linear_op &op, float value, float up_value, float previous) {
    value = apply_activation(op.act, value);
    if (op.is_gated())
        value *= up_value;
    if (op.mode != OUTPUT_STORE)
        value = op.mode == OUTPUT_ADD ? previous + value : previous * value;
    return apply_soft_cap(value, op.soft_cap);
}
