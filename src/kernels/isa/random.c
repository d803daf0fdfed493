// Random weights: get_random_bits for a vector of indices, shaped into a normal distribution.
#include "base/numbers.h"
#include "kernels/isa/isa.h"

typedef uint64_t vlong __attribute__((vector_size(4 * LANES)));

// Each step runs over this many vectors of output, since one vector's chain of steps is bound by latency.
enum { CHUNK_VECTORS = 16 };

INLINE vlong mix_bits(vlong x, int shift) { return x ^ x >> shift; }

// The number of set bits in each group of four.
INLINE vuint count_nibble_bits(vuint x) {
    x -= x >> 1 & 0x55555555;
    return (x & 0x33333333) + (x >> 2 & 0x33333333);
}

// A binomial draw of 48 bits plus a uniform one: mean 0, variance 1, tails to 7 deviations, no call to libm.
INLINE vfloat shape_normal(vlong even_bits, vlong odd_bits) {
    const vuint low = (vuint)((even_bits & UINT32_MAX) | odd_bits << 32);
    const vuint high = (vuint)(even_bits >> 32 | (odd_bits & ~(uint64_t)UINT32_MAX));
    const vuint nibbles = count_nibble_bits(low >> 16) + count_nibble_bits(high);
    const vuint popcount = ((nibbles & 0x0f0f0f0f) + (nibbles >> 4 & 0x0f0f0f0f)) * 0x01010101 >> 24;
    return (v_to_float((vint)(popcount << 16 | (low & 0xffff))) - 1605631.5F) * 4.3896176e-6F;
}

void KERNEL(draw_normals)(uint64_t key, uint64_t first_index, float deviation, bool accumulates, float *out,
                          size_t length) {
    vlong states; // of the even lanes
    for (size_t i = 0; i < LANES / 2; i++)
        states[i] = key + (first_index + 2 * i + 1) * RANDOM_INCREMENT;
    for (size_t index = 0; index < length;) {
        vlong bits[2 * CHUNK_VECTORS];
        for (size_t i = 0; i < COUNT(bits); i += 2, states += LANES * RANDOM_INCREMENT) {
            bits[i] = mix_bits(states, 30) * RANDOM_FIRST_MULTIPLIER;
            bits[i + 1] = mix_bits(states + RANDOM_INCREMENT, 30) * RANDOM_FIRST_MULTIPLIER;
        }
        UNROLL for (size_t i = 0; i < COUNT(bits); i++) bits[i] =
            mix_bits(mix_bits(bits[i], 27) * RANDOM_SECOND_MULTIPLIER, 31);
        for (size_t i = 0; i < COUNT(bits) && index < length; i += 2, index += LANES) {
            const size_t count = min_size(length - index, LANES);
            const vfloat v = deviation * shape_normal(bits[i], bits[i + 1]);
            v_write(PN_F32, out, index, count, accumulates ? v_read(PN_F32, out, index, count) + v : v);
        }
    }
}
