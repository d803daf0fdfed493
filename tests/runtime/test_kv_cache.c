// Sliding-window ring buffers give the logits of a cache that keeps every key, and 16-bit caches are close.
#include "api/handles.h"
#include "backend/cpu/kv_cache.h"
#include "support/golden.h"

enum { CONTEXT = 2000, VOCAB = 40, WINDOW = 50, RING_CAPACITY = 608 };
#define SIZES "vocab=40,width=16,heads=2,ffn=16,layers=3,context=2000,positions=rotary,window=50,"

static int32_t tokens[CONTEXT];

// Without `uses_ring_buffers`, the same model keeps every key.
static test_model open_windowed(const char *changes, bool uses_ring_buffers) {
    if (!get_kernel_paths()[1])
        skip(); // only OpenBLAS, whose results depend on the batch
    test_model opened = {};
    assert_ok(pn_model_open("random", &(pn_model_options){.changes = changes}, &opened.model, &error));
    if (!uses_ring_buffers)
        opened.model->model.network.window_layer_count = 0;
    assert_ok(pn_context_open(opened.model, 2, &opened.context, &error));
    return opened;
}

static void count_rows(void *row_count, const pn_step *step) {
    *(size_t *)row_count += step->kind == PN_STEP_EMBED ? (size_t)step->rows : 0;
}

TEST(random_appends_and_truncations_match_a_full_cache) {
    const char *const variants[] = {SIZES, SIZES "window_layers=odd,kv_cache=bf16",
                                    SIZES "window_layers=even,window=1"};
    uint64_t seed = 5;
    for (size_t v = 0; v < COUNT(variants); v++) {
        const test_model models[] = {open_windowed(variants[v], true), open_windowed(variants[v], false)};
        size_t probed_count = 0, appended_count = 0;
        pn_context_probe(models[0].context, &(pn_probe){.on_step = count_rows, .user = &probed_count});
        for (size_t step = 0, length = 0; step < 60; step++) {
            const size_t count = 1 + draw_random_index(&seed, step % 3 ? 3 : 900);
            length -= min_size(length, draw_random_index(&seed, step % 5 == 4 ? 1100 : 3));
            length = min_size(length, CONTEXT - count);
            const int32_t *appended = tokens + draw_random_index(&seed, 1000);
            float logits[2][VOCAB];
            for (size_t i = 0; i < 2; i++) {
                pn_truncate(models[i].context, length);
                assert_ok(pn_forward(models[i].context, appended, count, 1, logits[i], &error));
            }
            assert_true(isfinite(logits[0][0]));
            assert_memory_equal(logits[0], logits[1], sizeof logits[0]);
            length += count;
            appended_count += count;
        }
        assert_int_equal(probed_count, appended_count); // a probe does not see recomputed tokens
        close_model(models[0]);
        close_model(models[1]);
    }
}

TEST(window_layer_holds_its_window_and_one_batch) {
    const test_model opened = open_windowed(SIZES "window_layers=even", true);
    assert_ok(pn_forward(opened.context, tokens, CONTEXT - 1, 0, nullptr, &error));
    const executor *e = &opened.context->executor;
    const kv_cache *cache = opened.context->caches.slots[0].sequence.cache;
    const size_t expected_capacities[] = {RING_CAPACITY, round_up(CONTEXT, PANEL), RING_CAPACITY};
    for (size_t i = 0; i < COUNT(expected_capacities); i++) {
        const size_t layer_index = e->model->network.sublayers[2 * i].attention.layer_index;
        assert_int_equal(kv_cache_get_head(cache, layer_index, 0).capacity, expected_capacities[i]);
    }
    assert_true(executor_can_resume(e, cache, CONTEXT - 1 - 512));
    assert_false(executor_can_resume(e, cache, CONTEXT - RING_CAPACITY + WINDOW - 2));
    close_model(opened);
}

static bool append_token(void *cursor, const pn_piece *piece) {
    *(*(int32_t **)cursor)++ = piece->token;
    return true;
}

