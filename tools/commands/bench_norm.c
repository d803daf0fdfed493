// prenorm bench norm: the fused add + norm, beside its baselines and a loop that only moves the same bytes.
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread_pool.h"
#include "bench/bench_report.h"
#include "bench/limits.h"
#include "profile/estimate.h"

static constexpr size_t MAX_RUN_COUNT = 100;
static constexpr size_t TENSOR_COUNT = 4;
static constexpr size_t CACHE_LINE_BYTES = 64;
static constexpr size_t UNCACHED_TENSOR_BYTES = 16 << 20;
static constexpr double MIN_SAMPLE_NS = 1e6;

// The variants are the three bit-identical pn_norm_methods, then the streaming loop with ordinary or
// non-temporal stores, on all threads or on one. The result for STREAM is the fastest of those four.
static constexpr int STREAM = PN_NAIVE + 1;
static constexpr int RESULT_COUNT = STREAM + 1;
static constexpr int FIRST_SERIAL_STREAM = STREAM + 2;
static constexpr int VARIANT_COUNT = STREAM + 4;

static const flag norm_flags[] = {
    {"rows", 0, FLAG_INTS, "N,...", .help = "row counts", .default_value = "1,64,512,8192", .min = 1,
     .max = 1 << 24},
    {"width", 0, FLAG_INTS, "N,...", .help = "row widths", .default_value = "768,4096,12288", .min = 1,
     .max = 1 << 24},
    {"kind", 0, FLAG_CHOICE, "layer|rms", .help = "one kind of norm (default: both)"},
    {"type", 0, FLAG_CHOICE, "f32|f16|bf16", .help = "one element type (default: all)"},
    {"repeats", 'r', FLAG_INT, "N", .help = "timed runs", .default_value = "5", .min = 1,
     .max = MAX_RUN_COUNT},
    {},
};

static const char *const kind_names[] = {[PN_LAYER_NORM] = "layer", [PN_RMS_NORM] = "rms"};
static const char *const type_names[] = {[PN_F32] = "f32", [PN_F16] = "f16", [PN_BF16] = "bf16"};

typedef struct {
    pn_add_norm_options options;
    size_t tensor_bytes;
    double result_ns[RESULT_COUNT];
} norm_case;

typedef struct {
    const command_line *line;
    machine hardware;
    const kernels *kernels;
    norm_case *cases;
    size_t case_count, cases_per_width, run_count;
    arena memory;
} norm_sweep;

typedef struct {
    const kernels *kernels;
    const norm_case *current;
    bool is_streaming;
    size_t task_count;
} stream_task_args;

static void run_stream_task(void *argument, size_t task_index, size_t) {
    const stream_task_args *args = argument;
    const pn_add_norm_options *options = &args->current->options;
    const size_t line_count = divide_up(args->current->tensor_bytes, CACHE_LINE_BYTES);
    const size_t offset = line_count * task_index / args->task_count * CACHE_LINE_BYTES;
    const size_t end = line_count * (task_index + 1) / args->task_count * CACHE_LINE_BYTES;
    args->kernels->benchmark_stream((const char *)options->x + offset, (const char *)options->update + offset,
                                    (char *)options->sum + offset, (char *)options->out + offset,
                                    end - offset, args->is_streaming);
}

static pn_status time_cpu_calls(const norm_sweep *sweep, norm_case *current, int variant, size_t call_count,
                                double *ns, pn_error *error) {
    thread_pool *pool = thread_pool_get_default(current->options.threads); // the one that pn_add_norm uses
    if (!pool)
        return FAIL(error, PN_NO_MEMORY, "cannot start %d threads; use fewer threads",
                    current->options.threads);
    stream_task_args stream = {sweep->kernels, current, (variant - STREAM) % 2,
                               variant < FIRST_SERIAL_STREAM ? thread_pool_get_size(pool) : 1};
    current->options.method = variant < STREAM ? (pn_norm_method)variant : PN_FUSED;
    const uint64_t start_ns = clock_get_ns();
    for (size_t i = 0; i < call_count; i++)
        if (variant < STREAM)
            TRY(pn_add_norm(&current->options, error));
        else
            thread_pool_parallel_for(pool, stream.task_count, run_stream_task, &stream);
    *ns = (double)(clock_get_ns() - start_ns) / (double)call_count;
    return PN_OK;
}

