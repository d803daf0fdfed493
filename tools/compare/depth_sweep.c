#include "compare/depth_sweep.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/thread_pool.h"
#include "compare/comparison.h"
#include "profile/estimate.h"

typedef struct {
    estimate metrics[TRIAL_METRIC_COUNT]; // over the seeds
    int overflow_layer;
} depth_result;

typedef struct swept_model {
    const char *name;
    model_location location;
    model_settings settings;
    int width;
    depth_result depths[FLAG_MAX_INTS];
} swept_model;

static const struct {
    report_column column;
    const char *chart_title, *axis_title;
} metrics[TRIAL_METRIC_COUNT] = {
    [LAST_GRADIENT_NORM] = {{"gradient_norm", "gradient", .bar_scale_id = 1},
                            "The last layer's gradient",
                            "gradient norm"},
    [SENSITIVITY] = {{"sensitivity", .bar_scale_id = 2}, "Sensitivity to the weights", "squared change"},
    [STREAM_MEAN_SQUARE] = {{"stream_mean_square", "stream", .bar_scale_id = 3},
                            "Residual stream after the last layer",
                            "mean square"},
    [SUM_MEAN_SQUARE] = {{"sum_mean_square", "before norm", .bar_scale_id = 3},
                         "Last sum, before any norm",
                         "mean square"},
};

const char *depth_sweep_get_metric_name(trial_metric metric) { return metrics[metric].column.name; }

typedef struct {
    trial_result trial;
    pn_error error;
} trial_outcome;

typedef struct {
    thread_pool *pool;
    const swept_model *model;
    int layer_count;
    size_t seed_count;
    trial_outcome *outcomes; // [seed_count]
} trial_batch;

static void run_seed(void *argument, size_t seed, size_t) {
    const trial_batch *batch = argument;
    const model_location *location = &batch->model->location;
    trial_outcome *outcome = &batch->outcomes[seed];
    outcome->error.status = run_trial(location->path, location->changes, batch->layer_count,
                                      (int)(((size_t)batch->model->settings.seed + seed) % INT_MAX),
                                      &outcome->trial, &outcome->error);
}

static pn_status run_depths(const depth_sweep *sweep, swept_model *model, trial_batch batch,
                            pn_error *error) {
    batch.model = model;
    for (size_t depth_index = 0; depth_index < sweep->depth_count; depth_index++) {
        batch.layer_count = sweep->depths[depth_index];
        if (sweep->shows_progress)
            fprintf(stderr, "model %td of %zu, %d layers\x1b[K\r", model - sweep->models + 1,
                    sweep->model_count, batch.layer_count);
        thread_pool_parallel_for(batch.pool, batch.seed_count, run_seed, &batch);
        depth_result *result = &model->depths[depth_index];
        result->overflow_layer = NO_OVERFLOW;
        for (const trial_outcome *outcome = batch.outcomes; outcome < batch.outcomes + sweep->seed_count;
             outcome++) {
            if (outcome->error.status != PN_OK)
                return FAIL(error, outcome->error.status, "%s", outcome->error.message);
            if (outcome->trial.overflow_layer != NO_OVERFLOW)
                record_overflow(&result->overflow_layer, outcome->trial.overflow_layer);
            for (size_t i = 0; i < TRIAL_METRIC_COUNT; i++)
                estimate_add(&result->metrics[i], outcome->trial.values[i]);
        }
    }
    return PN_OK;
}

