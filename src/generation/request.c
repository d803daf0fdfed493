#include "generation/request.h"

#include <string.h>

#include "base/clock.h"
#include "runtime/forward.h"

enum { DEFAULT_MAX_TOKENS = 128 };

pn_status request_resolve_options(const loaded_model *model, pn_generate_options *options,
                                  pn_sampling *sampling, pn_error *error) {
    if (model->info.kind == PN_ENCODER_DECODER && model->info.bos_token < 0)
        return FAIL(error, PN_BAD_FILE, "%s: config.json is missing decoder_start_token_id; T5's is 0",
                    model->shared->source_name);
    if (options->max_tokens < 0)
        return FAIL(error, PN_INVALID, "max_tokens is %d, but must be positive", options->max_tokens);
    if (options->top_logprobs < 0 || options->top_logprobs > (options->logprobs ? model->spec.vocab : 0))
        return FAIL(error, PN_INVALID, "top_logprobs is %d, but needs logprobs, and must be 0 to %d",
                    options->top_logprobs, model->spec.vocab);
    for (const char *const *stop = options->stops; stop && *stop; stop++)
        if (!**stop || !options->tokenizer)
            return FAIL(error, PN_INVALID, "a stop string must not be empty, and needs a tokenizer");
    if (model->generation.unsupported_setting)
        return FAIL(error, PN_UNSUPPORTED,
                    "%s: its generation setting %s is not supported; remove it from the config",
                    model->shared->source_name, model->generation.unsupported_setting);
    options->max_tokens = options->max_tokens ? options->max_tokens : DEFAULT_MAX_TOKENS;
    *sampling = options->sampling ? *options->sampling : model->info.sampling;
    options->sampling = sampling;
    return sampling_resolve(sampling, error);
}

static pn_status init_request(request *r, const loaded_model *model, pn_error *error) {
    TRY(request_resolve_options(model, &r->options, &r->sampling, error));
    const size_t count = r->prompt_count;
    const size_t context_length = (size_t)model->spec.context;
    const bool is_source = model->info.kind == PN_ENCODER_DECODER; // the decoder then starts from BOS
    if (count == 0 && model->info.bos_token < 0)
        return FAIL(error, PN_BAD_INPUT,
                    "the prompt is empty and this model has no BOS token; give some text");
    if (count > context_length && !is_source)
        return FAIL(error, PN_BAD_INPUT,
                    "the prompt has %zu tokens, but the model's context holds %zu; shorten it", count,
                    context_length);
    TRY(model_check_tokens(model, r->generation->prompt, count, error));
    r->length = is_source ? 1 : max_size(count, 1);
    r->max_length = min_size(r->length + (size_t)r->options.max_tokens, context_length);

    size_t stop_count = 0;
    while (r->options.stops && r->options.stops[stop_count])
        stop_count++;
    const char **stops = (const char **)arena_alloc(&r->memory, stop_count + 1, sizeof *stops);
    for (size_t i = 0; stops && i < stop_count; i++)
        stops[i] = arena_format(&r->memory, "%s", r->options.stops[i]);
    int32_t *prompt = arena_alloc(&r->memory, count, sizeof *prompt);
    r->top = arena_alloc(&r->memory, (size_t)r->options.top_logprobs, sizeof *r->top);
    if (r->memory.has_failed)
        return OUT_OF_MEMORY(error);
    r->options.stops = stops;
    r->prompt = count ? memcpy(prompt, r->generation->prompt, count * sizeof *prompt) : prompt;
    return PN_OK;
}

pn_status request_create(const loaded_model *model, const pn_generate_options *options,
                         pn_generation *generation, request **created, pn_error *error) {
    arena memory = {};
    request *r = arena_alloc(&memory, 1, sizeof *r);
    if (!r)
        return OUT_OF_MEMORY(error);
    *r = (request){.generation = generation,
                   .options = options ? *options : (pn_generate_options){},
                   .prompt_count = generation->prompt_count,
                   .memory = memory};
    const pn_status status = init_request(r, model, error);
    if (status == PN_OK)
        *created = r;
    else
        request_free(r);
    return status;
}

void request_free(request *r) {
    arena memory = r->memory;
    arena_free(&memory);
}

static bool is_eos_token(const generation_config *config, int32_t token) {
    for (size_t i = 0; i < config->eos_token_count; i++)
        if (token == config->eos_tokens[i])
            return true;
    return false;
}

bool request_append_token(request *r, const loaded_model *model, int32_t token, pn_stop_reason *stop_reason) {
    pn_generation *result = r->generation;
    if (result->count == 0) {
        result->prefill_ns = clock_get_ns() - r->start_ns;
        r->start_ns += result->prefill_ns;
    }
    *stop_reason = PN_STOP_LENGTH; // stands for none until the end of this function
    if (token < 0) {
        (void)NOT_FINITE(&result->error, r->length - 1);
    } else if (!r->options.ignore_eos && is_eos_token(&model->generation, token)) {
        *stop_reason = PN_STOP_EOS;
    } else {
        r->slot->tokens[r->length++] = token;
        result->count++;
        (void)detokenizer_push(&r->text, token, stop_reason, &result->error);
    }
    if (*stop_reason != PN_STOP_LENGTH)
        return false;
    if (result->count < (size_t)r->options.max_tokens)
        *stop_reason = PN_STOP_CONTEXT;
    return result->error.status == PN_OK && r->length < r->max_length;
}
