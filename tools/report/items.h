// The data structures of a report, and the renderers that read it.
#pragma once

#include <stdio.h>

#include "report/report.h"

typedef struct {
    const char *text; // or nullptr
    double value, spread;
    bool is_number; // neither this nor text: missing
    bool is_total;  // set in a row's first cell
} report_cell;

struct report_table {
    report *page;
    const char *name, *title;
    report_column *columns;
    double *bar_maximums; // [column_count]: the value that fills a bar
    size_t column_count;
    report_cell *cells;           // [row_count][column_count]
    size_t cell_count, row_count; // the latter counts complete rows
    bool is_next_row_total;
};

typedef struct {
    const char *label;
    double x, y, spread;
} report_point;

struct report_series {
    report *page;
    report_series *next;
    const char *name;
    report_point *points;
    size_t point_count;
    size_t style_index; // selects the color and the marker
    bool is_dashed;
};

struct report_chart {
    report *page;
    chart_options options;
    report_series *first_series, *last_series;
    size_t series_count;
};

typedef enum {
    ITEM_HEADING,
    ITEM_NOTE,
    ITEM_FINDING,
    ITEM_FACT,
    ITEM_PASSAGE,
    ITEM_TABLE,
    ITEM_CHART,
} item_kind;

// Its strings are valid UTF-8, with no control characters but newlines and tabs.
typedef struct report_item {
    struct report_item *next;
    item_kind kind;
    const char *name;                        // of a fact or a passage
    const char *text;                        // of a passage: up to the mark
    const char *marked_text, *trailing_text; // of a passage
    report_table table;
    report_chart chart;
} report_item;

static inline const report_cell *table_get_row(const report_table *table, size_t row) {
    return &table->cells[row * table->column_count];
}

// Whether every column is a key or a detail.
bool table_is_detail(const report_table *table);

// How much of its bar a cell fills, from 0 to 1.
double table_get_bar_fraction(const report_table *table, size_t row, size_t column);

// A copy with control characters and invalid UTF-8 escaped, or "" if memory runs out.
const char *report_copy_text(report *page, const char *text, size_t length);

// A renderer may add to the report's memory, so check `memory.has_failed` after it.
void render_terminal(report *page, FILE *out);
void render_csv(report *page, FILE *out);
void render_html(report *page, FILE *out);

// A standalone chart has its own background, and the report's facts in a footer.
void render_svg(const report_chart *chart, bool is_standalone, FILE *out);
