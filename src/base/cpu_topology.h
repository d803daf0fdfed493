// The CPUs that this process may run on, and the physical cores that they belong to.
#pragma once

#include <pthread.h>
#include <stddef.h>

// The number of physical cores that the logical CPUs `cpus` belong to. `root` precedes
// /sys in every path, and is "/" except in tests. A CPU without topology files counts as a core.
size_t cpu_count_cores(const char *root, const int *cpus, size_t cpu_count);

// With OMP_PROC_BIND or OMP_PLACES, the OpenMP runtime binds the initial thread to one place, and new threads
// would inherit that. This gives `thread` the CPUs of all places.
void cpu_unbind_thread(pthread_t thread);
