// A pool of threads that run parallel loops with work stealing. docs/threads.md describes the design.
//
// A loop ends when its tasks are complete, not when every thread has reached a barrier, so a worker that is
// asleep or descheduled delays nothing unless it holds a task. One thread at a time uses a pool. Pools remain
// usable in both processes after fork().
#pragma once

#include "base/error.h"

enum { MAX_THREAD_COUNT = 1024 };

typedef struct thread_pool thread_pool;
typedef void thread_pool_task(void *argument, size_t task_index, size_t thread_index);

// `thread_count` includes the calling thread; 0 means pn_default_threads().
[[nodiscard]] pn_status thread_pool_open(int thread_count, thread_pool **result, pn_error *error);
void thread_pool_close(thread_pool *pool);
size_t thread_pool_get_size(const thread_pool *pool);

// The calling thread's own pool, for calls without a context. It lasts until the thread exits or asks for
// another `thread_count`. nullptr if it cannot be opened.
thread_pool *thread_pool_get_default(int thread_count);

// Runs `task` once for each index below `task_count`, which is below 2^32. Each thread starts with its own
// contiguous range, so that it reads memory sequentially, and then steals from other ranges.
void thread_pool_parallel_for(thread_pool *pool, size_t task_count, thread_pool_task *task, void *argument);

// Returns and resets the time that the calling thread has waited for the workers.
uint64_t thread_pool_take_wait_ns(thread_pool *pool);
