// N-gram lookup (prompt lookup decoding): text that repeats an earlier passage tends to continue as it did.
#pragma once

#include "generation/sampler.h"

enum { MAX_NGRAM_LENGTH = 7 };

typedef struct {
    size_t length;      // of the longest suffix of the text that also occurs earlier, up to MAX_NGRAM_LENGTH
    int32_t next_token; // what followed its latest occurrence, if the length is not 0
} ngram_match;

ngram_match find_ngram_match(token_history history);
