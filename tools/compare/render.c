// The results of a comparison on a text, as a report.
#include <math.h>
#include <string.h>

#include "compare/results.h"

static const struct {
    report_column column;
    const char *chart_title;
    chart_axis axis;
} layer_metrics[LAYER_METRIC_COUNT] = {
    [RESIDUAL_RMS] = {{"residual_rms", "RMS", .bar_scale_id = 1},
                      "Residual stream",
                      {"RMS without the first token", .is_log = true}},
    [FIRST_TOKEN_RMS] = {{"first_token_rms", "first token"},
                         "Residual stream of the first token",
                         {"RMS", .is_log = true}},
    [SUM_RMS] = {{"sum_rms", "before norm", .is_detail = true},
                 "Residual stream before any norm",
                 {"RMS", .is_log = true}},
    [UPDATE_RATIO] = {{"update_ratio", "update/stream"},
                      "Update size",
                      {"update / residual stream", .is_log = true}},
    [NEXT_DISTANCE] = {{"next_distance", "to next", .is_detail = true},
                       "Distance to the next layer",
                       {"angle / π"}},
    [BASELINE_DISTANCE] = {{"baseline_distance", "to base"}, "Distance to the baseline", {"angle / π"}},
    [LENS_KL] = {{"lens_kl", "lens KL"}, "Logit lens: KL divergence", {"KL from the output, nats"}},
    [LENS_AGREEMENT] = {{"lens_agreement", "lens agreement", UNIT_SHARE, .is_detail = true},
                        "Logit lens: top-1 agreement",
                        {"agreement with the output", UNIT_SHARE}},
    [GRADIENT_NORM] = {{"gradient_norm", "gradient"},
                       "Gradient norm of the layer",
                       {"L2 norm", .is_log = true}},
    [ATTENTION_GRADIENT_NORM] = {{"attention_gradient_norm", "attention gradient", .is_detail = true},
                                 "Gradient norm of attention",
                                 {"L2 norm", .is_log = true}},
    [FFN_GRADIENT_NORM] = {{"ffn_gradient_norm", "FFN gradient", .is_detail = true},
                           "Gradient norm of the FFN",
                           {"L2 norm", .is_log = true}},
    [FFN_OUTPUT_GRADIENT_NORM] = {{"ffn_output_gradient_norm", "FFN output gradient", .is_detail = true},
                                  "Gradient norm of the FFN's output matrix",
                                  {"L2 norm", .is_log = true}},
};

static const report_column score_columns[SCORE_COUNT] = {
    [PERPLEXITY] = {"perplexity"},
    [BITS_PER_BYTE] = {"bits_per_byte", "bits per byte", .bar_scale_id = 1},
    [KL_DIVERGENCE] = {"kl", "KL", .unit_name = "nats"},
    [TOP1_AGREEMENT] = {"top1_agreement", "top-1 agreement", UNIT_SHARE},
};

const char *get_score_name(score_kind score) { return score_columns[score].name; }
const char *get_layer_metric_name(layer_metric metric) { return layer_metrics[metric].column.name; }

running_mean get_score(const compared_model *model, score_kind score) {
    switch (score) {
    case PERPLEXITY:
        return (running_mean){exp(mean_get_value(model->loss)), model->loss.count > 0};
    case BITS_PER_BYTE:
        return (running_mean){compute_bits_per_byte(model), model->loss.count > 0};
    case KL_DIVERGENCE: // rounding can make it slightly negative
        return (running_mean){model->kl.sum < 0 ? 0 : model->kl.sum, model->kl.count};
    default:
        return model->agreement;
    }
}

