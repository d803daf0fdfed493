// Runs the real generation code, or an encoder's pass, under a probe that only logs each step.
#pragma once

#include "base/error.h"
#include "base/memory.h"

enum { PREFILL, DECODE, PHASE_COUNT };
constexpr int MAX_BATCH_SIZE = 16; // the most sequences that the scheduler runs in one pass

typedef struct {
    uint64_t elapsed_ns, wait_ns, flops, bytes;
    const pn_norm_info *norm, *update_norm;
    int layer, rows, position;
    uint8_t kind; // a pn_step_kind
    bool is_draft;
} step_record;

typedef struct {
    uint64_t total_ns; // wall time, from the host's clock
    step_record *steps;
    size_t count, capacity;
    size_t last_prefill_pass; // the index of the PN_STEP_BEGIN of the last pass that sampled a first token
    size_t token_counts[PHASE_COUNT]; // over the batch
    pn_generation result;             // of the first sequence
    arena memory;
} step_log;

typedef struct {
    pn_context *context;
    const pn_model_info *info;
    const int32_t *prompt; // of every sequence
    const float *pixels;   // in place of `prompt`, for an image model
    size_t prompt_count, batch_size;
    int max_tokens;
    bool is_speculative;
    float *outputs; // logits [vocab], embeddings [batch_size][width] or logits [batch_size][label_count]
} workload;

// Runs the workload once, and allocates a log that fits its steps.
[[nodiscard]] pn_status run_warm_up(const workload *work, pn_norm_method method, step_log *log,
                                    pn_error *error);

// Runs it into `log`. If the log overflows, it grows and the run is repeated.
[[nodiscard]] pn_status record_run(const workload *work, pn_norm_method method, step_log *log,
                                   pn_error *error);

// Runs it once without recording steps.
[[nodiscard]] pn_status time_run(const workload *work, pn_norm_method method, double phase_ns[PHASE_COUNT],
                                 pn_error *error);

// Times a forward pass on the prompt, and then on `decode_count` single tokens. Nothing is sampled, so the
// logits need not be finite.
[[nodiscard]] pn_status time_forward_passes(const workload *work, size_t decode_count,
                                            double phase_ns[PHASE_COUNT], pn_error *error);

// The time that the probe adds to each step on the CPU.
double measure_probe_cost_ns(void);

// The index after the last step of the phase that starts at `first_index`. The prefill ends when every
// sequence has sampled its first token.
size_t find_phase_end(const step_log *log, size_t first_index);

// An add + norm is attributed to the norm whose gamma it uses; nullptr for an add without a norm.
static inline const pn_norm_info *get_attributed_norm(const step_record *step) {
    return step->norm ? step->norm : step->update_norm;
}

static inline int get_attributed_layer(const step_record *step) {
    return get_attributed_norm(step) ? get_attributed_norm(step)->layer : step->layer;
}
