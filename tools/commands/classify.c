// prenorm classify: a classifier's labels for a text, a pair of texts or an image.
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "classifier_input.h"
#include "classifier_output.h"
#include "image/processor.h"
#include "output.h"

static constexpr size_t DEFAULT_PRINTED_LABEL_COUNT = 5;

static const flag flags[] = {
    {"text-pair", 0, FLAG_TEXT, "TEXT", .help = "the second text of a pair, such as a reranker's passage"},
    {"image", 0, FLAG_INPUT_FILE, "FILE",
     .help = "classify a PNG or JPEG file of at most 178,956,970 pixels"},
    {"top-k", 0, FLAG_INT, "N", .help = "labels to output: by default 5, or all in JSON", .min = 1,
     .max = INT32_MAX},
    {"truncate", .help = "truncate a text that exceeds the model's maximum length, instead of failing"},
    {},
};

typedef struct {
    named_model model;
    classifier_encoder encoder; // of a text model
    image_processor processor;  // of an image model
    const char *text_pair;      // --text-pair, or nullptr
    bool is_regression;
    size_t output_label_count, classified_count;
    uint64_t elapsed_ns;
} classify_state;

// The job's text is the image's path.
static pn_status prepare_image(const classify_state *state, job *source, arena *memory,
                               pn_classification *input) {
    const size_t size = (size_t)state->model.info->image_size;
    if (strlen(source->text) != source->length)
        return FAIL(&source->error, PN_BAD_INPUT, "the path in \"image\" contains a NUL character");
    float *pixels = arena_alloc(memory, IMAGE_CHANNEL_COUNT * size * size, sizeof *pixels);
    input->pixels = pixels;
    return pixels ? image_processor_run(&state->processor, source->text, size, pixels, &source->error)
                  : OUT_OF_MEMORY(&source->error);
}

static pn_status prepare_text(const classify_state *state, job *source, arena *memory,
                              pn_classification *input) {
    json_span pair = {state->text_pair, state->text_pair ? strlen(state->text_pair) : 0};
    json_span value = {};
    if (source->object.text)
        TRY(json_line_find_members(source->object, (const char *const[]){"text_pair", nullptr}, &value,
                                   &source->error));
    if (!json_line_is_missing(value))
        TRY(json_line_decode_string(value, "text_pair", memory, &pair.text, &pair.length, &source->error));
    TRY(classifier_encode_job(&state->encoder, source, pair, &input->second_type_start));
    input->tokens = source->tokens;
    input->count = source->token_count;
    return PN_OK;
}

static pn_status classify_jobs(void *user, job *const *jobs, size_t job_count, arena *memory,
                               pn_error *error) {
    classify_state *state = user;
    const size_t label_count = (size_t)state->model.info->label_count;
    float *logits = arena_alloc(memory, job_count, label_count * sizeof *logits);
    label_score *scores = arena_alloc(memory, job_count, label_count * sizeof *scores);
    if (!logits || !scores)
        return OUT_OF_MEMORY(error);
    pn_classification inputs[MAX_BATCH_JOBS];
    job *valid_jobs[MAX_BATCH_JOBS];
    size_t input_count = 0;
    for (size_t i = 0; i < job_count; i++) {
        pn_classification *input = &inputs[input_count];
        *input = (pn_classification){.logits = logits + i * label_count};
        if ((state->model.info->image_size ? prepare_image : prepare_text)(state, jobs[i], memory, input) ==
            PN_OK)
            valid_jobs[input_count++] = jobs[i];
    }
    const uint64_t start_ns = clock_get_ns();
    const pn_status status = pn_classify(state->model.context, inputs, input_count, error);
    state->elapsed_ns += clock_get_ns() - start_ns;
    for (size_t i = 0; i < input_count; i++) {
        valid_jobs[i]->error = inputs[i].error;
        if (inputs[i].error.status != PN_OK)
            continue;
        valid_jobs[i]->result = scores + i * label_count;
        classifier_rank_labels(state->model.info, state->is_regression, inputs[i].logits,
                               valid_jobs[i]->result);
        state->classified_count++;
    }
    return jobs_get_status(valid_jobs, input_count, status);
}

