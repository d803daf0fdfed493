#include "profile/record.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"

typedef struct {
    step_log *log;
    size_t pass_start_index;
    bool has_first_token[MAX_BATCH_SIZE];
    uint64_t start_ns, prefill_ns;
} recorder;

static void record_step(void *user, const pn_step *step) {
    recorder *self = user;
    const size_t index = self->log->count++;
    if (step->kind == PN_STEP_BEGIN)
        self->pass_start_index = index;
    if (index < self->log->capacity)
        self->log->steps[index] = (step_record){.elapsed_ns = step->elapsed_ns,
                                                .wait_ns = step->wait_ns,
                                                .flops = step->flops,
                                                .bytes = step->bytes,
                                                .norm = step->norm,
                                                .update_norm = step->update_norm,
                                                .layer = step->layer,
                                                .rows = step->rows,
                                                .position = step->position,
                                                .kind = (uint8_t)step->kind,
                                                .is_draft = step->draft};
}

// With chunked prefill, some sequences decode before the last has its first token. Those passes are prefill.
static bool record_token(void *user, const pn_piece *piece) {
    recorder *self = user;
    step_log *log = self->log;
    if (!self->has_first_token[piece->sequence]) {
        self->has_first_token[piece->sequence] = true;
        self->prefill_ns = clock_get_ns() - self->start_ns;
        log->last_prefill_pass = self->pass_start_index;
        log->token_counts[DECODE] = 0;
    } else if (self->pass_start_index > log->last_prefill_pass) {
        log->token_counts[DECODE]++;
    }
    return true;
}

static pn_status run_classifier(const workload *work, pn_error *error) {
    pn_classification inputs[MAX_BATCH_SIZE];
    for (size_t i = 0; i < work->batch_size; i++)
        inputs[i] = (pn_classification){.tokens = work->prompt,
                                        .count = work->pixels ? 0 : work->prompt_count,
                                        .pixels = work->pixels,
                                        .logits = work->outputs + i * (size_t)work->info->label_count};
    return pn_classify(work->context, inputs, work->batch_size, error);
}

static pn_status run_encoder(const workload *work, pn_error *error) {
    if (work->info->label_count || work->pixels)
        return run_classifier(work, error);
    if (work->batch_size == 1)
        return pn_forward(work->context, work->prompt, work->prompt_count, 0, nullptr, error);
    pn_embedding texts[MAX_BATCH_SIZE];
    for (size_t i = 0; i < work->batch_size; i++)
        texts[i] =
            (pn_embedding){work->prompt, work->prompt_count, work->outputs + i * (size_t)work->info->width};
    return pn_embed(work->context, nullptr, texts, work->batch_size, error);
}

static pn_status run_generation(const workload *work, recorder *self, pn_error *error) {
    const pn_generate_options options = {.max_tokens = work->max_tokens,
                                         .ignore_eos = true,
                                         .drafting = work->is_speculative ? PN_DRAFT_ALWAYS : PN_DRAFT_NEVER,
                                         .on_piece = record_token,
                                         .user = self};
    pn_generation sequences[MAX_BATCH_SIZE] = {};
    for (size_t i = 0; i < work->batch_size; i++)
        sequences[i] = (pn_generation){.prompt = work->prompt, .prompt_count = work->prompt_count, .seed = i};
    TRY(pn_generate(work->context, &options, sequences, work->batch_size, error));
    self->log->result = sequences[0];

    return PN_OK;
}

static pn_status run_workload(const workload *work, pn_probe probe, recorder *self, pn_error *error) {
    step_log *log = self->log;
    log->count = log->last_prefill_pass = 0;
    log->token_counts[PREFILL] = work->batch_size * max_size(work->prompt_count, 1);
    probe.user = self;
    self->start_ns = clock_get_ns();
    pn_context_probe(work->context, &probe);
    const bool is_encoder = work->info->kind == PN_ENCODER;
    const pn_status status = is_encoder ? run_encoder(work, error) : run_generation(work, self, error);
    log->total_ns = clock_get_ns() - self->start_ns;
    pn_context_probe(work->context, nullptr);
    if (is_encoder)
        self->prefill_ns = log->total_ns;
    return status;
}

