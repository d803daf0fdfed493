// prenorm tokenize: text to token ids, and back.
#include <string.h>
#include <unistd.h>

#include "jobs.h"
#include "model_name.h"
#include "output.h"
#include "token_input.h"

static const flag flags[] = {
    {"decode", 'd', .help = "decode ids, separated by spaces or commas, to text"},
    {"no-special", .help = "add no special tokens; with --decode, omit them"},
    {},
};

static void write_tokens(void *, const job *request, json_writer *json) {
    json_put_tokens(json, "tokens", request->tokens, request->token_count);
}

static void print_tokens(void *, const job *request) {
    for (size_t i = 0; i < request->token_count; i++) {
        if (i > 0)
            putchar_unlocked(' ');
        print_integer(stdout, request->tokens[i]);
    }
    putchar('\n');
}

typedef struct {
    const pn_tokenizer *tokenizer;
    bool skips_special_tokens;
} decode_options;

// Replaces the job's text, a list of ids, with the decoded text.
static pn_status decode_job(const decode_options *options, job *request, arena *memory, pn_error *error) {
    TRY(append_token_ids(request->text, request->length, pn_tokenizer_size(options->tokenizer),
                         &request->tokens, &request->token_count, error));
    char *text = nullptr;
    TRY(pn_decode(options->tokenizer, request->tokens, request->token_count, options->skips_special_tokens,
                  &text, &request->length, error));
    char *copy = arena_alloc(memory, request->length + 1, 1);
    if (copy)
        request->text = memcpy(copy, text, request->length);
    pn_free(text);
    return copy ? PN_OK : OUT_OF_MEMORY(error);
}

static pn_status decode_jobs(void *user, job *const *jobs, size_t job_count, arena *memory, pn_error *) {
    for (size_t i = 0; i < job_count; i++)
        decode_job(user, jobs[i], memory, &jobs[i]->error);
    return PN_OK;
}

static void write_decoded(void *user, const job *request, json_writer *json) {
    json_put_bytes(json, "text", request->text, request->length);
    write_tokens(user, request, json);
}

static void print_decoded(void *, const job *request) {
    print_text(request->text, request->length);
    if (isatty(STDOUT_FILENO))
        putchar('\n');
}

static pn_status run_tokenize(const command_line *line, pn_error *error) {
    job_source source;
    TRY(jobs_open(line, TEXT_DOCUMENT, &source, error));
    pn_tokenizer *tokenizer = nullptr;
    pn_status status = named_tokenizer_open(line, &tokenizer, error);
    const bool omits_special_tokens = flag_is_given(line, "no-special");
    const job_handlers encode_handlers = {.tokenizer = tokenizer,
                                          .omits_special_tokens = omits_special_tokens,
                                          .write = write_tokens,
                                          .print = print_tokens};
    const job_handlers decode_handlers = {.user = &(decode_options){tokenizer, omits_special_tokens},
                                          .raw_key = "tokens",
                                          .run = decode_jobs,
                                          .write = write_decoded,
                                          .print = print_decoded};
    if (status == PN_OK)
        status =
            jobs_run(&source, flag_is_given(line, "decode") ? &decode_handlers : &encode_handlers, error);
    pn_tokenizer_close(tokenizer);
    jobs_close(&source);
    return status;
}

const command tokenize_command = {
    .name = "tokenize",
    .summary = "encode text as token ids, or decode ids to text",
    .example = "prenorm tokenize -p 'Hello, world'",
    .flags = {text_flags, jsonl_flags, flags},
    .run = run_tokenize,
};
