#include <ctype.h>

#include "tokenizer/byte_level.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/unicode.h"

// An upper bound on the factor by which the Replace steps lengthen a token.
static double compute_max_growth(const decoder_chain *stages) {
    double product = 1;
    for (size_t i = 0; i < stages->count; i++)
        if (stages->steps[i].kind == DECODE_REPLACE)
            product *= (double)stages->steps[i].content.length + 1;
    return product;
}

static bool read_step(json_reader *reader, const char *type, void *target) {
    decoder_chain *stages = target;
    if (strcmp(type, "Fuse") == 0) {
        stages->is_fused = true;
        return true;
    }
    decoder_step *step = &stages->steps[stage_allocate_index(reader, &stages->count)];
    step->is_fused = stages->is_fused;
    if (strcmp(type, "ByteLevel") == 0) {
        step->kind = DECODE_BYTE_LEVEL;
        stages->is_fused = true;
    } else if (strcmp(type, "ByteFallback") == 0) {
        step->kind = DECODE_BYTE_FALLBACK;
    } else if (strcmp(type, "Replace") == 0) {
        step->kind = DECODE_REPLACE;
        step->search = pattern_read(reader, &stages->memory);
        step->content = stage_read_text(reader, &stages->memory.strings, "content", nullptr);
        if (compute_max_growth(stages) > MAX_GROWTH)
            json_fail(reader, PN_UNSUPPORTED, "the decoders could make a token over %d times as long",
                      MAX_GROWTH);
    } else if (strcmp(type, "Strip") == 0) {
        step->kind = DECODE_STRIP;
        step->content = stage_read_text(reader, &stages->memory.strings, "content", nullptr);
        step->strip_count = (size_t)json_read_count(reader, "start", 0);
        if (json_read_count(reader, "stop", 0))
            json_fail(reader, PN_UNSUPPORTED, "the decoder \"Strip\" is supported only with stop = 0");
    } else if (strcmp(type, "Metaspace") == 0) {
        step->kind = DECODE_METASPACE;
        step->content = stage_read_text(reader, &stages->memory.strings, "replacement", nullptr);
        step->strips_first_token = prepend_scheme_read(reader) != PREPEND_NEVER;
    } else if (strcmp(type, "WordPiece") == 0) {
        step->kind = DECODE_WORDPIECE;
        step->content = stage_read_text(reader, &stages->memory.strings, "prefix", "##");
        step->cleans_up_spaces = json_read_bool(reader, "cleanup", true);
    } else if (strcmp(type, "BPEDecoder") == 0) {
        step->kind = DECODE_BPE_SUFFIX;
        step->content = stage_read_text(reader, &stages->memory.strings, "suffix", "</w>");
    } else {
        return false;
    }
    if (step->is_fused && step->kind != DECODE_STRIP)
        json_fail(reader, PN_UNSUPPORTED, "the decoder \"%s\" is not supported after Fuse or ByteLevel",
                  type);
    return true;
}

void decoder_chain_read(decoder_chain *stages, json_reader *reader) {
    if (!json_get(reader->object, "decoder"))
        stages->steps[stages->count++].kind = DECODE_JOIN;
    stage_read_sequence(reader, "decoder", "decoders", read_step, stages);
}

struct pn_decoder {
    const pn_tokenizer *tokenizer;
    bool skip_special;
    bool is_streaming;
    size_t token_counts[MAX_STAGE_COUNT];    // the tokens that each step has received
    size_t stripped_counts[MAX_STAGE_COUNT]; // removed by Strip; SIZE_MAX once it has emitted text
    buffer bytes;                            // output of the last step that is not yet emitted
    workspace work;
};

static void run_step(pn_decoder *decoder, size_t index, span token);

