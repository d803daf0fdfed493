// prenorm generate: continue a prompt.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "generation_settings.h"
#include "jobs.h"
#include "model_name.h"
#include "output.h"

static const flag flags[] = {
    {"ignore-eos", .help = "continue past the EOS token"},
    {"no-draft", .help = "disable speculative decoding; the tokens are the same"},
    {"no-timings", .help = "omit timings from the JSON, so that runs compare equal"},
    {},
};

typedef struct generate_state generate_state;

typedef struct {
    generate_state *state;
    pn_generation generation;
    uint64_t request_id;
    bool streams_to_stdout; // instead of to text_stream
    const job *prompt_to_echo;
    FILE *text_stream, *token_stream; // they fill the two buffers below
    char *text, *tokens;
    size_t text_bytes, token_bytes;
} completion;

struct generate_state {
    const command_line *line;
    job_source source;
    named_model model;
    pn_scheduler *scheduler;
    completion completions[MAX_BATCH_JOBS];
    size_t token_count; // over all jobs
    uint64_t elapsed_ns;
};

// The prompt is echoed with the first output, so that a rejected prompt is not echoed.
static void stream_text(completion *output, const char *text, size_t length) {
    if (output->prompt_to_echo)
        print_text(output->prompt_to_echo->text, output->prompt_to_echo->length);
    output->prompt_to_echo = nullptr;
    print_text(text, length);
    fflush(stdout);
}

static bool handle_piece(void *user, const pn_piece *piece) {
    completion *output = user;
    if (output->streams_to_stdout)
        stream_text(output, piece->text, piece->length);
    else
        fwrite(piece->text, 1, piece->length, output->text_stream);
    if (piece->token >= 0)
        fwrite(&piece->token, sizeof piece->token, 1, output->token_stream);
    for (size_t i = 0; termination_is_pending() && i < COUNT(output->state->completions); i++)
        pn_scheduler_cancel(output->state->scheduler, output->state->completions[i].request_id);
    return !ferror(stdout);
}

static void close_completions(generate_state *state) {
    for (completion *output = state->completions; output < state->completions + MAX_BATCH_JOBS; output++) {
        if (output->text_stream)
            fclose(output->text_stream);
        if (output->token_stream)
            fclose(output->token_stream);
        free(output->text);
        free(output->tokens);
        *output = (completion){};
    }
}

// An error in the line itself is recorded in `request`; any other error is returned.
static pn_status submit_job(generate_state *state, job *request, arena *memory, pn_error *error) {
    const command_line *line = state->line;
    const pn_model_info *info = state->model.info;
    generation_settings settings;
    if (generation_settings_read(line, request->object, info->sampling, memory, &settings, &request->error))
        return PN_OK;
    completion *output = request->result;
    output->state = state;
    output->generation = (pn_generation){request->tokens, request->token_count, .seed = settings.seed};
    output->streams_to_stdout = !state->source.json;
    if (output->streams_to_stdout && isatty(STDOUT_FILENO) && info->kind == PN_DECODER)
        output->prompt_to_echo = request;
    output->text_stream = open_memstream(&output->text, &output->text_bytes);
    output->token_stream = open_memstream(&output->tokens, &output->token_bytes);
    if (!output->text_stream || !output->token_stream)
        return OUT_OF_MEMORY(error);
    const pn_generate_options options = {.max_tokens = settings.max_tokens,
                                         .sampling = &settings.sampling,
                                         .tokenizer = state->model.tokenizer,
                                         .stops = settings.stop_strings,
                                         .ignore_eos = flag_is_given(line, "ignore-eos"),
                                         .drafting =
                                             flag_is_given(line, "no-draft") ? PN_DRAFT_NEVER : PN_DRAFT_AUTO,
                                         .on_piece = handle_piece,
                                         .user = output};
    const pn_status status =
        pn_scheduler_submit(state->scheduler, &options, &output->generation, &output->request_id, error);
    if (status != PN_BAD_INPUT && status != PN_NO_MEMORY)
        return status;
    request->error = *error;
    return PN_OK;
}

static bool flush_stream(FILE *stream) { return fflush(stream) == 0 && !ferror(stream); }

static pn_status finish_job(generate_state *state, job *request, pn_error *error) {
    completion *output = request->result;
    request->error = output->generation.error;
    state->token_count += output->generation.count;
    if (output->streams_to_stdout && (request->error.status == PN_OK || output->generation.count > 0))
        stream_text(output, "\n", 1);
    return flush_stream(output->text_stream) && flush_stream(output->token_stream) ? PN_OK
                                                                                   : OUT_OF_MEMORY(error);
}

