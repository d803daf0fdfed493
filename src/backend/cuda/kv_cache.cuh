// The KV cache: its memory, and the kernel that applies RoPE and fills it.
#pragma once

#include "launcher.cuh"

constexpr int DIMS_PER_LANE = 8; // the attention kernel's, so the cache pads each head to a multiple of it

struct kv_cache {
    buffer<char> memory; // as in kv_view
    size_t capacity;     // tokens
};

// A plane is the keys or the values of one head of one layer.
struct kv_layout {
    size_t planes_per_layer, layer_count;
    size_t token_bytes; // in one plane

    size_t get_plane_count() const { return planes_per_layer * layer_count; }

    void copy_tokens(const work_queue &queue, kv_cache &to, const kv_cache &from, size_t token_count) const {
        check_status(cudaMemcpy2DAsync(to.memory.get(), to.capacity * token_bytes, from.memory.get(),
                                       from.capacity * token_bytes, token_count * token_bytes,
                                       get_plane_count(), cudaMemcpyDeviceToDevice, queue),
                     "copy a KV cache");
        queue.synchronize();
    }
};

// The keys and values of one head for one row's sequence: each [capacity][stride].
template <typename T> struct kv_head {
    T *keys, *values;
    int stride;

    __device__ kv_head(const attention_spec &op, const row_descriptor &row, int kv_head_index)
        : stride(align_up(op.head_dim, DIMS_PER_LANE)) {
        const kv_view cache = op.is_cross ? row.cross_cache : row.cache;
        const size_t plane_size = size_t(cache.capacity) * stride;
        keys = static_cast<T *>(cache.data) +
               (op.layer_index * cache.planes_per_layer + kv_head_index) * plane_size;
        values = keys + op.kv_head_count * plane_size;
    }
};

// RoPE for one dimension of a head, which it mixes with the other dimension of its pair.
class dimension_rotation {
  public:
    __device__ dimension_rotation(const attention_spec &op, int position, int dim_index, bool is_enabled)
        : dim(dim_index), partner(dim_index) {
        if (!is_enabled || dim >= op.rotary_dim)
            return;
        const int pair_count = op.rotary_dim / 2;
        const bool is_first = dim < pair_count;
        partner = is_first ? dim + pair_count : dim - pair_count;
        sincosf(float(position) * op.inverse_frequencies[min(dim, partner)], &sine, &cosine);
        sine = is_first ? -sine : sine;
    }
    __device__ float apply(const float *head, bool is_rotated = true) const {
        return head[dim] * (is_rotated ? cosine : 1) + head[partner] * (is_rotated ? sine : 0);
    }

  private:
    int dim, partner;
    float cosine = 1, sine = 0;
};

constexpr int MAX_HEAD_DIM = WARP_SIZE * DIMS_PER_LANE, STORE_KV_THREADS = 256, HEADS_PER_THREAD = 8;

// A block takes some heads of one row of `qkv`. A thread takes one dimension of several of them.
template <typename T> __global__ void store_kv_kernel(kernel_timing *timing, store_kv_op op, int first_head) {
    const kernel_scope scope(timing);
    const row_descriptor row = op.batch.rows[blockIdx.x];
    const kv_head<T> cache(op, row, 0);
    const int key_head = op.is_cross ? 0 : op.head_count;
    const int value_head = key_head + op.kv_head_count;
    const int groups_per_block = blockDim.x / cache.stride;
    const int group = threadIdx.x / cache.stride;
    const int dim = threadIdx.x % cache.stride;
    first_head += (blockIdx.y * groups_per_block + group) * HEADS_PER_THREAD;
    const int end_head = group < groups_per_block ? value_head + op.kv_head_count : 0;
    const dimension_rotation rotation(op, row.position, min(dim, op.head_dim - 1), true);
    float *const qkv = op.qkv.get_row(blockIdx.x);
    scope.wait_for_inputs();

    float results[HEADS_PER_THREAD]; // the loads are unconditional, so that they overlap
    UNROLLED_FOR (int i = 0; i < HEADS_PER_THREAD; i++) {
        const int head = first_head + i < end_head ? first_head + i : value_head;
        const float element = rotation.apply(qkv + head * op.head_dim, head < value_head);
        results[i] = dim < op.head_dim ? element : 0;
    }
    __syncthreads(); // the rotation is in place
    UNROLLED_FOR (int i = 0; i < HEADS_PER_THREAD; i++) {
        const int head = first_head + i;
        if (head < min(end_head, value_head) && dim < op.rotary_dim)
            qkv[head * op.head_dim + dim] = results[i];
        if (head >= key_head && head < end_head) // the planes of the values follow those of the keys
            kv_head<T>(op, row, head - key_head).keys[size_t(row.position) * cache.stride + dim] =
                T(results[i]);
    }
}

inline void launch_operation(launcher &l, const store_kv_op &op) {
    const int query_head_count = op.is_cross ? 0 : op.head_count;
    const int first_head = op.rotary_dim ? 0 : query_head_count;
    const int heads_per_block = STORE_KV_THREADS / align_up(op.head_dim, DIMS_PER_LANE) * HEADS_PER_THREAD;
    const dim3 grid(op.batch.row_count,
                    ceil_div(query_head_count + 2 * op.kv_head_count - first_head, heads_per_block));
    l.launch(op.cache_type == PN_BF16 ? store_kv_kernel<bf16> : store_kv_kernel<float>,
             {grid, STORE_KV_THREADS}, op, first_head);
}
