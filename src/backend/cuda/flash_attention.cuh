// Attention on tensor cores for bf16 prefill (FlashAttention-2, Dao 2023). A block takes one head of a tile
// of 64 queries, a warp 16 of them, and keys and values pass through shared memory 64 at a time.
#pragma once

#include "attention.cuh"

constexpr int FLASH_THREADS = MAX_TILE_ROWS / 16 * WARP_SIZE, TILE_KEYS = 64;

template <int HEAD_DIM> struct kv_tile {
    static constexpr int STRIDE = HEAD_DIM + 8; // the padding avoids bank conflicts
    bf16 keys[TILE_KEYS][STRIDE], values[TILE_KEYS][STRIDE];

    // Keys from `end_key` on are zero.
    __device__ void start_copy(const kv_head<bf16> &cache, int first_key, int end_key) {
        constexpr int VECTORS_PER_KEY = HEAD_DIM / 8, KEYS_PER_STEP = FLASH_THREADS / VECTORS_PER_KEY;
        const int dim = threadIdx.x % VECTORS_PER_KEY * 8;
        UNROLLED_FOR (int step = 0; step < TILE_KEYS / KEYS_PER_STEP; step++) {
            const int key = step * KEYS_PER_STEP + threadIdx.x / VECTORS_PER_KEY;
            const size_t offset = size_t(min(first_key + key, end_key - 1)) * HEAD_DIM + dim;
            const int byte_count = first_key + key < end_key ? 16 : 0;
            copy_async(&keys[key][dim], cache.keys + offset, byte_count);
            copy_async(&values[key][dim], cache.values + offset, byte_count);
        }
    }
};

