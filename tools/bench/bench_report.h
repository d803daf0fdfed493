// The report of a `bench` command: the machine, then a list of results.
#pragma once

#include "profile/timed_model.h"

typedef struct {
    report page;
    json_writer writer, *json; // the latter is nullptr without --json
} bench_report;

// Between these two calls, add one object to `json` for each result. `model` is optional.
void bench_report_begin(bench_report *self, const command_line *line, const char *title,
                        const timed_model *model, const char *device_name, const char *kernel_path);
[[nodiscard]] pn_status bench_report_end(bench_report *self, const command_line *line, pn_error *error);
