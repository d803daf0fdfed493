// The public calls that generate text. Each is built on the one before it.
#include <stdlib.h>
#include <string.h>

#include "api/handles.h"
#include "generation/scheduler.h"

struct pn_scheduler {
    pn_context *context;
    scheduler scheduler;
    bool is_in_step;
};

pn_status pn_scheduler_open(pn_context *context, const pn_scheduler_options *options,
                            pn_scheduler **scheduler, pn_error *error) {
    *scheduler = nullptr;
    TRY(check_context(context, "generate", 1U << PN_DECODER | 1U << PN_ENCODER_DECODER, error));
    pn_scheduler *handle = calloc(1, sizeof *handle);
    if (!handle)
        return OUT_OF_MEMORY(error);
    handle->context = context;
    context->has_scheduler = true;
    const pn_status status =
        scheduler_open(&handle->scheduler, &context->executor, &context->caches, context->model->draft,
                       options ? options : &(const pn_scheduler_options){}, error);
    if (status == PN_OK)
        *scheduler = handle;
    else
        pn_scheduler_close(handle);
    return status;
}

void pn_scheduler_close(pn_scheduler *scheduler) {
    if (!scheduler)
        return;
    scheduler_close(&scheduler->scheduler);
    scheduler->context->has_scheduler = false;
    free(scheduler);
}

pn_status pn_scheduler_submit(pn_scheduler *scheduler, const pn_generate_options *options,
                              pn_generation *generation, uint64_t *request_id, pn_error *error) {
    if (request_id)
        *request_id = scheduler->scheduler.next_id;
    const pn_status status = scheduler_submit(&scheduler->scheduler, options, generation);
    return status == PN_OK ? PN_OK : FAIL(error, status, "%s", generation->error.message);
}

void pn_scheduler_cancel(pn_scheduler *scheduler, uint64_t request_id) {
    scheduler_cancel(&scheduler->scheduler, request_id);
}

pn_status pn_scheduler_step(pn_scheduler *scheduler, pn_scheduler_result *result, pn_error *error) {
    if (scheduler->is_in_step)
        return FAIL(error, PN_INVALID, "a scheduler cannot run a step from one of its own callbacks");
    scheduler->is_in_step = true;
    *result = scheduler_run_step(&scheduler->scheduler);
    scheduler->is_in_step = false;
    return PN_OK;
}

pn_status pn_scheduler_run(pn_scheduler *scheduler, pn_error *error) {
    pn_scheduler_result result;
    do
        TRY(pn_scheduler_step(scheduler, &result, error));
    while (result.active_count);
    return PN_OK;
}

pn_status pn_generate(pn_context *context, const pn_generate_options *options, pn_generation *sequences,
                      size_t count, pn_error *error) {
    pn_scheduler *scheduler = nullptr;
    TRY(pn_scheduler_open(context, nullptr, &scheduler, error));
    pn_generate_options resolved = options ? *options : (pn_generate_options){};
    pn_sampling sampling;
    pn_status status = request_resolve_options(&context->model->model, &resolved, &sampling, error);
    for (size_t i = 0; i < count && status == PN_OK; i++)
        (void)pn_scheduler_submit(scheduler, &resolved, &sequences[i], nullptr, nullptr); // checked below
    if (status == PN_OK)
        status = pn_scheduler_run(scheduler, error);
    pn_scheduler_close(scheduler);
    TRY(status);
    TRY_EACH(sequences, count, error);
    return PN_OK;
}

pn_status pn_complete(const char *directory, const char *prompt, int max_tokens, pn_on_piece *on_piece,
                      void *user, pn_error *error) {
    pn_model *model = nullptr;
    pn_tokenizer *tokenizer = nullptr;
    pn_context *context = nullptr;
    int32_t *tokens = nullptr;
    size_t count = 0;
    pn_status status = pn_model_open(directory, nullptr, &model, error);
    if (status == PN_OK)
        status = pn_tokenizer_open(directory, &tokenizer, error);
    if (status == PN_OK)
        status = pn_context_open(model, 0, &context, error);
    if (status == PN_OK)
        status = pn_encode_prompt(tokenizer, prompt, strlen(prompt), &tokens, &count, error);
    if (status == PN_OK) {
        const pn_generate_options options = {
            .max_tokens = max_tokens, .tokenizer = tokenizer, .on_piece = on_piece, .user = user};
        pn_generation sequence = {.prompt = tokens, .prompt_count = count};
        status = pn_generate(context, &options, &sequence, 1, error);
    }
    pn_free(tokens);
    pn_context_close(context);
    pn_tokenizer_close(tokenizer);
    pn_model_close(model);
    return status;
}
