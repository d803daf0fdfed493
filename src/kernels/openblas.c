#include "kernels/openblas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <sys/resource.h>

#ifdef __APPLE__
#define LIBRARY_NAME "libopenblas.dylib"
#else
#define LIBRARY_NAME "libopenblas.so.0"
#endif

static typeof(cblas_sgemm) *sgemm;
static typeof(cblas_sgemv) *sgemv;
static pn_error load_error;

static bool is_limited(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

static void load_library(void) {
    // OpenBLAS maps a 128 MiB buffer for each thread, when loaded and later, and retries a failure forever.
    if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA))
        return;
    void *library = dlopen(LIBRARY_NAME, RTLD_NOW);
    typeof(openblas_get_parallel) *get_threading =
        library ? dlsym(library, "openblas_get_parallel") : nullptr;
    if (!get_threading) {
        error_set(&load_error, PN_UNSUPPORTED, "the blas kernels require OpenBLAS: %s", dlerror());
        return;
    }
    typeof(openblas_set_num_threads) *set_thread_count = dlsym(library, "openblas_set_num_threads");
    if (get_threading() == OPENBLAS_THREAD) // the OpenMP build follows omp_set_num_threads instead
        set_thread_count(1);
    sgemm = dlsym(library, "cblas_sgemm");
    sgemv = dlsym(library, "cblas_sgemv");
}

pn_status openblas_load(pn_error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    return load_error.status == PN_OK ? PN_OK : FAIL(error, load_error.status, "%s", load_error.message);
}

bool openblas_multiply(const microkernel_args *args, size_t row_count) {
    if (openblas_load(nullptr) != PN_OK || !sgemm)
        return false;
    const int depth = (int)args->depth;
    const int max_thread_count = omp_get_max_threads();
    omp_set_num_threads(1); // affects only this thread
    if (row_count == 1)
        sgemv(CblasRowMajor, CblasTrans, depth, PANEL, 1, args->weights, PANEL, args->in, 1, 0, args->out, 1);
    else
        sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)row_count, PANEL, depth, 1, args->in,
              (int)(args->in_stride / sizeof(float)), args->weights, PANEL, 0, args->out,
              (int)args->out_stride);
    omp_set_num_threads(max_thread_count);
    return true;
}
