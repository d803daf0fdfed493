// A probe records the forward pass on a tape. The backward pass then walks the sublayers in reverse, and
// recomputes what the probe does not show.
#include "analysis/gradients.h"

#include <math.h>
#include <string.h>

#include "analysis/backward.h"
#include "runtime/forward.h"
#include "runtime/probe.h"

// What one step of the forward pass needs for its derivative.
typedef struct tape_entry {
    struct tape_entry *previous;
    tensor_view input; // a sublayer's input, or the sum that a norm reads
    tensor_view qkv, pattern;
} tape_entry;

typedef struct {
    backward_context context;
    tape_entry *tape;
    pn_layer_gradient *layers; // squared norms, until the end
    tensor_view d_residual, d_input, d_update;
    arena memory;
} backward_pass;

static tensor_view allocate_tensor(const backward_pass *p, arena *memory, size_t width) {
    float *data = arena_alloc(memory, p->context.row_count, get_row_stride(width) * sizeof(float));
    return (tensor_view){data, data, get_row_stride(width)};
}

static tensor_view copy_tensor(backward_pass *p, const float *rows, size_t stride) {
    float *data = rows ? arena_alloc(&p->memory, p->context.row_count, stride * sizeof(float)) : nullptr;
    if (data)
        memcpy(data, rows, p->context.row_count * stride * sizeof(float));
    return (tensor_view){data, data, stride};
}

static void record_step(void *user, const pn_step *step) {
    backward_pass *p = user;
    const executor *e = p->context.executor;
    const bool is_sublayer = step->kind == PN_STEP_ATTENTION || step->kind == PN_STEP_FFN;
    tape_entry *entry = is_sublayer || step->norm ? arena_alloc(&p->memory, 1, sizeof *entry) : nullptr;
    if (!entry)
        return;
    *entry = (tape_entry){p->tape, copy_tensor(p, is_sublayer ? e->input.host : step->sum, e->input.stride),
                          copy_tensor(p, step->qkv, step->stride),
                          copy_tensor(p, step->pattern, e->probe.pattern.stride)};
    p->tape = entry;
}

static const tape_entry *pop_tape(backward_pass *p) {
    const tape_entry *entry = p->tape;
    p->tape = entry->previous;
    return entry;
}

// to = to_scale * to + from_scale * from
static void combine_tensors(const backward_pass *p, tensor_view to, float to_scale, tensor_view from,
                            float from_scale) {
    for (size_t i = 0; i < p->context.row_count * to.stride; i++)
        to.host[i] = to_scale * to.host[i] + from_scale * from.host[i];
}

static void recompute_linear(const backward_pass *p, const linear_layer *layer, tensor_view in,
                             tensor_view out) {
    const executor *e = p->context.executor;
    e->backend->linear(e->stream, &(linear_args){layer->device, p->context.row_count, in, out});
}

static void backward_norm_layer(backward_pass *p, const norm_layer *norm, tensor_view x, tensor_view d_x) {
    const double squared_norm = backward_norm(&p->context, &norm->params, 1, x, d_x);
    if (norm->info.layer >= 0)
        p->layers[norm->info.layer].total += squared_norm;
}

static void backward_add_norm(backward_pass *p, const residual_norm *step) {
    if (!step->has_update && !step->norm)
        return;
    if (step->norm && !step->is_post_norm)
        backward_norm_layer(p, step->norm, pop_tape(p)->input, p->d_input);
    combine_tensors(p, p->d_residual, 1, p->d_input, 1);
    if (step->norm && step->is_post_norm)
        backward_norm_layer(p, step->norm, pop_tape(p)->input, p->d_residual);
    if (step->has_update)
        combine_tensors(p, p->d_update, 0, p->d_residual, 1);
    combine_tensors(p, p->d_residual, step->alpha, p->d_input, 0);
    combine_tensors(p, p->d_input, 0, p->d_input, 0);
}

// Propagates `d_out` through a linear layer, and returns the squared norm of its parameters' gradient.
static double backward_layer(const backward_pass *p, const linear_layer *layer, tensor_view in,
                             tensor_view d_out, tensor_view d_in) {
    backward_linear(&p->context, layer->host, d_out, d_in);
    return measure_linear_gradient(&p->context, layer->host, layer->host->bias, in, d_out);
}

