// CUDA's bfloat16, for a host compiler.
#pragma once

#include "cuda_runtime.h"

struct __nv_bfloat16 {
    uint16_t bits;

    __nv_bfloat16() = default;
    explicit __nv_bfloat16(float x) { // rounds to nearest even
        const auto wide = std::bit_cast<uint32_t>(x);
        bits = std::isnan(x) ? 0x7fff : uint16_t((wide + 0x7fff + (wide >> 16 & 1)) >> 16);
    }
    explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

using __nv_bfloat162 = uint32_t;

inline __nv_bfloat162 __floats2bfloat162_rn(float low, float high) {
    return __nv_bfloat16(low).bits | uint32_t{__nv_bfloat16(high).bits} << 16;
}
