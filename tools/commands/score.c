// prenorm score: the log-probabilities and perplexity of a text, or of its continuation.
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "jobs.h"
#include "model_name.h"
#include "output.h"
#include "scored_bytes.h"
#include "token_input.h"

static const flag flags[] = {
    {"ctx-size", 'c', FLAG_INT, "N",
     .help = "tokens in a window (default: the model's context, at most 4096)", .min = 2, .max = INT_MAX},
    {"stride", 0, FLAG_INT, "N",
     .help = "tokens between the starts of windows (default: the window size minus 1)", .min = 1,
     .max = INT_MAX},
    {"continuation", 0, FLAG_TEXT, "TEXT", .help = "score only this continuation of the text"},
    {"ids", .help = "the text and the continuation are token ids, separated by spaces or commas"},
    {"top-k", 0, FLAG_INT, "K", .help = "also output the K most probable tokens at each scored position",
     .min = 1, .max = 1000},
    {},
};

typedef struct {
    named_model model;
    pn_score_options options;
    const char *continuation; // --continuation, or nullptr
    bool has_ids;
    size_t top_k;
    size_t token_count; // over all jobs
    uint64_t elapsed_ns;
} score_state;

typedef struct {
    float *logprobs;      // [token_count - 1]
    size_t context_count; // 0 for a text that is scored in windows, which has neither of the next two
    pn_token_logprob *top;
    bool is_greedy;
    size_t scored_count;
    double nats, perplexity, bits_per_byte;
} text_score;

// Sets the job's tokens, and replaces its text with what they decode to.
static pn_status parse_ids(const score_state *state, job *request, json_span continuation, arena *memory) {
    text_score *score = request->result;
    pn_error *error = &request->error;
    const int32_t vocab_size = state->model.info->vocab;
    TRY(append_token_ids(request->text, request->length, vocab_size, &request->tokens, &request->token_count,
                         error));
    if (continuation.text) {
        score->context_count = request->token_count;
        const char *ids = arena_format(memory, "%.*s", (int)continuation.length, continuation.text);
        TRY(ids ? append_token_ids(ids, strlen(ids), vocab_size, &request->tokens, &request->token_count,
                                   error)
                : OUT_OF_MEMORY(error));
    }
    char *text = nullptr;
    TRY(pn_decode(state->model.tokenizer, request->tokens, request->token_count, true, &text,
                  &request->length, error));
    char *copy = arena_alloc(memory, request->length + 1, 1);
    request->text = copy ? memcpy(copy, text, request->length) : nullptr;
    pn_free(text);
    return copy ? PN_OK : OUT_OF_MEMORY(error);
}

// Sets the job's tokens, and appends the continuation to its text.
static pn_status encode_text(const score_state *state, job *request, json_span continuation, arena *memory) {
    text_score *score = request->result;
    pn_error *error = &request->error;
    const pn_tokenizer *tokenizer = state->model.tokenizer;
    const size_t context_length = request->length;
    if (continuation.text) {
        request->length += continuation.length;
        char *text = arena_alloc(memory, request->length + 1, 1);
        if (!text)
            return OUT_OF_MEMORY(error);
        request->text = memcpy(text, request->text, context_length);
        memcpy(text + context_length, continuation.text, continuation.length);
    }
    TRY(pn_encode_prompt(tokenizer, request->text, request->length, &request->tokens, &request->token_count,
                         error));
    return continuation.text ? count_context_tokens(tokenizer, request->text, context_length, request->tokens,
                                                    request->token_count, &score->context_count, error)
                             : PN_OK;
}

// An empty context is the BOS token.
static pn_status prepend_bos(int32_t bos_token, job *request) {
    if (bos_token < 0)
        return FAIL(&request->error, PN_BAD_INPUT,
                    "the context is empty and this model has no BOS token; give some text");
    int32_t *tokens = realloc(request->tokens, (request->token_count + 1) * sizeof *tokens);
    if (!tokens)
        return OUT_OF_MEMORY(&request->error);
    memmove(tokens + 1, tokens, request->token_count++ * sizeof *tokens);
    tokens[0] = bos_token;
    request->tokens = tokens;
    return PN_OK;
}

