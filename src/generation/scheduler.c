#include "generation/scheduler.h"

#include "base/clock.h"
#include "generation/encoder_batch.h"
#include "runtime/probe.h"

static void push_request(request_queue *queue, request *r) {
    r->next = nullptr;
    *queue->end = r;
    queue->end = &r->next;
    queue->count++;
}

// Unlinks the request that `link` points to.
static request *remove_request(request_queue *queue, request **link) {
    request *r = *link;
    *link = r->next;
    if (!r->next)
        queue->end = link;
    queue->count--;
    return r;
}

// Ends the running request that `link` points to.
static void finish_request(scheduler *s, request **link, pn_stop_reason reason) {
    request *r = *link;
    pn_generation *result = r->generation;
    if (r->is_cancelled)
        reason = PN_STOP_CALLER;
    if (result->error.status == PN_OK && reason != PN_STOP_STRING && reason != PN_STOP_CALLER)
        (void)detokenizer_push(&r->text, -1, &reason, &result->error);
    result->stop_reason = reason;
    *(result->prefill_ns ? &result->decode_ns : &result->prefill_ns) = clock_get_ns() - r->start_ns;
    detokenizer_close(&r->text);
    if (r->slot)
        kv_cache_manager_release(s->caches, r->slot);
    push_request(&s->finished, remove_request(&s->running, link));
}

static pn_status start_request(scheduler *s, request *r, pn_error *error) {
    executor *e = s->executor;
    const bool has_source = e->model->info.kind == PN_ENCODER_DECODER;
    const size_t prompt_count = has_source ? 0 : r->prompt_count;
    // A probe must see every token.
    const bool reuses_prefix = s->uses_prefix_caching && !e->probe.options.on_step;
    r->start_ns = clock_get_ns();
    TRY(kv_cache_manager_acquire(s->caches, e, s->max_running_count,
                                 prompt_count ? r->prompt : &e->model->info.bos_token, r->length,
                                 r->max_length, reuses_prefix, &r->slot, error));
    r->generation->cached_count = r->slot->sequence.length;
    if (has_source)
        TRY(encode_source(e, &r->slot->sequence, r->prompt, r->prompt_count, error));
    return detokenizer_open(&r->text, &r->options, r->id, r->prompt, prompt_count, error);
}

// Ends the requests that were cancelled, and starts waiting ones while there are free slots.
static void admit_requests(scheduler *s) {
    for (request **link = &s->running.first; *link;)
        if ((*link)->is_cancelled)
            finish_request(s, link, PN_STOP_CALLER);
        else
            link = &(*link)->next;
    while (s->waiting.first && s->running.count < s->max_running_count) {
        request **link = s->running.end;
        request *r = remove_request(&s->waiting, &s->waiting.first);
        push_request(&s->running, r);
        if (start_request(s, r, &r->generation->error) != PN_OK || r->length == r->max_length)
            finish_request(s, link, PN_STOP_CONTEXT);
    }
}

// An encoder-decoder mostly ends early, so it is expected to continue for as long as it has run.
static size_t estimate_remaining_count(const request *r) {
    const size_t remaining_count = r->max_length - r->length;
    if (r->options.drafting == PN_DRAFT_ALWAYS)
        return SIZE_MAX;
    const bool ends_early = r->slot->sequence.source_length && !r->options.ignore_eos;
    return ends_early ? min_size(remaining_count, r->generation->count) : remaining_count;
}

// A pass with a prompt is bound by arithmetic, so it does not speculate.
static void propose_tokens(scheduler *s) {
    proposal *proposals[MAX_SLOTS];
    size_t count = 0, expected_step_count = 0;
    for (const request *r = s->running.first; r; r = r->next) {
        if (r->generation->count == 0)
            return;
        if (speculator_is_enabled(&s->speculator, r->options.drafting))
            expected_step_count = max_size(expected_step_count, estimate_remaining_count(r));
    }
    if (expected_step_count == 0)
        return;
    for (request *r = s->running.first; r; r = r->next) {
        const bool is_enabled = speculator_is_enabled(&s->speculator, r->options.drafting);
        r->proposal = (proposal){r->slot->sequence, request_get_history(r, r->length),
                                 r->slot->tokens + r->length, is_enabled ? r->max_length - r->length - 1 : 0};
        proposals[count++] = &r->proposal;
    }
    s->running.first->generation->build_ns +=
        speculator_prepare_draft_model(&s->speculator, s->executor->pool, count, expected_step_count);
    speculator_propose(&s->speculator, s->executor, &s->screening, proposals, count);
}

