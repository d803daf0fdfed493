// AVX-512 and AVX2. vector.h says what each function does.
#pragma once

#include <immintrin.h>

#ifdef __AVX512F__
#define ISA_PATH "avx512"
#define ACCUMULATOR_COUNT 24
#define X86(name) _mm512_##name
typedef __m512i x86_int;
typedef __m256i x86_half;

INLINE __mmask16 x86_make_tail_mask(size_t count) { return (__mmask16)((1U << count) - 1); }
INLINE bool v_any(vint mask) { return _mm512_movepi32_mask((x86_int)mask) != 0; }
INLINE vhalf v_narrow(vuint v) { return (vhalf)_mm512_cvtepi32_epi16((x86_int)v); }
INLINE vbyte v_pack_int8(vint v) { return (vbyte)_mm512_cvtepi32_epi8((x86_int)v); }
INLINE void v_stream_half(void *destination, vhalf v) { _mm256_stream_si256(destination, (x86_half)v); }

INLINE vfloat v_swap(vfloat v, int distance) {
    return distance == 8   ? _mm512_shuffle_f32x4(v, v, 0x4e)
           : distance == 4 ? _mm512_shuffle_f32x4(v, v, 0xb1)
           : distance == 2 ? _mm512_permute_ps(v, 0x4e)
                           : _mm512_permute_ps(v, 0xb1);
}
#else
#define ISA_PATH "avx2"
#define ACCUMULATOR_COUNT 12
#define X86(name) _mm256_##name
typedef __m256i x86_int;
typedef __m128i x86_half;

INLINE x86_int x86_make_tail_mask(size_t count) {
    return (x86_int)((vint){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

// AVX2 masks only 32-bit lanes, so the last of `count` 16-bit elements is accessed separately.
INLINE vhalf x86_read_partial_half(const char *source, size_t count) {
    uint16_t last = 0;
    if (count % 2)
        memcpy(&last, source + 2 * (count - 1), sizeof last);
    const x86_half mask = _mm256_castsi256_si128(x86_make_tail_mask(count / 2));
    const vhalf is_last = (vhalf)((vhalf){1, 2, 3, 4, 5, 6, 7, 8} == (uint16_t)count);
    return (vhalf)_mm_maskload_ps((const void *)source, mask) | (is_last & last);
}
INLINE void x86_write_partial_half(char *destination, size_t count, vhalf v) {
    _mm_maskstore_ps((void *)destination, _mm256_castsi256_si128(x86_make_tail_mask(count / 2)), (__m128)v);
    if (count % 2)
        memcpy(destination + 2 * (count - 1), &(uint16_t){v[count - 1]}, sizeof v[0]);
}

INLINE bool v_any(vint mask) { return _mm256_movemask_ps((vfloat)mask) != 0; }
INLINE vhalf v_narrow(vuint v) {
    return (vhalf)_mm_packus_epi32(_mm256_castsi256_si128((x86_int)v),
                                   _mm256_extracti128_si256((x86_int)v, 1));
}
INLINE vbyte v_pack_int8(vint v) {
    const x86_int bytes = _mm256_shuffle_epi8((x86_int)v, _mm256_set1_epi32(0x0c080400));
    return (vbyte)_mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
}
INLINE void v_stream_half(void *destination, vhalf v) { _mm_stream_si128(destination, (x86_half)v); }

INLINE vfloat v_swap(vfloat v, int distance) {
    return distance == 4   ? _mm256_permute2f128_ps(v, v, 1)
           : distance == 2 ? _mm256_permute_ps(v, 0x4e)
                           : _mm256_permute_ps(v, 0xb1);
}
#endif

INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return X86(fmadd_ps)(a, b, c); }
INLINE vfloat v_max(vfloat a, vfloat b) { return X86(max_ps)(a, b); }
INLINE vfloat v_min(vfloat a, vfloat b) { return X86(min_ps)(a, b); }
INLINE vuint v_widen(vhalf v) { return (vuint)X86(cvtepu16_epi32)((x86_half)v); }
INLINE vfloat v_from_f16(vhalf v) { return X86(cvtph_ps)((x86_half)v); }
INLINE vhalf v_to_f16(vfloat v) { return (vhalf)X86(cvtps_ph)(v, _MM_FROUND_TO_NEAREST_INT); }
INLINE void v_stream(void *destination, vfloat v) { X86(stream_ps)(destination, v); }
INLINE void v_fence(void) { _mm_sfence(); }

#define Q8_WEIGHT_OFFSET 128
#define Q4_WEIGHT_OFFSET 8
#ifdef __AVX512VNNI__
INLINE vint v_dot_q4(vint sum, vuint w, vuint a) {
    return (vint)_mm512_dpbusd_epi32((x86_int)sum, (x86_int)w, (x86_int)a);
}
INLINE vint v_dot_q8(vint sum, vuint w, vuint a) { return v_dot_q4(sum, w, a); }
#else
#define HAS_16_BIT_SUMS true
typedef uint16_t vsum __attribute__((vector_size(4 * LANES)));
INLINE vsum v_dot_q4(vsum sum, vuint w, vuint a) {
    return sum + (vsum)X86(maddubs_epi16)((x86_int)w, (x86_int)a);
}
INLINE vint v_widen_sums(vsum sum) { return (vint)X86(madd_epi16)((x86_int)sum, X86(set1_epi16)(1)); }
INLINE vsum v_dot_q8(vsum sum, vuint w, vuint a) { return v_dot_q4(sum, w, a); }
#endif
