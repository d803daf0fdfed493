#include "runtime/probe.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

static void free_pattern(executor *e) {
    e->backend->free_tensor(e->stream, e->probe.pattern);
    e->probe.pattern = (tensor_view){};
    e->probe.pattern_rows = 0;
}

void probe_set(executor *e, const pn_probe *options) {
    e->probe.options = options ? *options : (pn_probe){.method = e->backend->default_norm_method};
    e->probe.last_step_ns = clock_get_ns();
    free_pattern(e);
}

void probe_close(executor *e) {
    free_pattern(e);
    free(e->probe.pending);
    free(e->probe.qkv_copies);
}

pn_status probe_synchronize(executor *e, pn_error *error) {
    probe_state *probe = &e->probe;
    pn_status status = e->backend->synchronize(e->stream, error);
    if (probe->error.status != PN_OK)
        status = FAIL(error, probe->error.status, "%s", probe->error.message);
    const size_t count = status == PN_OK ? probe->pending_count : 0;
    probe->error.status = PN_OK;
    probe->pending_count = 0;
    if (count == 0)
        return status;
    // The time that the device's clock does not cover is the latency of the launch and the synchronization.
    uint64_t latency_ns = clock_get_ns() - probe->last_step_ns;
    for (size_t i = count; i-- > 0;) {
        const step_timing timing = e->backend->get_step_timing(e->stream, i);
        latency_ns -= min_size(latency_ns, timing.elapsed_ns);
        probe->pending[i].elapsed_ns = timing.elapsed_ns + (i == 0 ? latency_ns : 0);
        probe->pending[i].wait_ns = timing.wait_ns + (i == 0 ? latency_ns : 0);
    }
    for (size_t i = 0; i < count; i++)
        probe->options.on_step(probe->options.user, &probe->pending[i]);
    probe->last_step_ns = clock_get_ns();
    return PN_OK;
}

// The host's copy of `tensor`, which is complete once report_step has synchronized.
static const float *download_tensor(const executor *e, tensor_view tensor) {
    if (tensor.data && e->backend->download_tensor)
        e->backend->download_tensor(e->stream, tensor, e->row_count);
    return tensor.host;
}

// Completes the downloads so far. Returns false if the device has failed.
static bool wait_for_downloads(executor *e) {
    return !e->backend->synchronize ||
           (e->probe.error.status == PN_OK && e->backend->synchronize(e->stream, &e->probe.error) == PN_OK);
}

static const batch_row *get_pass_row(const executor *e, size_t row_index) {
    const batch *b = &e->batch;
    return &b->rows[e->row_count != b->row_count && b->output_count ? b->output_rows[row_index] : row_index];
}

static void report_step(executor *e, pn_step *step) {
    probe_state *probe = &e->probe;
    step->layer = e->layer_index;
    step->draft = e->network->is_draft;
    step->rows = (int)e->row_count;
    step->position = (int)get_pass_row(e, 0)->position;
    step->flops += probe->flops;
    probe->flops = 0;
    if (e->backend->synchronize && step->kind != PN_STEP_BEGIN && step->kind != PN_STEP_SAMPLE) {
        if (!probe->options.tensors) {
            e->backend->end_step(e->stream, probe->pending_count);
            probe->pending[probe->pending_count++] = *step;
            return;
        }
        if (!wait_for_downloads(e))
            return;
    }
    const uint64_t now_ns = clock_get_ns();
    step->elapsed_ns = now_ns - probe->last_step_ns;
    step->wait_ns = thread_pool_take_wait_ns(e->pool);
    probe->last_step_ns = now_ns;
    probe->options.on_step(probe->options.user, step);
}

static pn_status reserve_pattern(executor *e, pn_error *error) {
    size_t key_count = 0;
    for (const batch_sequence *s = e->batch.sequences; s < e->batch.sequences + e->batch.sequence_count; s++)
        key_count = max_size(key_count, max_size(s->length, s->source_length));
    const size_t stride = key_count * (size_t)e->model->spec.heads;
    if (stride == e->probe.pattern.stride && e->row_count <= e->probe.pattern_rows)
        return PN_OK;
    free_pattern(e);
    TRY(e->backend->allocate_tensor(e->stream, e->row_count, stride, &e->probe.pattern, error));
    e->probe.pattern_rows = e->row_count;
    return PN_OK;
}