// The tensors of one sublayer: `inner` is the output of `in`, and `hidden` the input of `out`.
typedef struct {
    tensor_view inner, d_inner, gate, d_gate, hidden, d_hidden, update;
} sublayer_tensors;

static double backward_output(backward_pass *p, const sublayer *sub, const sublayer_tensors *t) {
    if (sub->after.update_norm) {
        recompute_linear(p, &sub->out, t->hidden, t->update);
        backward_norm_layer(p, sub->after.update_norm, t->update, p->d_update);
    }
    return backward_layer(p, &sub->out, t->hidden, p->d_update, t->d_hidden);
}

static void backward_ffn(backward_pass *p, const sublayer *sub, const tape_entry *entry,
                         const sublayer_tensors *t) {
    const size_t count = p->context.row_count * t->hidden.stride;
    recompute_linear(p, &sub->in, entry->input, t->inner);
    if (sub->gate.host)
        recompute_linear(p, &sub->gate, entry->input, t->gate);
    for (size_t i = 0; i < count; i++) { // d_inner and d_gate first hold the derivatives of `hidden`
        float slope = 0;
        const float value =
            evaluate_activation(sub->act, (sub->gate.host ? t->gate : t->inner).host[i], &slope);
        t->hidden.host[i] = sub->gate.host ? value * t->inner.host[i] : value;
        t->d_inner.host[i] = sub->gate.host ? value : slope;
        t->d_gate.host[i] = slope * t->inner.host[i];
    }
    pn_layer_gradient *result = &p->layers[sub->layer_index];
    result->ffn = backward_output(p, sub, t);
    result->ffn_output = measure_linear_gradient(&p->context, sub->out.host, false, t->hidden, p->d_update);
    for (size_t i = 0; i < count; i++) {
        t->d_inner.host[i] *= t->d_hidden.host[i];
        t->d_gate.host[i] *= t->d_hidden.host[i];
    }
    result->ffn += backward_layer(p, &sub->in, entry->input, t->d_inner, p->d_input);
    if (sub->gate.host)
        result->ffn += backward_layer(p, &sub->gate, entry->input, t->d_gate, p->d_input);
}

static void backward_attention_sublayer(backward_pass *p, const sublayer *sub, const tape_entry *entry,
                                        const sublayer_tensors *t) {
    const attention_params *params = &sub->attention;
    pn_layer_gradient *result = &p->layers[sub->layer_index];
    recompute_attended(&p->context, params, entry->qkv, entry->pattern, t->hidden);
    result->attention = backward_output(p, sub, t);
    backward_attention(&p->context, params, entry->qkv, entry->pattern, t->d_hidden, t->d_inner);
    if (params->query_norm && params->key_norm) {
        const size_t query_width = params->head_count * params->head_dim;
        const size_t key_width = params->kv_head_count * params->head_dim;
        recompute_linear(p, &sub->in, entry->input, t->inner);
        result->total += backward_norm(&p->context, params->query_norm,
                                       query_width / params->query_norm->width, t->inner, t->d_inner);
        result->total +=
            backward_norm(&p->context, params->key_norm, key_width / params->key_norm->width,
                          offset_columns(t->inner, query_width), offset_columns(t->d_inner, query_width));
    }
    result->attention += backward_layer(p, &sub->in, entry->input, t->d_inner, p->d_input);
}

static bool backward_sublayer(backward_pass *p, const sublayer *sub) {
    arena memory = {};
    const size_t inner_width = sub->in.host->output_count;
    const size_t hidden_width = sub->out.host->input_count;
    const sublayer_tensors tensors = {allocate_tensor(p, &memory, inner_width),
                                      allocate_tensor(p, &memory, inner_width),
                                      allocate_tensor(p, &memory, inner_width),
                                      allocate_tensor(p, &memory, inner_width),
                                      allocate_tensor(p, &memory, hidden_width),
                                      allocate_tensor(p, &memory, hidden_width),
                                      allocate_tensor(p, &memory, sub->out.host->output_count)};
    const bool is_allocated = !memory.has_failed;
    if (is_allocated) {
        backward_add_norm(p, &sub->after);
        (sub->kind == SUBLAYER_FFN ? backward_ffn : backward_attention_sublayer)(p, sub, pop_tape(p),
                                                                                 &tensors);
        backward_add_norm(p, &sub->before);
    }
    arena_free(&memory);
    return is_allocated;
}

