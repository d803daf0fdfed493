// The depth sweep: presets with random weights, at several depths and seeds.
#pragma once

#include "compare/trial.h"
#include "flags.h"
#include "json_writer.h"
#include "report/report.h"

typedef struct {
    int depths[FLAG_MAX_INTS]; // ascending
    size_t depth_count, seed_count;
    int thread_count;
    bool shows_progress;
    // Results:
    struct swept_model *models;
    size_t model_count;
    arena memory; // the caller frees it
} depth_sweep;

// Runs the presets that the nullptr-terminated `names` lists, and the rewired variant of a single one.
[[nodiscard]] pn_status depth_sweep_run(depth_sweep *sweep, const command_line *line,
                                        const char *const *names, pn_error *error);
const char *depth_sweep_get_metric_name(trial_metric metric);
void depth_sweep_render(const depth_sweep *sweep, report *page);
void depth_sweep_write_json(const depth_sweep *sweep, json_writer *json); // members of an open object
