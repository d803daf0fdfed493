// Gives the weights the shapes that the spec requires, and loads them from a source.
#include <stdio.h>
#include <string.h>

#include "model/loader.h"
#include "model/outliers.h"

static float *load_gamma(loader *l, tensor_role role, int layer_index, size_t width) {
    float *gamma = load_vector(l, role, layer_index, false, width);
    for (size_t i = 0; gamma && l->source->family->has_unit_offset_norm && i < width; i++)
        gamma[i] += 1;
    return gamma;
}

// A norm's name and layer, without its parameters.
static pn_norm_info create_norm(loader *l, const model_weights *weights, tensor_role role, int layer_index) {
    char *name = loader_allocate(l, NAME_SIZE, 1);
    const int model_layer_index = weights_get_layer_index(weights, layer_index);
    if (name && !l->source->family->names[role] && (role == QUERY_NORM || role == KEY_NORM))
        snprintf(name, NAME_SIZE, "layers.%d.%c_norm", model_layer_index, role == QUERY_NORM ? 'q' : 'k');
    else if (name)
        source_get_module_name(l->source, role, layer_index, name);
    return (pn_norm_info){.name = name, .layer = model_layer_index};
}

static pn_norm_info load_norm(loader *l, const model_weights *weights, tensor_role role, int layer_index) {
    const size_t width = (size_t)l->source->spec.width;
    pn_norm_info norm = create_norm(l, weights, role, layer_index);
    norm.gamma = load_gamma(l, role, layer_index, width);
    norm.beta = l->source->stored.beta ? load_vector(l, role, layer_index, true, width) : nullptr;
    return norm;
}

static pn_norm_info load_qk_norm(loader *l, const model_weights *weights, tensor_role role, int layer_index) {
    const spec *s = &l->source->stored;
    pn_norm_info norm = create_norm(l, weights, role, layer_index);
    if (s->qk_norm) {
        norm.width = spec_get_qk_norm_width(s, role == QUERY_NORM ? s->heads : s->kv_heads);
        norm.gamma = load_gamma(l, role, layer_index, (size_t)norm.width);
    }
    return norm;
}

// A norm without gamma or beta, for a wiring that has more norms than the checkpoint.
static pn_norm_info create_non_affine_norm(loader *l, const pn_norm_info *base_norm) {
    char *name = loader_allocate(l, NAME_SIZE + sizeof "_post", 1);
    if (name && base_norm->name)
        stpcpy(stpcpy(name, base_norm->name), "_post");
    return (pn_norm_info){.name = name, .layer = base_norm->layer};
}

// `variances` is the state of outliers.h, or nullptr where no outlier channels are selected.
static void load_layer(loader *l, const model_weights *weights, int layer_index, float *variances) {
    const spec *s = &l->source->spec;
    const family *names = l->source->family;
    layer_weights *layer = &weights->layers[layer_index];
    layer->attention_norm = load_norm(l, weights, ATTENTION_NORM, layer_index);
    layer->ffn_norm = load_norm(l, weights, FFN_NORM, layer_index);
    const bool has_update_norms = names->names[FFN_UPDATE_NORM];
    layer->attention_update_norm = has_update_norms
                                       ? load_norm(l, weights, ATTENTION_UPDATE_NORM, layer_index)
                                       : create_non_affine_norm(l, &layer->attention_norm);
    layer->ffn_update_norm = has_update_norms ? load_norm(l, weights, FFN_UPDATE_NORM, layer_index)
                                              : create_non_affine_norm(l, &layer->ffn_norm);
    layer->query_norm = load_qk_norm(l, weights, QUERY_NORM, layer_index);
    layer->key_norm = load_qk_norm(l, weights, KEY_NORM, layer_index);

    const bool has_qkv_bias = s->bias == BIAS_ON || s->bias == BIAS_ATTENTION || s->bias == BIAS_QKV;
    const bool has_out_bias = s->bias == BIAS_ON || s->bias == BIAS_ATTENTION || s->bias == BIAS_BUT_QKV;
    const bool has_ffn_bias = s->bias == BIAS_ON || s->bias == BIAS_FFN || s->bias == BIAS_BUT_QKV;
    const size_t query_width = layer->attention_out.input_count;
    const size_t kv_width = (layer->qkv.output_count - query_width) / 2;
    select_residual_outliers(variances, layer->attention_norm.gamma, &layer->qkv);
    if (names->names[QKV] && !names->is_interleaved)
        load_matrix(l, &layer->qkv, QKV, layer_index, has_qkv_bias);
    else
        load_parts(l, &layer->qkv, layer_index, has_qkv_bias,
                   (matrix_part[MAX_PARTS]){{QUERY, query_width}, {KEY, kv_width}, {VALUE, kv_width}});
    load_matrix(l, &layer->attention_out, ATTENTION_OUT, layer_index, has_out_bias);
    add_output_variances(l->kernels, &layer->attention_out, variances);
    select_residual_outliers(variances, layer->ffn_norm.gamma, &layer->ffn_gate);
    select_residual_outliers(variances, layer->ffn_norm.gamma, &layer->ffn_up);
    load_matrix(l, &layer->ffn_gate, FFN_GATE, layer_index, has_ffn_bias);
    load_matrix(l, &layer->ffn_up, s->gated && names->names[FFN_GATED_UP] ? FFN_GATED_UP : FFN_UP,
                layer_index, has_ffn_bias);
    if (variances)
        select_hidden_outliers(l->kernels, layer);
    load_matrix(l, &layer->ffn_down, FFN_DOWN, layer_index, has_ffn_bias);
    add_output_variances(l->kernels, &layer->ffn_down, variances);
    if (!weights->encoder)
        return;
    layer->cross_norm = load_norm(l, weights, CROSS_NORM, layer_index);
    layer->cross_update_norm = create_non_affine_norm(l, &layer->cross_norm);
    load_matrix(l, &layer->cross_query, CROSS_QUERY, layer_index, has_qkv_bias);
    load_parts(l, &layer->cross_kv, layer_index, has_qkv_bias,
               (matrix_part[MAX_PARTS]){{CROSS_KEY, kv_width}, {CROSS_VALUE, kv_width}});
    load_matrix(l, &layer->cross_out, CROSS_OUT, layer_index, has_out_bias);
}

