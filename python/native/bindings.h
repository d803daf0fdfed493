// What the Python package needs from tools/, beyond prenorm.h. cffi parses this header, so it is plain C11.
#pragma once

#include "prenorm.h"

#pragma GCC visibility push(default)

typedef bool pn_py_is_selected(void *user, const char *name);
// `shape` has three elements, of which the last is 0 for a matrix. Returns zero-initialized values, the same
// on each call with one name.
typedef float *pn_py_get_tensor(void *user, const char *name, const size_t *shape);

typedef struct {
    const int32_t *tokens;
    size_t token_count;
    const int32_t *source_tokens; // the encoder's input, in an encoder-decoder
    size_t source_token_count;
    pn_py_is_selected *is_selected;
    pn_py_get_tensor *get_tensor;
    void *user;
    float *logits; // [token_count][vocab], optional
} pn_py_cache_options;

// Runs one sequence, and stores the activations of `compare --dump` in the caller's tensors.
pn_status pn_py_run_with_cache(const pn_model *model, pn_context *context, const pn_py_cache_options *options,
                               pn_error *error);

// How many of `tokens`, which encode `context` and its continuation together, are the context's.
pn_status pn_py_count_context_tokens(const pn_tokenizer *tokenizer, const char *context, size_t length,
                                     const int32_t *tokens, size_t token_count, size_t *context_count,
                                     pn_error *error);

// The value of pn_embed_options.prompt_token_count for `model`.
pn_status pn_py_count_prompt_tokens(const pn_model *model, const pn_tokenizer *tokenizer, size_t *token_count,
                                    pn_error *error);

// A classifier's preprocessing settings. Threads may share it. The model and the tokenizer must outlive it.
typedef struct pn_py_classifier pn_py_classifier;

pn_status pn_py_classifier_open(const pn_model *model, const char *model_path, const pn_tokenizer *tokenizer,
                                const char *tokenizer_directory, pn_py_classifier **classifier,
                                pn_error *error);
void pn_py_classifier_close(pn_py_classifier *classifier);

typedef struct {
    const char *text; // for an image model, the NUL-terminated path of an image
    size_t length;
    const char *pair;
    size_t pair_length; // 0 for a single text
} pn_py_classifier_input;

typedef struct {
    size_t index;
    float logit;
    double probability; // NaN for a regression model
} pn_py_label;

// Fills `labels` [input_count][label_count], each row with the highest logit first.
pn_status pn_py_classify(const pn_py_classifier *classifier, pn_context *context,
                         const pn_py_classifier_input *inputs, size_t input_count, bool is_truncation_allowed,
                         pn_py_label *labels, pn_error *error);

#pragma GCC visibility pop
