// Runs the models over the text, in the windows of pn_score. They alternate after each chunk of rows, so that
// the baseline's logits and layer outputs are needed for one chunk only.
#include <string.h>

#include "compare/comparison.h"

static constexpr size_t MAX_CHUNK_LENGTH = 384;

typedef struct {
    comparison *comparison;
    size_t chunk_length;
    float *baseline_logits;   // [chunk_length][vocab_size]
    lens_workspace workspace; // the other models also write their logits here
} comparison_runner;

static void trace_step(void *user, const pn_step *step) {
    compared_model *model = user;
    trace_add_step(&model->trace, step);
}

static void trace_and_cache_step(void *user, const pn_step *step) {
    compared_model *model = user;
    trace_add_step(&model->trace, step);
    cache_add_step(&model->activations, step);
}

// Layer outputs are comparable if the same tokens run through corresponding layers.
static const layer_trace *get_baseline_trace(const compared_model *model, const compared_model *baseline) {
    const bool layers_correspond = model->trace.layer_count == baseline->trace.layer_count ||
                                   strcmp(model->location.path, baseline->location.path) == 0;
    const bool has_equal_shape = model->trace.width == baseline->trace.width &&
                                 model->trace.encoder_layer_count == baseline->trace.encoder_layer_count;
    return model->is_aligned && layers_correspond && has_equal_shape ? &baseline->trace : nullptr;
}

static pn_status run_forward_pass(compared_model *model, size_t start, size_t row_count, float *logits,
                                  pn_error *error) {
    const pn_model_info *info = model->handle.info;
    pn_context *context = model->handle.context;
    const bool is_dumped = start < model->activations.row_count;
    pn_context_probe(
        context, &(pn_probe){.on_step = is_dumped ? trace_and_cache_step : trace_step,
                             .user = model,
                             .tensors = true,
                             .attention_patterns = is_dumped && cache_needs_patterns(&model->activations)});
    if (info->kind == PN_ENCODER_DECODER) {
        model->activations.is_encoding = true;
        TRY(pn_read_source(context, model->tokens + start, row_count, error));
        model->activations.is_encoding = false;
    }
    TRY(pn_forward(context, model->input_tokens + start, row_count, info->has_head ? row_count : 0, logits,
                   error));
    pn_context_probe(context, nullptr);
    return PN_OK;
}

static pn_status score_chunk(const comparison_runner *runner, compared_model *model, size_t start,
                             size_t row_count, const float *logits) {
    const compared_model *baseline = runner->comparison->models;
    const bool has_loss = model->handle.info->kind == PN_DECODER; // the others attend to the whole window
    const bool has_kl = has_kl_divergence(model, baseline);
    const logit_batch batch = {
        .row_count = has_loss ? min_size(row_count, model->token_count - 1 - start) : row_count,
        .vocab_size = (size_t)model->handle.info->vocab,
        .logits = logits,
        .reference_logits = has_kl && model != baseline ? runner->baseline_logits : nullptr,
        .group_size = 1,
        .targets = has_loss ? model->tokens + start + 1 : nullptr,
    };
    evaluate_logits(&runner->workspace.evaluator, batch);
    for (size_t row = 0; row < batch.row_count; row++) {
        const row_metrics *metrics = &runner->workspace.evaluator.metrics[row];
        if (has_loss)
            add_token_loss(model, start + row + 1, metrics->loss);
        if (!metrics->is_finite)
            record_overflow(&model->trace.overflow_layer, (int)model->trace.layer_count);
        if (has_kl) {
            mean_add_value(&model->kl, metrics->kl);
            mean_add_value(&model->agreement, metrics->agreement);
        }
    }
    return PN_OK;
}

static pn_status run_chunk(const comparison_runner *runner, compared_model *model, size_t start,
                           size_t row_count, pn_error *error) {
    const compared_model *baseline = runner->comparison->models;
    float *logits = model == baseline ? runner->baseline_logits : runner->workspace.logits;
    model->trace.row_count = row_count;
    TRY(run_forward_pass(model, start, row_count, logits, error));
    trace_finish_chunk(&model->trace, get_baseline_trace(model, baseline));
    if (!model->handle.info->has_head)
        return PN_OK;
    TRY(score_chunk(runner, model, start, row_count, logits));
    return lens_evaluate_chunk(&model->lens, &model->trace, start, model->handle.context,
                               (size_t)model->handle.info->vocab, &runner->workspace, error);
}

static pn_status run_window(const comparison_runner *runner, size_t start, pn_error *error) {
    comparison *comparison = runner->comparison;
    for (size_t position = 0; position < comparison->window_length; position += runner->chunk_length)
        for (size_t i = 0; i < comparison->model_count; i++) {
            compared_model *model = &comparison->models[i];
            const size_t row_count = get_window_row_count(comparison, model, start);
            if (position >= row_count)
                continue;
            pn_truncate(model->handle.context, position);
            model->trace.position = position;
            TRY(run_chunk(runner, model, start + position,
                          min_size(runner->chunk_length, row_count - position), error));
        }
    return PN_OK;
}

