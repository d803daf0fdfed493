// prenorm compare: the effect of moving or changing the norm, on a text or over depth.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "compare/depth_sweep.h"
#include "compare/layer_sweep.h"
#include "compare/training.h"
#include "data_files.h"
#include "input.h"
#include "report/emit.h"

static const char *const default_presets[] = {"xiong2020:wiring=pre", "xiong2020:wiring=post", nullptr};

static const char default_passage[] =
    "The old lighthouse keeper climbed the stairs every evening before the sun went down. He cleaned the "
    "glass, filled the lamp with oil, and wrote the weather in a small black book. Ships passed in the dark, "
    "and nobody on board ever knew his name.";

static const flag comparison_flags[] = {
    {"trained", 0, FLAG_MODEL, "DIRECTORY",
     .help = "matched models from scripts/train_tiny_models.py (default: the built-in ones)"},
    {"sweep-layers", 0, FLAG_TEXT, "KEY=VALUE",
     .help = "apply an override to one layer at a time, and chart the loss"},
    {"n-predict", 'n', FLAG_INT, "N", .help = "tokens in each continuation; 0 for none",
     .default_value = "32", .max = INT_MAX},
    {"ctx-size", 'c', FLAG_INT, "N",
     .help = "tokens in a window (default: the shortest context, at most 4096)", .min = 2, .max = INT_MAX},
    {"lens", 0, FLAG_INT, "N", .help = "apply the logit lens at N evenly spaced positions",
     .default_value = "4", .max = INT_MAX},
    {"lens-positions", 0, FLAG_TEXT, "LIST",
     .help = "apply it at these token indices, such as 0,5-9, or all"},
    {"gradient-tokens", 0, FLAG_INT, "N", .help = "measure gradient norms on the first N tokens; 0 for none",
     .default_value = "64", .max = PN_MAX_GRADIENT_TOKENS},
    {"dump", 0, FLAG_OUTPUT_FILE, "FILE", .help = "save the residual streams and norm scales as safetensors"},
    {"dump-filter", 0, FLAG_TEXT, "GLOB",
     .help = "save the activations whose names match instead; repeatable"},
    {},
};

static const flag depth_sweep_flags[] = {
    {"depths", 0, FLAG_INTS, "N,N...", .help = "sweep presets over these numbers of layers",
     .default_value = "6,12,24,48", .min = 1, .max = 4096},
    {"seeds", 0, FLAG_INT, "N", .help = "sweep with N draws of the weights at each depth",
     .default_value = "24", .min = 1, .max = 10000},
    {},
};

typedef struct {
    const command_line *line;
    const char *model_names[MAX_MODEL_COUNT + 1]; // nullptr-terminated
    char training_path[PATH_SIZE];                // of the matched models' training.json
    input_text input;                             // its text is nullptr if the user gave none
    comparison comparison;
    depth_sweep depth_sweep;
    report page;
    json_writer json;
} compare_state;

static const char *find_given_flag(const command_line *line, const flag *table) {
    while (table->name && !flag_is_given(line, table->name))
        table++;
    return table->name;
}

static pn_status find_training_record(const command_line *line, char path[PATH_SIZE], pn_error *error) {
    const char *directory = flag_get_string(line, "trained");
    if (!directory)
        return find_data_file("training.json", path, error);
    if (!file_exists(directory, "training.json"))
        return FAIL(error, PN_NOT_FOUND,
                    "%s: no training.json; give the output directory of scripts/train_tiny_models.py",
                    directory);
    return path_join(path, directory, "training.json", error);
}

// The matched models are beside their training record.
static pn_status list_matched_models(compare_state *state, pn_error *error) {
    const char *path = state->training_path;
    TRY(find_training_record(state->line, state->training_path, error));
    state->comparison.is_matched = true;
    for (size_t i = 0; i < TRAINED_WIRING_COUNT; i++)
        state->model_names[i] =
            arena_format(&state->page.memory, "%s%.*s/tiny-%s", *path == '/' ? "" : "./",
                         (int)(strrchr(path, '/') - path), path, trained_wiring_names[i].key);
    return state->page.memory.has_failed ? OUT_OF_MEMORY(error) : PN_OK;
}

static pn_status list_models(compare_state *state, pn_error *error) {
    const command_line *line = state->line;
    size_t count = 0;
    if (flag_is_given(line, "model"))
        state->model_names[count++] = flag_get_string(line, "model");
    if (flag_is_given(line, "trained") && count + line->operand_count)
        return FAIL(error, PN_INVALID, "--trained selects the models; remove the others");
    if (count + line->operand_count > MAX_MODEL_COUNT)
        return FAIL(error, PN_INVALID, "%zu models are given, but the maximum is %zu",
                    count + line->operand_count, MAX_MODEL_COUNT);
    for (size_t i = 0; i < line->operand_count; i++)
        state->model_names[count++] = line->operands[i];
    return PN_OK;
}

static bool should_show_progress(const command_line *line) {
    return isatty(STDERR_FILENO) && !flag_is_given(line, "quiet");
}

