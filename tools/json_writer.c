#include "json_writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

// Prints `text` with every character escaped that a terminal interprets, or at which a reader may split
// lines. If `is_json`, the text is JSON already: its own escapes and quotes stay, and its line breaks are
// dropped.
static void print_escaped(FILE *file, const char *text, size_t length, bool is_json) {
    for (size_t i = 0; i < length;) {
        int32_t code_point = 0;
        const ssize_t size = utf8proc_iterate((const uint8_t *)text + i, (ssize_t)(length - i), &code_point);
        const size_t end = i + (size > 0 ? (size_t)size : 1);
        if (size <= 0)
            fputs("\\ufffd", file);
        else if (is_json && code_point < ' ')
            fputs(code_point == '\t' ? "\t" : "", file);
        else if (!is_json && (code_point == '"' || code_point == '\\' || code_point == '\n'))
            fprintf(file, "\\%c", code_point == '\n' ? 'n' : code_point);
        else if (code_point < ' ' || (code_point >= 0x7f && code_point < 0xa0) || code_point == 0x2028 ||
                 code_point == 0x2029)
            fprintf(file, "\\u%04x", (unsigned)code_point);
        else
            while (i < end)
                putc_unlocked(text[i++], file);
        i = end;
    }
}

static void print_string(FILE *file, const char *text, size_t length) {
    putc_unlocked('"', file);
    print_escaped(file, text, length, false);
    putc_unlocked('"', file);
}

void print_integer(FILE *file, int64_t value) {
    char digits[20];
    size_t digit_count = 0;
    for (int64_t quotient = value; quotient || !digit_count; quotient /= 10)
        digits[digit_count++] = (char)('0' + llabs(quotient % 10));
    if (value < 0)
        putc_unlocked('-', file);
    while (digit_count)
        putc_unlocked(digits[--digit_count], file);
}

// Prints the comma and the key that precede a value, and returns the stream.
static FILE *begin_value(json_writer *json, const char *key) {
    if (json->needs_comma && json->depth > 0)
        putc_unlocked(',', json->file);
    if (key) {
        print_string(json->file, key, strlen(key));
        putc_unlocked(':', json->file);
    }
    json->needs_comma = true;
    return json->file;
}

static void begin_container(json_writer *json, const char *key, char bracket) {
    putc_unlocked(bracket, begin_value(json, key));
    json->needs_comma = false;
    json->depth++;
}

static void end_container(json_writer *json, char bracket) {
    putc_unlocked(bracket, json->file);
    json->needs_comma = true;
    if (--json->depth == 0)
        putc_unlocked('\n', json->file);
}

void json_begin_object(json_writer *json, const char *key) { begin_container(json, key, '{'); }
void json_end_object(json_writer *json) { end_container(json, '}'); }
void json_begin_array(json_writer *json, const char *key) { begin_container(json, key, '['); }
void json_end_array(json_writer *json) { end_container(json, ']'); }

void json_put_bytes(json_writer *json, const char *key, const char *text, size_t length) {
    if (text)
        print_string(begin_value(json, key), text, length);
    else
        fputs("null", begin_value(json, key));
}

void json_put_string(json_writer *json, const char *key, const char *text) {
    json_put_bytes(json, key, text, text ? strlen(text) : 0);
}

void json_put_bool(json_writer *json, const char *key, bool value) {
    fputs(value ? "true" : "false", begin_value(json, key));
}

void json_put_int(json_writer *json, const char *key, int64_t value) {
    print_integer(begin_value(json, key), value);
}

void json_put_uint(json_writer *json, const char *key, uint64_t value) {
    fprintf(begin_value(json, key), "%" PRIu64, value);
}

void json_put_float(json_writer *json, const char *key, float value) {
    fprintf(begin_value(json, key), isfinite(value) ? "%.9g" : "null", (double)value);
}

void json_put_double(json_writer *json, const char *key, double value) {
    char text[32];
    snprintf(text, sizeof text, "%.15g", value);
    if (strtod(text, nullptr) != value)
        snprintf(text, sizeof text, "%.17g", value);
    fputs(isfinite(value) ? text : "null", begin_value(json, key));
}

void json_put_tokens(json_writer *json, const char *key, const int32_t *tokens, size_t count) {
    json_begin_array(json, key);
    for (size_t i = 0; i < count; i++)
        json_put_int(json, nullptr, tokens[i]);
    json_end_array(json);
}

void json_put_floats(json_writer *json, const char *key, const float *values, size_t count) {
    json_begin_array(json, key);
    for (size_t i = 0; i < count; i++)
        json_put_float(json, nullptr, values[i]);
    json_end_array(json);
}

void json_put_raw(json_writer *json, const char *key, const char *text, size_t length) {
    print_escaped(begin_value(json, key), text, length, true);
}
