// prenorm bench model: a model's throughput, beside the hardware limits measured in the same run.
#include <math.h>
#include <string.h>

#include "bench/bench_report.h"
#include "bench/limits.h"
#include "bench/workloads.h"
#include "profile/estimate.h"

static constexpr size_t MAX_RUN_COUNT = 1000;
static constexpr size_t WARM_UP_TOKEN_COUNT = 4;

static const flag bench_flags[] = {
    {"prompt-tokens", 0, FLAG_INT, "N", .help = "tokens to prefill; twice as many are scored",
     .default_value = "512", .min = 1, .max = 1 << 20},
    {"n-predict", 'n', FLAG_INT, "N", .help = "tokens to decode", .default_value = "128", .min = 1,
     .max = 1 << 20},
    {"repeats", 'r', FLAG_INT, "N", .help = "timed runs, each with another prompt", .default_value = "5",
     .min = 1, .max = MAX_RUN_COUNT},
    {"prompt", 'p', FLAG_TEXT, "TEXT", .help = "the text that speculative and batched decoding continue"},
    {"position", 0, FLAG_INT, "N", .help = "the mean position of decode_long's tokens",
     .default_value = "900", .min = LONG_CONTEXT_TOKEN_COUNT, .max = 1 << 20},
    {"sequences", 0, FLAG_INT, "N", .help = "concurrent sequences of decode_batch", .default_value = "16",
     .min = 1, .max = MAX_SEQUENCE_COUNT},
    {"only", 0, FLAG_CHOICE,
     "prefill|score|decode|decode_long|decode_drafted|decode_greedy|decode_unfiltered|decode_batch",
     .help = "run this workload; may be repeated (default: all)"},
    {},
};

typedef struct {
    workload_result
        total; // the last run, with the counts of speculation summed; token_count is 0 if none ran
    uint64_t flops;
    double speeds[MAX_RUN_COUNT], limits[MAX_RUN_COUNT]; // tokens per second
} workload_samples;

typedef struct {
    timed_model model;
    machine hardware;
    workload_samples *samples; // [WORKLOAD_COUNT]
    size_t run_count;
    arena memory;
} model_benchmark;

static void count_flops(void *total, const pn_step *step) { *(uint64_t *)total += step->flops; }

static pn_type get_compute_type(const pn_model *model) {
    const char *spec = pn_model_spec(model);
    return strstr(spec, "\"activations\":\"q8\"")     ? PN_Q8
           : strstr(spec, "\"activations\":\"bf16\"") ? PN_BF16
           : strstr(spec, "\"activations\":\"f16\"")  ? PN_F16
                                                      : PN_F32;
}

// An untimed run with few decoded tokens warms the caches and counts the operations. A GPU needs a complete
// one, without the probe, to capture its graphs.
static pn_status run_warm_up(model_benchmark *self, size_t workload_index, const workload_args *args,
                             pn_error *error) {
    workload_samples *samples = &self->samples[workload_index];
    workload_args short_args = *args;
    short_args.new_token_count = min_size(args->new_token_count, WARM_UP_TOKEN_COUNT);
    if (supports_long_position(args->model->info, args->long_position))
        short_args.long_position = LONG_CONTEXT_TOKEN_COUNT;
    pn_context_probe(args->model->context, &(pn_probe){.on_step = count_flops, .user = &samples->flops});
    const pn_status status = workloads[workload_index].run(&short_args, &samples->total, error);
    pn_context_probe(args->model->context, nullptr);
    if (status == PN_OK && self->hardware.gpu)
        return workloads[workload_index].run(args, &(workload_result){}, error);
    return status;
}

static pn_status measure_limit(model_benchmark *self, const workload_result *result, uint64_t flops,
                               double *tokens_per_second, pn_error *error) {
    double rate = 0;
    if (result->bytes_per_token > 0) {
        TRY(machine_measure_read_bandwidth(&self->hardware, &rate, error));
        *tokens_per_second = rate / result->bytes_per_token;
    } else {
        TRY(machine_measure_peak_rate(&self->hardware, get_compute_type(self->model.named.model), &rate,
                                      error));
        *tokens_per_second = rate * (double)result->token_count / (double)flops;
    }
    return PN_OK;
}

