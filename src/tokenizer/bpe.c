// Byte-pair encoding: starts from characters, and repeatedly merges the adjacent pair with the lowest rank.
#include "tokenizer/subword_model.h"
#include "tokenizer/unicode.h"

#define NO_INDEX UINT32_MAX

typedef struct {
    uint32_t previous, next; // positions, or NO_INDEX
    uint32_t rank;           // of the merge with the next symbol, or NO_INDEX
    int32_t merged_id;       // the result of that merge
} symbol;

// Merge candidates are rank << 32 | position, in a min-heap. An arity of 4 keeps it shallow.
enum { HEAP_ARITY = 4 };

static void heap_push(buffer *heap, uint64_t candidate) {
    if (!buffer_extend(heap, sizeof candidate))
        return;
    uint64_t *nodes = heap->data;
    size_t position = heap->length / sizeof candidate - 1;
    for (; position > 0 && nodes[(position - 1) / HEAP_ARITY] > candidate;
         position = (position - 1) / HEAP_ARITY)
        nodes[position] = nodes[(position - 1) / HEAP_ARITY];
    nodes[position] = candidate;
}

static uint64_t heap_pop(buffer *heap) {
    uint64_t *nodes = heap->data;
    heap->length -= sizeof *nodes;
    const size_t count = heap->length / sizeof *nodes;
    const uint64_t first = nodes[0], last = nodes[count];
    size_t position = 0;
    for (size_t child = 1; child < count; child = HEAP_ARITY * position + 1) {
        size_t min_child = child;
        for (size_t i = child + 1; i < min_size(child + HEAP_ARITY, count); i++)
            min_child = nodes[i] < nodes[min_child] ? i : min_child;
        if (nodes[min_child] >= last)
            break;
        nodes[position] = nodes[min_child];
        position = min_child;
    }
    nodes[position] = last;
    return first;
}

// A long word's heap would exceed the CPU caches, so its candidates are bucketed by rank, and each bucket is
// pushed when the heap is empty.
enum { MIN_BUCKETED_SYMBOLS = 1 << 16 };

typedef struct {
    const subword_model *model;
    int32_t *ids;
    symbol *symbols;
    buffer *heap;
    buffer *rank_buckets; // [merge_count], of positions; NULL for a short word
    uint32_t next_rank;   // the lowest rank that is still in a bucket
} merge_state;

static void add_merge_candidate(const merge_state *word, uint32_t position) {
    symbol *left = &word->symbols[position];
    const hash_table_entry *merge = left->next == NO_INDEX
                                        ? nullptr
                                        : hash_table_find(&word->model->index, (uint32_t)word->ids[position],
                                                          (uint32_t)word->ids[left->next]);
    left->rank = merge ? merge->value : NO_INDEX;
    if (!merge)
        return;
    left->merged_id = merge->id;
    if (!word->rank_buckets || left->rank < word->next_rank)
        heap_push(word->heap, (uint64_t)left->rank << 32 | position);
    else
        buffer_append(&word->rank_buckets[left->rank], (span){(const char *)&position, sizeof position});
}

static void merge_candidates(const merge_state *word) {
    symbol *symbols = word->symbols;
    while (word->heap->length) {
        const uint64_t candidate = heap_pop(word->heap);
        const uint32_t position = (uint32_t)candidate;
        symbol *left = &symbols[position];
        if (left->rank != candidate >> 32) // stale: a symbol of the pair has been merged
            continue;
        word->ids[position] = left->merged_id;
        symbols[left->next].rank = NO_INDEX;
        left->next = symbols[left->next].next;
        if (left->next != NO_INDEX)
            symbols[left->next].previous = position;
        if (left->previous != NO_INDEX)
            add_merge_candidate(word, left->previous);
        add_merge_candidate(word, position);
    }
}

static void push_next_bucket(merge_state *word) {
    const uint32_t rank = word->next_rank++;
    const buffer *list = &word->rank_buckets[rank];
    const uint32_t *positions = list->data;
    for (size_t i = 0; i < list->length / sizeof *positions; i++)
        if (word->symbols[positions[i]].rank == rank)
            heap_push(word->heap, (uint64_t)rank << 32 | positions[i]);
    word->heap->has_failed |= list->has_failed;
    free(list->data);
}

// Merges the last `count` ids of work->output in place.
static void merge_symbols(const subword_model *model, uint32_t count, workspace *work) {
    const uint32_t merge_count = model->bpe.merge_count;
    work->output.length -= count * sizeof(int32_t);
    const size_t first_index = work->output.length / sizeof(int32_t);
    merge_state word = {.model = model,
                        .ids = (int32_t *)work->output.data + first_index,
                        .symbols = buffer_extend(buffer_clear(&work->scratch[0]), count * sizeof(symbol)),
                        .heap = buffer_clear(&work->scratch[1])};
    if (!word.symbols)
        return;
    word.rank_buckets = count >= MIN_BUCKETED_SYMBOLS ? calloc(merge_count, sizeof(buffer)) : nullptr;
    for (uint32_t i = 0; i < count; i++) {
        word.symbols[i] =
            (symbol){.previous = i > 0 ? i - 1 : NO_INDEX, .next = i + 1 < count ? i + 1 : NO_INDEX};
        add_merge_candidate(&word, i);
    }
    merge_candidates(&word);
    while (word.rank_buckets && word.next_rank < merge_count) {
        push_next_bucket(&word);
        merge_candidates(&word);
    }
    free(word.rank_buckets);
    size_t output_count = 0;
    for (uint32_t position = 0; position != NO_INDEX; position = word.symbols[position].next)
        word.ids[output_count++] = word.ids[position];
    work->output.length += output_count * sizeof(int32_t);
}

