// prenorm embed: an encoder's embedding of each text.
#include <string.h>

#include "base/clock.h"
#include "embedding_prompt.h"
#include "jobs.h"
#include "model_name.h"
#include "output.h"

static const flag flags[] = {
    {"truncate", .help = "truncate a text that exceeds the model's maximum length, instead of failing"},
    {},
};

typedef struct {
    named_model model;
    pn_embed_options options;
    size_t embedded_count;
    uint64_t elapsed_ns;
} embed_state;

// Replaces the job's tokens. The prompt and the text are encoded as one string, since a token may span both.
static pn_status prepend_prompt(const named_model *model, job *input, arena *memory, pn_error *error) {
    const size_t prompt_length = strlen(model->info->embedding_prompt);
    char *text = arena_alloc(memory, prompt_length + input->length + 1, 1);
    if (!text)
        return OUT_OF_MEMORY(error);
    memcpy(stpcpy(text, model->info->embedding_prompt), input->text, input->length);
    pn_free(input->tokens);
    input->tokens = nullptr;
    return pn_encode(model->tokenizer, text, prompt_length + input->length, true, &input->tokens,
                     &input->token_count, error);
}

static pn_status embed_jobs(void *user, job *const *jobs, size_t count, arena *memory, pn_error *error) {
    embed_state *state = user;
    const size_t dimension = (size_t)state->model.info->embedding_dim;
    float *vectors = arena_alloc(memory, count, dimension * sizeof *vectors);
    if (!vectors)
        return OUT_OF_MEMORY(error);
    pn_embedding texts[MAX_BATCH_JOBS];
    for (size_t i = 0; i < count; i++) {
        if (state->model.info->embedding_prompt)
            TRY(prepend_prompt(&state->model, jobs[i], memory, error));
        texts[i] = (pn_embedding){jobs[i]->tokens, jobs[i]->token_count, .vector = vectors + i * dimension};
    }
    const uint64_t start_ns = clock_get_ns();
    const pn_status status = pn_embed(state->model.context, &state->options, texts, count, error);
    state->elapsed_ns += clock_get_ns() - start_ns;
    for (size_t i = 0; i < count; i++) {
        jobs[i]->result = texts[i].vector;
        jobs[i]->error = texts[i].error;
        state->embedded_count += texts[i].error.status == PN_OK;
    }
    return jobs_get_status(jobs, count, status);
}

static void write_embedding(void *user, const job *completed, json_writer *json) {
    const embed_state *state = user;
    json_put_floats(json, "embedding", completed->result, (size_t)state->model.info->embedding_dim);
}

static void print_embedding(void *user, const job *completed) {
    const embed_state *state = user;
    const float *vector = completed->result;
    const int dimension = state->model.info->embedding_dim;
    for (int i = 0; i < dimension; i++)
        printf("%.9g%c", vector[i], i + 1 < dimension ? ' ' : '\n');
}

static pn_status run_embed(const command_line *line, pn_error *error) {
    job_source source;
    TRY(jobs_open(line, TEXT_PROMPT, &source, error));
    embed_state state = {.options = {.truncate = flag_is_given(line, "truncate")}};
    pn_status status = named_model_open(line, (named_model_options){}, &state.model, error);
    const job_handlers handlers = {.user = &state,
                                   .tokenizer = state.model.tokenizer,
                                   .run = embed_jobs,
                                   .write = write_embedding,
                                   .print = print_embedding};
    if (status == PN_OK)
        status = count_prompt_tokens(state.model.info, state.model.tokenizer,
                                     &state.options.prompt_token_count, error);
    if (status == PN_OK)
        status = jobs_run(&source, &handlers, error);
    if (status == PN_OK && state.embedded_count > 1 && !flag_is_given(line, "quiet"))
        print_throughput(state.embedded_count, "texts", state.elapsed_ns);
    named_model_close(&state.model);
    jobs_close(&source);
    return status;
}

const command embed_command = {
    .name = "embed",
    .summary = "compute a text's embedding with an encoder",
    .example = "prenorm embed -m sentence-transformers/all-MiniLM-L6-v2 -p 'Where does the norm go?'",
    .flags = {text_flags, jsonl_flags, flags},
    .run = run_embed,
};