// The speed of a shared machine drifts, so the workloads are interleaved, and a limit is measured after each
// run.
static pn_status measure_workloads(model_benchmark *self, workload_args args, pn_error *error) {
    for (args.run_index = 0; args.run_index < self->run_count; args.run_index++)
        for (size_t i = 0; i < WORKLOAD_COUNT; i++) {
            workload_samples *samples = &self->samples[i];
            if (samples->total.token_count == 0)
                continue;
            workload_result result = {};
            TRY(workloads[i].run(&args, &result, error));
            TRY(measure_limit(self, &result, samples->flops, &samples->limits[args.run_index], error));
            samples->speeds[args.run_index] = (double)result.token_count * 1e9 / (double)result.elapsed_ns;
            result.drafted_count += samples->total.drafted_count;
            result.accepted_count += samples->total.accepted_count;
            result.build_ns += samples->total.build_ns;
            samples->total = result;
        }
    return PN_OK;
}

static void put_workload(bench_report *output, report_table *table, const char *name,
                         workload_samples *samples, size_t run_count) {
    const workload_result *total = &samples->total;
    const double speed = compute_median(samples->speeds, run_count);
    const double limit = compute_median(samples->limits, run_count);
    const double acceptance_rate =
        total->drafted_count ? (double)total->accepted_count / (double)total->drafted_count : NAN;
    const double speed_with_build =
        1 / (1 / speed + (double)total->build_ns / 1e9 / (double)total->token_count);
    table_add_text(table, "%s", name);
    table_add_number(table, (double)total->token_count);
    table_add_number(table, speed);
    table_add_number(table, limit);
    table_add_number(table, speed / limit);
    if (total->drafted_count)
        table_add_number(table, acceptance_rate);
    else
        table_add_missing(table);
    if (total->build_ns > 1000000) // later workloads reuse the draft model
        report_add_note(
            &output->page, "Building the draft model took %s, once. Including that, %s makes %.0f tokens/s.",
            report_format_value(&output->page, (double)total->build_ns, UNIT_NS), name, speed_with_build);
    json_writer *json = output->json;
    if (!json)
        return;
    json_begin_object(json, nullptr);
    json_put_string(json, "name", name);
    json_put_uint(json, "tokens", total->token_count);
    json_put_double(json, "tokens_per_second", speed);
    json_put_double(json, "limit_tokens_per_second", limit);
    json_put_double(json, "agreement", acceptance_rate);
    json_put_uint(json, "build_ns", total->build_ns);
    json_put_double(json, "tokens_per_second_with_build", speed_with_build);
    json_put_double(json, "bytes_per_token", total->bytes_per_token);
    json_put_double(json, "cache_bytes", total->cache_bytes);
    json_end_object(json);
}

static pn_status write_report(model_benchmark *self, const command_line *line, pn_error *error) {
    const report_column columns[] = {{"name", "workload", UNIT_TEXT, .is_key = true},
                                     {"tokens", .unit = UNIT_COUNT},
                                     {"tokens_per_second", "tokens/s", .unit = UNIT_NUMBER},
                                     {"limit_tokens_per_second", "limit", .unit = UNIT_NUMBER},
                                     {"share_of_limit", "of limit", UNIT_RATIO, .bar_scale_id = 1},
                                     {"agreement", "accepted", .unit = UNIT_SHARE}};
    const named_model *model = &self->model.named;
    bench_report output;
    bench_report_begin(&output, line, arena_format(&self->memory, "Speed of %s", model->name), &self->model,
                       model->info->device, model->info->kernels);
    report_table *table = report_add_table(&output.page, "results", nullptr, columns, COUNT(columns));
    report_add_note(
        &output.page,
        "Medians of %zu runs. The limit is peak arithmetic for prefill and score, and for decoding "
        "the bandwidth limit: reading the weights and the KV cache once per token. decode "
        "and decode_long (at position %zu) are plain decoding. The other decode rows "
        "use speculative decoding where it is faster, with the default sampler unless named "
        "otherwise; accepted is its acceptance rate.",
        self->run_count, (size_t)flag_get_int(line, "position"));
    for (size_t i = 0; i < WORKLOAD_COUNT; i++)
        if (self->samples[i].total.token_count)
            put_workload(&output, table, workloads[i].name, &self->samples[i], self->run_count);
    const chart_options speed = {"tokens_per_second", "Throughput and its limit",
                                 .y.title = "tokens per second", .is_bar_chart = true};
    report_chart *chart = report_add_chart(&output.page, &speed);
    chart_add_column(chart, table, "name", "tokens_per_second");
    chart_add_column(chart, table, "name", "limit_tokens_per_second");
    return bench_report_end(&output, line, error);
}

