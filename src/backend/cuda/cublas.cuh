// Large matrix multiplications, through cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <compare>
#include <map>

#include "resources.cuh"

// out [row_count][output_count] (= or +=) in [row_count][input_count] x weights [output_count][input_count]^T
struct gemm_shape {
    pn_type operand_type, out_type;
    size_t row_count, input_count, output_count;
    size_t in_stride, weight_stride, out_stride; // elements
    bool has_bias, accumulates;
    auto operator<=>(const gemm_shape &) const = default;
};

struct gemm_pointers {
    const void *in, *weights;
    const float *bias;
    void *out;
};

inline void check_status(cublasStatus_t status, const char *action) {
    if (status != CUBLAS_STATUS_SUCCESS)
        throw_error(status == CUBLAS_STATUS_ALLOC_FAILED ? PN_NO_MEMORY : PN_IO, "cuBLASLt cannot %s: %s",
                    action, cublasLtGetStatusString(status));
}

class cublas_context {
  public:
    void multiply(cudaStream_t stream, const gemm_shape &shape, const gemm_pointers &pointers) {
        if (!handle) {
            workspace = allocate_buffer<char>(WORKSPACE_BYTES);
            cublasLtHandle_t created = nullptr;
            check_status(cublasLtCreate(&created), "initialize");
            handle.reset(created);
        }
        // cuBLASLt is column-major, so it computes out^T = weights x in^T. CUBLAS_COMPUTE_32F excludes TF32.
        cublasLtMatmulDescOpaque_t matmul;
        check_status(cublasLtMatmulDescInit(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
        set_attribute(matmul, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
        if (shape.has_bias) {
            set_attribute(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
            set_attribute(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, pointers.bias);
        }
        auto weights =
            make_layout(shape.operand_type, shape.input_count, shape.output_count, shape.weight_stride);
        auto in = make_layout(shape.operand_type, shape.input_count, shape.row_count, shape.in_stride);
        auto out = make_layout(shape.out_type, shape.output_count, shape.row_count, shape.out_stride);
        auto entry = algorithms.find(shape);
        if (entry == algorithms.end())
            entry = algorithms.emplace(shape, select_algorithm(matmul, weights, in, out)).first;
        const float alpha = 1;
        const float beta = shape.accumulates ? 1 : 0;
        check_status(cublasLtMatmul(handle.get(), &matmul, &alpha, pointers.weights, &weights, pointers.in,
                                    &in, &beta, pointers.out, &out, pointers.out, &out, &entry->second,
                                    workspace.get(), WORKSPACE_BYTES, stream),
                     "multiply");
    }

  private:
    using layout = cublasLtMatrixLayoutOpaque_t;
    static constexpr size_t WORKSPACE_BYTES = 32 << 20;
    unique_handle<cublasLtHandle_t, cublasLtDestroy> handle;
    buffer<char> workspace;
    std::map<gemm_shape, cublasLtMatmulAlgo_t> algorithms;

    static void set_attribute(cublasLtMatmulDescOpaque_t &matmul, cublasLtMatmulDescAttributes_t key,
                              auto value) {
        check_status(cublasLtMatmulDescSetAttribute(&matmul, key, &value, sizeof value),
                     "describe a product");
    }

    static layout make_layout(pn_type type, size_t row_count, size_t column_count, size_t stride) {
        const cudaDataType_t element_type = type == PN_F32    ? CUDA_R_32F
                                            : type == PN_BF16 ? CUDA_R_16BF
                                                              : CUDA_R_16F;
        layout result;
        check_status(
            cublasLtMatrixLayoutInit(&result, element_type, row_count, column_count, int64_t(stride)),
            "describe a matrix");
        return result;
    }

    // The heuristic's first choice. Timing the candidates would make the results vary from run to run.
    cublasLtMatmulAlgo_t select_algorithm(cublasLtMatmulDescOpaque_t &matmul, layout &weights, layout &in,
                                          layout &out) {
        cublasLtMatmulPreferenceOpaque_t preference;
        check_status(cublasLtMatmulPreferenceInit(&preference), "select an algorithm");
        const auto set_preference = [&](cublasLtMatmulPreferenceAttributes_t key, auto value) {
            check_status(cublasLtMatmulPreferenceSetAttribute(&preference, key, &value, sizeof value),
                         "select an algorithm");
        };
        set_preference(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES);
        set_preference(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
        for (const auto key :
             {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
              CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
            set_preference(key, uint32_t{16}); // of a row of activations
        cublasLtMatmulHeuristicResult_t result = {};
        int result_count = 0;
        check_status(cublasLtMatmulAlgoGetHeuristic(handle.get(), &matmul, &weights, &in, &out, &out,
                                                    &preference, 1, &result, &result_count),
                     "select an algorithm");
        check_status(result_count ? result.state : CUBLAS_STATUS_NOT_SUPPORTED, "select an algorithm");
        return result.algo;
    }
};
