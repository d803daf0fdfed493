// Scalar functions with bit-identical results on every system, which libm does not guarantee.
#pragma once

#include <math.h>
#include <stdint.h>

#define LN_2 0.69314718055994530942

// For positive, finite x; within 2 ulp.
static inline double portable_log(double x) {
    int exponent = 0;
    double mantissa = frexp(x, &exponent);
    if (mantissa < 0.70710678118654752) {
        mantissa *= 2;
        exponent--;
    }
    const double z = (mantissa - 1) / (mantissa + 1); // the logarithm is 2 atanh(z)
    double series = 0;
#pragma GCC unroll 11
    for (int power = 21; power > 0; power -= 2)
        series = series * (z * z) + 1.0 / power;
    return 2 * z * series + exponent * LN_2;
}

// For |x| below 700; relative error below 1e-13.
static inline double portable_exp(double x) {
    const double exponent = floor(x / LN_2 + 0.5);
    const double reduced = x - exponent * LN_2;
    double series = 1;
    for (int power = 13; power > 0; power--)
        series = 1 + series * reduced / power;
    return ldexp(series, (int)exponent);
}

typedef struct {
    double cosine, sine;
} cos_sin_pair;

// For angles from 0 to 2^24; within 1e-8.
static inline cos_sin_pair portable_cos_sin(double angle) {
    const int64_t pi_multiple = (int64_t)(angle * M_1_PI + 0.5);
    const double reduced = angle - (double)pi_multiple * M_PI;
    cos_sin_pair pair = {1, 1};
#pragma GCC unroll 8
    for (int power = 16; power > 0; power -= 2) {
        pair.cosine = 1 - pair.cosine * (reduced * reduced * (1.0 / (power * (power - 1))));
        pair.sine = 1 - pair.sine * (reduced * reduced * (1.0 / (power * (power + 1))));
    }
    const double sign = pi_multiple % 2 ? -1 : 1;
    return (cos_sin_pair){sign * pair.cosine, sign * reduced * pair.sine};
}

// The constants of SplitMix64.
static constexpr uint64_t RANDOM_INCREMENT = 0x9e3779b97f4a7c15;
static constexpr uint64_t RANDOM_FIRST_MULTIPLIER = 0xbf58476d1ce4e5b9;
static constexpr uint64_t RANDOM_SECOND_MULTIPLIER = 0x94d049bb133111eb;

// Element `index` of the random sequence that `key` selects: SplitMix64, used as a counter-based generator.
static inline uint64_t get_random_bits(uint64_t key, uint64_t index) {
    uint64_t x = key + (index + 1) * RANDOM_INCREMENT;
    x = (x ^ x >> 30) * RANDOM_FIRST_MULTIPLIER;
    x = (x ^ x >> 27) * RANDOM_SECOND_MULTIPLIER;
    return x ^ x >> 31;
}
