// prenorm profile: the time of each layer and step, and normalization's share of it.
#include <stdlib.h>
#include <unistd.h>

#include "input.h"
#include "output.h"
#include "profile/profile.h"
#include "profile/timed_model.h"

static constexpr int DEFAULT_PROMPT_TOKEN_COUNT = 128;
static constexpr int MAX_TOKEN_COUNT = 1000000;

static const flag profile_flags[] = {
    {"prompt-tokens", 0, FLAG_INT, "N", .help = "use N random tokens instead of a text (default: 128)",
     .min = 1, .max = MAX_TOKEN_COUNT},
    {"n-predict", 'n', FLAG_INT, "N", .help = "tokens to generate; the first ends the prefill",
     .default_value = "33", .min = 1, .max = MAX_TOKEN_COUNT},
    {"batch-size", 'b', FLAG_INT, "N", .help = "sequences that run together", .default_value = "1", .min = 1,
     .max = MAX_BATCH_SIZE},
    {"repeats", 'r', FLAG_INT, "N", .help = "timed runs", .default_value = "5", .min = 1, .max = 10000},
    {"unfused", .help = "also run the unfused and naive norms, and on a GPU the folded norm"},
    {"without-norms", .help = "also time the model with norm=none, as a cross-check"},
    {"draft", .help = "use speculative decoding"},
    {"trace", 0, FLAG_OUTPUT_FILE, "FILE", .help = "write the last run as a Chrome trace, for Perfetto"},
    {},
};

typedef struct {
    const command_line *line;
    input_text input; // its text is nullptr if none was given
    timed_model model, model_without_norms;
    int32_t *prompt;
    workload work;
    step_log fused_log, baseline_log;
    bool uses_method[METHOD_COUNT];
    profile profile;
    report page;
} profiler;

static pn_status check_metric(const command_line *line, size_t phase_count, pn_error *error) {
    const char *metrics[MAX_METRIC_COUNT];
    list_metrics(phase_count, flag_is_given(line, "unfused"), metrics);
    return report_check_flags(line, metrics, error);
}

static pn_status check_flags(const command_line *line, pn_error *error) {
    TRY(check_metric(line, flag_get_int(line, "n-predict") > 1 ? PHASE_COUNT : 1, error));
    TRY(report_check_file(line, "trace", error));
    if (flag_is_given(line, "prompt-tokens") && is_text_given(line))
        return FAIL(error, PN_INVALID, "--prompt-tokens and a text both give the prompt; use one");
    if (flag_is_given(line, "draft") && flag_get_int(line, "batch-size") > 1)
        return FAIL(error, PN_INVALID,
                    "speculative decoding runs one sequence; omit --batch-size or --draft");
    if (flag_is_given(line, "without-norms") &&
        (flag_get_int(line, "batch-size") > 1 || flag_is_given(line, "draft")))
        return FAIL(error, PN_INVALID,
                    "--without-norms times one sequence with plain decoding; omit --batch-size and --draft");
    return PN_OK;
}

static pn_status create_prompt(profiler *self, size_t *count, pn_error *error) {
    const named_model *model = &self->model.named;
    if (self->input.text)
        return pn_encode_prompt(model->tokenizer, self->input.text, self->input.length, &self->prompt, count,
                                error);
    *count = flag_is_given(self->line, "prompt-tokens")
                 ? (size_t)flag_get_int(self->line, "prompt-tokens")
                 : min_size(DEFAULT_PROMPT_TOKEN_COUNT, divide_up((size_t)model->info->context, 2));
    self->prompt = calloc(*count, sizeof *self->prompt);
    if (!self->prompt)
        return OUT_OF_MEMORY(error);
    fill_random_tokens(model->info, self->prompt, *count);
    return PN_OK;
}

