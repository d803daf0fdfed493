// Attention in float32, with one query per block. Softmax is computed online: any subset of the keys gives a
// partial result, and partial results are merged across a warp, across a block and, for a long context,
// across the blocks that split it (Flash-Decoding).
#pragma once

#include <bit>

#include "kv_cache.cuh"

struct key_range {
    int begin, end;
};

__device__ inline key_range get_key_range(const attention_spec &op, const row_descriptor &row) {
    if (op.is_cross)
        return {0, row.cross_cache.length};
    const int end = op.is_causal ? row.position + 1 : row.cache.length;
    return {op.window ? max(0, end - op.window) : 0, end};
}

__device__ inline int get_kv_head_index(const attention_spec &op, int head) {
    return head / (op.head_count / op.kv_head_count);
}

// `distance` is the key's index minus the query's position.
__device__ inline float compute_score(const attention_spec &op, int head, int distance, float dot_product) {
    float score = apply_soft_cap(op.scale * dot_product, op.score_cap);
    if (op.alibi_slopes)
        score -= op.alibi_slopes[head] * float(abs(distance));
    if (op.relative_bias)
        score += op.relative_bias[head * (2 * op.max_distance + 1) + op.max_distance +
                                  max(-op.max_distance, min(distance, op.max_distance))];
    return score;
}

constexpr int ATTENTION_WARPS = 8, ATTENTION_THREADS = ATTENTION_WARPS * WARP_SIZE, KEYS_PER_LANE = 4;
constexpr int MAX_PARTIALS = ATTENTION_WARPS + 1;
constexpr int MIN_SPLIT_ITERATIONS = 2; // of the loop over keys, since merging splits has a cost too
static_assert(ATTENTION_THREADS >= MAX_HEAD_DIM, "each thread merges one dimension");

// Over some keys, with weights exp(score - max_score): the sum of the weights, and of the weighted values.
struct attention_partial {
    float max_score, weight_sum;
    float value_sums[MAX_HEAD_DIM];
};

struct merged_dimension {
    float max_score, weight_sum, value_sum;
};

__device__ inline merged_dimension merge_partials(const attention_partial *partials, int count, int dim) {
    merged_dimension parts[MAX_PARTIALS];
    merged_dimension result = {-FLT_MAX, 0, 0};
    UNROLLED_FOR (int i = 0; i < MAX_PARTIALS; i++) {
        const attention_partial &partial = partials[min(i, count - 1)];
        parts[i] = {i < count ? partial.max_score : -INFINITY, partial.weight_sum, partial.value_sums[dim]};
        result.max_score = fmaxf(result.max_score, parts[i].max_score);
    }
    UNROLLED_FOR (int i = 0; i < MAX_PARTIALS; i++) {
        const float scale = __expf(parts[i].max_score - result.max_score);
        result.weight_sum = fmaf(scale, parts[i].weight_sum, result.weight_sum);
        result.value_sum = fmaf(scale, parts[i].value_sum, result.value_sum);
    }
    return result;
}

struct attention_plan {
    int lanes_per_key; // a power of two
    int min_keys_per_split;
    attention_partial *split_partials; // [row][head][split]
    unsigned *finished_split_counts;   // [row][head]; zero between kernels
    bf16 *bf16_out;
};