static pn_status grow_log(const workload *work, step_log *log, pn_error *error) {
    arena_free(&log->memory);
    // The step count of speculative decoding varies between runs.
    log->capacity = log->count + (work->is_speculative ? log->count / 2 : 0);
    const bool has_memory = log->capacity <= memory_get_available_bytes() / sizeof *log->steps;
    log->steps = has_memory ? arena_alloc(&log->memory, log->capacity, sizeof *log->steps) : nullptr;
    if (!log->steps)
        return FAIL(error, PN_NO_MEMORY, "not enough memory for a log of %zu steps; lower -n", log->capacity);
    memset(log->steps, 0, log->capacity * sizeof *log->steps); // avoids page faults in timed steps
    return PN_OK;
}

pn_status run_warm_up(const workload *work, pn_norm_method method, step_log *log, pn_error *error) {
    TRY(run_workload(work, (pn_probe){.on_step = record_step, .method = method}, &(recorder){.log = log},
                     error));
    if (log->count == 0)
        return FAIL(error, PN_BAD_INPUT, "a prompt of %zu tokens fills the context; shorten it",
                    work->prompt_count);
    return grow_log(work, log, error);
}

pn_status record_run(const workload *work, pn_norm_method method, step_log *log, pn_error *error) {
    for (;;) {
        TRY(run_workload(work, (pn_probe){.on_step = record_step, .method = method}, &(recorder){.log = log},
                         error));
        if (log->count <= log->capacity)
            return PN_OK;
        TRY(grow_log(work, log, error));
    }
}

pn_status time_run(const workload *work, pn_norm_method method, double phase_ns[PHASE_COUNT],
                   pn_error *error) {
    step_log log = {};
    recorder self = {.log = &log};
    TRY(run_workload(work, (pn_probe){.method = method}, &self, error));
    phase_ns[PREFILL] = (double)self.prefill_ns;
    phase_ns[DECODE] = (double)(log.total_ns - self.prefill_ns);
    return PN_OK;
}

pn_status time_forward_passes(const workload *work, size_t decode_count, double phase_ns[PHASE_COUNT],
                              pn_error *error) {
    const pn_model_info *info = work->info;
    const int32_t token = info->vocab - 1;
    pn_truncate(work->context, 0);
    const uint64_t start_ns = clock_get_ns();
    if (info->kind == PN_ENCODER_DECODER) {
        TRY(pn_read_source(work->context, work->prompt, work->prompt_count, error));
        TRY(pn_forward(work->context, &info->bos_token, 1, 1, work->outputs, error));
    } else if (info->kind == PN_ENCODER) {
        TRY(run_encoder(work, error));
    } else {
        TRY(pn_forward(work->context, work->prompt, work->prompt_count, 1, work->outputs, error));
    }
    const uint64_t prefill_end_ns = clock_get_ns();
    for (size_t i = 0; i < decode_count; i++)
        TRY(pn_forward(work->context, &token, 1, 1, work->outputs, error));
    phase_ns[PREFILL] = (double)(prefill_end_ns - start_ns);
    phase_ns[DECODE] = (double)(clock_get_ns() - prefill_end_ns);
    return PN_OK;
}

// Each step costs one clock read and one callback. The minimum over trials excludes interruptions.
double measure_probe_cost_ns(void) {
    constexpr int TRIAL_COUNT = 32;
    constexpr int STEP_COUNT = 256;
    void (*volatile on_step)(void *, const pn_step *) = record_step; // an indirect call, as in a run
    step_record steps[STEP_COUNT] = {};
    pn_step step = {.kind = PN_STEP_ADD_NORM};
    double cost_ns = INFINITY;
    for (int trial = 0; trial < TRIAL_COUNT; trial++) {
        step_log log = {.steps = steps, .capacity = STEP_COUNT};
        recorder self = {.log = &log};
        const uint64_t start_ns = clock_get_ns();
        for (int i = 0; i < STEP_COUNT; i++) {
            step.elapsed_ns = clock_get_ns() - start_ns;
            on_step(&self, &step);
        }
        cost_ns = fmin(cost_ns, (double)step.elapsed_ns / STEP_COUNT);
    }
    return cost_ns;
}

size_t find_phase_end(const step_log *log, size_t first_index) {
    for (size_t i = log->last_prefill_pass; first_index == 0 && i < log->count; i++)
        if (log->steps[i].kind == PN_STEP_SAMPLE)
            return i + 1;
    return log->count;
}
