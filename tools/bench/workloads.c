#include "bench/workloads.h"

#include <string.h>

#include "base/clock.h"

static constexpr size_t RANDOM_PROMPT_TOKEN_COUNT = 12;

static const char *const prompts[] = {
    "The old lighthouse keeper had never seen a storm like this one, and",
    "In a statement on Tuesday, the central bank said that",
    "To make a good loaf of bread, you first need to",
    "def merge_sorted(left, right):\n",
    "The mitochondria in a muscle cell",
    "Dear Ms. Alvarez,\n\nThank you for your letter about",
    "Q: Why is the sky blue?\nA:",
    "The match was level at half time, but",
    "I bought this laptop three months ago and",
    "In 1815, after the eruption of Mount Tambora,",
    "The court held that the contract",
    "\"You shouldn't have come back here,\" she whispered.",
    "Five things to know before you travel to Japan:",
    "Let G be a finite group, and suppose that",
    "Patients who took the drug for twelve weeks",
    "The album opens with",
    "Once the server is running, open a terminal and",
    "What philosophers mean by free will",
    "Farmers in the valley are worried about",
    "The year is 2150. Humanity has",
};

static pn_status time_prefill(const workload_args *args, workload_result *result, pn_error *error) {
    const pn_model_kind kind = args->model->info->kind;
    pn_classification input = {.tokens = args->pixels ? nullptr : args->tokens,
                               .count = args->pixels ? 0 : args->prompt_token_count,
                               .pixels = args->pixels,
                               .logits = args->outputs};
    pn_truncate(args->model->context, 0);
    const uint64_t start_ns = clock_get_ns();
    if (args->model->info->label_count || args->pixels)
        TRY(pn_classify(args->model->context, &input, 1, error));
    else if (kind == PN_ENCODER_DECODER)
        TRY(pn_read_source(args->model->context, args->tokens, args->prompt_token_count, error));
    else
        TRY(pn_forward(args->model->context, args->tokens, args->prompt_token_count, kind == PN_DECODER,
                       args->outputs, error));
    *result =
        (workload_result){.token_count = args->prompt_token_count, .elapsed_ns = clock_get_ns() - start_ns};
    return PN_OK;
}

static pn_status time_score(const workload_args *args, workload_result *result, pn_error *error) {
    if (args->model->info->kind != PN_DECODER)
        return PN_OK;
    pn_scoring text = {.tokens = args->tokens,
                       .count = min_size(2 * args->prompt_token_count, (size_t)args->model->info->context),
                       .logprobs = args->outputs};
    const uint64_t start_ns = clock_get_ns();
    TRY(pn_score(args->model->context, nullptr, &text, 1, error));
    *result = (workload_result){.token_count = text.count - 1, .elapsed_ns = clock_get_ns() - start_ns};
    return PN_OK;
}

// Times the tokens after each sequence's first. `options` selects the sampler and speculative decoding.
static pn_status time_generation(const workload_args *args, pn_generation *sequences, size_t count,
                                 size_t token_count, pn_generate_options options, workload_result *result,
                                 pn_error *error) {
    const pn_model_info *info = args->model->info;
    if (info->kind == PN_ENCODER)
        return PN_OK;
    options.max_tokens = (int)token_count + 1;
    options.tokenizer = args->model->tokenizer;
    options.ignore_eos = true;
    for (size_t i = 0; i < count; i++) {
        sequences[i].seed = args->run_index * count + i;
        sequences[i].prompt_count = min_size(sequences[i].prompt_count, (size_t)info->context - 2);
    }
    TRY(pn_generate(args->model->context, &options, sequences, count, error));
    const pn_generation *first = sequences;
    const double position = (double)first->prompt_count + (double)first->count / 2;
    const double cache_bytes = position * (double)info->cache_bytes_per_token;
    *result = (workload_result){.bytes_per_token = (double)info->decode_bytes + cache_bytes,
                                .cache_bytes = cache_bytes,
                                .drafted_count = first->drafted,
                                .accepted_count = first->accepted,
                                .build_ns = first->build_ns};
    for (size_t i = 0; i < count; i++) {
        result->token_count += max_size(sequences[i].count, 1) - 1;
        result->elapsed_ns = max_size(result->elapsed_ns, sequences[i].decode_ns - sequences[i].build_ns);
    }
    return PN_OK;
}

