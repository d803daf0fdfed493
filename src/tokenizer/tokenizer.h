// A tokenizer is a pipeline in the format of tokenizer.json. encode.c runs it:
//
//     added tokens -> normalizers -> normalized added tokens -> pre-tokenizers -> model -> template
//
// and decoder.c inverts it. It is immutable once open, so threads can share it.
#pragma once

#include "tokenizer/added_tokens.h"
#include "tokenizer/decoder.h"
#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/subword_model.h"
#include "tokenizer/tokenizer_class.h"

struct pn_tokenizer {
    added_tokens added;
    normalizer normalizers;
    pre_tokenizer pre_tokenizers;
    subword_model model;
    post_processor templates;
    decoder_chain decoders;
    int32_t role_ids[ROLE_COUNT]; // -1 for a role without a token
};

// Registers the added and special tokens as transformers does, and sets role_ids. The model must be loaded.
pn_status special_tokens_read(pn_tokenizer *tokenizer, tokenizer_files *files, const tokenizer_class *class);

extern const char *const ROLE_NAMES[ROLE_COUNT];
