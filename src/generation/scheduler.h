// Continuous batching. Each step is one forward pass over the tokens that the running requests have not yet
// put through the model: a chunk of a prompt, the last token, or that token and speculative ones.
#pragma once

#include "generation/request.h"
#include "generation/speculative.h"

enum { MAX_OUTPUT_ROWS = MAX_SLOTS + MAX_DRAFT_TOKENS, MAX_REPORTED_IDS = 64 };

typedef struct {
    request *first, **end; // `end` points to the last `next` pointer
    size_t count;
} request_queue;

typedef struct {
    executor *executor;
    kv_cache_manager *caches;
    size_t max_running_count;
    bool uses_prefix_caching;
    uint64_t next_id;
    request_queue waiting, running, finished; // each in order of arrival
    speculator speculator;
    sampler *samplers;       // one per thread
    token_logit *top_logits; // [MAX_OUTPUT_ROWS][MAX_DEVICE_TOP_K], if the backend has select_top_k
    screening_args screening;
    token_history histories[MAX_OUTPUT_ROWS];
    int32_t samples[MAX_OUTPUT_ROWS];
    uint64_t finished_ids[MAX_REPORTED_IDS];
    arena memory;
} scheduler;

// These are as their public counterparts in prenorm.h. Close the scheduler even if opening it failed.
pn_status scheduler_open(scheduler *s, executor *e, kv_cache_manager *caches, draft_slot *draft,
                         const pn_scheduler_options *options, pn_error *error);
void scheduler_close(scheduler *s);
pn_status scheduler_submit(scheduler *s, const pn_generate_options *options, pn_generation *generation);
void scheduler_cancel(scheduler *s, uint64_t request_id);
pn_scheduler_result scheduler_run_step(scheduler *s);
