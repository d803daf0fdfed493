// One trial of a depth sweep: the quantities of Xiong et al. 2020 and Liu et al. 2020, for random weights.
#pragma once

#include "compare/layers.h"

constexpr size_t TRIAL_TOKEN_COUNT = 16;
constexpr double TRIAL_PERTURBATION = 1e-3;

typedef enum {
    LAST_GRADIENT_NORM, // of the mean cross-entropy, for the last FFN's output matrix
    SENSITIVITY,        // the mean squared change of the head's input, divided by TRIAL_PERTURBATION squared
    STREAM_MEAN_SQUARE, // of the residual stream after the last layer
    SUM_MEAN_SQUARE,    // of that layer's last sum, before any norm
    TRIAL_METRIC_COUNT
} trial_metric;

typedef struct {
    double values[TRIAL_METRIC_COUNT]; // NaN after an overflow
    int overflow_layer;
} trial_result;

// The target class at `position`, where the input token is `position` % `vocab_size`.
int32_t trial_get_target(int seed, size_t position, size_t vocab_size);

// Runs `preset` on one thread. `overrides` may be nullptr.
[[nodiscard]] pn_status run_trial(const char *preset, const char *overrides, int layer_count, int seed,
                                  trial_result *result, pn_error *error);
