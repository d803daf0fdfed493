// One model on the CPU and on the GPU, and the comparison of their results.
#pragma once

#include "prenorm.h"
#include "support/test.h"

enum { CPU, GPU, DEVICE_COUNT };

// Of the largest expected magnitude, or of 1 if that is more.
constexpr double F32_TOLERANCE = 1e-4;
constexpr double BF16_TOLERANCE = 3e-2;

typedef struct {
    char name[1024];
    pn_model *models[DEVICE_COUNT];
    pn_context *contexts[DEVICE_COUNT];
    const pn_model_info *info;
    double tolerance;
} device_pair;

[[gnu::format(printf, 2, 3)]] device_pair open_device_pair(const char *source, const char *changes_format,
                                                           ...);
void close_device_pair(device_pair *pair);

// Seeded token ids from 2 on, which excludes RoBERTa's padding token. To be freed.
int32_t *draw_tokens(const device_pair *pair, size_t count, uint64_t seed);

void assert_values_match(const device_pair *pair, const char *subject, const float *actual,
                         const float *expected, size_t count);

// Appends `count` tokens to both sequences, and compares the logits of the last `output_count`.
void assert_forward_matches(const device_pair *pair, size_t count, size_t output_count);

// Compares a prefill, three decoding steps (launched, captured and replayed), and a pass of three rows.
void assert_inference_matches(const device_pair *pair, size_t prompt_length);