// Starts the JSON object if --json is given. emit_results ends it.
static bool begin_json(compare_state *state) {
    if (!flag_is_given(state->line, "json"))
        return false;
    state->json.file = stdout;
    json_begin_object(&state->json, nullptr);
    return true;
}

static pn_status emit_results(compare_state *state, pn_error *error) {
    if (state->json.file)
        json_end_object(&state->json);
    return report_emit(&state->page, state->line, error);
}

static pn_status check_comparison_flags(const compare_state *state, pn_error *error) {
    const command_line *line = state->line;
    if (flag_is_given(line, "dump-filter") && !flag_is_given(line, "dump"))
        return FAIL(error, PN_INVALID, "--dump-filter selects the tensors for --dump; add --dump FILE");
    if (flag_is_given(line, "lens") && flag_is_given(line, "lens-positions"))
        return FAIL(error, PN_INVALID, "--lens and --lens-positions both select positions; use one");
    const char *metrics[TRAINING_METRIC_COUNT + LAYER_METRIC_COUNT + 1] = {};
    size_t count = 0;
    for (; state->comparison.is_matched && count < TRAINING_METRIC_COUNT; count++)
        metrics[count] = training_metric_names[count];
    for (layer_metric metric = 0; metric < LAYER_METRIC_COUNT; metric++)
        metrics[count++] = get_layer_metric_name(metric);
    TRY(report_check_flags(line, metrics, error));
    return report_check_file(line, "dump", error);
}

// The matched models are small enough for a long text, and others get a short one.
static pn_status load_default_text(comparison *comparison, pn_error *error) {
    comparison->text = default_passage;
    comparison->text_name = "the bundled passage";
    comparison->text_length = strlen(default_passage);
    if (!comparison->is_matched)
        return PN_OK;
    char path[PATH_SIZE];
    mapped_file file;
    TRY(find_data_file("sample.txt", path, error));
    TRY(file_map(path, &file, error));
    comparison->text = arena_format(&comparison->memory, "%.*s", (int)file.size, file.data);
    comparison->text_name = "held-out, model-written prose";
    comparison->text_length = comparison->text ? strlen(comparison->text) : 0;
    file_unmap(&file);
    return comparison->text ? PN_OK : OUT_OF_MEMORY(error);
}

// Opens the models and tokenizes the text.
static pn_status prepare_comparison(compare_state *state, bool adds_rewired, pn_error *error) {
    const command_line *line = state->line;
    input_text *input = &state->input;
    TRY(read_optional_text(line, TEXT_DOCUMENT, input, error));
    comparison *comparison = &state->comparison;
    comparison->text = input->text;
    comparison->text_name = input->name;
    comparison->text_length = input->length;
    comparison->window_length = (size_t)flag_get_int(line, "ctx-size");
    comparison->thread_count = flag_get_int(line, "threads");
    comparison->shows_progress = should_show_progress(line);
    const char *const default_names[] = {flag_get_string(line, "model"), nullptr};
    TRY(comparison_open(comparison, line, *state->model_names ? state->model_names : default_names,
                        adds_rewired, error));
    if (!input->text)
        TRY(load_default_text(comparison, error));
    return comparison_tokenize(comparison, error);
}

static void render_with_training(compare_state *state, const training_record *record,
                                 const char *record_json) {
    const comparison *comparison = &state->comparison;
    report *page = &state->page;
    confidence_interval differences[TRAINED_WIRING_COUNT];
    for (size_t i = 0; i < TRAINED_WIRING_COUNT; i++)
        differences[i] = compute_loss_difference(comparison, &comparison->models[i], comparison->models);
    const training_answer answer = compose_answer(record, differences, page);
    report_add_finding(page, "%s", answer.stability);
    report_add_finding(page, "%s", answer.quality);
    report_add_finding(page, "%s", answer.mechanism);
    report_add_note(page, "%s", answer.limits);
    render_facts(comparison, page);
    render_scores(comparison, page);
    render_training(record, page);
    render_layers(comparison, true, page);
    if (!begin_json(state))
        return;
    write_answer(&answer, &state->json);
    write_comparison(comparison, page, &state->json);
    json_put_raw(&state->json, "training", record_json, strlen(record_json));
}

// A comparison of matched models leads with the answer, and adds their training record.
static pn_status render_matched_comparison(compare_state *state, pn_error *error) {
    training_record record = {};
    pn_status status = training_open(state->training_path, &state->page.memory, &record, error);
    char *record_json = status == PN_OK ? cJSON_PrintUnformatted(record.root) : nullptr;
    if (record_json)
        render_with_training(state, &record, record_json);
    else if (status == PN_OK)
        status = OUT_OF_MEMORY(error);
    cJSON_free(record_json);
    training_close(&record);
    return status;
}

