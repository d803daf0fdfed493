// SentencePiece's character map: the size of a trie, the trie as a double array of 32-bit units, and the
// NUL-terminated replacements that its leaves point to.
#include "tokenizer/normalizer.h"
#include "tokenizer/unicode.h"

enum { UNIT_SIZE = 4, MAX_GRAPHEME_BYTES = 5 };

static uint32_t read_unit(const char *data) {
    uint32_t unit;
    memcpy(&unit, data, sizeof unit);
    return unit;
}

span precompiled_read_charsmap(json_reader *reader, arena *memory) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const char *base64 = json_read_string(reader, "precompiled_charsmap", "");
    const size_t count = strspn(base64, digits);
    char *map = arena_alloc(memory, count + 1, 1);
    if (!map) {
        json_fail(reader, PN_NO_MEMORY, "out of memory");
        return span_from_string("");
    }
    size_t size = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        bits = bits << 6 | (uint32_t)(strchr(digits, base64[i]) - digits);
        if (i % 4)
            map[size++] = (char)(bits >> (6 - 2 * (i % 4)));
    }
    if (strspn(base64 + count, "=") < strlen(base64 + count) || size < 2 * (size_t)UNIT_SIZE ||
        read_unit(map) > size - UNIT_SIZE)
        json_fail(reader, PN_BAD_FILE, "precompiled_charsmap is malformed; download the file again");
    return (span){map, size};
}

static uint32_t get_child_offset(uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); }

// The replacement for the shortest prefix of `key` that has one, or NULL.
static const char *find_replacement(span map, span key) {
    const size_t trie_size = read_unit(map.data), unit_count = trie_size / UNIT_SIZE;
    const span trie = span_slice_from(map, UNIT_SIZE), replacements = span_slice_from(trie, trie_size);
    size_t node = get_child_offset(read_unit(trie.data));
    for (size_t i = 0; i < key.length && key.data[i]; i++) {
        node ^= (uint8_t)key.data[i];
        const uint32_t unit = node < unit_count ? read_unit(trie.data + UNIT_SIZE * node) : 0;
        if ((unit & 0x800000FF) != (uint8_t)key.data[i])
            return nullptr;
        node ^= get_child_offset(unit);
        if (unit & 0x100 && node < unit_count) {
            const size_t leaf = read_unit(trie.data + UNIT_SIZE * node) & 0x7FFFFFFF;
            return replacements.data + min_size(leaf, replacements.length);
        }
    }
    return nullptr;
}

static size_t find_grapheme_end(span text, size_t offset) {
    int32_t state = 0, character = utf8_read_next(text, &offset);
    for (size_t end = offset; end < text.length; offset = end) {
        const int32_t next = utf8_read_next(text, &end);
        const bool is_ascii_pair = (character | next) < 0x80 && character != '\r';
        if (is_ascii_pair || utf8proc_grapheme_break_stateful(character, next, &state))
            break;
        character = next;
    }
    return offset;
}

// A short grapheme is looked up as a unit. If that fails, each of its characters is looked up.
void apply_precompiled(const normalizer_step *step, span text, buffer *out, workspace *) {
    size_t consumed_end = 0;
    for (size_t offset = 0, end = 0, boundary = 0; offset < text.length; offset = end) {
        const char *replacement = nullptr;
        if (offset == boundary) {
            end = boundary = find_grapheme_end(text, offset);
            if (end - offset <= MAX_GRAPHEME_BYTES)
                replacement = find_replacement(step->content, span_slice(text, offset, end));
        }
        if (!replacement) {
            end = utf8_find_character_end(text, offset);
            replacement = find_replacement(step->content, span_slice(text, offset, end));
        }
        if (replacement) {
            buffer_append(out, span_slice(text, consumed_end, offset));
            utf8_repair(span_from_string(replacement), true, out);
            consumed_end = end;
        }
    }
    buffer_append(out, span_slice_from(text, consumed_end));
}
