// A model family converts config.json to a spec, and names the checkpoint's tensors.
#pragma once

#include "model/spec.h"

// The modules that a model may have. Each has a ".weight", and may have a ".bias". A role's value seeds its
// random weights, so it must never change: append new roles.
typedef enum {
    TOKEN_EMBEDDING = 0,
    POSITION_EMBEDDING = 1,
    FINAL_NORM = 2,
    HEAD = 3,
    // In each layer:
    ATTENTION_NORM = 4,
    QKV = 5, // all queries, then all keys, then all values; or else the next three
    QUERY = 6,
    KEY = 7,
    VALUE = 8,
    ATTENTION_OUT = 9,
    FFN_NORM = 10,
    FFN_UP = 11,
    FFN_DOWN = 12,
    // Not in GPT-2, in each layer:
    FFN_GATE = 13,
    FFN_GATED_UP = 14, // FFN_UP, where a gated FFN names it differently
    ATTENTION_UPDATE_NORM = 15,
    FFN_UPDATE_NORM = 16,
    CROSS_NORM = 17,
    CROSS_QUERY = 18,
    CROSS_KEY = 19,
    CROSS_VALUE = 20,
    CROSS_OUT = 21,
    // Not in GPT-2, outside the layers:
    PROJECT_IN = 22,
    TYPE_EMBEDDING = 23,
    EMBEDDING_NORM = 24,
    RELATIVE_BIAS = 25,
    PROJECT_OUT = 26,
    HEAD_NORM = 27,
    HEAD_BIAS = 28,       // the module that stores the head's bias, if HEAD does not
    STACK_EMBEDDING = 29, // an encoder's or decoder's own copy of TOKEN_EMBEDDING
    POOLER = 30,
    CLASSIFIER = 31,
    CLS_TOKEN = 32,
    PATCH_EMBEDDING = 33,
    // In each layer:
    QUERY_NORM = 34,
    KEY_NORM = 35,
    ROLE_COUNT = 36
} tensor_role;

typedef struct family {
    const char *model_type;
    void (*read_config)(json_reader *config, spec *s);
    const char *prefix;            // optional on each tensor name
    bool is_transposed;            // the layers' matrices are stored [in][out]
    bool is_interleaved;           // QKV is stored [head][query, key, value][head_dim]
    bool has_unit_offset_norm;     // norms store gamma - 1
    bool has_window_switch;        // use_sliding_window decides whether sliding_window applies
    const char *names[ROLE_COUNT]; // '#' stands for the layer index
    const struct family *encoder;  // the names in an encoder-decoder's encoder
} family;

extern const family gpt2_family, openai_gpt_family, gpt_neo_family, opt_family, gpt_neox_family, bloom_family,
    llama_family, mistral_family, qwen2_family, qwen3_family, olmo2_family, gemma_family, gemma2_family,
    gemma3_family, bert_family, roberta_family, xlm_roberta_family, distilbert_family, vit_family, t5_family;

/* family.c: settings that several families share */

typedef struct {
    int vocab, context, width, layers, heads;
} default_sizes;

// The sizes under transformers' usual keys.
void read_sizes(json_reader *config, spec *s, default_sizes defaults);

// The activation that transformers means by the string under `key`.
int read_activation(json_reader *config, const char *key, const char *default_value);

// A setting that is `default_value` if it is absent, and 0 (disabled) if it is null.
double read_nullable(json_reader *config, const char *key, double default_value);

// Reads rope_scaling or rope_parameters, where `base` and `fraction` are the defaults of rope_theta and
// partial_rotary_factor. Returns the fraction of each head that RoPE rotates.
double read_rope(json_reader *config, spec *s, double base, double fraction);

// The same for `parameters`, an object of RoPE settings or nullptr.
double read_rope_parameters(json_reader *config, const cJSON *parameters, spec *s, double base,
                            double fraction);

// Which layers use sliding-window attention, if `key` lists each layer's type.
void read_window_layers(json_reader *config, const char *key, spec *s);

// Reads layer_types. Without it, the layers from `first_layer` on have the window, except every
// `full_attention_period`-th if that is not 0.
void read_layer_types(json_reader *config, spec *s, int first_layer, int full_attention_period);

// Selects a classifier head, with `pooler`, if the checkpoint's architecture is a class whose name contains
// `task`.
void read_classifier(json_reader *config, spec *s, const char *task, pooler_kind pooler);

// Rejects `key` unless it has the value `supported`, which is also its default.
void require_flag(json_reader *config, const char *key, bool supported);
