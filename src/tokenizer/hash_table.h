// An open-addressing hash table keyed by pairs of integers, and a byte trie built on it.
#pragma once

#include "tokenizer/buffer.h"

typedef struct {
    uint64_t key;   // 0 in an empty slot
    uint32_t value; // a merge's rank, or the target node of a trie edge
    int32_t id;     // the merged token, or the token that ends at the target node; otherwise -1
} hash_table_entry;

typedef struct {
    hash_table_entry *slots;
    size_t capacity, count; // the capacity is 0 or a power of two
    bool has_failed;
} hash_table;

static inline uint64_t hash_mix(uint64_t value) {
    value *= 0x9E3779B97F4A7C15U;
    return value ^ value >> 32;
}

static inline uint64_t hash_table_make_key(uint32_t first, uint32_t second) {
    return ((uint64_t)first << 32 | second) + 1;
}

static inline hash_table_entry *hash_table_find_slot(const hash_table *map, uint64_t key) {
    size_t slot_index = hash_mix(key) & (map->capacity - 1);
    while (map->slots[slot_index].key && map->slots[slot_index].key != key)
        slot_index = (slot_index + 1) & (map->capacity - 1);
    return &map->slots[slot_index];
}

static inline const hash_table_entry *hash_table_find(const hash_table *map, uint32_t first,
                                                      uint32_t second) {
    const hash_table_entry *entry =
        map->count ? hash_table_find_slot(map, hash_table_make_key(first, second)) : nullptr;
    return entry && entry->key ? entry : nullptr;
}

// Reserves capacity for `count` entries in total.
bool hash_table_reserve(hash_table *map, size_t count);

// Finds an entry, or inserts one with a unique value. Returns NULL if allocation fails.
hash_table_entry *hash_table_insert(hash_table *map, uint32_t first, uint32_t second);

enum { TRIE_ROOT = 0 };

static inline const hash_table_entry *trie_find_edge(const hash_table *trie, uint32_t node, char byte) {
    return hash_table_find(trie, node, (uint8_t)byte);
}

void trie_insert(hash_table *trie, uint32_t node, span text, int32_t id);

// The id of the longest prefix of `text` in the subtree of `node`, or -1.
int32_t trie_find_longest_prefix(const hash_table *trie, uint32_t node, span text, size_t *length);
