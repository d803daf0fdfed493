#include "tokenizer/byte_level.h"

#include "tokenizer/unicode.h"

typedef enum { LETTER, NUMBER, SPACE, OTHER } character_class;

static inline character_class read_character_class(span text, size_t *offset) {
    const int32_t character = utf8_read_next(text, offset);
    if ((character >= 'a' && character <= 'z') || is_letter(character))
        return LETTER;
    if (is_space(character))
        return SPACE;
    return is_number(character) ? NUMBER : OTHER;
}

size_t byte_level_find_word_end(span text, size_t start) {
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; text.data[start] == '\'' && i < COUNT(contractions); i++)
        if (span_starts_with(span_slice_from(text, start), span_from_string(contractions[i])))
            return start + strlen(contractions[i]);

    // A leading space belongs to the run of characters that follows it.
    size_t end = start + (text.data[start] == ' ' && start + 1 < text.length);
    size_t last = end;
    const character_class run = read_character_class(text, &end);
    for (size_t next = end; next < text.length && read_character_class(text, &next) == run; end = next)
        last = end;
    // The last character of a whitespace run belongs to the next word.
    return run == SPACE && end < text.length && last > start ? last : end;
}

// Printable Latin-1 maps to itself. The other bytes (0-32, 127-160 and 173) map to U+0100 and above.
static int32_t convert_byte_to_character(uint8_t byte) {
    if (byte <= 32)
        return 256 + byte;
    if (byte >= 127 && byte <= 160)
        return 289 + (byte - 127);
    return byte == 173 ? 323 : byte;
}

static int32_t convert_character_to_byte(int32_t character) {
    int32_t byte = character == 323 ? 173 : character;
    if (character >= 256 && character < 323)
        byte = character < 289 ? character - 256 : 127 + (character - 289);
    return convert_byte_to_character((uint8_t)byte) == character ? byte : -1;
}

void byte_level_encode(span bytes, buffer *out) {
    uint8_t *destination = buffer_extend(out, 2 * bytes.length);
    if (!destination)
        return;
    for (size_t i = 0; i < bytes.length; i++) {
        const int32_t character = convert_byte_to_character((uint8_t)bytes.data[i]);
        if (character < 0x80)
            *destination++ = (uint8_t)character;
        else
            destination += utf8proc_encode_char(character, destination);
    }
    out->length = (size_t)(destination - (uint8_t *)out->data);
}

void byte_level_decode(span token, buffer *out) {
    const size_t initial_length = out->length;
    for (size_t offset = 0; offset < token.length;) {
        const int32_t byte = convert_character_to_byte(utf8_read_next(token, &offset));
        if (byte < 0) {
            out->length = initial_length;
            buffer_append(out, token);
            return;
        }
        buffer_append(out, (span){&(char){(char)byte}, 1});
    }
}
