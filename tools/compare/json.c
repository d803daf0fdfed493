// The results of a comparison on a text, as JSON.
#include <math.h>

#include "compare/results.h"

void write_loss_difference(confidence_interval difference, json_writer *json) {
    if (!isfinite(difference.mean)) {
        json_put_string(json, "bits_per_byte_difference", nullptr);
        return;
    }
    json_begin_object(json, "bits_per_byte_difference");
    json_put_double(json, "low", difference.low);
    json_put_double(json, "mean", difference.mean);
    json_put_double(json, "high", difference.high);
    json_end_object(json);
}

static void write_layers(const compared_model *model, report *page, json_writer *json) {
    json_begin_array(json, "layers");
    for (size_t layer = 0; layer < model->trace.layer_count; layer++) {
        const layer_statistics *statistics = &model->trace.statistics[layer];
        json_begin_object(json, nullptr);
        json_put_uint(json, "layer", layer);
        json_put_string(json, "wiring", model->settings.layers[layer].wiring);
        json_put_string(json, "norm", model->settings.layers[layer].norm);
        for (layer_metric metric = 0; metric < LAYER_METRIC_COUNT; metric++)
            json_put_double(json, get_layer_metric_name(metric), mean_get_value(statistics->metrics[metric]));
        json_put_string(json, "lens_token",
                        decode_lens_token(model, model->lens.position_count - 1, layer, page));
        json_begin_array(json, "update_ratios");
        for (size_t i = 0; i < MAX_SUBLAYER_COUNT && statistics->update_ratios[i].count > 0; i++)
            json_put_double(json, nullptr, mean_get_value(statistics->update_ratios[i]));
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_lens_position(const compared_model *model, size_t index, report *page, json_writer *json) {
    const logit_lens *lens = &model->lens;
    json_begin_object(json, nullptr);
    json_put_uint(json, "position", lens->positions[index]);
    json_put_string(json, "text", decode_token(model, model->input_tokens[lens->positions[index]], page));
    json_begin_array(json, "layers");
    for (size_t i = 0; i < lens->layer_count; i++) {
        const row_metrics *prediction = &lens->predictions[index * lens->layer_count + i];
        json_begin_object(json, nullptr);
        json_put_uint(json, "layer", lens->first_layer + i);
        write_optional_index(json, "token", prediction->is_finite ? prediction->top_token : -1);
        json_put_string(json, "text", decode_lens_token(model, index, lens->first_layer + i, page));
        json_put_double(json, "probability", prediction->top_probability);
        json_put_double(json, "kl", prediction->kl);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}

static void write_model(const comparison *comparison, const compared_model *model, report *page,
                        json_writer *json) {
    const pn_model_info *info = model->handle.info;
    const continuation *result = &model->continuation;
    json_begin_object(json, nullptr);
    json_put_string(json, "name", model->handle.name);
    json_put_string(json, "wiring", model->settings.wiring);
    json_put_int(json, "encoder_layers", info->kind == PN_ENCODER ? info->layers : info->encoder_layers);
    json_begin_array(json, "notes");
    for (size_t i = 0; i < NOTE_COUNT; i++)
        if (get_model_note(comparison, model, i))
            json_put_string(json, nullptr, get_model_note(comparison, model, i));
    json_end_array(json);
    if (result->text)
        json_put_bytes(json, "text", result->text, result->length);
    else
        json_put_string(json, "text", nullptr);
    json_put_tokens(json, "tokens", result->tokens, result->token_count);
    write_optional_index(json, "first_difference", result->text ? (int64_t)result->first_difference : -1);
    for (score_kind score = 0; score < SCORE_COUNT; score++)
        json_put_double(json, get_score_name(score), mean_get_value(get_score(model, score)));
    write_loss_difference(compute_loss_difference(comparison, model, comparison->models), json);
    json_put_uint(json, "scored_tokens", (size_t)model->loss.count);
    json_put_uint(json, "gradient_tokens", model->gradient_token_count);
    json_put_uint(json, "unknown_tokens", model->unknown_token_count);
    write_optional_index(json, "overflow_layer", model->trace.overflow_layer);
    write_layers(model, page, json);
    json_begin_array(json, "lens");
    for (size_t i = 0; i < model->lens.position_count; i++)
        write_lens_position(model, i, page, json);
    json_end_array(json);
    json_end_object(json);
}

void write_comparison(const comparison *comparison, report *page, json_writer *json) {
    write_kind(comparison->kind, json);
    json_put_bytes(json, "prompt", comparison->text, comparison->prompt_length);
    json_put_uint(json, "window", comparison->window_length);
    json_put_bool(json, "normalized", comparison->normalized_text);
    const compared_model *winner = find_winner(comparison);
    json_put_string(json, "winner", winner ? winner->handle.name : nullptr);
    json_begin_array(json, "models");
    for (size_t i = 0; i < comparison->model_count; i++)
        write_model(comparison, &comparison->models[i], page, json);
    json_end_array(json);
}
