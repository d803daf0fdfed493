// The tables and charts of the training record.
#include <math.h>

#include "compare/training.h"

const char *const training_metric_names[] = {
    "learning_rate",        "training_loss",        "initial_residual_rms",  "trained_residual_rms",
    "initial_update_ratio", "trained_update_ratio", "initial_gradient_norm", "trained_gradient_norm",
};

static const struct {
    const char *key, *title, *axis_title;
} layer_metrics[] = {
    {"residual_rms", "Residual RMS", "RMS after the layer"},
    {"update_ratio", "Update size", "update / residual stream"},
    {"gradient_norm", "Gradient norm", "L2 norm"},
};

// Each wiring has two series in a table or a chart: the second variant is dashed.
static constexpr size_t SERIES_COUNT = 2 * (size_t)TRAINED_WIRING_COUNT;

// A table with a key column and a column for each wiring and variant. A variant has a name and a title.
static report_table *add_variant_table(const char *name, const char *title, report_column key,
                                       const char *const variants[2][2], report *page) {
    report_column columns[1 + SERIES_COUNT] = {key};
    for (size_t i = 0; i < SERIES_COUNT; i++) {
        const wiring_name *wiring = &trained_wiring_names[i % TRAINED_WIRING_COUNT];
        const char *const *variant = variants[i / TRAINED_WIRING_COUNT];
        columns[1 + i] =
            (report_column){.name = arena_format(&page->memory, "%s_%s", wiring->key, variant[0]),
                            .title = arena_format(&page->memory, "%s, %s", wiring->key, variant[1])};
    }
    return report_add_table(page, name, title, columns, COUNT(columns));
}

static void render_settings(const training_record *record, report *page) {
    static const report_column columns[] = {
        {"wiring", .unit = UNIT_TEXT, .is_key = true},
        {"learning_rate", "learning rate"},
        {"warmup_steps", "warm-up steps", UNIT_COUNT},
        {"step_count", "steps", UNIT_COUNT},
        {"validation_bits_per_byte", "validation bits per byte"},
        {"best_seed", "best seed"},
        {"worst_seed", "worst seed"},
    };
    report_table *table = report_add_table(page, "training", "Final runs", columns, COUNT(columns));
    for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++) {
        const training_run *run = record->checkpoint_runs[wiring];
        const seed_range range = training_get_seed_range(record, wiring);
        const double values[] = {run->learning_rate, run->warmup_step_count,
                                 run->step_count,    run->bits_per_byte,
                                 range.min,          range.max};
        table_add_text(table, "%s", trained_wiring_names[wiring].title);
        for (size_t i = 0; i < COUNT(values); i++)
            table_add_number(table, values[i]);
    }
}

// Point `index` of a curve is the mean loss up to this step.
static double get_curve_step(const training_run *run, int index) {
    return (double)run->step_count * (index + 1) / cJSON_GetArraySize(run->loss_curve);
}

static void render_curve_table(const training_record *record, report *page) {
    constexpr int ROW_COUNT = 10;
    report_column columns[1 + TRAINED_WIRING_COUNT] = {{"step", .unit = UNIT_COUNT, .is_key = true}};
    for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++)
        columns[1 + wiring] = (report_column){trained_wiring_names[wiring].key,
                                              trained_wiring_names[wiring].title, .bar_scale_id = 1};
    report_table *table =
        report_add_table(page, "training_loss", "Training loss, in nats per token", columns, COUNT(columns));
    const training_run *first_run = record->checkpoint_runs[0];
    for (int row = 0; row <= ROW_COUNT; row++) {
        const int index = row == 0 ? 0 : (row * cJSON_GetArraySize(first_run->loss_curve) - 1) / ROW_COUNT;
        table_add_number(table, get_curve_step(first_run, index));
        for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++)
            table_add_number(table, get_array_number(record->checkpoint_runs[wiring]->loss_curve, index));
    }
}

static void render_curve_chart(const training_record *record, report *page) {
    const chart_options options = {.metric = training_metric_names[1],
                                   .title = "Training curves",
                                   .subtitle = "Each wiring at its own best learning rate and warm-up",
                                   .x = {"step", UNIT_COUNT},
                                   .y = {"training loss, nats per token", .omits_zero = true}};
    report_chart *chart = report_add_chart(page, &options);
    for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++) {
        const training_run *run = record->checkpoint_runs[wiring];
        report_series *series = chart_add_series(chart, "%s", trained_wiring_names[wiring].title);
        for (int i = 0; i < cJSON_GetArraySize(run->loss_curve); i++)
            series_add_point(series, get_curve_step(run, i), get_array_number(run->loss_curve, i), 0);
    }
}

