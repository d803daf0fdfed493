#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"
#include "base/cpu_topology.h"
#include "base/memory.h"

// An idle worker spins, then yields, then sleeps. The calling thread never yields, since on a busy machine
// that would cost it a time slice.
static constexpr uint64_t WORKER_SPIN_NS = 20'000;
static constexpr uint64_t WORKER_SLEEP_NS = 400'000;
static constexpr uint64_t CALLER_SLEEP_NS = 200'000;

// CPUs fetch cache lines in pairs.
enum { LINE_PAIR_BYTES = 128 };

// Each member that another thread polls has cache lines of its own.
typedef struct {
    // A loop's number in the high half, and the tasks claimed from this thread's range in the low half. In a
    // later loop it counts as none claimed, so starting a loop writes no thread's state.
    _Atomic uint64_t cursor;
    char cursor_padding[LINE_PAIR_BYTES - sizeof(uint64_t)];
    atomic_size_t completed_count; // of tasks that this thread ran, in all loops
    char count_padding[LINE_PAIR_BYTES - sizeof(size_t)];
    atomic_bool is_sleeping;
    pthread_mutex_t mutex;
    pthread_cond_t condition;
    pthread_t handle;
    thread_pool *pool;
    alignas(64) char end_padding[LINE_PAIR_BYTES / 2];
} thread_state;

struct thread_pool {
    size_t size;
    thread_state *threads; // [size]; the first is the calling thread's
    size_t started_count;  // of `threads`
    unsigned fork_count;   // when they were started
    arena memory;
    // The current loop: its number in the high half, and its task count in the low half.
    alignas(64) _Atomic uint64_t loop;
    thread_pool_task *task; // read only by a thread that has claimed a task, so never during a write
    void *argument;
    atomic_bool is_closing;
    // For the calling thread only:
    alignas(64) size_t delegated_count; // of tasks that the workers claimed, in all loops
    uint64_t wait_ns;
};

// The number of fork() calls that separate this process from the one that loaded the library.
static unsigned fork_count;
static pthread_key_t default_pool_key;

static void count_fork(void) { fork_count++; }
static void close_default_pool(void *pool) { thread_pool_close(pool); }

[[gnu::constructor]] static void register_handlers(void) {
    pthread_atfork(nullptr, nullptr, count_fork);
    pthread_key_create(&default_pool_key, close_default_pool);
}

static void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// Call after the sequentially consistent store that `thread` waits for.
static void wake_thread(thread_state *thread) {
    if (!thread->is_sleeping || !atomic_exchange(&thread->is_sleeping, false))
        return;
    pthread_mutex_lock(&thread->mutex);
    pthread_mutex_unlock(&thread->mutex);
    pthread_cond_signal(&thread->condition);
}

// Threads wake each other along a binary tree.
static void wake_children(thread_pool *pool, size_t thread_index) {
    for (size_t i = 2 * thread_index + 1; i < min_size(2 * thread_index + 3, pool->size); i++)
        wake_thread(&pool->threads[i]);
}

typedef bool wait_condition(const thread_pool *pool, uint64_t value);

static void sleep_unless(thread_state *self, wait_condition *is_ready, uint64_t value) {
    self->is_sleeping = true;
    if (is_ready(self->pool, value))
        self->is_sleeping = false;
    pthread_mutex_lock(&self->mutex);
    while (self->is_sleeping)
        pthread_cond_wait(&self->condition, &self->mutex);
    pthread_mutex_unlock(&self->mutex);
}

// Returns the time waited, in nanoseconds.
static uint64_t wait_until(thread_state *self, wait_condition *is_ready, uint64_t value, uint64_t spin_ns,
                           uint64_t sleep_ns) {
    if (is_ready(self->pool, value))
        return 0;
    const uint64_t start_ns = clock_get_ns();
    uint64_t wait_ns = 0;
    for (; !is_ready(self->pool, value); wait_ns = clock_get_ns() - start_ns)
        if (wait_ns < spin_ns)
            cpu_relax();
        else if (wait_ns < sleep_ns)
            sched_yield();
        else
            sleep_unless(self, is_ready, value);
    return wait_ns;
}

static size_t get_first_task(const thread_pool *pool, uint64_t loop, size_t thread_index) {
    return divide_up((uint32_t)loop * thread_index, pool->size);
}

// Runs the unclaimed tasks in the range of thread `owner_index`, and returns their count.
static size_t run_range(thread_pool *pool, uint64_t loop, size_t owner_index, size_t thread_index) {
    const size_t first_task = get_first_task(pool, loop, owner_index);
    const size_t task_count = get_first_task(pool, loop, owner_index + 1) - first_task;
    _Atomic uint64_t *cursor = &pool->threads[owner_index].cursor;
    size_t completed_count = 0;
    while (task_count) {
        uint64_t expected = *cursor;
        const uint32_t claimed_count = expected >> 32 == loop >> 32 ? (uint32_t)expected : 0;
        if (claimed_count == task_count || pool->loop != loop)
            break;
        if (atomic_compare_exchange_weak(cursor, &expected, (loop >> 32 << 32) + claimed_count + 1)) {
            pool->task(pool->argument, first_task + claimed_count, thread_index);
            completed_count++;
        }
    }
    return completed_count;
}

// Runs a worker's own range, then steals from the log2(size) ranges at distances that are powers of two.
static size_t run_tasks(thread_pool *pool, uint64_t loop, size_t thread_index) {
    size_t completed_count = run_range(pool, loop, thread_index, thread_index);
    for (size_t distance = 1; completed_count && distance < pool->size; distance *= 2)
        completed_count += run_range(pool, loop, (thread_index + distance) % pool->size, thread_index);
    return completed_count;
}

