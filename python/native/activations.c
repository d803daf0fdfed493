#include "compare/activations.h"

#include "bindings.h"

static void store_step(void *user, const pn_step *step) { cache_add_step(user, step); }

static pn_status run_passes(pn_context *context, const pn_py_cache_options *options, activation_cache *cache,
                            pn_error *error) {
    pn_truncate(context, 0);
    if (cache->info->kind == PN_ENCODER_DECODER) {
        cache->is_encoding = true;
        cache->row_count = cache->source_length = options->source_token_count;
        TRY(pn_read_source(context, options->source_tokens, options->source_token_count, error));
        cache->is_encoding = false;
    }
    cache->row_count = options->token_count;
    return pn_forward(context, options->tokens, options->token_count,
                      options->logits ? options->token_count : 0, options->logits, error);
}

pn_status pn_py_run_with_cache(const pn_model *model, pn_context *context, const pn_py_cache_options *options,
                               pn_error *error) {
    arena memory = {};
    model_settings settings;
    pn_status status = read_settings(model, &memory, &settings, error);
    if (status == PN_OK) {
        const tensor_store store = {options->is_selected, options->get_tensor, options->user};
        activation_cache cache = {.info = pn_model_describe(model), .settings = &settings, .store = &store};
        pn_context_probe(context, &(pn_probe){.on_step = store_step,
                                              .user = &cache,
                                              .tensors = true,
                                              .attention_patterns = cache_needs_patterns(&cache)});
        status = run_passes(context, options, &cache, error);
        pn_context_probe(context, nullptr);
    }
    arena_free(&memory);
    return status;
}