static pn_status add_model(depth_sweep *sweep, const command_line *line, const char *name, pn_error *error) {
    if (!name)
        return OUT_OF_MEMORY(error);
    swept_model *model = &sweep->models[sweep->model_count++];
    model->name = name;
    TRY(locate_model(line, name, (hub_options){.tokenizer_only = true}, &model->location, error));
    if (!model->location.is_preset)
        return FAIL(
            error, PN_INVALID,
            "%s has trained weights, but a depth sweep needs random weights; give a preset such as xiong2020",
            name);
    const char *changes = model->location.changes ? model->location.changes : "";
    // The smallest depth gives the settings that do not depend on it.
    const char *depth = arena_format(&sweep->memory, "layers=%d", sweep->depths[0]);
    const pn_model_options options = {
        .changes = depth ? append_overrides(changes, changes, depth, &sweep->memory) : nullptr,
        .threads = sweep->thread_count};
    if (!options.changes)
        return OUT_OF_MEMORY(error);
    pn_model *sample = nullptr;
    TRY(pn_model_open(model->location.path, &options, &sample, error));
    model->width = pn_model_describe(sample)->width;
    const pn_status status = read_settings(sample, &sweep->memory, &model->settings, error);
    pn_model_close(sample);
    TRY(status);
    if (model->settings.setting_without_gradient)
        return FAIL(error, PN_INVALID,
                    "%s has %s, which a depth sweep does not support; change that, or compare it on a text",
                    name, model->settings.setting_without_gradient);
    return PN_OK;
}

pn_status depth_sweep_run(depth_sweep *sweep, const command_line *line, const char *const *names,
                          pn_error *error) {
    sweep->models = arena_alloc(&sweep->memory, MAX_MODEL_COUNT, sizeof *sweep->models);
    trial_batch batch = {.seed_count = sweep->seed_count,
                         .outcomes = arena_alloc(&sweep->memory, sweep->seed_count, sizeof(trial_outcome))};
    if (!sweep->models || !batch.outcomes)
        return OUT_OF_MEMORY(error);
    for (const char *const *name = names; *name; name++)
        TRY(add_model(sweep, line, *name, error));
    if (sweep->model_count == 1) {
        const swept_model *baseline = sweep->models;
        const char *name = append_overrides(*names, baseline->location.changes,
                                            get_rewiring_override(&baseline->settings), &sweep->memory);
        TRY(add_model(sweep, line, name, error));
    }
    TRY(thread_pool_open(sweep->thread_count, &batch.pool, error));
    pn_status status = PN_OK;
    for (size_t i = 0; i < sweep->model_count && status == PN_OK; i++)
        status = run_depths(sweep, &sweep->models[i], batch, error);
    thread_pool_close(batch.pool);
    return status;
}

static double compute_standard_deviation(const estimate *samples) {
    return sqrt(samples->squared_deviation_sum / (samples->count - 1));
}

static void render_finding(const depth_sweep *sweep, const swept_model *model, report *page) {
    const size_t last_index = sweep->depth_count - 1;
    for (size_t depth_index = 0; depth_index <= last_index; depth_index++)
        if (model->depths[depth_index].overflow_layer != NO_OVERFLOW) {
            report_add_finding(page, "%s overflows in layer %d of %d: an activation is not finite.",
                               model->name, model->depths[depth_index].overflow_layer,
                               sweep->depths[depth_index]);
            return;
        }
    const estimate *shallowest = model->depths[0].metrics, *deepest = model->depths[last_index].metrics;
    if (last_index > 0)
        report_add_finding(
            page, "From %d to %d layers, %s has %s the last layer's gradient and %s the sensitivity.",
            sweep->depths[0], sweep->depths[last_index], model->name,
            report_format_value(page, deepest[LAST_GRADIENT_NORM].mean / shallowest[LAST_GRADIENT_NORM].mean,
                                UNIT_RATIO),
            report_format_value(page, deepest[SENSITIVITY].mean / shallowest[SENSITIVITY].mean, UNIT_RATIO));
}

