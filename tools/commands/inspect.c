// prenorm inspect: a model's spec and parameters, and a trace of one norm.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "input.h"
#include "json_writer.h"
#include "model_name.h"
#include "output.h"

static constexpr size_t MAX_SHOWN_VALUES = 4; // per row

static const flag flags[] = {
    {"norm", 0, FLAG_TEXT, "NAME", .help = "trace this norm for each token of the text"},
    {},
};

/* ---- The model ---- */

typedef struct {
    double mean, std, min, max;
} statistics;

static statistics compute_statistics(const float *values, int value_count) {
    statistics summary = {.min = INFINITY, .max = -INFINITY};
    for (int i = 0; i < value_count; i++) {
        summary.mean += values[i];
        summary.min = fmin(summary.min, values[i]);
        summary.max = fmax(summary.max, values[i]);
    }
    summary.mean /= value_count;
    for (int i = 0; i < value_count; i++)
        summary.std += (values[i] - summary.mean) * (values[i] - summary.mean);
    summary.std = sqrt(summary.std / value_count);
    return summary;
}

static void write_statistics(json_writer *json, const char *key, const float *values, int value_count) {
    if (!values) {
        json_put_string(json, key, nullptr);
        return;
    }
    const statistics summary = compute_statistics(values, value_count);
    json_begin_object(json, key);
    json_put_float(json, "mean", (float)summary.mean);
    json_put_float(json, "std", (float)summary.std);
    json_put_float(json, "min", (float)summary.min);
    json_put_float(json, "max", (float)summary.max);
    json_end_object(json);
}

static void print_statistics(const float *values, int value_count) {
    if (!values) {
        printf("%11s %8s %8s %8s", "-", "-", "-", "-");
        return;
    }
    const statistics summary = compute_statistics(values, value_count);
    printf(" %10.4f %8.4f %8.4f %8.4f", summary.mean, summary.std, summary.min, summary.max);
}

static constexpr size_t PART_COUNT = 5;
static const char *const part_names[PART_COUNT] = {"embedding", "attention", "ffn", "norm", "head"};

static uint64_t get_part_parameter_count(const pn_model_info *info, size_t part) {
    return (const uint64_t[PART_COUNT]){info->embedding_parameters, info->attention_parameters,
                                        info->ffn_parameters, info->norm_parameters,
                                        info->head_parameters}[part];
}

static void write_model(const named_model *model, json_writer *json) {
    const pn_model_info *info = model->info;
    const char *spec = pn_model_spec(model->model);
    json_put_string(json, "family", info->family);
    json_put_string(json, "kernels", info->kernels);
    json_put_raw(json, "spec", spec, strlen(spec));
    json_put_uint(json, "parameters", info->parameters);
    json_begin_object(json, "parameters_by_part");
    for (size_t part = 0; part < PART_COUNT; part++)
        json_put_uint(json, part_names[part], get_part_parameter_count(info, part));
    json_end_object(json);
    json_put_uint(json, "weight_bytes", info->weight_bytes);
    json_put_uint(json, "cache_bytes_per_token", info->cache_bytes_per_token);
    json_begin_array(json, "norms");
    for (int i = 0; i < info->norms; i++) {
        const pn_norm_info *norm = pn_model_norm(model->model, i);
        json_begin_object(json, nullptr);
        json_put_string(json, "name", norm->name);
        json_put_int(json, "layer", norm->layer);
        write_statistics(json, "gamma", norm->gamma, norm->width);
        write_statistics(json, "beta", norm->beta, norm->width);
        json_end_object(json);
    }
    json_end_array(json);
}

static void print_spec(const cJSON *spec) {
    const cJSON *field = nullptr;
    cJSON_ArrayForEach (field, spec) {
        char value[256] = "";
        if (!cJSON_IsString(field))
            cJSON_PrintPreallocated((cJSON *)field, value, sizeof value, false);
        printf("  %-20s %s\n", field->string, cJSON_IsString(field) ? field->valuestring : value);
    }
}

