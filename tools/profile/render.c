// A profile as a report: the summary first, then each phase in detail.
#include <math.h>

#include "profile/profile.h"

static const char share_metric[] = "norm_share", latency_metric[] = "add_norm_ns";
static const struct {
    const char *steps, *layers, *fusion;
} phase_metrics[PHASE_COUNT] = {
    {"prefill_steps", "prefill_layers", "prefill_fusion"},
    {"decode_steps", "decode_layers", "decode_fusion"},
};

void list_metrics(size_t phase_count, bool has_baselines, const char *metrics[MAX_METRIC_COUNT]) {
    *metrics++ = share_metric;
    *metrics++ = latency_metric;
    for (size_t i = 0; i < phase_count; i++) {
        *metrics++ = phase_metrics[i].steps;
        *metrics++ = phase_metrics[i].layers;
        if (has_baselines)
            *metrics++ = phase_metrics[i].fusion;
    }
    *metrics = nullptr;
}

static const char interval_caption[] = "Whiskers are 95% confidence intervals.";
static const char median_caption[] = "Medians, with their median absolute deviations.";

#define PHASE_KEY {.name = "phase", .unit = UNIT_TEXT, .is_key = true}
#define HIDDEN_PHASE_KEY {.name = "phase", .unit = UNIT_TEXT, .is_key = true, .is_detail = true}

static const char *get_text_or_empty(const char *text) { return text ? text : ""; }
#define FORMAT_TEXT(page, ...) get_text_or_empty(arena_format(&(page)->memory, __VA_ARGS__))

static void put_ratio(report_table *table, double numerator, double denominator) {
    if (denominator > 0)
        table_add_number(table, numerator / denominator);
    else
        table_add_missing(table);
}

static void put_estimate(report_table *table, const estimate *value) {
    table_add_spread(table, value->mean, estimate_get_margin(value));
}

static void put_difference(report_table *table, const estimate *difference) {
    put_estimate(table, difference);
    table_add_text(table, difference->count < 2                  ? "unknown"
                          : estimate_is_within_noise(difference) ? "yes"
                                                                 : "no");
}

static void put_latency(report_table *table, cost total, double median_ns, double p95_ns) {
    table_add_number(table, total.ns);
    table_add_number(table, total.call_count);
    table_add_number(table, median_ns);
    table_add_number(table, p95_ns);
    table_add_number(table, total.bytes);
    put_ratio(table, total.bytes, total.ns);
}

// The per-norm table is a detail. In the summary table, only the key "norm" is.
static report_table *add_latency_table(report *page, bool is_per_norm) {
    report_column columns[] = {
        PHASE_KEY,
        {"norm", .unit = UNIT_TEXT, .is_key = true},
        {"ns", "norm time", .unit = UNIT_NS, .bar_scale_id = is_per_norm},
        {"calls", .unit = UNIT_COUNT},
        {"median_ns", "median", .unit = UNIT_NS},
        {"p95_ns", "p95", .unit = UNIT_NS},
        {"bytes", "traffic", .unit = UNIT_BYTES},
        {"gb_per_s", "GB/s", .unit_name = "GB/s"},
    };
    for (size_t i = 0; i < COUNT(columns); i++)
        columns[i].is_detail = (i == 1) != is_per_norm;
    return report_add_table(page, is_per_norm ? "norms" : "latency",
                            is_per_norm ? "Each add + norm" : nullptr, columns, COUNT(columns));
}

static void add_share_table(const profile *self, report *page) {
    const report_column columns[] = {
        PHASE_KEY,
        {"tokens", .unit = UNIT_COUNT},
        {"total_ns", "wall time", .unit = UNIT_NS},
        {"norm_share", "norm share", .unit = UNIT_SHARE},
        {"norm_flops_share", "of FLOPs", .unit = UNIT_SHARE},
        {"block_norm_share", "of blocks", .unit = UNIT_SHARE},
        {"block_norm_flops_share", "of blocks' FLOPs", .unit = UNIT_SHARE, .is_detail = true},
    };
    report_table *table = report_add_table(page, "summary", nullptr, columns, COUNT(columns));
    for (size_t i = 0; i < self->phase_count; i++) {
        const phase_profile *phase = &self->phases[i];
        const cost blocks = sum_block_cost(phase), block_norms = phase->categories[CATEGORY_ADD_NORM];
        table_add_text(table, "%s", phase_names[i]);
        table_add_number(table, phase->token_count);
        table_add_number(table, phase->total.ns);
        table_add_spread(table, phase->norm.ns / phase->total.ns, estimate_get_margin(&phase->share));
        put_ratio(table, phase->norm.flops, phase->total.flops);
        put_ratio(table, block_norms.ns, blocks.ns);
        put_ratio(table, block_norms.flops, blocks.flops);
    }
}

