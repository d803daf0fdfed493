// exp and the activations, from operations that round identically on every CPU.
#pragma once

#include "kernels/isa/vector.h"

enum { MAX_EXP_VECTORS = 4 };
#define FOR_EACH_INPUT UNROLL for (size_t i = 0; i < count; i++)

// exp of `count` vectors in place, within 2 ulp. Gives 0 below -87.7 and stays finite above 88. The steps of
// the vectors are interleaved, since one vector's steps form a single dependency chain.
INLINE void v_exp_array(vfloat *x, size_t count) {
    static const float coefficients[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    vfloat rounded[MAX_EXP_VECTORS], series[MAX_EXP_VECTORS];
    FOR_EACH_INPUT x[i] = v_min(v_set(88), v_max(v_set(-88), x[i]));
    // x = n ln 2 + r, with ln 2 split into high and low parts. r replaces x.
    FOR_EACH_INPUT rounded[i] = v_fma(x[i], v_set(1.44269504F), v_set(ROUNDING_MAGIC + 127));
    FOR_EACH_INPUT {
        const vfloat n = rounded[i] - (ROUNDING_MAGIC + 127);
        x[i] = v_fma(n, v_set(2.12194440e-4F), v_fma(n, v_set(-0.693359375F), x[i]));
        series[i] = v_set(1.0F / 5040);
    }
    UNROLL for (size_t k = 0; k < COUNT(coefficients); k++) {
        FOR_EACH_INPUT series[i] = v_fma(series[i], x[i], v_set(coefficients[k]));
    }
    FOR_EACH_INPUT x[i] = series[i] * (vfloat)((vuint)rounded[i] << 23);
}

INLINE vfloat v_exp(vfloat x) {
    v_exp_array(&x, 1);
    return x;
}

// x *= sigmoid(gate). Clamping the gate keeps subnormal numbers, which are slow, out of the next GEMM.
INLINE void apply_sigmoid_gate(vfloat *x, const vfloat *gates, size_t count) {
    vfloat exponentials[MAX_EXP_VECTORS];
    FOR_EACH_INPUT exponentials[i] = v_min(v_set(60), -gates[i]);
    v_exp_array(exponentials, count);
    FOR_EACH_INPUT x[i] /= 1 + exponentials[i];
}

// (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) (x + 0.044715 x^3).
INLINE void apply_gelu_tanh(vfloat *x, size_t count) {
    vfloat gates[MAX_EXP_VECTORS];
    FOR_EACH_INPUT gates[i] = x[i] * v_fma(x[i] * x[i], v_set(0.0713548163F), v_set(1.59576912F));
    apply_sigmoid_gate(x, gates, count);
}

// x *= P(N(0, 1) < x), by Abramowitz and Stegun's 7.1.26, whose erf is within 1.5e-7.
INLINE void apply_gelu_erf(vfloat *x, size_t count) {
    static const float coefficients[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
    vfloat t[MAX_EXP_VECTORS], series[MAX_EXP_VECTORS], exponentials[MAX_EXP_VECTORS];
    FOR_EACH_INPUT {
        const vfloat z = v_min(v_set(7), v_abs(x[i]) * 0.707106781F);
        t[i] = 1 / v_fma(z, v_set(0.3275911F), v_set(1));
        exponentials[i] = -z * z;
        series[i] = v_set(1.061405429F);
    }
    v_exp_array(exponentials, count);
    UNROLL for (size_t k = 0; k < COUNT(coefficients); k++) {
        FOR_EACH_INPUT series[i] = v_fma(series[i], t[i], v_set(coefficients[k]));
    }
    FOR_EACH_INPUT {
        const vfloat tail = series[i] * t[i] * exponentials[i] * 0.5F;
        x[i] *= v_select(x[i] < 0, tail, 1 - tail);
    }
}

// Applies `act` in place to `count` vectors, at most MAX_EXP_VECTORS.
INLINE void apply_activation(activation act, vfloat *x, size_t count) {
    if (act == ACT_GELU_TANH)
        apply_gelu_tanh(x, count);
    else if (act == ACT_GELU_ERF)
        apply_gelu_erf(x, count);
    else if (act == ACT_SILU)
        apply_sigmoid_gate(x, x, count);
    else if (act == ACT_RELU)
        FOR_EACH_INPUT x[i] = v_max(v_set(0), x[i]);
}
