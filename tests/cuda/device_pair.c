#include "cuda/device_pair.h"

device_pair open_device_pair(const char *source, const char *changes_format, ...) {
    char changes[768];
    va_list arguments;
    va_start(arguments, changes_format);
    vsnprintf(changes, sizeof changes, changes_format, arguments);
    va_end(arguments);
    device_pair pair = {.tolerance = strstr(changes, "activations=bf16") ? BF16_TOLERANCE : F32_TOLERANCE};
    snprintf(pair.name, sizeof pair.name, "%s:%s", source, changes);
    for (int i = 0; i < DEVICE_COUNT; i++) {
        const pn_model_options options = {
            .changes = changes, .threads = 1, .device = i == GPU ? "cuda" : "cpu"};
        assert_ok(pn_model_open(source, &options, &pair.models[i], &error));
        assert_ok(pn_context_open(pair.models[i], 1, &pair.contexts[i], &error));
    }
    pair.info = pn_model_describe(pair.models[GPU]);
    assert_string_not_equal(pair.info->device, "cpu");
    return pair;
}

void close_device_pair(device_pair *pair) {
    for (int i = 0; i < DEVICE_COUNT; i++) {
        pn_context_close(pair->contexts[i]);
        pn_model_close(pair->models[i]);
    }
}

int32_t *draw_tokens(const device_pair *pair, size_t count, uint64_t seed) {
    int32_t *tokens = calloc(count, sizeof *tokens);
    assert_non_null(tokens);
    for (size_t i = 0; i < count; i++)
        tokens[i] = 2 + (int32_t)draw_random_index(&seed, (uint32_t)pair->info->vocab - 2);
    return tokens;
}

void assert_values_match(const device_pair *pair, const char *subject, const float *actual,
                         const float *expected, size_t count) {
    double magnitude = 1;
    for (size_t i = 0; i < count; i++)
        magnitude = fmax(magnitude, fabsf(expected[i]));
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(actual[i] - expected[i]) <= pair->tolerance * magnitude))
            fail_test(__FILE__, __LINE__, "%s: %s[%zu] of %zu is %g on the GPU and %g on the CPU", pair->name,
                      subject, i, count, actual[i], expected[i]);
}

void assert_forward_matches(const device_pair *pair, size_t count, size_t output_count) {
    static uint64_t seed;
    int32_t *tokens = draw_tokens(pair, count, ++seed);
    const size_t logit_count = output_count * (size_t)pair->info->vocab;
    float *logits = calloc(DEVICE_COUNT * logit_count + 1, sizeof *logits);
    assert_non_null(logits);
    for (size_t i = 0; i < DEVICE_COUNT; i++)
        assert_ok(
            pn_forward(pair->contexts[i], tokens, count, output_count, logits + i * logit_count, &error));
    char subject[64];
    snprintf(subject, sizeof subject, "after %zu more tokens, logits", count);
    assert_values_match(pair, subject, logits + logit_count, logits, logit_count);
    free(logits);
    free(tokens);
}

void assert_inference_matches(const device_pair *pair, size_t prompt_length) {
    if (pair->info->kind == PN_ENCODER_DECODER) {
        int32_t *source = draw_tokens(pair, prompt_length + 2, 1);
        for (int i = 0; i < DEVICE_COUNT; i++)
            assert_ok(pn_read_source(pair->contexts[i], source, prompt_length + 2, &error));
        free(source);
    }
    assert_forward_matches(pair, prompt_length, prompt_length - 1);
    for (int step = 0; step < 3; step++)
        assert_forward_matches(pair, 1, 1);
    assert_forward_matches(pair, 3, 3);
}
