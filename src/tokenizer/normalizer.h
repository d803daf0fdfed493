// Normalizers rewrite text before pre-tokenization. GPT-2 has none.
#pragma once

#include "tokenizer/pattern.h"

typedef struct normalizer_step normalizer_step;
typedef void normalizer_function(const normalizer_step *step, span text, buffer *out, workspace *work);

struct normalizer_step {
    normalizer_function *apply; // appends to `out`
    pattern search;
    span content;                      // the text that Replace and Prepend insert, or Precompiled's charsmap
    bool composes, uses_compatibility; // of a Unicode normal form
};

typedef struct {
    normalizer_step steps[MAX_STAGE_COUNT];
    size_t count;
    stage_memory memory;
} normalizer;

void normalizer_read(normalizer *stages, json_reader *reader);

// The result is valid until the next call with `work`.
span normalizer_apply(const normalizer *stages, span text, workspace *work);

normalizer_function apply_normal_form; // NFC, NFD, NFKC and NFKD
normalizer_function apply_precompiled; // SentencePiece's character map
span precompiled_read_charsmap(json_reader *reader, arena *memory);
