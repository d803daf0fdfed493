// From a classifier's logits to ranked labels with probabilities.
#pragma once

#include "model_name.h"

typedef struct {
    size_t index;
    float logit;
    double probability; // NaN for a regression model
} label_score;

// Fails unless the model is a classifier.
[[nodiscard]] pn_status classifier_check_head(const named_model *model, pn_error *error);

[[nodiscard]] pn_status classifier_read_problem_type(const named_model *model, bool *is_regression,
                                                     pn_error *error);

// Fills `scores` [label_count], with the highest logit first.
void classifier_rank_labels(const pn_model_info *info, bool is_regression, const float *logits,
                            label_score *scores);
