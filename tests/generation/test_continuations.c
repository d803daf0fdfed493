// pn_score_continuations against a float64 softmax of pn_forward's logits, which are tested elsewhere.
#include "support/command.h"
#include "support/golden.h"

enum { VOCAB = 50, MAX_LENGTH = 601, ITEM_COUNT = 40, TOP_K = 3 };
#define SPEC "layers=2,width=16,heads=2,vocab=50,context=600"

typedef struct {
    int32_t tokens[MAX_LENGTH];
    float logprobs[MAX_LENGTH];
    pn_token_logprob top[MAX_LENGTH * TOP_K];
} item_memory;

static item_memory buffers[ITEM_COUNT];

static size_t draw_below(uint64_t *seed, size_t limit) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed >> 33) % limit;
}

// The first `shared_count` tokens are those of item `source_index`.
static pn_continuation draw_item(uint64_t *seed, size_t index, size_t source_index, size_t shared_count,
                                 size_t context_count, size_t count) {
    item_memory *memory = &buffers[index];
    for (size_t i = 0; i < MAX_LENGTH; i++)
        memory->tokens[i] =
            i < shared_count ? buffers[source_index].tokens[i] : (int32_t)draw_below(seed, VOCAB);
    return (pn_continuation){memory->tokens, count, context_count, memory->logprobs, memory->top};
}

static void assert_item_matches(pn_context *context, const pn_continuation *item) {
    static float all_logits[MAX_LENGTH][VOCAB];
    const size_t scored_count = item->count - item->context_count;
    pn_truncate(context, 0);
    assert_ok(pn_forward(context, item->tokens, item->count - 1, scored_count, all_logits[0], &error));
    bool is_greedy = true;
    for (size_t row = 0; row < scored_count; row++) {
        const float *logits = all_logits[row];
        const int32_t token = item->tokens[item->context_count + row];
        double sum = 0;
        for (size_t i = 0; i < VOCAB; i++) {
            sum += exp((double)logits[i]);
            is_greedy &= logits[i] <= logits[token];
        }
        assert_close(item->logprobs[row], logits[token] - log(sum), 2e-5, 0);
        for (size_t rank = 0; rank < TOP_K; rank++) {
            const pn_token_logprob top = item->top[row * TOP_K + rank];
            size_t larger_count = 0;
            for (size_t i = 0; i < VOCAB; i++)
                larger_count += logits[i] > logits[top.token];
            assert_int_equal(larger_count, rank);
            assert_close(top.logprob, logits[top.token] - log(sum), 2e-5, 0);
        }
    }
    assert_int_equal(item->is_greedy, is_greedy);
}

TEST(random_items_with_shared_prefixes_match_forward_passes) {
    const char *const specs[] = {SPEC, SPEC ",positions=rotary,window=8"};
    for (uint64_t round = 0, seed = 1; round < COUNT(specs); round++) {
        const test_model opened = open_model("random", specs[round], nullptr);
        pn_continuation items[ITEM_COUNT];
        size_t greedy_count = 0;
        for (size_t i = 0; i < ITEM_COUNT; i++) {
            const size_t count = i % 13 == 0 ? MAX_LENGTH : 2 + draw_below(&seed, 90);
            const size_t shared_count = i == 0 ? 0 : draw_below(&seed, i % 2 ? 60 : 700);
            items[i] = draw_item(&seed, i, draw_below(&seed, i / 4 + 1), shared_count,
                                 1 + draw_below(&seed, count - 1), count);
        }
        assert_ok(pn_score_continuations(opened.context, TOP_K, items, ITEM_COUNT, &error));
        for (size_t i = 0; i < ITEM_COUNT; i += 3) { // these become greedy continuations of one token
            buffers[i].tokens[items[i].context_count] = items[i].top[0].token;
            items[i].count = items[i].context_count + 1;
        }
        assert_ok(pn_score_continuations(opened.context, TOP_K, items, ITEM_COUNT, &error));
        for (size_t i = 0; i < ITEM_COUNT; i++) {
            assert_item_matches(opened.context, &items[i]);
            greedy_count += items[i].is_greedy;
        }
        assert_in_range(greedy_count, ITEM_COUNT / 3, ITEM_COUNT - 1);
        close_model(opened);
    }
}

static void count_rows(void *user, const pn_step *step) {
    *(size_t *)user += step->kind == PN_STEP_EMBED ? (size_t)step->rows : 0;
}

TEST(shared_context_is_computed_once) {
    const test_model opened = open_model("random", SPEC, nullptr);
    pn_continuation items[ITEM_COUNT];
    uint64_t seed = 1;
    for (size_t i = 0; i < ITEM_COUNT; i++) // two contexts, interleaved
        items[i] = draw_item(&seed, i, i % 2, i < 2 ? 0 : 100, 100, 103);
    size_t row_count = 0;
    pn_context_probe(opened.context, &(pn_probe){count_rows, &row_count});
    assert_ok(pn_score_continuations(opened.context, TOP_K, items, ITEM_COUNT, &error));
    assert_int_equal(row_count, 2 * 99 + ITEM_COUNT * 3);
    for (size_t i = 0; i < ITEM_COUNT; i++)
        assert_item_matches(opened.context, &items[i]);
    close_model(opened);
}

TEST(invalid_item_fails_alone) {
    const test_model opened = open_model("random", "layers=1,width=16,heads=2,vocab=50,context=8", nullptr);
    uint64_t seed = 1;
    pn_continuation items[] = {draw_item(&seed, 0, 0, 0, 0, 4), draw_item(&seed, 1, 0, 0, 5, 4),
                               draw_item(&seed, 2, 0, 0, 1, 10), draw_item(&seed, 3, 0, 0, 1, 4),
                               draw_item(&seed, 4, 0, 0, 2, 9)};
    buffers[3].tokens[3] = VOCAB;
    assert_int_equal(pn_score_continuations(opened.context, TOP_K, items, COUNT(items), nullptr),
                     PN_BAD_INPUT);
    for (size_t i = 0; i < COUNT(items); i++)
        assert_int_equal(items[i].error.status, i < 4 ? PN_BAD_INPUT : PN_OK);
    assert_item_matches(opened.context, &items[4]);
    assert_int_equal(pn_score_continuations(opened.context, VOCAB + 1, items, 0, nullptr), PN_INVALID);
    close_model(opened);
}

static bool abort_second_pass(void *user) { return ++*(int *)user == 2; }

TEST(aborted_call_leaves_the_context_usable) {
    const test_model opened = open_model("random", SPEC, nullptr);
    pn_continuation items[12];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(items); i++)
        items[i] = draw_item(&seed, i, 0, i ? 40 : 0, 40, 43);
    int pass_count = 0;
    pn_context_set_abort_callback(opened.context, abort_second_pass, &pass_count);
    assert_int_equal(pn_score_continuations(opened.context, TOP_K, items, COUNT(items), nullptr), PN_ABORTED);
    assert_ok(pn_score_continuations(opened.context, TOP_K, items, COUNT(items), &error));
    for (size_t i = 0; i < COUNT(items); i++)
        assert_item_matches(opened.context, &items[i]);
    close_model(opened);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_items_with_shared_prefixes_match_forward_passes),
        cmocka_unit_test(shared_context_is_computed_once),
        cmocka_unit_test(invalid_item_fails_alone),
        cmocka_unit_test(aborted_call_leaves_the_context_usable),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