static pn_status reserve_qkv_copies(executor *e, pn_error *error) {
    probe_state *probe = &e->probe;
    if (e->row_count <= probe->qkv_copy_rows)
        return PN_OK;
    free(probe->qkv_copies);
    probe->qkv_copies = calloc(2 * e->row_count, e->buffers.qkv.stride * sizeof(float));
    probe->qkv_copy_rows = probe->qkv_copies ? e->row_count : 0;
    return probe->qkv_copies ? PN_OK : OUT_OF_MEMORY(error);
}

pn_status probe_begin_pass(executor *e, pn_error *error) {
    probe_state *probe = &e->probe;
    if (probe->should_abort && probe->should_abort(probe->abort_user))
        return FAIL(error, PN_ABORTED, "the call was aborted by the context's callback");
    probe->flops = 0;
    if (probe->options.method > (e->backend->uses_host_memory ? PN_NAIVE : PN_FOLDED))
        return FAIL(error, PN_UNSUPPORTED,
                    "pn_probe.method %d is not supported on device %s; PN_FOLDED needs a GPU",
                    probe->options.method, e->backend->name);
    if (!probe->options.on_step)
        return PN_OK;
    if (probe->options.tensors)
        TRY(reserve_qkv_copies(e, error));
    if (probe->options.tensors && probe->options.attention_patterns)
        TRY(reserve_pattern(e, error));
    enum { MAX_LAYER_STEPS = 10, MAX_OTHER_STEPS = 8 };
    if (e->backend->synchronize && !probe->pending) {
        probe->pending =
            calloc(MAX_LAYER_STEPS * (size_t)e->model->info.layers + MAX_OTHER_STEPS, sizeof(pn_step));
        if (!probe->pending)
            return OUT_OF_MEMORY(error);
    }
    report_step(e, &(pn_step){.kind = PN_STEP_BEGIN});
    return PN_OK;
}

void probe_report(executor *e, pn_step_kind kind) {
    if (!e->probe.options.on_step)
        return;
    pn_step step = {.kind = kind};
    if (e->probe.options.tensors) {
        const activation_buffers *b = &e->buffers;
        step.stride = (kind == PN_STEP_FFN         ? b->hidden
                       : kind == PN_STEP_ATTENTION ? b->qkv
                                                   : b->residual)
                          .stride;
        step.out = kind == PN_STEP_FFN ? download_tensor(e, b->hidden) : nullptr;
        step.qkv = kind == PN_STEP_ATTENTION ? download_tensor(e, b->qkv) : nullptr;
        step.projected_qkv = step.normed_qkv = step.qkv;
        step.stream = kind == PN_STEP_EMBED ? download_tensor(e, b->residual) : nullptr;
    }
    report_step(e, &step);
}

// The copy of the projections before the QK-norm or, with `is_normed`, after it. nullptr if store_kv leaves
// that stage in place.
static float *get_qkv_copy(const executor *e, const attention_params *params, bool is_normed) {
    const bool is_overwritten = params->inverse_frequencies || (params->query_norm && !is_normed);
    const size_t row_index = is_normed && params->query_norm ? e->probe.qkv_copy_rows : 0;
    return is_overwritten && !params->is_cross ? e->probe.qkv_copies + row_index * e->buffers.qkv.stride
                                               : nullptr;
}

