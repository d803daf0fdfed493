// Searches text for a literal, a regular expression, a character class or GPT-2's words.
#pragma once

#include "tokenizer/stage.h"

// One member is set.
typedef struct {
    span literal;
    OnigRegex regex;
    bool (*predicate)(int32_t character);
    size_t (*scanner)(span text, size_t start); // returns the end of the match at `start`; one always exists
} pattern;

typedef struct {
    size_t start, end;
    bool is_found;
} match;

// Reads the stage's "pattern": {"String": ...} or {"Regex": ...}.
pattern pattern_read(json_reader *reader, stage_memory *memory);

// Advances `last`, initially zeroed, to the next match. Returns false if there is none.
bool pattern_find_next(const pattern *search, span text, match *last, workspace *work);

// Appends `text` to `out`, replacing each match with `content`.
void pattern_replace(const pattern *search, span text, span content, buffer *out, workspace *work);
void pattern_replace_literal(span literal, span text, span content, buffer *out);

// Applies each {literal, replacement} in order to `text`, in place.
void pattern_replace_literals(const char *const replacements[][2], size_t count, buffer *text,
                              buffer *scratch);
