// Contexts, and the public calls that run the model without sampling.
#include <stdlib.h>
#include <string.h>

#include "analysis/gradients.h"
#include "api/handles.h"
#include "generation/encoder_batch.h"
#include "generation/pooling.h"
#include "generation/scoring.h"
#include "runtime/probe.h"

enum : unsigned { ANY_KIND = ~0U };

pn_status pn_context_open(const pn_model *model, int thread_count, pn_context **context, pn_error *error) {
    *context = calloc(1, sizeof **context);
    if (!*context)
        return OUT_OF_MEMORY(error);
    (*context)->model = model;
    pn_status status = thread_pool_open(thread_count, &(*context)->pool, error);
    if (status == PN_OK)
        status = executor_open(&(*context)->executor, &model->model, (*context)->pool, error);
    if (status != PN_OK) {
        pn_context_close(*context);
        *context = nullptr;
    }
    return status;
}

void pn_context_close(pn_context *context) {
    if (!context)
        return;
    kv_cache_manager_close(&context->caches, &context->executor);
    executor_close(&context->executor);
    thread_pool_close(context->pool);
    free(context);
}

void pn_context_probe(pn_context *context, const pn_probe *probe) { probe_set(&context->executor, probe); }

void pn_context_set_abort_callback(pn_context *context, bool (*should_abort)(void *user), void *user) {
    context->executor.probe.should_abort = should_abort;
    context->executor.probe.abort_user = user;
}

pn_status check_context(const pn_context *context, const char *call, unsigned kind_mask, pn_error *error) {
    static const char *const remedies[] = {[PN_DECODER] = "a decoder; use `generate` or `score`",
                                           [PN_ENCODER] = "an encoder; use `embed` or `fill`",
                                           [PN_ENCODER_DECODER] = "an encoder-decoder; use `generate`"};
    const pn_model_info *info = &context->model->model.info;
    if (context->has_scheduler)
        return FAIL(error, PN_INVALID,
                    "`%s`: a scheduler is using this context; close it, or open another context", call);
    if (!(kind_mask >> info->kind & 1))
        return FAIL(error, PN_UNSUPPORTED, "`%s` is not supported by this %s model, which is %s", call,
                    info->family, info->label_count ? "a classifier; use `classify`" : remedies[info->kind]);
    return PN_OK;
}

// As check_context, for a call that takes tokens.
static pn_status check_text_context(const pn_context *context, const char *call, unsigned kind_mask,
                                    pn_error *error) {
    const pn_model_info *info = &context->model->model.info;
    if (info->image_size)
        return FAIL(error, PN_UNSUPPORTED,
                    "`%s` is not supported by this %s model, which reads images; use `classify`", call,
                    info->family);
    return check_context(context, call, kind_mask, error);
}

static pn_status check_head(const pn_model_info *info, pn_error *error) {
    if (info->has_head)
        return PN_OK;
    return FAIL(error, PN_UNSUPPORTED,
                "this %s model has no masked-LM head, so it cannot predict masked tokens; use `%s`, or a "
                "model such as bert-base-uncased",
                info->family, info->label_count ? "classify" : "embed");
}

// Runs `tokens` in batches, after those of `sequence`, and writes the logits of the last `output_count`.
static pn_status run_tokens(executor *e, batch_sequence sequence, const int32_t *tokens, size_t token_count,
                            size_t output_count, float *logits, pn_error *error) {
    for (size_t first = 0, count; first < token_count; first += count) {
        count = min_size(e->backend->max_batch_rows, token_count - first);
        const size_t later_count = token_count - first - count;
        const size_t batch_output_count = min_size(count, output_count - min_size(output_count, later_count));
        sequence.length += (uint32_t)count;
        batch_clear(&e->batch);
        batch_append(&e->batch, sequence, tokens + first, count, batch_output_count);
        TRY(run_forward(e, &e->model->network, error));
        TRY(read_logits(e, logits, error));
        if (batch_output_count)
            logits += batch_output_count * (size_t)e->model->spec.vocab;
    }
    return PN_OK;
}

// Recomputes the keys that a sliding-window layer overwrote before the sequence was truncated. The probe has
// seen these tokens already.
static pn_status restore_kv_cache(executor *e, const kv_slot *slot, pn_error *error) {
    const pn_probe probe = e->probe.options;
    probe_set(e, nullptr);
    const pn_status status = run_tokens(e, (batch_sequence){slot->sequence.cache}, slot->tokens,
                                        slot->sequence.length, 0, nullptr, error);
    probe_set(e, &probe);
    return status;
}

static pn_status run_decoder(executor *e, kv_slot *slot, const int32_t *tokens, size_t count,
                             size_t output_count, float *logits, pn_error *error) {
    batch_sequence *sequence = &slot->sequence;
    const size_t context_length = (size_t)e->model->spec.context;
    const size_t length = sequence->length + count;
    if (count > context_length - sequence->length)
        return FAIL(error, PN_BAD_INPUT,
                    "%zu tokens do not fit in the model's context of %zu; use a shorter text", length,
                    context_length);
    TRY(model_check_tokens(e->model, tokens, count, error));
    TRY(kv_slot_reserve_tokens(slot, length, error));
    TRY(e->backend->reserve_kv_cache(e->stream, &sequence->cache, length, error));
    if (!executor_can_resume(e, sequence->cache, sequence->length))
        TRY(restore_kv_cache(e, slot, error));
    TRY(run_tokens(e, *sequence, tokens, count, output_count, logits, error));
    for (size_t i = 0; i < count; i++)
        slot->tokens[sequence->length++] = tokens[i];
    return PN_OK;
}