const char *get_model_note(const comparison *comparison, const compared_model *model, size_t index) {
    const pn_model_info *info = model->handle.info;
    if (index == 0 && !info->has_head)
        return "An encoder without a head over the vocabulary has no continuation, scores or logit lens.";
    if (index == 0 && info->kind == PN_ENCODER)
        return "An encoder attends to the whole window, so it has no continuation, perplexity or bits per "
               "byte. "
               "KL, agreement and the logit lens use its distribution at each position, with no token "
               "masked.";
    if (index == 0 && info->kind == PN_ENCODER_DECODER)
        return "Its encoder takes the text and its decoder is teacher-forced on the same text, so it has KL "
               "and "
               "agreement but no perplexity or bits per byte. The encoder's layers have no logit lens. The "
               "continuation is its output for the prompt.";
    if (index == 1 && info->has_head && !has_kl_divergence(model, comparison->models))
        return model->is_aligned
                   ? "There is no KL or agreement, because the baseline has no head."
                   : "There is no KL or agreement, because the baseline has another task or other tokens.";
    if (index == 2 && comparison->max_gradient_token_count &&
        (info->kind != PN_DECODER || strcmp(info->device, "cpu") != 0))
        return "There are no gradient norms, because they need a decoder on the CPU.";
    return nullptr;
}

const char *decode_token(const compared_model *model, int32_t token, report *page) {
    char *text = nullptr;
    size_t length = 0;
    page->memory.has_failed |=
        pn_decode(model->tokenizer, &token, 1, false, &text, &length, nullptr) != PN_OK;
    const char *copy = text ? arena_format(&page->memory, "%s", text) : nullptr;
    pn_free(text);
    return copy;
}

const char *decode_lens_token(const compared_model *model, size_t index, size_t layer, report *page) {
    const logit_lens *lens = &model->lens;
    if (index >= lens->position_count || layer < lens->first_layer)
        return nullptr;
    const row_metrics *prediction = &lens->predictions[index * lens->layer_count + layer - lens->first_layer];
    return prediction->is_finite ? decode_token(model, prediction->top_token, page) : nullptr;
}

const char *format_difference(confidence_interval difference, report *page) {
    const char *text =
        isfinite(difference.low)
            ? arena_format(&page->memory, "%+.3g (95%% interval %+.3g to %+.3g)", difference.mean,
                           difference.low, difference.high)
            : arena_format(&page->memory, "%+.3g (too few tokens for an interval)", difference.mean);
    return text ? text : "";
}

static void add_mean_cell(report_table *table, running_mean mean) {
    if (mean.count > 0)
        table_add_number(table, mean_get_value(mean));
    else
        table_add_missing(table);
}

static void add_token_cell(report_table *table, const char *text) {
    if (text)
        table_add_text(table, "%s", strcmp(text, "\n") == 0 ? "\\n" : text);
    else
        table_add_missing(table);
}

static const char *format_score(const compared_model *model, score_kind score, report *page) {
    return report_format_value(page, mean_get_value(get_score(model, score)), UNIT_NUMBER);
}

static void render_loss_finding(const comparison *comparison, const compared_model *model, report *page) {
    const compared_model *baseline = comparison->models;
    const confidence_interval difference = compute_loss_difference(comparison, model, baseline);
    const bool has_winner = interval_excludes_zero(difference);
    const char *winner_name = (difference.mean < 0 ? model : baseline)->handle.name;
    report_add_finding(page, "%s needs %s bits per byte, against %s: %s. %s %s.", model->handle.name,
                       format_score(model, BITS_PER_BYTE, page), format_score(baseline, BITS_PER_BYTE, page),
                       format_difference(difference, page), has_winner ? winner_name : "Neither model",
                       has_winner ? "predicts this text better" : "is measurably better on this text");
}

void render_findings(const comparison *comparison, report *page) {
    const compared_model *baseline = comparison->models;
    for (const compared_model *model = baseline; model < baseline + comparison->model_count; model++) {
        const char *name = model->handle.name;
        const int layer = model->trace.overflow_layer;
        if (layer == (int)model->trace.layer_count)
            report_add_finding(page, "%s overflows after its last layer: its logits are not finite.", name);
        else if (layer != NO_OVERFLOW)
            report_add_finding(page, "%s overflows in layer %d: an activation is not finite.", name, layer);
        else if (model != baseline &&
                 isfinite(compute_bits_per_byte(model) + compute_bits_per_byte(baseline)))
            render_loss_finding(comparison, model, page);
        else if (model != baseline && isfinite(mean_get_value(model->kl)))
            report_add_finding(page, "%s has a KL of %s from the baseline.", name,
                               format_score(model, KL_DIVERGENCE, page));
    }
}

