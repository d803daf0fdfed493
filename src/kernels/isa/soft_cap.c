// Soft-capping, which bounds attention scores and logits with tanh.
#include "kernels/isa/activations.h"
#include "kernels/isa/isa.h"

// Near zero, exp(2x) - 1 loses precision to cancellation, so the Taylor series is used there.
INLINE vfloat v_tanh(vfloat x) {
    const vfloat square = x * x;
    vfloat series = v_set(62.0F / 2835);
    series = v_fma(series, square, v_set(-17.0F / 315));
    series = v_fma(series, square, v_set(2.0F / 15));
    series = v_fma(series, square, v_set(-1.0F / 3));
    const vfloat exp_2x = v_exp(x + x);
    return v_select(square < 0.0625F, v_fma(series * square, x, x), (exp_2x - 1) / (exp_2x + 1));
}

void KERNEL(soft_cap)(float *x, size_t length, float scale, float cap) {
    const float input_scale = scale / cap;
    FOR_EACH_VECTOR(length, v_write(PN_F32, x, index, count,
                                    v_tanh(v_read(PN_F32, x, index, count) * input_scale) * cap));
}