// Every decoding request gets its rows, and prompts share the rest in order of arrival.
static void build_batch(scheduler *s) {
    batch *b = &s->executor->batch;
    size_t prefill_budget = s->executor->backend->max_batch_rows;
    for (const request *r = s->running.first; r; r = r->next)
        prefill_budget -= r->generation->count ? 1 + r->proposal.count : 0;
    batch_clear(b);
    for (request *r = s->running.first; r; r = r->next) {
        batch_sequence sequence = r->slot->sequence;
        const size_t first = sequence.length;
        size_t count = r->length + r->proposal.count - first;
        if (r->generation->count == 0) {
            count = min_size(count, prefill_budget);
            prefill_budget -= count;
        }
        r->row_count = count;
        r->output_count = first + count >= r->length ? 1 + r->proposal.count : 0;
        for (size_t i = 0; i < r->output_count; i++)
            s->histories[b->output_count + i] = request_get_history(r, r->length + i);
        sequence.length += (uint32_t)count;
        if (count)
            batch_append(b, sequence, r->slot->tokens + first, count, r->output_count);
    }
}

static void sample_row(void *argument, size_t row_index, size_t thread_index) {
    scheduler *s = argument;
    const float *logits = get_host_row(s->executor->logits, row_index);
    s->samples[row_index] = sampler_sample(&s->samplers[thread_index], logits, s->histories[row_index]).token;
}

static size_t get_max_candidate_count(const scheduler *s) {
    size_t count = 0;
    for (size_t i = 0; i < s->executor->batch.output_count; i++)
        count = max_size(count, sampler_get_candidate_count(s->samplers, s->histories[i].settings));
    return count;
}

static bool has_repeat_penalty(const scheduler *s) {
    for (size_t i = 0; i < s->executor->batch.output_count; i++)
        if (s->histories[i].settings->repeat_penalty != 1)
            return true;
    return false;
}

// Only each row's `k` largest logits leave the device.
static pn_status sample_from_device_top_k(scheduler *s, size_t k, pn_error *error) {
    executor *e = s->executor;
    e->backend->select_top_k(e->stream, e->logits, e->batch.output_count, s->samplers->vocab_size, k,
                             s->top_logits);
    TRY(executor_synchronize(e, e->logits, 0, error));
    for (size_t i = 0; i < e->batch.output_count; i++)
        s->samples[i] = sampler_sample_top_k(s->samplers, s->top_logits + i * k, s->histories[i]).token;
    return PN_OK;
}

static bool needs_logprobs(const scheduler *s) {
    for (const request *r = s->running.first; r; r = r->next)
        if (r->output_count && r->options.logprobs)
            return true;
    return false;
}

static pn_status run_batch(scheduler *s, pn_error *error) {
    executor *e = s->executor;
    const size_t output_count = e->batch.output_count;
    TRY(run_forward(e, &e->model->network, error));
    if (output_count == 0)
        return executor_synchronize(e, e->logits, 0, error);
    prepare_head(e);
    const size_t candidate_count = needs_logprobs(s) ? SIZE_MAX : get_max_candidate_count(s);
    const draft_model *draft = s->speculator.draft;
    if (candidate_count <= MAX_SCREENED_CANDIDATES && draft && draft->screen.bounds) {
        s->screening.screen = &draft->screen;
        compute_screened_logits(e, &s->screening, &draft->network);
    } else {
        compute_logits(e, 0, output_count);
    }
    if (e->backend->select_top_k && candidate_count <= MAX_DEVICE_TOP_K && !has_repeat_penalty(s)) {
        TRY(sample_from_device_top_k(s, candidate_count, error));
    } else {
        TRY(executor_synchronize(e, e->logits, output_count, error));
        thread_pool_parallel_for(e->pool, output_count, sample_row, s);
    }
    probe_report(e, PN_STEP_SAMPLE);
    return PN_OK;
}

static bool append_sample(scheduler *s, request *r, size_t row_index, pn_stop_reason *stop_reason) {
    const int32_t token = s->samples[row_index];
    if (r->options.logprobs && token >= 0) {
        r->text.logprob = sampler_compute_logprobs(s->samplers, get_host_row(s->executor->logits, row_index),
                                                   token, (size_t)r->options.top_logprobs, r->top);
        r->text.top = r->top;
    }
    return request_append_token(r, s->executor->model, token, stop_reason);
}

// A row's sample is valid if every speculative token before it equals the model's own sample. Returns false
// if the request ends.
static bool accept_samples(scheduler *s, request *r, size_t first_row, pn_stop_reason *stop_reason) {
    const int32_t *samples = s->samples + first_row;
    size_t accepted_count = 0;
    while (accepted_count < r->proposal.count &&
           samples[accepted_count] == r->slot->tokens[r->length + accepted_count])
        accepted_count++;
    r->slot->sequence.length += (uint32_t)(r->row_count - r->proposal.count + accepted_count);
    if (r->proposal.max_count)
        speculator_update_rates(&s->speculator, &r->proposal, samples, accepted_count);
    r->generation->drafted += r->proposal.count;
    r->generation->accepted += accepted_count;
    r->proposal = (proposal){};
    for (size_t i = 0; r->output_count && i <= accepted_count && !r->is_cancelled; i++)
        if (!append_sample(s, r, first_row + i, stop_reason))
            return false;
    return !r->is_cancelled;
}

