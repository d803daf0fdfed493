#include "classifier_input.h"

#include <string.h>

// The range of a text's tokens in the encoding with the template.
typedef struct {
    size_t start, count;
} token_range;

// transformers passes token types only if model_input_names lists them, which its generic classes do not.
static bool has_token_types(const cJSON *config) {
    const cJSON *names = json_get(config, "model_input_names");
    for (const cJSON *name = names ? names->child : nullptr; name; name = name->next)
        if (cJSON_IsString(name) && strcmp(name->valuestring, "token_type_ids") == 0)
            return true;
    const char *class = cJSON_GetStringValue(json_get(config, "tokenizer_class"));
    return !names && (!class || (strcmp(class, "PreTrainedTokenizerFast") != 0 &&
                                 strcmp(class, "TokenizersBackend") != 0));
}

pn_status classifier_encoder_load(const named_model *model, bool is_truncation_allowed,
                                  classifier_encoder *encoder, pn_error *error) {
    const char *directory = model->tokenizer_location.path;
    char path[PATH_SIZE];
    cJSON *config = nullptr;
    TRY(path_join(path, directory, "tokenizer_config.json", error));
    if (file_exists(directory, "tokenizer_config.json"))
        TRY(json_load(path, &config, error));
    *encoder = (classifier_encoder){model->tokenizer, truncation_read(directory, config),
                                    is_truncation_allowed, has_token_types(config)};
    cJSON_Delete(config);
    const int limit = encoder->truncation.max_token_count;
    if (limit == 0 || limit > model->info->context)
        encoder->truncation.max_token_count = model->info->context;
    return PN_OK;
}

// Finds the first or the last occurrence of `text`'s tokens among the job's.
static pn_status find_text(const classifier_encoder *encoder, job *input, json_span text, bool is_last,
                           token_range *range) {
    int32_t *tokens;
    TRY(pn_encode(encoder->tokenizer, text.text, text.length, false, &tokens, &range->count, &input->error));
    bool is_found = false;
    for (size_t i = 0; !is_found && i + range->count <= input->token_count; i++) {
        range->start = is_last ? input->token_count - range->count - i : i;
        is_found =
            !range->count || memcmp(input->tokens + range->start, tokens, range->count * sizeof *tokens) == 0;
    }
    pn_free(tokens);
    return is_found ? PN_OK : FAIL(&input->error, PN_UNSUPPORTED, "the tokenizer's template omits a text");
}

static void truncate_range(const classifier_encoder *encoder, job *input, token_range range,
                           size_t kept_count, size_t *second_type_start) {
    const size_t removed_count = range.count - min_size(kept_count, range.count);
    const size_t start = range.start + (encoder->truncation.is_left ? 0 : range.count - removed_count);
    input->token_count -= removed_count;
    memmove(input->tokens + start, input->tokens + start + removed_count,
            (input->token_count - start) * sizeof *input->tokens);
    if (*second_type_start > start)
        *second_type_start -= removed_count;
}

// The longest_first strategy: the shorter text keeps up to half of the budget, and the longer text the rest.
static pn_status truncate_job(const classifier_encoder *encoder, job *input, json_span pair,
                              size_t *second_type_start) {
    token_range first = {};
    token_range second = {};
    TRY(find_text(encoder, input, (json_span){input->text, input->length}, false, &first));
    if (pair.length)
        TRY(find_text(encoder, input, pair, true, &second));
    const size_t excess_count = input->token_count - (size_t)encoder->truncation.max_token_count;
    if (excess_count >= first.count + second.count)
        return FAIL(&input->error, PN_BAD_INPUT, "the template alone fills the maximum length of %d tokens",
                    encoder->truncation.max_token_count);
    const size_t budget = first.count + second.count - excess_count;
    const size_t shorter_count = min_size(min_size(first.count, second.count), budget / 2);
    const size_t first_count = first.count <= second.count ? shorter_count : budget - shorter_count;
    truncate_range(encoder, input, second, budget - first_count, second_type_start);
    truncate_range(encoder, input, first, first_count, second_type_start);
    return PN_OK;
}

pn_status classifier_encode_job(const classifier_encoder *encoder, job *input, json_span pair,
                                size_t *second_type_start) {
    if (pair.length)
        TRY(pn_encode_pair(encoder->tokenizer, input->text, input->length, pair.text, pair.length,
                           &input->tokens, &input->token_count, second_type_start, &input->error));
    else
        TRY(pn_encode(encoder->tokenizer, input->text, input->length, true, &input->tokens,
                      &input->token_count, &input->error));
    if (!pair.length || !encoder->has_token_types)
        *second_type_start = 0;
    if (input->token_count <= (size_t)encoder->truncation.max_token_count)
        return PN_OK;
    if (encoder->is_truncation_allowed)
        return truncate_job(encoder, input, pair, second_type_start);
    return FAIL(&input->error, PN_BAD_INPUT,
                "the %s has %zu tokens, but the model classifies at most %d; shorten it, or truncate it with "
                "--truncate",
                pair.length ? "pair" : "text", input->token_count, encoder->truncation.max_token_count);
}