static pn_status create_workload(profiler *self, pn_error *error) {
    const command_line *line = self->line;
    const pn_model_info *info = self->model.named.info;
    workload *work = &self->work;
    *work = (workload){.context = self->model.named.context,
                       .info = info,
                       .pixels = self->model.pixels,
                       .batch_size = (size_t)flag_get_int(line, "batch-size"),
                       .max_tokens = flag_get_int(line, "n-predict"),
                       .is_speculative = flag_is_given(line, "draft")};
    if (info->kind == PN_ENCODER) {
        if (work->is_speculative)
            return FAIL(error, PN_INVALID, "%s is an encoder, which does not decode; omit --draft",
                        self->model.named.name);
        TRY(check_metric(line, 1, error));
    }
    const size_t output_count = max_size(
        (size_t)info->vocab, work->batch_size * max_size((size_t)info->width, (size_t)info->label_count));
    work->outputs = arena_alloc(&self->model.memory, output_count, sizeof *work->outputs);
    if (!work->outputs)
        return OUT_OF_MEMORY(error);
    if (work->pixels) {
        if (self->input.text || flag_is_given(line, "prompt-tokens"))
            return FAIL(error, PN_INVALID, "%s takes an image; omit the prompt", self->model.named.name);
        work->prompt_count = (size_t)info->context; // the patches and the class token
        return PN_OK;
    }
    TRY(create_prompt(self, &work->prompt_count, error));
    work->prompt = self->prompt;
    return PN_OK;
}

// Times the model with and without its norms, in alternating order.
static pn_status time_norm_removal(profiler *self, int round_index, double phase_ns[2][PHASE_COUNT],
                                   pn_error *error) {
    const named_model *models[] = {&self->model.named, &self->model_without_norms.named};
    for (int i = 0; i < 2; i++) {
        const int model_index = (round_index + i) % 2;
        workload work = self->work;
        work.context = models[model_index]->context;
        TRY(time_forward_passes(&work, self->fused_log.token_counts[DECODE], phase_ns[model_index], error));
    }
    return PN_OK;
}

// A GPU captures a graph the first time it runs each method and probe mode, so each is run here.
static pn_status warm_up_methods(profiler *self, pn_error *error) {
    double phase_ns[2][PHASE_COUNT];
    for (pn_norm_method method = PN_FUSED; method < METHOD_COUNT; method++) {
        if (!self->uses_method[method])
            continue;
        TRY(run_warm_up(&self->work, method, method == PN_FUSED ? &self->fused_log : &self->baseline_log,
                        error));
        if (self->profile.is_gpu)
            TRY(time_run(&self->work, method, phase_ns[0], error));
    }
    return self->model_without_norms.named.model ? time_norm_removal(self, 0, phase_ns, error) : PN_OK;
}

// A round runs each method with and without the probe. The order rotates between rounds, so that drift in
// the machine's speed affects all alike.
static pn_status run_round(profiler *self, int round_index, pn_error *error) {
    profile *result = &self->profile;
    run_times times[METHOD_COUNT] = {};
    for (size_t i = 0; i < 2 * METHOD_COUNT; i++) {
        const pn_norm_method method = (pn_norm_method)(((size_t)round_index + i / 2) % METHOD_COUNT);
        step_log *log = method == PN_FUSED ? &self->fused_log : &self->baseline_log;
        if (!self->uses_method[method])
            continue;
        if (((size_t)round_index + i) % 2) {
            TRY(time_run(&self->work, method, times[method].unprobed_ns, error));
        } else {
            TRY(record_run(&self->work, method, log, error));
            profile_sum_times(result, log, &times[method]);
        }
    }
    TRY(profile_add_run(result, &self->fused_log, error));
    for (pn_norm_method method = PN_FUSED; method < METHOD_COUNT; method++)
        if (self->uses_method[method])
            profile_add_method_times(result, method, &times[method], &times[PN_FUSED]);
    const double *unprobed_ns = times[PN_FUSED].unprobed_ns;
    estimate_add(&result->slowdown,
                 (double)self->fused_log.total_ns / (unprobed_ns[PREFILL] + unprobed_ns[DECODE]) - 1);
    if (self->model_without_norms.named.model) {
        double phase_ns[2][PHASE_COUNT];
        TRY(time_norm_removal(self, round_index, phase_ns, error));
        profile_add_removal_times(result, phase_ns[0], phase_ns[1]);
    }
    return PN_OK;
}

