#include "model/model.h"

#include <string.h>

static bool can_share(const model_source *source, const shared_weights *other) {
    return strcmp(source->name, other->source_name) == 0 && source->is_trained == other->is_trained &&
           spec_has_same_weights(&source->spec, &other->spec, source->is_trained);
}

static pn_status load_weights(loaded_model *model, model_source *source, int thread_count, pn_error *error) {
    arena memory = {};
    shared_weights *shared = arena_alloc(&memory, 1, sizeof *shared);
    const char *name = arena_format(&memory, "%s", source->name);
    if (!shared || !name) {
        arena_free(&memory);
        return OUT_OF_MEMORY(error);
    }
    *shared = (shared_weights){.reference_count = 1,
                               .source_name = name,
                               .is_trained = source->is_trained,
                               .spec = source->spec,
                               .memory = memory};
    model->shared = shared;
    thread_pool *pool = nullptr;
    TRY(thread_pool_open(thread_count, &pool, error));
    const pn_status status =
        weights_load(source, model->kernels, pool, &shared->memory, &shared->weights, error);
    thread_pool_close(pool);
    TRY(status);
    if (*source->warning)
        shared->warning = arena_format(&shared->memory, "%s", source->warning);
    return shared->memory.has_failed ? OUT_OF_MEMORY(error) : PN_OK;
}

static pn_status build_model(loaded_model *model, model_source *source, const pn_model_options *options,
                             const loaded_model *share, pn_error *error) {
    model->spec = source->spec;
    model->generation = source->generation;
    model->pooling = source->pooling;
    TRY(kernels_select(options->kernels, &model->kernels, error));
    const char *device_name = nullptr;
    TRY(model->backend->open_device(model->kernels, &model->device, &device_name, error));
    if (share && can_share(source, share->shared)) {
        model->shared = share->shared;
        model->shared->reference_count++;
    } else {
        TRY(load_weights(model, source, options->threads, error));
    }
    TRY(network_build(&model->spec, &model->shared->weights, model->backend, model->device, &model->memory,
                      &model->network, error));
    model->spec_json = spec_print(&model->spec, &model->memory);
    model_describe(model, source);
    model->info.device = device_name;
    return !model->spec_json || model->memory.has_failed ? OUT_OF_MEMORY(error) : PN_OK;
}

pn_status model_open(loaded_model *model, const char *source_name, const pn_model_options *options,
                     const loaded_model *share, pn_error *error) {
    model_source source;
    pn_status status = (options->random_weights ? source_open_random
                                                : source_open)(source_name, options->changes, &source, error);
    if (status == PN_OK)
        status = build_model(model, &source, options, share, error);
    source_close(&source);
    return status;
}

void model_close(loaded_model *model) {
    model->backend->close_device(model->device);
    if (model->shared && atomic_fetch_sub(&model->shared->reference_count, 1) == 1) {
        arena memory = model->shared->memory;
        arena_free(&memory);
    }
    arena_free(&model->memory);
}

pn_status model_check_tokens(const loaded_model *model, const int32_t *tokens, size_t count,
                             pn_error *error) {
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= model->spec.vocab)
            return FAIL(error, PN_BAD_INPUT,
                        "token %d is outside the model's vocabulary of %d; use the model's own tokenizer",
                        tokens[i], model->spec.vocab);
    return PN_OK;
}
