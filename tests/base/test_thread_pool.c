// The thread pool's parallel loops.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread_pool.h"
#include "support/test.h"

enum { MAX_TASK_COUNT = 150, LOOP_COUNT = 3000, MAX_POOL_SIZE = 128 };
static constexpr useconds_t SLEEP_US = 1500; // long enough that a waiting thread stops spinning and sleeps

typedef struct {
    thread_pool *pool;
    int run_counts[MAX_TASK_COUNT];
    atomic_int active_counts[MAX_POOL_SIZE], overlap_count; // by thread index
    bool is_slow;
    atomic_size_t started_count, concurrent_count;
} loop_state;

static void count_task(void *argument, size_t task_index, size_t thread_index) {
    loop_state *loop = argument;
    loop->overlap_count += loop->active_counts[thread_index]++ != 0;
    if (loop->is_slow && task_index % 4 == 0)
        usleep(SLEEP_US);
    loop->run_counts[task_index]++;
    loop->active_counts[thread_index]--;
}

static pn_status run_random_loops(loop_state *loop) {
    uint64_t seed = 1;
    for (int loop_index = 0; loop_index < LOOP_COUNT; loop_index++) {
        const size_t task_count = draw_random_index(&seed, MAX_TASK_COUNT);
        memset(loop->run_counts, 0, sizeof loop->run_counts);
        loop->is_slow = loop_index % 1000 == 1;
        if (loop_index % 100 == 0)
            usleep(SLEEP_US);
        thread_pool_parallel_for(loop->pool, task_count, count_task, loop);
        for (size_t i = 0; i < MAX_TASK_COUNT; i++)
            if (loop->run_counts[i] != (i < task_count))
                return PN_INVALID;
    }
    return PN_OK;
}

TEST(each_task_runs_once_before_parallel_for_returns) {
    const int thread_counts[] = {1, 2, 3, 6, MAX_POOL_SIZE};
    for (size_t i = 0; i < COUNT(thread_counts); i++) {
        loop_state loop = {};
        assert_ok(thread_pool_open(thread_counts[i], &loop.pool, &error));
        assert_int_equal(run_random_loops(&loop), PN_OK);
        assert_int_equal(loop.overlap_count, 0);
        thread_pool_close(loop.pool);
    }
}

// A barrier with a timeout, which every task passes only if all of them run at the same time.
static void wait_for_all_tasks(void *argument, size_t, size_t) {
    loop_state *loop = argument;
    const size_t task_count = thread_pool_get_size(loop->pool);
    const uint64_t deadline_ns = clock_get_ns() + 5'000'000'000;
    loop->started_count++;
    while (loop->started_count < task_count && clock_get_ns() < deadline_ns)
        usleep(SLEEP_US);
    loop->concurrent_count += loop->started_count == task_count;
}

TEST(tasks_run_concurrently_on_every_thread) {
    loop_state loop = {};
    assert_ok(thread_pool_open(MAX_POOL_SIZE, &loop.pool, &error));
    usleep(20 * SLEEP_US); // so that the loop must wake sleeping workers
    thread_pool_parallel_for(loop.pool, MAX_POOL_SIZE, wait_for_all_tasks, &loop);
    assert_int_equal(loop.concurrent_count, MAX_POOL_SIZE);
    thread_pool_close(loop.pool);
}

static pthread_t worker_handle;
static atomic_bool is_worker_suspended, should_resume_worker;

static void record_worker(void *argument, size_t task_index, size_t thread_index) {
    if (thread_index == 1)
        worker_handle = pthread_self();
    wait_for_all_tasks(argument, task_index, thread_index);
}

static void suspend_worker(int) {
    is_worker_suspended = true;
    for (int i = 0; i < 5000 && !should_resume_worker; i++)
        usleep(1000); // NOLINT(bugprone-signal-handler): it only calls nanosleep
    is_worker_suspended = false;
}

// A signal handler stands for the scheduler of a busy machine, which keeps a worker off the CPU.
TEST(calls_complete_while_a_worker_is_descheduled) {
    loop_state loop = {};
    assert_ok(thread_pool_open(2, &loop.pool, &error));
    thread_pool_parallel_for(loop.pool, 2, record_worker, &loop);
    assert_int_equal(loop.concurrent_count, 2);
    signal(SIGUSR1, suspend_worker);
    usleep(20 * SLEEP_US); // the worker is then asleep, and does not hold its mutex
    pthread_kill(worker_handle, SIGUSR1);
    while (!is_worker_suspended)
        usleep(100);
    const pn_status status = run_random_loops(&loop);
    const bool was_worker_suspended = is_worker_suspended;
    should_resume_worker = true;
    thread_pool_close(loop.pool);
    assert_int_equal(status, PN_OK);
    assert_true(was_worker_suspended);
}

static void *use_default_pool(void *argument) {
    loop_state *loop = argument;
    loop->pool = thread_pool_get_default(3);
    thread_pool_parallel_for(loop->pool, 3, wait_for_all_tasks, loop);
    return thread_pool_get_default(3);
}

TEST(each_thread_keeps_its_own_default_pool) {
    const thread_pool *own_pool = thread_pool_get_default(3);
    loop_state loop = {};
    pthread_t thread;
    void *second_result = nullptr;
    assert_int_equal(pthread_create(&thread, nullptr, use_default_pool, &loop), 0);
    pthread_join(thread, &second_result);
    assert_int_equal(loop.concurrent_count, 3);
    assert_true(second_result == loop.pool && loop.pool != own_pool);
    assert_int_equal(thread_pool_get_size(thread_pool_get_default(0)), pn_default_threads());
}

TEST(thread_count_out_of_range_is_rejected) {
    thread_pool *pool = nullptr;
    assert_fails(thread_pool_open(-1, &pool, &error), PN_INVALID, "1 to 1024");
    assert_fails(thread_pool_open(MAX_THREAD_COUNT + 1, &pool, &error), PN_INVALID, "1 to 1024");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_task_runs_once_before_parallel_for_returns),
        cmocka_unit_test(tasks_run_concurrently_on_every_thread),
        cmocka_unit_test(calls_complete_while_a_worker_is_descheduled),
        cmocka_unit_test(each_thread_keeps_its_own_default_pool),
        cmocka_unit_test(thread_count_out_of_range_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
