// Opening a model for `profile` and `bench model`. Speed does not depend on the values of the weights, so
// these commands also accept a config.json without weights.
#pragma once

#include "model_name.h"
#include "report/emit.h"

extern const flag timed_model_flags[]; // random-weights

typedef struct {
    named_model named;
    bool has_random_weights; // in place of a checkpoint's
    const char *source;      // a name that locate_model accepts, with the changes
    const float *pixels;     // of a blank image if the model takes images, else nullptr
    arena memory;
} timed_model;

typedef enum { TOKENIZER_NONE, TOKENIZER_REQUIRED, TOKENIZER_UNLESS_RANDOM_WEIGHTS } tokenizer_policy;

bool is_gpu_selected(const command_line *line);

// Opens the model of -m. It has random weights if --random-weights is given, or if -m names a config.json or
// a directory without weight files. Call timed_model_close even after a failure.
[[nodiscard]] pn_status timed_model_open(const command_line *line, tokenizer_policy policy,
                                         timed_model *model, pn_error *error);

// Opens `original` again with `norm=none`.
[[nodiscard]] pn_status timed_model_open_without_norms(const command_line *line, const timed_model *original,
                                                       timed_model *model, pn_error *error);

void timed_model_close(timed_model *model);

// Records the model's name and whether its weights are random, as facts and, unless `json` is
// nullptr, as members.
void timed_model_describe(const timed_model *model, report *page, json_writer *json);

// Records `device_name` in the same way.
void describe_device(const char *device_name, report *page, json_writer *json);

// Fills `tokens` with pseudorandom ids from the upper half of the vocabulary, which has no padding token.
void fill_random_tokens(const pn_model_info *info, int32_t *tokens, size_t count);
