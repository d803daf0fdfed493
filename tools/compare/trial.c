#include "compare/trial.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

// The tensors of a forward pass's last add + norm steps.
typedef struct {
    size_t row_count, width;
    float *head_input; // [row_count][width]
    double stream_mean_square, sum_mean_square;
    int overflow_layer;
    double gradient_norm;
} trial_pass;

int32_t trial_get_target(int seed, size_t position, size_t vocab_size) {
    return (int32_t)(get_random_bits(~(uint64_t)seed, position) % vocab_size);
}

static double compute_mean_square(const pn_step *step, const float *tensor, size_t width) {
    double sum = 0;
    for (size_t row = 0; row < (size_t)step->rows; row++)
        sum += compute_dot_product(tensor + row * step->stride, tensor + row * step->stride, width);
    return sum / step->rows / (double)width;
}

static void record_step(void *user, const pn_step *step) {
    trial_pass *pass = user;
    detect_overflow(&pass->overflow_layer, step, pass->width);
    if (step->kind != PN_STEP_ADD_NORM)
        return;
    for (size_t row = 0; row < pass->row_count; row++)
        memcpy(pass->head_input + row * pass->width, step->out + row * step->stride,
               pass->width * sizeof(float));
    if (step->update) {
        pass->stream_mean_square = compute_mean_square(step, step->stream, pass->width);
        pass->sum_mean_square = compute_mean_square(step, step->sum, pass->width);
    }
}

// The embeddings are random, so distinct tokens serve as random inputs.
static pn_status run_pass(pn_context *context, const pn_model_info *info, int seed, bool measures_gradient,
                          arena *memory, trial_pass *pass, pn_error *error) {
    const size_t row_count = min_size(TRIAL_TOKEN_COUNT, (size_t)info->context), width = (size_t)info->width;
    *pass = (trial_pass){.row_count = row_count,
                         .width = width,
                         .head_input = arena_alloc(memory, row_count * width, sizeof(float)),
                         .overflow_layer = NO_OVERFLOW};
    pn_layer_gradient *gradients = arena_alloc(memory, (size_t)info->layers, sizeof *gradients);
    if (memory->has_failed)
        return OUT_OF_MEMORY(error);
    int32_t tokens[TRIAL_TOKEN_COUNT], targets[TRIAL_TOKEN_COUNT];
    for (size_t i = 0; i < TRIAL_TOKEN_COUNT; i++) {
        tokens[i] = (int32_t)i % info->vocab;
        targets[i] = trial_get_target(seed, i, (size_t)info->vocab);
    }
    if (measures_gradient)
        TRY(pn_measure_gradients(context, tokens, targets, row_count, gradients, error));
    pass->gradient_norm = gradients[info->layers - 1].ffn_output;
    pn_context_probe(context, &(pn_probe){.on_step = record_step, .user = pass, .tensors = true});
    return pn_forward(context, tokens, row_count, 0, nullptr, error);
}

static pn_status open_and_run(const char *preset, const char *overrides, int seed, bool is_perturbed,
                              arena *memory, trial_pass *pass, pn_error *error) {
    const pn_model_options options = {.changes = arena_format(memory, "%s,seed=%d,perturb=%g", overrides,
                                                              seed, is_perturbed * TRIAL_PERTURBATION),
                                      .threads = 1};
    if (!options.changes)
        return OUT_OF_MEMORY(error);
    pn_model *model = nullptr;
    pn_context *context = nullptr;
    TRY(pn_model_open(preset, &options, &model, error));
    pn_status status = pn_context_open(model, 1, &context, error);
    if (status == PN_OK)
        status = run_pass(context, pn_model_describe(model), seed, !is_perturbed, memory, pass, error);
    pn_context_close(context);
    pn_model_close(model);
    return status;
}

static trial_result summarize_passes(const trial_pass *pass, const trial_pass *perturbed_pass) {
    if (pass->overflow_layer != NO_OVERFLOW)
        return (trial_result){{NAN, NAN, NAN, NAN}, pass->overflow_layer};
    const size_t count = pass->row_count * pass->width;
    double sum_of_squares = 0;
    for (size_t i = 0; i < count; i++)
        sum_of_squares += pow((perturbed_pass->head_input[i] - pass->head_input[i]) / TRIAL_PERTURBATION, 2);
    return (trial_result){{[LAST_GRADIENT_NORM] = pass->gradient_norm,
                           [SENSITIVITY] = sum_of_squares / (double)count,
                           [STREAM_MEAN_SQUARE] = pass->stream_mean_square,
                           [SUM_MEAN_SQUARE] = pass->sum_mean_square},
                          NO_OVERFLOW};
}

pn_status run_trial(const char *preset, const char *overrides, int layer_count, int seed,
                    trial_result *result, pn_error *error) {
    arena memory = {};
    const char *with_depth = arena_format(&memory, "%s%slayers=%d", overrides ? overrides : "",
                                          overrides && *overrides ? "," : "", layer_count);
    trial_pass passes[2];
    pn_status status = with_depth ? PN_OK : OUT_OF_MEMORY(error);
    for (int i = 0; i < 2 && status == PN_OK; i++)
        status = open_and_run(preset, with_depth, seed, i == 1, &memory, &passes[i], error);
    if (status == PN_OK)
        *result = summarize_passes(&passes[0], &passes[1]);
    arena_free(&memory);
    return status;
}