static void print_model(const named_model *model, const cJSON *spec) {
    const pn_model_info *info = model->info;
    print_visible(stdout, model->name, strlen(model->name));
    printf(": family %s, %s kernels, %.1f MB of weights, %.1f kB of KV cache per token\n\nspec\n",
           info->family, info->kernels, (double)info->weight_bytes * 1e-6,
           (double)info->cache_bytes_per_token * 1e-3);
    print_spec(spec);
    printf("\n%-12s %12" PRIu64 "\n", "parameters", info->parameters);
    for (size_t part = 0; part < PART_COUNT; part++)
        printf("  %-10s %12" PRIu64 " %6.2f%%\n", part_names[part], get_part_parameter_count(info, part),
               100 * (double)get_part_parameter_count(info, part) / (double)info->parameters);
    size_t name_width = strlen("norm");
    for (int i = 0; i < info->norms; i++)
        name_width = max_size(name_width, strlen(pn_model_norm(model->model, i)->name));
    printf("\n%-*s gamma mean      std      min      max  beta mean      std      min      max\n",
           (int)name_width, "norm");
    for (int i = 0; i < info->norms; i++) {
        const pn_norm_info *norm = pn_model_norm(model->model, i);
        printf("%-*s", (int)name_width, norm->name);
        print_statistics(norm->gamma, norm->width);
        print_statistics(norm->beta, norm->width);
        putchar('\n');
    }
}

/* ---- Tracing one norm ---- */

typedef struct {
    char *text;
    size_t length;
    float mean, variance;
    float normalized[MAX_SHOWN_VALUES], output[MAX_SHOWN_VALUES];
} norm_row;

typedef struct {
    const pn_norm_info *norm;
    bool is_recorded, has_moments;
    size_t shown_count;
    int32_t *tokens;
    norm_row *rows;
    size_t token_count;
} norm_trace;

static void record_step(void *user, const pn_step *step) {
    norm_trace *trace = user;
    const pn_norm_info *norm = trace->norm;
    const bool is_update_norm = step->update_norm == norm;
    if (step->kind != PN_STEP_ADD_NORM || (!is_update_norm && step->norm != norm))
        return;
    const float *moments = is_update_norm ? step->update_moments : step->moments;
    trace->is_recorded = true;
    trace->has_moments = moments;
    for (size_t row_index = 0; row_index < (size_t)step->rows; row_index++) {
        norm_row *row = &trace->rows[(size_t)step->position + row_index];
        row->mean = moments ? moments[2 * row_index] : NAN;
        row->variance = moments ? moments[2 * row_index + 1] : NAN;
        for (size_t i = 0, offset = row_index * step->stride; i < trace->shown_count; i++, offset++) {
            row->output[i] = is_update_norm ? step->update[offset] : step->out[offset];
            const float beta = norm->beta ? norm->beta[i] : 0, gamma = norm->gamma ? norm->gamma[i] : 1;
            if (is_update_norm || !moments) // a probe reports no input for the former, and DyT has no moments
                row->normalized[i] = (row->output[i] - beta) / gamma;
            else
                row->normalized[i] =
                    (float)((step->sum[offset] - row->mean) / sqrt(row->variance + (double)norm->eps));
        }
    }
}

static pn_status find_norm(const named_model *model, const char *name, const pn_norm_info **norm,
                           pn_error *error) {
    for (int i = 0; (*norm = pn_model_norm(model->model, i)); i++)
        if (strcmp((*norm)->name, name) == 0)
            return PN_OK;
    error_set(error, PN_INVALID, "--norm '%.100s': the model has no such norm; it has:", name);
    for (int i = 0; i < model->info->norms; i++)
        if (i < 4 || i + 2 >= model->info->norms)
            error_set(error, PN_INVALID, "%s %s", error->message, pn_model_norm(model->model, i)->name);
        else if (i == 4)
            error_set(error, PN_INVALID, "%s ...", error->message);
    return PN_INVALID;
}

static pn_status trace_norm(const named_model *model, const input_text *input, norm_trace *trace,
                            pn_error *error) {
    TRY(pn_encode(model->tokenizer, input->text, input->length, true, &trace->tokens, &trace->token_count,
                  error));
    if (trace->token_count == 0)
        return FAIL(error, PN_BAD_INPUT, "the text is empty; --norm needs at least one token");
    trace->shown_count = min_size(MAX_SHOWN_VALUES, (size_t)model->info->width);
    trace->rows = calloc(trace->token_count, sizeof *trace->rows);
    if (!trace->rows)
        return OUT_OF_MEMORY(error);
    pn_context_probe(model->context, &(pn_probe){.on_step = record_step, .user = trace, .tensors = true});
    // Both of an encoder-decoder's stacks take the text as input.
    if (model->info->kind == PN_ENCODER_DECODER)
        TRY(pn_read_source(model->context, trace->tokens, trace->token_count, error));
    TRY(pn_forward(model->context, trace->tokens, trace->token_count, 0, nullptr, error));
    if (!trace->is_recorded)
        return FAIL(error, PN_UNSUPPORTED,
                    "--norm %s: a QK-norm runs inside attention and cannot be traced; `compare --dump` "
                    "writes the normalized queries and keys",
                    trace->norm->name);
    for (size_t i = 0; i < trace->token_count; i++)
        TRY(pn_decode(model->tokenizer, &trace->tokens[i], 1, false, &trace->rows[i].text,
                      &trace->rows[i].length, error));
    return PN_OK;
}

