#include "compare/layer_sweep.h"

#include <math.h>
#include <string.h>

// Turns each "KEY=VALUE" of the sweep into "KEY@layer=VALUE", and appends it to the model's name.
static pn_status format_variant_name(const layer_sweep *sweep, const compared_model *model, int layer,
                                     arena *memory, const char **name, pn_error *error) {
    const char *own_overrides = model->location.changes ? model->location.changes : "";
    *name = arena_format(memory, "%s:%s", model->location.path, own_overrides);
    for (const char *item = sweep->overrides; *name; item++) {
        const int key_length = (int)strcspn(item, "=,@"), length = (int)strcspn(item, ",");
        if (key_length == 0 || item[key_length] != '=')
            return FAIL(error, PN_INVALID,
                        "--sweep-layers is '%.100s'; expected KEY=VALUE, such as norm=none",
                        sweep->overrides);
        const char *separator = item == sweep->overrides && !*own_overrides ? "" : ",";
        *name = arena_format(memory, "%s%s%.*s@%d%.*s", *name, separator, key_length, item, layer,
                             length - key_length, item + key_length);
        item += length;
        if (!*item)
            break;
    }
    return *name ? PN_OK : OUT_OF_MEMORY(error);
}

// Accumulates the losses of `context` into `model`. An overflow makes them NaN.
static pn_status score_text(const comparison *comparison, pn_context *context, compared_model *model,
                            float *logprobs, pn_error *error) {
    const pn_score_options options = {.context = (int)comparison->window_length,
                                      .tokenizer = model->tokenizer};
    pn_scoring text = {.tokens = model->tokens, .count = model->token_count, .logprobs = logprobs};
    const pn_status status = pn_score(context, &options, &text, 1, error);
    if (status != PN_OK && status != PN_NOT_FINITE)
        return status;
    for (size_t i = 1; i < model->token_count; i++)
        add_token_loss(model, i, status == PN_OK ? -logprobs[i - 1] : NAN);
    return PN_OK;
}

static pn_status sweep_model(layer_sweep *sweep, comparison *comparison, size_t index,
                             const command_line *line, pn_error *error) {
    compared_model *model = &comparison->models[index];
    const int layer_count = model->handle.info->layers;
    arena *memory = &comparison->memory;
    layer_result *results = sweep->results[index] = arena_alloc(memory, (size_t)layer_count, sizeof *results);
    float *logprobs = arena_alloc(memory, model->token_count, sizeof *logprobs);
    double *block_losses =
        arena_alloc(memory, (size_t)layer_count * comparison->block_count, sizeof *block_losses);
    if (memory->has_failed)
        return OUT_OF_MEMORY(error);
    TRY(score_text(comparison, model->handle.context, model, logprobs, error));
    for (int layer = 0; layer < layer_count; layer++) {
        if (comparison->shows_progress)
            fprintf(stderr, "model %zu of %zu, layer %d\x1b[K\r", index + 1, comparison->model_count, layer);
        compared_model variant = *model;
        variant.loss = (running_mean){};
        variant.block_losses = block_losses + (size_t)layer * comparison->block_count;
        named_model_options options = {.share = model->handle.model, .skips_tokenizer = true};
        TRY(format_variant_name(sweep, model, layer, memory, &options.name, error));
        TRY(named_model_open(line, options, &variant.handle, error));
        const pn_status status = score_text(comparison, variant.handle.context, &variant, logprobs, error);
        named_model_close(&variant.handle);
        TRY(status);
        results[layer] =
            (layer_result){compute_bits_per_byte(&variant),
                           compute_loss_difference(comparison, &variant, model), variant.block_losses};
    }
    return PN_OK;
}

pn_status layer_sweep_run(layer_sweep *sweep, comparison *comparison, const command_line *line,
                          pn_error *error) {
    for (size_t i = 0; i < comparison->model_count; i++) {
        const compared_model *model = &comparison->models[i];
        if (model->handle.info->kind != PN_DECODER)
            return FAIL(error, PN_INVALID, "--sweep-layers measures next-token loss, but %s is not a decoder",
                        model->handle.name);
        if (model->token_count < 2)
            return FAIL(error, PN_BAD_INPUT, "the text has 1 token; --sweep-layers needs at least 2");
    }
    for (size_t i = 0; i < comparison->model_count; i++)
        TRY(sweep_model(sweep, comparison, i, line, error));
    comparison->kind = comparison->kind == KIND_RANDOM_WEIGHTS ? KIND_RANDOM_WEIGHTS : KIND_ABLATION;
    return PN_OK;
}

