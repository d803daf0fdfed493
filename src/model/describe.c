// Counts a model's parameters and bytes, and lists its norms.
#include "model/model.h"

static uint64_t count_parameters(const packed_matrix *matrix) {
    return matrix ? (matrix->input_count + (matrix->bias ? 1 : 0)) * matrix->output_count : 0;
}

static uint64_t count_norm_parameters(const norm_layer *norm) {
    return norm ? norm->params.width * (uint64_t)(!!norm->info.gamma + !!norm->info.beta) : 0;
}

static void list_norms(loaded_model *model, const norm_layer *first, const norm_layer *second) {
    const norm_layer *const norms[] = {first, second};
    for (size_t i = 0; i < COUNT(norms); i++)
        if (norms[i]) {
            model->norms[model->info.norms++] = &norms[i]->info;
            model->info.norm_parameters += count_norm_parameters(norms[i]);
        }
}

static void list_step_norms(loaded_model *model, const residual_norm *step) {
    list_norms(model, step->update_norm, step->norm);
}

static const char *const *copy_labels(const model_source *source, arena *memory) {
    const int count = source->spec.labels;
    const char **labels = count ? (const char **)arena_alloc(memory, (size_t)count, sizeof *labels) : nullptr;
    for (int i = 0; labels && i < count; i++)
        labels[i] = source->labels ? arena_format(memory, "%s", source->labels[i])
                                   : arena_format(memory, "LABEL_%d", i);
    return labels;
}

static void describe_stack(loaded_model *model, const network *net, const model_weights *weights) {
    const spec *s = &model->spec;
    pn_model_info *info = &model->info;
    const uint64_t width = (uint64_t)s->width;
    if (weights->positions) {
        const int cls_count = s->image_size ? 1 : 0;
        info->embedding_parameters +=
            (uint64_t)(s->position_offset + s->context + s->token_types + cls_count) * width;
        info->weight_bytes += (uint64_t)s->context * width * sizeof(float);
    }
    if (weights->relative_bias)
        info->embedding_parameters += (uint64_t)s->buckets * (uint64_t)s->heads;
    info->weight_bytes += weights_count_bytes(weights);
    list_step_norms(model, &net->after_embedding);
    for (const sublayer *sub = net->sublayers; sub < net->sublayers + net->sublayer_count; sub++) {
        const bool is_ffn = sub->kind == SUBLAYER_FFN;
        const packed_matrix *third = is_ffn ? sub->gate.host : sub->cross_kv.host;
        *(is_ffn ? &info->ffn_parameters : &info->attention_parameters) +=
            count_parameters(sub->in.host) + count_parameters(sub->out.host) + count_parameters(third);
        info->weight_bytes += third && !is_ffn ? get_matrix_bytes(third) : 0;
        list_step_norms(model, &sub->before);
        if (!is_ffn)
            list_norms(model, sub->query_norm, sub->key_norm);
        list_step_norms(model, &sub->after);
    }
    list_step_norms(model, &net->before_head);
}

void model_describe(loaded_model *model, const model_source *source) {
    enum { MAX_LAYER_NORMS = 8, MAX_OTHER_NORMS = 6 };
    const spec *s = &model->spec;
    const network *net = &model->network;
    const model_weights *weights = &model->shared->weights;
    const pooling_config *pooling = &model->pooling;
    const int32_t bos = model->generation.bos_token;
    const uint64_t cached_layers = s->kind == PN_ENCODER ? 0 : (uint64_t)s->layers;
    const uint64_t tied_count =
        s->tied && spec_has_vocabulary_head(s) ? weights->head.input_count * weights->head.output_count : 0;
    const uint64_t cache_value_bytes =
        get_weight_bits(spec_get_cache_type(s, model->backend->uses_host_memory)) / 8;
    pn_model_info *info = &model->info;
    *info = (pn_model_info){
        .family = source->family->model_type,
        .kernels = model->backend->uses_host_memory ? model->kernels->name : model->backend->name,
        .kind = (pn_model_kind)s->kind,
        .has_head = spec_has_vocabulary_head(s),
        .vocab = s->vocab,
        .context = s->context,
        .width = s->width,
        .layers = s->encoder_layers + s->layers,
        .encoder_layers = s->encoder_layers,
        .bos_token = bos >= 0 && bos < s->vocab ? bos : -1,
        .embedding_parameters =
            count_parameters(&weights->embedding) + count_parameters(&weights->project_in),
        .head_parameters = count_parameters(&weights->project_out) + count_norm_parameters(net->head_norm) +
                           count_parameters(&weights->head) - tied_count,
        .weight_bytes =
            weights->embedding.panels == weights->head.panels ? 0 : get_matrix_bytes(&weights->embedding),
        .decode_bytes = weights_count_bytes(weights),
        .cache_bytes_per_token =
            cached_layers * 2 * (uint64_t)s->kv_heads * (uint64_t)s->head_dim * cache_value_bytes,
        .sampling = model->generation.sampling,
        .warning = model->shared->warning,
        .embedding_dim =
            pooling->truncate_dim && pooling->truncate_dim < s->width ? pooling->truncate_dim : s->width,
        .embedding_prompt = *pooling->prompt ? pooling->prompt : nullptr,
        .label_count = s->labels,
        .labels = copy_labels(source, &model->memory),
        .is_multi_label = s->labels == 1 || (s->labels && source->is_multi_label),
        .image_size = s->image_size,
    };
    model->norms = (const pn_norm_info **)arena_alloc(
        &model->memory, MAX_LAYER_NORMS * (size_t)info->layers + MAX_OTHER_NORMS, sizeof *model->norms);
    if (!model->norms)
        return;
    if (net->encoder)
        describe_stack(model, net->encoder, weights->encoder);
    describe_stack(model, net, weights);
    info->parameters = info->embedding_parameters + info->attention_parameters + info->ffn_parameters +
                       info->norm_parameters + info->head_parameters;
    info->weight_bytes += info->norm_parameters * sizeof(float);
}