static void write_trace(const norm_trace *trace, json_writer *json) {
    json_put_string(json, "norm", trace->norm->name);
    json_begin_array(json, "rows");
    for (size_t i = 0; i < trace->token_count; i++) {
        const norm_row *row = &trace->rows[i];
        json_begin_object(json, nullptr);
        json_put_int(json, "token", trace->tokens[i]);
        json_put_bytes(json, "text", row->text, row->length);
        json_put_float(json, "mean", row->mean);
        json_put_float(json, "variance", row->variance);
        json_put_floats(json, "normalized", row->normalized, trace->shown_count);
        json_put_floats(json, "output", row->output, trace->shown_count);
        json_end_object(json);
    }
    json_end_array(json);
}

static void print_values(const char *label, const float *values, size_t value_count) {
    fputs(label, stdout);
    for (size_t i = 0; values && i < value_count; i++)
        printf(" %7.3f", values[i]);
    if (!values)
        fputs("    none", stdout);
}

static void print_trace(const norm_trace *trace) {
    printf("%s: normalized = ", trace->norm->name);
    if (trace->has_moments)
        printf("(x - mean) / sqrt(variance + %g)", trace->norm->eps);
    else
        fputs("tanh(0.5 * x)", stdout);
    puts("; output = gamma * normalized + beta");
    print_values("gamma", trace->norm->gamma, trace->shown_count);
    print_values("\nbeta ", trace->norm->beta, trace->shown_count);
    const int column_width = 8 * (int)trace->shown_count;
    printf("\n\n%10s %10s   %-*s  %-*s %s\n", "mean", "variance", column_width, " normalized", column_width,
           " output", "token");
    for (const norm_row *row = trace->rows; row < trace->rows + trace->token_count; row++) {
        if (trace->has_moments)
            printf("%10.4g %10.4g", row->mean, row->variance);
        else
            printf("%10s %10s", "-", "-");
        print_values("  ", row->normalized, trace->shown_count);
        print_values("  ", row->output, trace->shown_count);
        fputs("  '", stdout);
        print_visible(stdout, row->text, row->length);
        puts("'");
    }
}

static void close_trace(norm_trace *trace) {
    for (size_t i = 0; trace->rows && i < trace->token_count; i++)
        pn_free(trace->rows[i].text);
    free(trace->rows);
    pn_free(trace->tokens);
}

/* ---- The command ---- */

typedef struct {
    input_text input;
    named_model model;
    cJSON *spec;
    norm_trace trace;
} inspect_state;

static pn_status load_inspect_state(const command_line *line, inspect_state *state, pn_error *error) {
    const char *norm = flag_get_string(line, "norm");
    if (!norm && is_text_given(line))
        return FAIL(error, PN_INVALID, "inspect takes a text only with --norm NAME");
    if (norm)
        TRY(read_text(line, TEXT_PROMPT, &state->input, error));
    TRY(named_model_open(line, (named_model_options){.skips_tokenizer = !norm}, &state->model, error));
    const char *spec = pn_model_spec(state->model.model);
    TRY(json_parse("the spec", spec, strlen(spec), &state->spec, error));
    if (!norm)
        return PN_OK;
    TRY(find_norm(&state->model, norm, &state->trace.norm, error));
    return prefix_error_with_input_name(
        &state->input, trace_norm(&state->model, &state->input, &state->trace, error), error);
}

static pn_status run_inspect(const command_line *line, pn_error *error) {
    inspect_state state = {};
    const pn_status status = load_inspect_state(line, &state, error);
    if (status == PN_OK && flag_is_given(line, "json")) {
        json_writer json = {.file = stdout};
        json_begin_object(&json, nullptr);
        write_model(&state.model, &json);
        if (state.trace.norm)
            write_trace(&state.trace, &json);
        json_end_object(&json);
    } else if (status == PN_OK && state.trace.norm) {
        print_trace(&state.trace);
    } else if (status == PN_OK) {
        print_model(&state.model, state.spec);
    }
    close_trace(&state.trace);
    cJSON_Delete(state.spec);
    named_model_close(&state.model);
    free(state.input.text);
    return status;
}

const command inspect_command = {
    .name = "inspect",
    .summary = "show a model's spec, parameters and norms",
    .example = "prenorm inspect --norm h.0.ln_1 -p 'Layer norm, step by step'",
    .flags = {flags, text_flags},
    .run = run_inspect,
};
