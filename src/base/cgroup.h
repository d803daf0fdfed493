// The CPU and memory limits of Linux control groups.
#pragma once

#include <stdint.h>

// The lowest limit of this process's cgroup and its ancestors, in cgroup v1 or v2; UINT64_MAX if there is
// none. `root` precedes /proc and /sys in every path, and is "/" except in tests.
uint64_t cgroup_read_cpu_limit(const char *root);    // CPUs, rounded up
uint64_t cgroup_read_memory_limit(const char *root); // bytes