void probe_copy_qkv(executor *e, const attention_params *params) {
    float *projected =
        e->probe.options.on_step && e->probe.options.tensors ? get_qkv_copy(e, params, false) : nullptr;
    if (!projected)
        return;
    const tensor_view qkv = e->buffers.qkv;
    const size_t byte_count = e->row_count * qkv.stride * sizeof(float);
    download_tensor(e, qkv);
    if (!wait_for_downloads(e))
        return;
    memcpy(projected, qkv.host, byte_count);
    if (!params->query_norm || !params->inverse_frequencies)
        return;
    // The backend has no QK-norm apart from store_kv. So that runs once without RoPE, and `qkv` is restored;
    // the forward pass then overwrites the same cache entries.
    attention_params without_rope = *params;
    without_rope.inverse_frequencies = nullptr;
    without_rope.rotary_dim = 0;
    e->backend->store_kv(e->stream, &without_rope, qkv);
    download_tensor(e, qkv);
    if (!wait_for_downloads(e))
        return;
    memcpy(get_qkv_copy(e, params, true), qkv.host, byte_count);
    memcpy(qkv.host, projected, byte_count);
    if (e->backend->upload_tensor)
        e->backend->upload_tensor(e->stream, qkv, e->row_count);
}

void probe_report_attention(executor *e, const sublayer *sub) {
    if (!e->probe.options.on_step)
        return;
    const attention_params *params = &sub->attention;
    pn_step step = {.kind = PN_STEP_ATTENTION};
    for (size_t i = 0; i < e->row_count; i++) {
        const position_range keys = get_key_range(params, &e->batch, get_pass_row(e, i));
        step.flops += 4 * params->head_count * params->head_dim * (keys.end - keys.begin);
    }
    if (e->probe.options.tensors) {
        const float *projected = get_qkv_copy(e, params, false), *normed = get_qkv_copy(e, params, true);
        step.stride = e->buffers.qkv.stride;
        step.qkv = download_tensor(e, e->buffers.qkv);
        step.projected_qkv = projected ? projected : step.qkv;
        step.normed_qkv = normed ? normed : step.qkv;
        step.query_norm = params->query_norm ? &sub->query_norm->info : nullptr;
        step.key_norm = params->key_norm ? &sub->key_norm->info : nullptr;
        step.pattern = download_tensor(e, e->probe.pattern);
        step.key_count = e->probe.pattern.stride / params->head_count;
        step.attended = download_tensor(e, e->buffers.attended);
        step.attended_stride = e->buffers.attended.stride;
    }
    report_step(e, &step);
}

// Per element, LayerNorm computes a mean (1), a variance (2) and a scaling (2), then applies gamma and beta.
static const pn_norm_info *count_norm(const norm_layer *norm, size_t row_count, pn_step *step) {
    if (!norm)
        return nullptr;
    const size_t vector_count = (size_t)!!norm->info.gamma + !!norm->info.beta;
    step->flops +=
        row_count * norm->params.width * ((norm->params.kind == NORM_KIND_LAYER ? 5 : 3) + vector_count);
    step->bytes += (row_count + vector_count) * norm->params.width * sizeof(float);
    return &norm->info;
}

static bool has_moments(const norm_layer *norm) { return norm && norm->params.kind != NORM_KIND_DYT; }

void probe_report_add_norm(executor *e, const residual_norm *wiring, const add_norm_args *args) {
    if (!e->probe.options.on_step)
        return;
    const size_t element_count = args->row_count * args->width;
    const size_t tensor_count =
        1U + wiring->has_update + (wiring->has_update && !wiring->is_post_norm) + !!wiring->update_norm;
    pn_step step = {.kind = PN_STEP_ADD_NORM,
                    .flops = wiring->has_update ? element_count : 0,
                    .bytes = tensor_count * element_count * sizeof(float)};
    step.norm = count_norm(wiring->norm, args->row_count, &step);
    step.update_norm = count_norm(wiring->update_norm, args->row_count, &step);
    if (e->probe.options.tensors) {
        step.stride = args->x.stride;
        step.update = download_tensor(e, args->update);
        step.sum = download_tensor(e, args->sum);
        step.stream = download_tensor(e, args->x);
        step.out = download_tensor(e, args->out);
        step.moments = has_moments(wiring->norm) ? download_tensor(e, e->buffers.moments) : nullptr;
        step.update_moments =
            has_moments(wiring->update_norm) ? download_tensor(e, e->buffers.update_moments) : nullptr;
    }
    report_step(e, &step);
}
