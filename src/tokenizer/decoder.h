// Decoders convert token texts to output text, one token at a time.
#pragma once

#include "tokenizer/pattern.h"

typedef enum {
    DECODE_BYTE_LEVEL,
    DECODE_BYTE_FALLBACK,
    DECODE_REPLACE,
    DECODE_STRIP,
    DECODE_METASPACE,
    DECODE_WORDPIECE,
    DECODE_BPE_SUFFIX,
    DECODE_JOIN, // joins with spaces; used if there is no decoder
} decoder_kind;

typedef struct {
    decoder_kind kind;
    pattern search;
    span content;       // Replace's content, Strip's character, Metaspace's replacement, a prefix or a suffix
    size_t strip_count; // the maximum number of leading characters that Strip removes
    bool is_fused;      // an earlier step has concatenated the tokens
    bool strips_first_token; // Metaspace: encoding prepended the first token's replacement characters
    bool cleans_up_spaces;   // WordPiece: removes the space before punctuation
} decoder_step;

typedef struct {
    decoder_step steps[MAX_STAGE_COUNT];
    size_t count;
    bool is_fused;
    bool cleans_up_spaces; // clean_up_tokenization_spaces, applied to the concatenated text
    stage_memory memory;
} decoder_chain;

void decoder_chain_read(decoder_chain *stages, json_reader *reader);