// Passes the pending text of a step to the next step. `is_final` is true at the end of the input.
static void flush_pending_text(pn_decoder *decoder, size_t index, bool is_final) {
    const decoder_step *step = &decoder->tokenizer->decoders.steps[index];
    const span pending_text = buffer_get_span(&decoder->work.pending_text[index]);
    buffer_clear(&decoder->work.pending_text[index]);
    if (!pending_text.length)
        return;
    if (step->kind == DECODE_BPE_SUFFIX) {
        buffer *out = buffer_clear(&decoder->work.stage_outputs[index]);
        pattern_replace_literal(step->content, pending_text, span_from_string(is_final ? "" : " "), out);
        run_step(decoder, index + 1, buffer_get_span(out));
    } else if (utf8_get_valid_length(pending_text) == pending_text.length) {
        run_step(decoder, index + 1, pending_text);
    } else {
        for (size_t i = 0; i < pending_text.length; i++)
            run_step(decoder, index + 1, span_from_string(REPLACEMENT_CHARACTER));
    }
}

// Buffers a <0xNN> token until its run ends or, when streaming, until it completes a character.
static bool buffer_byte_token(pn_decoder *decoder, size_t index, span token) {
    if (token.length != 6 || !span_starts_with(token, span_from_string("<0x")) || token.data[5] != '>' ||
        !isxdigit((uint8_t)token.data[3]) || !isxdigit((uint8_t)token.data[4]))
        return false;
    buffer *pending_text = &decoder->work.pending_text[index];
    buffer_append(pending_text, (span){&(char){(char)strtol(token.data + 3, nullptr, 16)}, 1});
    if (decoder->is_streaming && utf8_get_valid_length(buffer_get_span(pending_text)) == pending_text->length)
        flush_pending_text(decoder, index, false);
    return true;
}

// A suffix decodes to a space only if another token follows, so the token is buffered from the suffix on.
static span buffer_word_suffix(span suffix, span token, buffer *pending_text) {
    match is_found = {};
    if (!pattern_find_next(&(pattern){.literal = suffix}, token, &is_found, nullptr))
        return token;
    buffer_append(pending_text, span_slice_from(token, is_found.start));
    return span_slice(token, 0, is_found.start);
}

static span strip_leading_content(const decoder_step *step, span token, size_t *stripped_counts) {
    if (!step->is_fused)
        *stripped_counts = 0;
    for (; *stripped_counts < step->strip_count && step->content.length &&
           span_starts_with(token, step->content);
         ++*stripped_counts)
        token = span_slice_from(token, step->content.length);
    if (token.length)
        *stripped_counts = SIZE_MAX;
    return token;
}

// WordPiece applies all of these to each token. clean_up_tokenization_spaces applies all but the last.
static const char *const SPACE_CLEANUPS[][2] = {
    {" .", "."},   {" ?", "?"},   {" !", "!"},     {" ,", ","},     {" ' ", "'"},         {" n't", "n't"},
    {" 'm", "'m"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}, {" do not", " don't"}};

// The length of the prefix whose clean-up later text cannot affect. A match that extends past the end of
// `text` starts with a space, and so far contains only characters that are not last in a pattern.
static size_t get_stable_length(span text) {
    size_t stable_length = text.length;
    for (size_t i = text.length; i > 0 && text.data[i - 1] && strchr(" 'nvr", text.data[i - 1]); i--)
        if (text.data[i - 1] == ' ')
            stable_length = i - 1;
    return stable_length;
}

static void run_step(pn_decoder *decoder, size_t index, span token) {
    const decoder_chain *stages = &decoder->tokenizer->decoders;
    if (index == stages->count) {
        buffer_append(&decoder->bytes, token);
        return;
    }
    const decoder_step *step = &stages->steps[index];
    workspace *work = &decoder->work;
    const bool is_first = decoder->token_counts[index]++ == 0;
    if (step->kind == DECODE_BYTE_FALLBACK && buffer_byte_token(decoder, index, token))
        return;
    flush_pending_text(decoder, index, false);
    buffer *out = buffer_clear(&work->stage_outputs[index]);
    switch (step->kind) {
    case DECODE_BYTE_LEVEL:
        byte_level_decode(token, out);
        break;
    case DECODE_BYTE_FALLBACK:
        buffer_append(out, token);
        break;
    case DECODE_REPLACE:
        pattern_replace(&step->search, token, step->content, out, work);
        break;
    case DECODE_STRIP:
        buffer_append(out, strip_leading_content(step, token, &decoder->stripped_counts[index]));
        break;
    case DECODE_METASPACE:
        pattern_replace_literal(step->content, token,
                                span_from_string(is_first && step->strips_first_token ? "" : " "), out);
        break;
    case DECODE_WORDPIECE:
        if (!is_first && span_starts_with(token, step->content))
            token = span_slice_from(token, step->content.length);
        else if (!is_first)
            buffer_append(out, span_from_string(" "));
        buffer_append(out, token);
        if (step->cleans_up_spaces)
            pattern_replace_literals(SPACE_CLEANUPS, COUNT(SPACE_CLEANUPS), out, &work->scratch[0]);
        break;
    case DECODE_BPE_SUFFIX:
        buffer_append(out, buffer_word_suffix(step->content, token, &work->pending_text[index]));
        break;
    case DECODE_JOIN:
        buffer_append(out, span_from_string(is_first ? "" : " "));
        buffer_append(out, token);
        break;
    }
    run_step(decoder, index + 1, buffer_get_span(out));
}

