#include "generation/encoder_batch.h"

pn_status encoder_reserve_text(executor *e, const int32_t *tokens, size_t count, pn_error *error) {
    const spec *s = &e->model->spec;
    if (count == 0)
        return FAIL(error, PN_BAD_INPUT, "the text has no tokens; give some text");
    if (count > (size_t)s->context)
        return FAIL(error, PN_BAD_INPUT,
                    "the text has %zu tokens, but the model's context holds %d; shorten it%s", count,
                    s->context, s->positions == POSITIONS_LEARNED ? "" : ", or raise the model's context=");
    TRY(model_check_tokens(e->model, tokens, count, error));
    for (size_t i = 0; s->skips_padding && i < count; i++)
        if (tokens[i] == s->position_offset - 1)
            return FAIL(error, PN_BAD_INPUT,
                        "the text contains the padding token, %d, which is not supported; remove it",
                        tokens[i]);
    batch_clear(&e->batch);
    return executor_reserve_rows(e, count, error);
}

bool batch_has_capacity(const executor *e, size_t count) {
    const batch *b = &e->batch;
    return b->row_count == 0 ||
           (b->sequence_count < MAX_BATCH_SEQUENCES && b->row_count + count <= e->backend->max_batch_rows);
}

pn_status encode_source(executor *e, batch_sequence *sequence, const int32_t *tokens, size_t count,
                        pn_error *error) {
    TRY(encoder_reserve_text(e, tokens, count, error));
    sequence->source_length = 0;
    TRY(e->backend->reserve_kv_cache(e->stream, &sequence->cross_cache, count, error));
    const batch_sequence source = {nullptr, sequence->cross_cache, (uint32_t)count, (uint32_t)count};
    batch_append(&e->batch, source, tokens, count, count);
    TRY(run_forward(e, e->model->network.encoder, error));
    store_cross_kv(e, &e->model->network);
    TRY(executor_synchronize(e, e->input, 0, error));
    sequence->source_length = (uint32_t)count;
    return PN_OK;
}

pn_status encoder_read_logits(executor *e, const int32_t *tokens, size_t count, size_t output_count,
                              int32_t mask_token, float *logits, pn_error *error) {
    TRY(encoder_reserve_text(e, tokens, count, error));
    batch *b = &e->batch;
    batch_append(b, (batch_sequence){.length = (uint32_t)count}, tokens, count, 0);
    for (uint32_t i = 0; i < count; i++)
        if (!logits || i + output_count >= count || tokens[i] == mask_token)
            b->output_rows[b->output_count++] = i;
    TRY(run_forward(e, &e->model->network, error));
    return logits ? read_logits(e, logits, error) : executor_synchronize(e, e->input, 0, error);
}
