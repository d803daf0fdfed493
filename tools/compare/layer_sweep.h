// The layer sweep: an override applied to one layer at a time, and the loss that results.
#pragma once

#include "compare/results.h"

#define LAYER_SWEEP_METRIC "bits_per_byte_difference"

typedef struct {
    double bits_per_byte;           // NaN if the model overflows
    confidence_interval difference; // from the model without the override
    const double *block_losses;     // [block_count]
} layer_result;

typedef struct {
    const char *overrides;                  // "KEY=VALUE", or several separated by commas
    layer_result *results[MAX_MODEL_COUNT]; // [layer_count] for each model
} layer_sweep;

// Scores the text of a tokenized `comparison` with each model, and with each of its layers overridden.
[[nodiscard]] pn_status layer_sweep_run(layer_sweep *sweep, comparison *comparison, const command_line *line,
                                        pn_error *error);
void layer_sweep_render(const layer_sweep *sweep, const comparison *comparison, report *page);

// Writes members of an open object.
void layer_sweep_write_json(const layer_sweep *sweep, const comparison *comparison, json_writer *json);