static void decode_token(pn_decoder *decoder, int32_t id) {
    const vocabulary *tokens = &decoder->tokenizer->model.tokens;
    const token_entry *entry = vocabulary_get_entry(tokens, id);
    if (entry && !(entry->is_special && decoder->skip_special))
        run_step(decoder, 0, vocabulary_get_text(tokens, entry));
}

// Moves the complete characters to the output or, if `is_final`, all pending text.
static void flush_output(pn_decoder *decoder, bool is_final) {
    for (size_t i = 0; is_final && i < decoder->tokenizer->decoders.count; i++) {
        flush_pending_text(decoder, i, true);
        decoder->token_counts[i] = decoder->stripped_counts[i] = 0;
    }
    buffer *bytes = &decoder->bytes;
    const bool cleans_up_spaces = decoder->tokenizer->decoders.cleans_up_spaces;
    span text = buffer_get_span(bytes);
    if (cleans_up_spaces && !is_final)
        text.length = get_stable_length(text);
    const size_t consumed_length = utf8_repair(text, is_final, buffer_clear(&decoder->work.output));
    if (cleans_up_spaces)
        pattern_replace_literals(SPACE_CLEANUPS, COUNT(SPACE_CLEANUPS) - 1, &decoder->work.output,
                                 &decoder->work.scratch[0]);
    bytes->length -= consumed_length;
    if (bytes->length)
        memmove(bytes->data, (char *)bytes->data + consumed_length, bytes->length);
    decoder->work.output.has_failed |= bytes->has_failed;
}

pn_status pn_decode(const pn_tokenizer *tokenizer, const int32_t *tokens, size_t count, bool skip_special,
                    char **text, size_t *length, pn_error *error) {
    pn_decoder decoder = {.tokenizer = tokenizer, .skip_special = skip_special};
    for (size_t i = 0; i < count; i++)
        decode_token(&decoder, tokens[i]);
    flush_output(&decoder, true);
    free(decoder.bytes.data);
    void *output = nullptr;
    const pn_status status = workspace_finish(&decoder.work, &output, length, error);
    *text = output;
    return status;
}

pn_status pn_decoder_open(const pn_tokenizer *tokenizer, bool skip_special, pn_decoder **decoder,
                          pn_error *error) {
    *decoder = malloc(sizeof **decoder);
    if (!*decoder)
        return OUT_OF_MEMORY(error);
    **decoder = (pn_decoder){.tokenizer = tokenizer, .skip_special = skip_special, .is_streaming = true};
    return PN_OK;
}

pn_status pn_decoder_push(pn_decoder *decoder, int32_t token, const char **text, size_t *length,
                          pn_error *error) {
    decode_token(decoder, token);
    flush_output(decoder, token == -1);
    buffer *output = &decoder->work.output;
    buffer_append(output, (span){"", 1});
    const pn_status status = workspace_get_status(&decoder->work, error);
    *text = status == PN_OK ? output->data : "";
    if (length)
        *length = status == PN_OK ? output->length - 1 : 0;
    return status;
}

void pn_decoder_close(pn_decoder *decoder) {
    if (!decoder)
        return;
    free(decoder->bytes.data);
    workspace_free(&decoder->work);
    free(decoder);
}