static pn_status prepare_job(const score_state *state, job *request, arena *memory) {
    pn_error *error = &request->error;
    text_score *score = request->result = arena_alloc(memory, 1, sizeof *score);
    if (!score)
        return OUT_OF_MEMORY(error);
    json_span continuation = {state->continuation, state->continuation ? strlen(state->continuation) : 0};
    json_span value = {};
    if (request->object.text)
        TRY(json_line_find_members(request->object, (const char *const[]){"continuation", nullptr}, &value,
                                   error));
    if (!json_line_is_missing(value) && state->has_ids)
        continuation = value;
    else if (!json_line_is_missing(value))
        TRY(json_line_decode_string(value, "continuation", memory, &continuation.text, &continuation.length,
                                    error));
    if (continuation.text && (state->options.context || state->options.stride))
        return FAIL(error, PN_BAD_INPUT, "a continuation is scored in one window, so omit -c and --stride");
    TRY((state->has_ids ? parse_ids : encode_text)(state, request, continuation, memory));
    if (continuation.text && score->context_count == request->token_count)
        return FAIL(error, PN_BAD_INPUT, "the continuation has no tokens");
    if (continuation.text && score->context_count == 0)
        TRY(prepend_bos(state->model.info->bos_token, request));
    if (continuation.text || (state->top_k && request->token_count))
        score->context_count = max_size(score->context_count, 1);
    score->logprobs = arena_alloc(memory, request->token_count, sizeof *score->logprobs);
    // A longer text fails before `top` is written.
    score->top =
        arena_alloc(memory, min_size(request->token_count, (size_t)state->model.info->context) * state->top_k,
                    sizeof *score->top);
    if (!score->logprobs || !score->top)
        return OUT_OF_MEMORY(error);
    for (size_t i = 0; i + 1 < score->context_count; i++)
        score->logprobs[i] = NAN;
    return PN_OK;
}

static pn_status summarize_score(const named_model *model, job *request) {
    text_score *score = request->result;
    for (size_t i = 0; i + 1 < request->token_count; i++)
        if (!isnan(score->logprobs[i])) {
            score->nats -= score->logprobs[i];
            score->scored_count++;
        }
    if (score->scored_count == 0)
        return FAIL(&request->error, PN_BAD_INPUT, "scoring needs at least 2 tokens, and the text has %zu",
                    request->token_count);
    size_t byte_count = request->length;
    TRY(subtract_unscored_bytes(model->tokenizer, model->info->bos_token, request->text, request->tokens,
                                request->token_count, score->logprobs, &byte_count, &request->error));
    score->perplexity = exp(score->nats / (double)score->scored_count);
    score->bits_per_byte = score->nats / M_LN2 / (double)byte_count;
    return PN_OK;
}

static pn_status score_windows(const score_state *state, job *const *jobs, size_t job_count,
                               pn_error *error) {
    pn_scoring texts[MAX_BATCH_JOBS];
    for (size_t i = 0; i < job_count; i++) {
        const text_score *score = jobs[i]->result;
        texts[i] = (pn_scoring){jobs[i]->tokens, jobs[i]->token_count, .logprobs = score->logprobs};
    }
    const pn_status status = pn_score(state->model.context, &state->options, texts, job_count, error);
    for (size_t i = 0; i < job_count; i++)
        jobs[i]->error = texts[i].error;
    return jobs_get_status(jobs, job_count, status);
}

static pn_status score_continuation_jobs(const score_state *state, job *const *jobs, size_t job_count,
                                         pn_error *error) {
    pn_continuation items[MAX_BATCH_JOBS];
    for (size_t i = 0; i < job_count; i++) {
        const text_score *score = jobs[i]->result;
        items[i] = (pn_continuation){jobs[i]->tokens, jobs[i]->token_count, score->context_count,
                                     score->logprobs + score->context_count - 1, score->top};
    }
    const pn_status status =
        pn_score_continuations(state->model.context, (int)state->top_k, items, job_count, error);
    for (size_t i = 0; i < job_count; i++) {
        text_score *score = jobs[i]->result;
        score->is_greedy = items[i].is_greedy;
        jobs[i]->error = items[i].error;
    }
    return jobs_get_status(jobs, job_count, status);
}

