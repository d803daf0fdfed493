#include "runtime/executor.h"

#include "runtime/probe.h"

// Logits are computed for at most this many bytes of rows at a time.
enum { LOGIT_BYTES = 40 << 20 };

static void free_buffers(const executor *e, const activation_buffers *buffers, arena *batch_memory) {
    for (size_t i = 0; i < COUNT(buffers->all); i++)
        e->backend->free_tensor(e->stream, buffers->all[i]);
    arena_free(batch_memory);
}

pn_status executor_reserve_rows(executor *e, size_t row_count, pn_error *error) {
    if (row_count <= e->row_capacity)
        return PN_OK;
    const model_weights *weights = &e->model->shared->weights;
    const layer_weights *layer = weights->layers;
    const size_t residual_stride = get_row_stride((size_t)e->model->spec.width);
    activation_buffers buffers = {
        .residual.stride = residual_stride,
        .normed.stride = residual_stride,
        .update.stride = residual_stride,
        .qkv.stride = get_row_stride(layer->qkv.output_count),
        .attended.stride = get_row_stride(layer->attention_out.input_count),
        .hidden.stride = get_row_stride(layer->ffn_down.input_count),
        .embedded.stride =
            weights->project_in.output_count ? get_row_stride(weights->project_in.input_count) : 0,
        .projected.stride =
            weights->project_out.output_count ? get_row_stride(weights->project_out.output_count) : 0,
        .moments.stride = 2,
        .update_moments.stride = 2};
    arena memory = {};
    const batch empty = {arena_alloc(&memory, row_count, sizeof(batch_row)),
                         arena_alloc(&memory, row_count, sizeof(uint32_t)),
                         arena_alloc(&memory, MAX_BATCH_SEQUENCES, sizeof(batch_sequence))};
    pn_status status = memory.has_failed ? OUT_OF_MEMORY(error) : PN_OK;
    for (tensor_view *tensor = buffers.all; tensor < buffers.all + COUNT(buffers.all) && status == PN_OK;
         tensor++)
        if (tensor->stride)
            status = e->backend->allocate_tensor(e->stream, row_count, tensor->stride, tensor, error);
    if (status != PN_OK) {
        free_buffers(e, &buffers, &memory);
        return status;
    }
    free_buffers(e, &e->buffers, &e->batch_memory);
    e->buffers = buffers;
    e->batch = empty;
    e->batch_memory = memory;
    e->row_capacity = row_count;
    return PN_OK;
}

pn_status executor_open(executor *e, const loaded_model *model, thread_pool *pool, pn_error *error) {
    const spec *s = &model->spec;
    const model_weights *weights = &model->shared->weights;
    const stream_shape shape = {
        .max_linear_inputs = max_size(max_size((size_t)s->width, weights->project_in.input_count),
                                      max_size(weights->layers->attention_out.input_count, (size_t)s->ffn)),
        .layer_count = (size_t)s->layers,
        .kv_head_count = (size_t)s->kv_heads,
        .head_dim = (size_t)s->head_dim,
        .rotary_dim = s->positions == POSITIONS_ROTARY ? (size_t)s->rotary_dim : 0,
        .context_length = (size_t)s->context,
        .compute_type = (pn_type)s->activations,
        .cache_type = spec_get_cache_type(s, model->backend->uses_host_memory),
        .window_layer_count = model->network.window_layer_count,
        .window = (size_t)s->window};
    *e = (executor){.model = model, .backend = model->backend, .pool = pool};
    TRY(e->backend->open_stream(model->device, pool, &shape, &e->stream, error));
    probe_set(e, nullptr);
    const size_t logit_count = (size_t)(s->labels ? s->labels : s->vocab);
    const size_t logit_rows =
        min_size(e->backend->max_batch_rows, LOGIT_BYTES / (logit_count * sizeof(float)));
    e->logit_row_capacity = TILE_ROWS * max_size(3, logit_rows / TILE_ROWS);
    TRY(e->backend->allocate_tensor(e->stream, e->logit_row_capacity, get_row_stride(logit_count), &e->logits,
                                    error));
    return executor_reserve_rows(e, e->backend->max_batch_rows, error);
}

void executor_close(executor *e) {
    if (!e->stream)
        return;
    probe_close(e);
    free_buffers(e, &e->buffers, &e->batch_memory);
    e->backend->free_tensor(e->stream, e->logits);
    e->backend->close_stream(e->stream);
}

pn_status executor_begin_pass(executor *e, const network *net, pn_error *error) {
    e->network = net;
    e->row_count = e->batch.row_count;
    e->layer_index = -1;
    e->input = e->buffers.residual;
    TRY(probe_begin_pass(e, error));
    return e->backend->begin_pass(e->stream, &e->batch, error);
}

pn_status executor_synchronize(executor *e, tensor_view result, size_t row_count, pn_error *error) {
    if (!e->backend->synchronize)
        return PN_OK;
    if (row_count)
        e->backend->download_tensor(e->stream, result, row_count);
    return probe_synchronize(e, error);
}

batch_row *batch_append(batch *b, batch_sequence sequence, const int32_t *tokens, size_t count,
                        size_t output_count) {
    batch_row *rows = b->rows + b->row_count;
    for (size_t i = 0; i < count; i++) {
        rows[i] =
            (batch_row){tokens[i], (uint32_t)(sequence.length - count + i), (uint32_t)b->sequence_count};
        if (i + output_count >= count)
            b->output_rows[b->output_count++] = (uint32_t)(b->row_count + i);
    }
    b->row_count += count;
    b->sequences[b->sequence_count++] = sequence;
    return rows;
}
