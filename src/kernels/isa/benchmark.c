// Microbenchmarks of memory bandwidth and arithmetic throughput: the upper bounds for every kernel.
#include "kernels/isa/isa.h"

// Zen 3 reads fastest from several streams, with its hardware prefetcher alone.
enum { STREAM_COUNT = LANES == 8 ? 4 : 1 };

float KERNEL(benchmark_read)(const void *memory, size_t byte_count) {
    const size_t stream_length = byte_count / sizeof(float) / STREAM_COUNT;
    vfloat sums[PART_COUNT] = {};
    FOR_EACH_VECTOR(stream_length, {
        if (STREAM_COUNT == 1 && part * LANES % 16 == 0)
            prefetch((uintptr_t)memory + index * sizeof(float) + PREFETCH_DISTANCE);
        UNROLL for (size_t stream = 0; stream < STREAM_COUNT; stream++) sums[part] +=
            v_read(PN_F32, memory, stream * stream_length + index, count);
    });
    return v_reduce_sum(sums);
}

enum { CHAIN_COUNT = ACCUMULATOR_COUNT < 16 ? ACCUMULATOR_COUNT : 16 }; // enough to hide the latency

// The sums of each type have their own array: casting between the two makes the compiler spill them.
INLINE void run_fma_chains(pn_type compute_type, size_t iteration_count) {
    volatile float opaque = 0; // prevents constant folding and dead code elimination
    const vfloat a = v_set(opaque);
    const vfloat b = v_set(opaque);
    vfloat sums[CHAIN_COUNT];
    vsum integer_sums[CHAIN_COUNT];
    UNROLL for (int i = 0; i < CHAIN_COUNT; i++) {
        sums[i] = v_set(opaque);
        integer_sums[i] = (vsum)v_set(opaque);
    }
    for (; iteration_count > 0; iteration_count--) {
        UNROLL for (int i = 0; i < CHAIN_COUNT; i++) {
            if (compute_type == PN_Q8)
                integer_sums[i] = v_dot_q8(integer_sums[i], (vuint)a, (vuint)integer_sums[i]);
            else
                sums[i] =
                    compute_type == PN_F32 ? v_fma(sums[i], a, b) : v_dot_bf16(sums[i], (vuint)a, (vuint)b);
        }
    }
    UNROLL for (int i = 0; i < CHAIN_COUNT; i++) opaque =
        compute_type == PN_Q8 ? (float)integer_sums[i][0] : sums[i][0];
}

uint64_t KERNEL(benchmark_fma)(pn_type compute_type, size_t iteration_count) {
    if (compute_type == PN_F32)
        run_fma_chains(PN_F32, iteration_count);
    else if (compute_type == PN_BF16)
        run_fma_chains(PN_BF16, iteration_count);
    else
        run_fma_chains(PN_Q8, iteration_count);
    const uint64_t operations_per_lane = compute_type == PN_F32 ? 2 : compute_type == PN_BF16 ? 4 : 8;
    return iteration_count * CHAIN_COUNT * LANES * operations_per_lane;
}

void KERNEL(benchmark_stream)(const void *x, const void *update, void *sum, void *out, size_t byte_count,
                              bool is_streaming) {
    for (size_t index = 0; index + sizeof(vfloat) <= byte_count; index += sizeof(vfloat)) {
        const vfloat v =
            (vfloat)((vuint)v_load((const char *)x + index) ^ (vuint)v_load((const char *)update + index));
        if (is_streaming) {
            v_stream((char *)sum + index, v);
            v_stream((char *)out + index, v);
        } else {
            v_store((char *)sum + index, v);
            v_store((char *)out + index, v);
        }
    }
    if (is_streaming)
        v_fence();
}
