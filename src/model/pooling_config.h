// A checkpoint's sentence-transformers settings: how an encoder's hidden states become one embedding.
#pragma once

#include "formats/truncation.h"

typedef enum {
    POOLING_MEAN,
    POOLING_CLS,
    POOLING_LAST,
    POOLING_MAX,
    POOLING_MEAN_SQRT,     // sum / sqrt(row_count)
    POOLING_WEIGHTED_MEAN, // each row's weight is its position + 1
} pooling_mode;

typedef struct {
    pooling_mode mode;
    truncation_config truncation;
    bool normalize;
    bool excludes_prompt;   // the prompt's rows are not pooled
    int truncate_dim;       // 0 for the model's width
    char prompt[1024];      // the default prompt; may be empty
    pn_error pooling_error; // a malformed or unsupported setting, which only pn_embed reports
} pooling_config;

pooling_config pooling_config_read(const char *directory);