// For tensors that may fit in cache, the first two timings only calibrate the call count and warm the caches.
static pn_status sample_cpu_time(const norm_sweep *sweep, norm_case *current, int variant, double *ns,
                                 pn_error *error) {
    TRY(time_cpu_calls(sweep, current, variant, 1, ns, error));
    for (int i = 0; i < 2 && current->tensor_bytes <= UNCACHED_TENSOR_BYTES; i++)
        TRY(time_cpu_calls(sweep, current, variant, 1 + (size_t)(MIN_SAMPLE_NS / fmax(*ns, 1)), ns, error));
    return PN_OK;
}

// A GPU has two streaming variants: a kernel, and a device copy of as many bytes.
static pn_status sample_gpu_time(norm_sweep *sweep, const norm_case *current, int variant, double *ns,
                                 pn_error *error) {
    const pn_add_norm_options *norm = &current->options;
    const pn_benchmark_options options = {.kind = variant < STREAM    ? PN_BENCHMARK_ADD_NORM
                                                  : variant == STREAM ? PN_BENCHMARK_STREAM
                                                                      : PN_BENCHMARK_COPY,
                                          .type = norm->type,
                                          .rows = variant <= STREAM ? norm->rows : 2 * norm->rows,
                                          .width = norm->width,
                                          .norm_kind = norm->kind,
                                          .method = variant < STREAM ? (pn_norm_method)variant : PN_FUSED};
    return machine_time_gpu_kernel(&sweep->hardware, options, ns, error);
}

// The variants are interleaved, so that drift in the machine's speed affects all alike.
static pn_status measure_case(norm_sweep *sweep, norm_case *current, pn_error *error) {
    double samples[VARIANT_COUNT][MAX_RUN_COUNT];
    const bool is_gpu = sweep->hardware.gpu;
    const int variant_count =
        is_gpu || current->tensor_bytes > UNCACHED_TENSOR_BYTES ? FIRST_SERIAL_STREAM : VARIANT_COUNT;
    for (size_t run_index = 0; run_index < sweep->run_count; run_index++)
        for (int variant = 0; variant < variant_count; variant++) {
            double *ns = &samples[variant][run_index];
            TRY(is_gpu ? sample_gpu_time(sweep, current, variant, ns, error)
                       : sample_cpu_time(sweep, current, variant, ns, error));
        }
    for (int variant = 0; variant < variant_count; variant++) {
        const double ns = compute_median(samples[variant], sweep->run_count);
        if (variant <= STREAM)
            current->result_ns[variant] = ns;
        else
            current->result_ns[STREAM] = fmin(current->result_ns[STREAM], ns);
    }
    return PN_OK;
}

static bool is_value_selected(const command_line *line, const char *flag_name, const char *value) {
    return !flag_is_given(line, flag_name) || strcmp(flag_get_string(line, flag_name), value) == 0;
}

