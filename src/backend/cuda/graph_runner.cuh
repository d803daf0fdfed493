// Runs lists of operations. A new list is launched kernel by kernel. One that was seen before is captured as
// a CUDA graph, and from then on replayed.
#pragma once

#include <list>

#include "flash_attention.cuh"
#include "fusion.cuh"
#include "gemm.cuh"
#include "logits.cuh"

inline void launch_operation(launcher &l, const linear_op &op) {
    is_matvec(l.gpu, op) ? launch_matvec(l, op) : launch_gemm(l, op);
}

inline void launch_operation(launcher &l, const attend_op &op) {
    if (!is_flash_attention(op))
        launch_attention(l, op);
    else
        op.head_dim == 64 ? launch_flash_attention<64>(l, op) : launch_flash_attention<128>(l, op);
    if (op.pattern.data)
        launch_attention_pattern(l, op);
}

class graph_runner {
  public:
    struct timed_step : step_timing {};   // nvcc 13.0 crashes on a vector of a C struct that has no tag
    std::vector<timed_step> step_timings; // of the last list

    // Completes `operations`, and times its first `step_count` steps.
    void run_operations(launcher &l, const operation_list &operations, size_t step_count) {
        const auto match = std::ranges::find_if(cache, [&](const cache_entry &entry) {
            return entry.step_count == step_count && entry.operations == operations;
        });
        l.timings = step_count ? l.reserve(timings, MAX_KERNELS_PER_OPERATION * operations.size()) : nullptr;
        if (match == cache.end()) {
            launch_operations(l, operations);
            cache.push_front({operations, step_count, l.records});
            if (cache.size() > CACHE_CAPACITY)
                cache.pop_back();
        } else {
            cache.splice(cache.begin(), cache, match);
            if (!match->graph || match->allocation_count != l.allocation_count) {
                match->graph = l.capture_graph([&] { launch_operations(l, operations); });
                match->allocation_count = l.allocation_count;
            }
            l.launch_graph(match->graph);
        }
        l.queue.synchronize();
        if (step_count)
            read_step_timings(l, cache.front());
    }

  private:
    struct cache_entry {
        operation_list operations;
        size_t step_count;
        std::vector<kernel_record> records;
        graph_handle graph = nullptr;
        size_t allocation_count = 0;
    };
    static constexpr size_t CACHE_CAPACITY = 32, MAX_KERNELS_PER_OPERATION = 4;
    std::list<cache_entry> cache; // most recently used first
    scratch_buffer<kernel_timing> timings;

    static void launch_operations(launcher &l, const operation_list &operations) {
        l.records.clear();
        l.may_overlap_previous = false;
        for (const operation &op : fuse_operations(l, operations)) {
            l.next_record = {op.step_index, false};
            std::visit([&](const auto &arguments) { launch_operation(l, arguments); }, op.arguments);
        }
    }

    // Each kernel is charged from the end of the previous one. The time until its input is ready is a gap.
    void read_step_timings(const launcher &l, const cache_entry &entry) {
        std::vector<kernel_timing> kernels(entry.records.size());
        if (!kernels.empty())
            l.queue.copy_memory(kernels.data(), l.timings, kernels.size() * sizeof(kernel_timing));
        l.queue.synchronize();
        step_timings.assign(entry.step_count + 1, {}); // operations may follow the last step
        auto previous_end_ns = kernels.empty() ? 0 : kernels[0].start_ns;
        for (size_t i = 0; i < kernels.size(); i++) {
            const auto end_ns = std::max(kernels[i].end_ns, previous_end_ns);
            step_timing &step = step_timings[entry.records[i].step_index];
            step.elapsed_ns += end_ns - previous_end_ns;
            if (!entry.records[i].follows_library_call)
                step.wait_ns += std::clamp(kernels[i].start_ns, previous_end_ns, end_ns) - previous_end_ns;
            previous_end_ns = end_ns;
        }
    }
};