// Replaces each row of logits with the gradient of the mean cross-entropy.
static void backward_loss(const backward_pass *p, const int32_t *targets, tensor_view logits) {
    const loaded_model *model = p->context.executor->model;
    const size_t vocab_size = (size_t)model->spec.vocab;
    const float cap = model->network.logit_cap;
    for (size_t row = 0; row < p->context.row_count; row++) {
        float *x = get_host_row(logits, row);
        const exp_sum total = model->kernels->sum_exponentials(x, vocab_size);
        for (size_t i = 0; i < vocab_size; i++) {
            const float d = expf(x[i] - total.max) / total.sum - (i == (size_t)targets[row] ? 1.0F : 0);
            x[i] = d * (cap > 0 ? 1 - x[i] * x[i] / (cap * cap) : 1) / (float)p->context.row_count;
        }
    }
}

static pn_status run_passes(backward_pass *p, executor *e, const int32_t *targets, pn_error *error) {
    const network *net = &e->model->network;
    const size_t width = net->embedding.width;
    const size_t vocab_size = (size_t)e->model->spec.vocab;
    for (size_t i = 0; i < COUNT(p->context.scratch); i++)
        p->context.scratch[i] = allocate_tensor(p, &p->memory, p->context.row_count);
    p->context.d_affine = arena_alloc(&p->memory, max_size(width, e->buffers.qkv.stride), 2 * sizeof(double));
    p->d_residual = allocate_tensor(p, &p->memory, width);
    p->d_input = allocate_tensor(p, &p->memory, width);
    p->d_update = allocate_tensor(p, &p->memory, width);
    const tensor_view d_projected = allocate_tensor(p, &p->memory, net->head.host->input_count);
    tensor_view logits = allocate_tensor(p, &p->memory, vocab_size);
    logits.stride = vocab_size;
    TRY(run_forward(e, net, error));
    if (p->memory.has_failed)
        return OUT_OF_MEMORY(error);
    TRY(read_logits(e, logits.host, error));

    backward_loss(p, targets, logits);
    backward_linear(&p->context, net->head.host, logits, net->project_out.host ? d_projected : p->d_input);
    if (net->project_out.host)
        backward_linear(&p->context, net->project_out.host, d_projected, p->d_input);
    combine_tensors(p, p->d_input, net->output_scale, p->d_input, 0);
    backward_add_norm(p, &net->before_head);
    for (size_t i = net->sublayer_count; i-- > 0;)
        if (!backward_sublayer(p, &net->sublayers[i]))
            return OUT_OF_MEMORY(error);
    backward_add_norm(p, &net->after_embedding);
    return PN_OK;
}

pn_status measure_gradients(executor *e, const int32_t *tokens, const int32_t *targets, size_t count,
                            pn_layer_gradient *layers, pn_error *error) {
    backward_pass p = {.context = {e, count}, .layers = layers};
    const size_t layer_count = (size_t)e->model->spec.layers;
    memset(layers, 0, layer_count * sizeof *layers);
    batch_clear(&e->batch);
    batch_append(&e->batch, (batch_sequence){.length = (uint32_t)count}, tokens, count, count);
    const pn_probe saved = e->probe.options;
    probe_set(e, &(pn_probe){record_step, &p, .tensors = true, .attention_patterns = true});
    const pn_status status = run_passes(&p, e, targets, error);
    probe_set(e, &saved);
    arena_free(&p.memory);
    for (pn_layer_gradient *g = layers; g < layers + layer_count; g++)
        *g = (pn_layer_gradient){sqrt(g->total + g->attention + g->ffn), sqrt(g->attention), sqrt(g->ffn),
                                 sqrt(g->ffn_output)};
    return status;
}
