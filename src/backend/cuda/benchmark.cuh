// pn_benchmark_device: the GPU's limits, and the add + norm kernel alone.
#pragma once

#include "norm.cuh"

constexpr int BENCHMARK_THREADS = 256, BENCHMARK_LOADS = 4;

// Uniform values from -1 to 1. Zeros would draw less power, and so run faster than real data.
template <typename T> __global__ void fill_random_kernel(kernel_timing *timing, T *data, size_t count) {
    const kernel_scope scope(timing);
    scope.wait_for_inputs();
    for (size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x; i < count;
         i += size_t(gridDim.x) * blockDim.x) {
        uint64_t bits = (i + 1) * 0x9e3779b97f4a7c15U;
        bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
        data[i] = T(float(bits >> 40) * 0x1p-23F - 1);
    }
}

// Reads `in`, and copies it to `out` if that is given.
__global__ void stream_kernel(kernel_timing *timing, const uint4 *in, uint4 *out, size_t vector_count,
                              uint32_t *sink) {
    const kernel_scope scope(timing);
    const size_t first = size_t(blockIdx.x) * BENCHMARK_LOADS * BENCHMARK_THREADS + threadIdx.x;
    scope.wait_for_inputs();
    uint4 vectors[BENCHMARK_LOADS] = {};
    UNROLLED_FOR (int i = 0; i < BENCHMARK_LOADS; i++) {
        if (first + i * BENCHMARK_THREADS < vector_count)
            vectors[i] = in[first + i * BENCHMARK_THREADS];
    }
    uint32_t checksum = 0;
    UNROLLED_FOR (int i = 0; i < BENCHMARK_LOADS; i++) {
        checksum += vectors[i].x ^ vectors[i].y ^ vectors[i].z ^ vectors[i].w;
        if (out && first + i * BENCHMARK_THREADS < vector_count)
            out[first + i * BENCHMARK_THREADS] = vectors[i];
    }
    if (checksum == 1) // keeps the loads
        *sink = checksum;
}

// The median time of one call of `launch_once`, from a graph of many.
double measure_median_ns(launcher &l, auto &&launch_once) {
    constexpr double GRAPH_NS = 2e6;
    constexpr int MAX_REPEAT_COUNT = 200;
    unique_handle<cudaEvent_t, cudaEventDestroy> events[2];
    for (auto &event : events) {
        cudaEvent_t created = nullptr;
        check_status(cudaEventCreate(&created), "create an event");
        event.reset(created);
    }
    const auto measure_ns = [&](auto &&launch) {
        check_status(cudaEventRecord(events[0].get(), l.queue), "record an event");
        launch();
        check_status(cudaEventRecord(events[1].get(), l.queue), "record an event");
        l.queue.synchronize();
        float ms = 0;
        check_status(cudaEventElapsedTime(&ms, events[0].get(), events[1].get()), "read an event");
        return 1e6 * ms;
    };
    launch_once();
    const int repeat_count =
        int(std::clamp(GRAPH_NS / measure_ns(launch_once), 1.0, double(MAX_REPEAT_COUNT)));
    const graph_handle graph = l.capture_graph([&] {
        l.may_overlap_previous = false;
        for (int i = 0; i < repeat_count; i++)
            launch_once();
    });
    double samples[9];
    for (double &sample : samples) {
        l.launch_graph(graph); // hides the launch latency of the next
        sample = measure_ns([&] { l.launch_graph(graph); }) / repeat_count;
    }
    std::ranges::sort(samples);
    return samples[std::size(samples) / 2];
}

