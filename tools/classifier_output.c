#include "classifier_output.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"

pn_status classifier_check_head(const named_model *model, pn_error *error) {
    if (model->info->label_count == 0)
        return FAIL(error, PN_UNSUPPORTED,
                    "%s has no classification head; use an encoder that was saved as "
                    "...ForSequenceClassification or ...ForImageClassification",
                    model->name);
    return PN_OK;
}

pn_status classifier_read_problem_type(const named_model *model, bool *is_regression, pn_error *error) {
    *is_regression = false;
    if (model->location.is_preset)
        return PN_OK;
    char path[PATH_SIZE];
    cJSON *config;
    TRY(path_join(path, model->location.path, "config.json", error));
    TRY(json_load(path, &config, error));
    const char *type = cJSON_GetStringValue(json_get(config, "problem_type"));
    *is_regression = type && strcmp(type, "regression") == 0;
    cJSON_Delete(config);
    return PN_OK;
}

static int compare_scores(const void *left, const void *right) {
    const label_score *a = left;
    const label_score *b = right;
    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void classifier_rank_labels(const pn_model_info *info, bool is_regression, const float *logits,
                            label_score *scores) {
    const size_t label_count = (size_t)info->label_count;
    for (size_t i = 0; i < label_count; i++)
        scores[i] = (label_score){i, logits[i], NAN};
    qsort(scores, label_count, sizeof *scores, compare_scores);
    const double max_logit = scores[0].logit;
    double exp_sum = 0;
    for (size_t i = 0; i < label_count; i++)
        exp_sum += exp(logits[i] - max_logit);
    for (size_t i = 0; i < label_count && !is_regression; i++)
        scores[i].probability = info->is_multi_label ? 1 / (1 + exp(-(double)scores[i].logit))
                                                     : exp(scores[i].logit - max_logit) / exp_sum;
}
