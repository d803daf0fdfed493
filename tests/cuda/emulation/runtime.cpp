// The CUDA runtime on the host. A stream runs each task at once, and a graph is a list of tasks.
#include <sys/mman.h>

#include <chrono>
#include <map>
#include <mutex>

#include "threads.h"

namespace {

constexpr size_t TOTAL_BYTES = size_t{4} << 30, GUARD_BYTES = 64 << 10;

struct allocation {
    void *mapping;
    size_t mapped_bytes, device_bytes;
};

std::mutex gpu_mutex;
std::map<void *, allocation> allocations;
size_t used_bytes;

// An access past the end faults, and so does one after cudaFree.
cudaError_t allocate_guarded(void **memory, size_t byte_count, size_t device_bytes) {
    const std::lock_guard lock(gpu_mutex);
    if (device_bytes > TOTAL_BYTES - used_bytes)
        return cudaErrorMemoryAllocation;
    const size_t aligned_bytes = (byte_count + 31) / 32 * 32;
    const size_t accessible_bytes = (byte_count + GUARD_BYTES - 1) / GUARD_BYTES * GUARD_BYTES;
    void *const mapping =
        mmap(nullptr, accessible_bytes + GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping, accessible_bytes, PROT_READ | PROT_WRITE) != 0)
        return cudaErrorMemoryAllocation;
    *memory = static_cast<char *>(mapping) + accessible_bytes - aligned_bytes;
    memset(*memory, POISON_BYTE, std::min<size_t>(aligned_bytes, 4 << 20));
    allocations[*memory] = {mapping, accessible_bytes + GUARD_BYTES, device_bytes};
    used_bytes += device_bytes;
    return cudaSuccess;
}

} // namespace

unsigned long long read_timer_ns() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

cudaError_t enqueue_task(cudaStream_t stream, std::function<void()> task) {
    if (stream->capture) {
        stream->capture->push_back(std::move(task));
    } else {
        const std::lock_guard lock(gpu_mutex);
        task();
    }
    return cudaSuccess;
}

cudaError_t enqueue_kernel(const cudaLaunchConfig_t &config, std::function<void()> thread_function) {
    const dim3 grid = config.gridDim;
    const dim3 block = config.blockDim;
    if (min({grid.x, grid.y, grid.z, block.x}) == 0 || max(grid.y, grid.z) > 65535 ||
        block.x > MAX_BLOCK_THREADS || block.x % 32 != 0 || config.dynamicSmemBytes > MAX_SHARED_BYTES)
        return cudaErrorInvalidValue;
    return enqueue_task(config.stream,
                        [=] { run_grid(grid, block, config.dynamicSmemBytes, thread_function); });
}

const char *cudaGetErrorString(cudaError_t status) {
    const char *const messages[] = {"no error", "invalid argument", "out of memory",
                                    "no CUDA-capable device is detected"};
    return messages[status];
}

cudaError_t cudaDriverGetVersion(int *version) { return *version = 13000, cudaSuccess; }

cudaError_t cudaSetDevice(int) {
    const char *const visible_devices = getenv("CUDA_VISIBLE_DEVICES");
    return visible_devices && !*visible_devices ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int) {
    *properties = {"emulated GPU", 9, 0, 3, MAX_SHARED_BYTES};
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    const std::lock_guard lock(gpu_mutex);
    *free_bytes = TOTAL_BYTES - used_bytes;
    *total_bytes = TOTAL_BYTES;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t byte_count) {
    return allocate_guarded(memory, byte_count, byte_count);
}
cudaError_t cudaMallocHost(void **memory, size_t byte_count) {
    return allocate_guarded(memory, byte_count, 0);
}
cudaError_t cudaFreeHost(void *memory) { return cudaFree(memory); }

cudaError_t cudaFree(void *memory) {
    const std::lock_guard lock(gpu_mutex);
    const allocation freed = allocations.at(memory);
    allocations.erase(memory);
    used_bytes -= freed.device_bytes;
    munmap(freed.mapping, freed.mapped_bytes);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t byte_count, cudaStream_t stream) {
    return enqueue_task(stream, [=] { memset(memory, value, byte_count); });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t byte_count, int, cudaStream_t stream) {
    return enqueue_task(stream, [=] { memcpy(to, from, byte_count); });
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_stride, const void *from, size_t from_stride,
                              size_t row_bytes, size_t row_count, int, cudaStream_t stream) {
    if (row_bytes > min(to_stride, from_stride))
        return cudaErrorInvalidValue;
    return enqueue_task(stream, [=] {
        for (size_t row = 0; row < row_count; row++)
            memcpy(static_cast<char *>(to) + row * to_stride,
                   static_cast<const char *>(from) + row * from_stride, row_bytes);
    });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, int) {
    return *stream = new emulated_stream{}, cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return stream->capture ? cudaErrorInvalidValue : cudaSuccess;
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return delete stream, cudaSuccess; }
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int) {
    return stream->capture = new task_list, cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    *graph = stream->capture;
    stream->capture = nullptr;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, int) {
    return *executable = new task_list(*graph), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    for (const auto &task : *executable)
        enqueue_task(stream, task);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t *event) { return *event = new unsigned long long, cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return delete event, cudaSuccess; }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return enqueue_task(stream, [=] { *event = read_timer_ns(); });
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    return *ms = float(*end - *start) / 1e6F, cudaSuccess;
}
