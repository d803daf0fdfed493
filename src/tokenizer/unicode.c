#include "tokenizer/unicode.h"

int32_t utf8_read_previous(span text, size_t *offset) {
    do
        --*offset;
    while (*offset > 0 && is_continuation_byte(text.data[*offset]));
    size_t start = *offset;
    return utf8_read_next(text, &start);
}

void utf8_append_character(buffer *text, int32_t character) {
    uint8_t *destination = buffer_extend(text, 4);
    if (destination)
        text->length -= 4 - (size_t)utf8proc_encode_char(character, destination);
}

// The length of the valid part of the first UTF-8 sequence. `expected_length` is its length if complete.
static size_t measure_sequence(span text, size_t *expected_length) {
    const uint8_t *bytes = (const uint8_t *)text.data, lead = bytes[0];
    *expected_length = 1U + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
    if (lead < 0xC2 || lead > 0xF4)
        return lead < 0x80;
    // The second byte rules out overlong forms, surrogates and values past U+10FFFF.
    if (text.length < 2 || (lead == 0xE0 && bytes[1] < 0xA0) || (lead == 0xED && bytes[1] > 0x9F) ||
        (lead == 0xF0 && bytes[1] < 0x90) || (lead == 0xF4 && bytes[1] > 0x8F))
        return 1;
    size_t size = 1;
    while (size < min_size(*expected_length, text.length) && is_continuation_byte(text.data[size]))
        size++;
    return size;
}

size_t utf8_get_valid_length(span text) {
    size_t offset = 0;
    for (size_t expected_length = 1; offset < text.length; offset += expected_length, expected_length = 1)
        if ((uint8_t)text.data[offset] >= 0x80 &&
            measure_sequence(span_slice_from(text, offset), &expected_length) != expected_length)
            break;
    return offset;
}

size_t utf8_repair(span bytes, bool is_final, buffer *text) {
    for (size_t offset = 0, expected_length = 0;;) {
        const size_t end = offset + utf8_get_valid_length(span_slice_from(bytes, offset));
        buffer_append(text, span_slice(bytes, offset, end));
        const size_t size =
            end < bytes.length ? measure_sequence(span_slice_from(bytes, end), &expected_length) : 0;
        if (end == bytes.length || (end + size == bytes.length && !is_final))
            return end;
        buffer_append(text, span_from_string(REPLACEMENT_CHARACTER));
        offset = end + max_size(size, 1);
    }
}

static bool is_in_range(int32_t value, int32_t first, int32_t last) {
    return value >= first && value <= last;
}

static bool is_in_categories(int32_t character, utf8proc_category_t first, utf8proc_category_t last) {
    const utf8proc_category_t category = utf8proc_category(character);
    return category >= first && category <= last;
}

bool is_space(int32_t character) {
    if (character <= 0x85)
        return character == ' ' || is_in_range(character, '\t', '\r') || character == 0x85;
    return is_in_categories(character, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_letter(int32_t character) {
    if (character < 0x80)
        return is_in_range(character | 0x20, 'a', 'z');
    return is_in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_number(int32_t character) {
    if (character < 0x80)
        return is_in_range(character, '0', '9');
    return is_in_categories(character, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_mark(int32_t character) {
    return is_in_categories(character, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

bool is_punctuation(int32_t character) {
    if (character < 0x80)
        return is_in_range(character, '!', '~') && !is_letter(character) && !is_number(character);
    return is_in_categories(character, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
}

bool is_word_character(int32_t character) {
    return is_in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(character) == UTF8PROC_CATEGORY_PC || is_in_range(character, 0x200C, 0x200D);
}

size_t skip_spaces(span text, size_t offset) {
    for (size_t next = offset; next < text.length && is_space(utf8_read_next(text, &next));)
        offset = next;
    return offset;
}

size_t skip_spaces_backward(span text, size_t offset) {
    for (size_t next = offset; next > 0 && is_space(utf8_read_previous(text, &next));)
        offset = next;
    return offset;
}
