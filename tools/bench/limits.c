#include "bench/limits.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "profile/timed_model.h"

static constexpr size_t BUFFER_BYTES = 512 << 20;
static constexpr size_t CHUNK_BYTES = 1 << 20;
static constexpr size_t CHUNK_COUNT = BUFFER_BYTES / CHUNK_BYTES;
static constexpr size_t TRIAL_COUNT = 5;
static constexpr size_t FMA_ITERATION_COUNT = 50000;
static constexpr size_t TASKS_PER_THREAD = 64;
static constexpr size_t GPU_WIDTH = 8192;
static constexpr size_t GPU_MEMORY_ROW_COUNT = 32768;
static constexpr double GPU_TENSOR_BYTES = GPU_MEMORY_ROW_COUNT * GPU_WIDTH * sizeof(float);

typedef struct {
    machine *machine;
    thread_pool_task *task;
    size_t task_count, trial_count;
    pn_type compute_type;
    _Atomic uint64_t work_count; // bytes or operations
} cpu_benchmark;

// The best rate of the trials.
static double measure_cpu_rate(cpu_benchmark *benchmark) {
    double best_rate = 0;
    for (size_t i = 0; i < benchmark->trial_count; i++) {
        benchmark->work_count = 0;
        const uint64_t start_ns = clock_get_ns();
        thread_pool_parallel_for(benchmark->machine->pool, benchmark->task_count, benchmark->task, benchmark);
        best_rate =
            fmax(best_rate, (double)benchmark->work_count * 1e9 / (double)(clock_get_ns() - start_ns));
    }
    return best_rate;
}

static void write_chunk(void *argument, size_t chunk_index, size_t) {
    const cpu_benchmark *benchmark = argument;
    memset(benchmark->machine->buffer + chunk_index * CHUNK_BYTES, 0x3c, CHUNK_BYTES);
}

static void read_chunk(void *argument, size_t chunk_index, size_t) {
    cpu_benchmark *benchmark = argument;
    benchmark->machine->kernels->benchmark_read(benchmark->machine->buffer + chunk_index * CHUNK_BYTES,
                                                CHUNK_BYTES);
    benchmark->work_count += CHUNK_BYTES;
}

static void run_fma_loop(void *argument, size_t, size_t) {
    cpu_benchmark *benchmark = argument;
    benchmark->work_count +=
        benchmark->machine->kernels->benchmark_fma(benchmark->compute_type, FMA_ITERATION_COUNT);
}

pn_status machine_open(const command_line *line, machine *self, pn_error *error) {
    if (is_gpu_selected(line)) {
        const char *gpu = flag_get_string(line, "device");
        *self = (machine){.gpu = gpu, .kernel_path = gpu};
        return PN_OK;
    }
    *self = (machine){.device_name = "cpu", .kernels = kernels_get_variant(0)};
    self->kernel_path = self->kernels->name;
    return thread_pool_open(flag_get_int(line, "threads"), &self->pool, error);
}

void machine_close(machine *self) {
    thread_pool_close(self->pool);
    arena_free(&self->memory);
}

pn_status machine_time_gpu_kernel(machine *self, pn_benchmark_options options, double *ns, pn_error *error) {
    pn_benchmark_result result;
    options.device = self->gpu;
    TRY(pn_benchmark_device(&options, &result, error));
    memcpy(self->device_name, result.device, sizeof result.device);
    *ns = result.ns;
    return PN_OK;
}

static pn_status measure_gpu_rate(machine *self, pn_benchmark_kind kind, pn_type type, double work_count,
                                  double *rate, pn_error *error) {
    const size_t row_count = kind == PN_BENCHMARK_GEMM ? GPU_WIDTH : GPU_MEMORY_ROW_COUNT;
    double ns = 0;
    TRY(machine_time_gpu_kernel(
        self, (pn_benchmark_options){.kind = kind, .type = type, .rows = row_count, .width = GPU_WIDTH}, &ns,
        error));
    *rate = work_count * 1e9 / ns;
    return PN_OK;
}

pn_status machine_measure_read_bandwidth(machine *self, double *rate, pn_error *error) {
    if (self->gpu)
        return measure_gpu_rate(self, PN_BENCHMARK_READ, PN_F32, GPU_TENSOR_BYTES, rate, error);
    if (!self->buffer) {
        self->buffer = arena_alloc(&self->memory, BUFFER_BYTES, 1);
        if (!self->buffer)
            return OUT_OF_MEMORY(error);
        measure_cpu_rate(&(cpu_benchmark){self, write_chunk, CHUNK_COUNT, .trial_count = 1});
    }
    *rate = measure_cpu_rate(&(cpu_benchmark){self, read_chunk, CHUNK_COUNT, TRIAL_COUNT});
    return PN_OK;
}

pn_status machine_measure_copy_bandwidth(machine *self, double *rate, pn_error *error) {
    return measure_gpu_rate(self, PN_BENCHMARK_COPY, PN_F32, 2.0 * GPU_TENSOR_BYTES, rate, error);
}

pn_status machine_measure_peak_rate(machine *self, pn_type compute_type, double *rate, pn_error *error) {
    if (self->gpu)
        return measure_gpu_rate(self, PN_BENCHMARK_GEMM, compute_type, 2 * pow(GPU_WIDTH, 3), rate, error);
    const size_t task_count = TASKS_PER_THREAD * thread_pool_get_size(self->pool);
    *rate = measure_cpu_rate(&(cpu_benchmark){self, run_fma_loop, task_count, TRIAL_COUNT, compute_type});
    return PN_OK;
}
