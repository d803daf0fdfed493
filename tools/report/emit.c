#include "report/emit.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "output.h"
#include "report/items.h"

const flag report_flags[] = {
    {"csv", .help = "print CSV, one value on each row"},
    {"html", 0, FLAG_OUTPUT_FILE, "FILE", .help = "write a page with charts"},
    {"svg", 0, FLAG_OUTPUT_FILE, "FILE", .help = "write one chart"},
    {"metric", 0, FLAG_TEXT, "NAME", .help = "the chart for --svg; an unknown name lists them"},
    {},
};

typedef struct {
    char text[768];
} name_list;

static void append_name(name_list *list, const char *name) {
    const size_t length = strlen(list->text);
    snprintf(list->text + length, sizeof list->text - length, "%s%s", length ? ", " : "", name);
}

static pn_status fail_unknown_metric(const char *metric, const name_list *valid_names, pn_error *error) {
    if (!valid_names->text[0])
        return FAIL(error, PN_INVALID, "this report has no chart for --svg; remove --svg");
    return FAIL(error, PN_INVALID, "--metric: this report has no chart '%.100s'; use one of %s", metric,
                valid_names->text);
}

pn_status report_check_file(const command_line *line, const char *flag_name, pn_error *error) {
    const char *path = flag_get_string(line, flag_name);
    struct stat file_status;
    if (!path ||
        (stat(path, &file_status) == 0 && !S_ISREG(file_status.st_mode) && !S_ISDIR(file_status.st_mode)))
        return PN_OK; // opening and closing a pipe would signal EOF to its reader
    if (!*path)
        return FAIL(error, PN_INVALID, "--%s needs a file name", flag_name);
    output_file probe_file;
    TRY(output_open(path, &probe_file, error));
    output_close(&probe_file, PN_IO, error); // a failure status removes the temporary file
    return PN_OK;
}

pn_status report_check_flags(const command_line *line, const char *const *metrics, pn_error *error) {
    const char *metric = flag_get_string(line, "metric");
    if (flag_is_given(line, "csv") && flag_is_given(line, "json"))
        return FAIL(error, PN_INVALID, "--csv and --json both print to standard output; use one");
    if (metric && metrics) {
        name_list valid_names = {};
        for (; *metrics && strcmp(*metrics, metric) != 0; metrics++)
            append_name(&valid_names, *metrics);
        if (!*metrics)
            return fail_unknown_metric(metric, &valid_names, error);
    }
    if (metric && !flag_is_given(line, "svg"))
        return FAIL(error, PN_INVALID, "--metric chooses the chart for --svg; add --svg FILE");
    TRY(report_check_file(line, "html", error));
    return report_check_file(line, "svg", error);
}

static pn_status find_chart(const report *page, const char *metric, const report_chart **chart,
                            pn_error *error) {
    name_list valid_names = {};
    for (const report_item *item = page->first_item; item; item = item->next) {
        if (item->kind != ITEM_CHART)
            continue;
        *chart = &item->chart;
        if (!metric || strcmp(item->chart.options.metric, metric) == 0)
            return PN_OK;
        append_name(&valid_names, item->chart.options.metric);
    }
    return fail_unknown_metric(metric, &valid_names, error);
}

static pn_status get_memory_status(const report *page, pn_error *error) {
    return page->memory.has_failed ? OUT_OF_MEMORY(error) : PN_OK;
}

pn_status report_emit(report *page, const command_line *line, pn_error *error) {
    TRY(get_memory_status(page, error));
    if (!flag_is_given(line, "json"))
        (flag_is_given(line, "csv") ? render_csv : render_terminal)(page, stdout);
    TRY(flush_stdout(error));
    output_file output;
    if (flag_is_given(line, "html")) {
        TRY(output_open(flag_get_string(line, "html"), &output, error));
        render_html(page, output.file);
        TRY(output_close(&output, get_memory_status(page, error), error));
    }
    if (flag_is_given(line, "svg")) {
        const report_chart *chart = nullptr;
        TRY(find_chart(page, flag_get_string(line, "metric"), &chart, error));
        TRY(output_open(flag_get_string(line, "svg"), &output, error));
        render_svg(chart, true, output.file);
        TRY(output_close(&output, get_memory_status(page, error), error));
    }
    return get_memory_status(page, error);
}

void report_add_machine(report *page, json_writer *json, const command_line *line, const char *kernels) {
    // Linux gives no model name for most ARM CPUs, so their architecture is reported.
    struct utsname system = {};
    uname(&system);
    char text[256], model[128] = "";
    FILE *cpuinfo = fopen("/proc/cpuinfo", "r");
    while (cpuinfo && !*model && fgets(text, sizeof text, cpuinfo))
        sscanf(text, "model name : %127[^\n]", model);
    if (cpuinfo)
        fclose(cpuinfo);
    const char *cpu = *model ? model : system.machine;
    const int threads = flag_is_given(line, "threads") ? flag_get_int(line, "threads") : pn_default_threads();
    report_add_fact(page, "CPU", "%s", cpu);
    report_add_fact(page, "threads", "%d", threads);
    report_add_fact(page, "kernels", "%s", kernels);
    if (json) {
        json_put_string(json, "cpu", cpu);
        json_put_int(json, "threads", threads);
        json_put_string(json, "kernels", kernels);
    }
}
