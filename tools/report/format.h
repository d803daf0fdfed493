// Numbers and text as the renderers display them.
#pragma once

#include "report/items.h"

typedef struct {
    char text[64];
} short_text;

// Three or four significant digits, and the unit's symbol.
short_text format_value(double value, unit_kind kind);

// "value ± spread", or the value alone if either is not finite.
short_text format_spread(double value, double spread, unit_kind kind);

// A value without trailing zeros, for an axis.
short_text format_tick(double value, unit_kind kind);

// These live as long as the report.
const char *format_cell(const report_table *table, size_t row, size_t column);
const char *format_column_title(const report_table *table, size_t column);

typedef struct {
    const char *text;
    size_t length, columns;
} text_line;

// Takes from `*text` a line of at most `columns` character cells, broken between words where possible.
text_line take_line(const char **text, size_t columns);

// The display width of the widest line, in character cells.
size_t measure_text_width(const char *text);

// Writes text for an HTML or XML element or attribute.
void write_escaped_markup(FILE *out, const char *text, size_t length);

// Writes `before`, `text` as write_escaped_markup does, and `after`.
void write_element(FILE *out, const char *before, const char *text, const char *after);
