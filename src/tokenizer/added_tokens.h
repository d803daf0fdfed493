// Added tokens, such as <|endoftext|>, are matched literally in the text and bypass the subword model.
#pragma once

#include "tokenizer/hash_table.h"
#include "tokenizer/normalizer.h"
#include "tokenizer/vocabulary.h"

typedef struct {
    span content;
    int32_t id;
    bool is_special;     // decoding can skip it
    bool normalized;     // it is matched after normalization
    bool single_word;    // it does not match inside a word
    bool lstrip, rstrip; // the match includes the whitespace on that side
} added_token;

typedef struct {
    buffer list;                // of added_token
    hash_table by_content;      // a trie of indices into `list`
    hash_table tries[2];        // likewise, of the texts to match: [normalized]
    bool is_first_byte[2][256]; // [normalized][byte]
    bool splits_special_tokens; // special tokens are encoded as ordinary text
    int32_t new_token_count;    // of tokens that the model's vocabulary does not contain
    arena memory;
} added_tokens;

// Reads a token that is a string, or an object with "content" and flags.
added_token added_tokens_read_token(added_tokens *added, json_reader *reader, const cJSON *value,
                                    bool is_special);

// Replaces any token with the same content. As in `tokenizers`, token.id is ignored: the id is that of the
// content in `tokens`, or else the next free one.
void added_tokens_insert(added_tokens *added, const vocabulary *tokens, added_token token);

// The token with that content, or NULL.
const added_token *added_tokens_find(const added_tokens *added, span content);

// Builds the tries for added_tokens_find_next, and stores each token's text in `tokens` for decoding.
void added_tokens_build_index(added_tokens *added, json_reader *reader, const normalizer *stages,
                              vocabulary *tokens);
void added_tokens_free(added_tokens *added);

typedef struct {
    size_t start, end;    // including stripped whitespace
    size_t search_offset; // where the next search starts
    int32_t id;
} added_token_match;

// Advances `last`, initially zeroed, to the next leftmost-longest match. Returns false if there is none.
bool added_tokens_find_next(const added_tokens *added, bool normalized, span text, added_token_match *last);
