// The part of cuBLASLt that the backend uses, as plain loops.
#pragma once

#include "cuda_bf16.h"
#include "cuda_fp16.h"

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_ALLOC_FAILED, CUBLAS_STATUS_NOT_SUPPORTED };
enum cudaDataType_t { CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F };
enum cublasLtMatmulDescAttributes_t {
    CUBLASLT_MATMUL_DESC_TRANSA,
    CUBLASLT_MATMUL_DESC_EPILOGUE,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER
};
enum cublasLtMatmulPreferenceAttributes_t {
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
};
enum { CUBLAS_COMPUTE_32F, CUBLAS_OP_T, CUBLASLT_EPILOGUE_BIAS, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE };

struct cublasLtMatmulAlgo_t {};
struct cublasLtMatmulPreferenceOpaque_t {};
using cublasLtHandle_t = int *;
struct cublasLtMatmulDescOpaque_t {
    const float *bias;
};
struct cublasLtMatmulHeuristicResult_t {
    cublasLtMatmulAlgo_t algo;
    cublasStatus_t state;
};

struct cublasLtMatrixLayoutOpaque_t {
    cudaDataType_t type;
    size_t row_count, column_count, stride;

    std::vector<float> read_columns(const void *data) const {
        std::vector<float> columns(row_count * column_count);
        for (size_t i = 0; i < columns.size(); i++) {
            const size_t index = i / row_count * stride + i % row_count;
            columns[i] = type == CUDA_R_32F    ? static_cast<const float *>(data)[index]
                         : type == CUDA_R_16BF ? float(static_cast<const __nv_bfloat16 *>(data)[index])
                                               : float(static_cast<const __half *>(data)[index]);
        }
        return columns;
    }

    void write_element(void *data, size_t row, size_t column, float value) const {
        if (type == CUDA_R_32F)
            static_cast<float *>(data)[column * stride + row] = value;
        else if (type == CUDA_R_16BF)
            static_cast<__nv_bfloat16 *>(data)[column * stride + row] = __nv_bfloat16(value);
        else
            static_cast<__half *>(data)[column * stride + row] = __half(value);
    }
};

inline const char *cublasLtGetStatusString(cublasStatus_t) { return "the operation is not supported"; }
inline cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    return *handle = new int, CUBLAS_STATUS_SUCCESS;
}
inline void cublasLtDestroy(cublasLtHandle_t handle) { delete handle; }
cublasStatus_t cublasLtMatmulPreferenceInit(auto...) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(auto...) { return CUBLAS_STATUS_SUCCESS; }

inline cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDescOpaque_t *matmul, int, cudaDataType_t) {
    *matmul = {};
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDescOpaque_t *matmul,
                                                     cublasLtMatmulDescAttributes_t key, const void *value,
                                                     size_t size) {
    if (key == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
        memcpy(&matmul->bias, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatrixLayoutInit(cublasLtMatrixLayoutOpaque_t *layout, cudaDataType_t type,
                                               size_t row_count, size_t column_count, int64_t stride) {
    *layout = {type, row_count, column_count, size_t(stride)};
    return layout->stride >= row_count ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(auto, auto, auto a, auto b, auto, auto, auto, int,
                                              cublasLtMatmulHeuristicResult_t *, int *result_count) {
    *result_count = a->type == b->type && a->row_count == b->row_count;
    return CUBLAS_STATUS_SUCCESS;
}

// d = a^T x b + beta * d + bias
cublasStatus_t cublasLtMatmul(auto, const cublasLtMatmulDescOpaque_t *matmul, auto, const void *a,
                              auto a_layout, const void *b, auto b_layout, const float *beta, auto, auto,
                              void *d, auto d_layout, auto, auto, size_t, cudaStream_t stream) {
    enqueue_task(stream, [=, bias = matmul->bias, beta = *beta, a_layout = *a_layout, b_layout = *b_layout,
                          d_layout = *d_layout] {
        const std::vector<float> a_columns = a_layout.read_columns(a);
        const std::vector<float> b_columns = b_layout.read_columns(b);
        const std::vector<float> d_columns = d_layout.read_columns(d);
        const size_t depth = a_layout.row_count;
        for (size_t column = 0; column < d_layout.column_count; column++)
            for (size_t row = 0; row < d_layout.row_count; row++) {
                float sum =
                    (bias ? bias[row] : 0) + (beta ? beta * d_columns[column * d_layout.row_count + row] : 0);
#pragma omp simd reduction(+ : sum)
                for (size_t k = 0; k < depth; k++)
                    sum += a_columns[row * depth + k] * b_columns[column * depth + k];
                d_layout.write_element(d, row, column, sum);
            }
    });
    return CUBLAS_STATUS_SUCCESS;
}