static void write_labels(void *user, const job *completed, json_writer *json) {
    const classify_state *state = user;
    const label_score *scores = completed->result;
    json_begin_array(json, "labels");
    for (size_t i = 0; i < state->output_label_count; i++) {
        json_begin_object(json, nullptr);
        json_put_uint(json, "index", scores[i].index);
        json_put_string(json, "label", state->model.info->labels[scores[i].index]);
        json_put_float(json, "logit", scores[i].logit);
        json_put_float(json, "probability", (float)scores[i].probability);
        json_end_object(json);
    }
    json_end_array(json);
}

static void print_labels(void *user, const job *completed) {
    const classify_state *state = user;
    const label_score *scores = completed->result;
    for (size_t i = 0; i < state->output_label_count; i++) {
        const char *label = state->model.info->labels[scores[i].index];
        if (!state->is_regression)
            printf("%6.2f%%  ", 100 * scores[i].probability);
        printf("%8.4f  ", scores[i].logit);
        print_visible(stdout, label, strlen(label));
        putchar('\n');
    }
}

static pn_status load_settings(const command_line *line, const job_source *source, classify_state *state,
                               pn_error *error) {
    const named_model *model = &state->model;
    TRY(classifier_check_head(model, error));
    if (model->info->image_size && (state->text_pair || !(source->is_jsonl || flag_is_given(line, "image"))))
        return FAIL(error, PN_INVALID, "%s classifies images, not texts; use --image FILE", model->name);
    if (!model->info->image_size && flag_is_given(line, "image"))
        return FAIL(error, PN_INVALID, "%s classifies texts, not images; use -p, -f or --jsonl", model->name);
    const size_t default_count = source->json ? SIZE_MAX : DEFAULT_PRINTED_LABEL_COUNT;
    state->output_label_count =
        min_size(flag_is_given(line, "top-k") ? (size_t)flag_get_int(line, "top-k") : default_count,
                 (size_t)model->info->label_count);
    TRY(classifier_read_problem_type(model, &state->is_regression, error));
    return model->info->image_size
               ? image_processor_load(model->location.path, &state->processor, error)
               : classifier_encoder_load(model, flag_is_given(line, "truncate"), &state->encoder, error);
}

static pn_status open_source(const command_line *line, job_source *source, pn_error *error) {
    const char *path = flag_get_string(line, "image");
    if (flag_is_given(line, "jsonl") && (path || flag_is_given(line, "text-pair")))
        return FAIL(error, PN_INVALID,
                    "--jsonl gives \"text_pair\" and \"image\", so omit --text-pair and --image");
    if (!path)
        return jobs_open(line, TEXT_PROMPT, source, error);
    if (is_text_given(line) || flag_is_given(line, "text-pair"))
        return FAIL(error, PN_INVALID,
                    "--image gives the input, so omit -p, -f, --binary-file and --text-pair");
    *source = (job_source){.json = flag_is_given(line, "json"), .input = {strdup(path), strlen(path)}};
    return source->input.text ? PN_OK : OUT_OF_MEMORY(error);
}

static pn_status run_classify(const command_line *line, pn_error *error) {
    job_source source;
    TRY(open_source(line, &source, error));
    classify_state state = {.text_pair = flag_get_string(line, "text-pair")};
    pn_status status = named_model_open(line, (named_model_options){}, &state.model, error);
    if (status == PN_OK)
        status = load_settings(line, &source, &state, error);
    const bool is_image_model = status == PN_OK && state.model.info->image_size;
    const job_handlers handlers = {.user = &state,
                                   .text_key = is_image_model ? "image" : "text",
                                   .run = classify_jobs,
                                   .write = write_labels,
                                   .print = print_labels};
    if (status == PN_OK)
        status = jobs_run(&source, &handlers, error);
    if (status == PN_OK && state.classified_count > 1 && !flag_is_given(line, "quiet"))
        print_throughput(state.classified_count, is_image_model ? "images" : "texts", state.elapsed_ns);
    named_model_close(&state.model);
    jobs_close(&source);
    return status;
}

const command classify_command = {
    .name = "classify",
    .summary = "classify a text, a pair of texts or an image",
    .example = "prenorm classify -m google/vit-base-patch16-224 --image cat.jpg",
    .flags = {text_flags, jsonl_flags, flags},
    .run = run_classify,
};