// The description of a value of the spec's `wiring` or `norm`. F is a sublayer, N its norm and x the residual
// stream.
static const char *describe_choice(const char *value) {
    static const char *const descriptions[][2] = {
        {"pre", "Pre-Norm, x + F(N(x))"},
        {"post", "Post-Norm, N(x + F(x))"},
        {"after", "reordered norm, x + N(F(x))"},
        {"sandwich", "sandwich norm, x + N'(F(N(x)))"},
        {"deepnorm", "DeepNorm, N(αx + F(x))"},
        {"parallel", "parallel Pre-Norm, x + A(N1(x)) + F(N2(x))"},
        {"layer", "LayerNorm"},
        {"rms", "RMSNorm"},
        {"dyt", "DyT"},
    };
    for (size_t i = 0; i < COUNT(descriptions); i++)
        if (strcmp(value, descriptions[i][0]) == 0)
            return descriptions[i][1];
    return value;
}

// Describes each run of layers with equal settings. Each description ends with "; ".
static const char *describe_layers(const compared_model *model, arena *memory) {
    const layer_settings *layers = model->settings.layers;
    const int layer_count = model->handle.info->layers;
    const char *text = "";
    for (int first = 0, end = 0; first < layer_count && text; first = end) {
        while (end < layer_count && memcmp(&layers[end], &layers[first], sizeof *layers) == 0)
            end++;
        if (end - first < layer_count)
            text = end - first == 1 ? arena_format(memory, "%slayer %d: ", text, first)
                                    : arena_format(memory, "%slayers %d-%d: ", text, first, end - 1);
        if (text && strcmp(layers[first].norm, "none") == 0)
            text = arena_format(memory, "%sno norm; ", text);
        else if (text)
            text = arena_format(memory, "%s%s, %s; ", text, describe_choice(layers[first].wiring),
                                describe_choice(layers[first].norm));
    }
    return text ? text : "";
}

// Notes are facts, so that every format has them. Adjacent models with the same note share it.
static void render_notes(const comparison *comparison, report *page) {
    const compared_model *end = comparison->models + comparison->model_count;
    for (size_t i = 0; i < NOTE_COUNT; i++)
        for (const compared_model *model = comparison->models; model < end; model++) {
            const char *note = get_model_note(comparison, model, i), *names = model->handle.name;
            while (note && names && model + 1 < end && get_model_note(comparison, model + 1, i) == note)
                names = arena_format(&page->memory, "%s and %s", names, (++model)->handle.name);
            if (note && names)
                report_add_fact(page, "note", "%s: %s", names, note);
        }
}

void render_facts(const comparison *comparison, report *page) {
    const compared_model *baseline = comparison->models, *end = baseline + comparison->model_count;
    report_add_fact(page, "kind", "%d", comparison->kind);
    for (const compared_model *model = baseline; model < end; model++)
        report_add_fact(
            page, model == baseline ? "baseline" : "variant", "%s: %s%s%s final norm%s", model->handle.name,
            describe_layers(model, &page->memory), model->settings.has_qk_norm ? "QK-norm; " : "",
            model->settings.has_final_norm ? "a" : "no", model->location.is_preset ? "; random weights" : "");
    report_add_fact(page, "text", "%s, %zu bytes, in windows of up to %zu tokens", comparison->text_name,
                    comparison->text_length, comparison->window_length);
    for (const compared_model *model = baseline; model < end; model++) {
        const char *name = model->handle.name;
        if (model == baseline || !model->is_aligned)
            report_add_fact(page, "tokens", "%zu for %s, %zu of them unknown", model->token_count, name,
                            model->unknown_token_count);
        if (model->handle.info->encoder_layers)
            report_add_fact(page, "decoder", "from layer %d of %s", model->handle.info->encoder_layers, name);
        if (comparison->dump_filters && model->activations.row_count < model->token_count)
            report_add_fact(page, "dump", "only the first %zu tokens of %s", model->activations.row_count,
                            name);
    }
    render_notes(comparison, page);
    if (comparison->normalized_text)
        report_add_note(
            page, "The tokenizers differ, so the text passed through every model's normalizer and its "
                  "whitespace was collapsed. Compare decoders in bits per byte: perplexity is per token.");
}