// The grid is [row][head][split].
template <typename T>
__global__ void __launch_bounds__(ATTENTION_THREADS, 2)
    attention_kernel(kernel_timing *timing, attend_op op, attention_plan plan) {
    const kernel_scope scope(timing);
    __shared__ attention_partial partials[MAX_PARTIALS];
    __shared__ float query[MAX_HEAD_DIM], new_key[MAX_HEAD_DIM];
    const row_descriptor row = op.batch.rows[blockIdx.x];
    const int head = blockIdx.y;
    const int split = blockIdx.z;
    const int kv_head_index = get_kv_head_index(op, head);
    const kv_head<T> cache(op, row, kv_head_index);

    // With stores_kv, the row's own key is not in the cache yet. Split 0 adds it as a partial result.
    key_range keys = get_key_range(op, row);
    keys.end -= op.stores_kv ? 1 : 0;
    const int split_count =
        max(1, min(int(gridDim.z), ceil_div(keys.end - keys.begin, plan.min_keys_per_split)));
    if (split >= split_count)
        return;
    const int keys_per_split = ceil_div(keys.end - keys.begin, split_count);
    keys.begin += split * keys_per_split;
    keys.end = min(keys.end, keys.begin + keys_per_split);
    const bool has_new_key = op.stores_kv && split == 0;

    // A group of lanes shares a key, and each lane has DIMS_PER_LANE dimensions of it.
    constexpr int VECTOR_SIZE = 16 / sizeof(T), VECTOR_COUNT = DIMS_PER_LANE / VECTOR_SIZE;
    const int group = threadIdx.x / plan.lanes_per_key;
    const int group_count = ATTENTION_THREADS / plan.lanes_per_key;
    const int first_dim = threadIdx.x % plan.lanes_per_key * DIMS_PER_LANE;
    uint4 key_bits[KEYS_PER_LANE][VECTOR_COUNT], value_bits[KEYS_PER_LANE][VECTOR_COUNT];
    const auto load_keys = [&](int first_key) {
        UNROLLED_FOR (int k = 0; k < KEYS_PER_LANE; k++) {
            const int key = first_key + k * group_count + group;
            const bool is_valid = key < keys.end && first_dim < cache.stride;
            UNROLLED_FOR (int v = 0; v < VECTOR_COUNT; v++) {
                const size_t offset = size_t(key) * cache.stride + first_dim + v * VECTOR_SIZE;
                key_bits[k][v] = is_valid ? *reinterpret_cast<const uint4 *>(cache.keys + offset) : uint4{};
                value_bits[k][v] =
                    is_valid ? *reinterpret_cast<const uint4 *>(cache.values + offset) : uint4{};
            }
        }
    };

    const int dim = threadIdx.x;
    const bool has_dim = dim < op.head_dim;
    const dimension_rotation rotation(op, row.position, has_dim ? dim : 0, op.stores_kv);
    if (op.stores_kv) {
        const size_t byte_count = size_t(max(0, keys.end - keys.begin)) * cache.stride * sizeof(T);
        load_keys(keys.begin);
        prefetch_range(cache.keys + size_t(keys.begin) * cache.stride, byte_count);
        prefetch_range(cache.values + size_t(keys.begin) * cache.stride, byte_count);
    }
    scope.wait_for_inputs();
    if (!op.stores_kv)
        load_keys(keys.begin);
    // These loads are unconditional, so that they overlap.
    const auto get_head = [&](int index) { return op.qkv.get_row(blockIdx.x) + index * op.head_dim; };
    const int key_head = op.stores_kv ? op.head_count + kv_head_index : head;
    const int value_head = op.stores_kv ? key_head + op.kv_head_count : head;
    const float loaded[] = {rotation.apply(get_head(head)), rotation.apply(get_head(key_head)),
                            get_head(value_head)[has_dim ? dim : 0]};
    const T key_element = T(has_dim ? loaded[1] : 0);
    const T value_element = T(has_dim ? loaded[2] : 0);
    query[dim] = has_dim ? loaded[0] : 0;
    new_key[dim] = float(key_element);
    partials[ATTENTION_WARPS].value_sums[dim] = float(value_element);
    if (has_new_key && dim < cache.stride && head % (op.head_count / op.kv_head_count) == 0) {
        cache.keys[size_t(row.position) * cache.stride + dim] = key_element;
        cache.values[size_t(row.position) * cache.stride + dim] = value_element;
    }
    __syncthreads();

    float lane_query[DIMS_PER_LANE];
    float new_dot_product = 0;
    UNROLLED_FOR (int d = 0; d < DIMS_PER_LANE; d++) {
        lane_query[d] = query[first_dim + d];
        new_dot_product = fmaf(lane_query[d], new_key[first_dim + d], new_dot_product);
    }
    if (threadIdx.x / WARP_SIZE == ATTENTION_WARPS - 1) {
        new_dot_product = reduce_warp<sum_operator>(new_dot_product, 1, plan.lanes_per_key);
        if (threadIdx.x % WARP_SIZE == 0) {
            partials[ATTENTION_WARPS].max_score = compute_score(op, head, 0, new_dot_product);
            partials[ATTENTION_WARPS].weight_sum = 1;
        }
    }

    float max_score = -FLT_MAX;
    float weight_sum = 0;
    float value_sums[DIMS_PER_LANE] = {};
    const auto raise_max_score = [&](float new_max_score) {
        const float scale = __expf(max_score - new_max_score);
        max_score = new_max_score;
        weight_sum *= scale;
        UNROLLED_FOR (int d = 0; d < DIMS_PER_LANE; d++)
            value_sums[d] *= scale;
    };
    for (int first_key = keys.begin; first_key < keys.end; first_key += KEYS_PER_LANE * group_count) {
        float scores[KEYS_PER_LANE] = {};
        UNROLLED_FOR (int k = 0; k < KEYS_PER_LANE; k++) {
            UNROLLED_FOR (int v = 0; v < VECTOR_COUNT; v++) {
                const auto elements = unpack_vector<T>(key_bits[k][v]);
                UNROLLED_FOR (int i = 0; i < VECTOR_SIZE; i++)
                    scores[k] = fmaf(elements[i], lane_query[v * VECTOR_SIZE + i], scores[k]);
            }
        }
        reduce_warp<sum_operator>(scores, 1, plan.lanes_per_key);
        float new_max_score = max_score;
        UNROLLED_FOR (int k = 0; k < KEYS_PER_LANE; k++) {
            const int key = first_key + k * group_count + group;
            scores[k] = key < keys.end ? compute_score(op, head, key - row.position, scores[k]) : -INFINITY;
            new_max_score = fmaxf(new_max_score, scores[k]);
        }
        raise_max_score(new_max_score);
        UNROLLED_FOR (int k = 0; k < KEYS_PER_LANE; k++) {
            const float weight = __expf(scores[k] - max_score);
            weight_sum += weight;
            UNROLLED_FOR (int v = 0; v < VECTOR_COUNT; v++) {
                const auto elements = unpack_vector<T>(value_bits[k][v]);
                UNROLLED_FOR (int i = 0; i < VECTOR_SIZE; i++)
                    value_sums[v * VECTOR_SIZE + i] =
                        fmaf(weight, elements[i], value_sums[v * VECTOR_SIZE + i]);
            }
        }
        load_keys(first_key + KEYS_PER_LANE * group_count);
    }

    // Merge the groups of each warp, and then the warps.
    raise_max_score(reduce_warp<max_operator>(max_score, plan.lanes_per_key));
    weight_sum = reduce_warp<sum_operator>(weight_sum, plan.lanes_per_key);
    reduce_warp<sum_operator>(value_sums, plan.lanes_per_key, WARP_SIZE);
    attention_partial &warp_partial = partials[threadIdx.x / WARP_SIZE];
    if (int(threadIdx.x % WARP_SIZE) < plan.lanes_per_key)
        UNROLLED_FOR (int d = 0; d < DIMS_PER_LANE; d++)
            warp_partial.value_sums[first_dim + d] = value_sums[d];
    if (threadIdx.x % WARP_SIZE == 0) {
        warp_partial.max_score = max_score;
        warp_partial.weight_sum = weight_sum;
    }
    __syncthreads();
    merged_dimension result = {};
    if (has_dim)
        result = merge_partials(partials, has_new_key ? MAX_PARTIALS : ATTENTION_WARPS, dim);

    // The last block to finish merges the splits, in their order.
    if (split_count > 1) {
        const int query_index = blockIdx.x * op.head_count + head;
        attention_partial *const split_partials = plan.split_partials + query_index * gridDim.z;
        if (has_dim)
            split_partials[split].value_sums[dim] = result.value_sum;
        if (dim == 0) {
            split_partials[split].max_score = result.max_score;
            split_partials[split].weight_sum = result.weight_sum;
        }
        if (!is_last_block(plan.finished_split_counts + query_index, split_count))
            return;
        if (has_dim)
            result = merge_partials(split_partials, split_count, dim);
    }
    const int column = head * op.head_dim + dim;
    const float out = result.value_sum / result.weight_sum;
    if (has_dim && op.format != output_format::BF16)
        op.out.get_row(blockIdx.x)[column] = out;
    if (has_dim && plan.bf16_out)
        plan.bf16_out[size_t(blockIdx.x) * align_up(op.head_count * op.head_dim, BLOCK) + column] = bf16(out);
}

