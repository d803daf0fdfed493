// Random models, prompts and sampling settings for the tests of generation.
#pragma once

#include "api/handles.h"
#include "support/test.h"

enum { CONTEXT = 96, VOCAB = 1500, REQUEST_COUNT = 2 * MAX_SLOTS + 3 };

typedef struct {
    int32_t tokens[CONTEXT];
    size_t count, length;
    char text[4 * CONTEXT];
} request_output;

static inline bool collect_piece(void *user, const pn_piece *piece) {
    request_output *o = (request_output *)user + piece->sequence;
    if (piece->token >= 0)
        o->tokens[o->count++] = piece->token;
    memcpy(o->text + o->length, piece->text, piece->length);
    o->length += piece->length;
    return true;
}

static pn_tokenizer *byte_tokenizer;

static inline pn_model *open_model(const char *changes) {
    pn_model *model = nullptr;
    char all[200];
    snprintf(all, sizeof all, "vocab=%d,context=%d,width=96,layers=2,%s", VOCAB, CONTEXT, changes);
    assert_ok(pn_model_open("random", &(pn_model_options){.changes = all}, &model, &error));
    return model;
}

static inline pn_model *open_batch_invariant_model(const char *changes) {
    const kernels *k = nullptr;
    assert_ok(kernels_select(nullptr, &k, &error));
    if (strcmp(k->name, "blas") == 0)
        skip();
    return open_model(changes);
}

static inline void run_generation(const pn_model *model, int threads, pn_generate_options options,
                                  pn_generation *sequences, size_t count, request_output *outputs) {
    pn_context *context = nullptr;
    memset(outputs, 0, count * sizeof *outputs);
    options.tokenizer = byte_tokenizer;
    options.on_piece = collect_piece;
    options.user = outputs;
    assert_ok(pn_context_open(model, threads, &context, &error));
    assert_ok(pn_generate(context, &options, sequences, count, &error));
    pn_context_close(context);
}

#define PICK(seed, ...)                                                                                      \
    ((const float[]){__VA_ARGS__}[draw_random_index(seed, COUNT(((const float[]){__VA_ARGS__})))])

static inline pn_sampling draw_sampling(uint64_t *seed) {
    return (pn_sampling){PICK(seed, 0, 0.05F, 0.8F, 1.5F), (int)PICK(seed, 0, 1, 3, 40, 500),
                         PICK(seed, 1, 0.95F, 0.3F), PICK(seed, 0, 0, 0.1F), PICK(seed, 1, 1, 1.3F, 0.8F)};
}

static inline pn_generation draw_prompt(uint64_t *seed, int32_t prompt[CONTEXT]) {
    const size_t count =
        draw_random_index(seed, 3) ? draw_random_index(seed, 9) : CONTEXT - draw_random_index(seed, 30);
    for (size_t i = 0; i < count; i++)
        prompt[i] = (int32_t)draw_random_index(seed, 256);
    return (pn_generation){.prompt = prompt, .prompt_count = count, .seed = *seed};
}

static inline int open_byte_tokenizer(void **) {
    return pn_tokenizer_open(nullptr, &byte_tokenizer, nullptr) != PN_OK;
}

static inline int close_byte_tokenizer(void **) {
    pn_tokenizer_close(byte_tokenizer);
    return 0;
}