static void add_launch_gap_table(const profile *self, report *page) {
    const report_column columns[] = {
        PHASE_KEY,
        {"norm_kernel_ns", "norm kernels", .unit = UNIT_NS},
        {"norm_wait_ns", "their launch gaps", .unit = UNIT_NS},
        {"other_kernel_ns", "other kernels", .unit = UNIT_NS},
        {"wait_ns", "their launch gaps", .unit = UNIT_NS},
        {"host_ns", "host", .unit = UNIT_NS},
        {"unprobed_ns", "total, no probe", .unit = UNIT_NS},
    };
    report_table *table = report_add_table(page, "launch_gaps", nullptr, columns, COUNT(columns));
    for (size_t i = 0; i < self->phase_count; i++) {
        const phase_profile *phase = &self->phases[i];
        const double gap_ns = phase->categories[CATEGORY_WAIT].ns;
        const double host_ns =
            phase->categories[CATEGORY_SAMPLING].ns + phase->categories[CATEGORY_UNATTRIBUTED].ns;
        table_add_text(table, "%s", phase_names[i]);
        table_add_number(table, phase->norm.ns - phase->norm_waits.ns);
        table_add_number(table, phase->norm_waits.ns);
        table_add_number(table, phase->total.ns - phase->norm.ns - gap_ns - host_ns);
        table_add_number(table, gap_ns);
        table_add_number(table, host_ns);
        table_add_number(table, phase->methods[PN_FUSED].total_ns.mean);
    }
}

void render_summary(const profile *self, report *page) {
    const double share = compute_overall_share(self);
    report_add_finding(page, "Normalization is %s of the time, so making it free would gain at most %s.%s",
                       report_format_spread(page, share, estimate_get_margin(&self->share), UNIT_SHARE),
                       report_format_value(page, compute_max_gain(share, &self->share), UNIT_SHARE),
                       self->run_count < 2 ? " One run gives no confidence interval: raise -r." : "");
    add_share_table(self, page);
    report_table *table = add_latency_table(page, false);
    for (size_t i = 0; i < self->phase_count; i++) {
        const phase_profile *phase = &self->phases[i];
        table_add_text(table, "%s", phase_names[i]);
        table_add_text(table, "all");
        put_latency(table, phase->norm, phase->call_median_ns, phase->call_p95_ns);
    }
    if (self->is_gpu)
        add_launch_gap_table(self, page);
    for (size_t i = 0; i < self->phase_count; i++) {
        const phase_profile *phase = &self->phases[i];
        if (phase->stalls.ns > 0.1 * phase->norm.ns)
            report_add_note(
                page,
                "In %s, %.0f of the norms' calls stalled, as they do on a busy machine. Without the "
                "stalls, norm time is %s.",
                phase_names[i], phase->stalls.call_count * self->run_count,
                report_format_value(page, phase->norm.ns - phase->stalls.ns, UNIT_NS));
    }
    if (self->result.stop_reason == PN_STOP_CONTEXT)
        report_add_note(
            page, "The model's context filled up, so each run stopped after %zu of the requested tokens.",
            self->result.count);
    if (self->result.drafted)
        report_add_note(page, "Speculative decoding proposed %zu tokens, and %zu were accepted.",
                        self->result.drafted, self->result.accepted);
}

static void add_norm_table(const phase_profile *phase, const char *phase_name, report *page) {
    report_table *table = add_latency_table(page, true);
    for (const norm_profile *norm = phase->norms; norm < phase->norms + phase->norm_count; norm++) {
        table_add_text(table, "%s", phase_name);
        table_add_text(table, "%s", get_norm_name(norm->norm));
        put_latency(table, norm->cost.mean, norm->call_median_ns, norm->call_p95_ns);
    }
}

// The layer's add + norm at `norm_index`, or nullptr.
static const norm_profile *find_layer_norm(const phase_profile *phase, int layer_index, size_t norm_index) {
    for (size_t i = 0; i < phase->norm_count; i++)
        if (phase->norms[i].layer == layer_index && norm_index-- == 0)
            return &phase->norms[i];
    return nullptr;
}