// One table, so that the models' bars share a scale.
static void render_table(const depth_sweep *sweep, report *page) {
    constexpr size_t KEY_COUNT = 2;
    report_column columns[KEY_COUNT + TRIAL_METRIC_COUNT] = {{"model", .unit = UNIT_TEXT, .is_key = true},
                                                             {"layers", .unit = UNIT_COUNT, .is_key = true}};
    for (size_t i = 0; i < TRIAL_METRIC_COUNT; i++)
        columns[KEY_COUNT + i] = metrics[i].column;
    report_table *table = report_add_table(page, "depths", nullptr, columns, COUNT(columns));
    for (const swept_model *model = sweep->models; model < sweep->models + sweep->model_count; model++)
        for (size_t depth_index = 0; depth_index < sweep->depth_count; depth_index++) {
            const estimate *estimates = model->depths[depth_index].metrics;
            table_add_text(table, "%s", model->name);
            table_add_number(table, sweep->depths[depth_index]);
            for (size_t i = 0; i < TRIAL_METRIC_COUNT; i++)
                table_add_spread(table, estimates[i].mean, compute_standard_deviation(&estimates[i]));
        }
}

void depth_sweep_render(const depth_sweep *sweep, report *page) {
    const swept_model *const end = sweep->models + sweep->model_count;
    render_kind(KIND_RANDOM_WEIGHTS, page);
    for (const swept_model *model = sweep->models; model < end; model++)
        render_finding(sweep, model, page);
    report_add_fact(page, "kind", "%d", KIND_RANDOM_WEIGHTS);
    for (const swept_model *model = sweep->models; model < end; model++)
        report_add_fact(page, "preset", "%s (width %d, init %s)", model->name, model->width,
                        model->settings.init);
    report_add_fact(page, "seeds", "%zu, the same for every depth; the spread is one standard deviation",
                    sweep->seed_count);
    report_add_note(
        page,
        "The gradient is the norm of the loss's gradient for the last FFN's output matrix. Sensitivity is "
        "the output's squared change when the value and FFN weights are perturbed by %g of their size, "
        "divided by %g. "
        "The residual stream's mean square is measured after the last layer, and before that layer's last "
        "norm.",
        TRIAL_PERTURBATION, TRIAL_PERTURBATION * TRIAL_PERTURBATION);
    render_table(sweep, page);
    for (size_t i = 0; i < TRIAL_METRIC_COUNT; i++) {
        const chart_options options = {.metric = metrics[i].column.name,
                                       .title = metrics[i].chart_title,
                                       .x = {"layers", UNIT_COUNT, .is_log = true},
                                       .y = {metrics[i].axis_title, .is_log = true}};
        report_chart *chart = report_add_chart(page, &options);
        for (const swept_model *model = sweep->models; model < end; model++) {
            report_series *series = chart_add_series(chart, "%s", model->name);
            for (size_t depth_index = 0; depth_index < sweep->depth_count; depth_index++) {
                const estimate *samples = &model->depths[depth_index].metrics[i];
                series_add_point(series, sweep->depths[depth_index], samples->mean,
                                 compute_standard_deviation(samples));
            }
        }
    }
}

static void write_depth(const depth_result *result, int layer_count, json_writer *json) {
    json_begin_object(json, nullptr);
    json_put_int(json, "layers", layer_count);
    for (size_t i = 0; i < TRIAL_METRIC_COUNT; i++)
        json_put_double(json, metrics[i].column.name, result->metrics[i].mean);
    json_begin_object(json, "spread");
    for (size_t i = 0; i < TRIAL_METRIC_COUNT; i++)
        json_put_double(json, metrics[i].column.name, compute_standard_deviation(&result->metrics[i]));
    json_end_object(json);
    write_optional_index(json, "overflow_layer", result->overflow_layer);
    json_end_object(json);
}

void depth_sweep_write_json(const depth_sweep *sweep, json_writer *json) {
    write_kind(KIND_RANDOM_WEIGHTS, json);
    json_put_uint(json, "seeds", sweep->seed_count);
    json_begin_array(json, "models");
    for (const swept_model *model = sweep->models; model < sweep->models + sweep->model_count; model++) {
        json_begin_object(json, nullptr);
        json_put_string(json, "name", model->name);
        json_put_string(json, "wiring", model->settings.wiring);
        json_put_string(json, "init", model->settings.init);
        json_begin_array(json, "depths");
        for (size_t depth_index = 0; depth_index < sweep->depth_count; depth_index++)
            write_depth(&model->depths[depth_index], sweep->depths[depth_index], json);
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
}
