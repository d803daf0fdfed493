#include "generation/classification.h"

#include <math.h>
#include <string.h>

#include "generation/encoder_batch.h"

typedef struct {
    executor *executor;
    pn_classification *inputs;
    size_t input_count, label_count;
    size_t image_row_count; // CLS and the patches; 0 for a text model
    int32_t *image_tokens;  // [image_row_count] zeros, which no layer reads
    float *logits;          // [MAX_BATCH_SEQUENCES][label_count]
    pn_classification *batch_inputs[MAX_BATCH_SEQUENCES];
    pn_error *error;
} classifier;

// Writes a row of zeros for CLS, then each patch as a row [channel][y][x].
static void write_patches(const executor *e, const float *pixels, size_t row_index) {
    const size_t image_size = (size_t)e->model->spec.image_size;
    const size_t patch_size = (size_t)e->model->spec.patch_size;
    const size_t line_count = IMAGE_CHANNEL_COUNT * patch_size;
    memset(get_host_row(e->buffers.embedded, row_index), 0, line_count * patch_size * sizeof(float));
    for (size_t top = 0; top + patch_size <= image_size; top += patch_size)
        for (size_t left = 0; left + patch_size <= image_size; left += patch_size) {
            float *row = get_host_row(e->buffers.embedded, ++row_index);
            for (size_t line = 0; line < line_count; line++) {
                const size_t y = line / patch_size * image_size + top + line % patch_size;
                memcpy(row + line * patch_size, pixels + y * image_size + left, patch_size * sizeof(float));
            }
        }
}

static pn_status flush_batch(classifier *state) {
    executor *e = state->executor;
    if (e->batch.row_count == 0)
        return PN_OK;
    TRY(run_forward(e, &e->model->network, state->error));
    TRY(state->label_count ? read_logits(e, state->logits, state->error)
                           : executor_synchronize(e, e->input, 0, state->error));
    for (size_t i = 0; state->label_count && i < e->batch.sequence_count; i++) {
        pn_classification *input = state->batch_inputs[i];
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): add_input sets an input for each sequence
        memcpy(input->logits, state->logits + i * state->label_count, state->label_count * sizeof(float));
        for (size_t label = 0; label < state->label_count; label++)
            if (!isfinite(input->logits[label]))
                input->error.status = NOT_FINITE(&input->error, (size_t)0);
    }
    batch_clear(&e->batch);
    return PN_OK;
}

static pn_status add_input(classifier *state, pn_classification *input) {
    batch *b = &state->executor->batch;
    const size_t row_count = input->pixels ? state->image_row_count : input->count;
    if (!batch_has_capacity(state->executor, row_count))
        TRY(flush_batch(state));
    if (input->pixels)
        write_patches(state->executor, input->pixels, b->row_count);
    state->batch_inputs[b->sequence_count] = input;
    b->output_rows[b->output_count++] = (uint32_t)b->row_count;
    batch_row *rows = batch_append(b, (batch_sequence){.length = (uint32_t)row_count},
                                   input->pixels ? state->image_tokens : input->tokens, row_count, 0);
    for (size_t i = input->second_type_start; i > 0 && i < row_count; i++)
        rows[i].token_type = 1;
    return PN_OK;
}

static pn_status classify_all(classifier *state) {
    batch_clear(&state->executor->batch);
    for (size_t i = 0; i < state->input_count; i++)
        if (state->inputs[i].error.status == PN_OK)
            TRY(add_input(state, &state->inputs[i]));
    return flush_batch(state);
}

static pn_status reserve_input(const classifier *state, pn_classification *input) {
    if (state->image_row_count ? !input->pixels : input->pixels != nullptr)
        return FAIL(&input->error, PN_BAD_INPUT, "pn_classify: the model classifies %s",
                    input->pixels ? "texts, so pixels must be NULL" : "images, but pixels is NULL");
    if (!input->pixels)
        return encoder_reserve_text(state->executor, input->tokens, input->count, &input->error);
    batch_clear(&state->executor->batch);
    return executor_reserve_rows(state->executor, state->image_row_count, &input->error);
}

pn_status classify_inputs(executor *e, pn_classification *inputs, size_t input_count, pn_error *error) {
    const spec *s = &e->model->spec;
    classifier state = {e,
                        inputs,
                        input_count,
                        (size_t)e->model->info.label_count,
                        .image_row_count = s->image_size ? (size_t)s->context : 0,
                        .error = error};
    arena memory = {};
    state.image_tokens = arena_alloc(&memory, state.image_row_count, sizeof *state.image_tokens);
    state.logits = arena_alloc(&memory, MAX_BATCH_SEQUENCES, state.label_count * sizeof *state.logits);
    for (size_t i = 0; i < input_count; i++)
        inputs[i].error.status = reserve_input(&state, &inputs[i]);
    const pn_status status = memory.has_failed ? OUT_OF_MEMORY(error) : classify_all(&state);
    arena_free(&memory);
    return status;
}
