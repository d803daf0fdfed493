// Resolves a spec into sublayers. F is a sublayer, and N its norm:
//
//   pre        x + F(N(x))           post       N(x + F(x))
//   sandwich   x + N'(F(N(x)))       deepnorm   N(alpha x + F(x))
//   after      x + N(F(x))           parallel   x + attention(N1(x)) + ffn(N2(x))
//
// A norm that precedes a sublayer is fused with the previous sublayer's residual add. Each layer has its own
// wiring, so a Pre-Norm layer may follow a Post-Norm one, and then both norms run.
#include "model/sublayers.h"

#include <math.h>

typedef struct {
    const backend *backend;
    device *device;
    arena *memory;
    pn_error *error;
    pn_status status; // the first failure; later uploads do nothing
} builder;

static void *allocate(builder *b, size_t count, size_t size) {
    void *array = arena_alloc(b->memory, count, size);
    if (!array && b->status == PN_OK)
        b->status = OUT_OF_MEMORY(b->error);
    return array;
}

static const float *upload_vector(builder *b, const float *host, size_t count) {
    const float *uploaded = nullptr;
    if (host && b->status == PN_OK)
        b->status = b->backend->upload_vector(b->device, host, count, &uploaded, b->error);
    return uploaded;
}

static linear_layer upload_linear(builder *b, const packed_matrix *host) {
    linear_layer layer = {.host = host->output_count ? host : nullptr};
    if (layer.host && b->status == PN_OK)
        b->status = b->backend->upload_matrix(b->device, host, &layer.device, b->error);
    return layer;
}

static const norm_kind norm_kinds[] = {
    [NORM_LAYER] = NORM_KIND_LAYER, [NORM_RMS] = NORM_KIND_RMS, [NORM_DYT] = NORM_KIND_DYT};

// nullptr for norm=none.
static const norm_layer *upload_norm(builder *b, const spec *s, const pn_norm_info *info) {
    norm_layer *norm = s->norm == NORM_NONE ? nullptr : allocate(b, 1, sizeof *norm);
    if (!norm)
        return nullptr;
    const size_t width = (size_t)s->width;
    norm->info = *info;
    norm->info.beta = s->beta ? info->beta : nullptr;
    norm->info.width = s->width;
    norm->info.eps = s->eps;
    norm->params = (norm_params){norm_kinds[s->norm], width, s->eps, upload_vector(b, info->gamma, width),
                                 upload_vector(b, norm->info.beta, width)};
    return norm;
}

// An RMSNorm, whatever the other norms are. It has a gamma only if the checkpoint has one of its width.
static const norm_layer *upload_qk_norm(builder *b, const spec *s, pn_norm_info info, int head_count) {
    const int width = spec_get_qk_norm_width(s, head_count);
    info.gamma = info.width == width ? info.gamma : nullptr;
    return upload_norm(b, &(spec){.width = width, .norm = NORM_RMS, .eps = s->eps}, &info);
}

// Schedules `norm` directly after `previous`: fused into it, or in `unfused` if that has a norm already.
static void append_norm(residual_norm *previous, residual_norm *unfused, const norm_layer *norm) {
    *unfused = (residual_norm){.alpha = 1};
    (previous->norm ? unfused : previous)->norm = norm;
}

// Appends `added` to the network, with its norms where the wiring puts them.
static void append_sublayer(builder *b, const spec *s, network *net, sublayer added, const pn_norm_info *norm,
                            const pn_norm_info *update_norm) {
    sublayer *next = &net->sublayers[net->sublayer_count];
    residual_norm *previous = net->sublayer_count++ ? &next[-1].after : &net->after_embedding;
    const bool continues_layer = next > net->sublayers && next[-1].layer_index == added.layer_index;
    added.after = (residual_norm){.has_update = true, .alpha = 1};
    switch (s->wiring) {
    case WIRING_DEEPNORM:
        added.after.alpha = sqrtf(sqrtf(2 * (float)s->layers));
        [[fallthrough]];
    case WIRING_POST:
        added.after.norm = upload_norm(b, s, norm);
        added.after.is_post_norm = added.after.norm;
        break;
    case WIRING_AFTER:
        added.after.update_norm = upload_norm(b, s, norm);
        break;
    case WIRING_PARALLEL: // the layer adds once, after its last sublayer
        added.after.has_update = added.kind == SUBLAYER_FFN;
        added.update_mode = continues_layer ? OUTPUT_ADD : OUTPUT_STORE;
        if (!continues_layer || !s->shared_norm)
            append_norm(previous, &added.before, upload_norm(b, s, norm));
        break;
    case WIRING_SANDWICH:
        added.after.update_norm = upload_norm(b, s, update_norm);
        [[fallthrough]];
    default:
        append_norm(previous, &added.before, upload_norm(b, s, norm));
    }
    *next = added;
}

