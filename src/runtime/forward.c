// The Transformer. A sublayer writes its result to `update` and never touches the residual stream; the step
// after it adds that result and normalizes, in one kernel, however the model is wired.
#include "runtime/forward.h"

#include "runtime/probe.h"

void run_linear(executor *e, const linear_layer *layer, linear_args args) {
    args.weights = layer->device;
    args.row_count = e->row_count;
    args.compute_type = e->network->compute_type;
    e->backend->linear(e->stream, &args);
    const size_t output_count = args.panels ? args.panel_count * PANEL : layer->host->output_count;
    e->probe.flops += (args.gate ? 4 : 2) * e->row_count * layer->host->input_count * output_count;
}

// Drops the rows that need no logits.
static void select_output_rows(executor *e) {
    const tensor_view live[] = {e->buffers.residual, e->buffers.normed, e->buffers.qkv};
    if (e->row_count != e->batch.output_count)
        e->backend->select_output_rows(e->stream, live, COUNT(live));
    e->row_count = e->batch.output_count;
}

static void run_embedding(executor *e, const network *net) {
    const activation_buffers *b = &e->buffers;
    if (net->project_in.host) {
        const embed_params lookup = {net->token_table, 1, .width = net->project_in.host->input_count};
        if (net->token_table)
            e->backend->embed(e->stream, &lookup, b->embedded);
        else if (e->backend->upload_tensor) // the caller has written an image's patches
            e->backend->upload_tensor(e->stream, b->embedded, e->row_count);
        run_linear(e, &net->project_in, (linear_args){.in = b->embedded, .out = b->residual});
    }
    e->backend->embed(e->stream, &net->embedding, b->residual);
    probe_report(e, PN_STEP_EMBED);
}

static void run_attention(executor *e, const sublayer *sub) {
    const activation_buffers *b = &e->buffers;
    run_linear(e, &sub->in, (linear_args){.in = e->input, .out = b->qkv});
    probe_copy_qkv(e, &sub->attention);
    if (!sub->attention.is_cross)
        e->backend->store_kv(e->stream, &sub->attention, b->qkv);
    if (sub->is_last_kv_store && !e->probe.options.tensors)
        select_output_rows(e);
    e->backend->attend(e->stream, &sub->attention, b->qkv, b->attended, e->probe.pattern);
    run_linear(e, &sub->out, (linear_args){.in = b->attended, .out = b->update, .mode = sub->update_mode});
    probe_report_attention(e, sub);
}

static void run_ffn(executor *e, const sublayer *sub) {
    const activation_buffers *b = &e->buffers;
    run_linear(e, &sub->in,
               (linear_args){.in = e->input, .out = b->hidden, .act = sub->act, .gate = sub->gate.device});
    run_linear(e, &sub->out, (linear_args){.in = b->hidden, .out = b->update, .mode = sub->update_mode});
    probe_report(e, PN_STEP_FFN);
}

pn_status run_forward(executor *e, const network *net, pn_error *error) {
    TRY(executor_begin_pass(e, net, error));
    run_embedding(e, net);
    run_add_norm(e, &net->after_embedding);
    for (const sublayer *sub = net->sublayers; sub < net->sublayers + net->sublayer_count; sub++) {
        run_add_norm(e, &sub->before); // usually empty: fused into the previous sublayer's `after`
        e->layer_index = sub->layer_index;
        if (sub->kind == SUBLAYER_FFN)
            run_ffn(e, sub);
        else
            run_attention(e, sub);
        run_add_norm(e, &sub->after); // Pre-Norm: the next sublayer's norm. Post-Norm: its own.
        e->layer_index = -1;
    }
    run_add_norm(e, &net->before_head);
    select_output_rows(e);
    return PN_OK;
}

void store_cross_kv(executor *e, const network *decoder) {
    for (const sublayer *sub = decoder->sublayers; sub < decoder->sublayers + decoder->sublayer_count; sub++)
        if (sub->kind == SUBLAYER_ATTENTION && sub->attention.is_cross) {
            e->layer_index = sub->layer_index;
            run_linear(e, &sub->cross_kv, (linear_args){.in = e->input, .out = e->buffers.qkv});
            e->backend->store_kv(e->stream, &sub->attention, e->buffers.qkv);
            probe_report(e, PN_STEP_ATTENTION);
        }
}