static pn_status measure_profile(profiler *self, pn_error *error) {
    const int run_count = flag_get_int(self->line, "repeats");
    const bool is_gpu = is_gpu_selected(self->line), has_baselines = flag_is_given(self->line, "unfused");
    const bool shows_progress = isatty(STDERR_FILENO) && !flag_is_given(self->line, "quiet");
    self->uses_method[PN_FUSED] = true;
    self->uses_method[PN_UNFUSED] = self->uses_method[PN_NAIVE] = has_baselines;
    self->uses_method[PN_FOLDED] = has_baselines && is_gpu;
    self->profile = (profile){.layer_count = self->model.named.info->layers,

                              .probe_cost_ns = is_gpu ? 0 : measure_probe_cost_ns(),
                              .is_gpu = is_gpu,
                              .is_speculative = self->work.is_speculative};
    pn_status status = warm_up_methods(self, error);
    for (int i = 0; i < run_count && status == PN_OK; i++) {
        if (shows_progress)
            fprintf(stderr, "run %d of %d\r", i + 1, run_count);
        status = run_round(self, i, error);
    }
    if (shows_progress)
        fputs("\x1b[K", stderr);
    if (status == PN_OK)
        profile_finish(&self->profile);
    return status;
}

static pn_status write_report(profiler *self, pn_error *error) {
    const named_model *model = &self->model.named;
    report *page = &self->page;
    json_writer writer = {.file = stdout}, *json = flag_is_given(self->line, "json") ? &writer : nullptr;
    page->title = arena_format(&page->memory, "Profile of %s", model->name);
    render_summary(&self->profile, page);
    if (json)
        json_begin_object(json, nullptr);
    timed_model_describe(&self->model, page, json);
    report_add_fact(page, "batch size", "%zu", self->work.batch_size);
    describe_device(model->info->device, page, json);
    report_add_machine(page, json, self->line, model->info->kernels);
    render_details(&self->profile, page);
    if (json) {
        json_put_uint(json, "batch_size", self->work.batch_size);
        write_profile_json(&self->profile, json);
        json_end_object(json);
    }
    return report_emit(page, self->line, error);
}

static pn_status profile_model(profiler *self, pn_error *error) {
    const command_line *line = self->line;
    TRY(check_flags(line, error));
    if (!flag_is_given(line, "prompt-tokens"))
        TRY(read_optional_text(line, TEXT_PROMPT, &self->input, error));
    TRY(timed_model_open(line, self->input.text ? TOKENIZER_REQUIRED : TOKENIZER_NONE, &self->model, error));
    TRY(create_workload(self, error));
    if (flag_is_given(line, "without-norms"))
        TRY(timed_model_open_without_norms(line, &self->model, &self->model_without_norms, error));
    TRY(measure_profile(self, error));
    if (flag_is_given(line, "trace")) {
        output_file trace;
        TRY(output_open(flag_get_string(line, "trace"), &trace, error));
        write_chrome_trace(&self->fused_log, self->model.named.name, trace.file);
        TRY(output_close(&trace, PN_OK, error));
    }
    return write_report(self, error);
}

static pn_status run_profile(const command_line *line, pn_error *error) {
    profiler self = {.line = line};
    pn_status status = profile_model(&self, error);
    if (self.input.text)
        status = prefix_error_with_input_name(&self.input, status, error);
    report_free(&self.page);
    profile_free(&self.profile);
    arena_free(&self.fused_log.memory);
    arena_free(&self.baseline_log.memory);
    free(self.prompt);
    timed_model_close(&self.model_without_norms);
    timed_model_close(&self.model);
    free(self.input.text);
    return status;
}

const command profile_command = {
    .name = "profile",
    .summary = "time each layer and step, and show what normalization costs",
    .example = "prenorm profile -m gpt2 --unfused --html profile.html",
    .flags = {profile_flags, timed_model_flags, text_flags, report_flags},
    .run = run_profile,
};
