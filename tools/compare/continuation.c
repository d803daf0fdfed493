// Greedy continuations of the text's first words, and the token at which they diverge.
#include <string.h>

#include "compare/comparison.h"

static constexpr size_t PROMPT_WORD_COUNT = 7;
static constexpr size_t MAX_PROMPT_LENGTH = 100; // bytes

// The length of the first words, or of whole characters if there is no space, up to `max_length` bytes.
static size_t find_prompt_length(const char *text, size_t length, size_t max_length) {
    size_t prompt_length = 0, word_count = 0;
    for (size_t end = 1; end <= min_size(length, max_length) && word_count < PROMPT_WORD_COUNT; end++) {
        const bool is_word_end =
            (end == length || get_space_length(text + end)) && !get_space_length(text + end - 1);
        word_count += is_word_end;
        if (is_word_end || (word_count == 0 && (text[end] & 0xc0) != 0x80))
            prompt_length = end;
    }
    return prompt_length;
}

typedef struct {
    continuation *continuation;
    FILE *stream;
} continuation_writer;

static bool append_piece(void *user, const pn_piece *piece) {
    const continuation_writer *writer = user;
    continuation *result = writer->continuation;
    fwrite(piece->text, 1, piece->length, writer->stream);
    if (piece->token >= 0) {
        result->tokens[result->token_count] = piece->token;
        result->end_offsets[result->token_count++] = (size_t)ftell(writer->stream);
    }
    return true;
}

static void check_generation_step(void *user, const pn_step *step) {
    layer_trace *trace = user;
    detect_overflow(&trace->overflow_layer, step, trace->width);
}

static pn_status generate_continuation(comparison *comparison, compared_model *model,
                                       pn_generation *generation, pn_error *error) {
    continuation *result = &model->continuation;
    const size_t max_tokens = min_size(comparison->max_new_tokens, (size_t)model->handle.info->context);
    result->tokens = arena_alloc(&comparison->memory, max_tokens, sizeof *result->tokens);
    result->end_offsets = arena_alloc(&comparison->memory, max_tokens, sizeof *result->end_offsets);
    continuation_writer writer = {
        result, comparison->memory.has_failed ? nullptr : open_memstream(&result->text, &result->length)};
    if (!writer.stream)
        return OUT_OF_MEMORY(error);
    const pn_generate_options options = {.max_tokens = (int)max_tokens,
                                         .sampling = &(pn_sampling){.temperature = 0},
                                         .tokenizer = model->tokenizer,
                                         .drafting = PN_DRAFT_NEVER, // too short to amortize a draft model
                                         .on_piece = append_piece,
                                         .user = &writer};
    pn_context_probe(model->handle.context,
                     &(pn_probe){.on_step = check_generation_step, .user = &model->trace, .tensors = true});
    const pn_status status = pn_generate(model->handle.context, &options, generation, 1, error);
    const bool has_write_error = ferror(writer.stream);
    if (fclose(writer.stream) != 0 || has_write_error || !result->text)
        return OUT_OF_MEMORY(error);
    if (status == PN_NOT_FINITE)
        record_overflow(&model->trace.overflow_layer, (int)model->trace.layer_count);
    return status == PN_NOT_FINITE ? PN_OK : status;
}

// The index of the first token of `a` that differs from `b`, or SIZE_MAX: by id if `is_aligned`, else by
// text.
static size_t find_first_difference(const continuation *a, const continuation *b, bool is_aligned) {
    for (size_t i = 0; i < a->token_count; i++)
        if (is_aligned ? i == b->token_count || a->tokens[i] != b->tokens[i]
                       : strncmp(a->text, b->text, a->end_offsets[i]) != 0)
            return i;
    const bool has_equal_length = is_aligned ? a->token_count == b->token_count : a->length == b->length;
    return has_equal_length ? SIZE_MAX : a->token_count;
}

pn_status comparison_generate(comparison *comparison, pn_error *error) {
    compared_model *baseline = comparison->models, *end = baseline + comparison->model_count;
    size_t context_length = SIZE_MAX;
    for (const compared_model *model = baseline; model < end; model++) {
        if (model->handle.info->kind == PN_ENCODER)
            continue;
        context_length = min_size(context_length, (size_t)model->handle.info->context);
        comparison->is_text_prompt &= model->token_count < (size_t)model->handle.info->context;
    }
    if (context_length == SIZE_MAX) // all are encoders
        return PN_OK;
    comparison->prompt_length = comparison->is_text_prompt
                                    ? comparison->text_length
                                    : find_prompt_length(comparison->text, comparison->text_length,
                                                         min_size(MAX_PROMPT_LENGTH, context_length / 2));
    for (compared_model *model = baseline; model < end; model++) {
        if (model->handle.info->kind == PN_ENCODER)
            continue;
        int32_t *prompt = nullptr;
        size_t count = 0;
        TRY(pn_encode_prompt(model->tokenizer, comparison->text, comparison->prompt_length, &prompt, &count,
                             error));
        const pn_status status = generate_continuation(
            comparison, model, &(pn_generation){.prompt = prompt, .prompt_count = count}, error);
        pn_free(prompt);
        TRY(status);
        continuation *own = &model->continuation, *reference = &baseline->continuation;
        own->first_difference = SIZE_MAX;
        if (model->handle.info->kind != baseline->handle.info->kind)
            continue;
        own->first_difference = find_first_difference(own, reference, model->is_aligned);
        reference->first_difference =
            min_size(reference->first_difference, find_first_difference(reference, own, model->is_aligned));
    }
    return PN_OK;
}
