#include "report/format.h"

#include <math.h>
#include <string.h>
#include <utf8proc.h>

// With `digits` = 0, trailing zeros are trimmed from up to five significant digits.
static short_text format_number(double value, unit_kind kind, int digits) {
    static const char *const symbols[UNIT_TEXT + 1][5] = {
        [UNIT_NS] = {" ns", " µs", " ms", " s"},
        [UNIT_BYTES] = {" B", " kB", " MB", " GB", " TB"},
        [UNIT_SHARE] = {"%"},
        [UNIT_RATIO] = {"×"},
    };
    if (isnan(value))
        return (short_text){"nan"};
    if (isinf(value))
        return value > 0 ? (short_text){"inf"} : (short_text){"-inf"};
    if (kind == UNIT_SHARE && digits && value > 0 && value < 1e-5)
        return (short_text){"<0.001%"};
    const char *const *symbol = symbols[kind];
    for (int i = 1; i < 5 && symbols[kind][i] && fabs(value) >= 999.5; i++, symbol++)
        value /= 1000;
    value = (kind == UNIT_SHARE ? value * 100 : value) + 0.0; // the sum turns -0 into 0
    const double magnitude = fabs(value);
    const char *unit = *symbol ? *symbol : "";
    const bool is_trimmed = digits == 0;
    short_text result;
    if (magnitude != 0 && (magnitude < 1e-4 || magnitude >= (kind == UNIT_COUNT ? 1e15 : 1e7))) {
        snprintf(result.text, sizeof result.text, is_trimmed ? "%.3g%s" : "%.2e%s", value, unit);
    } else if (is_trimmed && magnitude < 1000) {
        snprintf(result.text, sizeof result.text, "%.5g%s", value, unit);
    } else {
        const bool is_integer = magnitude == 0 || (kind == UNIT_COUNT && value == floor(value));
        const int decimals = is_integer ? 0 : (int)fmax(0, digits - 1 - floor(log10(magnitude * 1.0005)));
        snprintf(result.text, sizeof result.text, "%.*f%s", is_trimmed ? 0 : decimals, value, unit);
    }
    return result;
}

short_text format_value(double value, unit_kind kind) {
    return format_number(value, kind, kind == UNIT_NUMBER && fabs(value) >= 1 ? 4 : 3);
}

short_text format_tick(double value, unit_kind kind) { return format_number(value, kind, 0); }

short_text format_spread(double value, double spread, unit_kind kind) {
    short_text result = format_value(value, kind);
    const size_t length = strlen(result.text);
    if (isfinite(value) && isfinite(spread))
        snprintf(result.text + length, sizeof result.text - length, " ± %.30s",
                 format_number(spread, kind, 2).text);
    return result;
}

static const char *replace_null_with_empty(const char *text) { return text ? text : ""; }

const char *format_cell(const report_table *table, size_t row, size_t column) {
    const report_cell *cell = &table_get_row(table, row)[column];
    if (!cell->is_number)
        return cell->text ? cell->text : "–";
    const short_text number = format_spread(cell->value, cell->spread, table->columns[column].unit);
    return replace_null_with_empty(arena_format(&table->page->memory, "%s", number.text));
}

const char *format_column_title(const report_table *table, size_t column) {
    const char *title = table->columns[column].title, *unit = table->columns[column].unit_name;
    if (!unit || strcmp(title, unit) == 0)
        return title;
    return replace_null_with_empty(arena_format(&table->page->memory, "%s (%s)", title, unit));
}

text_line take_line(const char **text, size_t columns) {
    text_line line = {.text = *text}, last_break = {};
    while (line.text[line.length] && line.text[line.length] != '\n') {
        utf8proc_int32_t code_point = 0;
        const utf8proc_ssize_t byte_count =
            utf8proc_iterate((const uint8_t *)line.text + line.length, -1, &code_point);
        const size_t width = code_point == '\t' ? 1 : (size_t)utf8proc_charwidth(code_point);
        if (code_point == ' ' && line.length)
            last_break = line;
        if (line.length && line.columns + width > columns) {
            line = last_break.length ? last_break : line;
            break;
        }
        line.length += byte_count > 0 ? (size_t)byte_count : 1;
        line.columns += width;
        if (code_point == ':' || code_point == ',' || code_point == '/') // as in a model's name
            last_break = line;
    }
    *text += line.length;
    *text += **text == ' ' || **text == '\n';
    return line;
}

size_t measure_text_width(const char *text) {
    size_t max_width = 0;
    while (*text)
        max_width = max_size(max_width, take_line(&text, SIZE_MAX).columns);
    return max_width;
}

void write_escaped_markup(FILE *out, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (strchr("<>&\"'", text[i]))
            fprintf(out, "&#%d;", text[i]);
        else if (i >= 2 && memcmp(text + i - 2, "\xef\xbf", 2) == 0 && (uint8_t)text[i] >= 0xbe)
            fputc(0xbd, out); // XML forbids U+FFFE and U+FFFF, so they become U+FFFD
        else
            fputc(text[i], out);
    }
}

void write_element(FILE *out, const char *before, const char *text, const char *after) {
    fputs(before, out);
    write_escaped_markup(out, text, strlen(text));
    fputs(after, out);
}