static void render_continuations(const comparison *comparison, report *page) {
    bool is_first = true;
    for (size_t i = 0; i < comparison->model_count; i++) {
        const continuation *result = &comparison->models[i].continuation;
        if (!result->text)
            continue;
        if (is_first)
            report_add_note(
                page, "Greedy continuations, with the first differing token marked. The prompt is:\n%.*s",
                (int)comparison->prompt_length, comparison->text);
        is_first = false;
        const size_t index = result->first_difference;
        const bool has_mark = index < result->token_count;
        const size_t start = has_mark && index > 0 ? result->end_offsets[index - 1] : 0;
        // A token that is part of a character has no text, so the next character is marked.
        report_add_passage(page, comparison->models[i].handle.name, result->text, result->length, start,
                           has_mark ? max_size(result->end_offsets[index], start + 1) : 0);
    }
}

void render_scores(const comparison *comparison, report *page) {
    render_continuations(comparison, page);
    report_column columns[1 + SCORE_COUNT + 1] = {
        {"model", .unit = UNIT_TEXT, .is_key = true},
        [1 + SCORE_COUNT] = {"bits_per_byte_difference", "bits per byte minus baseline, 95%",
                             .is_detail = true},
    };
    memcpy(columns + 1, score_columns, sizeof score_columns);
    report_table *table = report_add_table(page, "models", nullptr, columns, COUNT(columns));
    const compared_model *baseline = comparison->models;
    for (const compared_model *model = baseline; model < baseline + comparison->model_count; model++) {
        table_add_text(table, "%s", model->handle.name);
        for (score_kind score = 0; score < SCORE_COUNT; score++)
            add_mean_cell(table, get_score(model, score));
        const confidence_interval difference = compute_loss_difference(comparison, model, baseline);
        if (isnan(difference.mean))
            table_add_missing(table);
        else
            table_add_spread(table, difference.mean, difference.high - difference.mean);
    }
}

static report_table *add_layer_table(const compared_model *model, bool is_detail, report *page) {
    constexpr size_t KEY_COUNT = 2;
    report_column columns[KEY_COUNT + LAYER_METRIC_COUNT + 1] = {
        {"model", .unit = UNIT_TEXT, .is_key = true, .is_detail = true},
        {"layer", .unit = UNIT_COUNT, .is_key = true},
        [KEY_COUNT + LAYER_METRIC_COUNT] = {"lens_token", "lens token", UNIT_TEXT, .is_detail = is_detail},
    };
    for (size_t metric = 0; metric < LAYER_METRIC_COUNT; metric++) {
        columns[KEY_COUNT + metric] = layer_metrics[metric].column;
        columns[KEY_COUNT + metric].is_detail |= is_detail;
    }
    return report_add_table(page, "layers", model->handle.name, columns, COUNT(columns));
}

static void fill_layer_table(report_table *table, const compared_model *model, report *page) {
    for (size_t layer = 0; layer < model->trace.layer_count; layer++) {
        table_add_text(table, "%s", model->handle.name);
        table_add_number(table, (double)layer);
        for (size_t metric = 0; metric < LAYER_METRIC_COUNT; metric++)
            add_mean_cell(table, model->trace.statistics[layer].metrics[metric]);
        add_token_cell(table, decode_lens_token(model, model->lens.position_count - 1, layer, page));
    }
}

