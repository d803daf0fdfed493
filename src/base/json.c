#include "base/json.h"

#include <errno.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"

// The length of the non-finite literal that `text` starts with, or 0.
static size_t match_non_finite_literal(const char *text, size_t length) {
    const char *literal = *text == 'N' ? "NaN" : *text == 'I' ? "Infinity" : *text == '-' ? "-Infinity" : "";
    return *literal && length >= strlen(literal) && memcmp(text, literal, strlen(literal)) == 0
               ? strlen(literal)
               : 0;
}

// The UTF-16 code unit of the \uXXXX escape that `text` starts with, or -1.
static long parse_unicode_escape(const char *text, size_t length) {
    char digits[5] = {};
    if (length < 6 || memcmp(text, "\\u", 2) != 0)
        return -1;
    memcpy(digits, text + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtol(digits, nullptr, 16) : -1;
}

// Appends the escape that `text` starts with to `*output`, in a form that cJSON reads. Returns its length.
static size_t copy_escape(const char *text, size_t length, char **output) {
    const long unit = parse_unicode_escape(text, length);
    const bool is_pair =
        unit >> 10 == 0xd800 >> 10 && parse_unicode_escape(text + 6, length - 6) >> 10 == 0xdc00 >> 10;
    const size_t escape_length = is_pair ? 12 : unit >= 0 ? 6 : min_size(2, length);
    if (unit == 0)
        *(*output)++ = JSON_NUL_BYTE;
    else if (!is_pair && unit >= 0xd800 && unit <= 0xdfff)
        *output = stpcpy(*output, "\\ufffd");
    else
        *output = (char *)memcpy(*output, text, escape_length) + escape_length;
    return escape_length;
}

// Checks the limits, and rewrites `text` for cJSON into `output`, which is zeroed and a third longer.
static pn_status preprocess_text(const char *name, const char *text, size_t length, char *output,
                                 size_t *value_count, pn_error *error) {
    bool is_in_string = false;
    int depth = 0;
    for (size_t i = 0; i < length;) {
        const char c = text[i];
        if (!is_in_string) {
            depth += (c == '[' || c == '{') - (c == ']' || c == '}');
            *value_count += c == ',' || c == '[' || c == '{';
            if (depth > JSON_MAX_DEPTH)
                return FAIL(error, PN_BAD_FILE, "%s: JSON nested over the limit of %d deep", name,
                            JSON_MAX_DEPTH);
            if (*value_count > JSON_MAX_VALUES)
                return FAIL(error, PN_BAD_FILE, "%s: JSON over the limit of %d values", name,
                            JSON_MAX_VALUES);
            const size_t literal_length = match_non_finite_literal(text + i, length - i);
            if (literal_length) {
                output = stpcpy(output, "null");
                i += literal_length;
                continue;
            }
        }
        is_in_string ^= c == '"';
        if (c == '\\')
            i += copy_escape(text + i, length - i, &output);
        else
            *output++ = text[i++];
    }
    return PN_OK;
}

// Merges the members of `object` that have equal keys. `table` is scratch for two pointers per member.
static void merge_duplicate_keys(cJSON *object, cJSON **table) {
    const size_t slot_count = 2 * (size_t)cJSON_GetArraySize(object);
    memset(table, 0, slot_count * sizeof(cJSON *));
    for (cJSON *member = object->child, *next; member; member = next) {
        next = member->next;
        uint64_t hash = (uintptr_t)table; // an unpredictable seed, so that a file cannot force collisions
        for (const char *c = member->string; *c; c++)
            hash = get_random_bits(hash, (uint8_t)*c);
        size_t slot = hash % slot_count;
        while (table[slot] && strcmp(table[slot]->string, member->string) != 0)
            slot = (slot + 1) % slot_count;
        if (table[slot])
            cJSON_ReplaceItemViaPointer(object, table[slot], cJSON_DetachItemViaPointer(object, member));
        table[slot] = member;
    }
}

static void merge_nested_duplicate_keys(cJSON *value, cJSON **table) {
    if (cJSON_IsObject(value))
        merge_duplicate_keys(value, table);
    for (cJSON *child = value->child; child; child = child->next)
        merge_nested_duplicate_keys(child, table);
}

static pn_status parse_object(const char *name, const char *text, size_t value_count, cJSON **object,
                              pn_error *error) {
    const char *end = text;
    errno = 0; // cJSON has no other way to distinguish a failed allocation from a syntax error
    cJSON *root = cJSON_ParseWithOpts(text, &end, true);
    if (!root && errno == ENOMEM)
        return OUT_OF_MEMORY(error);
    if (!root) {
        size_t line_number = 1;
        for (const char *c = text; (c = strchr(c, '\n')) && c < end; c++)
            line_number++;
        return FAIL(error, PN_BAD_FILE, "%s: not valid JSON at line %zu; fix it or download it again", name,
                    line_number);
    }
    cJSON **table = malloc((2 * value_count + 1) * sizeof(cJSON *));
    const pn_status status = !cJSON_IsObject(root)
                                 ? FAIL(error, PN_BAD_FILE, "%s: expected a JSON object", name)
                             : !table ? OUT_OF_MEMORY(error)
                                      : PN_OK;
    if (status == PN_OK)
        merge_nested_duplicate_keys(*object = root, table);
    else
        cJSON_Delete(root);
    free(table);
    return status;
}

pn_status json_parse(const char *name, const char *text, size_t length, cJSON **object, pn_error *error) {
    *object = nullptr;
    if (length > JSON_MAX_BYTES)
        return FAIL(error, PN_BAD_FILE, "%s: %zu bytes of JSON, over the limit of %d", name, length,
                    JSON_MAX_BYTES);
    char *copy = calloc(length + length / 3 + 1, 1);
    if (!copy)
        return OUT_OF_MEMORY(error);
    size_t value_count = 0;
    pn_status status = preprocess_text(name, text, length, copy, &value_count, error);
    if (status == PN_OK)
        status = parse_object(name, copy, value_count, object, error);
    free(copy);
    return status;
}

pn_status json_load(const char *path, cJSON **object, pn_error *error) {
    *object = nullptr;
    mapped_file file;
    TRY(file_map(path, &file, error));
    const pn_status status = json_parse(path, file.data, file.size, object, error);
    file_unmap(&file);
    return status;
}

const cJSON *json_get(const cJSON *object, const char *key) {
    const cJSON *value = cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, key) : nullptr;
    return cJSON_IsNull(value) ? nullptr : value;
}

