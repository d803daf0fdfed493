// The workloads that `bench model` times.
#pragma once

#include "model_name.h"

typedef struct {
    const named_model *model;
    size_t prompt_token_count, new_token_count;
    size_t long_position, sequence_count; // of decode_long and decode_batch
    const char *prompt;                   // replaces the built-in prompts, unless it is NULL
    size_t run_index;                     // selects the prompt and the seed
    int32_t *tokens;                      // random ids, enough for any workload
    const float *pixels;                  // in place of `tokens`, for an image model
    float *outputs; // capacity for one token's logits, or for every token's log-probability
} workload_args;

typedef struct {
    size_t token_count;
    uint64_t elapsed_ns;
    double bytes_per_token; // that plain decoding reads; 0 for a compute-bound workload
    double cache_bytes;     // the part of bytes_per_token that is one sequence's KV cache
    size_t drafted_count, accepted_count;
    uint64_t build_ns;
} workload_result;

typedef struct {
    const char *name;
    // Leaves `token_count` at 0 if the model does not support the workload.
    pn_status (*run)(const workload_args *args, workload_result *result, pn_error *error);
} bench_workload;

constexpr size_t WORKLOAD_COUNT = 8;
constexpr size_t LONG_CONTEXT_TOKEN_COUNT = 64;
constexpr size_t MAX_SEQUENCE_COUNT = 16;
extern const bench_workload workloads[WORKLOAD_COUNT];

// Whether the tokens that decode_long generates around `position` fit in the model's context.
bool supports_long_position(const pn_model_info *info, size_t position);
