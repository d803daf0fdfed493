// Encoding a text or a pair of texts for a classifier, as a transformers tokenizer does.
#pragma once

#include "formats/truncation.h"
#include "jobs.h"
#include "model_name.h"

typedef struct {
    const pn_tokenizer *tokenizer;
    truncation_config truncation; // max_token_count is at most the model's context length
    bool is_truncation_allowed;
    bool has_token_types;
} classifier_encoder;

[[nodiscard]] pn_status classifier_encoder_load(const named_model *model, bool is_truncation_allowed,
                                                classifier_encoder *encoder, pn_error *error);

// Encodes the job's text and `pair` into the job's tokens. An empty `pair` is no pair. Failures are in the
// job.
[[nodiscard]] pn_status classifier_encode_job(const classifier_encoder *encoder, job *input, json_span pair,
                                              size_t *second_type_start);
