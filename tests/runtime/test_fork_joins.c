// The parallel loops of one pass on 32 threads. The linker's --wrap sends them here, where they are counted
// and run serially.
//
// With the arguments MODEL_DIRECTORY CHANGES POSITION ROW_COUNT, this prints the estimate in docs/threads.md.
#include "api/handles.h"
#include "base/clock.h"
#include "support/golden.h"

enum { THREAD_COUNT = 32, PASS_COUNT = 5, MAX_ROW_COUNT = 512 };
static constexpr double FORK_JOIN_NS = 2000; // assumed

typedef struct {
    size_t loop_count, task_count, min_task_count;
    uint64_t total_ns, task_ns; // of the pass and of its tasks, on one thread
    uint64_t critical_ns;       // the sum over the loops of the slowest thread's range, without stealing
} pass_counts;

static pass_counts counts;

// NOLINTNEXTLINE(bugprone-reserved-identifier, misc-use-internal-linkage): the linker's name
void __wrap_thread_pool_parallel_for(thread_pool *pool, size_t task_count, thread_pool_task *task,
                                     void *argument) {
    const size_t thread_count = task_count > 1 ? thread_pool_get_size(pool) : 1;
    const uint64_t loop_start_ns = clock_get_ns();
    uint64_t max_ns = 0;
    for (size_t thread_index = 0, task_index = 0; task_index < task_count; thread_index++) {
        const uint64_t start_ns = clock_get_ns();
        for (; task_index < divide_up(task_count * (thread_index + 1), thread_count); task_index++)
            task(argument, task_index, thread_index);
        const uint64_t elapsed_ns = clock_get_ns() - start_ns;
        max_ns = max_size(max_ns, elapsed_ns);
    }
    if (task_count > 1) {
        counts.task_ns += clock_get_ns() - loop_start_ns;
        counts.critical_ns += max_ns;
        counts.loop_count++;
        counts.task_count += task_count;
        counts.min_task_count = min_size(counts.min_task_count, task_count);
    }
}

static double estimate_pass_ns(pass_counts c) {
    return (double)(c.total_ns - c.task_ns + c.critical_ns) + (double)c.loop_count * FORK_JOIN_NS;
}

// The fastest of several passes over `row_count` tokens from `position` on. Earlier keys and values are zero.
static pass_counts count_pass(const char *source, const char *changes, size_t position, size_t row_count) {
    test_model opened = {};
    assert_ok(pn_model_open(source, &(pn_model_options){.changes = changes}, &opened.model, &error));
    assert_ok(pn_context_open(opened.model, THREAD_COUNT, &opened.context, &error));
    const executor *e = &opened.context->executor;
    batch_sequence *sequence = &opened.context->caches.slots[0].sequence;
    kv_cache *zeros = nullptr;
    assert_ok(e->backend->reserve_kv_cache(e->stream, &zeros, position + row_count, &error));
    assert_ok(e->backend->reserve_kv_cache(e->stream, &sequence->cache, position + row_count, &error));
    e->backend->copy_kv_cache(e->stream, sequence->cache, zeros, position + row_count); // commits the pages
    e->backend->free_kv_cache(e->stream, zeros);
    static const int32_t tokens[MAX_ROW_COUNT];
    float *logits = calloc((size_t)pn_model_describe(opened.model)->vocab, sizeof *logits);
    pass_counts fastest = {};
    for (size_t i = 0; i < PASS_COUNT; i++) {
        sequence->length = (uint32_t)position;
        counts = (pass_counts){.min_task_count = SIZE_MAX};
        const uint64_t start_ns = clock_get_ns();
        assert_ok(pn_forward(opened.context, tokens, min_size(row_count, MAX_ROW_COUNT), 1, logits, &error));
        counts.total_ns = clock_get_ns() - start_ns;
        if (i == 0 || estimate_pass_ns(counts) < estimate_pass_ns(fastest))
            fastest = counts;
    }
    free(logits);
    close_model(opened);
    return fastest;
}

#define SIZES                                                                                                \
    "layers=2,vocab=1024,width=512,ffn=1024,heads=8,kv_heads=2,context=4096,positions=rotary,gated=on"

// The QKV projection, attention, its output projection, the gate with the up projection, and the down one.
TEST(decoding_takes_five_fork_joins_per_layer) {
    assert_int_equal(count_pass("random", SIZES, 20, 1).loop_count, 2 * 5 + 1);
    assert_int_equal(count_pass("random", SIZES ",weights=q8", 20, 1).loop_count, 2 * 5 + 1);
}

// Attention becomes four loops: the store, the scores, the softmax and the values.
TEST(long_attention_is_split_into_more_tasks_than_heads) {
    const pass_counts short_context = count_pass("random", SIZES, 20, 1);
    const pass_counts long_context = count_pass("random", SIZES, 4000, 1);
    assert_int_equal(long_context.loop_count, 2 * 8 + 1);
    const size_t min_added_count = THREAD_COUNT + 8 + 2 * 8; // scores; heads; heads * head_dim / PANEL
    assert_true(long_context.task_count >= short_context.task_count + 2 * min_added_count);
}

int main(int argc, char **argv) {
    if (argc == 5) {
        const pass_counts c =
            count_pass(argv[1], argv[2], strtoul(argv[3], nullptr, 10), strtoul(argv[4], nullptr, 10));
        printf("%zu fork-joins of %.0f tasks (at least %zu); %.2f ms on one thread, %.0f us of it serial; "
               "%.1f of %d cores busy\n",
               c.loop_count, (double)c.task_count / (double)c.loop_count, c.min_task_count,
               (double)c.total_ns / 1e6, (double)(c.total_ns - c.task_ns) / 1e3,
               (double)c.total_ns / estimate_pass_ns(c), THREAD_COUNT);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoding_takes_five_fork_joins_per_layer),
        cmocka_unit_test(long_attention_is_split_into_more_tasks_than_heads),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