static pn_status generate_jobs(void *user, job *const *jobs, size_t job_count, arena *memory,
                               pn_error *error) {
    generate_state *state = user;
    close_completions(state);
    const uint64_t start_ns = clock_get_ns();
    for (size_t i = 0; i < job_count; i++) {
        jobs[i]->result = &state->completions[i];
        TRY(submit_job(state, jobs[i], memory, error));
    }
    TRY(pn_scheduler_run(state->scheduler, error));
    state->elapsed_ns += clock_get_ns() - start_ns;
    for (size_t i = 0; i < job_count; i++)
        if (jobs[i]->error.status == PN_OK)
            TRY(finish_job(state, jobs[i], error));
    return PN_OK;
}

// The first token comes from the prefill, so it is not counted. NaN if it is the only one.
static double compute_decode_throughput(const pn_generation *generation) {
    return generation->count > 1 ? (double)(generation->count - 1) * 1e9 / (double)generation->decode_ns
                                 : NAN;
}

static void write_completion(void *user, const job *request, json_writer *json) {
    static const char *const stop_reasons[] = {[PN_STOP_LENGTH] = "length",
                                               [PN_STOP_EOS] = "eos",
                                               [PN_STOP_STRING] = "stop",
                                               [PN_STOP_CONTEXT] = "context",
                                               [PN_STOP_CALLER] = "interrupted"};
    const generate_state *state = user;
    const completion *output = request->result;
    const pn_generation *generation = &output->generation;
    json_put_bytes(json, "text", output->text, output->text_bytes);
    json_put_tokens(json, "tokens", (const int32_t *)output->tokens, output->token_bytes / sizeof(int32_t));
    json_put_tokens(json, "prompt_tokens", request->tokens, request->token_count);
    json_put_uint(json, "seed", generation->seed);
    json_put_string(json, "stop_reason", stop_reasons[generation->stop_reason]);
    if (flag_is_given(state->line, "no-timings"))
        return;
    json_begin_object(json, "timings");
    json_put_uint(json, "prefill_ns", generation->prefill_ns);
    json_put_uint(json, "decode_ns", generation->decode_ns);
    json_put_uint(json, "build_ns", generation->build_ns);
    json_put_uint(json, "drafted", generation->drafted);
    json_put_uint(json, "accepted", generation->accepted);
    json_put_float(json, "tokens_per_second", (float)compute_decode_throughput(generation));
    json_end_object(json);
}

static void explain_stop_reason(const named_model *model, const pn_generation *generation) {
    if (generation->stop_reason == PN_STOP_CONTEXT)
        print_diagnostic("stopped at the end of the model's context of %d tokens", model->info->context);
    if (generation->stop_reason == PN_STOP_EOS && generation->count == 0)
        print_diagnostic("the output is empty because the first token was EOS; %s",
                         named_model_has_chat_template(model)
                             ? "the model expects its chat template, so apply it to the prompt and pass "
                               "the result with --binary-file"
                             : "change the prompt or the seed, or pass --ignore-eos");
}

static void print_summary(const generate_state *state) {
    const pn_generation *generation = &state->completions[0].generation;
    if (!state->source.is_jsonl)
        explain_stop_reason(&state->model, generation);
    if (flag_is_given(state->line, "quiet") || state->elapsed_ns == 0)
        return;
    if (state->source.is_jsonl) {
        print_throughput(state->token_count, "tokens", state->elapsed_ns);
        return;
    }
    fprintf(stderr, "seed %" PRIu64 ", %zu-token prompt in %.0f ms, %zu generated", generation->seed,
            generation->prompt_count, (double)generation->prefill_ns * 1e-6, generation->count);
    if (generation->count > 1)
        fprintf(stderr, " at %.1f tokens/s", compute_decode_throughput(generation));
    if (generation->drafted > 0)
        fprintf(stderr, ", %zu of %zu draft tokens accepted", generation->accepted, generation->drafted);
    fputc('\n', stderr);
}

static pn_status generate_all(generate_state *state, pn_error *error) {
    TRY(named_model_open(state->line, (named_model_options){}, &state->model, error));
    TRY(pn_scheduler_open(state->model.context, nullptr, &state->scheduler, error));
    const job_handlers handlers = {.user = state,
                                   .tokenizer = state->model.tokenizer,
                                   .encodes_prompts = true,
                                   .is_interruptible = true,
                                   .run = generate_jobs,
                                   .write = write_completion};
    TRY(jobs_run(&state->source, &handlers, error));
    print_summary(state);
    return PN_OK;
}

static pn_status run_generate(const command_line *line, pn_error *error) {
    generate_state state = {.line = line};
    TRY(jobs_open(line, TEXT_PROMPT, &state.source, error));
    const pn_status status = generate_all(&state, error);
    pn_scheduler_close(state.scheduler);
    close_completions(&state);
    named_model_close(&state.model);
    jobs_close(&state.source);
    return status;
}

const command generate_command = {
    .name = "generate",
    .summary = "continue a prompt",
    .example = "prenorm generate -p 'The secret of a stable Transformer is' -n 100",
    .flags = {text_flags, jsonl_flags, generation_flags, flags},
    .run = run_generate,
};
