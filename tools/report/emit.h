// The flags that every reporting command shares, and writing a report as they specify.
#pragma once

#include "flags.h"
#include "json_writer.h"
#include "report/report.h"

extern const flag report_flags[]; // csv, html, svg and metric

// Call before a long run. Rejects conflicting flags, a file that cannot be written, and a
// --metric that is not among `metrics`, which is nullptr-terminated, or nullptr if they are not known yet.
[[nodiscard]] pn_status report_check_flags(const command_line *line, const char *const *metrics,
                                           pn_error *error);

// The same check for the file that one of the command's own flags names, if it is given.
[[nodiscard]] pn_status report_check_file(const command_line *line, const char *flag_name, pn_error *error);

// Prints tables or CSV, unless --json is given, whose object the command prints. Then writes the
// files. Without --metric, --svg gets the first chart.
[[nodiscard]] pn_status report_emit(report *page, const command_line *line, pn_error *error);

// Records the CPU, the threads of -t and the kernel path as facts and, unless `json` is nullptr, as the
// members "cpu", "threads" and "kernels".
void report_add_machine(report *page, json_writer *json, const command_line *line, const char *kernels);
