// Softmax, and the scans that sampling and scoring make over logits.
#include "kernels/isa/activations.h"
#include "kernels/isa/isa.h"

// Adds the terms of 64 elements to `sums`, and stores them unless `out` is null.
INLINE void add_exponentials(const float *x, float *out, float max, float scale, vfloat sums[PART_COUNT]) {
    UNROLL for (size_t first = 0; first < PART_COUNT; first += MAX_EXP_VECTORS) {
        vfloat terms[MAX_EXP_VECTORS];
        UNROLL for (size_t i = 0; i < MAX_EXP_VECTORS; i++) {
            terms[i] = (v_load(x + (first + i) * LANES) - max) * scale;
        }
        v_exp_array(terms, MAX_EXP_VECTORS);
        UNROLL for (size_t i = 0; i < MAX_EXP_VECTORS; i++) {
            sums[first + i] += terms[i];
            if (out)
                v_store(out + (first + i) * LANES, terms[i]);
        }
    }
}

// Sums exp(scale * (x - max)), and stores the terms unless `out` is null.
INLINE exp_sum compute_exponentials(const float *x, float *out, size_t length, float scale) {
    const size_t tail_length = length % 64;
    length -= tail_length;
    alignas(64) float tail[64]; // padded with minus infinity, whose term is 0
    vfloat parts[PART_COUNT];
    UNROLL for (size_t part = 0; part < PART_COUNT; part++) parts[part] = v_set(-INFINITY);
    for (const float *block = x; block < x + length; block += 64) {
        UNROLL for (size_t part = 0; part < PART_COUNT; part++) {
            parts[part] = v_max(parts[part], v_load(block + part * LANES));
        }
    }
    if (tail_length) {
        for (size_t i = 0; i < 64; i++)
            tail[i] = i < tail_length ? x[length + i] : -INFINITY;
        UNROLL for (size_t part = 0; part < PART_COUNT; part++) {
            parts[part] = v_max(parts[part], v_load(tail + part * LANES));
        }
    }
    UNROLL for (size_t half = PART_COUNT / 2; half > 0; half /= 2) {
        UNROLL for (size_t i = 0; i < half; i++) parts[i] = v_max(parts[i], parts[i + half]);
    }
    const float max = v_reduce_max(parts[0]);

    vfloat sums[PART_COUNT];
    UNROLL for (size_t part = 0; part < PART_COUNT; part++) sums[part] = v_set(0);
    for (size_t i = 0; i < length; i += 64)
        add_exponentials(x + i, out ? out + i : nullptr, max, scale, sums);
    if (tail_length) {
        add_exponentials(tail, tail, max, scale, sums);
        if (out)
            memcpy(out + length, tail, tail_length * sizeof *out);
    }
    return (exp_sum){max, v_reduce_sum(sums)};
}

[[gnu::nonnull]] void KERNEL(softmax)(float *x, size_t length, float scale) {
    const float inverse_sum = 1 / compute_exponentials(x, x, length, scale).sum;
    FOR_EACH_VECTOR(length, v_write(PN_F32, x, index, count, v_read(PN_F32, x, index, count) * inverse_sum));
}

exp_sum KERNEL(sum_exponentials)(const float *x, size_t length) {
    return compute_exponentials(x, nullptr, length, 1);
}

size_t KERNEL(find_above)(const float *x, size_t first, size_t count, float threshold) {
    while (first + LANES <= count && !v_any(~(v_load(x + first) <= threshold)))
        first += LANES;
    while (first < count && x[first] <= threshold)
        first++;
    return first;
}
