// Selects a token from logits: repetition penalty, temperature, top-k, top-p and min-p, as in transformers.
//
// The sample is argmax(logit / temperature + Gumbel noise), with noise that depends only on the seed, the
// position and the token. So the order of evaluation cannot matter, and nearly equal logits nearly always
// give the same token, which is what makes speculative decoding effective when sampling.
#pragma once

#include "kernels/kernels.h"

// One thread's scratch memory.
typedef struct {
    const kernels *kernels;
    size_t vocab_size;
    float *penalized, *top_logits, *probabilities; // [vocab_size]
    token_logit *top;                              // [vocab_size]
} sampler;

// A request's state before the token to be sampled.
typedef struct {
    const int32_t *tokens;
    size_t count;
    uint64_t seed;
    const pn_sampling *settings; // from sampling_resolve
} token_history;

typedef struct {
    int32_t token; // -1 if the logits are not finite
    float margin;  // the change in the logits that would make another token win
} sampled_token;

// Validates `settings`, and replaces a top_p or repeat_penalty of 0 with the neutral value, 1.
pn_status sampling_resolve(pn_sampling *settings, pn_error *error);

// Check `memory->has_failed` afterwards.
void sampler_init(sampler *s, const kernels *kernels, size_t vocab_size, arena *memory);

// One sampler for each of `thread_count` threads. Check `memory->has_failed` afterwards.
sampler *sampler_create_array(size_t thread_count, const kernels *kernels, size_t vocab_size, arena *memory);

sampled_token sampler_sample(const sampler *s, const float *logits, token_history history);

// As sampler_sample without the penalty, from the sampler_get_candidate_count largest logits, in order.
sampled_token sampler_sample_top_k(const sampler *s, const token_logit *top, token_history history);

// How many of the largest logits can affect the result.
size_t sampler_get_candidate_count(const sampler *s, const pn_sampling *settings);

// The logits with the repetition penalty, in s->penalized if there is one.
const float *sampler_apply_penalty(const sampler *s, const float *logits, token_history history);

// Puts the `count` largest logits in s->top, largest first, ties to the lower id. False if any logit is NaN.
bool sampler_find_top_k(const sampler *s, const float *logits, size_t count);

// Returns the log-probability of `token`, and fills `top` [top_count] with the most probable tokens.
float sampler_compute_logprobs(const sampler *s, const float *logits, int32_t token, size_t top_count,
                               pn_token_logprob *top);
