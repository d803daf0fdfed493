// The SIMD types of the kernels. Operators are GCC vector extensions; functions are per instruction set.
#pragma once

#include <math.h>
#include <string.h>

#include "kernels/kernels.h"

#if defined(ISA_PORTABLE) || defined(__aarch64__)
#define LANES 4
#elif defined(__AVX512F__)
#define LANES 16
#else
#define LANES 8
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint32_t vuint __attribute__((vector_size(4 * LANES)));
typedef uint16_t vhalf __attribute__((vector_size(2 * LANES)));
typedef int8_t vbyte __attribute__((vector_size(LANES)));

// Kernels are specialized by inlining with constant arguments, which takes a sanitizer minutes to compile.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || !defined(__OPTIMIZE__)
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* Each instruction set provides:
 *   ISA_PATH                     its name for users
 *   ACCUMULATOR_COUNT            the registers available for a tile's accumulators
 *   v_fma(a, b, c)               a * b + c, rounded once
 *   v_max(a, b), v_min(a, b)     b if that is NaN
 *   v_swap(v, distance)          lane i from lane i ^ distance
 *   v_any(mask)
 *   v_widen, v_narrow            between 16-bit and 32-bit lanes
 *   v_pack_int8(v)               the low byte of each lane
 *   v_from_f16, v_to_f16
 *   v_stream(to, v), v_stream_half(to, v), v_fence()   aligned stores that bypass the cache
 *   v_dot_q8(sum, w, a)          adds each lane's four (w - 128 + Q8_WEIGHT_OFFSET) * a; w is uint8, a int8
 *   v_dot_q4(sum, w, a)          the same for w below 32, with (w - 8 + Q4_WEIGHT_OFFSET)
 * One that defines HAS_16_BIT_SUMS adds two products to each half of a lane, modulo 2^16, and provides:
 *   v_widen_sums(sum)            each lane's two int16 halves, added */
#if defined(ISA_PORTABLE)
#include "kernels/isa/vector_portable.h"
#elif defined(__aarch64__)
#include "kernels/isa/vector_neon.h"
#else
#include "kernels/isa/vector_x86.h"
#endif

#ifndef HAS_16_BIT_SUMS
#define HAS_16_BIT_SUMS false
typedef vint vsum;
INLINE vint v_widen_sums(vsum sum) { return sum; }
#endif

INLINE vfloat v_set(float x) { return x - (vfloat){}; }
INLINE vfloat v_select(vint mask, vfloat a, vfloat b) {
    return (vfloat)((mask & (vint)a) | (~mask & (vint)b));
}
INLINE vfloat v_abs(vfloat v) { return (vfloat)((vint)v & INT32_MAX); }
INLINE vfloat v_to_float(vint v) { return __builtin_convertvector(v, vfloat); }

// Adding this leaves the nearest integer in a float's low bits, for magnitudes below 2^22.
#define ROUNDING_MAGIC 0x1.8p23F
INLINE vint v_round(vfloat v) { return (vint)((vuint)(v + ROUNDING_MAGIC) - (vuint)v_set(ROUNDING_MAGIC)); }

// The first `count` lanes of v, and `fill_value` in the others.
INLINE vfloat v_mask_tail(vfloat v, size_t count, float fill_value) {
    vint lane;
    UNROLL for (int i = 0; i < LANES; i++) lane[i] = i;
    return count == LANES ? v : v_select(lane < (int32_t)count, v, v_set(fill_value));
}

INLINE vfloat v_from_bf16(vhalf v) { return (vfloat)(v_widen(v) << 16); }

INLINE vhalf v_to_bf16(vfloat v) {
#ifdef __AVX512BF16__
    return (vhalf)_mm512_cvtneps_pbh(v);
#else
    const vuint bits = (vuint)v;
    const vuint nearest_even = bits + 0x7fff + (bits >> 16 & 1);
    return v_narrow((vuint)v_select((vint)v_abs(v) > 0x7f800000, v_set(NAN), (vfloat)nearest_even) >> 16);
#endif
}

// Adds the products of each lane's two bf16 values.
INLINE vfloat v_dot_bf16(vfloat sum, vuint w, vuint a) {
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sum, (__m512bh)w, (__m512bh)a);
#else
    sum = v_fma((vfloat)(w & 0xffff0000), (vfloat)(a & 0xffff0000), sum);
    return v_fma((vfloat)(w << 16), (vfloat)(a << 16), sum);
#endif
}

