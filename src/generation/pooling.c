#include "generation/pooling.h"

#include <math.h>

#include "generation/encoder_batch.h"

typedef struct {
    pn_embedding *text;
    size_t first_row, row_count; // among the batch's output rows
    size_t first_position;       // of first_row in the text
} batch_entry;

typedef struct {
    executor *executor;
    const pooling_config *config;
    pn_embedding *texts;
    size_t text_count, max_token_count;
    size_t excluded_count; // leading tokens of each text that are not pooled
    batch_entry entries[MAX_BATCH_SEQUENCES];
    pn_error *error;
} embedder;

// Accumulates into the text's first row, since the caller's vector may be shorter than a row.
static void pool_text(void *argument, size_t entry_index, size_t) {
    const embedder *state = argument;
    const batch_entry entry = state->entries[entry_index];
    const pn_model_info *info = &state->executor->model->info;
    const size_t width = (size_t)info->width;
    const pooling_mode mode = state->config->mode;
    float *pooled = get_host_row(state->executor->input, entry.first_row);
    double weight_sum = 0;
    for (size_t row = 0; row < entry.row_count; row++) {
        const float *x = get_host_row(state->executor->input, entry.first_row + row);
        const float weight = mode == POOLING_WEIGHTED_MEAN ? (float)(entry.first_position + row + 1) : 1;
        weight_sum += weight;
#pragma omp simd
        for (size_t i = 0; i < width; i++) {
            const float sum = row == 0 ? weight * x[i] : pooled[i] + weight * x[i];
            pooled[i] = mode != POOLING_MAX ? sum : x[i] > pooled[i] ? x[i] : pooled[i];
        }
    }
    double squared_norm = 0;
    for (size_t i = 0; i < width; i++)
        squared_norm += (double)pooled[i] * pooled[i];
    double divisor = mode == POOLING_MAX ? 1 : mode == POOLING_MEAN_SQRT ? sqrt(weight_sum) : weight_sum;
    if (state->config->normalize)
        divisor = fmax(sqrt(squared_norm), 1e-12);
    for (int i = 0; i < info->embedding_dim; i++)
        entry.text->vector[i] = (float)(pooled[i] / divisor);
    if (!isfinite(squared_norm))
        error_set(&entry.text->error, PN_NOT_FINITE,
                  "the embedding is not finite: the weights contain a NaN or an infinity, or the model "
                  "overflows with this wiring");
}

// The `count` tokens that truncation keeps. The text's first and last token then replace those at the ends.
static const int32_t *get_kept_tokens(const embedder *state, const pn_embedding *text, size_t count) {
    return text->tokens + (state->config->truncation.is_left ? text->count - count : 0);
}

static pn_status flush_batch(embedder *state) {
    executor *e = state->executor;
    if (e->batch.row_count == 0)
        return PN_OK;
    TRY(run_forward(e, &e->model->network, state->error));
    TRY(executor_synchronize(e, e->input, e->row_count, state->error));
    thread_pool_parallel_for(e->pool, e->batch.sequence_count, pool_text, state);
    batch_clear(&e->batch);
    return PN_OK;
}

static pn_status add_text(embedder *state, pn_embedding *text) {
    batch *b = &state->executor->batch;
    const size_t count = min_size(text->count, state->max_token_count);
    if (!batch_has_capacity(state->executor, count))
        TRY(flush_batch(state));
    // With one output row, the other rows skip most of the last layer.
    const pooling_mode mode = state->config->mode;
    const size_t first_position = min_size(state->excluded_count, count - 1);
    const size_t output_count = mode == POOLING_CLS || mode == POOLING_LAST ? 1 : count - first_position;
    state->entries[b->sequence_count] = (batch_entry){text, b->output_count, output_count, first_position};
    batch_row *rows = batch_append(b, (batch_sequence){.length = (uint32_t)count},
                                   get_kept_tokens(state, text, count), count, output_count);
    rows[0].token = text->tokens[0];
    rows[count - 1].token = text->tokens[text->count - 1];
    if (mode == POOLING_CLS)
        b->output_rows[b->output_count - 1] = (uint32_t)(b->row_count - count + first_position);
    return PN_OK;
}

static pn_status embed_all(embedder *state) {
    batch_clear(&state->executor->batch);
    for (size_t i = 0; i < state->text_count; i++)
        if (state->texts[i].error.status == PN_OK)
            TRY(add_text(state, &state->texts[i]));
    return flush_batch(state);
}

static pn_status reserve_text(const embedder *state, bool truncates, pn_embedding *text) {
    if (text->count > state->max_token_count && !truncates)
        return FAIL(&text->error, PN_BAD_INPUT,
                    "the text has %zu tokens, but the model embeds at most %zu; shorten it, or truncate it "
                    "with --truncate",
                    text->count, state->max_token_count);
    const size_t count = min_size(text->count, state->max_token_count);
    TRY(encoder_reserve_text(state->executor, get_kept_tokens(state, text, count), count, &text->error));
    TRY(model_check_tokens(state->executor->model, text->tokens, 1, &text->error));
    return model_check_tokens(state->executor->model, text->tokens + text->count - 1, 1, &text->error);
}

pn_status embed_texts(executor *e, const pn_embed_options *options, pn_embedding *texts, size_t text_count,
                      pn_error *error) {
    const pooling_config *config = &e->model->pooling;
    if (config->pooling_error.status != PN_OK)
        return FAIL(error, config->pooling_error.status, "%s", config->pooling_error.message);
    if (*config->prompt && options->prompt_token_count == 0)
        return FAIL(error, PN_INVALID,
                    "pn_embed: the model has an embedding_prompt; prepend it to each text and set "
                    "prompt_token_count");
    embedder state = {e, config, texts, text_count, (size_t)e->model->spec.context, .error = error};
    state.excluded_count = config->excludes_prompt && *config->prompt ? options->prompt_token_count : 0;
    if (config->truncation.max_token_count)
        state.max_token_count = min_size(state.max_token_count, (size_t)config->truncation.max_token_count);
    for (size_t i = 0; i < text_count; i++)
        texts[i].error.status = reserve_text(&state, options->truncate, &texts[i]);
    return embed_all(&state);
}