static size_t get_series_index(const training_run *run) {
    return run->wiring + (run->warmup_step_count > 0 ? 0 : (size_t)TRAINED_WIRING_COUNT);
}

// The sweep's lowest learning rate above `previous`, or infinity.
static double find_next_learning_rate(const run_list *sweep, double previous) {
    double next = INFINITY;
    for (size_t i = 0; i < sweep->run_count; i++)
        if (sweep->runs[i].learning_rate > previous)
            next = fmin(next, sweep->runs[i].learning_rate);
    return next;
}

static void render_learning_rate_sweep(const run_list *sweep, report *page) {
    static const char *const variants[2][2] = {{"warmup", "warm-up"}, {"no_warmup", "no warm-up"}};
    const char *description = arena_format(&page->memory, "Validation bits per byte after %d steps",
                                           sweep->run_count ? sweep->runs->step_count : 0);
    report_table *table =
        add_variant_table("learning_rates", description,
                          (report_column){"learning_rate", "learning rate", .is_key = true}, variants, page);
    const chart_options options = {.metric = training_metric_names[0],
                                   .title = "Final loss against learning rate",
                                   .subtitle = description,
                                   .x = {"peak learning rate", .is_log = true},
                                   .y = {"bits per byte", .omits_zero = true}};
    report_chart *chart = report_add_chart(page, &options);
    report_series *series[SERIES_COUNT];
    for (size_t i = 0; i < SERIES_COUNT; i++) {
        const size_t wiring = i % TRAINED_WIRING_COUNT, variant = i / TRAINED_WIRING_COUNT;
        series[i] =
            chart_add_series(chart, "%s, %s", trained_wiring_names[wiring].title, variants[variant][1]);
        series_set_style(series[i], wiring, variant);
    }
    for (double rate = 0; (rate = find_next_learning_rate(sweep, rate)) < INFINITY;) {
        table_add_number(table, rate);
        for (size_t i = 0; i < SERIES_COUNT; i++) {
            const training_run *run = sweep->runs, *end = run + sweep->run_count;
            while (run < end && (run->learning_rate != rate || get_series_index(run) != i))
                run++;
            if (run == end) {
                table_add_missing(table);
                continue;
            }
            table_add_number(table, run->bits_per_byte);
            series_add_point(series[i], rate, run->bits_per_byte, 0);
        }
    }
}

static void render_layer_metric(const training_record *record, size_t metric, report *page) {
    static const char *const variants[2][2] = {{"initial", "initial"}, {"trained", "trained"}};
    static const char *const stage_titles[] = {"at initialization", "after training"};
    const char *key = layer_metrics[metric].key;
    report_table *table =
        add_variant_table(key, layer_metrics[metric].title,
                          (report_column){"layer", .unit = UNIT_COUNT, .is_key = true}, variants, page);
    const int layer_count = cJSON_GetArraySize(training_get_layers(record, PRE_NORM, AT_INITIALIZATION, key));
    for (int layer = 0; layer < layer_count; layer++) {
        table_add_number(table, layer);
        for (training_stage stage = 0; stage < TRAINING_STAGE_COUNT; stage++)
            for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++)
                table_add_number(table,
                                 get_array_number(training_get_layers(record, wiring, stage, key), layer));
    }
    for (training_stage stage = 0; stage < TRAINING_STAGE_COUNT; stage++) {
        const chart_options options = {
            .metric = training_metric_names[2 + metric * TRAINING_STAGE_COUNT + stage],
            .title = arena_format(&page->memory, "%s %s", layer_metrics[metric].title, stage_titles[stage]),
            .x = {"layer", UNIT_COUNT},
            .y = {layer_metrics[metric].axis_title, .is_log = true}};
        report_chart *chart = report_add_chart(page, &options);
        for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++) {
            report_series *series = chart_add_series(chart, "%s", trained_wiring_names[wiring].title);
            for (int layer = 0; layer < layer_count; layer++)
                series_add_point(series, layer,
                                 get_array_number(training_get_layers(record, wiring, stage, key), layer), 0);
        }
    }
}

void render_training(const training_record *record, report *page) {
    report_add_heading(page, "Training");
    render_settings(record, page);
    render_curve_table(record, page);
    report_add_note(
        page,
        "A run that diverges falls back to predicting token frequencies, at %.2f bits per byte. A run of the "
        "learning-rate sweep counts as diverged above %.2f, halfway from there to the sweep's best.",
        record->unigram_bits_per_byte, training_get_divergence_threshold(record));
    render_learning_rate_sweep(&record->sweep, page);
    render_curve_chart(record, page);
    report_add_heading(page, "By layer, at initialization and after training");
    report_add_note(page, "These were measured on the validation split.");
    for (size_t metric = 0; metric < COUNT(layer_metrics); metric++)
        render_layer_metric(record, metric, page);
}
