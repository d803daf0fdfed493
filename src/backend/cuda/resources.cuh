// Errors and memory. The backend throws `backend_error`, and backend.cu converts it to a status.
#pragma once

#include <cuda_runtime.h>

#include <cstdarg>
#include <cstdio>
#include <memory>
#include <mutex>
#include <type_traits>

#include "backend/backend.h"

struct backend_error : pn_error {};

[[noreturn]] __attribute__((format(printf, 2, 3))) inline void throw_error(pn_status status,
                                                                           const char *format, ...) {
    backend_error error = {{status, "CUDA: "}};
    const size_t prefix_length = sizeof "CUDA: " - 1;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error.message + prefix_length, sizeof error.message - prefix_length, format, arguments);
    va_end(arguments);
    throw error;
}

inline void check_status(cudaError_t status, const char *action) {
    if (status != cudaSuccess)
        throw_error(status == cudaErrorMemoryAllocation ? PN_NO_MEMORY : PN_IO, "cannot %s: %s", action,
                    cudaGetErrorString(status));
}

// Owns a CUDA handle, such as a cudaStream_t, and calls `destroy` on it.
template <auto destroy> struct handle_deleter {
    void operator()(auto *handle) const { destroy(handle); }
};
template <typename Handle, auto destroy>
using unique_handle = std::unique_ptr<std::remove_pointer_t<Handle>, handle_deleter<destroy>>;

// Freeing memory synchronizes the GPU, which is not allowed while another thread captures a graph.
inline std::recursive_mutex capture_mutex;

enum class memory_kind { DEVICE, PINNED_HOST }; // kernels can access both

inline void *allocate_memory(memory_kind kind, size_t byte_count) {
    const std::lock_guard lock(capture_mutex);
    const bool is_device = kind == memory_kind::DEVICE;
    void *memory = nullptr;
    const cudaError_t status =
        is_device ? cudaMalloc(&memory, byte_count) : cudaMallocHost(&memory, byte_count);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (status == cudaErrorMemoryAllocation && is_device &&
        cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess)
        throw_error(
            PN_NO_MEMORY,
            "out of GPU memory: %zu MiB requested, %zu of %zu MiB free; use a smaller model, a shorter "
            "context or weights=bf16",
            divide_up(byte_count, 1 << 20), free_bytes >> 20, total_bytes >> 20);
    check_status(status, is_device ? "allocate GPU memory" : "allocate pinned host memory");
    return memory;
}

inline void free_memory(memory_kind kind, void *memory) {
    if (!memory)
        return;
    const std::lock_guard lock(capture_mutex);
    kind == memory_kind::DEVICE ? cudaFree(memory) : cudaFreeHost(memory);
}

template <memory_kind kind> struct memory_deleter {
    void operator()(void *memory) const { free_memory(kind, memory); }
};

template <typename T, memory_kind kind = memory_kind::DEVICE>
using buffer = std::unique_ptr<T[], memory_deleter<kind>>;

template <typename T, memory_kind kind = memory_kind::DEVICE> buffer<T, kind> allocate_buffer(size_t count) {
    return buffer<T, kind>(static_cast<T *>(allocate_memory(kind, max_size(count, 1) * sizeof(T))));
}

// A CUDA stream that does not synchronize with the default stream.
class work_queue {
  public:
    work_queue() {
        cudaStream_t created = nullptr;
        check_status(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "create a stream");
        stream.reset(created);
    }
    operator cudaStream_t() const { return stream.get(); }
    void synchronize() const { check_status(cudaStreamSynchronize(*this), "complete the queued kernels"); }
    void copy_memory(void *to, const void *from, size_t byte_count) const {
        check_status(cudaMemcpyAsync(to, from, byte_count, cudaMemcpyDefault, *this), "copy memory");
    }
    void clear_memory(void *memory, size_t byte_count) const {
        check_status(cudaMemsetAsync(memory, 0, byte_count, *this), "clear memory");
    }

  private:
    unique_handle<cudaStream_t, cudaStreamDestroy> stream;
};