static report_table *create_layer_table(report *page, size_t norm_count, bool has_medians) {
    static const report_column keys[] = {HIDDEN_PHASE_KEY, {"layer", .unit = UNIT_COUNT, .is_key = true}};
    const report_column totals[] = {
        {has_medians ? "add_norm_median_ns" : "add_norm_ns", "add + norm", UNIT_NS, .is_detail = true},
        {"norm_share", "of time", UNIT_SHARE},
        {"norm_flops_share", "of FLOPs", UNIT_SHARE},
        {has_medians ? "attention_median_ns" : "attention_ns", "attention", UNIT_NS, .bar_scale_id = 2},
        {has_medians ? "ffn_median_ns" : "ffn_ns", "FFN", UNIT_NS, .bar_scale_id = 2},
    };
    report_column *columns =
        arena_alloc(&page->memory, COUNT(keys) + norm_count + COUNT(totals), sizeof *columns);
    if (!columns)
        return nullptr;
    size_t count = 0;
    for (size_t i = 0; i < COUNT(keys); i++)
        columns[count++] = keys[i];
    for (size_t i = 1; i <= norm_count; i++)
        columns[count++] =
            (report_column){FORMAT_TEXT(page, "norm_%zu%s_ns", i, has_medians ? "_median" : ""),
                            FORMAT_TEXT(page, "norm %zu", i), UNIT_NS, .bar_scale_id = 1};
    for (size_t i = 0; i < COUNT(totals); i++)
        columns[count++] = totals[i];
    for (size_t i = COUNT(keys); i < count; i++)
        columns[i].is_detail |= !has_medians;
    const char *title = has_medians ? "By layer: median ± MAD; the shares are the norms'" : "By layer: means";
    return report_add_table(page, has_medians ? "layer_medians" : "layers", title, columns, count);
}

// Returns the time that it put.
static double put_layer_time(report_table *table, const repeated_cost *time, bool is_median) {
    const double ns = is_median ? time->median_ns : time->mean.ns;
    table_add_spread(table, ns, is_median ? time->mad_ns : NAN);
    return ns;
}

static report_table *add_layer_table(const profile *self, size_t phase_index, bool has_medians,
                                     report *page) {
    const phase_profile *phase = &self->phases[phase_index];
    size_t norm_count = 0;
    for (int i = 0; i < self->layer_count; i++)
        while (find_layer_norm(phase, i, norm_count))
            norm_count++;
    report_table *table = create_layer_table(page, norm_count, has_medians);
    for (int i = 0; i < self->layer_count; i++) {
        const layer_profile *layer = &phase->layers[i];
        const cost total = sum_layer_cost(layer);
        const double median_sum_ns =
            layer->add_norm.median_ns + layer->attention.median_ns + layer->ffn.median_ns;
        table_add_text(table, "%s", phase_names[phase_index]);
        table_add_number(table, i);
        for (size_t norm_index = 0; norm_index < norm_count; norm_index++) {
            const norm_profile *norm = find_layer_norm(phase, i, norm_index);
            if (norm)
                put_layer_time(table, &norm->cost, has_medians);
            else
                table_add_missing(table);
        }
        const double add_norm_ns = put_layer_time(table, &layer->add_norm, has_medians);
        put_ratio(table, add_norm_ns, has_medians ? median_sum_ns : total.ns);
        put_ratio(table, layer->add_norm.mean.flops, total.flops);
        put_layer_time(table, &layer->attention, has_medians);
        put_layer_time(table, &layer->ffn, has_medians);
    }
    return table;
}

static void put_step_row(report_table *table, const profile *self, size_t phase_index, const char *title,
                         cost step_cost) {
    const cost total = self->phases[phase_index].total;
    table_add_text(table, "%s", phase_names[phase_index]);
    table_add_text(table, "%s", title);
    table_add_number(table, step_cost.ns);
    put_ratio(table, step_cost.ns, total.ns);
    put_ratio(table, step_cost.flops, step_cost.flops > 0 ? total.flops : 0);
}