static pn_status benchmark_model(model_benchmark *self, const command_line *line, pn_error *error) {
    TRY(report_check_flags(line, (const char *const[]){"tokens_per_second", nullptr}, error));
    TRY(timed_model_open(line, TOKENIZER_UNLESS_RANDOM_WEIGHTS, &self->model, error));
    TRY(machine_open(line, &self->hardware, error));
    const pn_model_info *info = self->model.named.info;

    if (info->image_size && flag_is_given(line, "prompt-tokens"))
        return FAIL(error, PN_INVALID, "%s takes an image; omit --prompt-tokens", self->model.named.name);
    const size_t prompt_count =
        info->image_size ? (size_t)info->context : (size_t)flag_get_int(line, "prompt-tokens");
    const size_t long_position = (size_t)flag_get_int(line, "position");
    if (flag_is_given(line, "position") && !supports_long_position(info, long_position))
        return FAIL(
            error, PN_INVALID,
            "--position %zu needs a decoder whose context has %zu more tokens; %s has a context of %d",
            long_position, (LONG_CONTEXT_TOKEN_COUNT / 2) + 2, self->model.named.name, info->context);
    if (flag_is_given(line, "prompt") && !self->model.named.tokenizer)
        return FAIL(error, PN_INVALID, "--prompt needs a tokenizer, and %s has none", self->model.named.name);
    const size_t max_token_count = max_size(2 * prompt_count, long_position);
    const workload_args args = {
        .model = &self->model.named,
        .prompt_token_count = flag_is_given(line, "prompt-tokens")
                                  ? prompt_count
                                  : min_size(prompt_count, (size_t)info->context),
        .new_token_count = (size_t)flag_get_int(line, "n-predict"),
        .long_position = long_position,
        .sequence_count = (size_t)flag_get_int(line, "sequences"),
        .prompt = flag_get_string(line, "prompt"),
        .tokens = arena_alloc(&self->memory, max_token_count, sizeof *args.tokens),
        .pixels = self->model.pixels,
        .outputs = arena_alloc(&self->memory,
                               max_size(max_token_count, (size_t)info->vocab) + (size_t)info->label_count,
                               sizeof *args.outputs)};
    const char **selected_names = flag_get_all(line, "only", &self->memory);
    self->samples = arena_alloc(&self->memory, WORKLOAD_COUNT, sizeof *self->samples);
    if (self->memory.has_failed)
        return OUT_OF_MEMORY(error);
    if (!args.pixels)
        fill_random_tokens(info, args.tokens, max_token_count);
    for (size_t i = 0; i < WORKLOAD_COUNT; i++) {
        bool is_selected = !*selected_names;
        for (const char **name = selected_names; *name; name++)
            is_selected |= strcmp(*name, workloads[i].name) == 0;
        if (is_selected)
            TRY(run_warm_up(self, i, &args, error));
    }
    TRY(measure_workloads(self, args, error));
    return write_report(self, line, error);
}

static pn_status run_bench_model(const command_line *line, pn_error *error) {
    model_benchmark self = {.run_count = (size_t)flag_get_int(line, "repeats")};
    const pn_status status = benchmark_model(&self, line, error);
    machine_close(&self.hardware);
    timed_model_close(&self.model);
    arena_free(&self.memory);
    return status;
}

const command bench_model_command = {
    .name = "bench model",
    .summary = "time prefill, scoring and decoding, beside the machine's limits",
    .example = "prenorm bench model -m gpt2 --prompt-tokens 512 -n 128 -r 5",
    .flags = {bench_flags, timed_model_flags, report_flags},
    .run = run_bench_model,
};
