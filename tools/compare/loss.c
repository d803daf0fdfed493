// Bits per byte, and paired differences between models.
#include <math.h>

#include "compare/comparison.h"

// Writes each token's offset in the decoded text. Whitespace is not counted, since decoders differ in it.
static pn_status compute_token_offsets(const compared_model *model, uint32_t *offsets, size_t *total_length,
                                       pn_error *error) {
    pn_decoder *decoder = nullptr;
    pn_status status = pn_decoder_open(model->tokenizer, true, &decoder, error);
    for (size_t i = 0; i < model->token_count && status == PN_OK; i++) {
        const char *piece = "";
        size_t length = 0;
        offsets[i] = (uint32_t)*total_length;
        status = pn_decoder_push(decoder, model->tokens[i], &piece, &length, error);
        for (size_t j = 0; status == PN_OK && j < length; j++)
            *total_length += get_space_length(piece + j) != 1;
    }
    pn_decoder_close(decoder);
    return status;
}

// A text of n tokens gets sqrt(n) blocks, so that their count and their length both grow with it.
pn_status comparison_assign_blocks(comparison *comparison, pn_error *error) {
    size_t min_token_count = SIZE_MAX;
    for (size_t i = 0; i < comparison->model_count; i++)
        min_token_count = min_size(min_token_count, comparison->models[i].token_count);
    const size_t block_count = comparison->block_count =
        max_size((size_t)sqrt((double)min_token_count - 1), 1);
    for (size_t i = 0; i < comparison->model_count; i++) {
        compared_model *model = &comparison->models[i];
        model->block_losses = arena_alloc(&comparison->memory, block_count, sizeof(double));
        model->block_indices = arena_alloc(&comparison->memory, model->token_count, sizeof(uint32_t));
        if (comparison->memory.has_failed)
            return OUT_OF_MEMORY(error);
        size_t total_length = 0;
        TRY(compute_token_offsets(model, model->block_indices, &total_length, error));
        for (size_t j = 0; j < model->token_count; j++)
            model->block_indices[j] = (uint32_t)(model->block_indices[j] * block_count / (total_length + 1));
    }
    return PN_OK;
}

void add_token_loss(compared_model *model, size_t token_index, double loss) {
    mean_add_value(&model->loss, loss);
    model->block_losses[model->block_indices[token_index]] += loss / M_LN2 / (double)model->scored_byte_count;
}

double compute_bits_per_byte(const compared_model *model) {
    return model->loss.count > 0 ? model->loss.sum / M_LN2 / (double)model->scored_byte_count : NAN;
}

confidence_interval compute_loss_difference(const comparison *comparison, const compared_model *model,
                                            const compared_model *baseline) {
    if (model->loss.count == 0 || baseline->loss.count == 0)
        return (confidence_interval){NAN, NAN, NAN};
    return bootstrap_paired_difference(model->block_losses, baseline->block_losses, comparison->block_count);
}

const compared_model *find_winner(const comparison *comparison) {
    const compared_model *best = nullptr, *end = comparison->models + comparison->model_count;
    for (const compared_model *model = comparison->models; model < end; model++)
        if (compute_bits_per_byte(model) < (best ? compute_bits_per_byte(best) : INFINITY))
            best = model;
    const compared_model *winner = nullptr;
    for (const compared_model *model = comparison->models; best && model < end; model++) {
        if (model == best || !isfinite(compute_bits_per_byte(model)))
            continue;
        if (!interval_excludes_zero(compute_loss_difference(comparison, best, model)))
            return nullptr;
        winner = best;
    }
    return winner;
}