static pn_status score_jobs(void *user, job *const *jobs, size_t job_count, arena *memory, pn_error *error) {
    score_state *state = user;
    job *window_jobs[MAX_BATCH_JOBS], *continuation_jobs[MAX_BATCH_JOBS];
    size_t window_count = 0, continuation_count = 0;
    for (size_t i = 0; i < job_count; i++) {
        if (prepare_job(state, jobs[i], memory) != PN_OK)
            continue;
        const text_score *score = jobs[i]->result;
        *(score->context_count ? &continuation_jobs[continuation_count++] : &window_jobs[window_count++]) =
            jobs[i];
        state->token_count += jobs[i]->token_count;
    }
    const uint64_t start_ns = clock_get_ns();
    if (window_count)
        TRY(score_windows(state, window_jobs, window_count, error));
    if (continuation_count)
        TRY(score_continuation_jobs(state, continuation_jobs, continuation_count, error));
    state->elapsed_ns += clock_get_ns() - start_ns;
    for (size_t i = 0; i < job_count; i++)
        if (jobs[i]->error.status == PN_OK)
            summarize_score(&state->model, jobs[i]);
    return PN_OK;
}

static void write_top_logprobs(const text_score *score, size_t top_k, json_writer *json) {
    json_begin_array(json, "top_logprobs");
    for (size_t row = 0; row < score->scored_count; row++) {
        json_begin_array(json, nullptr);
        for (size_t i = row * top_k; i < (row + 1) * top_k; i++) {
            json_begin_object(json, nullptr);
            json_put_int(json, "token", score->top[i].token);
            json_put_float(json, "logprob", score->top[i].logprob);
            json_end_object(json);
        }
        json_end_array(json);
    }
    json_end_array(json);
}

static void write_score(void *user, const job *request, json_writer *json) {
    const score_state *state = user;
    const text_score *score = request->result;
    json_put_double(json, "perplexity", score->perplexity);
    json_put_double(json, "bits_per_byte", score->bits_per_byte);
    json_put_uint(json, "scored_tokens", score->scored_count);
    json_put_tokens(json, "tokens", request->tokens, request->token_count);
    json_put_floats(json, "logprobs", score->logprobs, request->token_count - 1);
    if (score->context_count) {
        json_put_double(json, "logprob", -score->nats);
        json_put_bool(json, "is_greedy", score->is_greedy);
    }
    if (state->top_k)
        write_top_logprobs(score, state->top_k, json);
}

static void print_score(void *, const job *request) {
    const text_score *score = request->result;
    printf("perplexity     %.6g\nbits per byte  %.6g\ntokens scored  %zu of %zu\n", score->perplexity,
           score->bits_per_byte, score->scored_count, request->token_count);
    if (score->context_count)
        printf("logprob        %.6g\ngreedy         %s\n", -score->nats, score->is_greedy ? "yes" : "no");
}

static pn_status check_flags(const command_line *line, pn_error *error) {
    if (flag_is_given(line, "top-k") && !flag_is_given(line, "json") && !flag_is_given(line, "jsonl"))
        return FAIL(error, PN_INVALID, "--top-k adds a JSON key; add --json");
    if ((flag_is_given(line, "top-k") || flag_is_given(line, "continuation")) &&
        (flag_is_given(line, "ctx-size") || flag_is_given(line, "stride")))
        return FAIL(error, PN_INVALID,
                    "--continuation and --top-k score one window, so omit -c and --stride");
    return PN_OK;
}

static pn_status run_score(const command_line *line, pn_error *error) {
    TRY(check_flags(line, error));
    score_state state = {
        .options = {.context = flag_get_int(line, "ctx-size"), .stride = flag_get_int(line, "stride")},
        .continuation = flag_get_string(line, "continuation"),
        .has_ids = flag_is_given(line, "ids"),
        .top_k = (size_t)flag_get_int(line, "top-k")};
    job_source source;
    TRY(jobs_open(line, state.continuation ? TEXT_PROMPT : TEXT_DOCUMENT, &source, error));
    pn_status status = named_model_open(line, (named_model_options){}, &state.model, error);
    state.options.tokenizer = state.model.tokenizer;
    const job_handlers handlers = {.user = &state,
                                   .raw_key = state.has_ids ? "tokens" : nullptr,
                                   .run = score_jobs,
                                   .write = write_score,
                                   .print = print_score};
    if (status == PN_OK)
        status = jobs_run(&source, &handlers, error);
    if (status == PN_OK && state.token_count > 0 && !flag_is_given(line, "quiet"))
        print_throughput(state.token_count, "tokens", state.elapsed_ns);
    named_model_close(&state.model);
    jobs_close(&source);
    return status;
}

const command score_command = {
    .name = "score",
    .summary = "measure a text's log-probabilities and perplexity",
    .example = "prenorm score -p 'The quick brown fox jumps over the lazy dog.'",
    .flags = {text_flags, jsonl_flags, flags},
    .run = run_score,
};
