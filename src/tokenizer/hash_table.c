#include "tokenizer/hash_table.h"

bool hash_table_reserve(hash_table *map, size_t count) {
    if (2 * count <= map->capacity)
        return true;
    hash_table grown = {.capacity = 16, .count = map->count};
    while (grown.capacity < 2 * count)
        grown.capacity *= 2;
    grown.slots = map->has_failed ? nullptr : calloc(grown.capacity, sizeof *grown.slots);
    map->has_failed = !grown.slots;
    if (map->has_failed)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->slots[i].key)
            *hash_table_find_slot(&grown, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = grown;
    return true;
}

hash_table_entry *hash_table_insert(hash_table *map, uint32_t first, uint32_t second) {
    if (!hash_table_reserve(map, map->count + 1))
        return nullptr;
    const uint64_t key = hash_table_make_key(first, second);
    hash_table_entry *entry = hash_table_find_slot(map, key);
    if (!entry->key)
        *entry = (hash_table_entry){key, (uint32_t)++map->count, -1};
    return entry;
}

void trie_insert(hash_table *trie, uint32_t node, span text, int32_t id) {
    for (size_t i = 0; i < text.length; i++) {
        hash_table_entry *edge = hash_table_insert(trie, node, (uint8_t)text.data[i]);
        if (!edge)
            return;
        node = edge->value;
        if (i + 1 == text.length)
            edge->id = id;
    }
}

int32_t trie_find_longest_prefix(const hash_table *trie, uint32_t node, span text, size_t *length) {
    int32_t id = -1;
    for (size_t i = 0; i < text.length; i++) {
        const hash_table_entry *edge = trie_find_edge(trie, node, text.data[i]);
        if (!edge)
            break;
        node = edge->value;
        if (edge->id >= 0) {
            id = edge->id;
            *length = i + 1;
        }
    }
    return id;
}