// A lane has two queries, 8 rows apart. Element i of an accumulator fragment belongs to query i / 2.
template <int HEAD_DIM>
__global__ void __launch_bounds__(FLASH_THREADS)
    flash_attention_kernel(kernel_timing *timing, attend_op op, bf16 *bf16_out) {
    const kernel_scope scope(timing);
    auto *const kv_tiles = reinterpret_cast<kv_tile<HEAD_DIM> *>(get_dynamic_shared_memory()); // two buffers
    const int head = blockIdx.x;
    const row_tile tile = op.batch.tiles[gridDim.y - 1 - blockIdx.y]; // late tiles have the most keys
    const row_descriptor *const tile_rows = op.batch.rows + tile.first_row;
    const kv_head<bf16> cache(op, tile_rows[0], get_kv_head_index(op, head));
    const key_range first_keys = get_key_range(op, tile_rows[0]);
    const key_range last_keys = get_key_range(op, tile_rows[tile.row_count - 1]);
    const int lane = threadIdx.x % WARP_SIZE;
    const int first_query = threadIdx.x / WARP_SIZE * 16 + lane / 4;
    const int lane_column = lane % 4 * 2;
    int rows[2], positions[2];
    key_range keys[2];
    UNROLLED_FOR (int q = 0; q < 2; q++) {
        rows[q] = tile.first_row + min(first_query + 8 * q, tile.row_count - 1);
        positions[q] = op.batch.rows[rows[q]].position;
        keys[q] = get_key_range(op, op.batch.rows[rows[q]]);
    }
    scope.wait_for_inputs();

    kv_tiles[0].start_copy(cache, first_keys.begin, last_keys.end);
    uint4 queries[HEAD_DIM / 16];
    UNROLLED_FOR (int d = 0; d < HEAD_DIM / 16; d++) {
        const auto load_pair = [&](int q, int dim) {
            const auto pair = *reinterpret_cast<const float_vector<2> *>(op.qkv.get_row(rows[q]) +
                                                                         head * HEAD_DIM + dim + lane_column);
            return pack_pair<bf16>(pair[0], pair[1]);
        };
        queries[d] = {load_pair(0, 16 * d), load_pair(1, 16 * d), load_pair(0, 16 * d + 8),
                      load_pair(1, 16 * d + 8)};
    }

    // Scores are kept in units in which exp2(score_to_log2 * score) is the softmax's exponential.
    const bool has_score_function = op.score_cap > 0 || op.alibi_slopes || op.relative_bias;
    const float score_to_log2 = 1.44269504F * (has_score_function ? 1 : op.scale);
    float max_scores[2] = {-1e30F, -1e30F};
    float weight_sums[2] = {};
    float value_sums[HEAD_DIM / 8][4] = {};
    for (int first_key = first_keys.begin, buffer_index = 0; first_key < last_keys.end;
         first_key += TILE_KEYS, buffer_index ^= 1) {
        wait_for_async_copies();
        __syncthreads();
        if (first_key + TILE_KEYS < last_keys.end)
            kv_tiles[buffer_index ^ 1].start_copy(cache, first_key + TILE_KEYS, last_keys.end);
        const kv_tile<HEAD_DIM> &kv = kv_tiles[buffer_index];

        float scores[TILE_KEYS / 8][4] = {};
        UNROLLED_FOR (int d = 0; d < HEAD_DIM / 16; d++) {
            UNROLLED_FOR (int k = 0; k < TILE_KEYS / 16; k++) {
                const uint4 b =
                    load_matrices(&kv.keys[16 * k + lane / 16 * 8 + lane % 8][16 * d + (lane & 8)]);
                multiply_fragments(scores[2 * k], queries[d], b.x, b.y);
                multiply_fragments(scores[2 * k + 1], queries[d], b.z, b.w);
            }
        }

        const auto for_each_score = [&](auto &&function) {
            UNROLLED_FOR (int i = 0; i < TILE_KEYS / 2; i++)
                function(scores[i / 4][i % 4], i % 4 / 2, first_key + i / 4 * 8 + lane_column + i % 2);
        };
        if (has_score_function)
            for_each_score([&](float &score, int q, int key) {
                score = compute_score(op, head, key - positions[q], score);
            });
        if (first_key < last_keys.begin || first_key + TILE_KEYS > first_keys.end)
            for_each_score([&](float &score, int q, int key) {
                score = key >= keys[q].begin && key < keys[q].end ? score : -INFINITY;
            });
        float new_max_scores[2] = {max_scores[0], max_scores[1]};
        for_each_score([&](float score, int q, int) { new_max_scores[q] = fmaxf(new_max_scores[q], score); });
        reduce_warp<max_operator>(new_max_scores, 1, 4);
        UNROLLED_FOR (int q = 0; q < 2; q++) {
            const float scale = approximate_exp2((max_scores[q] - new_max_scores[q]) * score_to_log2);
            max_scores[q] = new_max_scores[q];
            weight_sums[q] *= scale;
            UNROLLED_FOR (int i = 0; i < HEAD_DIM / 4; i++)
                value_sums[i / 2][2 * q + i % 2] *= scale;
        }
        for_each_score([&](float &score, int q, int) {
            score = approximate_exp2(fmaf(score, score_to_log2, -max_scores[q] * score_to_log2));
            weight_sums[q] += score;
        });

        UNROLLED_FOR (int k = 0; k < TILE_KEYS / 16; k++) {
            const float (&low)[4] = scores[2 * k], (&high)[4] = scores[2 * k + 1];
            const uint4 weights = {pack_pair<bf16>(low[0], low[1]), pack_pair<bf16>(low[2], low[3]),
                                   pack_pair<bf16>(high[0], high[1]), pack_pair<bf16>(high[2], high[3])};
            UNROLLED_FOR (int d = 0; d < HEAD_DIM / 16; d++) {
                const uint4 b =
                    load_transposed_matrices(&kv.values[16 * k + lane % 16][16 * d + lane / 16 * 8]);
                multiply_fragments(value_sums[2 * d], weights, b.x, b.y);
                multiply_fragments(value_sums[2 * d + 1], weights, b.z, b.w);
            }
        }
    }

    reduce_warp<sum_operator>(weight_sums, 1, 4);
    UNROLLED_FOR (int q = 0; q < 2; q++) {
        if (first_query + 8 * q >= tile.row_count)
            break;
        const float scale = 1 / weight_sums[q];
        UNROLLED_FOR (int d = 0; d < HEAD_DIM / 8; d++) {
            const int column = head * HEAD_DIM + 8 * d + lane_column;
            const float_vector<2> out = {value_sums[d][2 * q] * scale, value_sums[d][2 * q + 1] * scale};
            if (op.format != output_format::BF16)
                store_vector(op.out.get_row(rows[q]) + column, out);
            if (bf16_out)
                store_vector(bf16_out + size_t(rows[q]) * op.head_count * HEAD_DIM + column, out);
        }
    }
}

// Tiles that are nearly empty are faster in attention_kernel.
inline bool is_flash_attention(const attend_op &op) {
    return op.cache_type == PN_BF16 && (op.head_dim == 64 || op.head_dim == 128) &&
           op.batch.row_count > 4 * op.batch.tile_count;
}

template <int HEAD_DIM> void launch_flash_attention(launcher &l, const attend_op &op) {
    l.launch(flash_attention_kernel<HEAD_DIM>,
             {dim3(op.head_count, op.batch.tile_count), FLASH_THREADS, 2 * sizeof(kv_tile<HEAD_DIM>)}, op,
             l.reserve_bf16_output(op.format, op.batch.row_count, op.head_count * HEAD_DIM));
}
