#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "output.h"
#include "report/format.h"
#include "report/items.h"

void report_free(report *page) {
    arena_free(&page->memory);
    *page = (report){};
}

const char *report_copy_text(report *page, const char *text, size_t length) {
    char *escaped = nullptr;
    size_t size = 0;
    FILE *stream = open_memstream(&escaped, &size);
    for (size_t start = 0, end = 0; stream && start < length; start = ++end) {
        while (end < length && text[end] != '\n' && text[end] != '\t')
            end++;
        print_visible(stream, text + start, end - start);
        fwrite(text + end, 1, end < length, stream);
    }
    bool is_complete = stream && !ferror(stream);
    is_complete &= stream && fclose(stream) == 0 && escaped;
    const char *copy = is_complete ? arena_format(&page->memory, "%s", escaped) : nullptr;
    free(escaped);
    page->memory.has_failed |= !copy;
    return copy ? copy : "";
}

static const char *copy_optional_text(report *page, const char *text) {
    return text ? report_copy_text(page, text, strlen(text)) : nullptr;
}

static const char *copy_formatted(report *page, const char *format, va_list arguments) {
    va_list arguments_copy;
    va_copy(arguments_copy, arguments);
    const size_t length = (size_t)vsnprintf(nullptr, 0, format, arguments_copy);
    va_end(arguments_copy);
    char *text = arena_alloc(&page->memory, length + 1, 1);
    if (!text)
        return "";
    vsnprintf(text, length + 1, format, arguments);
    return report_copy_text(page, text, length);
}

// Declares `text`, made from the enclosing function's `format` and what follows it.
#define FORMAT_TEXT(page)                                                                                    \
    va_list arguments;                                                                                       \
    va_start(arguments, format);                                                                             \
    const char *text = copy_formatted(page, format, arguments);                                              \
    va_end(arguments)

// Returns `array` with capacity for one more element. The capacity is the next power of two.
static void *grow_array(report *page, void *array, size_t count, size_t size) {
    if (count & (count - 1))
        return array;
    void *grown = arena_alloc(&page->memory, max_size(2 * count, 1), size);
    return grown && count ? memcpy(grown, array, count * size) : grown;
}

static report_item *add_item(report *page, report_item contents) {
    report_item *item = arena_alloc(&page->memory, 1, sizeof *item);
    if (!item)
        return nullptr;
    *item = contents;
    *(page->last_item ? &page->last_item->next : &page->first_item) = item;
    return page->last_item = item;
}

void report_add_heading(report *page, const char *format, ...) {
    FORMAT_TEXT(page);
    add_item(page, (report_item){.kind = ITEM_HEADING, .text = text});
}

void report_add_note(report *page, const char *format, ...) {
    FORMAT_TEXT(page);
    add_item(page, (report_item){.kind = ITEM_NOTE, .text = text});
}

void report_add_finding(report *page, const char *format, ...) {
    FORMAT_TEXT(page);
    add_item(page, (report_item){.kind = ITEM_FINDING, .text = text});
}

void report_add_fact(report *page, const char *name, const char *format, ...) {
    FORMAT_TEXT(page);
    add_item(page, (report_item){.kind = ITEM_FACT, .name = copy_optional_text(page, name), .text = text});
}

static bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

void report_add_passage(report *page, const char *title, const char *text, size_t length, size_t mark_start,
                        size_t mark_end) {
    // A token can end inside a character, so the mark widens to whole ones.
    size_t end = min_size(mark_end, length);
    size_t start = mark_start < end ? mark_start : (end = length);
    while (start > 0 && start < length && is_continuation_byte(text[start]))
        start--;
    while (end < length && is_continuation_byte(text[end]))
        end++;
    add_item(page, (report_item){.kind = ITEM_PASSAGE,
                                 .name = copy_optional_text(page, title),
                                 .text = report_copy_text(page, text, start),
                                 .marked_text = report_copy_text(page, text + start, end - start),
                                 .trailing_text = report_copy_text(page, text + end, length - end)});
}

const char *report_format_value(report *page, double value, unit_kind kind) {
    return copy_optional_text(page, format_value(value, kind).text);
}

const char *report_format_spread(report *page, double value, double spread, unit_kind kind) {
    return copy_optional_text(page, format_spread(value, spread, kind).text);
}

report_table *report_add_table(report *page, const char *name, const char *title,
                               const report_column *columns, size_t count) {
    const report_table table = {.page = page,
                                .name = copy_optional_text(page, name),
                                .title = copy_optional_text(page, title),
                                .columns = arena_alloc(&page->memory, count, sizeof *columns),
                                .bar_maximums = arena_alloc(&page->memory, count, sizeof(double)),
                                .column_count = count};
    if (page->memory.has_failed)
        return nullptr;
    for (size_t i = 0; i < count; i++) {
        report_column *column = &table.columns[i];
        *column = columns[i];
        column->name = copy_optional_text(page, column->name);
        column->title = column->title ? copy_optional_text(page, column->title) : column->name;
        column->unit_name = copy_optional_text(page, column->unit_name);
    }
    report_item *item = add_item(page, (report_item){.kind = ITEM_TABLE, .table = table});
    return item ? &item->table : nullptr;
}

