// Subword models encode one word as token ids. BPE, WordPiece and Unigram each have a file.
#pragma once

#include "tokenizer/hash_table.h"
#include "tokenizer/vocabulary.h"

typedef struct subword_model subword_model;

struct subword_model {
    void (*encode)(const subword_model *model, span word, workspace *work); // appends ids to work->output
    vocabulary tokens;
    hash_table index;    // BPE's merges, or a trie of the tokens
    span prefix, suffix; // continuing_subword_prefix and end_of_word_suffix
    arena memory;
    bool is_bpe;
    struct {
        uint32_t merge_count;
        bool fuse_unknown, ignore_merges;
    } bpe;
    struct {
        size_t max_character_count;
    } wordpiece;
    struct {
        double *scores; // [tokens.size]
        double unknown_score;
    } unigram;
};

// `reader` supplies the options, and `data`, the "model" of tokenizer.json, supplies the vocab and merges.
typedef void subword_model_reader(subword_model *model, json_reader *reader, const cJSON *data);

subword_model_reader subword_model_read;                     // reader->object is the pipeline
subword_model_reader bpe_read, wordpiece_read, unigram_read; // reader->object is its "model"
void subword_model_free(subword_model *model);
