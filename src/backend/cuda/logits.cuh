// Reduces rows of logits to what the host needs: a log-probability, or the candidates for sampling.
#pragma once

#include <span>

#include "rows.cuh"

// scores[row] has the target token, and receives its log-probability.
__global__ void logprob_kernel(kernel_timing *timing, logits_op op, token_logit *scores) {
    const kernel_scope scope(timing);
    const float *const logits = op.logits.get_row(blockIdx.x);
    scope.wait_for_inputs();
    float max_logit = -INFINITY;
    for (int i = threadIdx.x; i < op.vocab_size; i += blockDim.x)
        max_logit = fmaxf(max_logit, logits[i]);
    max_logit = reduce_block<max_operator>(max_logit);
    float sum = 0;
    for (int i = threadIdx.x; i < op.vocab_size; i += blockDim.x)
        sum += expf(logits[i] - max_logit);
    sum = reduce_block<sum_operator>(sum);
    if (threadIdx.x == 0)
        scores[blockIdx.x].logit = logits[scores[blockIdx.x].token] - max_logit - logf(sum);
}

constexpr int TOP_K_LOGITS_PER_THREAD = 16, TOP_K_LOGITS_PER_BLOCK = TOP_K_LOGITS_PER_THREAD * ROW_THREADS;
static_assert(MAX_DEVICE_TOP_K <= ROW_THREADS);

HOST_DEVICE bool ranks_above(token_logit a, token_logit b) {
    return (a.logit > b.logit) | ((a.logit == b.logit) & (a.token < b.token));
}

__device__ inline int compute_rank(token_logit item, const token_logit *items, int count) {
    int rank = 0;
    for (int i = 0; i < count; i++)
        rank += ranks_above(items[i], item);
    return rank;
}

// Each block sorts the top k of part of a row, and the host merges the parts. Only the k threads with the
// largest maxima can hold any of them, and the smallest of those maxima excludes most of their other logits.
__global__ void top_k_kernel(kernel_timing *timing, logits_op op, token_logit *scores) {
    const kernel_scope scope(timing);
    __shared__ token_logit maxima[ROW_THREADS], candidates[MAX_DEVICE_TOP_K * TOP_K_LOGITS_PER_THREAD],
        threshold;
    __shared__ int candidate_count;
    const float *const logits = op.logits.get_row(blockIdx.x);
    scope.wait_for_inputs();
    token_logit items[TOP_K_LOGITS_PER_THREAD];
    token_logit maximum = {-INFINITY, INT32_MAX};
    UNROLLED_FOR (int i = 0; i < TOP_K_LOGITS_PER_THREAD; i++) {
        const int token = blockIdx.y * TOP_K_LOGITS_PER_BLOCK + i * ROW_THREADS + threadIdx.x;
        items[i] = {token < op.vocab_size ? fminf(logits[token], INFINITY) : -INFINITY, token};
        maximum = ranks_above(items[i], maximum) ? items[i] : maximum;
    }
    maxima[threadIdx.x] = maximum;
    __syncthreads();
    if (compute_rank(maximum, maxima, ROW_THREADS) == op.top_k - 1) {
        threshold = maximum;
        candidate_count = 0;
    }
    __syncthreads();
    UNROLLED_FOR (const token_logit item : items) {
        if (!ranks_above(threshold, item))
            candidates[atomicAdd(&candidate_count, 1)] = item;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < candidate_count; i += ROW_THREADS) {
        const int rank = compute_rank(candidates[i], candidates, candidate_count);
        if (rank < op.top_k)
            scores[(blockIdx.x * gridDim.y + blockIdx.y) * op.top_k + rank] = candidates[i];
    }
}

inline int get_part_count(const logits_op &op) {
    return op.top_k ? ceil_div(op.vocab_size, TOP_K_LOGITS_PER_BLOCK) : 1;
}

inline int get_scores_per_row(const logits_op &op) { return get_part_count(op) * std::max(op.top_k, 1); }

// `parts` is sorted runs of `k`.
inline void merge_top_k(std::span<const token_logit> parts, size_t k, token_logit *top) {
    token_logit merged[2 * MAX_DEVICE_TOP_K];
    std::ranges::copy(parts.first(k), top);
    for (size_t first = k; first < parts.size(); first += k) {
        const auto part = parts.subspan(first, k);
        const auto end = std::ranges::lower_bound(part, top[k - 1], ranks_above);
        std::merge(top, top + k, part.begin(), end, merged, ranks_above);
        std::copy_n(merged, k, top);
    }
}

inline void launch_operation(launcher &l, const logits_op &op) {
    l.launch(op.top_k ? top_k_kernel : logprob_kernel, {dim3(op.row_count, get_part_count(op)), ROW_THREADS},
             op, l.scores.memory.get() + op.first_score_index);
}
