// Launches kernels on one CUDA stream, captures them in graphs, and owns their scratch memory.
#pragma once

#include <algorithm>
#include <exception>
#include <vector>

#include "cublas.cuh"
#include "operations.cuh"

struct gpu_properties {
    int sm_count;
    size_t max_shared_bytes; // dynamic shared memory of one block
    bool has_dependent_launch;
};

// Grows on demand, and loses its contents when it does.
template <typename T, memory_kind kind = memory_kind::DEVICE> struct scratch_buffer {
    buffer<T, kind> memory;
    size_t capacity = 0;
};

// A launched kernel, as the step timings need it.
struct kernel_record {
    size_t step_index;
    bool follows_library_call; // the time before it was spent in a cuBLASLt kernel, and is not a gap
};

struct launch_shape {
    dim3 grid;
    int thread_count;
    size_t shared_bytes = 0;
};

using graph_handle = unique_handle<cudaGraphExec_t, cudaGraphExecDestroy>;

class launcher {
  public:
    explicit launcher(gpu_properties properties) : gpu(properties) {}

    const gpu_properties gpu;
    const work_queue queue;
    cublas_context cublas;

    scratch_buffer<char> operand;  // a GEMM's input in a 16-bit type
    scratch_buffer<char> products; // a GEMM's output before its epilogue
    scratch_buffer<float> row_scales, moments, folded_sum, attention_partials;
    scratch_buffer<unsigned> attention_counters;
    scratch_buffer<token_logit, memory_kind::PINNED_HOST> scores;
    size_t allocation_count = 0; // a graph is valid until this changes

    // The state of the current list of operations:
    bool is_decoding = false;
    kernel_timing *timings = nullptr; // one per kernel, if they are timed
    std::vector<kernel_record> records;
    kernel_record next_record = {};
    bool may_overlap_previous = false;

    // New device memory is zeroed. Operations run once before they are captured, so no capture allocates.
    template <typename T, memory_kind kind> T *reserve(scratch_buffer<T, kind> &scratch, size_t count) {
        if (count > scratch.capacity) {
            queue.synchronize();
            allocation_count++;
            scratch = {};
            const size_t capacity = count + count / 2;
            scratch = {allocate_buffer<T, kind>(capacity), capacity};
            if (kind == memory_kind::DEVICE)
                queue.clear_memory(scratch.memory.get(), capacity * sizeof(T));
            queue.synchronize();
        }
        return scratch.memory.get();
    }

    // Where a kernel writes the bf16 form of its output [row_count][width], or nullptr.
    bf16 *reserve_bf16_output(output_format format, int row_count, int width) {
        const size_t byte_count = size_t(row_count) * align_up(width, BLOCK) * sizeof(bf16);
        return format == output_format::F32 ? nullptr
                                            : reinterpret_cast<bf16 *>(reserve(operand, byte_count));
    }

    // A kernel's first parameter is for its kernel_scope.
    template <typename... Parameters>
    void launch(void (*kernel)(kernel_timing *, Parameters...), launch_shape shape,
                std::type_identity_t<Parameters>... arguments) {
        if (shape.shared_bytes > DEFAULT_SHARED_BYTES)
            check_status(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                              int(gpu.max_shared_bytes)),
                         "raise a kernel's shared memory limit");
        cudaLaunchAttribute attributes[2] = {};
        attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[0].val.programmaticStreamSerializationAllowed =
            may_overlap_previous && gpu.has_dependent_launch;
        // Kernels overlap on one SM only if they agree on its split between shared memory and L1 cache.
        attributes[1].id = cudaLaunchAttributePreferredSharedMemoryCarveout;
        attributes[1].val.sharedMemCarveout = DECODING_CARVEOUT_PERCENT;
        const cudaLaunchConfig_t config = {.gridDim = shape.grid,
                                           .blockDim = dim3(shape.thread_count),
                                           .dynamicSmemBytes = shape.shared_bytes,
                                           .stream = queue,
                                           .attrs = attributes,
                                           .numAttrs = is_decoding ? 2U : 1U};
        kernel_timing *timing = timings ? timings + records.size() : nullptr;
        check_status(cudaLaunchKernelEx(&config, kernel, timing, arguments...), "launch a kernel");
        if (timings)
            records.push_back(next_record);
        next_record.follows_library_call = false;
        may_overlap_previous = true;
    }

    void launch_gemm(const gemm_shape &shape, const gemm_pointers &pointers) {
        cublas.multiply(queue, shape, pointers);
        next_record.follows_library_call = true;
    }

    graph_handle capture_graph(auto &&launch_kernels) {
        const std::lock_guard lock(capture_mutex);
        check_status(cudaStreamBeginCapture(queue, cudaStreamCaptureModeRelaxed), "begin a graph capture");
        std::exception_ptr failure;
        try {
            launch_kernels();
        } catch (...) {
            failure = std::current_exception(); // the capture must end first
        }
        cudaGraph_t captured = nullptr;
        const cudaError_t status = cudaStreamEndCapture(queue, &captured);
        const unique_handle<cudaGraph_t, cudaGraphDestroy> graph(captured);
        if (failure)
            std::rethrow_exception(failure);
        check_status(status, "capture a graph");
        cudaGraphExec_t executable = nullptr;
        check_status(cudaGraphInstantiate(&executable, captured, 0), "instantiate a graph");
        return graph_handle(executable);
    }

    void launch_graph(const graph_handle &graph) const {
        check_status(cudaGraphLaunch(graph.get(), queue), "launch a graph");
    }

  private:
    static constexpr size_t DEFAULT_SHARED_BYTES = 32 << 10;
    static constexpr unsigned DECODING_CARVEOUT_PERCENT = 57;
};

__global__ void empty_kernel(kernel_timing *timing) { kernel_scope(timing).wait_for_inputs(); }
