// Arenas: allocations that are freed together.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t divide_up(size_t n, size_t step) { return (n + step - 1) / step; }
static inline size_t round_up(size_t n, size_t step) { return divide_up(n, step) * step; }

typedef struct {
    struct allocation *head;
    bool has_failed; // an allocation has failed, so a sequence of allocations needs one check
} arena;

// Zeroed, cache-line-aligned memory, or null. Large blocks use huge pages and are committed on first access.
void *arena_alloc(arena *owner, size_t count, size_t size);

// A formatted string, or null.
[[gnu::format(printf, 2, 3)]] char *arena_format(arena *owner, const char *format, ...);

// Frees everything, and leaves the arena ready for use.
void arena_free(arena *owner);

// The bytes that this process can still allocate: free and reclaimable memory, within its limits.
uint64_t memory_get_available_bytes(void);
