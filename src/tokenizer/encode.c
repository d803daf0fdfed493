// Encodes text as token ids by running the pipeline.
#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

enum { MAX_TEXT_BYTES = 1 << 30, CACHED_WORD_BYTES = 26, MIN_CACHED_TEXT = 2048, MAX_CACHE_SLOTS = 1 << 16 };

// Most words of a long text are repeated, so their ids can be copied from earlier in the output.
typedef struct {
    char text[CACHED_WORD_BYTES];
    uint8_t length, id_count;
    uint32_t first_index; // in the output
} cached_word;

typedef struct {
    const pn_tokenizer *tokenizer;
    span texts[2];            // the text and, for a pair, the second text
    bool deduplicates_bos;    // drop the text's first token if it equals the template's
    size_t second_type_start; // a result: the index of the first token of type 1
    cached_word *cache;       // NULL for a short text
    size_t cache_mask;
    workspace work;
} encoder;

static size_t get_id_count(const encoder *state) { return state->work.output.length / sizeof(int32_t); }

static void run_model(void *user_data, span piece, bool) {
    encoder *state = user_data;
    state->tokenizer->model.encode(&state->tokenizer->model, piece, &state->work);
}

// Runs the remaining pre-tokenizer steps and the model. Only the first word's ids depend on its position.
static void encode_word(void *user_data, span word, bool is_first) {
    encoder *state = user_data;
    buffer *ids = &state->work.output;
    cached_word *slot = state->cache && !is_first && word.length <= CACHED_WORD_BYTES
                            ? &state->cache[compute_text_hash(word) & state->cache_mask]
                            : nullptr;
    if (slot && span_equals((span){slot->text, slot->length}, word)) {
        int32_t *destination = buffer_extend(ids, slot->id_count * sizeof *destination);
        for (size_t i = 0; destination && i < slot->id_count; i++)
            destination[i] = ((const int32_t *)ids->data)[slot->first_index + i];
        return;
    }
    const size_t first_index = get_id_count(state);
    const pre_tokenizer *stages = &state->tokenizer->pre_tokenizers;
    const pre_tokenizer_args args = {stages, &state->work, stages->count, run_model, state};
    pre_tokenizer_apply(&args, stages->word_step_count, word, is_first);
    const size_t id_count = get_id_count(state) - first_index;
    if (slot && id_count <= UINT8_MAX && first_index <= UINT32_MAX) {
        *slot = (cached_word){{}, (uint8_t)word.length, (uint8_t)id_count, (uint32_t)first_index};
        memcpy(slot->text, word.data, word.length);
    }
}

// Splits `text` at added tokens, and passes the segments between them to the next stage.
static void encode_text(encoder *state, span text, bool is_normalized, bool is_first) {
    const pn_tokenizer *tokenizer = state->tokenizer;
    const pre_tokenizer *stages = &tokenizer->pre_tokenizers;
    const pre_tokenizer_args args = {stages, &state->work, stages->word_step_count, encode_word, state};
    added_token_match next = {};
    for (bool is_found = true; is_found; is_first = false) {
        const size_t start = next.end;
        is_found = added_tokens_find_next(&tokenizer->added, is_normalized, text, &next);
        const span segment = span_slice(text, start, is_found ? next.start : text.length);
        if (is_normalized)
            pre_tokenizer_apply(&args, 0, segment, is_first);
        else
            encode_text(state, normalizer_apply(&tokenizer->normalizers, segment, &state->work), true,
                        is_first);
        if (is_found)
            buffer_append_id(&state->work.output, next.id);
    }
}

static void apply_template(encoder *state, const buffer *template) {
    const int32_t *items = template->data;
    for (size_t i = 0; i < template->length / sizeof *items; i++) {
        const size_t start = get_id_count(state);
        if (items[i] >= 0) {
            buffer_append_id(&state->work.output, items[i]);
        } else if (items[i] == TEMPLATE_SECOND_TYPE) {
            state->second_type_start = min_size(state->second_type_start, start);
        } else if (items[i] == TEMPLATE_TEXT || items[i] == TEMPLATE_PAIR_TEXT) {
            encode_text(state, state->texts[items[i] == TEMPLATE_PAIR_TEXT], false, true);
            int32_t *ids = state->work.output.data;
            if (state->deduplicates_bos && start > 0 && start < get_id_count(state) && ids[start] == ids[0]) {
                state->work.output.length -= sizeof *ids;
                memmove(ids + start, ids + start + 1, (get_id_count(state) - start) * sizeof *ids);
            }
        }
    }
}

