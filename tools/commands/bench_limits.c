// prenorm bench limits: the memory bandwidth and peak arithmetic of the CPU or the GPU.
#include "bench/bench_report.h"
#include "bench/limits.h"

typedef struct {
    const char *name, *unit;
    double value;
    bool is_arithmetic;
} hardware_limit;

static constexpr size_t MAX_LIMIT_COUNT = 6;

static pn_status measure_limits(machine *hardware, hardware_limit limits[MAX_LIMIT_COUNT], size_t *count,
                                pn_error *error) {
    const struct {
        const char *name, *unit;
        pn_type type;
    } peaks[] = {{"f32_flops", "GFLOP/s", PN_F32},
                 {"bf16_flops", "GFLOP/s", PN_BF16},
                 {hardware->gpu ? "f16_flops" : "int8_ops", hardware->gpu ? "GFLOP/s" : "GOP/s",
                  hardware->gpu ? PN_F16 : PN_Q8}};
    double value = 0;
    TRY(machine_measure_read_bandwidth(hardware, &value, error));
    limits[(*count)++] = (hardware_limit){"read_bandwidth", "GB/s", value / 1e9};
    for (size_t i = 0; i < COUNT(peaks); i++) {
        TRY(machine_measure_peak_rate(hardware, peaks[i].type, &value, error));
        limits[(*count)++] = (hardware_limit){peaks[i].name, peaks[i].unit, value / 1e9, true};
    }
    if (hardware->gpu) {
        TRY(machine_measure_copy_bandwidth(hardware, &value, error));
        limits[(*count)++] = (hardware_limit){"copy_bandwidth", "GB/s", value / 1e9};
        TRY(machine_time_gpu_kernel(
            hardware, (pn_benchmark_options){.kind = PN_BENCHMARK_LAUNCH, .rows = 1, .width = 1}, &value,
            error));
        limits[(*count)++] = (hardware_limit){"launch_latency", "ns", value};
    }
    return PN_OK;
}

static pn_status report_limits(machine *hardware, const command_line *line, pn_error *error) {
    hardware_limit limits[MAX_LIMIT_COUNT];
    size_t count = 0;
    TRY(measure_limits(hardware, limits, &count, error));
    const report_column columns[] = {{"name", "limit", UNIT_TEXT, .is_key = true},
                                     {"unit", .unit = UNIT_TEXT, .is_key = true},
                                     {.name = "value"}};
    bench_report output;
    bench_report_begin(&output, line, "The machine's limits", nullptr, hardware->device_name,
                       hardware->kernel_path);
    report_table *table = report_add_table(&output.page, "results", nullptr, columns, COUNT(columns));
    const chart_options rates = {"rate", "Peak arithmetic", .y.title = "billion operations per second",
                                 .is_bar_chart = true};
    report_series *series = chart_add_series(report_add_chart(&output.page, &rates), "peak");
    for (const hardware_limit *limit = limits; limit < limits + count; limit++) {
        table_add_text(table, "%s", limit->name);
        table_add_text(table, "%s", limit->unit);
        table_add_number(table, limit->value);
        if (limit->is_arithmetic)
            series_add_bar(series, limit->name, limit->value, 0);
        if (output.json) {
            json_begin_object(output.json, nullptr);
            json_put_string(output.json, "name", limit->name);
            json_put_string(output.json, "unit", limit->unit);
            json_put_double(output.json, "value", limit->value);
            json_end_object(output.json);
        }
    }
    report_add_note(&output.page,
                    "Plain decoding reads every weight for each token, so its bandwidth limit is "
                    "the read bandwidth divided by the size of the weights.");
    return bench_report_end(&output, line, error);
}

static pn_status run_bench_limits(const command_line *line, pn_error *error) {
    TRY(report_check_flags(line, (const char *const[]){"rate", nullptr}, error));
    machine hardware;
    pn_status status = machine_open(line, &hardware, error);
    if (status == PN_OK)
        status = report_limits(&hardware, line, error);
    machine_close(&hardware);
    return status;
}

const command bench_limits_command = {
    .name = "bench limits",
    .summary = "measure this machine's memory bandwidth and peak arithmetic",
    .example = "prenorm bench limits -t 2",
    .flags = {report_flags},
    .run = run_bench_limits,
};
