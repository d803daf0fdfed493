#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for CPU affinity
#include "base/cpu_topology.h"

#include <omp.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/cgroup.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/thread_pool.h"

enum { MAX_CPU_COUNT = 1024 };

size_t cpu_count_cores(const char *root, const int *cpus, size_t cpu_count) {
    bool is_counted[MAX_CPU_COUNT] = {}; // by a core's first logical CPU
    size_t core_count = 0;
    for (size_t i = 0; i < cpu_count; i++) {
        char path[PATH_SIZE];
        snprintf(path, sizeof path, "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", root,
                 cpus[i]);
        uint64_t siblings[2] = {(uint64_t)cpus[i]}; // "0,64" or "0-1"
        file_read_numbers(path, "", siblings);
        core_count += !is_counted[siblings[0] % MAX_CPU_COUNT];
        is_counted[siblings[0] % MAX_CPU_COUNT] = true;
    }
    return core_count;
}

#ifdef __linux__
// The CPUs of OpenMP's places if there are any; else the affinity mask, which is empty if it cannot be read.
static cpu_set_t get_allowed_cpus(void) {
    cpu_set_t allowed = {};
    for (int place = 0; place < omp_get_num_places(); place++) {
        int cpus[MAX_CPU_COUNT];
        const int cpu_count = omp_get_place_num_procs(place);
        if (cpu_count > MAX_CPU_COUNT)
            continue;
        omp_get_place_proc_ids(place, cpus);
        for (int i = 0; i < cpu_count; i++)
            CPU_SET((size_t)cpus[i], &allowed);
    }
    if (CPU_COUNT(&allowed) == 0)
        sched_getaffinity(0, sizeof allowed, &allowed);
    return allowed;
}

void cpu_unbind_thread(pthread_t thread) {
    if (omp_get_num_places() == 0)
        return;
    const cpu_set_t allowed = get_allowed_cpus();
    pthread_setaffinity_np(thread, sizeof allowed, &allowed);
}

static size_t count_allowed_cores(void) {
    const cpu_set_t allowed = get_allowed_cpus();
    int cpus[MAX_CPU_COUNT];
    size_t cpu_count = 0;
    for (int cpu = 0; cpu < MAX_CPU_COUNT; cpu++)
        if (CPU_ISSET((size_t)cpu, &allowed))
            cpus[cpu_count++] = cpu;
    return cpu_count ? cpu_count_cores("/", cpus, cpu_count) : SIZE_MAX;
}
#else
void cpu_unbind_thread(pthread_t) {}
static size_t count_allowed_cores(void) { return SIZE_MAX; }
#endif

int pn_default_threads(void) {
    static atomic_size_t limit; // read once: pn_add_norm may call this every microsecond
    if (!limit) {
        const size_t core_count = getenv("OMP_NUM_THREADS") ? SIZE_MAX : count_allowed_cores();
        limit = max_size(1, min_size(min_size(cgroup_read_cpu_limit("/"), core_count), MAX_THREAD_COUNT));
    }
    return (int)min_size((size_t)omp_get_max_threads(), limit); // the affinity mask, or OMP_NUM_THREADS
}
