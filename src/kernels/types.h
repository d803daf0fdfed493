// The types that the kernels, the backends and the sampler share.
#pragma once

#include <stdint.h>

typedef enum { ACT_NONE, ACT_GELU_TANH, ACT_GELU_ERF, ACT_RELU, ACT_SILU } activation;

// How a matrix multiplication combines its result with the output tensor: =, += or *=.
typedef enum { OUTPUT_STORE, OUTPUT_ADD, OUTPUT_MULTIPLY } output_mode;

typedef struct token_logit {
    float logit;
    int32_t token;
} token_logit;