// A sentence that lists the layers whose loss is not measurably different from that of `layer`, or "".
static const char *describe_tied_layers(const layer_result *results, int layer_count, int layer,
                                        size_t block_count, arena *memory) {
    const char *list = "";
    for (int other = 0; other < layer_count && list; other++) {
        const confidence_interval difference = bootstrap_paired_difference(
            results[layer].block_losses, results[other].block_losses, block_count);
        if (other != layer && isfinite(difference.mean) && !interval_excludes_zero(difference))
            list = arena_format(memory, "%s%s%d", list, *list ? ", " : "", other);
    }
    if (list && *list)
        list = arena_format(memory, " Layers that are not measurably different from it: %s.", list);
    return list ? list : "";
}

static void render_finding(const layer_sweep *sweep, const comparison *comparison, size_t index,
                           report *page) {
    const compared_model *model = &comparison->models[index];
    const layer_result *results = sweep->results[index];
    const char *name = model->handle.name;
    if (!isfinite(compute_bits_per_byte(model))) {
        report_add_finding(page, "%s overflows even without %s.", name, sweep->overrides);
        return;
    }
    int largest_layer = -1;
    for (int layer = 0; layer < model->handle.info->layers; layer++) {
        const confidence_interval difference = results[layer].difference;
        if (!isfinite(difference.mean))
            report_add_finding(page, "%s overflows with %s in layer %d.", name, sweep->overrides, layer);
        else if (interval_excludes_zero(difference) &&
                 (largest_layer < 0 || fabs(difference.mean) > fabs(results[largest_layer].difference.mean)))
            largest_layer = layer;
    }
    if (largest_layer < 0)
        report_add_finding(page, "In %s, %s has a finite, measurable effect in no layer.", name,
                           sweep->overrides);
    else
        report_add_finding(page, "In %s, %s changes the loss most in layer %d: %s bits per byte, from %s.%s",
                           name, sweep->overrides, largest_layer,
                           format_difference(results[largest_layer].difference, page),
                           report_format_value(page, compute_bits_per_byte(model), UNIT_NUMBER),
                           describe_tied_layers(results, model->handle.info->layers, largest_layer,
                                                comparison->block_count, &page->memory));
}

void layer_sweep_render(const layer_sweep *sweep, const comparison *comparison, report *page) {
    render_kind(comparison->kind, page);
    for (size_t i = 0; i < comparison->model_count; i++)
        render_finding(sweep, comparison, i, page);
    render_facts(comparison, page);
    static const report_column columns[] = {
        {"model", .unit = UNIT_TEXT, .is_key = true},
        {"layer", .unit = UNIT_COUNT, .is_key = true},
        {"bits_per_byte", "bits per byte"},
        {LAYER_SWEEP_METRIC, "change, 95% interval", .bar_scale_id = 1},
    };
    const chart_options options = {
        .metric = LAYER_SWEEP_METRIC,
        .title = arena_format(&page->memory, "Loss with %s in one layer", sweep->overrides),
        .subtitle = "The change from the unmodified model, with its 95% interval",
        .x = {"overridden layer", UNIT_COUNT},
        .y = {"change in bits per byte"}};
    report_chart *chart = report_add_chart(page, &options);
    report_table *table = report_add_table(page, "layers", nullptr, columns, COUNT(columns));
    for (size_t i = 0; i < comparison->model_count; i++) {
        const named_model *handle = &comparison->models[i].handle;
        report_series *series = chart_add_series(chart, "%s", handle->name);
        for (int layer = 0; layer < handle->info->layers; layer++) {
            const layer_result *result = &sweep->results[i][layer];
            const double margin = result->difference.high - result->difference.mean;
            table_add_text(table, "%s", handle->name);
            table_add_number(table, layer);
            table_add_number(table, result->bits_per_byte);
            table_add_spread(table, result->difference.mean, margin);
            series_add_point(series, layer, result->difference.mean, margin);
        }
    }
}

void layer_sweep_write_json(const layer_sweep *sweep, const comparison *comparison, json_writer *json) {
    write_kind(comparison->kind, json);
    json_put_string(json, "overrides", sweep->overrides);
    json_put_uint(json, "window", comparison->window_length);
    json_put_bool(json, "normalized", comparison->normalized_text);
    json_begin_array(json, "models");
    for (size_t i = 0; i < comparison->model_count; i++) {
        const compared_model *model = &comparison->models[i];
        json_begin_object(json, nullptr);
        json_put_string(json, "name", model->handle.name);
        json_put_double(json, "bits_per_byte", compute_bits_per_byte(model));
        write_loss_difference(compute_loss_difference(comparison, model, comparison->models), json);
        json_begin_array(json, "layers");
        for (int layer = 0; layer < model->handle.info->layers; layer++) {
            json_begin_object(json, nullptr);
            json_put_int(json, "layer", layer);
            json_put_double(json, "bits_per_byte", sweep->results[i][layer].bits_per_byte);
            write_loss_difference(sweep->results[i][layer].difference, json);
            json_end_object(json);
        }
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
}
