// The PTX instructions that the kernels use. tests/cuda/emulation defines the same functions for the host.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>

#ifdef __CUDACC__

__device__ inline float4 *get_dynamic_shared_memory() {
    extern __shared__ float4 dynamic_shared_memory[];
    return dynamic_shared_memory;
}

__device__ inline uint32_t get_shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline unsigned long long read_timer_ns() {
    unsigned long long ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

// Programmatic dependent launch (compute capability 9.0): lets the next kernel start before this one ends.
__device__ inline void launch_dependent_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Returns when the previous kernel has ended and its writes are visible.
__device__ inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline float approximate_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline void prefetch_to_l2(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Loads 16 bytes that are read once. `volatile` keeps the load on its side of wait_for_previous_kernel.
__device__ inline uint4 load_streaming(const void *address) {
    uint4 v;
    asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(address));
    return v;
}

// Starts to fill 16 bytes of shared memory with `byte_count` bytes of global memory, and then zeros.
__device__ inline void copy_async(void *shared, const void *global, int byte_count) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(get_shared_address(shared)),
                 "l"(global), "r"(byte_count)
                 : "memory");
}

__device__ inline void wait_for_async_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Loads four 8 x 8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i / 8.
__device__ inline uint4 load_matrices(const void *shared_row) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(get_shared_address(shared_row))
                 : "memory");
    return m;
}

__device__ inline uint4 load_transposed_matrices(const void *shared_row) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(get_shared_address(shared_row))
                 : "memory");
    return m;
}

// c [16][8] += a [16][16] x b [16][8] on tensor cores, with bf16 operands. In each 8 x 8 submatrix of a, of c
// and of b transposed, lane i holds columns 2 * (i % 4) and 2 * (i % 4) + 1 of row i / 4.
__device__ inline void multiply_fragments(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

#endif
