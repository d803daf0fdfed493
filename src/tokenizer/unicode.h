// UTF-8 handling and character classes.
#pragma once

#include <utf8proc.h>

#include "tokenizer/buffer.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

static inline bool is_continuation_byte(char byte) { return ((uint8_t)byte & 0xC0) == 0x80; }

// Reads the character at `*offset` and advances past it. An invalid byte reads as U+FFFD.
static inline int32_t utf8_read_next(span text, size_t *offset) {
    const uint8_t *bytes = (const uint8_t *)text.data + *offset;
    int32_t character = bytes[0];
    const utf8proc_ssize_t size =
        character < 0x80 ? 1 : utf8proc_iterate(bytes, (utf8proc_ssize_t)(text.length - *offset), &character);
    *offset += size > 0 ? (size_t)size : 1;
    return size > 0 ? character : 0xFFFD;
}

static inline size_t utf8_find_character_end(span text, size_t offset) {
    utf8_read_next(text, &offset);
    return offset;
}

// Reads the character that ends at `*offset`, and moves `*offset` to its start.
int32_t utf8_read_previous(span text, size_t *offset);
void utf8_append_character(buffer *text, int32_t character);

// The length of the longest valid UTF-8 prefix of `text`.
size_t utf8_get_valid_length(span text);

// Appends `bytes`, replacing each invalid sequence with U+FFFD. Returns the number of bytes consumed, which
// excludes an incomplete trailing character unless `is_final`.
size_t utf8_repair(span bytes, bool is_final, buffer *text);

bool is_space(int32_t character);
bool is_letter(int32_t character);
bool is_number(int32_t character);
bool is_mark(int32_t character);
bool is_punctuation(int32_t character); // includes all ASCII symbols
bool is_word_character(int32_t character);

// The end of the whitespace that starts at `offset`, and the start of the whitespace that ends there.
size_t skip_spaces(span text, size_t offset);
size_t skip_spaces_backward(span text, size_t offset);
