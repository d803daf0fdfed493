#include "tokenizer/added_tokens.h"

#include "tokenizer/unicode.h"

added_token added_tokens_read_token(added_tokens *added, json_reader *reader, const cJSON *value,
                                    bool is_special) {
    const cJSON *outer = reader->object;
    // A plain string is equivalent to an object with only "content".
    cJSON content = {.type = cJSON_String, .string = "content", .valuestring = cJSON_GetStringValue(value)};
    const cJSON wrapper = {.type = cJSON_Object, .child = &content};
    reader->object = cJSON_IsString(value) ? &wrapper : value;
    is_special |= json_read_bool(reader, "special", false);
    const added_token token = {.content = stage_read_text(reader, &added->memory, "content", nullptr),
                               .id = json_read_count(reader, "id", -1),
                               .is_special = is_special,
                               .normalized = json_read_bool(reader, "normalized", !is_special),
                               .single_word = json_read_bool(reader, "single_word", false),
                               .lstrip = json_read_bool(reader, "lstrip", false),
                               .rstrip = json_read_bool(reader, "rstrip", false)};
    reader->object = outer;
    return token;
}

const added_token *added_tokens_find(const added_tokens *added, span content) {
    size_t length = 0;
    const int32_t index = trie_find_longest_prefix(&added->by_content, TRIE_ROOT, content, &length);
    return index >= 0 && length == content.length ? (added_token *)added->list.data + index : nullptr;
}

void added_tokens_insert(added_tokens *added, const vocabulary *tokens, added_token token) {
    added_token *entry = (added_token *)added_tokens_find(added, token.content);
    if (entry) {
        token.id = entry->id;
        token.is_special |= entry->is_special;
        *entry = token;
    } else if (token.content.length) {
        token.id = vocabulary_find(tokens, token.content);
        if (token.id < 0)
            token.id = tokens->distinct_count + added->new_token_count++;
        const int32_t index = (int32_t)(added->list.length / sizeof token);
        buffer_append(&added->list, (span){(const char *)&token, sizeof token});
        if (!added->list.has_failed)
            trie_insert(&added->by_content, TRIE_ROOT, token.content, index);
    }
}

void added_tokens_build_index(added_tokens *added, json_reader *reader, const normalizer *stages,
                              vocabulary *tokens) {
    const added_token *list = added->list.data;
    workspace work = {};
    for (size_t i = 0; i < added->list.length / sizeof *list && reader->status == PN_OK; i++) {
        const added_token *token = &list[i];
        if (utf8_get_valid_length(token->content) < token->content.length) {
            json_fail(reader, PN_BAD_FILE, "the added token with id %d is not UTF-8", token->id);
            break;
        }
        const span text =
            token->normalized ? normalizer_apply(stages, token->content, &work) : token->content;
        const added_token *decoded =
            added_tokens_find(added, text); // `tokenizers` skips tokens by their text
        vocabulary_set_text(tokens, reader, token->id, text, decoded && decoded->is_special);
        trie_insert(&added->tries[token->normalized], TRIE_ROOT, text, (int32_t)i);
        if (text.length)
            added->is_first_byte[token->normalized][(uint8_t)text.data[0]] = true;
    }
    if (added->list.has_failed || added->by_content.has_failed || added->tries[0].has_failed ||
        added->tries[1].has_failed)
        json_fail(reader, PN_NO_MEMORY, "out of memory");
    if (reader->status == PN_OK)
        reader->status = workspace_get_status(&work, reader->error);
    workspace_free(&work);
}

void added_tokens_free(added_tokens *added) {
    free(added->list.data);
    free(added->by_content.slots);
    free(added->tries[0].slots);
    free(added->tries[1].slots);
    arena_free(&added->memory);
}

static bool is_inside_word(span text, size_t start, size_t end) {
    return (start > 0 && is_word_character(utf8_read_previous(text, &start))) ||
           (end < text.length && is_word_character(utf8_read_next(text, &end)));
}

bool added_tokens_find_next(const added_tokens *added, bool normalized, span text, added_token_match *last) {
    const hash_table *trie = &added->tries[normalized];
    for (size_t start = last->search_offset, length = 1;
         trie->count && added->list.data && start < text.length; start += length) {
        length = 1;
        if (!added->is_first_byte[normalized][(uint8_t)text.data[start]])
            continue;
        const int32_t index =
            trie_find_longest_prefix(trie, TRIE_ROOT, span_slice_from(text, start), &length);
        const added_token *token = index < 0 ? nullptr : (const added_token *)added->list.data + index;
        if (!token || (token->is_special && added->splits_special_tokens) ||
            (token->single_word && is_inside_word(text, start, start + length)))
            continue;
        const size_t previous_end = last->end, end = max_size(start + length, previous_end);
        *last = (added_token_match){max_size(start, previous_end),
                                    token->rstrip ? skip_spaces(text, end) : end, start + length, token->id};
        if (token->lstrip)
            last->start = previous_end + skip_spaces_backward(span_slice_from(text, previous_end),
                                                              last->start - previous_end);
        return true;
    }
    return false;
}
