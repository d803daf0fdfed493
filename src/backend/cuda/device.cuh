// A GPU, and the weights of one model on it.
#pragma once

#include <deque>
#include <string>

#include "launcher.cuh"

// Converts the host's panels (packed_matrix.h) to one row per output. Bits is an integer of a weight's size,
// and INTERLEAVE is how many adjacent inputs of one output a panel keeps together.
template <typename Bits, int INTERLEAVE>
__global__ void unpack_panels_kernel(kernel_timing *timing, const char *panels, size_t panel_bytes,
                                     device_matrix matrix, Bits *weights, float *outlier_weights) {
    const kernel_scope scope(timing);
    const int output = blockIdx.x;
    const int column = output % PANEL;
    const float *const outliers = reinterpret_cast<const float *>(panels + output / PANEL * panel_bytes);
    const Bits *const panel = reinterpret_cast<const Bits *>(outliers + matrix.outlier_count * PANEL);
    scope.wait_for_inputs();
    for (int k = threadIdx.x; k < matrix.stride; k += blockDim.x) {
        const bool is_padding = output >= matrix.output_count || k >= matrix.input_count;
        weights[size_t(output) * matrix.stride + k] =
            is_padding ? 0 : panel[(k / INTERLEAVE * PANEL + column) * INTERLEAVE + k % INTERLEAVE];
    }
    if (int(threadIdx.x) < matrix.outlier_count && output < matrix.output_count)
        outlier_weights[size_t(threadIdx.x) * matrix.output_count + output] =
            outliers[threadIdx.x * PANEL + column];
}

// Selects the first GPU that CUDA_VISIBLE_DEVICES lists.
inline cudaDeviceProp open_gpu() {
    constexpr int MIN_COMPUTE_CAPABILITY = 8;
    int driver_version = 0;
    if (cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0)
        throw_error(PN_UNSUPPORTED,
                    "no NVIDIA driver is installed (libcuda.so.1 was not found); use --device cpu");
    cudaDeviceProp properties = {};
    cudaError_t status = cudaSetDevice(0);
    if (status == cudaSuccess)
        status = cudaGetDeviceProperties(&properties, 0);
    if (status != cudaSuccess)
        throw_error(status == cudaErrorMemoryAllocation ? PN_NO_MEMORY : PN_UNSUPPORTED,
                    "cannot open a GPU: %s", cudaGetErrorString(status));
    if (properties.major < MIN_COMPUTE_CAPABILITY)
        throw_error(PN_UNSUPPORTED, "%s has compute capability %d.%d, but %d.0 is required", properties.name,
                    properties.major, properties.minor, MIN_COMPUTE_CAPABILITY);
    return properties;
}

struct device {
  public:
    explicit device(const cudaDeviceProp &properties)
        : name(properties.name),
          gpu{properties.multiProcessorCount, properties.sharedMemPerBlockOptin - STATIC_SHARED_BYTES,
              properties.major >= 9},
          uploader(gpu) {}

    const std::string name;
    const gpu_properties gpu;

    // The copy is padded with zeros, so kernels may read whole vectors.
    template <typename T> const T *upload_vector(const T *host, size_t count) {
        const size_t padded_count = round_up(count, BLOCK);
        T *const copy = allocate<T>(padded_count);
        uploader.queue.clear_memory(copy, padded_count * sizeof(T));
        uploader.queue.copy_memory(copy, host, count * sizeof(T));
        uploader.queue.synchronize();
        return copy;
    }

    const device_matrix *upload_matrix(const packed_matrix &host) {
        if (is_quantized(host.type))
            throw_error(PN_UNSUPPORTED,
                        "weights=%s is not supported; use weights=f32, bf16 or f16, or --device cpu",
                        host.type == PN_Q8 ? "q8" : "q4");
        const size_t stride = round_up(host.input_count, BLOCK);
        const size_t padded_output_count = round_up(host.output_count, PANEL);
        void *const weights = allocate<char>(padded_output_count * stride * get_type_size(host.type));
        float *const outlier_weights =
            host.outlier_count ? allocate<float>(host.outlier_count * host.output_count) : nullptr;
        const device_matrix matrix = {
            .type = host.type,
            .input_count = int(host.input_count),
            .output_count = int(host.output_count),
            .stride = int(stride),
            .weights = weights,
            .bias = host.bias ? upload_vector(host.bias, host.output_count) : nullptr,
            .outlier_count = int(host.outlier_count),
            .outlier_channels =
                host.outlier_count ? upload_vector(host.outlier_channels, host.outlier_count) : nullptr,
            .outlier_weights = outlier_weights};

        const buffer<char> panels = allocate_buffer<char>(get_matrix_bytes(&host));
        uploader.queue.copy_memory(panels.get(), host.panels, get_matrix_bytes(&host));
        uploader.may_overlap_previous = false;
        dispatch_type(host.type, [&]<typename Weight>(Weight) {
            using bits = std::conditional_t<sizeof(Weight) == 4, uint32_t, uint16_t>;
            uploader.launch(unpack_panels_kernel < bits, std::is_same_v<Weight, bf16> ? 2 : 1 >,
                            {dim3(unsigned(padded_output_count)), BLOCK}, panels.get(),
                            get_panel_bytes(&host), matrix, static_cast<bits *>(weights), outlier_weights);
        });
        uploader.queue.synchronize();
        return &matrices.emplace_back(matrix);
    }

  private:
    static constexpr size_t STATIC_SHARED_BYTES = 1024; // at most, in a kernel that has dynamic shared memory
    launcher uploader;
    std::vector<buffer<char>> allocations;
    std::deque<device_matrix> matrices;

    template <typename T> T *allocate(size_t count) {
        return reinterpret_cast<T *>(
            allocations.emplace_back(allocate_buffer<char>(count * sizeof(T))).get());
    }
};
