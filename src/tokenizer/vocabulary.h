// The bidirectional mapping between token texts and ids.
#pragma once

#include "tokenizer/stage.h"

enum { MAX_TOKEN_ID = (1 << 22) - 1 };

typedef struct {
    uint32_t start, length; // a slice of vocabulary.text
    int32_t id;
    bool is_used, is_special;
} token_entry;

typedef struct {
    buffer text;
    buffer by_id;       // token_entry[size], added tokens included
    token_entry *slots; // a hash table of the subword model's tokens
    size_t mask;
    int32_t distinct_count; // of the subword model's tokens
    int32_t unknown_id;     // or -1
    int32_t byte_ids[256];  // the <0xNN> tokens of byte fallback, or -1
    int32_t size;           // one more than the largest id
} vocabulary;

uint64_t compute_text_hash(span text);

// Reads {"token": id, ...} or, for Unigram, [["token", score], ...].
void vocabulary_read(vocabulary *tokens, json_reader *reader, const cJSON *list);
void vocabulary_free(vocabulary *tokens);

// Sets unknown_id and byte_ids.
void vocabulary_set_fallbacks(vocabulary *tokens, span unknown_token, bool has_byte_fallback);

// Appends the <0xNN> token of each byte of `text`. Returns false, appending nothing, if one is missing.
bool vocabulary_append_byte_ids(const vocabulary *tokens, span text, buffer *ids);

// Appends the unknown token to work->output. If there is none, it sets work->error.
void vocabulary_append_unknown_id(const vocabulary *tokens, span text, workspace *work);

// Sets the text that `id` decodes to. vocabulary_find does not match it.
void vocabulary_set_text(vocabulary *tokens, json_reader *reader, int32_t id, span text, bool is_special);

// The id of a token of the subword model, or -1.
int32_t vocabulary_find(const vocabulary *tokens, span text);

// The token with that id, or NULL.
const token_entry *vocabulary_get_entry(const vocabulary *tokens, int32_t id);

static inline span vocabulary_get_text(const vocabulary *tokens, const token_entry *entry) {
    return span_slice(buffer_get_span(&tokens->text), entry->start, entry->start + entry->length);
}