static pn_status list_cases(norm_sweep *sweep, pn_error *error) {
    const command_line *line = sweep->line;
    int row_counts[FLAG_MAX_INTS], widths[FLAG_MAX_INTS];
    sweep->cases_per_width = flag_get_ints(line, "rows", row_counts);
    const size_t width_count = flag_get_ints(line, "width", widths);
    const size_t max_count = COUNT(kind_names) * COUNT(type_names) * width_count * sweep->cases_per_width;
    sweep->cases = arena_alloc(&sweep->memory, max_count, sizeof *sweep->cases);
    if (!sweep->cases)
        return OUT_OF_MEMORY(error);
    const int thread_count =
        flag_is_given(line, "threads") ? flag_get_int(line, "threads") : pn_default_threads();
    for (size_t i = 0; i < max_count; i++) {
        const size_t group_index = i / sweep->cases_per_width / width_count;
        const pn_add_norm_options options = {.kind = (pn_norm_kind)(group_index / COUNT(type_names)),
                                             .type = (pn_type)(group_index % COUNT(type_names)),
                                             .rows = (size_t)row_counts[i % sweep->cases_per_width],
                                             .width =
                                                 (size_t)widths[i / sweep->cases_per_width % width_count],
                                             .eps = 1e-5F,
                                             .threads = thread_count};
        if (is_value_selected(line, "kind", kind_names[options.kind]) &&
            is_value_selected(line, "type", type_names[options.type]))
            sweep->cases[sweep->case_count++] =
                (norm_case){options, options.rows * options.width * (options.type == PN_F32 ? 4 : 2)};
    }
    return PN_OK;
}

// Read as f32, f16 or bf16, these bits are normal numbers of either sign and moderate magnitude.
static void fill_random_values(void *memory, size_t byte_count) {
    uint16_t *halves = memory;
    for (size_t i = 0; i < byte_count / sizeof *halves; i++)
        halves[i] = (uint16_t)((get_random_bits(0, i) & 0x83ff) | 0x3c00);
}

static pn_status allocate_host_tensors(norm_sweep *sweep, pn_error *error) {
    size_t max_bytes = 0, max_width = 0;
    for (size_t i = 0; i < sweep->case_count; i++) {
        max_bytes = max_size(max_bytes, round_up(sweep->cases[i].tensor_bytes, CACHE_LINE_BYTES));
        max_width = max_size(max_width, round_up(sweep->cases[i].options.width, CACHE_LINE_BYTES));
    }
    if (TENSOR_COUNT * max_bytes > memory_get_available_bytes())
        return FAIL(error, PN_NO_MEMORY, "the largest shape needs %.2f GB of memory; lower --rows",
                    (double)(TENSOR_COUNT * max_bytes) / 1e9);
    // Tensors that are a whole number of pages apart would map to the same cache sets.
    const size_t stride = round_up(max_bytes, 4096) + 17 * CACHE_LINE_BYTES;
    char *tensors = arena_alloc(&sweep->memory, TENSOR_COUNT, stride);
    float *parameters = arena_alloc(&sweep->memory, 2 * max_width, sizeof *parameters);
    if (!tensors || !parameters)
        return OUT_OF_MEMORY(error);
    fill_random_values(tensors, TENSOR_COUNT * stride);
    fill_random_values(parameters, 2 * max_width * sizeof *parameters);
    for (size_t i = 0; i < sweep->case_count; i++) {
        pn_add_norm_options *options = &sweep->cases[i].options;
        options->x = tensors;
        options->update = tensors + stride;
        options->sum = tensors + 2 * stride;
        options->out = tensors + 3 * stride;
        options->gamma = parameters;
        options->beta = options->kind == PN_LAYER_NORM ? parameters + max_width : nullptr;
    }
    return PN_OK;
}

