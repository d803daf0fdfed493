// A comparison of models on one text. The first model is the baseline.
#pragma once

#include <string.h>

#include "compare/bootstrap.h"
#include "compare/dump.h"
#include "compare/kind.h"
#include "compare/lens.h"
#include "model_name.h"

constexpr size_t MAX_MODEL_COUNT = 16;

typedef struct {
    char *text; // nullptr if none was generated
    size_t length;
    int32_t *tokens;
    size_t *end_offsets; // of each token's text
    size_t token_count;
    size_t first_difference; // the index of the first token that differs from the baseline's, or SIZE_MAX
} continuation;

typedef struct {
    named_model handle;
    model_location location;
    model_settings settings;
    const pn_tokenizer *tokenizer; // its own, or that of an earlier model from the same location
    // Set by comparison_tokenize:
    int32_t *tokens;
    int32_t *input_tokens; // [token_count]: with BOS in every window, or an encoder-decoder's decoder input
    size_t token_count, unknown_token_count, scored_byte_count;
    bool is_aligned;         // its kind, tokens and vocabulary size are the baseline's
    uint32_t *block_indices; // [token_count]: each token's bootstrap block
    // Results:
    running_mean loss, kl, agreement; // over the scored tokens
    double *block_losses;             // [block_count]: each block's contribution to bits per byte
    size_t gradient_token_count;      // 0 if no gradient was measured
    layer_trace trace;
    logit_lens lens;
    activation_cache activations;
    continuation continuation;
} compared_model;

typedef struct {
    compared_model models[MAX_MODEL_COUNT];
    size_t model_count;
    comparison_kind kind;
    const char *text, *text_name;
    size_t text_length;
    bool is_text_prompt;   // continuations start from the whole text, not from its first words
    size_t window_length;  // in tokens; comparison_open replaces 0 with the default
    size_t max_new_tokens; // in a continuation
    size_t max_gradient_token_count;
    lens_options lens;
    const char *const *dump_filters; // nullptr without --dump
    int thread_count;
    bool shows_progress;
    // Results:
    char *normalized_text; // replaces `text` if the tokenizers differ
    size_t prompt_length;  // in bytes
    size_t block_count;    // of the bootstrap
    arena memory;
    bool is_matched; // the models are tiny-pre, tiny-post and tiny-deepnorm from one training run
} comparison;

/* models.c */

// Opens the models that the nullptr-terminated `names` lists. With
// `adds_rewired`, a single model is compared with its rewired variant. Call comparison_close even after a
// failure.
[[nodiscard]] pn_status comparison_open(comparison *comparison, const command_line *line,
                                        const char *const *names, bool adds_rewired, pn_error *error);
void comparison_close(comparison *comparison);

// Whether KL divergence and top-1 agreement against the baseline are defined.
bool has_kl_divergence(const compared_model *model, const compared_model *baseline);

/* text.c */

[[nodiscard]] pn_status comparison_tokenize(comparison *comparison, pn_error *error);

// The length of the window that starts at token `start`, a multiple of window_length - 1; 0 past the end.
size_t get_window_row_count(const comparison *comparison, const compared_model *model, size_t start);

// The length in bytes of the whitespace character that `text` starts with, or 0. SentencePiece's normalizers
// write a space as U+2581.
static inline size_t get_space_length(const char *text) {
    if (strncmp(text, "▁", strlen("▁")) == 0)
        return strlen("▁");
    return *text && strchr(" \t\n\v\f\r", *text);
}

/* loss.c */

// Splits the text into bootstrap blocks, which cover the same text for every tokenizer.
[[nodiscard]] pn_status comparison_assign_blocks(comparison *comparison, pn_error *error);

// Adds the loss in nats of predicting token `token_index`.
void add_token_loss(compared_model *model, size_t token_index, double loss);

// NaN if no token was scored.
double compute_bits_per_byte(const compared_model *model);

// The bits per byte of `model` minus those of `baseline`; NaN if either has none.
confidence_interval compute_loss_difference(const comparison *comparison, const compared_model *model,
                                            const compared_model *baseline);

// The model whose interval against every other scored model is below zero, or nullptr.
const compared_model *find_winner(const comparison *comparison);

/* run.c: fills in each model's scores, trace, lens and activations. */
[[nodiscard]] pn_status comparison_run(comparison *comparison, pn_error *error);

/* continuation.c: generates each model's greedy continuation. */
[[nodiscard]] pn_status comparison_generate(comparison *comparison, pn_error *error);
