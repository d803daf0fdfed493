// The hardware limits of the CPU or the GPU: memory bandwidth and peak arithmetic.
#pragma once

#include "base/thread_pool.h"
#include "flags.h"
#include "kernels/kernels.h"

typedef struct {
    const char *gpu; // the value of --device, or nullptr for the CPU
    char device_name[sizeof(pn_benchmark_result){}.device];
    const char *kernel_path;
    // CPU only:
    const kernels *kernels;
    thread_pool *pool;
    char *buffer; // far larger than any cache
    arena memory;
} machine;

// A CPU's limits are those of its best kernels, whichever path is forced. Call machine_close even after a
// failure.
[[nodiscard]] pn_status machine_open(const command_line *line, machine *self, pn_error *error);
void machine_close(machine *self);

// In bytes or operations per second. A CPU gives the best of a few trials on all threads.
[[nodiscard]] pn_status machine_measure_read_bandwidth(machine *self, double *rate, pn_error *error);
[[nodiscard]] pn_status machine_measure_peak_rate(machine *self, pn_type compute_type, double *rate,
                                                  pn_error *error);

// GPU only. The copy's bandwidth counts the bytes read and the bytes written.
[[nodiscard]] pn_status machine_measure_copy_bandwidth(machine *self, double *rate, pn_error *error);
[[nodiscard]] pn_status machine_time_gpu_kernel(machine *self, pn_benchmark_options options, double *ns,
                                                pn_error *error);