static report_table *add_step_table(const profile *self, size_t phase_index, report *page) {
    const report_column columns[] = {
        HIDDEN_PHASE_KEY,
        {"step", .unit = UNIT_TEXT, .is_key = true},
        {"ns", "time", .unit = UNIT_NS},
        {"share", "of time", .unit = UNIT_SHARE, .bar_scale_id = 1},
        {"flops_share", "of FLOPs", .unit = UNIT_SHARE},
    };
    report_table *table = report_add_table(page, "steps", "By step", columns, COUNT(columns));
    const phase_profile *phase = &self->phases[phase_index];
    for (size_t i = 0; i < CATEGORY_COUNT; i++) {
        const char *title = i == CATEGORY_WAIT && self->is_gpu ? "launch gaps" : category_labels[i].title;
        if (phase->categories[i].call_count > 0 || i >= CATEGORY_WAIT)
            put_step_row(table, self, phase_index, title, phase->categories[i]);
    }
    table_begin_total_row(table);
    put_step_row(table, self, phase_index, "wall time", phase->total);
    return table;
}

static void add_phase(const profile *self, size_t phase_index, report *page) {
    const char *name = phase_names[phase_index];
    const double token_count = self->phases[phase_index].token_count;
    report_add_heading(page, "%s: %.0f token%s", name, token_count, token_count == 1 ? "" : "s");
    const report_table *layers = add_layer_table(self, phase_index, true, page);
    add_layer_table(self, phase_index, false, page);
    const report_table *steps = add_step_table(self, phase_index, page);
    const chart_options by_step = {phase_metrics[phase_index].steps,
                                   FORMAT_TEXT(page, "Time by step in %s", name),
                                   .y = {"share of wall time", .unit = UNIT_SHARE}, .is_bar_chart = true};
    chart_add_column(report_add_chart(page, &by_step), steps, "step", "share");
    const chart_options by_layer = {
        phase_metrics[phase_index].layers, FORMAT_TEXT(page, "Time by layer in %s", name), median_caption,
        .x = {"layer", .unit = UNIT_COUNT}, .y = {"time", .unit = UNIT_NS, .is_log = true}};
    report_chart *chart = report_add_chart(page, &by_layer);
    chart_add_column(chart, layers, "layer", "add_norm_median_ns");
    chart_add_column(chart, layers, "layer", "attention_median_ns");
    chart_add_column(chart, layers, "layer", "ffn_median_ns");
    add_norm_table(&self->phases[phase_index], name, page);
}

static void add_overview_charts(const profile *self, report *page) {
    const chart_options shares = {share_metric, "Normalization's share of time and of FLOPs",
                                  interval_caption, .y = {"share", .unit = UNIT_SHARE}, .is_bar_chart = true};
    report_chart *chart = report_add_chart(page, &shares);
    report_series *time = chart_add_series(chart, "time"), *flops = chart_add_series(chart, "FLOPs");
    const chart_options latencies = {latency_metric, "Add + norm time per token, by layer", median_caption,
                                     .x = {"layer", .unit = UNIT_COUNT},
                                     .y = {"time per token", .unit = UNIT_NS}};
    chart = report_add_chart(page, &latencies);
    for (size_t i = 0; i < self->phase_count; i++) {
        const phase_profile *phase = &self->phases[i];
        series_add_bar(time, phase_names[i], phase->norm.ns / phase->total.ns,
                       estimate_get_margin(&phase->share));
        series_add_bar(flops, phase_names[i], phase->norm.flops / phase->total.flops, 0);
        report_series *series = chart_add_series(chart, "%s", phase_names[i]);
        for (int layer_index = 0; layer_index < self->layer_count; layer_index++) {
            const repeated_cost *add_norm = &phase->layers[layer_index].add_norm;
            series_add_point(series, layer_index, add_norm->median_ns / phase->token_count,
                             add_norm->mad_ns / phase->token_count);
        }
    }
}

