#include "jobs.h"

#include <stdlib.h>
#include <string.h>

#include "output.h"

static constexpr size_t MAX_BATCH_BYTES = 1 << 20; // a batch ends with the line that exceeds this

const flag jsonl_flags[] = {
    {"jsonl", 0, FLAG_INPUT_FILE, "FILE",
     .help = "run each line, {\"text\": ...}, of FILE; - is standard input"},
    {},
};

typedef struct {
    job job;
    size_t line_number;
    json_span id;
} batch_entry;

typedef struct {
    batch_entry entries[MAX_BATCH_JOBS];
    size_t entry_count;
    arena memory;
    size_t line_count, job_count, failure_count; // over all batches
    batch_entry first_failure;
} job_batch;

pn_status jobs_open(const command_line *line, text_kind kind, job_source *source, pn_error *error) {
    const bool is_jsonl = flag_is_given(line, "jsonl");
    *source = (job_source){.is_jsonl = is_jsonl, .json = is_jsonl || flag_is_given(line, "json")};
    if (!is_jsonl)
        return read_text(line, kind, &source->input, error);
    if (is_text_given(line))
        return FAIL(error, PN_INVALID, "--jsonl gives the texts, so omit -p, -f and --binary-file");
    return reader_open(flag_get_string(line, "jsonl"), &source->reader, error);
}

void jobs_close(job_source *source) {
    free(source->input.text);
    reader_close(&source->reader);
}

pn_status jobs_get_status(job *const *jobs, size_t job_count, pn_status status) {
    for (size_t i = 0; i < job_count && status != PN_INVALID; i++)
        if (jobs[i]->error.status == status)
            return PN_OK;
    return status;
}

static const char *copy_span(json_span span, arena *memory) {
    char *copy = arena_alloc(memory, span.length + 1, 1);
    return copy ? memcpy(copy, span.text, span.length) : nullptr;
}

static pn_status parse_line(json_span line, const job_handlers *handlers, arena *memory, batch_entry *entry) {
    job *target = &entry->job;
    pn_error *error = &target->error;
    if (get_valid_utf8_length(line.text, line.length) < line.length)
        return FAIL(error, PN_BAD_INPUT, "not UTF-8; convert the file with iconv");
    target->object = (json_span){copy_span(line, memory), line.length};
    if (!target->object.text)
        return OUT_OF_MEMORY(error);
    const char *text_key = handlers->text_key ? handlers->text_key : "text";
    const char *const keys[] = {handlers->raw_key ? handlers->raw_key : text_key, "id", nullptr};
    json_span values[2];
    TRY(json_line_find_members(target->object, keys, values, error));
    entry->id = values[1];
    if (!values[0].text)
        return FAIL(error, PN_BAD_INPUT, "the object has no \"%s\"", keys[0]);
    if (!handlers->raw_key)
        return json_line_decode_string(values[0], keys[0], memory, &target->text, &target->length, error);
    target->text = copy_span(values[0], memory);
    target->length = values[0].length;
    return target->text ? PN_OK : OUT_OF_MEMORY(error);
}

static bool is_blank(json_span line) {
    for (size_t i = 0; i < line.length; i++)
        if (line.text[i] != ' ' && line.text[i] != '\t' && line.text[i] != '\r')
            return false;
    return true;
}

// Blocks for one line, then adds the lines that are already available.
static pn_status read_batch(line_reader *reader, const job_handlers *handlers, job_batch *batch,
                            pn_error *error) {
    for (size_t byte_count = 0; batch->entry_count < MAX_BATCH_JOBS && byte_count < MAX_BATCH_BYTES;) {
        json_span line = {};
        TRY(reader_read_line(reader, batch->entry_count == 0, &line.text, &line.length, error));
        if (!line.text)
            break;
        batch->line_count++;
        if (is_blank(line) && !reader->is_line_too_long)
            continue;
        batch_entry *entry = &batch->entries[batch->entry_count++];
        *entry = (batch_entry){.line_number = batch->line_count};
        if (reader->is_line_too_long)
            error_set(&entry->job.error, PN_BAD_INPUT,
                      "the line exceeds the limit of %zu bytes or the available memory; split its text",
                      reader->max_bytes);
        else
            parse_line(line, handlers, &batch->memory, entry);
        byte_count += line.length;
    }
    return PN_OK;
}