// One row for each selected position, and one column for each layer.
static void render_lens_table(const compared_model *model, report *page) {
    constexpr size_t KEY_COUNT = 3;
    const logit_lens *lens = &model->lens;
    report_column *columns = arena_alloc(&page->memory, KEY_COUNT + lens->layer_count, sizeof *columns);
    if (!columns || lens->position_count == 0)
        return;
    columns[0] = (report_column){"model", .unit = UNIT_TEXT, .is_key = true, .is_detail = true};
    columns[1] = (report_column){"position", .unit = UNIT_COUNT, .is_key = true};
    columns[2] = (report_column){"token", .unit = UNIT_TEXT, .is_key = true};
    for (size_t i = 0; i < lens->layer_count; i++)
        columns[KEY_COUNT + i] =
            (report_column){arena_format(&page->memory, "layer_%zu", lens->first_layer + i),
                            arena_format(&page->memory, "layer %zu", lens->first_layer + i), UNIT_TEXT};
    const char *title =
        arena_format(&page->memory, "Logit lens of %s: each layer's top token", model->handle.name);
    report_table *table = report_add_table(page, "lens", title, columns, KEY_COUNT + lens->layer_count);
    for (size_t i = 0; i < lens->position_count; i++) {
        table_add_text(table, "%s", model->handle.name);
        table_add_number(table, (double)lens->positions[i]);
        add_token_cell(table, decode_token(model, model->input_tokens[lens->positions[i]], page));
        for (size_t layer = lens->first_layer; layer < model->trace.layer_count; layer++)
            add_token_cell(table, decode_lens_token(model, i, layer, page));
    }
}

static void render_layer_chart(const comparison *comparison, layer_metric metric, report *page) {
    const chart_options options = {.metric = get_layer_metric_name(metric),
                                   .title = layer_metrics[metric].chart_title,
                                   .x = {"layer", UNIT_COUNT},
                                   .y = layer_metrics[metric].axis};
    report_chart *chart = report_add_chart(page, &options);
    for (size_t i = 0; i < comparison->model_count; i++) {
        const compared_model *model = &comparison->models[i];
        report_series *series = chart_add_series(chart, "%s", model->handle.name);
        for (size_t layer = 0; layer < model->trace.layer_count; layer++) {
            const running_mean mean = model->trace.statistics[layer].metrics[metric];
            if (mean.count > 0)
                series_add_point(series, (double)layer, mean_get_value(mean), 0);
        }
    }
}

void render_layers(const comparison *comparison, bool is_detail, report *page) {
    const compared_model *baseline = comparison->models;
    report_add_heading(page, "By layer, on this text");
    report_add_note(
        page,
        "RMS is that of the residual stream after the layer; a window's first token is reported "
        "separately. Distances are angles divided by π. The logit lens averages %zu positions, and its "
        "token is the top prediction at the last.",
        baseline->lens.position_count);
    if (baseline->gradient_token_count)
        report_add_note(page, "Gradients are those of the loss on the first %zu tokens.",
                        baseline->gradient_token_count);
    if (is_detail)
        report_add_note(
            page, "The tables are in --html, --csv and --json, and are printed if the models are named.");
    const report_table *first_table = nullptr;
    for (size_t i = 0; i < comparison->model_count; i++) {
        report_table *table = add_layer_table(&comparison->models[i], is_detail, page);
        first_table = i == 0 ? table : first_table;
        table_share_bar_scales(table, first_table);
        fill_layer_table(table, &comparison->models[i], page);
    }
    for (size_t i = 0; comparison->lens.positions && i < comparison->model_count; i++)
        render_lens_table(&comparison->models[i], page);
    for (layer_metric metric = 0; metric < LAYER_METRIC_COUNT; metric++)
        render_layer_chart(comparison, metric, page);
}
