// What every kernel uses: its prologue and timing, reductions, and vector loads and stores.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "intrinsics.cuh"

using bf16 = __nv_bfloat16;
using f16 = __half;

#define HOST_DEVICE __host__ __device__ inline
#define UNROLLED_FOR _Pragma("unroll") for
#define ROLLED_FOR _Pragma("unroll 1") for

constexpr int WARP_SIZE = 32, CACHE_LINE_BYTES = 128;
constexpr unsigned FULL_MASK = ~0U;

HOST_DEVICE constexpr int ceil_div(int n, int divisor) { return (n + divisor - 1) / divisor; }
HOST_DEVICE constexpr int align_up(int n, int alignment) { return ceil_div(n, alignment) * alignment; }

struct kernel_timing {
    unsigned long long start_ns, end_ns; // from when the inputs are ready until the last block ends
};

// Every kernel creates one. Code before wait_for_inputs overlaps the previous kernels, so it may read only
// what they do not write: weights, the batch, and keys and values of earlier passes.
class kernel_scope {
  public:
    __device__ explicit kernel_scope(kernel_timing *optional_timing) : timing(optional_timing) {
        launch_dependent_kernel();
    }
    __device__ void wait_for_inputs() const {
        wait_for_previous_kernel();
        if (timing && (threadIdx.x | blockIdx.x | blockIdx.y | blockIdx.z) == 0)
            timing->start_ns = read_timer_ns();
    }
    __device__ ~kernel_scope() {
        if (timing && threadIdx.x == 0)
            atomicMax(&timing->end_ns, read_timer_ns());
    }

  private:
    kernel_timing *timing;
};

struct sum_operator {
    static constexpr float IDENTITY = 0;
    __device__ static float apply(float a, float b) { return a + b; }
};

struct max_operator {
    static constexpr float IDENTITY = -INFINITY;
    __device__ static float apply(float a, float b) { return fmaxf(a, b); }
};

// A butterfly over the lanes whose indices differ only in the bits from `first_bit` up to `end_bit`. Its
// order is fixed, so results repeat exactly.
template <typename Operator, int N>
__device__ void reduce_warp(float (&values)[N], int first_bit, int end_bit) {
    UNROLLED_FOR (int bit = 1; bit < WARP_SIZE; bit *= 2) {
        if (bit < first_bit || bit >= end_bit)
            continue;
        UNROLLED_FOR (int i = 0; i < N; i++)
            values[i] = Operator::apply(values[i], __shfl_xor_sync(FULL_MASK, values[i], bit));
    }
}

template <typename Operator>
__device__ float reduce_warp(float value, int first_bit = 1, int end_bit = WARP_SIZE) {
    float values[1] = {value};
    reduce_warp<Operator>(values, first_bit, end_bit);
    return values[0];
}

template <typename Operator, int N> __device__ void reduce_block(float (&values)[N]) {
    __shared__ float warp_results[N][WARP_SIZE];
    const unsigned lane = threadIdx.x % WARP_SIZE;
    reduce_warp<Operator>(values, 1, WARP_SIZE);
    __syncthreads(); // the previous reduction has read warp_results
    UNROLLED_FOR (int i = 0; i < N; i++) {
        if (lane == 0)
            warp_results[i][threadIdx.x / WARP_SIZE] = values[i];
    }
    __syncthreads();
    UNROLLED_FOR (int i = 0; i < N; i++)
        values[i] = lane < blockDim.x / WARP_SIZE ? warp_results[i][lane] : Operator::IDENTITY;
    reduce_warp<Operator>(values, 1, WARP_SIZE);
}

template <typename Operator> __device__ float reduce_block(float value) {
    float values[1] = {value};
    reduce_block<Operator>(values);
    return values[0];
}

// Whether this block is the last of `block_count` to arrive. That block sees what the others wrote, and
// resets `*counter` to zero.
__device__ inline bool is_last_block(unsigned *counter, int block_count) {
    __shared__ bool is_last;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = int(atomicInc(counter, block_count - 1)) == block_count - 1;
        __threadfence();
    }
    __syncthreads();
    return is_last;
}

// The block prefetches a range of global memory.
__device__ inline void prefetch_range(const void *start, size_t byte_count) {
    for (size_t offset = threadIdx.x * CACHE_LINE_BYTES; offset < byte_count;
         offset += blockDim.x * CACHE_LINE_BYTES)
        prefetch_to_l2(static_cast<const char *>(start) + offset);
}

// N adjacent elements, which are loaded and stored together.
template <typename T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) packed_vector {
    T elements[N];
    __device__ T &operator[](int index) { return elements[index]; }
    __device__ const T &operator[](int index) const { return elements[index]; }
};

template <int N> using float_vector = packed_vector<float, N>;
using quad = float_vector<4>;

// Two floats as 16-bit elements of type T, in one word.
template <typename T> __device__ uint32_t pack_pair(float low, float high) {
    uint32_t word;
    if constexpr (std::is_same_v<T, bf16>) {
        const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
        memcpy(&word, &pair, sizeof word);
    } else {
        const __half2 pair = __floats2half2_rn(low, high);
        memcpy(&word, &pair, sizeof word);
    }
    return word;
}

// Rounds `values` to type T.
template <typename T, int N> __device__ auto pack_vector(const float_vector<N> &values) {
    packed_vector<uint32_t, N * sizeof(T) / 4> words;
    UNROLLED_FOR (int i = 0; i < int(sizeof words / 4); i++) {
        if constexpr (std::is_same_v<T, float>)
            words[i] = __float_as_uint(values[i]);
        else
            words[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    }
    return words;
}

// The elements of type T in `bits`, as float32.
template <typename T, typename Bits> __device__ auto unpack_vector(Bits bits) {
    uint32_t words[sizeof bits / 4];
    memcpy(words, &bits, sizeof bits);
    float_vector<sizeof bits / sizeof(T)> result;
    UNROLLED_FOR (int i = 0; i < int(sizeof bits / 4); i++) {
        if constexpr (std::is_same_v<T, float>) {
            result[i] = __uint_as_float(words[i]);
        } else if constexpr (std::is_same_v<T, bf16>) {
            result[2 * i] = __uint_as_float(words[i] << 16);
            result[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000);
        } else {
            result[2 * i] = float(__ushort_as_half(uint16_t(words[i])));
            result[2 * i + 1] = float(__ushort_as_half(uint16_t(words[i] >> 16)));
        }
    }
    return result;
}

// A row's last vector may extend into its padding, whose contents are undefined.
template <typename T, int N> __device__ void store_vector(T *address, const float_vector<N> &values) {
    const auto words = pack_vector<T>(values);
    *reinterpret_cast<std::remove_const_t<decltype(words)> *>(address) = words;
}

// Gives `fallback` in every element if `row` is nullptr.
template <int N> __device__ float_vector<N> load_vector(const float *row, int column, float fallback = 0) {
    float_vector<N> result;
    UNROLLED_FOR (int i = 0; i < N; i++)
        result[i] = fallback;
    if (row)
        result = *reinterpret_cast<const float_vector<N> *>(row + column);
    return result;
}

__device__ inline float apply_soft_cap(float x, float cap) { return cap > 0 ? cap * tanhf(x / cap) : x; }