// The attention weights, for a probe. The grid is [row][head].
template <typename T> __global__ void attention_pattern_kernel(kernel_timing *timing, attend_op op) {
    const kernel_scope scope(timing);
    const row_descriptor row = op.batch.rows[blockIdx.x];
    const int head = blockIdx.y;
    const kv_head<T> cache(op, row, get_kv_head_index(op, head));
    const key_range keys = get_key_range(op, row);
    const int key_count = int(op.pattern.stride / op.head_count);
    const float *const query = op.qkv.get_row(blockIdx.x) + head * op.head_dim;
    float *const weights = op.pattern.get_row(blockIdx.x) + head * key_count;
    scope.wait_for_inputs();
    float max_score = -INFINITY;
    for (int key = threadIdx.x; key < key_count; key += blockDim.x) {
        const bool is_visible = key >= keys.begin && key < keys.end;
        float dot_product = 0;
        for (int dim = 0; is_visible && dim < op.head_dim; dim++)
            dot_product = fmaf(query[dim], float(cache.keys[size_t(key) * cache.stride + dim]), dot_product);
        weights[key] = is_visible ? compute_score(op, head, key - row.position, dot_product) : -INFINITY;
        max_score = fmaxf(max_score, weights[key]);
    }
    max_score = reduce_block<max_operator>(max_score);
    float sum = 0;
    for (int key = threadIdx.x; key < key_count; key += blockDim.x)
        sum += weights[key] = expf(weights[key] - max_score);
    sum = reduce_block<sum_operator>(sum);
    for (int key = threadIdx.x; key < key_count; key += blockDim.x)
        weights[key] /= sum;
}

