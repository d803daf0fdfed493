// A report as CSV with one value on each row: the table, the keys of all tables, then metric, value, spread,
// unit and text. `value` holds only numbers, in the unit that JSON has them in. Facts and passages are in
// `text`.
#include <math.h>
#include <string.h>

#include "report/items.h"

typedef struct {
    FILE *out;
    const char **keys;
    size_t key_count;
} csv_file;

// Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
static void write_field(FILE *out, const char *text, char end) {
    const char first = text[strspn(text, " ")];
    const bool is_formula = first && strchr("=+-@\t\n", first);
    const bool is_quoted = is_formula || strpbrk(text, "\",;\t\n");
    fputs(is_quoted ? "\"" : "", out);
    fputs(is_formula ? "'" : "", out);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', out);
        fputc(*text, out);
    }
    fputs(is_quoted ? "\"" : "", out);
    fputc(end, out);
}

static void write_number(FILE *out, double value) { fprintf(out, isnan(value) ? "nan," : "%.12g,", value); }

static void write_text_row(const csv_file *csv, const char *table, const char *name, const char *text) {
    write_field(csv->out, table, ',');
    for (size_t i = 0; i < csv->key_count; i++)
        fputc(',', csv->out);
    write_field(csv->out, name, ',');
    fputs(",,,", csv->out);
    write_field(csv->out, text ? text : "", '\n');
}

static void write_key(FILE *out, const report_table *table, const report_cell *cells, const char *key) {
    report_cell cell = {};
    for (size_t i = 0; i < table->column_count; i++)
        if (table->columns[i].is_key && strcmp(table->columns[i].name, key) == 0)
            cell = cells[i];
    if (cell.is_number)
        write_number(out, cell.value);
    else
        write_field(out, cell.text ? cell.text : "", ',');
}

static void write_cell(const csv_file *csv, const report_table *table, const report_cell *cells,
                       size_t column) {
    static const char *const units[UNIT_TEXT + 1] = {"", "", "ns", "bytes", "share", "ratio", ""};
    const report_cell *cell = &cells[column];
    const report_column *definition = &table->columns[column];
    write_field(csv->out, table->name, ',');
    for (size_t i = 0; i < csv->key_count; i++)
        write_key(csv->out, table, cells, csv->keys[i]);
    write_field(csv->out, definition->name, ',');
    if (cell->is_number)
        write_number(csv->out, cell->value);
    else
        fputc(',', csv->out);
    if (cell->is_number && isfinite(cell->spread))
        write_number(csv->out, cell->spread);
    else
        fputc(',', csv->out);
    write_field(csv->out, definition->unit_name ? definition->unit_name : units[definition->unit], ',');
    write_field(csv->out, cell->text ? cell->text : "", '\n');
}

static void add_keys(csv_file *csv, const report_table *table) {
    for (const report_column *column = table->columns; column < table->columns + table->column_count;
         column++) {
        size_t i = 0;
        while (i < csv->key_count && strcmp(csv->keys[i], column->name) != 0)
            i++;
        if (column->is_key && i == csv->key_count)
            csv->keys[csv->key_count++] = column->name;
    }
}

void render_csv(report *page, FILE *out) {
    size_t columns = 0;
    for (const report_item *item = page->first_item; item; item = item->next)
        columns += item->table.column_count;
    csv_file csv = {.out = out, .keys = (const char **)arena_alloc(&page->memory, columns, sizeof(char *))};
    if (!csv.keys)
        return;
    for (const report_item *item = page->first_item; item; item = item->next)
        if (item->kind == ITEM_TABLE)
            add_keys(&csv, &item->table);

    fputs("table,", out);
    for (size_t i = 0; i < csv.key_count; i++)
        write_field(out, csv.keys[i], ',');
    fputs("metric,value,spread,unit,text\n", out);
    for (const report_item *item = page->first_item; item; item = item->next) {
        const report_table *table = &item->table;
        if (item->kind == ITEM_FACT)
            write_text_row(&csv, "facts", item->name, item->text);
        if (item->kind == ITEM_PASSAGE)
            write_text_row(
                &csv, "passages", item->name,
                arena_format(&page->memory, "%s%s%s", item->text, item->marked_text, item->trailing_text));
        for (size_t row = 0; item->kind == ITEM_TABLE && row < table->row_count; row++)
            for (size_t column = 0; column < table->column_count; column++)
                if (!table->columns[column].is_key)
                    write_cell(&csv, table, table_get_row(table, row), column);
    }
}
