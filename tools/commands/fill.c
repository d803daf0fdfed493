// prenorm fill: an encoder's predictions for each mask token of a text.
#include <math.h>
#include <string.h>

#include "jobs.h"
#include "model_name.h"
#include "output.h"

static const flag flags[] = {
    {"top-k", 0, FLAG_INT, "N", .help = "candidates for each mask", .default_value = "5", .min = 1,
     .max = 1000},
    {},
};

typedef struct {
    size_t mask_index; // among the text's masks
    int32_t token;
    const char *text;
    double probability;
} candidate;

typedef struct {
    named_model model;
    int32_t mask_token;
    size_t top_k;          // candidates per mask
    candidate *candidates; // [mask_count][top_k], most likely first
    size_t candidate_count;
} fill_state;

// A token's text without its leading space.
static pn_status decode_token(const fill_state *state, int32_t token, arena *memory, const char **text,
                              pn_error *error) {
    char *decoded = nullptr;
    size_t length = 0;
    TRY(pn_decode(state->model.tokenizer, &token, 1, false, &decoded, &length, error));
    *text = arena_format(memory, "%s", decoded + (length > 1 && decoded[0] == ' '));
    pn_free(decoded);
    return *text ? PN_OK : OUT_OF_MEMORY(error);
}

// Appends the top_k candidates of one mask, and sets their `logits` to -INFINITY.
static pn_status append_candidates(fill_state *state, size_t mask_index, float *logits, arena *memory,
                                   pn_error *error) {
    const int32_t vocab_size = state->model.info->vocab;
    double max_logit = -INFINITY;
    double exp_sum = 0;
    for (int32_t i = 0; i < vocab_size; i++)
        max_logit = fmax(max_logit, logits[i]);
    for (int32_t i = 0; i < vocab_size; i++)
        exp_sum += exp(logits[i] - max_logit);
    if (!isfinite(exp_sum))
        return FAIL(error, PN_NOT_FINITE,
                    "the logits are not finite: the weights contain a NaN or an infinity, or the model "
                    "overflows with this wiring");
    for (size_t rank = 0; rank < state->top_k; rank++) {
        int32_t best_token = 0;
        for (int32_t i = 1; i < vocab_size; i++)
            best_token = logits[i] > logits[best_token] ? i : best_token;
        candidate *entry = &state->candidates[state->candidate_count++];
        *entry = (candidate){.mask_index = mask_index,
                             .token = best_token,
                             .probability = exp(logits[best_token] - max_logit) / exp_sum};
        TRY(decode_token(state, best_token, memory, &entry->text, error));
        logits[best_token] = -INFINITY;
    }
    return PN_OK;
}

static pn_status report_missing_mask(const fill_state *state, arena *memory, pn_error *error) {
    if (state->mask_token < 0)
        return FAIL(error, PN_UNSUPPORTED,
                    "%s: its tokenizer has no mask token; select another with --tokenizer",
                    state->model.name);
    const char *name = nullptr;
    TRY(decode_token(state, state->mask_token, memory, &name, error));
    return FAIL(error, PN_BAD_INPUT, "the text has no %s; replace the word to predict with it", name);
}

// There is one job, since `fill` takes no --jsonl.
static pn_status fill_job(void *user, job *const *jobs, size_t, arena *memory, pn_error *error) {
    fill_state *state = user;
    const job *text = jobs[0];
    const size_t vocab_size = (size_t)state->model.info->vocab;
    size_t mask_count = 0;
    for (size_t i = 0; i < min_size(text->token_count, (size_t)state->model.info->context); i++)
        mask_count += text->tokens[i] == state->mask_token;
    float *logits = arena_alloc(memory, mask_count, vocab_size * sizeof *logits);
    state->top_k = min_size(state->top_k, vocab_size);
    state->candidates = arena_alloc(memory, mask_count, state->top_k * sizeof *state->candidates);
    if (!logits || !state->candidates)
        return OUT_OF_MEMORY(error);
    TRY(pn_fill(state->model.context, text->tokens, text->token_count, state->mask_token, logits, error));
    if (mask_count == 0)
        return report_missing_mask(state, memory, error);
    for (size_t mask_index = 0; mask_index < mask_count; mask_index++)
        TRY(append_candidates(state, mask_index, logits + mask_index * vocab_size, memory, error));
    return PN_OK;
}

static void write_candidates(void *user, const job *, json_writer *json) {
    const fill_state *state = user;
    json_begin_array(json, "candidates");
    for (const candidate *entry = state->candidates; entry < state->candidates + state->candidate_count;
         entry++) {
        json_begin_object(json, nullptr);
        json_put_uint(json, "mask", entry->mask_index);
        json_put_int(json, "token", entry->token);
        json_put_string(json, "text", entry->text);
        json_put_float(json, "probability", (float)entry->probability);
        json_end_object(json);
    }
    json_end_array(json);
}

static void print_candidates(void *user, const job *) {
    const fill_state *state = user;
    for (const candidate *entry = state->candidates; entry < state->candidates + state->candidate_count;
         entry++) {
        printf("%s%6.2f%%  ",
               entry > state->candidates && entry->mask_index != entry[-1].mask_index ? "\n" : "",
               100 * entry->probability);
        print_visible(stdout, entry->text, strlen(entry->text));
        putchar('\n');
    }
}

static pn_status run_fill(const command_line *line, pn_error *error) {
    job_source source = {.json = flag_is_given(line, "json")};
    TRY(read_text(line, TEXT_PROMPT, &source.input, error));
    fill_state state = {.top_k = (size_t)flag_get_int(line, "top-k")};
    pn_status status = named_model_open(line, (named_model_options){}, &state.model, error);
    const job_handlers handlers = {.user = &state,
                                   .tokenizer = state.model.tokenizer,
                                   .run = fill_job,
                                   .write = write_candidates,
                                   .print = print_candidates};
    if (status == PN_OK) {
        state.mask_token = pn_tokenizer_special(state.model.tokenizer, "mask");
        status = jobs_run(&source, &handlers, error);
    }
    named_model_close(&state.model);
    jobs_close(&source);
    return status;
}

const command fill_command = {
    .name = "fill",
    .summary = "predict a text's masked tokens with an encoder",
    .example = "prenorm fill -m bert-base-uncased -p 'The capital of France is [MASK].'",
    .flags = {text_flags, flags},
    .run = run_fill,
};
