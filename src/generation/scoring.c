#include "generation/scoring.h"

#include <math.h>

#include "generation/encoder_batch.h"

enum { DEFAULT_WINDOW = 4096 };

// The token that an output row predicts.
typedef struct {
    pn_scoring *text;
    size_t token_index;
} target;

typedef struct {
    executor *executor;
    kv_cache **cache;
    pn_scoring *texts;
    size_t text_count, window, stride;
    int32_t bos_token;
    // For each output row of the batch:
    target *targets;
    int32_t *target_tokens;
    float *logprobs;
    pn_error *error;
} scorer;

pn_status compute_batch_logprobs(executor *e, const int32_t *targets, float *logprobs,
                                 logits_reader *read_chunk, void *argument, pn_error *error) {
    const size_t output_count = e->batch.output_count;
    TRY(run_forward(e, &e->model->network, error));
    prepare_head(e);
    for (size_t first = 0, count; first < output_count; first += count) { // in chunks of equal size
        count = divide_up(output_count - first, divide_up(output_count - first, e->logit_row_capacity));
        compute_logits(e, first, count);
        e->backend->compute_logprobs(e->stream, e->logits, count, (size_t)e->model->spec.vocab,
                                     targets + first, logprobs + first);
        TRY(executor_synchronize(e, e->logits, read_chunk ? count : 0, error));
        if (read_chunk)
            read_chunk(argument, first, count);
    }
    return output_count ? PN_OK : executor_synchronize(e, e->logits, 0, error);
}

static pn_status flush_batch(const scorer *s, pn_error *error) {
    batch *b = &s->executor->batch;
    if (b->row_count)
        TRY(compute_batch_logprobs(s->executor, s->target_tokens, s->logprobs, nullptr, nullptr, error));
    for (size_t i = 0; i < b->output_count; i++) {
        const target t = s->targets[i];
        t.text->logprobs[t.token_index - 1] = s->logprobs[i];
        if (!isfinite(s->logprobs[i]) && t.text->error.status == PN_OK)
            (void)NOT_FINITE(&t.text->error, t.token_index - 1);
    }
    batch_clear(b);
    return PN_OK;
}

// Scores the tokens from `first_scored` to `end` in the window that begins at `start`. Its last token is
// never an input.
static pn_status add_window(const scorer *s, pn_scoring *text, size_t start, size_t end, size_t first_scored,
                            pn_error *error) {
    executor *e = s->executor;
    const size_t max_rows = e->backend->max_batch_rows;
    const size_t input_count = end - start - 1;
    batch_sequence sequence = {};
    for (size_t first = start, count; first < end - 1; first += count) {
        count = min_size(max_rows, end - 1 - first);
        if (!batch_has_capacity(e, count))
            TRY(flush_batch(s, error));
        if (input_count > max_rows && first == start) {
            TRY(e->backend->reserve_kv_cache(e->stream, s->cache, input_count, error));
            sequence.cache = *s->cache;
        }
        const size_t first_target = min_size(max_size(first + 1, first_scored), first + count + 1);
        for (size_t i = first_target, row = e->batch.output_count; i <= first + count; i++, row++) {
            s->targets[row] = (target){text, i};
            s->target_tokens[row] = text->tokens[i];
        }
        sequence.length += (uint32_t)count;
        batch_row *rows =
            batch_append(&e->batch, sequence, text->tokens + first, count, first + count + 1 - first_target);
        if (first == start && text->tokens[0] == s->bos_token)
            rows[0].token = s->bos_token;
    }
    return PN_OK;
}

static pn_status score_all(const scorer *s) {
    pn_error *error = s->error;
    batch_clear(&s->executor->batch);
    for (pn_scoring *text = s->texts; text < s->texts + s->text_count; text++) {
        text->error.status = model_check_tokens(s->executor->model, text->tokens, text->count, &text->error);
        for (size_t i = 1; i < text->count; i++)
            text->logprobs[i - 1] = NAN;
        for (size_t start = 0, end = 0; end < text->count && text->error.status == PN_OK;
             start += s->stride) {
            const size_t first_scored = end;
            end = min_size(start + s->window, text->count);
            TRY(add_window(s, text, start, end, first_scored, error));
        }
    }
    return flush_batch(s, error);
}

// The token that the tokenizer's template prepends, or -1.
static pn_status get_template_bos(const pn_tokenizer *tokenizer, int32_t *bos_token, pn_error *error) {
    int32_t *tokens = nullptr;
    size_t count = 0;
    TRY(pn_encode(tokenizer, "", 0, true, &tokens, &count, error));
    *bos_token = count ? tokens[0] : -1;
    pn_free(tokens);
    return PN_OK;
}

pn_status score_texts(executor *e, kv_cache **cache, const pn_score_options *options, pn_scoring *texts,
                      size_t text_count, pn_error *error) {
    const int limit = e->model->spec.context;
    const int window = options->context ? options->context : limit < DEFAULT_WINDOW ? limit : DEFAULT_WINDOW;
    if (window < 2 || window > limit)
        return FAIL(error, PN_INVALID, "a context of %d tokens: this model takes 2 to %d", window, limit);
    const int stride = options->stride ? options->stride : window - 1;
    if (stride < 1 || stride > window)
        return FAIL(error, PN_INVALID, "a stride of %d tokens: it must be 1 to the context, %d", stride,
                    window);
    int32_t bos_token = e->model->info.bos_token;
    if (options->tokenizer)
        TRY(get_template_bos(options->tokenizer, &bos_token, error));
    arena memory = {};
    const size_t max_rows = e->backend->max_batch_rows;
    scorer s = {e,
                cache,
                texts,
                text_count,
                (size_t)window,
                (size_t)stride,
                bos_token,
                arena_alloc(&memory, max_rows, sizeof(target)),
                arena_alloc(&memory, max_rows, sizeof(int32_t)),
                arena_alloc(&memory, max_rows, sizeof(float)),
                error};
    const pn_status status = memory.has_failed ? OUT_OF_MEMORY(error) : score_all(&s);
    arena_free(&memory);
    return status;
}
