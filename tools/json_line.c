#include "json_line.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

// Each skip_ function advances `cursor` past one production, or stops at the syntax error and returns false.
typedef struct {
    const char *cursor;
    const char *const *keys;
    json_span *values;
    bool is_too_deep;
} json_scanner;

static bool skip_literal(json_scanner *scanner, const char *literal) {
    const bool is_match = strncmp(scanner->cursor, literal, strlen(literal)) == 0;
    scanner->cursor += is_match ? strlen(literal) : 0;
    return is_match;
}

static void skip_whitespace(json_scanner *scanner) { scanner->cursor += strspn(scanner->cursor, " \t\r"); }

static bool skip_punctuation(json_scanner *scanner, const char *punctuation) {
    skip_whitespace(scanner);
    return skip_literal(scanner, punctuation);
}

static bool skip_digits(json_scanner *scanner) {
    const size_t digit_count = strspn(scanner->cursor, "0123456789");
    scanner->cursor += digit_count;
    return digit_count > 0;
}

// Python writes NaN and Infinity as literals.
static bool skip_number(json_scanner *scanner) {
    if (skip_literal(scanner, "NaN") || skip_literal(scanner, "Infinity") ||
        skip_literal(scanner, "-Infinity"))
        return true;
    skip_literal(scanner, "-");
    if ((!skip_literal(scanner, "0") && !skip_digits(scanner)) ||
        (skip_literal(scanner, ".") && !skip_digits(scanner)))
        return false;
    if (!skip_literal(scanner, "e") && !skip_literal(scanner, "E"))
        return true;
    scanner->cursor += *scanner->cursor == '+' || *scanner->cursor == '-';
    return skip_digits(scanner);
}

static bool skip_string(json_scanner *scanner) {
    if (!skip_literal(scanner, "\""))
        return false;
    for (; (unsigned char)*scanner->cursor >= ' ' && *scanner->cursor != '"'; scanner->cursor++) {
        if (*scanner->cursor != '\\')
            continue;
        scanner->cursor++;
        if (!*scanner->cursor || !strchr("\"\\/bfnrtu", *scanner->cursor))
            return false;
        for (int digit_count = *scanner->cursor == 'u' ? 4 : 0; digit_count > 0; digit_count--)
            if (!isxdigit((unsigned char)*++scanner->cursor))
                return false;
    }
    return skip_literal(scanner, "\"");
}

static int32_t parse_code_unit(const char *escape) {
    return (int32_t)strtol((const char[]){escape[2], escape[3], escape[4], escape[5], '\0'}, nullptr, 16);
}

// Decodes the valid escape sequence at `*cursor`, or a surrogate pair of them, and advances past it.
static int32_t decode_escape(const char **cursor) {
    static const char letters[] = "\"\\/bfnrt", characters[] = "\"\\/\b\f\n\r\t";
    const char *escape = *cursor;
    *cursor += escape[1] == 'u' ? 6 : 2;
    if (escape[1] != 'u')
        return characters[strchr(letters, escape[1]) - letters];
    const int32_t high = parse_code_unit(escape);
    if (high < 0xd800 || high > 0xdfff)
        return high;
    const int32_t low = strncmp(*cursor, "\\u", 2) == 0 ? parse_code_unit(*cursor) : 0;
    if (high > 0xdbff || low < 0xdc00 || low > 0xdfff)
        return 0xfffd;
    *cursor += 6;
    return 0x10000 + (high - 0xd800) * 0x400 + (low - 0xdc00);
}

// `cursor` follows the opening quote of a valid string.
static bool is_same_key(const char *cursor, const char *key) {
    for (; *key && *cursor != '"'; key++) {
        const int32_t character = *cursor == '\\' ? decode_escape(&cursor) : (uint8_t)*cursor++;
        if (character != (uint8_t)*key)
            return false;
    }
    return !*key && *cursor == '"';
}

static bool skip_value(json_scanner *scanner, int depth);

static bool skip_member(json_scanner *scanner, int depth) {
    skip_whitespace(scanner);
    const char *key = scanner->cursor + 1;
    if (!skip_string(scanner))
        return false;
    if (!skip_punctuation(scanner, ":"))
        return false;
    skip_whitespace(scanner);
    const char *value = scanner->cursor;
    if (!skip_value(scanner, depth))
        return false;
    for (size_t k = 0; depth == 1 && scanner->keys[k]; k++)
        if (is_same_key(key, scanner->keys[k]))
            scanner->values[k] = (json_span){value, (size_t)(scanner->cursor - value)};
    return true;
}

static bool skip_value(json_scanner *scanner, int depth) {
    const bool is_object = skip_punctuation(scanner, "{");
    if (!is_object && !skip_literal(scanner, "[")) {
        if (*scanner->cursor == '"')
            return skip_string(scanner);
        return skip_literal(scanner, "true") || skip_literal(scanner, "false") ||
               skip_literal(scanner, "null") || skip_number(scanner);
    }
    const char *closing_bracket = is_object ? "}" : "]";
    if (skip_punctuation(scanner, closing_bracket))
        return true;
    scanner->is_too_deep = depth == JSON_LINE_MAX_DEPTH;
    do {
        if (scanner->is_too_deep ||
            !(is_object ? skip_member(scanner, depth + 1) : skip_value(scanner, depth + 1)))
            return false;
    } while (skip_punctuation(scanner, ","));
    return skip_literal(scanner, closing_bracket);
}

pn_status json_line_find_members(json_span line, const char *const *keys, json_span *values,
                                 pn_error *error) {
    for (size_t k = 0; keys[k]; k++)
        values[k] = (json_span){};
    json_scanner scanner = {.cursor = line.text, .keys = keys, .values = values};
    skip_whitespace(&scanner);
    const bool is_valid = *scanner.cursor == '{' && skip_value(&scanner, 0);
    if (is_valid)
        skip_whitespace(&scanner);
    if (is_valid && scanner.cursor == line.text + line.length)
        return PN_OK;
    if (scanner.is_too_deep)
        return FAIL(error, PN_BAD_INPUT, "the JSON nesting depth exceeds %d", JSON_LINE_MAX_DEPTH);
    return FAIL(error, PN_BAD_INPUT,
                "invalid JSON at byte %td; each line must be one JSON object with \"%s\"",
                scanner.cursor - line.text + 1, keys[0]);
}

pn_status json_line_decode_string(json_span value, const char *key, arena *memory, const char **text,
                                  size_t *length, pn_error *error) {
    if (value.text[0] != '"')
        return FAIL(error, PN_BAD_INPUT, "\"%s\" must be a string", key);
    char *copy = arena_alloc(memory, value.length, 1);
    if (!copy)
        return OUT_OF_MEMORY(error);
    char *end = copy;
    for (const char *cursor = value.text + 1; *cursor != '"';)
        if (*cursor == '\\')
            end += utf8proc_encode_char(decode_escape(&cursor), (uint8_t *)end);
        else
            *end++ = *cursor++;
    *text = copy;
    *length = (size_t)(end - copy);
    return PN_OK;
}

bool json_line_get_next_element(json_span array, json_span *element) {
    json_scanner scanner = {.cursor = element->text ? element->text + element->length : array.text + 1};
    if (skip_punctuation(&scanner, "]"))
        return false;
    skip_literal(&scanner, ",");
    skip_whitespace(&scanner);
    element->text = scanner.cursor;
    skip_value(&scanner, 2);
    element->length = (size_t)(scanner.cursor - element->text);
    return true;
}