static const pn_generate_options plain_decoding = {.drafting = PN_DRAFT_NEVER};

static pn_status time_decode(const workload_args *args, workload_result *result, pn_error *error) {
    pn_generation sequence = {.prompt = args->tokens, .prompt_count = 1};
    return time_generation(args, &sequence, 1, args->new_token_count, plain_decoding, result, error);
}

bool supports_long_position(const pn_model_info *info, size_t position) {
    return info->kind == PN_DECODER && position + (LONG_CONTEXT_TOKEN_COUNT / 2) + 2 <= (size_t)info->context;
}

static pn_status time_decode_long(const workload_args *args, workload_result *result, pn_error *error) {
    const size_t token_count = min_size(args->new_token_count, LONG_CONTEXT_TOKEN_COUNT);
    if (!supports_long_position(args->model->info, args->long_position))
        return PN_OK;
    pn_generation sequence = {.prompt = args->tokens, .prompt_count = args->long_position - token_count / 2};
    return time_generation(args, &sequence, 1, token_count, plain_decoding, result, error);
}

static pn_status time_text_prompts(const workload_args *args, size_t count, const pn_sampling *sampling,
                                   workload_result *result, pn_error *error) {
    pn_generation sequences[MAX_SEQUENCE_COUNT] = {};
    int32_t *tokens[MAX_SEQUENCE_COUNT] = {};
    pn_status status = PN_OK;
    for (size_t i = 0; i < count && status == PN_OK; i++) {
        if (!args->model->tokenizer) {
            sequences[i] = (pn_generation){args->tokens + (args->run_index + i) % COUNT(prompts),
                                           RANDOM_PROMPT_TOKEN_COUNT};
            continue;
        }
        const char *text = args->prompt ? args->prompt : prompts[(args->run_index + i) % COUNT(prompts)];
        status = pn_encode(args->model->tokenizer, text, strlen(text), true, &tokens[i],
                           &sequences[i].prompt_count, error);
        sequences[i].prompt = tokens[i];
    }
    if (status == PN_OK)
        status = time_generation(args, sequences, count, args->new_token_count,
                                 (pn_generate_options){.sampling = sampling}, result, error);
    for (size_t i = 0; i < count; i++)
        pn_free(tokens[i]);
    return status;
}

static pn_status time_decode_drafted(const workload_args *args, workload_result *result, pn_error *error) {
    return time_text_prompts(args, 1, nullptr, result, error);
}

static pn_status time_decode_greedy(const workload_args *args, workload_result *result, pn_error *error) {
    return time_text_prompts(args, 1, &(pn_sampling){.temperature = 0}, result, error);
}

static pn_status time_decode_unfiltered(const workload_args *args, workload_result *result, pn_error *error) {
    return time_text_prompts(args, 1, &(pn_sampling){.temperature = 1}, result, error);
}

static pn_status time_decode_batch(const workload_args *args, workload_result *result, pn_error *error) {
    return time_text_prompts(args, args->sequence_count, nullptr, result, error);
}

const bench_workload workloads[WORKLOAD_COUNT] = {
    {"prefill", time_prefill},
    {"score", time_score},
    {"decode", time_decode},
    {"decode_long", time_decode_long},
    {"decode_drafted", time_decode_drafted},
    {"decode_greedy", time_decode_greedy},
    {"decode_unfiltered", time_decode_unfiltered},
    {"decode_batch", time_decode_batch},
};