static void run_requests(scheduler *s) {
    const executor *e = s->executor;
    for (request **link = &s->running.first; *link;) {
        request *r = *link;
        const size_t token_count = min_size(r->max_length, r->length + MAX_DRAFT_TOKENS);
        if (e->backend->reserve_kv_cache(e->stream, &r->slot->sequence.cache, token_count,
                                         &r->generation->error) == PN_OK)
            link = &r->next;
        else
            finish_request(s, link, PN_STOP_CONTEXT);
    }
    if (!s->running.first)
        return;
    propose_tokens(s);
    build_batch(s);
    pn_error error;
    const pn_status status = run_batch(s, &error);
    size_t first_row = 0;
    for (request **link = &s->running.first; *link;) {
        request *r = *link;
        pn_stop_reason stop_reason = PN_STOP_CONTEXT;
        if (status != PN_OK)
            r->generation->error = error;
        if (status == PN_OK && accept_samples(s, r, first_row, &stop_reason))
            link = &r->next;
        else
            finish_request(s, link, stop_reason);
        first_row += r->output_count;
    }
}

pn_scheduler_result scheduler_run_step(scheduler *s) {
    admit_requests(s);
    run_requests(s);
    pn_scheduler_result result = {.finished_ids = s->finished_ids};
    while (s->finished.first && result.finished_count < MAX_REPORTED_IDS) {
        request *r = remove_request(&s->finished, &s->finished.first);
        s->finished_ids[result.finished_count++] = r->id;
        request_free(r);
    }
    result.active_count = s->waiting.count + s->running.count + s->finished.count;
    return result;
}

pn_status scheduler_submit(scheduler *s, const pn_generate_options *options, pn_generation *generation) {
    *generation = (pn_generation){generation->prompt, generation->prompt_count, generation->seed,
                                  .stop_reason = PN_STOP_CONTEXT};
    const uint64_t id = s->next_id++;
    request *r = nullptr;
    TRY(request_create(s->executor->model, options, generation, &r, &generation->error));
    r->id = id;
    push_request(&s->waiting, r);
    return PN_OK;
}

// A running request is only marked, since the caller may be one of the callbacks.
void scheduler_cancel(scheduler *s, uint64_t request_id) {
    for (request *r = s->running.first; r; r = r->next)
        r->is_cancelled |= r->id == request_id;
    for (request **link = &s->waiting.first; *link && (*link)->id <= request_id; link = &(*link)->next)
        if ((*link)->id == request_id) {
            (*link)->generation->stop_reason = PN_STOP_CALLER;
            push_request(&s->finished, remove_request(&s->waiting, link));
            return;
        }
}

pn_status scheduler_open(scheduler *s, executor *e, kv_cache_manager *caches, draft_slot *draft,
                         const pn_scheduler_options *options, pn_error *error) {
    const loaded_model *model = e->model;
    *s = (scheduler){.executor = e,
                     .caches = caches,
                     .max_running_count = options->max_sequences ? (size_t)options->max_sequences : MAX_SLOTS,
                     .uses_prefix_caching = !options->no_prefix_caching && model->info.kind == PN_DECODER &&
                                            e->backend->is_batch_invariant(model->device),
                     .waiting.end = &s->waiting.first,
                     .running.end = &s->running.first,
                     .finished.end = &s->finished.first,
                     .speculator = speculator_create(model, draft)};
    if (s->max_running_count > MAX_SLOTS)
        return FAIL(error, PN_INVALID, "max_sequences is %d, but must be 1 to %d", options->max_sequences,
                    MAX_SLOTS);
    kv_cache_manager_reset(caches);
    const size_t thread_count = thread_pool_get_size(e->pool);
    const packed_matrix *head = &model->shared->weights.head;
    arena *memory = &s->memory;
    s->samplers = sampler_create_array(thread_count, model->kernels, (size_t)model->spec.vocab, memory);
    if (e->backend->select_top_k)
        s->top_logits = arena_alloc(memory, MAX_OUTPUT_ROWS, sizeof(token_logit[MAX_DEVICE_TOP_K]));
    s->screening =
        (screening_args){.samplers = s->samplers,
                         .histories = s->histories,
                         .is_needed = arena_alloc(memory, get_panel_count(head), sizeof(atomic_bool)),
                         .panels = arena_alloc(memory, get_panel_count(head), sizeof(uint32_t)),
                         .quantized_rows = arena_alloc(memory, thread_count,
                                                       get_row_stride(head->input_count) * sizeof(float))};
    return memory->has_failed ? OUT_OF_MEMORY(error) : PN_OK;
}

void scheduler_close(scheduler *s) {
    while (s->waiting.first)
        scheduler_cancel(s, s->waiting.first->id);
    while (s->running.first)
        finish_request(s, &s->running.first, PN_STOP_CALLER);
    while (s->finished.first)
        request_free(remove_request(&s->finished, &s->finished.first));
    kv_cache_manager_reset(s->caches);
    arena_free(&s->memory);
}