template <typename T> double run_typed_benchmark(launcher &l, const pn_benchmark_options &o) {
    const auto allocate_random = [&]<typename Element>(Element, size_t count) {
        auto memory = allocate_buffer<Element>(count);
        l.launch(fill_random_kernel<Element>, {dim3(4 * l.gpu.sm_count), BENCHMARK_THREADS}, memory.get(),
                 count);
        return memory;
    };
    if (o.kind == PN_BENCHMARK_LAUNCH)
        return measure_median_ns(l, [&] { l.launch(empty_kernel, {dim3(1), WARP_SIZE}); });
    // STREAM and ADD_NORM read two tensors and write two.
    const size_t stride = round_up(o.width, 8);
    const bool has_two_inputs = o.kind == PN_BENCHMARK_STREAM || o.kind == PN_BENCHMARK_ADD_NORM;
    const size_t count = (has_two_inputs ? 2 : 1) * o.rows * stride;
    const buffer<T> in = allocate_random(T{}, count);
    const buffer<T> out = allocate_buffer<T>(o.kind == PN_BENCHMARK_READ ? 2 : count);

    if (o.kind == PN_BENCHMARK_COPY)
        return measure_median_ns(l, [&] { l.queue.copy_memory(out.get(), in.get(), count * sizeof(T)); });
    if (o.kind == PN_BENCHMARK_GEMM) {
        const buffer<T> weights = allocate_random(T{}, o.width * stride);
        const gemm_shape shape = {o.type, o.type, o.rows, o.width, o.width,
                                  stride, stride, stride, false,   false};
        return measure_median_ns(
            l, [&] { l.launch_gemm(shape, {in.get(), weights.get(), nullptr, out.get()}); });
    }
    if (o.kind == PN_BENCHMARK_ADD_NORM) {
        const buffer<float> parameters = allocate_random(float{}, 2 * stride);
        const auto get_tensor = [&](const buffer<T> &memory, size_t index) {
            return tensor{reinterpret_cast<float *>(memory.get() + index * o.rows * stride), stride};
        };
        const bool is_layer_norm = o.norm_kind == PN_LAYER_NORM;
        const add_norm_op op = {.norm = {is_layer_norm ? NORM_KIND_LAYER : NORM_KIND_RMS, int(o.width),
                                         1 / float(o.width), 1e-5F, parameters.get(),
                                         is_layer_norm ? parameters.get() + stride : nullptr},
                                .alpha = 1,
                                .row_count = int(o.rows),
                                .width = int(o.width),
                                .x = get_tensor(in, 0),
                                .update = get_tensor(in, 1),
                                .sum = get_tensor(out, 0),
                                .out = get_tensor(out, 1),
                                .method = o.method};
        return measure_median_ns(l, [&] { launch_operation<T>(l, op); });
    }
    const size_t vector_count = count * sizeof(T) / sizeof(uint4);
    const dim3 grid(unsigned(divide_up(vector_count, BENCHMARK_LOADS * BENCHMARK_THREADS)));
    return measure_median_ns(l, [&] {
        l.launch(stream_kernel, {grid, BENCHMARK_THREADS}, reinterpret_cast<const uint4 *>(in.get()),
                 o.kind == PN_BENCHMARK_STREAM ? reinterpret_cast<uint4 *>(out.get()) : nullptr, vector_count,
                 reinterpret_cast<uint32_t *>(out.get()));
    });
}

inline double run_benchmark(gpu_properties gpu, const pn_benchmark_options &o) {
    constexpr size_t MAX_DIMENSION = 1 << 24;
    if (o.kind > PN_BENCHMARK_STREAM || o.type > PN_BF16 || o.method > PN_NAIVE)
        throw_error(PN_UNSUPPORTED, "there is no benchmark of kind %d with type %d and method %d", o.kind,
                    o.type, o.method);
    if (o.kind != PN_BENCHMARK_LAUNCH &&
        (std::min(o.rows, o.width) == 0 || std::max(o.rows, o.width) > MAX_DIMENSION))
        throw_error(PN_INVALID, "benchmark rows (%zu) and width (%zu) must be from 1 to %zu", o.rows, o.width,
                    MAX_DIMENSION);
    launcher l(gpu);
    double ns = 0;
    dispatch_type(o.type, [&]<typename T>(T) { ns = run_typed_benchmark<T>(l, o); });
    return ns;
}
