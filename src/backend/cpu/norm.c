#include "backend/cpu/norm.h"

#include <string.h>

#include "backend/cpu/stream.h"

// A task has at least this many elements: fewer take less time than dispatching them to another thread.
enum { TASK_ELEMENTS = 16384 };
// A thread has few tasks, because reads and writes do not overlap in a task's first and last rows.
enum { MAX_THREAD_TASKS = 8 };

typedef struct {
    const kernels *kernels;
    const norm_kernel_args *norm;
    unsigned parts;
    size_t task_rows;
} norm_task_args;

static void run_norm_task(void *argument, size_t task_index, size_t) {
    const norm_task_args *args = argument;
    const size_t first_row = task_index * args->task_rows;
    args->kernels->add_norm(args->norm, args->parts, first_row,
                            min_size(first_row + args->task_rows, args->norm->options.rows));
}

static void run_parts(const kernels *kernels, thread_pool *pool, const norm_kernel_args *args,
                      unsigned parts) {
    const size_t row_count = args->options.rows;
    const size_t min_task_rows = divide_up(TASK_ELEMENTS, args->options.width);
    const bool is_parallel = row_count >= 2 * min_task_rows && (pool || args->options.threads != 1);
    if (is_parallel && !pool)
        pool = thread_pool_get_default(args->options.threads);
    if (!is_parallel || !pool) {
        kernels->add_norm(args, parts, 0, row_count);
        return;
    }
    const size_t task_rows =
        max_size(min_task_rows, divide_up(row_count, MAX_THREAD_TASKS * thread_pool_get_size(pool)));
    thread_pool_parallel_for(pool, divide_up(row_count, task_rows), run_norm_task,
                             &(norm_task_args){kernels, args, parts, task_rows});
}

void norm_rows(const kernels *kernels, thread_pool *pool, const norm_kernel_args *args, unsigned parts) {
    static const unsigned passes[][4] = {[PN_FUSED] = {NORM_ALL},
                                         [PN_UNFUSED] = {NORM_ADD, NORM_ALL - NORM_ADD},
                                         [PN_NAIVE] = {NORM_ADD, NORM_MEAN, NORM_VARIANCE, NORM_SCALE}};
    for (size_t i = 0; i < COUNT(passes[0]); i++)
        if (passes[args->options.method][i] & parts)
            run_parts(kernels, pool, args, passes[args->options.method][i] & parts);
}

typedef struct {
    const kernels *kernels;
    const norm_params *norm;
    tensor_view in, out;
} dyt_task_args;

static void apply_dyt_row(void *argument, size_t row_index, size_t) {
    const dyt_task_args *args = argument;
    const norm_params *norm = args->norm;
    float *x =
        memmove(get_row(args->out, row_index), get_row(args->in, row_index), norm->width * sizeof(float));
    args->kernels->soft_cap(x, norm->width, DYT_ALPHA, 1);
#pragma omp simd
    for (size_t i = 0; i < (norm->gamma ? norm->width : 0); i++)
        x[i] *= norm->gamma[i];
#pragma omp simd
    for (size_t i = 0; i < (norm->beta ? norm->width : 0); i++)
        x[i] += norm->beta[i];
}

void cpu_add_norm(device_stream *stream, const add_norm_args *args) {
    if (args->norm && args->norm->kind == NORM_KIND_DYT) {
        add_norm_args add = *args;
        add.norm = nullptr;
        add.sum = args->sum.data ? args->sum : args->out;
        cpu_add_norm(stream, &add);
        thread_pool_parallel_for(stream->pool, args->row_count, apply_dyt_row,
                                 &(dyt_task_args){stream->kernels, args->norm, add.sum, args->out});
        return;
    }
    const norm_params *norm = args->norm ? args->norm : &(const norm_params){};
    const norm_kernel_args kernel_args = {.options = {.kind = (pn_norm_kind)norm->kind,
                                                      .rows = args->row_count,
                                                      .width = args->width,
                                                      .x = args->x.data,
                                                      .update = args->update.data,
                                                      .alpha = args->alpha,
                                                      .gamma = norm->gamma,
                                                      .beta = norm->beta,
                                                      .eps = norm->eps,
                                                      .sum = args->sum.data,
                                                      .out = args->norm ? args->out.data : args->sum.data,
                                                      .method = args->method},
                                          .stride = args->x.stride,
                                          .moments = args->moments.data};
    norm_rows(stream->kernels, stream->pool, &kernel_args, args->norm ? NORM_ALL : NORM_ADD);
}
