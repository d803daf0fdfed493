// Unicode normalization forms. utf8proc_map is not used: it is quadratic in a run of combining marks.
#include "tokenizer/normalizer.h"
#include "tokenizer/unicode.h"

enum { MAX_DECOMPOSITION = 18, COMBINING_CLASS_COUNT = 256 };

static int get_combining_class(int32_t character) {
    return utf8proc_get_property(character)->combining_class;
}

// A stable counting sort by combining class.
static void sort_marks(int32_t *marks, size_t count, buffer *scratch) {
    int32_t *sorted = buffer_extend(buffer_clear(scratch), count * sizeof *marks);
    if (!sorted)
        return;
    size_t start_offsets[COMBINING_CLASS_COUNT + 1] = {};
    for (size_t i = 0; i < count; i++)
        start_offsets[get_combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < COMBINING_CLASS_COUNT; i++)
        start_offsets[i] += start_offsets[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[start_offsets[get_combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *marks);
}

// NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange): utf8proc_option_t is a set of flags
static void normalize_run(const normalizer_step *step, span text, buffer *out, workspace *work) {
    const utf8proc_option_t options = UTF8PROC_DECOMPOSE | (step->uses_compatibility ? UTF8PROC_COMPAT : 0);
    buffer *decomposed = buffer_clear(&work->scratch[0]);
    for (size_t offset = 0; offset < text.length;) {
        int32_t parts[MAX_DECOMPOSITION];
        const utf8proc_ssize_t count = utf8proc_decompose_char(utf8_read_next(text, &offset), parts,
                                                               MAX_DECOMPOSITION, options, nullptr);
        buffer_append(decomposed, (span){(const char *)parts, (size_t)count * sizeof *parts});
    }
    int32_t *characters = decomposed->data;
    size_t count = decomposed->length / sizeof *characters;
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && get_combining_class(characters[end]))
            end++;
        if (end - start > 1)
            sort_marks(characters + start, end - start, &work->scratch[1]);
    }
    if (step->composes)
        count = (size_t)utf8proc_normalize_utf32(characters, (utf8proc_ssize_t)count,
                                                 UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    for (size_t i = 0; i < count; i++)
        utf8_append_character(out, characters[i]);
}
// NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)

// ASCII is in every normal form, except that its last character may compose with what follows.
void apply_normal_form(const normalizer_step *step, span text, buffer *out, workspace *work) {
    const span vowel =
        span_from_string("\u11A7"); // starts a run, or utf8proc would fold it into a Hangul syllable
    for (size_t consumed_end = 0, end = 0; consumed_end < text.length; consumed_end = end) {
        while (end < text.length && (uint8_t)text.data[end] < 0x80)
            end++;
        const size_t start = end > consumed_end ? end - 1 : end;
        while (end < text.length && (uint8_t)text.data[end] >= 0x80 &&
               (end == start || !span_starts_with(span_slice_from(text, end), vowel)))
            end++;
        buffer_append(out, span_slice(text, consumed_end, start));
        normalize_run(step, span_slice(text, start, end), out, work);
    }
}