static bool has_new_loop(const thread_pool *pool, uint64_t last_loop) {
    return pool->loop != last_loop || pool->is_closing;
}

static void *run_worker(void *argument) {
    thread_state *self = argument;
    thread_pool *pool = self->pool;
    const size_t thread_index = (size_t)(self - pool->threads);
    for (uint64_t loop = 0; !pool->is_closing;) {
        loop = pool->loop;
        if (loop)
            wake_children(pool, thread_index);
        const size_t completed_count = run_tasks(pool, loop, thread_index);
        if (completed_count) {
            self->completed_count += completed_count;
            wake_thread(pool->threads);
        }
        wait_until(self, has_new_loop, loop, WORKER_SPIN_NS, WORKER_SLEEP_NS);
    }
    return nullptr;
}

static bool has_completed(const thread_pool *pool, uint64_t task_count) {
    size_t completed_count = 0;
    for (size_t i = 1; i < pool->size; i++)
        completed_count += pool->threads[i].completed_count;
    return completed_count == task_count;
}

// Returns pthread_create's error. The calling thread runs the tasks of the workers that did not start.
static int start_workers(thread_pool *pool) {
    pool->fork_count = fork_count;
    pool->loop = pool->delegated_count = 0;
    for (size_t i = 0; i < pool->size; i++)
        pool->threads[i] = (thread_state){
            .mutex = PTHREAD_MUTEX_INITIALIZER, .condition = PTHREAD_COND_INITIALIZER, .pool = pool};
    for (pool->started_count = 1; pool->started_count < pool->size; pool->started_count++) {
        thread_state *worker = &pool->threads[pool->started_count];
        const int code = pthread_create(&worker->handle, nullptr, run_worker, worker);
        if (code)
            return code;
        cpu_unbind_thread(worker->handle);
    }
    return 0;
}

void thread_pool_parallel_for(thread_pool *pool, size_t task_count, thread_pool_task *task, void *argument) {
    if (task_count <= 1 || pool->size == 1) {
        for (size_t task_index = 0; task_index < task_count; task_index++)
            task(argument, task_index, 0);
        return;
    }
    if (pool->fork_count != fork_count) // a forked child has no workers
        start_workers(pool);
    const uint64_t loop = (((pool->loop >> 32) + 1) << 32) + task_count;
    pool->task = task;
    pool->argument = argument;
    pool->loop = loop;
    wake_children(pool, 0);
    pool->delegated_count += task_count;
    // Only this thread visits every range, so that no task waits for a worker to arrive.
    for (size_t i = 0; i < pool->size; i++)
        pool->delegated_count -= run_range(pool, loop, i, 0);
    pool->wait_ns +=
        wait_until(pool->threads, has_completed, pool->delegated_count, CALLER_SLEEP_NS, CALLER_SLEEP_NS);
}

pn_status thread_pool_open(int thread_count, thread_pool **result, pn_error *error) {
    *result = nullptr;
    if (thread_count < 0 || thread_count > MAX_THREAD_COUNT)
        return FAIL(error, PN_INVALID, "threads is %d, but must be 1 to %d", thread_count, MAX_THREAD_COUNT);
    const size_t size = (size_t)(thread_count ? thread_count : pn_default_threads());
    arena memory = {};
    thread_pool *pool = arena_alloc(&memory, 1, sizeof *pool);
    thread_state *threads = arena_alloc(&memory, size, sizeof *threads);
    if (!pool || !threads) {
        arena_free(&memory);
        return OUT_OF_MEMORY(error);
    }
    *pool = (thread_pool){.size = size, .threads = threads, .memory = memory};
    const int code = start_workers(pool);
    if (code) {
        thread_pool_close(pool);
        return FAIL(error, PN_NO_MEMORY, "cannot start %zu threads: %s; use fewer threads", size,
                    strerror(code));
    }
    *result = pool;
    return PN_OK;
}

void thread_pool_close(thread_pool *pool) {
    if (!pool)
        return;
    pool->is_closing = true;
    const size_t started_count = pool->fork_count == fork_count ? pool->started_count : 0;
    for (size_t i = 1; i < started_count; i++)
        wake_thread(&pool->threads[i]);
    for (size_t i = 1; i < started_count; i++)
        pthread_join(pool->threads[i].handle, nullptr);
    for (size_t i = 0; i < started_count; i++) {
        pthread_mutex_destroy(&pool->threads[i].mutex);
        pthread_cond_destroy(&pool->threads[i].condition);
    }
    arena memory = pool->memory;
    arena_free(&memory);
}

size_t thread_pool_get_size(const thread_pool *pool) { return pool->size; }

thread_pool *thread_pool_get_default(int thread_count) {
    thread_pool *pool = pthread_getspecific(default_pool_key);
    if (pool && pool->size == (size_t)(thread_count ? thread_count : pn_default_threads()))
        return pool;
    thread_pool_close(pool);
    const pn_status status = thread_pool_open(thread_count, &pool, nullptr);
    if (pthread_setspecific(default_pool_key, pool) == 0 || status != PN_OK)
        return pool;
    thread_pool_close(pool);
    return nullptr;
}

uint64_t thread_pool_take_wait_ns(thread_pool *pool) {
    const uint64_t wait_ns = pool->wait_ns;
    pool->wait_ns = 0;
    return wait_ns;
}
