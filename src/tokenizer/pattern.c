#include "tokenizer/pattern.h"

#include <pthread.h>

#include "tokenizer/unicode.h"

static void initialize_oniguruma(void) {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
}

static pattern compile_regex(json_reader *reader, stage_memory *memory, span regex) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_oniguruma);
    pattern search = {};
    OnigErrorInfo info;
    const OnigUChar *source = (const OnigUChar *)regex.data;
    const int code = onig_new(&search.regex, source, source + regex.length, ONIG_OPTION_NONE,
                              ONIG_ENCODING_UTF8, ONIG_SYNTAX_ONIGURUMA, &info);
    if (code != ONIG_NORMAL) {
        OnigUChar cause[ONIG_MAX_ERROR_MESSAGE_LEN];
        onig_error_code_to_str(cause, code, &info);
        json_fail(reader, code == ONIGERR_MEMORY ? PN_NO_MEMORY : PN_BAD_FILE, "the regex %.200s: %s",
                  regex.data, (const char *)cause);
    }
    memory->regexes[memory->regex_count++] = search.regex;
    return search;
}

pattern pattern_read(json_reader *reader, stage_memory *memory) {
    const cJSON *stage = reader->object;
    reader->object = json_get(stage, "pattern");
    const bool is_regex = json_get(reader->object, "Regex");
    const span text = stage_read_text(reader, &memory->strings, is_regex ? "Regex" : "String", "");
    reader->object = stage;
    if (!text.length || utf8_get_valid_length(text) < text.length)
        json_fail(reader, PN_BAD_FILE, "pattern must contain a String or a Regex, in UTF-8");
    return is_regex && reader->status == PN_OK ? compile_regex(reader, memory, text)
                                               : (pattern){.literal = text};
}

static match find_literal(span literal, span text, size_t start_offset) {
    for (size_t offset = start_offset; offset < text.length && literal.length; offset++)
        if (text.data[offset] == literal.data[0] && span_starts_with(span_slice_from(text, offset), literal))
            return (match){offset, offset + literal.length, true};
    return (match){};
}

static match find_character(bool (*predicate)(int32_t), span text, size_t start_offset) {
    for (size_t start = start_offset, end = start_offset; start < text.length; start = end)
        if (predicate(utf8_read_next(text, &end)))
            return (match){start, end, true};
    return (match){};
}

static match find_regex(OnigRegex regex, span text, size_t start_offset, workspace *work) {
    if (work->error.status != PN_OK)
        return (match){};
    const OnigUChar *start = (const OnigUChar *)text.data, *end = start + text.length;
    OnigMatchParam *limits = text.length <= INT32_MAX ? onig_new_match_param() : nullptr;
    int code = ONIGERR_MEMORY;
    if (limits) {
        // Published patterns backtrack over a run of spaces once or twice, which exceeds the default limit.
        onig_set_retry_limit_in_match_of_match_param(limits, 10000000 + 8 * text.length);
        code = onig_search_with_param(regex, start, end, start + start_offset, end, &work->region,
                                      ONIG_OPTION_NONE, limits);
        onig_free_match_param(limits);
    }
    if (code >= 0) // \K in a lookbehind can start a match before start_offset
        return (match){max_size((size_t)work->region.beg[0], start_offset), (size_t)work->region.end[0],
                       true};
    if (code == ONIGERR_MEMORY)
        error_set(&work->error, PN_NO_MEMORY, "out of memory");
    else if (code != ONIG_MISMATCH)
        error_set(&work->error, PN_BAD_INPUT,
                  "the tokenizer's regex exceeds the backtracking limit on this text");
    return (match){};
}

bool pattern_find_next(const pattern *search, span text, match *last, workspace *work) {
    const match previous = *last;
    if (previous.end == text.length && !search->regex)
        return false;
    if (search->scanner)
        *last = (match){previous.end, search->scanner(text, previous.end), true};
    else if (search->predicate)
        *last = find_character(search->predicate, text, previous.end);
    else if (search->regex)
        *last = find_regex(search->regex, text, previous.end, work);
    else
        *last = find_literal(search->literal, text, previous.end);
    // An empty match at the end of the previous match is skipped.
    if (search->regex && previous.is_found && last->is_found && last->end == previous.end)
        *last = previous.end < text.length
                    ? find_regex(search->regex, text, utf8_find_character_end(text, previous.end), work)
                    : (match){};
    return last->is_found;
}

void pattern_replace(const pattern *search, span text, span content, buffer *out, workspace *work) {
    size_t consumed_end = 0;
    for (match next = {}; text.length && pattern_find_next(search, text, &next, work);
         consumed_end = next.end) {
        buffer_append(out, span_slice(text, consumed_end, next.start));
        buffer_append(out, content);
    }
    buffer_append(out, span_slice_from(text, consumed_end));
}

void pattern_replace_literal(span literal, span text, span content, buffer *out) {
    pattern_replace(&(pattern){.literal = literal}, text, content, out, nullptr);
}

void pattern_replace_literals(const char *const replacements[][2], size_t count, buffer *text,
                              buffer *scratch) {
    for (size_t i = 0; i < count; i++) {
        pattern_replace_literal(span_from_string(replacements[i][0]), buffer_get_span(text),
                                span_from_string(replacements[i][1]), buffer_clear(scratch));
        buffer_append(buffer_clear(text), buffer_get_span(scratch));
    }
}
