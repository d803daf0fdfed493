// Opens the models of a comparison, and classifies it.
#include <stdlib.h>
#include <string.h>

#include "compare/comparison.h"

static constexpr size_t DEFAULT_WINDOW_LENGTH = 4096; // as in pn_score

// tiny-deepnorm's alpha is folded into its weights, so its spec has wiring=post.
static void label_as_deepnorm(model_settings *settings, int layer_count) {
    for (int layer = -1; layer < layer_count; layer++) {
        char *wiring = layer < 0 ? settings->wiring : settings->layers[layer].wiring;
        if (strcmp(wiring, "post") == 0)
            memcpy(wiring, "deepnorm", sizeof "deepnorm");
    }
}

static pn_status open_model(comparison *comparison, const command_line *line, const char *name,
                            pn_error *error) {
    if (!name)
        return OUT_OF_MEMORY(error);
    compared_model *model = &comparison->models[comparison->model_count++];
    TRY(locate_model(line, name, (hub_options){}, &model->location, error));
    const compared_model *owner = comparison->models; // the first model from the same location
    while (strcmp(owner->location.path, model->location.path) != 0)
        owner++;
    const named_model_options options = {
        .name = name, .share = owner->handle.model, .skips_tokenizer = owner != model};
    TRY(named_model_open(line, options, &model->handle, error));
    model->tokenizer = owner->handle.tokenizer;
    TRY(read_settings(model->handle.model, &comparison->memory, &model->settings, error));
    if (comparison->is_matched)
        model->handle.name = strrchr(name, '/') + 1;
    if (comparison->is_matched && strcmp(model->handle.name, "tiny-deepnorm") == 0)
        label_as_deepnorm(&model->settings, model->handle.info->layers);
    return PN_OK;
}

static comparison_kind classify_comparison(const comparison *comparison) {
    bool are_presets = true, have_one_location = true;
    for (size_t i = 0; i < comparison->model_count; i++) {
        const model_location *location = &comparison->models[i].location;
        are_presets &= location->is_preset;
        have_one_location &= strcmp(location->path, comparison->models->location.path) == 0;
    }
    if (are_presets)
        return KIND_RANDOM_WEIGHTS;
    return have_one_location        ? KIND_ABLATION
           : comparison->is_matched ? KIND_MATCHED_MODELS
                                    : KIND_INDEPENDENT_MODELS;
}

static pn_status resolve_window_length(comparison *comparison, pn_error *error) {
    const size_t requested_length = comparison->window_length;
    comparison->window_length = requested_length ? requested_length : DEFAULT_WINDOW_LENGTH;
    for (size_t i = 0; i < comparison->model_count; i++) {
        const named_model *handle = &comparison->models[i].handle;
        const size_t context_length = (size_t)handle->info->context;
        if (context_length < 2)
            return FAIL(error, PN_INVALID, "%s has context=1, but a window needs at least 2 tokens",
                        handle->name);
        if (requested_length > context_length)
            return FAIL(error, PN_INVALID, "--ctx-size is %zu, but %s supports 2 to %zu", requested_length,
                        handle->name, context_length);
        comparison->window_length = min_size(comparison->window_length, context_length);
    }
    return PN_OK;
}

pn_status comparison_open(comparison *comparison, const command_line *line, const char *const *names,
                          bool adds_rewired, pn_error *error) {
    for (const char *const *name = names; *name; name++)
        TRY(open_model(comparison, line, *name, error));
    if (adds_rewired && comparison->model_count == 1) {
        const compared_model *baseline = comparison->models;
        const char *name = append_overrides(*names, baseline->location.changes,
                                            get_rewiring_override(&baseline->settings), &comparison->memory);
        TRY(open_model(comparison, line, name, error));
    }
    comparison->kind = classify_comparison(comparison);
    return resolve_window_length(comparison, error);
}

void comparison_close(comparison *comparison) {
    for (size_t i = 0; i < comparison->model_count; i++) {
        named_model_close(&comparison->models[i].handle);
        free(comparison->models[i].continuation.text);
    }
    pn_free(comparison->normalized_text);
    arena_free(&comparison->memory);
}

bool has_kl_divergence(const compared_model *model, const compared_model *baseline) {
    return model->is_aligned && model->handle.info->has_head && baseline->handle.info->has_head;
}