// Each prompt shares a prefix with the first: one whose window is still cached, or one whose window is not.
TEST(prefix_caching_speculation_and_scoring_match_a_full_cache) {
    const size_t prefix_lengths[] = {1500, 1400, 600, 1450, 20};
    enum { PROMPT_COUNT = COUNT(prefix_lengths), PROMPT_LENGTH = 1500, NEW_COUNT = 30 };
    static int32_t prompt[PROMPT_LENGTH];
    static float logprobs[2][CONTEXT];
    int32_t outputs[2][PROMPT_COUNT][NEW_COUNT];
    for (size_t m = 0; m < 2; m++) {
        const test_model opened = open_windowed(SIZES "window_layers=even", m == 0);
        pn_scheduler *scheduler = nullptr;
        assert_ok(pn_scheduler_open(opened.context, nullptr, &scheduler, &error));
        for (size_t i = 0; i < PROMPT_COUNT; i++) {
            for (size_t j = 0; j < PROMPT_LENGTH; j++)
                prompt[j] = j < prefix_lengths[i] ? tokens[j] : (tokens[j] + (int32_t)i) % VOCAB;
            int32_t *cursor = outputs[m][i];
            const pn_generate_options options = {.max_tokens = NEW_COUNT,
                                                 .ignore_eos = true,
                                                 .drafting = m == 0 ? PN_DRAFT_ALWAYS : PN_DRAFT_NEVER,
                                                 .on_piece = append_token,
                                                 .user = &cursor};
            pn_generation generation = {.prompt = prompt, .prompt_count = PROMPT_LENGTH, .seed = i};
            assert_ok(pn_scheduler_submit(scheduler, &options, &generation, nullptr, &error));
            assert_ok(pn_scheduler_run(scheduler, &error));
            assert_int_equal(generation.count, NEW_COUNT);
            if (m == 0 && (i == 1 || i == 2))
                assert_int_equal(generation.cached_count, i == 1 ? 1400 : 0);
        }
        pn_scheduler_close(scheduler);
        pn_scoring text = {.tokens = tokens, .count = CONTEXT, .logprobs = logprobs[m]};
        assert_ok(pn_score(opened.context, &(pn_score_options){.context = 1300}, &text, 1, &error));
        close_model(opened);
    }
    assert_memory_equal(outputs[0], outputs[1], sizeof outputs[0]);
    assert_memory_equal(logprobs[0], logprobs[1], sizeof logprobs[0]);
}

// Items run in the order of their tokens, so the longest is first and overwrites the window at 700.
TEST(continuations_with_shared_contexts_match_a_full_cache) {
    enum { ITEM_COUNT = 3, ITEM_LENGTH = 1500 };
    const size_t shared_lengths[ITEM_COUNT] = {ITEM_LENGTH, 700, 1400};
    static int32_t item_tokens[ITEM_COUNT][ITEM_LENGTH];
    float logprobs[2][ITEM_COUNT][10];
    for (size_t m = 0; m < 2; m++) {
        pn_continuation items[ITEM_COUNT];
        for (size_t i = 0; i < ITEM_COUNT; i++) {
            for (size_t j = 0; j < ITEM_LENGTH; j++)
                item_tokens[i][j] = j < shared_lengths[i] ? tokens[j] : VOCAB - 1;
            const size_t count = min_size(ITEM_LENGTH, shared_lengths[i] + 20);
            items[i] = (pn_continuation){.tokens = item_tokens[i],
                                         .count = count,
                                         .context_count = count - 10,
                                         .logprobs = logprobs[m][i]};
        }
        const test_model opened = open_windowed(SIZES, m == 0);
        assert_ok(pn_score_continuations(opened.context, 0, items, ITEM_COUNT, &error));
        close_model(opened);
    }
    assert_memory_equal(logprobs[0], logprobs[1], sizeof logprobs[0]);
}

// The tolerances are a few units in the last place of each type, for logits of magnitude 1.
TEST(sixteen_bit_caches_halve_the_bytes_and_round_the_logits) {
    const struct {
        const char *changes;
        uint64_t element_bytes;
        double tolerance;
    } cases[] = {
        {SIZES "kv_cache=f32", 4, 0}, {SIZES "kv_cache=f16", 2, 0x1p-8}, {SIZES "kv_cache=bf16", 2, 0x1p-5}};
    float expected[VOCAB], logits[VOCAB];
    const test_model exact = open_windowed(SIZES, true);
    assert_ok(pn_forward(exact.context, tokens, 99, 1, expected, &error));
    close_model(exact);
    for (size_t i = 0; i < COUNT(cases); i++) {
        const test_model opened = open_windowed(cases[i].changes, true);
        const uint64_t element_count = 3ULL * 2 * 16; // layers, keys and values, width
        assert_int_equal(pn_model_describe(opened.model)->cache_bytes_per_token,
                         element_count * cases[i].element_bytes);
        // Stale NaNs, as an overflow in an earlier sequence leaves them, must not reach the logits.
        assert_ok(pn_forward(opened.context, tokens, 128, 0, nullptr, &error));
        const kv_cache *cache = opened.context->caches.slots[0].sequence.cache;
        memset(cache->bytes, 0xff, get_position_bytes(cache->type, 8) * 128 * 2 * 3);
        pn_truncate(opened.context, 0);
        assert_ok(pn_forward(opened.context, tokens, 99, 1, logits, &error));
        double max_error = 0;
        for (size_t j = 0; j < VOCAB; j++) {
            assert_close(logits[j], expected[j], cases[i].tolerance, 0);
            max_error = fmax(max_error, fabsf(logits[j] - expected[j]));
        }
        assert_true(max_error >= cases[i].tolerance / 64);
        close_model(opened);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_appends_and_truncations_match_a_full_cache),
        cmocka_unit_test(window_layer_holds_its_window_and_one_batch),
        cmocka_unit_test(prefix_caching_speculation_and_scoring_match_a_full_cache),
        cmocka_unit_test(continuations_with_shared_contexts_match_a_full_cache),
        cmocka_unit_test(sixteen_bit_caches_halve_the_bytes_and_round_the_logits),
    };
    uint64_t seed = 6;
    for (size_t i = 0; i < CONTEXT; i++)
        tokens[i] = (int32_t)draw_random_index(&seed, VOCAB - 1);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
