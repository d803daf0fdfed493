// The public calls on models.
#include <stdlib.h>

#include "api/handles.h"

pn_status pn_model_open(const char *source, const pn_model_options *options, pn_model **model,
                        pn_error *error) {
    *model = nullptr;
    options = options ? options : &(const pn_model_options){};
    const backend *backend = nullptr;
    TRY(select_backend(options->device, &backend, error));
    pn_model *handle = calloc(1, sizeof *handle);
    if (!handle)
        return OUT_OF_MEMORY(error);
    handle->model.backend = backend;
    handle->draft = arena_alloc(&handle->model.memory, 1, sizeof *handle->draft);
    pn_status status = handle->draft ? PN_OK : OUT_OF_MEMORY(error);
    if (status == PN_OK) {
        pthread_mutex_init(&handle->draft->lock, nullptr);
        status = model_open(&handle->model, source, options,
                            options->share ? &options->share->model : nullptr, error);
    }
    if (status == PN_OK)
        *model = handle;
    else
        pn_model_close(handle);
    return status;
}

void pn_model_close(pn_model *model) {
    if (!model)
        return;
    if (model->draft) {
        pthread_mutex_destroy(&model->draft->lock);
        arena_free(&model->draft->memory);
    }
    model_close(&model->model);
    free(model);
}

pn_status pn_model_check_config(const char *directory, pn_error *error) {
    return config_check(directory, error);
}

const pn_model_info *pn_model_describe(const pn_model *model) { return &model->model.info; }
const char *pn_model_spec(const pn_model *model) { return model->model.spec_json; }

const pn_norm_info *pn_model_norm(const pn_model *model, int index) {
    return index >= 0 && index < model->model.info.norms ? model->model.norms[index] : nullptr;
}
