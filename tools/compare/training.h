// The training record of the matched models (training.json), and what it says about Pre-Norm and
// Post-Norm.
#pragma once

#include "base/json.h"
#include "compare/results.h"

typedef enum { PRE_NORM, POST_NORM, DEEP_NORM, TRAINED_WIRING_COUNT } trained_wiring;

typedef struct {
    const char *key, *title; // "pre", "Pre-Norm"
} wiring_name;

extern const wiring_name trained_wiring_names[TRAINED_WIRING_COUNT];

typedef enum { AT_INITIALIZATION, AFTER_TRAINING, TRAINING_STAGE_COUNT } training_stage;

typedef struct {
    trained_wiring wiring;
    double learning_rate, bits_per_byte; // the latter on the validation split; NaN if it was not finite
    int warmup_step_count, step_count, batch_size, seed;
    const cJSON *loss_curve;                   // an array of means over equal spans of steps
    const cJSON *layers[TRAINING_STAGE_COUNT]; // of a final run: an array for each metric
} training_run;

typedef struct {
    training_run *runs;
    size_t run_count;
} run_list;

typedef struct {
    cJSON *root;
    double unigram_bits_per_byte;                              // of the token frequencies alone
    run_list sweep, final;                                     // `final` has several seeds for each wiring
    const training_run *checkpoint_runs[TRAINED_WIRING_COUNT]; // the final runs of seed 0
} training_record;

// Call training_close even after a failure.
[[nodiscard]] pn_status training_open(const char *path, arena *memory, training_record *record,
                                      pn_error *error);
void training_close(training_record *record);

// NaN for null, or past the end.
double get_array_number(const cJSON *array, int index);

// A per-layer `metric` of a wiring's checkpoint.
const cJSON *training_get_layers(const training_record *record, trained_wiring wiring, training_stage stage,
                                 const char *metric);

typedef struct {
    double min, max;
    int seed_count;
} seed_range;

// Of the final runs' validation bits per byte.
seed_range training_get_seed_range(const training_record *record, trained_wiring wiring);

// A run that diverges falls back to predicting token frequencies. A sweep run counts as diverged above the
// returned bits per byte: halfway from that loss to the sweep's best.
double training_get_divergence_threshold(const training_record *record);

/* answer.c */

typedef struct {
    const char *stability, *quality, *mechanism, *limits;
} training_answer;

// `differences` are in bits per byte on the comparison's text, against Pre-Norm. A failed allocation sets
// `page->memory.has_failed`.
training_answer compose_answer(const training_record *record,
                               const confidence_interval differences[TRAINED_WIRING_COUNT], report *page);

// Writes the member "answer".
void write_answer(const training_answer *answer, json_writer *json);

/* training_report.c */

constexpr size_t TRAINING_METRIC_COUNT = 8;
extern const char *const training_metric_names[TRAINING_METRIC_COUNT]; // of the charts

void render_training(const training_record *record, report *page);
