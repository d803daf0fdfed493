// Tokenizes the text of a comparison, so that no tokenizer has an advantage, and splits it into windows.
#include <string.h>

#include "compare/comparison.h"
#include "scored_bytes.h"

// A window's last token starts the next window, and runs there. The text's last token also runs, for the
// logit lens and the dump.
size_t get_window_row_count(const comparison *comparison, const compared_model *model, size_t start) {
    if (start > 0 && start + 1 >= model->token_count)
        return 0;
    const size_t remaining_count = model->token_count - start;
    return remaining_count <= comparison->window_length ? remaining_count : comparison->window_length - 1;
}

static int32_t *copy_tokens(const int32_t *tokens, size_t count, arena *memory) {
    int32_t *copy = arena_alloc(memory, count, sizeof *copy);
    return copy && count ? memcpy(copy, tokens, count * sizeof *copy) : copy;
}

// The result lives as long as the comparison.
static pn_status encode_text(comparison *comparison, const pn_tokenizer *tokenizer, size_t length,
                             int32_t **tokens, size_t *count, pn_error *error) {
    int32_t *encoded = nullptr;
    TRY(pn_encode_prompt(tokenizer, comparison->text, length, &encoded, count, error));
    *tokens = copy_tokens(encoded, *count, &comparison->memory);
    pn_free(encoded);
    return *tokens ? PN_OK : OUT_OF_MEMORY(error);
}

static pn_status encode_for_all_models(comparison *comparison, bool *are_tokens_equal, pn_error *error) {
    const compared_model *baseline = comparison->models;
    *are_tokens_equal = true;
    for (size_t i = 0; i < comparison->model_count; i++) {
        compared_model *model = &comparison->models[i];
        TRY(encode_text(comparison, model->tokenizer, comparison->text_length, &model->tokens,
                        &model->token_count, error));
        if (model->token_count == 0)
            return FAIL(error, PN_BAD_INPUT, "the text has no tokens; a comparison needs at least one");
        const bool has_equal_tokens =
            model->token_count == baseline->token_count &&
            memcmp(model->tokens, baseline->tokens, model->token_count * sizeof(int32_t)) == 0;
        model->is_aligned = has_equal_tokens && model->handle.info->kind == baseline->handle.info->kind &&
                            model->handle.info->vocab == baseline->handle.info->vocab;
        *are_tokens_equal &= has_equal_tokens;
    }
    return PN_OK;
}

// Returns the new length.
static size_t collapse_spaces(char *text, size_t length) {
    size_t new_length = 0;
    for (size_t offset = 0; offset < length;) {
        const size_t space_length = get_space_length(text + offset);
        if (!space_length)
            text[new_length++] = text[offset];
        else if (new_length > 0 && text[new_length - 1] != ' ')
            text[new_length++] = ' ';
        offset += max_size(space_length, 1);
    }
    new_length -= new_length > 0 && text[new_length - 1] == ' ';
    text[new_length] = '\0';
    return new_length;
}

// A tokenizer that discards case or spacing has less to predict, so every normalizer applies to every model.
static pn_status normalize_text(comparison *comparison, pn_error *error) {
    for (size_t i = 0; i < comparison->model_count; i++) {
        char *text = nullptr;
        size_t length = 0;
        TRY(pn_normalize_text(comparison->models[i].tokenizer, comparison->text, comparison->text_length,
                              &text, &length, error));
        pn_free(comparison->normalized_text);
        comparison->text = comparison->normalized_text = text;
        comparison->text_length = collapse_spaces(text, length);
    }
    return PN_OK;
}

// The special tokens that a tokenizer's template puts around a text.
typedef struct {
    int32_t *tokens;
    size_t token_count, prefix_count;
} token_template;

// Rewrites the tokens of an encoder's text so that every window has the template, such as [CLS] and [SEP].
static pn_status repeat_template(comparison *comparison, compared_model *model, token_template template,
                                 pn_error *error) {
    if (model->token_count <= comparison->window_length)
        return PN_OK;
    if (comparison->window_length < template.token_count + 2)
        return FAIL(error, PN_INVALID, "--ctx-size is %zu, but %s needs at least %zu for its special tokens",
                    comparison->window_length, model->handle.name, template.token_count + 2);
    const size_t body_length = comparison->window_length - 1 - template.token_count;
    const int32_t *body = model->tokens + template.prefix_count;
    size_t remaining_count = model->token_count - template.token_count;
    model->tokens = arena_alloc(&comparison->memory, divide_up(remaining_count, body_length),
                                comparison->window_length * sizeof(int32_t));
    if (!model->tokens)
        return OUT_OF_MEMORY(error);
    for (model->token_count = 0; remaining_count > 0;) {
        const size_t count = remaining_count <= body_length + 1 ? remaining_count : body_length;
        for (size_t i = 0; i < template.token_count + count; i++) {
            const bool is_prefix = i < template.prefix_count, is_suffix = i >= template.prefix_count + count;
            model->tokens[model->token_count++] = is_prefix   ? template.tokens[i]
                                                  : is_suffix ? template.tokens[i - count]
                                                              : *body++;
        }
        remaining_count -= count;
    }
    return PN_OK;
}

static pn_status build_windows(comparison *comparison, compared_model *model, pn_error *error) {
    const pn_model_info *info = model->handle.info;
    token_template template = {};
    TRY(encode_text(comparison, model->tokenizer, 0, &template.tokens, &template.token_count, error));
    while (template.prefix_count < min_size(template.token_count, model->token_count) &&
           template.tokens[template.prefix_count] == model->tokens[template.prefix_count])
        template.prefix_count++;
    if (info->kind != PN_DECODER)
        TRY(repeat_template(comparison, model, template, error));
    int32_t *inputs = model->input_tokens =
        copy_tokens(model->tokens, model->token_count, &comparison->memory);
    if (!inputs)
        return OUT_OF_MEMORY(error);
    for (size_t start = 0, count; (count = get_window_row_count(comparison, model, start));
         start += comparison->window_length - 1) {
        if (info->kind == PN_DECODER && template.prefix_count > 0)
            inputs[start] = template.tokens[0];
        if (info->kind == PN_ENCODER_DECODER) { // teacher forcing, with the source as the target
            inputs[start] = info->bos_token;
            memcpy(inputs + start + 1, model->tokens + start, (count - 1) * sizeof *inputs);
        }
    }
    return PN_OK;
}

pn_status comparison_tokenize(comparison *comparison, pn_error *error) {
    bool are_tokens_equal = false;
    TRY(encode_for_all_models(comparison, &are_tokens_equal, error));
    if (!are_tokens_equal) {
        TRY(normalize_text(comparison, error));
        TRY(encode_for_all_models(comparison, &are_tokens_equal, error));
    }
    for (size_t i = 0; i < comparison->model_count; i++) {
        compared_model *model = &comparison->models[i];
        // GPT-2 declares EOS as its unknown token, although it can encode any text.
        const int32_t unknown_token = pn_tokenizer_special(model->tokenizer, "unk");
        if (unknown_token != pn_tokenizer_special(model->tokenizer, "eos"))
            for (size_t j = 0; j < model->token_count; j++)
                model->unknown_token_count += model->tokens[j] == unknown_token;
        model->scored_byte_count = comparison->text_length;
        TRY(subtract_unscored_bytes(model->tokenizer, model->handle.info->bos_token, comparison->text,
                                    model->tokens, 1, nullptr, &model->scored_byte_count, error));
        TRY(build_windows(comparison, model, error));
    }
    return comparison_assign_blocks(comparison, error);
}
