// NEON, as every 64-bit ARM CPU has it. vector.h says what each function does.
#pragma once

#include <arm_neon.h>

#define ISA_PATH "neon"
#define ACCUMULATOR_COUNT 24

INLINE vfloat v_fma(vfloat a, vfloat b, vfloat c) { return vfmaq_f32(c, a, b); }
INLINE vfloat v_max(vfloat a, vfloat b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
INLINE vfloat v_min(vfloat a, vfloat b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
INLINE vfloat v_swap(vfloat v, int distance) { return distance == 2 ? vextq_f32(v, v, 2) : vrev64q_f32(v); }
INLINE bool v_any(vint mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }
INLINE vuint v_widen(vhalf v) { return vmovl_u16(v); }
INLINE vhalf v_narrow(vuint v) { return vmovn_u32(v); }
INLINE vbyte v_pack_int8(vint v) { return __builtin_convertvector(v, vbyte); }
INLINE vfloat v_from_f16(vhalf v) { return vcvt_f32_f16(vreinterpret_f16_u16(v)); }
INLINE vhalf v_to_f16(vfloat v) { return vreinterpret_u16_f16(vcvt_f16_f32(v)); }
INLINE void v_stream(void *destination, vfloat v) { memcpy(destination, &v, sizeof v); }
INLINE void v_stream_half(void *destination, vhalf v) { memcpy(destination, &v, sizeof v); }
INLINE void v_fence(void) {}

INLINE vint neon_dot(vint sum, int8x16_t w, int8x16_t a) {
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(a)));
    return sum + vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(w, a)));
}

#define Q8_WEIGHT_OFFSET 0
#define Q4_WEIGHT_OFFSET 8
INLINE vint v_dot_q4(vint sum, vuint w, vuint a) { return neon_dot(sum, (int8x16_t)w, (int8x16_t)a); }
INLINE vint v_dot_q8(vint sum, vuint w, vuint a) { return v_dot_q4(sum, w ^ 0x80808080, a); }
