// Plain C, for CPUs without tuned kernels. vector.h says what each function does.
#pragma once

#define ISA_PATH "blas"
#define ACCUMULATOR_COUNT 24

// Rounded twice: without the instruction, a true fused multiply-add is far too slow.
INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return a * b + c; }

INLINE vuint portable_select(vint mask, vuint a, vuint b) { return ((vuint)mask & a) | (~(vuint)mask & b); }
INLINE vfloat v_max(vfloat a, vfloat b) { return (vfloat)portable_select(a > b, (vuint)a, (vuint)b); }
INLINE vfloat v_min(vfloat a, vfloat b) { return (vfloat)portable_select(a < b, (vuint)a, (vuint)b); }
INLINE vfloat v_swap(vfloat v, int distance) {
    return (vfloat){v[0 ^ distance], v[1 ^ distance], v[2 ^ distance], v[3 ^ distance]};
}
INLINE bool v_any(vint mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }
INLINE vuint v_widen(vhalf v) { return __builtin_convertvector(v, vuint); }
INLINE vhalf v_narrow(vuint v) { return __builtin_convertvector(v, vhalf); }
INLINE vbyte v_pack_int8(vint v) { return __builtin_convertvector(v, vbyte); }
INLINE void v_stream(void *destination, vfloat v) { memcpy(destination, &v, sizeof v); }
INLINE void v_stream_half(void *destination, vhalf v) { memcpy(destination, &v, sizeof v); }
INLINE void v_fence(void) {}

static inline vfloat v_from_f16(vhalf v) {
    const vuint magnitude = (v_widen(v) & 0x7fff) << 13;
    const vuint finite = (vuint)((vfloat)magnitude * 0x1p112F); // moves the exponent's bias from 15 to 127
    const vuint sign = (v_widen(v) & 0x8000) << 16;
    return (vfloat)(sign | portable_select(magnitude >= 0x0f800000, magnitude | 0x7f800000, finite));
}

static inline vhalf v_to_f16(vfloat v) {
    const vuint bits = (vuint)v & INT32_MAX;
    const vuint subnormal = (vuint)((vfloat)bits + 0.5F) - 0x3f000000; // the addition does the rounding
    const vuint normal = (bits - 0x38000000 + 0xfff + (bits >> 13 & 1)) >> 13;
    const vuint infinity_or_nan = 0x7c00 | ((vuint)(bits > 0x7f800000) & 0x200);
    const vuint finite = portable_select(bits < 0x38800000, subnormal, normal);
    return v_narrow(((vuint)v >> 16 & 0x8000) | portable_select(bits >= 0x47800000, infinity_or_nan, finite));
}

#define Q8_WEIGHT_OFFSET 128
#define Q4_WEIGHT_OFFSET 8
static inline vint v_dot_q8(vint sum, vuint w, vuint a) {
    for (int byte = 0; byte < 32; byte += 8)
        sum += (vint)(w >> byte & 0xff) * ((vint)(a << (24 - byte)) >> 24);
    return sum;
}
INLINE vint v_dot_q4(vint sum, vuint w, vuint a) { return v_dot_q8(sum, w, a); }
