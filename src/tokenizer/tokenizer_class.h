// transformers' tokenizer classes. A class keeps the vocabulary of tokenizer.json, and replaces its stages.
#pragma once

#include "tokenizer/files.h"
#include "tokenizer/post_processor.h"

// In the order in which transformers assigns ids to new special tokens.
typedef enum { ROLE_BOS, ROLE_EOS, ROLE_UNK, ROLE_SEP, ROLE_PAD, ROLE_CLS, ROLE_MASK, ROLE_COUNT } token_role;

typedef struct {
    const char *names, *model_types;        // space-separated
    const char *pipeline;                   // JSON with $variables; NULL if tokenizer.json is used unchanged
    const char *default_tokens[ROLE_COUNT]; // "" also overrides the padding token of tokenizer.json
    bool adds_prefix_space;                 // the default of add_prefix_space
    bool keeps_charsmap;                    // the normalizer is the Precompiled step of tokenizer.json
    bool has_extra_ids;                     // T5's sentinel tokens
    bool resets_special_tokens;             // special tokens lose lstrip, rstrip, single_word and normalized
    bool replaces_template;                 // the post_processor of tokenizer.json is ignored
    template_kind template;
    token_role start_role, end_role; // unless `template` is TEMPLATE_BOS_EOS
} tokenizer_class;

// Selects the class as AutoTokenizer does, and rejects unsupported keys of tokenizer_config.json.
pn_status tokenizer_class_select(tokenizer_files *files, const tokenizer_class **selected);

// Sets `pipeline` to a reader of the normalizer, pre_tokenizer, decoder and model options of `class`.
pn_status tokenizer_class_build_pipeline(const tokenizer_class *class, tokenizer_files *files,
                                         json_reader *pipeline);
