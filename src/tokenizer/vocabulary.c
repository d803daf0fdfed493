#include "tokenizer/vocabulary.h"

#include <stdio.h>

#include "tokenizer/hash_table.h"
#include "tokenizer/unicode.h"

uint64_t compute_text_hash(span text) {
    uint64_t hash = text.length;
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (uint8_t)text.data[i]) * 0x100000001B3U; // FNV-1a's step
    return hash_mix(hash);
}

static token_entry *find_slot(const vocabulary *tokens, span text) {
    for (size_t slot_index = compute_text_hash(text);; slot_index++) {
        token_entry *slot = &tokens->slots[slot_index & tokens->mask];
        if (!slot->is_used || span_equals(vocabulary_get_text(tokens, slot), text))
            return slot;
    }
}

int32_t vocabulary_find(const vocabulary *tokens, span text) {
    const token_entry *slot = find_slot(tokens, text);
    return slot->is_used ? slot->id : -1;
}

const token_entry *vocabulary_get_entry(const vocabulary *tokens, int32_t id) {
    const token_entry *entries = tokens->by_id.data;
    return id >= 0 && id < tokens->size && entries[id].is_used ? &entries[id] : nullptr;
}

// Assigns tokens->text from offset `start` to `id`.
static token_entry *set_entry(vocabulary *tokens, json_reader *reader, int32_t id, size_t start) {
    if (id > MAX_TOKEN_ID) {
        json_fail(reader, PN_UNSUPPORTED, "the token id %d is over the limit of %d", id, MAX_TOKEN_ID);
        return nullptr;
    }
    const size_t missing_size = id < tokens->size ? 0 : (size_t)(id + 1 - tokens->size) * sizeof(token_entry);
    void *destination = buffer_extend(&tokens->by_id, missing_size);
    if (!destination || tokens->text.has_failed || tokens->text.length > UINT32_MAX) {
        json_fail(reader, PN_NO_MEMORY, "out of memory");
        return nullptr;
    }
    memset(destination, 0, missing_size);
    tokens->size = (int32_t)(tokens->by_id.length / sizeof(token_entry));
    token_entry *entry = (token_entry *)tokens->by_id.data + id;
    *entry = (token_entry){(uint32_t)start, (uint32_t)(tokens->text.length - start), id, true, false};
    return entry;
}

void vocabulary_set_text(vocabulary *tokens, json_reader *reader, int32_t id, span text, bool is_special) {
    const size_t start = tokens->text.length;
    buffer_append(&tokens->text, text);
    token_entry *entry = set_entry(tokens, reader, id, start);
    if (entry)
        entry->is_special = is_special;
}

void vocabulary_read(vocabulary *tokens, json_reader *reader, const cJSON *list) {
    const size_t count = (size_t)cJSON_GetArraySize(list);
    if (!count)
        json_fail(reader, PN_BAD_FILE, "the vocabulary is missing or empty; download the file again");
    while (tokens->mask < 2 * count)
        tokens->mask = 2 * tokens->mask + 1;
    tokens->slots = calloc(tokens->mask + 1, sizeof *tokens->slots);
    if (!tokens->slots) {
        json_fail(reader, PN_NO_MEMORY, "out of memory");
        return;
    }
    int32_t index = 0;
    for (const cJSON *item = count ? list->child : nullptr; item && reader->status == PN_OK;
         item = item->next) {
        const bool has_score = !item->string;
        const char *text = has_score ? cJSON_GetStringValue(item->child) : item->string;
        if (!text || !(has_score ? cJSON_IsNumber(item->child->next) : json_is_count(item, INT32_MAX))) {
            json_fail(reader, PN_BAD_FILE, "entry %d of the vocabulary must be a token with %s", index + 1,
                      has_score ? "a score" : "an id");
            return;
        }
        const size_t start = tokens->text.length;
        stage_append_json_string(&tokens->text, text);
        const token_entry *entry = set_entry(tokens, reader, has_score ? index : item->valueint, start);
        if (entry) {
            token_entry *slot = find_slot(tokens, vocabulary_get_text(tokens, entry));
            tokens->distinct_count += !slot->is_used;
            *slot = *entry;
        }
        index++;
    }
}

void vocabulary_free(vocabulary *tokens) {
    free(tokens->text.data);
    free(tokens->by_id.data);
    free(tokens->slots);
}

void vocabulary_set_fallbacks(vocabulary *tokens, span unknown_token, bool has_byte_fallback) {
    tokens->unknown_id = unknown_token.length ? vocabulary_find(tokens, unknown_token) : -1;
    for (unsigned byte = 0; byte < COUNT(tokens->byte_ids); byte++) {
        char name[sizeof "<0x00>"];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        tokens->byte_ids[byte] = has_byte_fallback ? vocabulary_find(tokens, span_from_string(name)) : -1;
    }
}

bool vocabulary_append_byte_ids(const vocabulary *tokens, span text, buffer *ids) {
    for (size_t i = 0; i < text.length; i++)
        if (tokens->byte_ids[(uint8_t)text.data[i]] < 0)
            return false;
    for (size_t i = 0; i < text.length; i++)
        buffer_append_id(ids, tokens->byte_ids[(uint8_t)text.data[i]]);
    return true;
}

void vocabulary_append_unknown_id(const vocabulary *tokens, span text, workspace *work) {
    if (tokens->unknown_id >= 0)
        buffer_append_id(&work->output, tokens->unknown_id);
    else
        error_set(&work->error, PN_BAD_INPUT, "the tokenizer cannot encode \"%.*s\" and has no unknown token",
                  (int)utf8_get_valid_length(span_slice(text, 0, min_size(text.length, 40))), text.data);
}