pn_status pn_forward(pn_context *context, const int32_t *tokens, size_t count, size_t output_count,
                     float *logits, pn_error *error) {
    TRY(check_text_context(context, "pn_forward", ANY_KIND, error));
    const pn_model_info *info = &context->model->model.info;
    if (output_count > count)
        return FAIL(error, PN_INVALID, "pn_forward: logits requested for %zu tokens, but count is %zu",
                    output_count, count);
    if (info->kind == PN_ENCODER_DECODER && !context->caches.slots[0].sequence.source_length)
        return FAIL(error, PN_INVALID, "an encoder-decoder needs a source text; call pn_read_source first");
    logits = output_count ? logits : nullptr;
    if (info->kind != PN_ENCODER)
        return run_decoder(&context->executor, context->caches.slots, tokens, count, output_count, logits,
                           error);
    if (logits)
        TRY(check_head(info, error));
    return encoder_read_logits(&context->executor, tokens, count, output_count, -1, logits, error);
}

pn_status pn_fill(pn_context *context, const int32_t *tokens, size_t count, int32_t mask, float *logits,
                  pn_error *error) {
    TRY(check_text_context(context, "fill", 1U << PN_ENCODER, error));
    TRY(check_head(&context->model->model.info, error));
    return encoder_read_logits(&context->executor, tokens, count, 0, mask, logits, error);
}

static pn_status run_logit_lens(executor *e, const float *residual, size_t row_count, float *logits,
                                pn_error *error) {
    const network *net = &e->model->network;
    const size_t width = net->embedding.width;
    for (size_t first = 0, count; first < row_count; first += count) {
        count = min_size(e->backend->max_batch_rows, row_count - first);
        batch_clear(&e->batch);
        for (uint32_t i = 0; i < count; i++) {
            memcpy(get_host_row(e->buffers.residual, i), residual + (first + i) * width,
                   width * sizeof(float));
            e->batch.rows[e->batch.row_count++] = (batch_row){};
            e->batch.output_rows[e->batch.output_count++] = i;
        }
        TRY(executor_begin_pass(e, net, error));
        if (e->backend->upload_tensor)
            e->backend->upload_tensor(e->stream, e->buffers.residual, count);
        run_add_norm(e, &(residual_norm){.alpha = 1, .norm = net->final_norm});
        TRY(read_logits(e, logits + first * (size_t)e->model->spec.vocab, error));
    }
    return PN_OK;
}

pn_status pn_unembed(pn_context *context, const float *residual, size_t row_count, float *logits,
                     pn_error *error) {
    TRY(check_context(context, "pn_unembed", ANY_KIND, error));
    TRY(check_head(&context->model->model.info, error));
    pn_probe *probe = &context->executor.probe.options;
    const pn_probe saved = *probe;
    *probe = (pn_probe){};
    const pn_status status = run_logit_lens(&context->executor, residual, row_count, logits, error);
    *probe = saved;
    return status;
}

pn_status pn_read_source(pn_context *context, const int32_t *tokens, size_t count, pn_error *error) {
    TRY(check_context(context, "pn_read_source", 1U << PN_ENCODER_DECODER, error));
    batch_sequence *sequence = &context->caches.slots[0].sequence;
    TRY(encode_source(&context->executor, sequence, tokens, count, error));
    sequence->length = 0;
    return PN_OK;
}

pn_status pn_measure_gradients(pn_context *context, const int32_t *tokens, const int32_t *targets,
                               size_t count, pn_layer_gradient *layers, pn_error *error) {
    const loaded_model *model = &context->model->model;
    TRY(check_context(context, "pn_measure_gradients", 1U << PN_DECODER | 1U << PN_ENCODER, error));
    if (!model->backend->uses_host_memory)
        return FAIL(error, PN_UNSUPPORTED, "gradients are not supported on device %s; use the CPU",
                    model->backend->name);
    if (model->spec.head != HEAD_LINEAR)
        return FAIL(error, PN_UNSUPPORTED, "gradients need a model with head=linear");
    const size_t max_count = min_size(PN_MAX_GRADIENT_TOKENS, (size_t)model->spec.context);
    if (count == 0 || count > max_count)
        return FAIL(error, PN_BAD_INPUT, "pn_measure_gradients: count is %zu, but must be 1 to %zu", count,
                    max_count);
    TRY(model_check_tokens(model, tokens, count, error));
    TRY(model_check_tokens(model, targets, count, error));
    return measure_gradients(&context->executor, tokens, targets, count, layers, error);
}

void pn_truncate(pn_context *context, size_t length) {
    batch_sequence *sequence = &context->caches.slots[0].sequence;
    if (!context->has_scheduler)
        sequence->length = (uint32_t)min_size(sequence->length, length);
}

pn_status pn_score(pn_context *context, const pn_score_options *options, pn_scoring *texts, size_t count,
                   pn_error *error) {
    TRY(check_context(context, "score", 1U << PN_DECODER, error));
    pn_truncate(context, 0);
    TRY(score_texts(&context->executor, &context->caches.slots[0].sequence.cache,
                    options ? options : &(const pn_score_options){}, texts, count, error));
    TRY_EACH(texts, count, error);
    return PN_OK;
}

pn_status pn_embed(pn_context *context, const pn_embed_options *options, pn_embedding *texts, size_t count,
                   pn_error *error) {
    TRY(check_text_context(context, "embed", 1U << PN_ENCODER, error));
    TRY(embed_texts(&context->executor, options ? options : &(const pn_embed_options){}, texts, count,
                    error));
    TRY_EACH(texts, count, error);
    return PN_OK;
}