static void load_stack(loader *l, model_weights *weights) {
    load_positions(l, weights);
    if (l->source->spec.embedding_norm)
        weights->embedding_norm = load_norm(l, weights, EMBEDDING_NORM, -1);
    const spec *s = &l->source->spec;
    float *variances = has_layer_outliers(s)
                           ? loader_allocate(l, round_up((size_t)s->width, PANEL), sizeof *variances)
                           : nullptr;
    for (int i = 0; i < weights->layer_count; i++)
        load_layer(l, weights, i, variances);
}

static void load_final_norm(loader *l, model_weights *weights) {
    if (l->source->stored.final_norm)
        weights->final_norm = load_norm(l, weights, FINAL_NORM, -1);
}

static void load_encoder(loader *l, model_weights *weights) {
    model_source source = *l->source;
    source.family = source.family->encoder;
    source.spec = spec_get_encoder(&source.spec);
    loader encoder_loader = *l;
    encoder_loader.source = &source;
    weights->encoder->embedding = weights->embedding;
    load_stack(&encoder_loader, weights->encoder);
    load_final_norm(&encoder_loader, weights->encoder);
    l->status = encoder_loader.status;
}

// A centered embedding differs from the head.
static bool is_head_shared(const spec *s) { return s->tied && !s->center && spec_has_vocabulary_head(s); }

static void load_embedding_and_head(loader *l, model_weights *weights) {
    const spec *s = &l->source->spec;
    const bool is_masked_lm = s->head == HEAD_MASKED_LM;
    const bool is_classifier = s->head == HEAD_CLASSIFIER;
    load_final_norm(l, weights);
    load_matrix(l, &weights->project_in, s->image_size ? PATCH_EMBEDDING : PROJECT_IN, -1, s->image_size);
    load_matrix(l, &weights->project_out, is_classifier ? POOLER : PROJECT_OUT, -1,
                is_masked_lm || is_classifier);
    if (is_masked_lm)
        weights->head_norm = load_norm(l, weights, HEAD_NORM, -1);
    if (l->status == PN_OK && l->memory && weights->head.outlier_count)
        select_head_outliers(weights, &weights->head);
    load_matrix(l, &weights->head, is_classifier ? CLASSIFIER : HEAD, -1, is_classifier);
    if (is_head_shared(s))
        weights->embedding = weights->head;
    else
        load_matrix(l, &weights->embedding, TOKEN_EMBEDDING, -1, false);
    if (is_masked_lm)
        weights->head.bias = load_vector(l, source_has_tensor(l->source, HEAD, -1, true) ? HEAD : HEAD_BIAS,
                                         -1, true, weights->head.output_count);
}

static pn_status load_tensors(loader *l, model_weights *weights) {
    load_embedding_and_head(l, weights);
    if (weights->encoder)
        load_encoder(l, weights);
    load_stack(l, weights);
    return l->status;
}

// weights=q4 takes a fifth bit for the widths where llama.cpp's Q4_K_M takes at least as many, so that the
// two are comparable in size and quality. These are mostly small models, which lose the most at four bits.
static packed_matrix create_matrix(const spec *s, size_t input_count, size_t output_count) {
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): TYPE_Q5 is not in the public enum
    const pn_type type = s->weights == PN_Q4 && s->width % 256 ? TYPE_Q5 : (pn_type)s->weights;
    return (packed_matrix){.type = type,
                           .input_count = input_count,
                           .output_count = output_count,
                           .is_rotated_q8 = type == PN_Q8};
}