static void encode_job(const job_handlers *handlers, job *target) {
    if (handlers->encodes_prompts)
        pn_encode_prompt(handlers->tokenizer, target->text, target->length, &target->tokens,
                         &target->token_count, &target->error);
    else
        pn_encode(handlers->tokenizer, target->text, target->length, !handlers->omits_special_tokens,
                  &target->tokens, &target->token_count, &target->error);
}

static void write_entry(const job_source *source, const job_handlers *handlers, const batch_entry *entry) {
    const bool has_failed = entry->job.error.status != PN_OK;
    if (has_failed && !source->is_jsonl)
        return;
    if (!source->json) {
        if (handlers->print)
            handlers->print(handlers->user, &entry->job);
        return;
    }
    json_writer json = {.file = stdout};
    json_begin_object(&json, nullptr);
    if (entry->id.text)
        json_put_raw(&json, "id", entry->id.text, entry->id.length);
    if (has_failed) {
        json_put_uint(&json, "line", entry->line_number);
        json_put_string(&json, "error", entry->job.error.message);
    } else {
        handlers->write(handlers->user, &entry->job, &json);
    }
    json_end_object(&json);
}

// A signal waits for the flush, so that the output never ends inside a record.
static pn_status write_batch(const job_source *source, const job_handlers *handlers, const job_batch *batch,
                             pn_error *error) {
    termination_defer();
    for (size_t i = 0; i < batch->entry_count; i++)
        write_entry(source, handlers, &batch->entries[i]);
    const pn_status status = flush_stdout(error);
    termination_resume();
    return status;
}

static void clear_batch(job_batch *batch) {
    for (size_t i = 0; i < batch->entry_count; i++) {
        if (batch->entries[i].job.error.status != PN_OK && batch->failure_count++ == 0)
            batch->first_failure = batch->entries[i];
        pn_free(batch->entries[i].job.tokens);
    }
    batch->job_count += batch->entry_count;
    batch->entry_count = 0;
    arena_free(&batch->memory);
}

static pn_status run_batch(const job_source *source, const job_handlers *handlers, job_batch *batch,
                           pn_error *error) {
    job *valid_jobs[MAX_BATCH_JOBS];
    size_t valid_count = 0;
    for (size_t i = 0; i < batch->entry_count; i++) {
        job *current = &batch->entries[i].job;
        if (current->error.status == PN_OK && handlers->tokenizer)
            encode_job(handlers, current);
        if (current->error.status == PN_OK)
            valid_jobs[valid_count++] = current;
    }
    if (handlers->is_interruptible)
        termination_defer();
    pn_status status = PN_OK;
    if (valid_count > 0 && handlers->run)
        status = handlers->run(handlers->user, valid_jobs, valid_count, &batch->memory, error);
    if (status == PN_OK)
        status = write_batch(source, handlers, batch, error);
    if (handlers->is_interruptible)
        termination_resume();
    clear_batch(batch);
    return status;
}

pn_status jobs_run(job_source *source, const job_handlers *handlers, pn_error *error) {
    job_batch batch = {};
    if (!source->is_jsonl) {
        job *single_job = &batch.entries[batch.entry_count++].job;
        *single_job = (job){.text = source->input.text, .length = source->input.length};
        TRY(run_batch(source, handlers, &batch, error));
        *error = single_job->error;
        return prefix_error_with_input_name(&source->input, error->status, error);
    }
    for (bool has_lines = true; has_lines;) {
        pn_error read_error = {};
        const pn_status read_status = read_batch(&source->reader, handlers, &batch, &read_error);
        has_lines = batch.entry_count > 0;
        TRY(run_batch(source, handlers, &batch, error));
        if (read_status != PN_OK)
            return FAIL(error, read_status, "%s", read_error.message);
    }
    if (batch.failure_count > 0)
        return FAIL(error, PN_BAD_INPUT, "%s: %zu of %zu lines failed, first line %zu: %s",
                    source->reader.name, batch.failure_count, batch.job_count,
                    batch.first_failure.line_number, batch.first_failure.job.error.message);
    return PN_OK;
}
