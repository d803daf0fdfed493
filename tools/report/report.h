// Reports: the results of `profile`, `bench` and `compare`, described once and rendered in several formats.
//
//     report page = {.title = "Decoding speed"};
//     const report_column columns[] = {
//         {.name = "threads", .unit = UNIT_COUNT, .is_key = true},
//         {.name = "speed", .unit_name = "tokens/s", .bar_scale_id = 1},
//     };
//     report_table *table = report_add_table(&page, "speeds", "By thread count", columns, COUNT(columns));
//     for (int i = 0; i < 4; i++) {
//         table_add_number(table, i + 1);
//         table_add_spread(table, speed[i], deviation[i]);
//     }
//     const chart_options options = {"speed", "Speed", .x.title = "threads", .y.title = "tokens/s"};
//     chart_add_column(report_add_chart(&page, &options), table, "threads", "speed");
//     status = report_emit(&page, line, error); // emit.h
//     report_free(&page);
//
// Items appear in the order in which they were added. Every string is copied, and may be untrusted.
// No call here fails: when memory runs out, handles are nullptr, calls on them do nothing, and report_emit
// reports it.
#pragma once

#include "base/memory.h"

#define REPORT_FORMAT(index) [[gnu::format(printf, index, (index) + 1)]]

typedef struct {
    const char *title, *subtitle; // not copied; the latter is optional
    arena memory;                 // callers may keep their own strings here
    struct report_item *first_item, *last_item;
} report;

void report_free(report *page);

/* ---- Prose ---- */

REPORT_FORMAT(2) void report_add_heading(report *page, const char *format, ...);
REPORT_FORMAT(2) void report_add_note(report *page, const char *format, ...);

// A highlighted note: the answer to the user's question.
REPORT_FORMAT(2) void report_add_finding(report *page, const char *format, ...);

// Consecutive facts make one list.
REPORT_FORMAT(3) void report_add_fact(report *page, const char *name, const char *format, ...);

// Consecutive passages are displayed side by side. Bytes from `mark_start` up to `mark_end` are marked, if
// there are any.
void report_add_passage(report *page, const char *title, const char *text, size_t length, size_t mark_start,
                        size_t mark_end);

/* ---- Values ---- */

typedef enum {
    UNIT_NUMBER, // 0.00123, 29.94, 1.20e+09
    UNIT_COUNT,  // 12288
    UNIT_NS,     // 61.0 ns, 1.25 ms
    UNIT_BYTES,  // 12.3 kB
    UNIT_SHARE,  // of 1, shown as 0.031%
    UNIT_RATIO,  // 2.10×
    UNIT_TEXT,
} unit_kind;

// Values as a table would show them, for use in prose. They live as long as the report.
const char *report_format_value(report *page, double value, unit_kind kind);
const char *report_format_spread(report *page, double value, double spread, unit_kind kind);

/* ---- Tables ---- */

typedef struct report_table report_table;

typedef struct {
    const char *name;  // in CSV, like the JSON key: "fused_ns"
    const char *title; // for display; default `name`
    unit_kind unit;
    const char *unit_name; // of a number or a count, such as "GB/s"; optional
    bool is_key;      // identifies the row. Keys come first, and repeat when a terminal splits a wide table
    int bar_scale_id; // 0 for none. Columns with the same number share a scale
    bool is_detail;   // omitted from the terminal; a key that is a detail is only in CSV
} report_column;

// `name` is for CSV. `title` is optional. A table whose columns are all keys or details is omitted from the
// terminal, and collapsed in HTML.
report_table *report_add_table(report *page, const char *name, const char *title,
                               const report_column *columns, size_t count);

// Gives the bars of `table` the scales of `other`, which has the same columns. Call before filling it.
void table_share_bar_scales(report_table *table, const report_table *other);

// Each fills the next cell, row by row. Any column can hold text, such as "total" among numbers.
REPORT_FORMAT(2) void table_add_text(report_table *table, const char *format, ...);
void table_add_number(report_table *table, double value); // an infinity or a NaN is shown as one
void table_add_spread(report_table *table, double value,
                      double spread); // value ± spread; a NaN spread is omitted
void table_add_missing(report_table *table);

// The next row is a total: it is below a rule and has no bars.
void table_begin_total_row(report_table *table);

/* ---- Charts ---- */

// Charts appear in HTML and SVG only, so their values belong in a table too.
typedef struct report_chart report_chart;
typedef struct report_series report_series;

typedef struct {
    const char *title;
    unit_kind unit;
    bool is_log;     // values that are not positive are omitted
    bool omits_zero; // a line chart's linear y axis spans only the values
} chart_axis;

typedef struct {
    const char *metric;           // the name that --metric takes
    const char *title, *subtitle; // the latter is optional
    chart_axis x, y;              // a bar chart has its values on `y`, never on a log scale, and no `x`
    bool is_bar_chart;            // else lines
} chart_options;

report_chart *report_add_chart(report *page, const chart_options *options);
REPORT_FORMAT(2) report_series *chart_add_series(report_chart *chart, const char *format, ...);

// Series with equal `style_index` have the same color and marker. The default is the series' own index.
void series_set_style(report_series *series, size_t style_index, bool is_dashed);

// Points come in order of `x`. A spread of 0 or NaN is not drawn. A value that is not finite is marked as
// such.
void series_add_point(report_series *series, double x, double y, double spread);

// Bars are grouped by their index in the series, and each group has the label of its first bar.
void series_add_bar(report_series *series, const char *label, double value, double spread);

// Adds the column named `y` of a filled table as a series, without totals. `x` gives the coordinates or the
// labels.
void chart_add_column(report_chart *chart, const report_table *table, const char *x, const char *y);
