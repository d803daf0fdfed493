#include "base/memory.h"

#include <stdarg.h>
#include <stdckdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/file.h"

static constexpr size_t CACHE_LINE = 64;
static constexpr size_t HUGE_PAGE = 2 << 20;

struct allocation {
    struct allocation *next;
    size_t mapped_bytes; // 0 for a block from calloc
};

void pn_free(void *memory) { free(memory); }

static struct allocation *allocate_block(size_t byte_count, bool is_large) {
    if (!is_large)
        return calloc(1, byte_count);
    struct allocation *block =
        mmap(nullptr, byte_count, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (block == MAP_FAILED)
        return nullptr;
    block->mapped_bytes = byte_count;
    return block;
}

void *arena_alloc(arena *owner, size_t count, size_t size) {
    size_t byte_count = 0;
    const bool is_too_large = ckd_mul(&byte_count, count, size) || byte_count > SIZE_MAX / 2;
    const bool is_large = byte_count >= HUGE_PAGE;
    const size_t alignment = is_large ? HUGE_PAGE : CACHE_LINE;
    struct allocation *block =
        is_too_large ? nullptr : allocate_block(sizeof *block + alignment + byte_count, is_large);
    if (!block) {
        owner->has_failed = true;
        return nullptr;
    }
    block->next = owner->head;
    owner->head = block;
    char *start = (char *)(block + 1);
    start += -(uintptr_t)start % alignment;
#ifdef MADV_HUGEPAGE
    // Decoding touches only the first rows of each activation buffer, which would take a whole huge page.
    if (byte_count >= 8 * HUGE_PAGE)
        madvise(start, byte_count, MADV_HUGEPAGE);
#endif
    return start;
}

char *arena_format(arena *owner, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(nullptr, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_alloc(owner, size, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void arena_free(arena *owner) {
    for (struct allocation *block = owner->head, *next; block; block = next) {
        next = block->next;
        if (block->mapped_bytes)
            munmap(block, block->mapped_bytes);
        else
            free(block);
    }
    *owner = (arena){};
}

// A size that a /proc file gives in kilobytes, in bytes.
static uint64_t read_proc_bytes(const char *path, const char *label, uint64_t default_value) {
    uint64_t kilobytes[2];
    return file_read_numbers(path, label, kilobytes) ? kilobytes[0] * 1024 : default_value;
}

static uint64_t get_remaining_bytes(uint64_t limit, const char *usage_label) {
    return limit - min_size(limit, read_proc_bytes("/proc/self/status", usage_label, 0));
}

uint64_t memory_get_available_bytes(void) {
    const uint64_t physical_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t available_bytes = min_size(read_proc_bytes("/proc/meminfo", "MemAvailable:", physical_bytes),
                                        get_remaining_bytes(cgroup_read_memory_limit("/"), "VmRSS:"));
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0)
        available_bytes = min_size(available_bytes, get_remaining_bytes(limit.rlim_cur, "VmSize:"));
    return available_bytes;
}
