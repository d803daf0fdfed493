#include "tokenizer/pre_tokenizer.h"

#include "tokenizer/byte_level.h"
#include "tokenizer/unicode.h"

static void add_step(json_reader *reader, pre_tokenizer *stages, pre_tokenizer_step step) {
    stages->steps[stage_allocate_index(reader, &stages->count)] = step;
}

static void add_split_step(json_reader *reader, pre_tokenizer *stages, pattern search,
                           split_behavior behavior) {
    add_step(reader, stages,
             (pre_tokenizer_step){.kind = PRE_TOKENIZER_SPLIT, .search = search, .behavior = behavior});
}

static split_behavior read_behavior(json_reader *reader) {
    static const char *const names[] = {"Isolated",       "Removed",    "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", nullptr};
    return (split_behavior)stage_read_enum(reader, "behavior", names, ISOLATED);
}

prepend_scheme prepend_scheme_read(json_reader *reader) {
    static const char *const names[] = {"always", "first", "never", nullptr};
    const prepend_scheme legacy_scheme =
        json_read_bool(reader, "add_prefix_space", true) ? PREPEND_ALWAYS : PREPEND_NEVER;
    return (prepend_scheme)stage_read_enum(reader, "prepend_scheme", names, (int)legacy_scheme);
}

static bool read_step(json_reader *reader, const char *type, void *target) {
    pre_tokenizer *stages = target;
    if (strcmp(type, "ByteLevel") == 0) {
        if (json_read_bool(reader, "add_prefix_space", true))
            add_step(
                reader, stages,
                (pre_tokenizer_step){.kind = PRE_TOKENIZER_METASPACE, .replacement = span_from_string(" ")});
        if (json_read_bool(reader, "use_regex", true))
            add_split_step(reader, stages, (pattern){.scanner = byte_level_find_word_end}, ISOLATED);
        add_step(reader, stages, (pre_tokenizer_step){.kind = PRE_TOKENIZER_BYTE_LEVEL});
    } else if (strcmp(type, "Metaspace") == 0) {
        const span replacement = stage_read_text(reader, &stages->memory.strings, "replacement", nullptr);
        if (!replacement.length || utf8_get_valid_length(replacement) < replacement.length ||
            utf8_find_character_end(replacement, 0) < replacement.length)
            json_fail(reader, PN_BAD_FILE, "Metaspace's replacement must be one character");
        add_step(reader, stages,
                 (pre_tokenizer_step){.kind = PRE_TOKENIZER_METASPACE,
                                      .replacement = replacement,
                                      .prepend = prepend_scheme_read(reader)});
        if (json_read_bool(reader, "split", true))
            add_split_step(reader, stages, (pattern){.literal = replacement}, MERGED_WITH_NEXT);
    } else if (strcmp(type, "Split") == 0) {
        add_split_step(reader, stages, pattern_read(reader, &stages->memory), read_behavior(reader));
        stages->steps[stages->count - 1].invert = json_read_bool(reader, "invert", false);
    } else if (strcmp(type, "Digits") == 0) {
        add_split_step(reader, stages, (pattern){.predicate = is_number},
                       json_read_bool(reader, "individual_digits", false) ? ISOLATED : CONTIGUOUS);
    } else if (strcmp(type, "Punctuation") == 0) {
        add_split_step(reader, stages, (pattern){.predicate = is_punctuation}, read_behavior(reader));
    } else if (strcmp(type, "WhitespaceSplit") == 0) {
        add_split_step(reader, stages, (pattern){.predicate = is_space}, REMOVED);
    } else if (strcmp(type, "Whitespace") == 0) {
        add_split_step(reader, stages, (pattern){.predicate = is_space}, REMOVED);
        add_split_step(reader, stages, (pattern){.predicate = is_word_character}, CONTIGUOUS);
    } else if (strcmp(type, "BertPreTokenizer") == 0) {
        add_split_step(reader, stages, (pattern){.predicate = is_space}, REMOVED);
        add_split_step(reader, stages, (pattern){.predicate = is_punctuation}, ISOLATED);
    } else {
        return false;
    }
    return true;
}

void pre_tokenizer_read(pre_tokenizer *stages, json_reader *reader) {
    stage_read_sequence(reader, "pre_tokenizer", "pretokenizers", read_step, stages);
    stages->word_step_count = stages->count;
    for (size_t i = stages->count; i > 0; i--)
        if (stages->steps[i - 1].search.scanner || stages->steps[i - 1].search.predicate == is_space)
            stages->word_step_count = i;
}

// A text is a sequence of matching and non-matching segments. The behavior merges adjacent ones into pieces.
typedef struct {
    size_t start, end;
    bool is_match; // of its last segment
} piece;

static bool should_merge(split_behavior behavior, bool left_is_match, bool right_is_match) {
    if (left_is_match == right_is_match)
        return behavior == CONTIGUOUS;
    return behavior == (left_is_match ? MERGED_WITH_NEXT : MERGED_WITH_PREVIOUS);
}

static inline void emit_piece(const pre_tokenizer_args *args, size_t index, span text, bool is_first,
                              piece completed) {
    if (!completed.is_match || args->stages->steps[index].behavior != REMOVED)
        pre_tokenizer_apply(args, index + 1, span_slice(text, completed.start, completed.end),
                            is_first && completed.start == 0);
}

static inline piece add_segment(const pre_tokenizer_args *args, size_t index, span text, bool is_first,
                                piece current, size_t end, bool is_match) {
    const pre_tokenizer_step *step = &args->stages->steps[index];
    is_match ^= step->invert;
    if (should_merge(step->behavior, current.is_match, is_match))
        return (piece){current.start, end, is_match};
    emit_piece(args, index, text, is_first, current);
    return (piece){current.end, end, is_match};
}

static void split_text(const pre_tokenizer_args *args, size_t index, span text, bool is_first) {
    piece current = {};
    for (match next = {}; pattern_find_next(&args->stages->steps[index].search, text, &next, args->work);) {
        if (next.start > current.end)
            current = add_segment(args, index, text, is_first, current, next.start, false);
        current = add_segment(args, index, text, is_first, current, next.end, true);
    }
    if (current.end < text.length)
        current = add_segment(args, index, text, is_first, current, text.length, false);
    emit_piece(args, index, text, is_first, current);
}

static void replace_spaces(const pre_tokenizer_step *step, span text, bool is_first, buffer *out) {
    const bool should_prepend =
        step->prepend == PREPEND_ALWAYS || (step->prepend == PREPEND_FIRST && is_first);
    if (should_prepend && text.data[0] != ' ' && !span_starts_with(text, step->replacement))
        buffer_append(out, step->replacement);
    pattern_replace_literal(span_from_string(" "), text, step->replacement, out);
}

void pre_tokenizer_apply(const pre_tokenizer_args *args, size_t index, span text, bool is_first) {
    if (!text.length)
        return;
    if (index == args->end_index) {
        args->on_piece(args->user_data, text, is_first);
        return;
    }
    const pre_tokenizer_step *step = &args->stages->steps[index];
    buffer *out = buffer_clear(&args->work->stage_outputs[index]);
    if (step->kind == PRE_TOKENIZER_SPLIT)
        split_text(args, index, text, is_first);
    else if (step->kind == PRE_TOKENIZER_METASPACE)
        replace_spaces(step, text, is_first, out);
    else
        byte_level_encode(text, out);
    pre_tokenizer_apply(args, index + 1, buffer_get_span(out), is_first);
}
