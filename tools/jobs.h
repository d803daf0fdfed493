// Running a command on its single text or on each line of --jsonl, through the same handlers.
#pragma once

#include "input.h"
#include "json_line.h"
#include "json_writer.h"

constexpr size_t MAX_BATCH_JOBS = 64; // the most jobs in a batch

extern const flag jsonl_flags[]; // requires text_flags

typedef struct {
    const char *text; // NUL-terminated UTF-8
    size_t length;
    int32_t *tokens; // the text's, if the handlers have a tokenizer; freed with pn_free after the batch
    size_t token_count;
    json_span object; // the --jsonl line, for the command's own keys; its text is NULL otherwise
    void *result;     // owned by the command
    pn_error error;   // set by the command if only this job fails
} job;

typedef struct {
    void *user;
    const pn_tokenizer *tokenizer; // optional
    bool omits_special_tokens;     // encode without the tokenizer's template
    bool encodes_prompts;          // encode with pn_encode_prompt
    bool is_interruptible; // `run` returns early if termination_is_pending, and its results are written
    const char *text_key;  // the --jsonl member that has the text; default "text"
    const char *raw_key;   // a job's text is the JSON of this member, instead of the string "text"
    // Runs up to JOB_BATCH jobs. `memory` is valid until they are written. A failure ends the command.
    pn_status (*run)(void *user, job *const *jobs, size_t job_count, arena *memory, pn_error *error);
    // One of these is called for each job that succeeded: for the members of its object, or for plain output.
    void (*write)(void *user, const job *finished_job, json_writer *json);
    void (*print)(void *user, const job *finished_job); // optional
} job_handlers;

typedef struct {
    bool json;     // the output is JSON
    bool is_jsonl; // the input is --jsonl
    input_text input;
    line_reader reader;
} job_source;

// Reads the text or opens the --jsonl file, so that invalid input is reported before a model loads.
[[nodiscard]] pn_status jobs_open(const command_line *line, text_kind kind, job_source *source,
                                  pn_error *error);
void jobs_close(job_source *source);

// Runs every job and writes the results in order. A line that fails gets an error record, and makes the call
// fail after the other lines have run.
[[nodiscard]] pn_status jobs_run(job_source *source, const job_handlers *handlers, pn_error *error);

// For a library call that fails if any of its jobs does: PN_OK if `status` is the failure of one job.
[[nodiscard]] pn_status jobs_get_status(job *const *jobs, size_t job_count, pn_status status);