static bool is_window_layer(const spec *s, int layer_index) {
    return s->window_layers == WINDOW_ALL || s->window_layers == (layer_index % 2 ? WINDOW_ODD : WINDOW_EVEN);
}

static attention_params get_attention_params(const spec *s, int layer_index) {
    const float scale = s->scale_scores ? 1 / sqrtf((float)s->score_dim) : 1;
    return (attention_params){.layer_index = (size_t)layer_index,
                              .head_count = (size_t)s->heads,
                              .kv_head_count = (size_t)s->kv_heads,
                              .head_dim = (size_t)s->head_dim,
                              .window = is_window_layer(s, layer_index) ? (size_t)s->window : 0,
                              .scale = s->scale_by_layer ? scale / (float)(layer_index + 1) : scale,
                              .score_cap = s->score_cap};
}

static void add_qk_norms(builder *b, const spec *s, const layer_weights *layer, sublayer *sub) {
    sub->query_norm = upload_qk_norm(b, s, layer->query_norm, s->heads);
    sub->key_norm = upload_qk_norm(b, s, layer->key_norm, s->kv_heads);
    if (b->status == PN_OK) {
        sub->attention.query_norm = &sub->query_norm->params;
        sub->attention.key_norm = &sub->key_norm->params;
    }
}

static void build_layers(builder *b, const spec *s, const model_weights *weights, network *net) {
    const size_t head_count = (size_t)s->heads;
    const size_t max_distance = (size_t)s->bucket_distance;
    const float *frequencies = upload_vector(b, weights->inverse_frequencies, (size_t)s->rotary_dim / 2);
    const float *window_frequencies =
        upload_vector(b, weights->window_inverse_frequencies, (size_t)s->rotary_dim / 2);
    const float *slopes = upload_vector(b, weights->alibi_slopes, head_count);
    const float *bias = upload_vector(b, weights->relative_bias, head_count * (2 * max_distance + 1));
    net->sublayers = allocate(b, (size_t)s->layers, (weights->encoder ? 3 : 2) * sizeof *net->sublayers);
    for (int i = 0; i < s->layers && b->status == PN_OK; i++) {
        const layer_weights *layer = &weights->layers[i];
        const int layer_index = weights_get_layer_index(weights, i);
        const spec layer_spec = spec_get_layer(s, layer_index);
        sublayer self = {.layer_index = layer_index, .attention = get_attention_params(&layer_spec, i)};
        sublayer cross = self;
        self.in = upload_linear(b, &layer->qkv);
        self.out = upload_linear(b, &layer->attention_out);
        self.is_last_kv_store = i == s->layers - 1;
        self.attention.is_causal = s->kind != PN_ENCODER;
        self.attention.inverse_frequencies =
            window_frequencies && is_window_layer(&layer_spec, i) ? window_frequencies : frequencies;
        self.attention.rotary_dim = (size_t)s->rotary_dim;
        self.attention.alibi_slopes = slopes;
        self.attention.relative_bias = bias;
        self.attention.max_distance = max_distance;
        if (s->qk_norm)
            add_qk_norms(b, &layer_spec, layer, &self);
        append_sublayer(b, &layer_spec, net, self, &layer->attention_norm, &layer->attention_update_norm);
        if (weights->encoder) {
            cross.in = upload_linear(b, &layer->cross_query);
            cross.out = upload_linear(b, &layer->cross_out);
            cross.cross_kv = upload_linear(b, &layer->cross_kv);
            cross.attention.is_cross = true;
            append_sublayer(b, &layer_spec, net, cross, &layer->cross_norm, &layer->cross_update_norm);
        }
        sublayer ffn = {.kind = SUBLAYER_FFN, .layer_index = layer_index, .act = (activation)s->activation};
        ffn.gate = upload_linear(b, &layer->ffn_gate);
        ffn.in = upload_linear(b, &layer->ffn_up);
        ffn.out = upload_linear(b, &layer->ffn_down);
        append_sublayer(b, &layer_spec, net, ffn, &layer->ffn_norm, &layer->ffn_update_norm);
    }
}