void table_share_bar_scales(report_table *table, const report_table *other) {
    if (table && other)
        table->bar_maximums = other->bar_maximums;
}

static void add_cell(report_table *table, report_cell cell) {
    report_cell *cells =
        table ? grow_array(table->page, table->cells, table->cell_count, sizeof cell) : nullptr;
    if (!cells)
        return;
    const size_t column = table->cell_count % table->column_count;
    cell.is_total = table->is_next_row_total;
    table->is_next_row_total = false;
    table->cells = cells;
    cells[table->cell_count] = cell;
    const bool is_in_total_row = cells[table->cell_count++ - column].is_total;
    table->row_count = table->cell_count / table->column_count;
    for (size_t i = 0; i < table->column_count; i++)
        if (!is_in_total_row && isfinite(cell.value) &&
            table->columns[i].bar_scale_id == table->columns[column].bar_scale_id)
            table->bar_maximums[i] = fmax(table->bar_maximums[i], cell.value);
}

void table_add_text(report_table *table, const char *format, ...) {
    if (!table)
        return;
    FORMAT_TEXT(table->page);
    add_cell(table, (report_cell){.text = text});
}

void table_add_spread(report_table *table, double value, double spread) {
    add_cell(table, (report_cell){.is_number = true, .value = value, .spread = spread});
}

void table_add_number(report_table *table, double value) { table_add_spread(table, value, NAN); }
void table_add_missing(report_table *table) { add_cell(table, (report_cell){}); }

void table_begin_total_row(report_table *table) {
    if (table)
        table->is_next_row_total = true;
}

bool table_is_detail(const report_table *table) {
    for (size_t i = 0; i < table->column_count; i++)
        if (!table->columns[i].is_key && !table->columns[i].is_detail)
            return false;
    return true;
}

double table_get_bar_fraction(const report_table *table, size_t row, size_t column) {
    const report_cell *cells = table_get_row(table, row);
    const double value = cells[column].value;
    return !cells->is_total && isfinite(value) && value > 0 ? value / table->bar_maximums[column] : 0;
}

report_chart *report_add_chart(report *page, const chart_options *options) {
    report_chart chart = {.page = page, .options = *options};
    chart.options.metric = copy_optional_text(page, options->metric);
    chart.options.title = copy_optional_text(page, options->title);
    chart.options.subtitle = copy_optional_text(page, options->subtitle ? options->subtitle : "");
    chart.options.x.title = copy_optional_text(page, options->x.title ? options->x.title : "");
    chart.options.y.title = copy_optional_text(page, options->y.title ? options->y.title : "");
    chart.options.y.is_log &= !options->is_bar_chart;
    report_item *item = add_item(page, (report_item){.kind = ITEM_CHART, .chart = chart});
    return item ? &item->chart : nullptr;
}

report_series *chart_add_series(report_chart *chart, const char *format, ...) {
    report_series *series = chart ? arena_alloc(&chart->page->memory, 1, sizeof *series) : nullptr;
    if (!series)
        return nullptr;
    FORMAT_TEXT(chart->page);
    *series = (report_series){.page = chart->page, .name = text, .style_index = chart->series_count++};
    series->is_dashed = series->style_index >= 8; // the colors repeat
    *(chart->last_series ? &chart->last_series->next : &chart->first_series) = series;
    return chart->last_series = series;
}

void series_set_style(report_series *series, size_t style_index, bool is_dashed) {
    if (series) {
        series->style_index = style_index;
        series->is_dashed = is_dashed;
    }
}

static void add_point(report_series *series, const char *label, double x, double y, double spread) {
    report_point *points =
        series ? grow_array(series->page, series->points, series->point_count, sizeof *points) : nullptr;
    if (!points)
        return;
    series->points = points;
    points[series->point_count++] =
        (report_point){copy_optional_text(series->page, label), x, y, isfinite(spread) ? spread : 0};
}

void series_add_point(report_series *series, double x, double y, double spread) {
    add_point(series, "", x, y, spread);
}

void series_add_bar(report_series *series, const char *label, double value, double spread) {
    add_point(series, label, 0, value, spread);
}

static size_t find_column(const report_table *table, const char *name) {
    size_t column = 0;
    while (column + 1 < table->column_count && strcmp(table->columns[column].name, name) != 0)
        column++;
    return column;
}

void chart_add_column(report_chart *chart, const report_table *table, const char *x, const char *y) {
    if (!chart || !table)
        return;
    const size_t x_column = find_column(table, x), y_column = find_column(table, y);
    report_series *series = chart_add_series(chart, "%s", table->columns[y_column].title);
    for (size_t row = 0; row < table->row_count; row++) {
        const report_cell *cells = table_get_row(table, row), *x_cell = &cells[x_column],
                          *value = &cells[y_column];
        const short_text number = format_value(x_cell->value, table->columns[x_column].unit);
        if (!cells->is_total && value->is_number && (x_cell->is_number || chart->options.is_bar_chart))
            add_point(series, x_cell->text ? x_cell->text : number.text, x_cell->value, value->value,
                      value->spread);
    }
}
