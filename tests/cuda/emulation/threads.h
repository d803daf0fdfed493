// The emulated GPU's limits, and its execution of kernels.
#pragma once

#include "cuda_runtime.h"

constexpr unsigned MAX_BLOCK_THREADS = 1024;
constexpr size_t MAX_SHARED_BYTES = 99 << 10;
constexpr int POISON_BYTE = 0xff; // fills memory that nothing has written, which then reads as NaN

// Calls `thread_function` once for each thread of each block. Not reentrant.
void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &thread_function);
