// A token's logits do not depend on threads, chunking or the instruction set.
#include <pthread.h>

#include "support/test.h"

// More tokens than one pass holds, and sizes that fill no panel or block.
enum { TOKEN_COUNT = 530, VOCAB = 77 };
#define SIZES "vocab=77,width=72,heads=2,ffn=101,layers=2,context=530"

static int32_t tokens[TOKEN_COUNT];

typedef struct {
    const pn_model *model;
    int threads;
    uint32_t max_chunk_length; // chunk
    float logits[TOKEN_COUNT][VOCAB];
    pn_status status;
} chunked_run;

static void *run_in_chunks(void *argument) {
    chunked_run *r = argument;
    pn_context *context = nullptr;
    uint64_t seed = r->max_chunk_length;
    r->status = pn_context_open(r->model, r->threads, &context, nullptr);
    for (size_t first = 0, count = 0; first < TOKEN_COUNT && r->status == PN_OK; first += count) {
        count = min_size(TOKEN_COUNT - first, r->max_chunk_length == TOKEN_COUNT
                                                  ? TOKEN_COUNT
                                                  : 1 + draw_random_index(&seed, r->max_chunk_length));
        r->status = pn_forward(context, tokens + first, count, count, r->logits[first], nullptr);
    }
    pn_context_close(context);
    return nullptr;
}

// nullptr if this CPU does not support the path.
static pn_model *open_tuned(const char *changes, const char *kernels) {
    pn_model *model = nullptr;
    char all[200];
    snprintf(all, sizeof all, SIZES ",%s", changes);
    const pn_status status =
        pn_model_open("random", &(pn_model_options){all, kernels, 3, nullptr}, &model, nullptr);
    assert_true(status == PN_OK || status == PN_UNSUPPORTED);
    return model;
}

static pn_model *open_best(void) {
    pn_model *model = open_tuned("", nullptr);
    if (strcmp(pn_model_describe(model)->kernels, "blas") != 0)
        return model;
    pn_model_close(model);
    skip();
    return nullptr;
}

static chunked_run runs[3];

TEST(threads_chunks_and_instruction_sets_give_the_same_logits) {
    pn_model_close(open_best());
    const char *const variants[] = {"wiring=pre",
                                    "wiring=deepnorm,norm=rms,activation=gelu_erf",
                                    "wiring=parallel,weights=f16,kv_cache=f16",
                                    "wiring=sandwich,weights=bf16,kv_cache=bf16",
                                    "weights=q8",
                                    "wiring=after,weights=q4"};
    const char *const paths[] = {"avx512", "avx2", "neon"};
    const uint32_t chunks[] = {TOKEN_COUNT, 1, 40};
    for (size_t v = 0; v < COUNT(variants); v++)
        for (size_t path = 0, count = 0; path < COUNT(paths); path++) {
            pn_model *model = open_tuned(variants[v], paths[path]);
            for (size_t c = 0; model && c < COUNT(chunks); c++) {
                chunked_run *r = &runs[count++ > 0];
                *r = (chunked_run){
                    .model = model, .threads = (int)(1 + (c + path) % 3), .max_chunk_length = chunks[c]};
                run_in_chunks(r);
                assert_int_equal(r->status, PN_OK);
                assert_true(isfinite(r->logits[TOKEN_COUNT - 1][0]) && r->logits[TOKEN_COUNT - 1][0] != 0);
                assert_memory_equal(r->logits, runs[0].logits, sizeof r->logits);
            }
            pn_model_close(model);
        }
}

// Wide heads make decoding split its attention by position and by dimension from about 100 tokens on.
TEST(up_to_128_threads_give_the_same_logits) {
    pn_model_close(open_best());
    const char *const variants[] = {"heads=6,kv_heads=3,head_dim=128,positions=rotary,gated=on,weights=q8",
                                    "heads=1,head_dim=257,positions=alibi,window=300,kv_cache=f16",
                                    "heads=3,head_dim=129,qk_norm=on,kv_cache=bf16"};
    const int thread_counts[] = {2, 7, 32, 128};
    for (size_t v = 0; v < COUNT(variants); v++) {
        pn_model *model = open_tuned(variants[v], nullptr);
        runs[0] = (chunked_run){.model = model, .threads = 1, .max_chunk_length = TOKEN_COUNT};
        run_in_chunks(&runs[0]);
        assert_true(isfinite(runs[0].logits[TOKEN_COUNT - 1][0]) && runs[0].logits[TOKEN_COUNT - 1][0] != 0);
        for (size_t i = 0; i < COUNT(thread_counts); i++) {
            runs[1] = (chunked_run){
                .model = model, .threads = thread_counts[i], .max_chunk_length = i == 0 ? 3 : 30};
            run_in_chunks(&runs[1]);
            assert_int_equal(runs[1].status, PN_OK);
            assert_memory_equal(runs[1].logits, runs[0].logits, sizeof runs[1].logits);
        }
        pn_model_close(model);
    }
}

TEST(output_row_selection_and_truncation_change_no_logits) {
    pn_model *model = open_best();
    runs[0] = (chunked_run){.model = model, .threads = 1, .max_chunk_length = TOKEN_COUNT};
    run_in_chunks(runs);
    pn_context *context = nullptr;
    float logits[VOCAB];
    assert_ok(pn_context_open(model, 2, &context, &error));
    assert_ok(pn_forward(context, tokens, TOKEN_COUNT, 1, logits, &error));
    assert_memory_equal(logits, runs[0].logits[TOKEN_COUNT - 1], sizeof logits);
    assert_fails(pn_forward(context, tokens, 1, 1, logits, &error), PN_BAD_INPUT, "531 tokens");
    pn_truncate(context, 33);
    assert_ok(pn_forward(context, tokens + 100, 9, 0, nullptr, &error));
    pn_truncate(context, 33);
    assert_ok(pn_forward(context, tokens + 33, 2, 1, logits, &error));
    assert_memory_equal(logits, runs[0].logits[34], sizeof logits);
    pn_context_close(context);
    pn_model_close(model);
}

TEST(two_threads_with_their_own_contexts_share_a_model) {
    pn_model *model = open_best();
    pthread_t threads[2];
    for (size_t i = 0; i < 3; i++)
        runs[i] = (chunked_run){.model = model, .threads = 2, .max_chunk_length = 7};
    run_in_chunks(&runs[2]);
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], nullptr, run_in_chunks, &runs[i]), 0);
    for (size_t i = 0; i < 2; i++) {
        pthread_join(threads[i], nullptr);
        assert_int_equal(runs[i].status, PN_OK);
        assert_memory_equal(runs[i].logits, runs[2].logits, sizeof runs[i].logits);
    }
    pn_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_chunks_and_instruction_sets_give_the_same_logits),
        cmocka_unit_test(up_to_128_threads_give_the_same_logits),
        cmocka_unit_test(output_row_selection_and_truncation_change_no_logits),
        cmocka_unit_test(two_threads_with_their_own_contexts_share_a_model),
    };
    uint64_t seed = 6;
    for (size_t i = 0; i < TOKEN_COUNT; i++)
        tokens[i] = (int32_t)draw_random_index(&seed, VOCAB);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