// Renumbers a decoder's layers in the KV cache, so that those with a sliding window come first.
static void order_cache_layers(network *net, size_t layer_count) {
    for (sublayer *sub = net->sublayers; sub < net->sublayers + net->sublayer_count; sub++)
        if (sub->kind == SUBLAYER_ATTENTION)
            sub->attention.layer_index = sub->attention.window ? net->window_layer_count++ : --layer_count;
}

// Everything before the head. `net->token_table` is set already.
static void build_stack(builder *b, const spec *s, const model_weights *weights, network *net) {
    const size_t width = (size_t)s->width;
    net->compute_type = (pn_type)s->activations;
    net->project_in = upload_linear(b, &weights->project_in);
    net->embedding =
        (embed_params){.token_table = net->project_in.host ? nullptr : net->token_table,
                       .scale = s->scale_embedding ? sqrtf((float)width) : 1,
                       .position_table = upload_vector(b, weights->positions, (size_t)s->context * width),
                       .type_offset = upload_vector(b, weights->type_offset, width),
                       .width = width};
    const norm_layer *norm = s->embedding_norm ? upload_norm(b, s, &weights->embedding_norm) : nullptr;
    net->after_embedding = (residual_norm){.is_post_norm = norm, .alpha = 1, .norm = norm};
    build_layers(b, s, weights, net);
    if (s->window)
        order_cache_layers(net, (size_t)s->layers);
    net->final_norm = s->final_norm ? upload_norm(b, s, &weights->final_norm) : nullptr;
    if (b->status == PN_OK)
        append_norm(&net->sublayers[net->sublayer_count - 1].after, &net->before_head, net->final_norm);
}

static void build_head(builder *b, const spec *s, const model_weights *weights, network *net) {
    net->output_scale = s->scale_output ? 1 / sqrtf((float)s->width) : 1;
    net->project_out = upload_linear(b, &weights->project_out);
    net->head = upload_linear(b, &weights->head);
    net->logit_cap = s->logit_cap;
    net->project_activation = s->pooler == POOLER_RELU ? ACT_RELU : ACT_NONE;
    net->project_soft_cap = s->pooler == POOLER_TANH ? 1 : 0;
    if (s->head == HEAD_MASKED_LM) { // it has a LayerNorm of its own, whatever the stack's norms are
        const spec head_spec = {.width = s->width, .norm = NORM_LAYER, .eps = s->eps, .beta = true};
        net->project_activation = (activation)s->activation;
        net->head_norm = upload_norm(b, &head_spec, &weights->head_norm);
    }
}

pn_status network_build(const spec *s, const model_weights *weights, const backend *backend, device *device,
                        arena *memory, network *built, pn_error *error) {
    builder b = {.backend = backend, .device = device, .memory = memory, .error = error};
    *built = (network){};
    build_head(&b, s, weights, built);
    const bool is_tied = weights->embedding.panels == weights->head.panels;
    built->token_table = is_tied ? built->head.device : upload_linear(&b, &weights->embedding).device;
    network *encoder = weights->encoder ? allocate(&b, 1, sizeof *encoder) : nullptr;
    if (encoder) {
        const spec encoder_spec = spec_get_encoder(s);
        encoder->token_table = built->token_table;
        build_stack(&b, &encoder_spec, weights->encoder, encoder);
        built->encoder = encoder;
    }
    build_stack(&b, s, weights, built);
    return b.status;
}