inline void launch_attention(launcher &l, const attend_op &op) {
    const int query_count = op.batch.row_count * op.head_count;
    const int max_split_count = std::clamp(l.gpu.sm_count / query_count, 1, MAX_PARTIALS);
    const int lanes_per_key = int(std::bit_ceil(unsigned(ceil_div(op.head_dim, DIMS_PER_LANE))));
    attention_plan plan = {
        .lanes_per_key = lanes_per_key,
        .min_keys_per_split = MIN_SPLIT_ITERATIONS * KEYS_PER_LANE * ATTENTION_THREADS / lanes_per_key,
        .bf16_out = l.reserve_bf16_output(op.format, op.batch.row_count, op.head_count * op.head_dim)};
    if (max_split_count > 1) {
        const size_t float_count =
            size_t(query_count) * max_split_count * sizeof(attention_partial) / sizeof(float);
        plan.split_partials =
            reinterpret_cast<attention_partial *>(l.reserve(l.attention_partials, float_count));
        plan.finished_split_counts = l.reserve(l.attention_counters, query_count);
    }
    l.launch(op.cache_type == PN_BF16 ? attention_kernel<bf16> : attention_kernel<float>,
             {dim3(op.batch.row_count, op.head_count, max_split_count), ATTENTION_THREADS}, op, plan);
}

inline void launch_attention_pattern(launcher &l, const attend_op &op) {
    l.launch(op.cache_type == PN_BF16 ? attention_pattern_kernel<bf16> : attention_pattern_kernel<float>,
             {dim3(op.batch.row_count, op.head_count), 2 * WARP_SIZE}, op);
}
