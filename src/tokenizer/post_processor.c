#include "tokenizer/post_processor.h"

#include "tokenizer/vocabulary.h"

void post_processor_set_template(post_processor *templates, template_kind kind, int32_t start_id,
                                 int32_t end_id) {
    const int32_t items[] = {start_id,
                             TEMPLATE_TEXT,
                             end_id,
                             kind == TEMPLATE_ROBERTA ? end_id : -1,
                             kind == TEMPLATE_BOS_EOS || kind == TEMPLATE_BERT ? TEMPLATE_SECOND_TYPE : -1,
                             kind == TEMPLATE_BOS_EOS ? start_id : -1,
                             TEMPLATE_PAIR_TEXT,
                             end_id};
    buffer_append(buffer_clear(&templates->single), (span){(const char *)items, 3 * sizeof *items});
    buffer_append(buffer_clear(&templates->pair), (span){(const char *)items, sizeof items});
}

static int32_t read_token_id(json_reader *reader, const cJSON *id) {
    if (id && json_is_count(id, MAX_TOKEN_ID))
        return id->valueint;
    json_fail(reader, PN_BAD_FILE, "post_processor has a special token without an id");
    return -1;
}

static void read_template(json_reader *reader, const char *key, int expected_text_count, buffer *items) {
    const cJSON *special_tokens = json_get(reader->object, "special_tokens"), *item, *id;
    int text_count = 0;
    buffer_clear(items);
    cJSON_ArrayForEach (item, json_get(reader->object, key)) {
        const char *name = cJSON_GetStringValue(json_get(item->child, "id"));
        const cJSON *ids = json_get(json_get(special_tokens, name ? name : ""), "ids");
        if (cJSON_GetNumberValue(json_get(item->child, "type_id")) == 1)
            buffer_append_id(items, TEMPLATE_SECOND_TYPE);
        if (json_get(item, "Sequence")) {
            buffer_append_id(items, name && *name == 'B' ? TEMPLATE_PAIR_TEXT : TEMPLATE_TEXT);
            text_count++;
            continue;
        }
        if (!cJSON_IsArray(ids))
            read_token_id(reader, nullptr);
        cJSON_ArrayForEach (id, ids)
            buffer_append_id(items, read_token_id(reader, id));
    }
    if (text_count != expected_text_count)
        json_fail(reader, PN_UNSUPPORTED, "TemplateProcessing's \"%s\" must use each text exactly once", key);
}

typedef struct {
    post_processor *templates;
    bool has_template;
} read_state;

static bool read_step(json_reader *reader, const char *type, void *target) {
    read_state *state = target;
    if (strcmp(type, "ByteLevel") == 0) // it only trims offsets
        return true;
    if (state->has_template)
        json_fail(reader, PN_UNSUPPORTED, "the post_processor \"%s\" is not supported after a template",
                  type);
    state->has_template = true;
    if (strcmp(type, "TemplateProcessing") == 0) {
        read_template(reader, "single", 1, &state->templates->single);
        if (json_get(reader->object, "pair"))
            read_template(reader, "pair", 2, &state->templates->pair);
    } else if (strcmp(type, "BertProcessing") == 0 || strcmp(type, "RobertaProcessing") == 0) {
        const int32_t cls_id = read_token_id(reader, cJSON_GetArrayItem(json_get(reader->object, "cls"), 1));
        const int32_t sep_id = read_token_id(reader, cJSON_GetArrayItem(json_get(reader->object, "sep"), 1));
        post_processor_set_template(state->templates, *type == 'B' ? TEMPLATE_BERT : TEMPLATE_ROBERTA, cls_id,
                                    sep_id);
    } else {
        return false;
    }
    return true;
}

void post_processor_read(post_processor *templates, json_reader *reader) {
    stage_read_sequence(reader, "post_processor", "processors", read_step,
                        &(read_state){.templates = templates});
}
