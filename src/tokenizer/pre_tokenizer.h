// Pre-tokenizers split normalized text into words for the subword model, and may rewrite them.
#pragma once

#include "tokenizer/pattern.h"

typedef enum { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } prepend_scheme;

// How a split treats its matches.
typedef enum { ISOLATED, REMOVED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS } split_behavior;

typedef struct {
    enum { PRE_TOKENIZER_SPLIT, PRE_TOKENIZER_METASPACE, PRE_TOKENIZER_BYTE_LEVEL } kind;
    pattern search;
    split_behavior behavior;
    bool invert;      // treats the text between matches as the matches
    span replacement; // replaces each space, and is prepended according to `prepend`
    prepend_scheme prepend;
} pre_tokenizer_step;

typedef struct {
    pre_tokenizer_step steps[MAX_STAGE_COUNT];
    size_t count;
    size_t word_step_count; // after this many steps, the pieces are words that are worth caching
    stage_memory memory;
} pre_tokenizer;

void pre_tokenizer_read(pre_tokenizer *stages, json_reader *reader);

// Reads the scheme of a Metaspace pre-tokenizer or decoder.
prepend_scheme prepend_scheme_read(json_reader *reader);

typedef struct {
    const pre_tokenizer *stages;
    workspace *work;
    size_t end_index;                                             // the first step that does not run
    void (*on_piece)(void *user_data, span piece, bool is_first); // `piece` is never empty
    void *user_data;
} pre_tokenizer_args;

// Runs the steps from `index` on. `is_first` is true if `text` is at the start of the input.
void pre_tokenizer_apply(const pre_tokenizer_args *args, size_t index, span text, bool is_first);
