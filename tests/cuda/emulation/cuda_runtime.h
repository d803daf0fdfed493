// The part of the CUDA language and runtime that the backend uses, for a host compiler. With this directory
// on the include path, src/backend/cuda/backend.cu compiles to a complete plugin that needs no GPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

#define __host__
#define __device__
#define __global__
#define __shared__ static // one block runs at a time
#define __launch_bounds__(...)

using std::max, std::min;

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x_size = 1, unsigned y_size = 1, unsigned z_size = 1)
        : x(x_size), y(y_size), z(z_size) {}
};
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

/* ---- Kernels ---- */

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();

// Waits for the 32 lanes of the warp, and returns the `value` of each.
struct lane_value {
    uint32_t words[6];
};
const lane_value *exchange_in_warp(const lane_value &value);

inline float __shfl_xor_sync(unsigned, float value, int lane_mask) {
    return std::bit_cast<float>(
        exchange_in_warp({std::bit_cast<uint32_t>(value)})[threadIdx.x % 32 ^ lane_mask].words[0]);
}

inline void __threadfence() {}
inline void atomicMax(unsigned long long *address, unsigned long long value) {
    *address = max(*address, value);
}
inline int atomicAdd(int *address, int value) { return (*address += value) - value; }
inline unsigned atomicInc(unsigned *address, unsigned limit) {
    const unsigned old = *address;
    *address = old >= limit ? 0 : old + 1;
    return old;
}

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float x) { return std::bit_cast<uint32_t>(x); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }
#define __expf expf

/* ---- The functions of src/backend/cuda/intrinsics.cuh ---- */

float4 *get_dynamic_shared_memory();
unsigned long long read_timer_ns();
inline void launch_dependent_kernel() {}
inline void wait_for_previous_kernel() {}
inline float approximate_exp2(float x) { return exp2f(x); }
inline void prefetch_to_l2(const void *) {}
inline uint4 load_streaming(const void *address) { return *static_cast<const uint4 *>(address); }
void copy_async(void *shared, const void *global, int byte_count); // takes effect only at the wait
void wait_for_async_copies();
uint4 load_matrices(const void *shared_row);
uint4 load_transposed_matrices(const void *shared_row);
void multiply_fragments(float (&c)[4], uint4 a, uint32_t b0, uint32_t b1);

/* ---- The runtime ---- */

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorNoDevice };
enum {
    cudaStreamNonBlocking,
    cudaStreamCaptureModeRelaxed,
    cudaMemcpyDefault,
    cudaMemcpyDeviceToDevice,
    cudaFuncAttributeMaxDynamicSharedMemorySize,
    cudaLaunchAttributeProgrammaticStreamSerialization,
    cudaLaunchAttributePreferredSharedMemoryCarveout,
};

using task_list = std::vector<std::function<void()>>;
struct emulated_stream {
    task_list *capture; // receives the tasks between cudaStreamBeginCapture and cudaStreamEndCapture
};
using cudaStream_t = emulated_stream *;
using cudaGraph_t = task_list *;
using cudaGraphExec_t = task_list *;
using cudaEvent_t = unsigned long long *;

struct cudaDeviceProp {
    char name[256];
    int major, minor, multiProcessorCount;
    size_t sharedMemPerBlockOptin;
};
struct cudaLaunchAttribute {
    int id;
    struct {
        unsigned programmaticStreamSerializationAllowed, sharedMemCarveout;
    } val;
};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    size_t dynamicSmemBytes;
    cudaStream_t stream;
    cudaLaunchAttribute *attrs;
    unsigned numAttrs;
};

// Runs `task` now, or adds it to the graph that `stream` is capturing.
cudaError_t enqueue_task(cudaStream_t stream, std::function<void()> task);
cudaError_t enqueue_kernel(const cudaLaunchConfig_t &config, std::function<void()> thread_function);

cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, auto kernel, auto... arguments) {
    return enqueue_kernel(*config, [=] { kernel(arguments...); });
}
cudaError_t cudaFuncSetAttribute(auto, int, int) { return cudaSuccess; }

const char *cudaGetErrorString(cudaError_t status);
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaSetDevice(int index);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int index);
cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes);
cudaError_t cudaMalloc(void **memory, size_t byte_count);
cudaError_t cudaMallocHost(void **memory, size_t byte_count);
cudaError_t cudaFree(void *memory);
cudaError_t cudaFreeHost(void *memory);
cudaError_t cudaMemsetAsync(void *memory, int value, size_t byte_count, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t byte_count, int, cudaStream_t stream);
cudaError_t cudaMemcpy2DAsync(void *to, size_t to_stride, const void *from, size_t from_stride,
                              size_t row_bytes, size_t row_count, int, cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, int);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, int);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
#define cudaGraphExecDestroy cudaGraphDestroy
cudaError_t cudaEventCreate(cudaEvent_t *event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end);
cudaError_t cudaEventDestroy(cudaEvent_t event);