static void add_fusion_section(const profile *self, report *page) {
    report_add_heading(page, "What fusion saves");
    const report_column time_columns[] = {
        PHASE_KEY,
        {"method", .unit = UNIT_TEXT, .is_key = true},
        {"norm_ns", "norm time", .unit = UNIT_NS},
        {"norm_ratio", "against fused", .unit = UNIT_RATIO, .bar_scale_id = 1},
        {"norm_share", "of time", .unit = UNIT_SHARE},
        {"total_ns", "wall time", .unit = UNIT_NS},
    };
    const report_column saving_columns[] = {
        PHASE_KEY,
        {"method", "against", .unit = UNIT_TEXT, .is_key = true},
        {"saved_norm_ns", "norm time saved", .unit = UNIT_NS},
        {"norm_within_noise", "within noise", .unit = UNIT_TEXT},
        {"saved_total_ns", "wall time saved", .unit = UNIT_NS},
        {"total_within_noise", "within noise", .unit = UNIT_TEXT},
    };
    report_table *times = report_add_table(page, "fusion", nullptr, time_columns, COUNT(time_columns));
    report_table *savings = report_add_table(page, "savings", nullptr, saving_columns, COUNT(saving_columns));
    for (size_t i = 0; i < self->phase_count; i++) {
        const char *name = phase_names[i];
        const method_profile *methods = self->phases[i].methods;
        const chart_options options = {
            phase_metrics[i].fusion, FORMAT_TEXT(page, "Add + norm time by method in %s", name),
            interval_caption, .y = {"time in add + norm", .unit = UNIT_NS}, .is_bar_chart = true};
        report_series *bars = chart_add_series(report_add_chart(page, &options), "%s", name);
        for (const method_profile *method = methods; method < methods + METHOD_COUNT; method++) {
            if (method->norm_ns.count == 0)
                continue;
            const char *method_name = method_names[method - methods];
            table_add_text(times, "%s", name);
            table_add_text(times, "%s", method_name);
            put_estimate(times, &method->norm_ns);
            put_ratio(times, method->norm_ns.mean, methods[PN_FUSED].norm_ns.mean);
            put_ratio(times, method->norm_ns.mean, method->probed_ns.mean);
            table_add_number(times, method->total_ns.mean);
            series_add_bar(bars, method_name, method->norm_ns.mean, estimate_get_margin(&method->norm_ns));
            if (method == &methods[PN_FUSED])
                continue;
            table_add_text(savings, "%s", name);
            table_add_text(savings, "%s", method_name);
            put_difference(savings, &method->saved_norm_ns);
            put_difference(savings, &method->saved_total_ns);
        }
    }
    if (self->phases[PREFILL].methods[PN_FOLDED].norm_ns.count)
        report_add_note(page,
                        "A folded norm runs inside the next matrix multiplication, so compare it by wall "
                        "time. A negative saving means that it is faster than the fused kernel.");
}

static void add_removal_section(const profile *self, report *page) {
    report_add_heading(page, "Cross-check: forward passes with norm=none");
    const report_column columns[] = {
        PHASE_KEY,
        {"with_norms_ns", "with norms", .unit = UNIT_NS},
        {"total_ns", "without", .unit = UNIT_NS},
        {"saved_total_ns", "saved", .unit = UNIT_NS},
        {"within_noise", "within noise", .unit = UNIT_TEXT},
        {"norm_ns", "probed norm time", .unit = UNIT_NS},
    };
    report_table *table = report_add_table(page, "without_norms", nullptr, columns, COUNT(columns));
    for (size_t i = 0; i < self->phase_count; i++) {
        const phase_profile *phase = &self->phases[i];
        table_add_text(table, "%s", phase_names[i]);
        table_add_number(table, phase->removal.with_norms_ns.mean);
        table_add_number(table, phase->removal.without_norms_ns.mean);
        put_difference(table, &phase->removal.saved_ns);
        table_add_number(table, phase->norm.ns);
    }
    report_add_note(page,
                    "These runs have no probe and no sampling. norm=none keeps the residual adds, which "
                    "the probed norm time includes, so the saving is a lower bound.");
}

void render_details(const profile *self, report *page) {
    add_overview_charts(self, page);
    for (size_t i = 0; i < self->phase_count; i++)
        add_phase(self, i, page);
    if (self->phases[PREFILL].methods[PN_UNFUSED].norm_ns.count)
        add_fusion_section(self, page);
    if (self->phases[PREFILL].removal.saved_ns.count)
        add_removal_section(self, page);
    report_add_heading(page, "Method");
    const char *timing = self->is_gpu
                             ? "Steps are timed on the GPU, and nothing is subtracted"
                             : FORMAT_TEXT(page, "The probe's cost, %s, is subtracted from each step",
                                           report_format_value(page, self->probe_cost_ns, UNIT_NS));
    report_add_note(
        page,
        "Except by layer, times are means over %d run%s after a warm-up, and ± is a 95%% confidence "
        "interval. %s. Measured slowdown under the probe: %s%s.",
        self->run_count, self->run_count == 1 ? "" : "s", timing,
        report_format_spread(page, self->slowdown.mean, estimate_get_margin(&self->slowdown), UNIT_SHARE),
        self->run_count > 1 && estimate_is_within_noise(&self->slowdown) ? ", which is within noise" : "");
}
