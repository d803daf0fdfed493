// WordPiece: greedy longest-match-first. If any part has no match, the whole word is the unknown token.
#include "tokenizer/subword_model.h"
#include "tokenizer/unicode.h"

// The second root of the trie, for continuation tokens without their prefix.
#define CONTINUATION_ROOT (UINT32_MAX - 1)

static void wordpiece_encode(const subword_model *model, span word, workspace *work) {
    const size_t initial_length = work->output.length;
    size_t character_count = 0;
    for (size_t i = 0; i < word.length; i++)
        character_count += !is_continuation_byte(word.data[i]);
    bool is_known = character_count <= model->wordpiece.max_character_count;
    for (size_t offset = 0, length = 0; is_known && offset < word.length; offset += length) {
        const int32_t id = trie_find_longest_prefix(&model->index, offset ? CONTINUATION_ROOT : TRIE_ROOT,
                                                    span_slice_from(word, offset), &length);
        buffer_append_id(&work->output, id);
        is_known = id >= 0;
    }
    if (!is_known) {
        work->output.length = initial_length;
        vocabulary_append_unknown_id(&model->tokens, word, work);
    }
}

void wordpiece_read(subword_model *model, json_reader *reader, const cJSON *) {
    model->encode = wordpiece_encode;
    model->prefix = stage_read_text(reader, &model->memory, "continuing_subword_prefix", "##");
    model->wordpiece.max_character_count = (size_t)json_read_count(reader, "max_input_chars_per_word", 100);
    for (int32_t id = 0; id < model->tokens.size; id++) {
        const token_entry *entry = vocabulary_get_entry(&model->tokens, id);
        const span text = entry ? vocabulary_get_text(&model->tokens, entry) : span_from_string("");
        trie_insert(&model->index, TRIE_ROOT, text, id);
        if (span_starts_with(text, model->prefix))
            trie_insert(&model->index, CONTINUATION_ROOT, span_slice_from(text, model->prefix.length), id);
    }
}