// Also replaces the data pointer of an empty text, which may be NULL.
static pn_status validate_text(span *text, pn_error *error) {
    if (!text->length)
        text->data = "";
    if (text->length > MAX_TEXT_BYTES)
        return FAIL(error, PN_BAD_INPUT, "the text has %zu bytes, over the limit of %d; pass it in parts",
                    text->length, MAX_TEXT_BYTES);
    const size_t valid_length = utf8_get_valid_length(*text);
    if (valid_length < text->length)
        return FAIL(error, PN_BAD_INPUT,
                    "the text is not UTF-8 at byte offset %zu (0x%02X); convert it with iconv", valid_length,
                    (uint8_t)text->data[valid_length]);
    return PN_OK;
}

static pn_status run_encoder(encoder *state, const buffer *template, int32_t **tokens, size_t *count,
                             pn_error *error) {
    *tokens = nullptr;
    *count = 0;
    TRY(validate_text(&state->texts[0], error));
    TRY(validate_text(&state->texts[1], error));
    const size_t length = state->texts[0].length + state->texts[1].length;
    if (length >= MIN_CACHED_TEXT) {
        while (state->cache_mask < min_size(length / 8, MAX_CACHE_SLOTS - 1))
            state->cache_mask = 2 * state->cache_mask + 1;
        state->cache = calloc(state->cache_mask + 1, sizeof *state->cache);
        if (!state->cache)
            return OUT_OF_MEMORY(error);
    }
    apply_template(state, template);
    free(state->cache);
    void *output = nullptr;
    const pn_status status = workspace_finish(&state->work, &output, count, error);
    *tokens = output;
    *count /= sizeof **tokens;
    return status;
}

pn_status pn_encode(const pn_tokenizer *tokenizer, const char *text, size_t length, bool add_special,
                    int32_t **tokens, size_t *count, pn_error *error) {
    encoder state = {.tokenizer = tokenizer, .texts = {{text, length}}};
    const buffer text_only = {.data = (int32_t[]){TEMPLATE_TEXT}, .length = sizeof(int32_t)};
    return run_encoder(&state, add_special ? &tokenizer->templates.single : &text_only, tokens, count, error);
}

pn_status pn_encode_prompt(const pn_tokenizer *tokenizer, const char *text, size_t length, int32_t **tokens,
                           size_t *count, pn_error *error) {
    encoder state = {.tokenizer = tokenizer, .texts = {{text, length}}, .deduplicates_bos = true};
    return run_encoder(&state, &tokenizer->templates.single, tokens, count, error);
}

pn_status pn_encode_pair(const pn_tokenizer *tokenizer, const char *text, size_t length, const char *pair,
                         size_t pair_length, int32_t **tokens, size_t *count, size_t *second_type_start,
                         pn_error *error) {
    encoder state = {.tokenizer = tokenizer,
                     .texts = {{text, length}, {pair, pair_length}},
                     .second_type_start = SIZE_MAX};
    const pn_status status = run_encoder(&state, &tokenizer->templates.pair, tokens, count, error);
    *second_type_start = min_size(state.second_type_start, *count);
    return status;
}

pn_status pn_normalize_text(const pn_tokenizer *tokenizer, const char *text, size_t length, char **normalized,
                            size_t *normalized_length, pn_error *error) {
    *normalized = nullptr;
    span input = {text, length};
    TRY(validate_text(&input, error));
    workspace work = {};
    buffer_append(&work.output, normalizer_apply(&tokenizer->normalizers, input, &work));
    void *output = nullptr;
    const pn_status status = workspace_finish(&work, &output, normalized_length, error);
    *normalized = output;
    return status;
}