// Reserves the outlier channels, which load_layer selects.
static packed_matrix create_matrix_with_outliers(const spec *s, size_t input_count, size_t output_count) {
    packed_matrix matrix = create_matrix(s, input_count, output_count);
    matrix.outlier_count = has_layer_outliers(s) ? min_size(LAYER_OUTLIER_COUNT, input_count) : 0;
    return matrix;
}

static bool set_shapes(model_weights *weights, const spec *s, arena *memory) {
    const size_t width = (size_t)s->width;
    const size_t embedding_width = (size_t)s->embedding_width;
    const size_t ffn = (size_t)s->ffn;
    const size_t query_width = (size_t)s->heads * (size_t)s->head_dim;
    const size_t kv_width = (size_t)s->kv_heads * (size_t)s->head_dim;
    *weights = (model_weights){.layer_count = s->layers,
                               .layers = arena_alloc(memory, (size_t)s->layers, sizeof(layer_weights))};
    for (int i = 0; weights->layers && i < weights->layer_count; i++) {
        layer_weights *layer = &weights->layers[i];
        layer->qkv = create_matrix_with_outliers(s, width, query_width + 2 * kv_width);
        layer->attention_out = create_matrix(s, query_width, width);
        layer->ffn_gate = create_matrix_with_outliers(s, width, s->gated ? ffn : 0);
        layer->ffn_up = create_matrix_with_outliers(s, width, ffn);
        layer->ffn_down = create_matrix_with_outliers(s, ffn, width);
        if (s->kind == PN_ENCODER_DECODER) {
            layer->cross_query = create_matrix(s, width, query_width);
            layer->cross_kv = create_matrix(s, width, 2 * kv_width);
            layer->cross_out = layer->attention_out;
        }
    }
    const size_t patch_width = IMAGE_CHANNEL_COUNT * (size_t)s->patch_size * (size_t)s->patch_size;
    const bool is_projected = embedding_width != width;
    weights->embedding = create_matrix(s, embedding_width, patch_width ? 0 : (size_t)s->vocab);
    weights->project_in = create_matrix(s, patch_width ? patch_width : embedding_width,
                                        patch_width || is_projected ? width : 0);
    weights->project_out =
        create_matrix(s, width, is_projected || s->head == HEAD_MASKED_LM || s->pooler ? embedding_width : 0);
    weights->head =
        create_matrix(s, embedding_width, (size_t)(spec_has_vocabulary_head(s) ? s->vocab : s->labels));
    return weights->layers;
}

static pn_status check_memory(const model_source *source, model_weights *weights, pn_error *error) {
    const spec *s = &source->spec;
    const double stack_count = weights->encoder ? 2 : 1;
    double required_bytes = s->positions == POSITIONS_LEARNED ? 4 * stack_count * s->context * s->width : 0;
    required_bytes += (double)weights_count_bytes(weights) +
                      (is_head_shared(s) ? 0 : (double)get_matrix_bytes(&weights->embedding));
    if (weights->encoder)
        required_bytes += (double)weights_count_bytes(weights->encoder) +
                          s->layers * (double)get_matrix_bytes(&weights->layers->cross_kv);
    const double available_bytes = (double)memory_get_available_bytes();
    if (required_bytes > available_bytes)
        return FAIL(error, PN_NO_MEMORY,
                    "%s: the weights need %.2f GB of memory, and %.2f GB is available; try fewer layers= or "
                    "weights=q4",
                    source->name, required_bytes / 1e9, available_bytes / 1e9);
    return PN_OK;
}

pn_status weights_load(model_source *source, const kernels *k, thread_pool *pool, arena *memory,
                       model_weights *weights, pn_error *error) {
    if (!set_shapes(weights, &source->spec, memory))
        return OUT_OF_MEMORY(error);
    if (source->spec.weights != PN_F32 && source->spec.weights != source->stored.weights)
        weights->head.outlier_count = min_size(
            MAX_OUTLIERS, weights->head.input_count); // reserves capacity; the channels are selected later
    if (source->spec.kind == PN_ENCODER_DECODER) {
        const spec encoder = spec_get_encoder(&source->spec);
        weights->encoder = arena_alloc(memory, 1, sizeof *weights->encoder);
        if (!weights->encoder || !set_shapes(weights->encoder, &encoder, memory))
            return OUT_OF_MEMORY(error);
    }
    // The validation pass precedes allocation, so that a wrong config cannot exhaust memory.
    loader l = {.source = source, .kernels = k, .pool = pool, .error = error};
    TRY(load_tensors(&l, weights));
    TRY(source_check_unused_tensors(source, error));
    TRY(check_memory(source, weights, error));
    if (!weights_allocate(weights, memory) ||
        (weights->encoder && !weights_allocate(weights->encoder, memory)))
        return OUT_OF_MEMORY(error);
    l.memory = memory;
    TRY(load_tensors(&l, weights));
    TRY(checkpoint_check_reads(&source->files, error));
    return checkpoint_check_reads(&source->adapter.files, error);
}
