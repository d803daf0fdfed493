// CUDA's half precision, for a host compiler.
#pragma once

#include <array>

#include "cuda_runtime.h"

using __half = _Float16;
using __half2 = std::array<__half, 2>;

inline __half __ushort_as_half(uint16_t bits) { return std::bit_cast<__half>(bits); }
inline __half2 __floats2half2_rn(float low, float high) { return {__half(low), __half(high)}; }