INLINE size_t get_type_size(pn_type type) { return type == PN_F32 ? 4 : 2; }
INLINE vfloat v_from_half(pn_type type, vhalf v) { return type == PN_F16 ? v_from_f16(v) : v_from_bf16(v); }
INLINE vhalf v_to_half(pn_type type, vfloat v) { return type == PN_F16 ? v_to_f16(v) : v_to_bf16(v); }

// Elements `index` to `index + count` of an array of f32, f16 or bf16, at any alignment. The other lanes are
// zero.
INLINE vfloat v_read(pn_type type, const void *array, size_t index, size_t count) {
    const char *source = (const char *)array + index * get_type_size(type);
    vfloat full = {};
    vhalf half = {};
    if (count == LANES && type == PN_F32)
        memcpy(&full, source, sizeof full);
    else if (count == LANES)
        memcpy(&half, source, sizeof half);
#ifdef __AVX512F__
    else if (type == PN_F32)
        full = _mm512_maskz_loadu_ps(x86_make_tail_mask(count), source);
    else
        half = (vhalf)_mm256_maskz_loadu_epi16(x86_make_tail_mask(count), source);
#elif LANES == 8
    else if (type == PN_F32)
        full = _mm256_maskload_ps((const void *)source, x86_make_tail_mask(count));
    else
        half = x86_read_partial_half(source, count);
#else
    else
        memcpy(type == PN_F32 ? (void *)&full : &half, source, count * get_type_size(type));
#endif
    return type == PN_F32 ? full : v_from_half(type, half);
}

INLINE void v_write(pn_type type, void *array, size_t index, size_t count, vfloat v) {
    char *destination = (char *)array + index * get_type_size(type);
    const vhalf half = type == PN_F32 ? (vhalf){} : v_to_half(type, v);
    if (count == LANES && type == PN_F32)
        memcpy(destination, &v, sizeof v);
    else if (count == LANES)
        memcpy(destination, &half, sizeof half);
#ifdef __AVX512F__
    else if (type == PN_F32)
        _mm512_mask_storeu_ps(destination, x86_make_tail_mask(count), v);
    else
        _mm256_mask_storeu_epi16(destination, x86_make_tail_mask(count), (x86_half)half);
#elif LANES == 8
    else if (type == PN_F32)
        _mm256_maskstore_ps((void *)destination, x86_make_tail_mask(count), v);
    else
        x86_write_partial_half(destination, count, half);
#else
    else
        memcpy(destination, type == PN_F32 ? (const void *)&v : &half, count * get_type_size(type));
#endif
}

INLINE vfloat v_load(const void *source) { return v_read(PN_F32, source, 0, LANES); }
INLINE void v_store(void *destination, vfloat v) { v_write(PN_F32, destination, 0, LANES, v); }

// Four bytes in every lane.
INLINE vuint v_broadcast(const void *source) {
    uint32_t word;
    memcpy(&word, source, sizeof word);
    return word + (vuint){};
}

// A row is reduced over 64 logical lanes, held in PART_COUNT vectors, so the order of a sum is the same for
// every vector width.
#define PART_COUNT (64 / LANES)

#ifdef ISA_PORTABLE
#define UNROLL_MAIN_LOOP false
#else
#define UNROLL_MAIN_LOOP true
#endif

// Runs the statements for each vector of a row of `length`: `count` elements from `index` on, which belong to
// vector `part` of the logical lanes. Only the main loop is unrolled, and only in the tuned variants.
#define FOR_EACH_VECTOR(length, ...)                                                                         \
    do {                                                                                                     \
        size_t base = 0;                                                                                     \
        for (; UNROLL_MAIN_LOOP && base + 64 <= (length); base += 64) {                                      \
            UNROLL for (size_t part = 0; part < PART_COUNT; part++) {                                        \
                const size_t index = base + part * LANES, count = LANES;                                     \
                __VA_ARGS__;                                                                                 \
            }                                                                                                \
        }                                                                                                    \
        for (size_t index = base; index < (length); index += LANES) {                                        \
            [[maybe_unused]] const size_t part = index / LANES % PART_COUNT,                                 \
                                          count = min_size((length) - index, LANES);                         \
            __VA_ARGS__;                                                                                     \
        }                                                                                                    \
    } while (0)

// Folds the upper half of the 64 lanes onto the lower until one is left.
INLINE float v_reduce_sum(vfloat parts[PART_COUNT]) {
    UNROLL for (int half = PART_COUNT / 2; half > 0; half /= 2) {
        UNROLL for (int i = 0; i < half; i++) parts[i] += parts[i + half];
    }
    vfloat v = parts[0];
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) v += v_swap(v, distance);
    return v[0];
}

INLINE float v_reduce_max(vfloat v) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2) v = v_max(v, v_swap(v, distance));
    return v[0];
}
