// Single-threaded OpenBLAS, for the float32 matrices of the "blas" path. It is loaded on first use, because
// its initialization takes time and reserves hundreds of megabytes.
#pragma once

#include "kernels/kernels.h"

// Loads OpenBLAS, except under an address-space limit.
[[nodiscard]] pn_status openblas_load(pn_error *error);

// gemm_microkernel for any `row_count`, without accumulation. Returns false if OpenBLAS is not loaded.
bool openblas_multiply(const microkernel_args *args, size_t row_count);
