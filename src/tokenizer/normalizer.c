#include "tokenizer/normalizer.h"

#include "tokenizer/unicode.h"

static void replace_matches(const normalizer_step *step, span text, buffer *out, workspace *work) {
    pattern_replace(&step->search, text, step->content, out, work);
}

static void prepend_content(const normalizer_step *step, span text, buffer *out, workspace *) {
    buffer_append(out, step->content);
    buffer_append(out, text);
}

static void strip_leading_spaces(const normalizer_step *, span text, buffer *out, workspace *) {
    buffer_append(out, span_slice_from(text, skip_spaces(text, 0)));
}

static void strip_trailing_spaces(const normalizer_step *, span text, buffer *out, workspace *) {
    buffer_append(out, span_slice(text, 0, skip_spaces_backward(text, text.length)));
}

static void convert_to_lowercase(const normalizer_step *, span text, buffer *out, workspace *) {
    for (size_t offset = 0; offset < text.length;) {
        const int32_t character = utf8_read_next(text, &offset);
        utf8_append_character(out, utf8proc_tolower(character));
        if (character == 0x130) // U+0130 lowercases to i and a combining dot
            utf8_append_character(out, 0x307);
    }
}

static bool is_chinese(int32_t character) {
    static const int32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                        {0x20000, 0x2A6DF}, {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF},
                                        {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < COUNT(blocks) && character >= blocks[i][0]; i++)
        if (character <= blocks[i][1])
            return true;
    return false;
}

static void pad_chinese_characters(const normalizer_step *step, span text, buffer *out, workspace *work) {
    size_t consumed_end = 0;
    for (match next = {}; pattern_find_next(&step->search, text, &next, work); consumed_end = next.end) {
        buffer_append(out, span_slice(text, consumed_end, next.start));
        buffer_append(out, span_from_string(" "));
        buffer_append(out, span_slice(text, next.start, next.end));
        buffer_append(out, span_from_string(" "));
    }
    buffer_append(out, span_slice_from(text, consumed_end));
}

static bool is_control_character(int32_t character) {
    if (character < 0xA0)
        return character >= 0x7F ||
               (character < ' ' && character != '\t' && character != '\n' && character != '\r');
    const utf8proc_category_t category = utf8proc_category(character);
    return category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO || character == 0xFFFD;
}

static bool is_other_whitespace(int32_t character) { return character != ' ' && is_space(character); }

static bool is_accent(int32_t character) {
    return character >= 0x80 && utf8proc_category(character) == UTF8PROC_CATEGORY_MN;
}

static void add_step(json_reader *reader, normalizer *stages, normalizer_step step) {
    stages->steps[stage_allocate_index(reader, &stages->count)] = step;
}

static normalizer_step create_replace_step(bool (*predicate)(int32_t), const char *content) {
    return (normalizer_step){
        .apply = replace_matches, .search.predicate = predicate, .content = span_from_string(content)};
}

static void read_bert_normalizer(json_reader *reader, normalizer *stages) {
    const bool is_lowercase = json_read_bool(reader, "lowercase", true);
    if (json_read_bool(reader, "clean_text", true)) {
        add_step(reader, stages, create_replace_step(is_control_character, ""));
        add_step(reader, stages, create_replace_step(is_other_whitespace, " "));
    }
    if (json_read_bool(reader, "handle_chinese_chars", true))
        add_step(reader, stages,
                 (normalizer_step){.apply = pad_chinese_characters, .search.predicate = is_chinese});
    if (json_read_bool(reader, "strip_accents", is_lowercase)) {
        add_step(reader, stages, (normalizer_step){.apply = apply_normal_form});
        add_step(reader, stages, create_replace_step(is_accent, ""));
    }
    if (is_lowercase)
        add_step(reader, stages, (normalizer_step){.apply = convert_to_lowercase});
}

static bool read_step(json_reader *reader, const char *type, void *target) {
    normalizer *stages = target;
    normalizer_step step = {};
    if (!strcmp(type, "NFC") || !strcmp(type, "NFD") || !strcmp(type, "NFKC") || !strcmp(type, "NFKD")) {
        step.apply = apply_normal_form;
        step.composes = strchr(type, 'C');
        step.uses_compatibility = strchr(type, 'K');
    } else if (strcmp(type, "Lowercase") == 0) {
        step.apply = convert_to_lowercase;
    } else if (strcmp(type, "StripAccents") == 0) {
        step = create_replace_step(is_mark, "");
    } else if (strcmp(type, "Prepend") == 0) {
        step.apply = prepend_content;
        step.content = stage_read_text(reader, &stages->memory.strings, "prepend", nullptr);
    } else if (strcmp(type, "Replace") == 0) {
        step.apply = replace_matches;
        step.search = pattern_read(reader, &stages->memory);
        step.content = stage_read_text(reader, &stages->memory.strings, "content", nullptr);
    } else if (strcmp(type, "Precompiled") == 0) {
        step.apply = apply_precompiled;
        step.content = precompiled_read_charsmap(reader, &stages->memory.strings);
    } else if (strcmp(type, "Strip") == 0) {
        if (json_read_bool(reader, "strip_left", true))
            add_step(reader, stages, (normalizer_step){.apply = strip_leading_spaces});
        step.apply = json_read_bool(reader, "strip_right", true) ? strip_trailing_spaces : nullptr;
    } else if (strcmp(type, "BertNormalizer") == 0) {
        read_bert_normalizer(reader, stages);
    } else {
        return false;
    }
    if (step.apply)
        add_step(reader, stages, step);
    return true;
}

void normalizer_read(normalizer *stages, json_reader *reader) {
    stage_read_sequence(reader, "normalizer", "normalizers", read_step, stages);
}

span normalizer_apply(const normalizer *stages, span text, workspace *work) {
    const size_t max_length = MAX_GROWTH * text.length;
    for (size_t i = 0; i < stages->count && text.length; i++) {
        buffer *out = buffer_clear(&work->normalized[i % 2]);
        stages->steps[i].apply(&stages->steps[i], text, out, work);
        text = buffer_get_span(out);
        if (text.length > max_length) {
            error_set(&work->error, PN_BAD_INPUT,
                      "the tokenizer's normalizer makes the text over %d times as long; check tokenizer.json",
                      MAX_GROWTH);
            return span_from_string("");
        }
    }
    return text;
}