static pn_status write_report(const norm_sweep *sweep, pn_error *error) {
    const report_column columns[] = {{"kind", "norm", UNIT_TEXT, .is_key = true},
                                     {"type", .unit = UNIT_TEXT, .is_key = true},
                                     {"rows", .unit = UNIT_COUNT, .is_key = true},
                                     {"width", .unit = UNIT_COUNT, .is_key = true},
                                     {"fused_ns", "fused", .unit = UNIT_NS},
                                     {"unfused_ns", "unfused", .unit = UNIT_NS},
                                     {"naive_ns", "naive", .unit = UNIT_NS},
                                     {"stream_ns", "stream", .unit = UNIT_NS},
                                     {"share_of_stream", "speed", UNIT_SHARE, .bar_scale_id = 1}};
    constexpr int FIRST_TIME_COLUMN = 4;
    const machine *hardware = &sweep->hardware;
    bench_report output;
    bench_report_begin(&output, sweep->line, "Residual add + norm", nullptr, hardware->device_name,
                       hardware->gpu ? hardware->kernel_path : sweep->kernels->name);
    report_table *table = report_add_table(&output.page, "results", nullptr, columns, COUNT(columns));
    const chart_options speed = {"share_of_stream", "Fused speed, as a share of only streaming the bytes",
                                 .x = {"elements", UNIT_COUNT, true}, .y = {"share", UNIT_SHARE, false}};
    report_chart *chart = report_add_chart(&output.page, &speed);
    report_series *series = nullptr;
    for (size_t i = 0; i < sweep->case_count; i++) {
        const pn_add_norm_options *options = &sweep->cases[i].options;
        const char *kind = kind_names[options->kind], *type = type_names[options->type];
        const double *result_ns = sweep->cases[i].result_ns, share = result_ns[STREAM] / result_ns[PN_FUSED];
        table_add_text(table, "%s", kind);
        table_add_text(table, "%s", type);
        table_add_number(table, (double)options->rows);
        table_add_number(table, (double)options->width);
        for (int variant = 0; variant < RESULT_COUNT; variant++)
            table_add_number(table, result_ns[variant]);
        table_add_number(table, share);
        if (options->kind == sweep->cases->options.kind && options->type == sweep->cases->options.type) {
            if (i % sweep->cases_per_width == 0)
                series = chart_add_series(chart, "%s, %s, width %zu", kind, type, options->width);
            series_add_point(series, (double)(options->rows * options->width), share, 0);
        }
        if (!output.json)
            continue;
        json_begin_object(output.json, nullptr);
        json_put_string(output.json, "kind", kind);
        json_put_string(output.json, "type", type);
        json_put_uint(output.json, "rows", options->rows);
        json_put_uint(output.json, "width", options->width);
        for (int variant = 0; variant < RESULT_COUNT; variant++)
            json_put_double(output.json, columns[FIRST_TIME_COLUMN + variant].name, result_ns[variant]);
        json_end_object(output.json);
    }
    report_add_note(
        &output.page,
        "Each call reads two tensors, and writes their sum and its norm. unfused adds first; naive "
        "also computes the mean, the variance and the scaling in separate passes; stream only "
        "moves the bytes. speed is stream's time divided by fused's.");
    return bench_report_end(&output, sweep->line, error);
}

static pn_status run_sweep(norm_sweep *sweep, pn_error *error) {
    TRY(report_check_flags(sweep->line, (const char *const[]){"share_of_stream", nullptr}, error));
    TRY(machine_open(sweep->line, &sweep->hardware, error));
    TRY(list_cases(sweep, error));
    if (!sweep->hardware.gpu) {
        TRY(kernels_select(nullptr, &sweep->kernels, error));
        TRY(allocate_host_tensors(sweep, error));
    }
    for (size_t i = 0; i < sweep->case_count; i++)
        TRY(measure_case(sweep, &sweep->cases[i], error));
    return write_report(sweep, error);
}

static pn_status run_bench_norm(const command_line *line, pn_error *error) {
    norm_sweep sweep = {.line = line, .run_count = (size_t)flag_get_int(line, "repeats")};
    const pn_status status = run_sweep(&sweep, error);
    machine_close(&sweep.hardware);
    arena_free(&sweep.memory);
    return status;
}

const command bench_norm_command = {
    .name = "bench norm",
    .summary = "time the fused add + norm against its baselines and the memory bandwidth",
    .example = "prenorm bench norm --rows 1,512 --width 768,4096 --type f32",
    .flags = {norm_flags, report_flags},
    .run = run_bench_norm,
};