static span get_character_token(const subword_model *model, span word, size_t start, size_t end,
                                buffer *scratch) {
    if (!model->prefix.length && !model->suffix.length)
        return span_slice(word, start, end);
    buffer_clear(scratch);
    if (start > 0)
        buffer_append(scratch, model->prefix);
    buffer_append(scratch, span_slice(word, start, end));
    if (end == word.length)
        buffer_append(scratch, model->suffix);
    return buffer_get_span(scratch);
}

// A character without a token is dropped if neither byte fallback nor an unknown token applies.
static void append_character_ids(const subword_model *model, span word, workspace *work) {
    bool previous_is_unknown = false;
    for (size_t start = 0, end = 0; start < word.length; start = end) {
        end = utf8_find_character_end(word, start);
        const span character = get_character_token(model, word, start, end, &work->scratch[0]);
        const int32_t id = vocabulary_find(&model->tokens, character);
        const bool is_unknown =
            id < 0 && !vocabulary_append_byte_ids(&model->tokens, character, &work->output);
        if (id >= 0)
            buffer_append_id(&work->output, id);
        else if (is_unknown && model->tokens.unknown_id >= 0 &&
                 !(previous_is_unknown && model->bpe.fuse_unknown))
            buffer_append_id(&work->output, model->tokens.unknown_id);
        previous_is_unknown = is_unknown;
    }
}

static void bpe_encode(const subword_model *model, span word, workspace *work) {
    buffer *output = &work->output;
    const int32_t word_id = model->bpe.ignore_merges ? vocabulary_find(&model->tokens, word) : -1;
    if (word_id >= 0) {
        buffer_append_id(output, word_id);
        return;
    }
    const size_t first_index = output->length / sizeof(int32_t);
    append_character_ids(model, word, work);
    const size_t count = output->length / sizeof(int32_t) - first_index;
    output->has_failed |= count >= NO_INDEX;
    if (count > 1 && model->bpe.merge_count && !output->has_failed)
        merge_symbols(model, (uint32_t)count, work);
}

// Concatenates the two tokens of "a b" or ["a", "b"] in `text`. Returns the first one's length, or 0.
static size_t concatenate_merge(const cJSON *merge, buffer *text) {
    if (cJSON_IsString(merge)) {
        stage_append_json_string(text, merge->valuestring);
        char *data = text->data, *space = text->length ? memchr(data, ' ', text->length) : nullptr;
        if (!space)
            return 0;
        const size_t length = (size_t)(space - data);
        memmove(space, space + 1, --text->length - length);
        return length;
    }
    if (cJSON_GetArraySize(merge) != 2 || !cJSON_IsString(merge->child) ||
        !cJSON_IsString(merge->child->next))
        return 0;
    stage_append_json_string(text, merge->child->valuestring);
    stage_append_json_string(text, merge->child->next->valuestring);
    return strlen(merge->child->valuestring);
}

static bool add_merge(subword_model *model, const cJSON *merge, uint32_t rank, buffer *text) {
    const size_t left_length = concatenate_merge(merge, buffer_clear(text)),
                 prefix_length = model->prefix.length;
    if (!left_length || left_length + prefix_length >= text->length)
        return false;
    const int32_t left = vocabulary_find(&model->tokens, span_slice(buffer_get_span(text), 0, left_length));
    const int32_t right =
        vocabulary_find(&model->tokens, span_slice_from(buffer_get_span(text), left_length));
    text->length -= prefix_length; // the right token's prefix is not part of the result
    memmove((char *)text->data + left_length, (char *)text->data + left_length + prefix_length,
            text->length - left_length);
    const int32_t merged_id = vocabulary_find(&model->tokens, buffer_get_span(text));
    if (left < 0 || right < 0 || merged_id < 0)
        return false;
    hash_table_entry *entry = hash_table_insert(&model->index, (uint32_t)left, (uint32_t)right);
    if (entry) {
        entry->value = rank;
        entry->id = merged_id;
    }
    return true;
}

void bpe_read(subword_model *model, json_reader *reader, const cJSON *data) {
    model->encode = bpe_encode;
    model->is_bpe = true;
    model->prefix = stage_read_text(reader, &model->memory, "continuing_subword_prefix", "");
    model->suffix = stage_read_text(reader, &model->memory, "end_of_word_suffix", "");
    model->bpe.fuse_unknown = json_read_bool(reader, "fuse_unk", false);
    model->bpe.ignore_merges = json_read_bool(reader, "ignore_merges", false);
    if (json_read_number(reader, "dropout", 0) != 0)
        json_fail(reader, PN_UNSUPPORTED, "BPE dropout is not supported; set dropout to null");
    const cJSON *merges = json_get(data, "merges"), *merge;
    if (!cJSON_IsArray(merges))
        json_fail(reader, PN_BAD_FILE, "merges must be a list");
    hash_table_reserve(&model->index, (size_t)cJSON_GetArraySize(merges));
    buffer text = {};
    cJSON_ArrayForEach (merge, merges) {
        const bool is_valid = add_merge(model, merge, model->bpe.merge_count++, &text);
        if (text.has_failed)
            json_fail(reader, PN_NO_MEMORY, "out of memory");
        else if (!is_valid)
            json_fail(reader, PN_BAD_FILE,
                      "merge %u does not join two tokens of the vocabulary into a third; download it again",
                      model->bpe.merge_count);
    }
    free(text.data);
}
