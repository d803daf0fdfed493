// Two vectors that hold consecutive elements of a row. In a 16-bit type they fill one register, so AVX2,
// which has no instruction for it, rounds both to bf16 with one sequence of 16-bit operations.
#pragma once

#include "kernels/isa/vector.h"

enum { PAIR_LANES = 2 * LANES };

typedef struct {
    vfloat first, second;
} vpair;

// ORDER_NATIVE is the lane order that converts fastest. For bf16 on AVX2, it has the even elements in the
// first vector and the odd ones in the second. Otherwise the two orders are the same.
typedef enum { ORDER_SEQUENTIAL, ORDER_NATIVE } lane_order;

// Converts to `order` from the other order.
INLINE vpair pair_reorder([[maybe_unused]] pn_type type, [[maybe_unused]] lane_order order, vpair v) {
#if LANES == 8
    if (type == PN_BF16 && order == ORDER_NATIVE)
        return (vpair){__builtin_shufflevector(v.first, v.second, 0, 2, 4, 6, 8, 10, 12, 14),
                       __builtin_shufflevector(v.first, v.second, 1, 3, 5, 7, 9, 11, 13, 15)};
    if (type == PN_BF16)
        return (vpair){__builtin_shufflevector(v.first, v.second, 0, 8, 1, 9, 2, 10, 3, 11),
                       __builtin_shufflevector(v.first, v.second, 4, 12, 5, 13, 6, 14, 7, 15)};
#endif
    return v;
}

#if LANES == 8
INLINE vpair avx2_split_bf16(x86_int words) {
    return (vpair){(vfloat)((vuint)words << 16), (vfloat)((vuint)words & 0xffff0000)};
}

// One shuffle, where v_read takes a shuffle and a shift.
INLINE vfloat avx2_read_bf16(const x86_half *source) {
    const vuint indices = 0x01008080 + (vuint){0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000;
    return (vfloat)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(source)),
                                       (x86_int)indices);
}

// 1 in each word where a float with these upper and lower words rounds away from zero. Ties go to even.
INLINE x86_int avx2_get_carry(x86_int upper, x86_int lower) {
    return _mm256_srli_epi16(_mm256_subs_epu16(lower, _mm256_andnot_si256(upper, _mm256_set1_epi16(1))), 15);
}

// A NaN must be quiet. In ORDER_NATIVE, its lower word must also be zero.
INLINE x86_int avx2_round_to_bf16(lane_order order, vpair v) {
    if (order == ORDER_NATIVE) {
        const x86_int upper = _mm256_blend_epi16((x86_int)((vuint)v.first >> 16), (x86_int)v.second, 0xaa);
        const x86_int lower = _mm256_blend_epi16((x86_int)v.first, (x86_int)((vuint)v.second << 16), 0xaa);
        return _mm256_add_epi16(upper, avx2_get_carry(upper, lower));
    }
    const x86_int indices =
        _mm256_broadcastsi128_si256(_mm_set_epi64x(0x0f0e0b0a07060302, 0x0d0c090805040100));
    const x86_int first = _mm256_shuffle_epi8((x86_int)v.first, indices);
    const x86_int second = _mm256_shuffle_epi8((x86_int)v.second, indices);
    const x86_int upper = _mm256_unpackhi_epi64(first, second);
    const x86_int carry = avx2_get_carry(upper, _mm256_unpacklo_epi64(first, second));
    // The saturation and the maximum keep the NaNs 0xffff and 0x7fff from wrapping around to zero.
    return _mm256_permute4x64_epi64(_mm256_max_epi16(upper, _mm256_adds_epu16(upper, carry)), 0xd8);
}
#endif

// `count` elements at any alignment; the other lanes are zero. ORDER_NATIVE requires a whole pair.
INLINE vpair pair_read(pn_type type, [[maybe_unused]] lane_order order, const void *source, size_t count) {
#if LANES == 8
    if (type == PN_BF16 && order == ORDER_NATIVE)
        return avx2_split_bf16(_mm256_loadu_si256(source));
    if (type == PN_BF16 && count == PAIR_LANES)
        return (vpair){avx2_read_bf16(source), avx2_read_bf16((const x86_half *)source + 1)};
#endif
    return (vpair){v_read(type, source, 0, min_size(count, LANES)),
                   count > LANES ? v_read(type, source, LANES, count - LANES) : (vfloat){}};
}

INLINE vfloat write_vector(pn_type type, bool is_streaming, char *destination, size_t index, size_t count,
                           vfloat v) {
    if (!is_streaming)
        v_write(type, destination, index, count, v);
    else if (type == PN_F32)
        v_stream(destination + 4 * index, v);
    else
        v_stream_half(destination + 2 * index, v_to_half(type, v));
    return type == PN_F32 ? v : v_from_half(type, v_to_half(type, v));
}

// In bytes. AVX2 streams a 16-bit pair as one register.
INLINE size_t get_streaming_alignment(pn_type type) {
    return LANES == 8 ? sizeof(vfloat) : LANES * get_type_size(type);
}

// Writes `count` elements. With `is_streaming` the stores are non-temporal, and the destination and size must
// be multiples of get_streaming_alignment. Returns the elements as rounded to `type`, in `order`.
INLINE vpair pair_write(pn_type type, [[maybe_unused]] lane_order order, bool is_streaming, char *destination,
                        size_t count, vpair v) {
#if LANES == 8
    if (type == PN_BF16 && count == PAIR_LANES) {
        const x86_int words = avx2_round_to_bf16(order, v);
        write_vector(PN_F32, is_streaming, destination, 0, LANES, (vfloat)words);
        return order == ORDER_NATIVE ? avx2_split_bf16(words)
                                     : pair_reorder(type, order, avx2_split_bf16(words));
    }
    if (type == PN_F16 && is_streaming) {
        const vhalf first = v_to_f16(v.first), second = v_to_f16(v.second);
        v_stream(destination, (vfloat)_mm256_set_m128i((x86_half)second, (x86_half)first));
        return (vpair){v_from_f16(first), v_from_f16(second)};
    }
#endif
    v.first = write_vector(type, is_streaming, destination, 0, min_size(count, LANES), v.first);
    if (count > LANES)
        v.second = write_vector(type, is_streaming, destination, LANES, count - LANES, v.second);
    return v;
}