static pn_status run_comparison(compare_state *state, pn_error *error) {
    const command_line *line = state->line;
    comparison *comparison = &state->comparison;
    if (!*state->model_names)
        TRY(list_matched_models(state, error));
    TRY(check_comparison_flags(state, error));
    TRY(prepare_comparison(state, true, error));
    comparison->is_text_prompt = flag_is_given(line, "prompt");
    comparison->max_new_tokens = (size_t)flag_get_int(line, "n-predict");
    if (!comparison->is_matched ||
        flag_is_given(line, "gradient-tokens")) // else the training record has them
        comparison->max_gradient_token_count = (size_t)flag_get_int(line, "gradient-tokens");
    comparison->lens =
        (lens_options){flag_get_string(line, "lens-positions"), (size_t)flag_get_int(line, "lens")};
    if (flag_is_given(line, "dump")) // comparison_run reports a failed allocation
        comparison->dump_filters = flag_get_all(line, "dump-filter", &comparison->memory);
    TRY(comparison_run(comparison, error));
    if (comparison->max_new_tokens)
        TRY(comparison_generate(comparison, error));
    const activation_cache *caches[MAX_MODEL_COUNT];
    for (size_t i = 0; i < comparison->model_count; i++)
        caches[i] = &comparison->models[i].activations;
    if (comparison->dump_filters)
        TRY(write_dump(caches, comparison->model_count, flag_get_string(line, "dump"), error));

    report *page = &state->page;
    render_kind(comparison->kind, page);
    if (comparison->is_matched)
        return render_matched_comparison(state, error);
    render_findings(comparison, page);
    render_facts(comparison, page);
    render_scores(comparison, page);
    render_layers(comparison, false, page);
    if (begin_json(state))
        write_comparison(comparison, page, &state->json);
    return PN_OK;
}

static pn_status run_layer_sweep(compare_state *state, pn_error *error) {
    const command_line *line = state->line;
    for (const flag *other = comparison_flags; other->name; other++)
        if (flag_is_given(line, other->name) && strcmp(other->name, "sweep-layers") != 0 &&
            strcmp(other->name, "ctx-size") != 0)
            return FAIL(error, PN_INVALID, "--sweep-layers measures only the loss; remove --%s", other->name);
    TRY(report_check_flags(line, (const char *const[]){LAYER_SWEEP_METRIC, nullptr}, error));
    TRY(prepare_comparison(state, false, error));
    layer_sweep sweep = {.overrides = flag_get_string(line, "sweep-layers")};
    TRY(layer_sweep_run(&sweep, &state->comparison, line, error));
    layer_sweep_render(&sweep, &state->comparison, &state->page);
    if (begin_json(state))
        layer_sweep_write_json(&sweep, &state->comparison, &state->json);
    return PN_OK;
}

static int compare_ints(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static pn_status run_depth_sweep(compare_state *state, pn_error *error) {
    const command_line *line = state->line;
    const char *text_flag = find_given_flag(line, text_flags);
    text_flag = text_flag ? text_flag : find_given_flag(line, comparison_flags);
    if (text_flag)
        return FAIL(error, PN_INVALID, "--%s selects a depth sweep, which takes no text; remove --%s",
                    find_given_flag(line, depth_sweep_flags), text_flag);
    if (flag_is_given(line, "device") && strcmp(flag_get_string(line, "device"), "cpu") != 0)
        return FAIL(error, PN_INVALID,
                    "a depth sweep needs gradients, which run on the CPU only; remove --device");
    const char *metrics[TRIAL_METRIC_COUNT + 1] = {};
    for (trial_metric metric = 0; metric < TRIAL_METRIC_COUNT; metric++)
        metrics[metric] = depth_sweep_get_metric_name(metric);
    TRY(report_check_flags(line, metrics, error));

    depth_sweep *sweep = &state->depth_sweep;
    *sweep = (depth_sweep){.seed_count = (size_t)flag_get_int(line, "seeds"),
                           .thread_count = flag_get_int(line, "threads"),
                           .shows_progress = should_show_progress(line)};
    sweep->depth_count = flag_get_ints(line, "depths", sweep->depths);
    qsort(sweep->depths, sweep->depth_count, sizeof *sweep->depths, compare_ints);
    TRY(depth_sweep_run(sweep, line, *state->model_names ? state->model_names : default_presets, error));
    depth_sweep_render(sweep, &state->page);
    if (begin_json(state))
        depth_sweep_write_json(sweep, &state->json);
    return PN_OK;
}

static pn_status run_compare(const command_line *line, pn_error *error) {
    compare_state state = {.line = line};
    pn_status status = list_models(&state, error);
    if (status == PN_OK)
        status = find_given_flag(line, depth_sweep_flags) ? run_depth_sweep(&state, error)
                 : flag_is_given(line, "sweep-layers")    ? run_layer_sweep(&state, error)
                                                          : run_comparison(&state, error);
    if (should_show_progress(line))
        fputs("\x1b[K", stderr);
    if (status == PN_OK)
        status = emit_results(&state, error);
    if (state.input.text)
        status = prefix_error_with_input_name(&state.input, status, error);
    report_free(&state.page);
    arena_free(&state.depth_sweep.memory);
    comparison_close(&state.comparison);
    free(state.input.text);
    return status;
}

const command compare_command = {
    .name = "compare",
    .operands = "[MODEL...]",
    .summary = "compare Pre-Norm with Post-Norm, or any models and norm settings",
    .example = "prenorm compare --html compare.html",
    .flags = {text_flags, comparison_flags, depth_sweep_flags, report_flags},
    .run = run_compare,
};
