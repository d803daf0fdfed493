// The files of a tokenizer directory, parsed as JSON. The reader of an absent file has a NULL object.
#pragma once

#include "tokenizer/stage.h"

#define JSON(...) #__VA_ARGS__

typedef struct {
    json_reader config;       // tokenizer_config.json
    json_reader model_config; // config.json
    json_reader special_map;  // special_tokens_map.json; not loaded if config has added_tokens_decoder
    json_reader added_ids;    // added_tokens.json; likewise
    json_reader document;     // tokenizer.json, or the vocabulary files converted to its format
    bool is_legacy;           // the vocabulary is in vocab.json and merges.txt, or in vocab.txt
    cJSON *roots;             // an array that owns the parsed values
    arena memory;
    pn_error *error;
} tokenizer_files;

// A NULL `directory` gives the byte tokenizer. Call tokenizer_files_free after a failure too.
pn_status tokenizer_files_load(tokenizer_files *files, const char *directory, pn_error *error);
void tokenizer_files_free(tokenizer_files *files);

// Parses trusted JSON text. `files` owns the result, which is NULL if allocation fails.
cJSON *tokenizer_files_parse(tokenizer_files *files, const char *json);