bool json_is_count(const cJSON *value, double max) {
    return cJSON_IsNumber(value) && value->valuedouble >= 0 && value->valuedouble <= max &&
           value->valuedouble == floor(value->valuedouble);
}

void json_fail(json_reader *reader, pn_status status, const char *format, ...) {
    if (reader->status != PN_OK)
        return;
    char cause[sizeof reader->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    reader->status = FAIL(reader->error, status, "%s: %s", reader->path, cause);
}

static bool check_value_type(json_reader *reader, const cJSON *value, bool has_expected_type,
                             const char *expected) {
    if (value && !has_expected_type)
        json_fail(reader, PN_BAD_FILE, "%s must be %s", value->string, expected);
    return value && has_expected_type;
}

int json_read_count(json_reader *reader, const char *key, int default_value) {
    const cJSON *value = json_get(reader->object, key);
    const bool is_count = json_is_count(value, INT_MAX);
    return check_value_type(reader, value, is_count, "a whole number from 0 to 2147483647") ? value->valueint
                                                                                            : default_value;
}

double json_read_number(json_reader *reader, const char *key, double default_value) {
    const cJSON *value = json_get(reader->object, key);
    const bool is_finite = cJSON_IsNumber(value) && fabs(value->valuedouble) <= FLT_MAX;
    return check_value_type(reader, value, is_finite, "a finite number") ? value->valuedouble : default_value;
}

bool json_read_bool(json_reader *reader, const char *key, bool default_value) {
    const cJSON *value = json_get(reader->object, key);
    return check_value_type(reader, value, cJSON_IsBool(value), "true or false") ? cJSON_IsTrue(value)
                                                                                 : default_value;
}

const char *json_read_string(json_reader *reader, const char *key, const char *default_value) {
    const cJSON *value = json_get(reader->object, key);
    return check_value_type(reader, value, cJSON_IsString(value), "a string") ? value->valuestring
                                                                              : default_value;
}