// Backpropagates the next-token loss of the first window's first tokens.
static pn_status measure_gradient_norms(comparison *comparison, compared_model *model, pn_error *error) {
    const pn_model_info *info = model->handle.info;
    const size_t count = min_size(comparison->max_gradient_token_count,
                                  min_size(model->token_count, comparison->window_length) - 1);
    if (count == 0 || info->kind != PN_DECODER || strcmp(info->device, "cpu") != 0)
        return PN_OK;
    pn_layer_gradient *gradients = arena_alloc(&comparison->memory, (size_t)info->layers, sizeof *gradients);
    if (!gradients)
        return OUT_OF_MEMORY(error);
    TRY(pn_measure_gradients(model->handle.context, model->tokens, model->tokens + 1, count, gradients,
                             error));
    model->gradient_token_count = count;
    for (int layer = 0; layer < info->layers; layer++) {
        running_mean *metrics = model->trace.statistics[layer].metrics;
        mean_add_value(&metrics[GRADIENT_NORM], gradients[layer].total);
        mean_add_value(&metrics[ATTENTION_GRADIENT_NORM], gradients[layer].attention);
        mean_add_value(&metrics[FFN_GRADIENT_NORM], gradients[layer].ffn);
        mean_add_value(&metrics[FFN_OUTPUT_GRADIENT_NORM], gradients[layer].ffn_output);
    }
    return PN_OK;
}

static pn_status prepare_model(comparison *comparison, compared_model *model, size_t chunk_length,
                               pn_error *error) {
    const pn_model_info *info = model->handle.info;
    model->trace = trace_create(info, chunk_length, &comparison->memory);
    if (comparison->dump_filters)
        model->activations = (activation_cache){
            .model_name = model->handle.name,
            .info = info,
            .settings = &model->settings,
            .filters = comparison->dump_filters,
            .row_count = get_window_row_count(comparison, model, 0),
            .tokens = model->input_tokens,
            .encoder_tokens = info->kind == PN_ENCODER_DECODER ? model->tokens : nullptr,
            .memory = &comparison->memory,
        };
    return lens_create(comparison->lens, info, model->token_count, &comparison->memory, &model->lens, error);
}

static pn_status prepare_runner(comparison_runner *runner, arena *scratch, pn_error *error) {
    comparison *comparison = runner->comparison;
    size_t row_capacity = runner->chunk_length, width = 0, vocab_size = 0;
    for (size_t i = 0; i < comparison->model_count; i++) {
        compared_model *model = &comparison->models[i];
        TRY(prepare_model(comparison, model, runner->chunk_length, error));
        const size_t lens_row_count = model->lens.position_count * model->lens.layer_count;
        row_capacity = max_size(row_capacity, min_size(lens_row_count, MAX_CHUNK_LENGTH));
        row_capacity = max_size(row_capacity, model->lens.layer_count);
        width = max_size(width, model->trace.width);
        vocab_size = max_size(vocab_size, (size_t)model->handle.info->vocab);
    }
    lens_workspace *workspace = &runner->workspace;
    logit_evaluator *evaluator = &workspace->evaluator;
    runner->baseline_logits = arena_alloc(scratch, runner->chunk_length, vocab_size * sizeof(float));
    workspace->row_capacity = row_capacity;
    workspace->inputs = arena_alloc(scratch, row_capacity, width * sizeof(float));
    workspace->logits = arena_alloc(scratch, row_capacity, vocab_size * sizeof(float));
    evaluator->max_vocab_size = vocab_size;
    evaluator->scratch =
        arena_alloc(scratch, 2 * thread_pool_get_size(evaluator->pool), vocab_size * sizeof(float));
    evaluator->metrics = arena_alloc(scratch, row_capacity, sizeof *evaluator->metrics);
    return scratch->has_failed ? OUT_OF_MEMORY(error) : PN_OK;
}

pn_status comparison_run(comparison *comparison, pn_error *error) {
    size_t token_count = 0, max_chunk_length = MAX_CHUNK_LENGTH;
    for (size_t i = 0; i < comparison->model_count; i++) {
        token_count = max_size(token_count, comparison->models[i].token_count);
        if (comparison->models[i].handle.info->kind != PN_DECODER) // an encoder takes a window in one pass
            max_chunk_length = comparison->window_length;
    }
    const size_t row_count = min_size(token_count, comparison->window_length);
    const size_t chunk_count = max_size(divide_up(row_count, max_chunk_length), 1);
    comparison_runner runner = {.comparison = comparison, .chunk_length = divide_up(row_count, chunk_count)};
    logit_evaluator *evaluator = &runner.workspace.evaluator;
    TRY(kernels_select(nullptr, &evaluator->kernels, error));
    TRY(thread_pool_open(comparison->thread_count, &evaluator->pool, error));
    arena scratch = {};
    pn_status status = prepare_runner(&runner, &scratch, error);
    for (size_t start = 0; status == PN_OK && start < token_count; start += comparison->window_length - 1) {
        if (comparison->shows_progress && token_count > comparison->window_length)
            fprintf(stderr, "token %zu of %zu\r", start, token_count);
        status = run_window(&runner, start, error);
    }
    arena_free(&scratch);
    thread_pool_close(evaluator->pool);
    for (size_t i = 0; status == PN_OK && i < comparison->model_count; i++)
        status = measure_gradient_norms(comparison, &comparison->models[i], error);
    return status;
}
