#include "tokenizer/subword_model.h"

// Old files omit the type.
static const char *get_model_type(const cJSON *model) {
    const char *type = cJSON_GetStringValue(json_get(model, "type"));
    if (type)
        return type;
    if (cJSON_IsArray(json_get(model, "vocab")))
        return "Unigram";
    if (json_get(model, "merges"))
        return "BPE";
    return json_get(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

static void read_model(subword_model *model, json_reader *reader, const cJSON *data) {
    static const char *const types[] = {"BPE", "WordPiece", "Unigram"};
    static subword_model_reader *const readers[] = {bpe_read, wordpiece_read, unigram_read};
    const char *type = get_model_type(data), *class_type = get_model_type(reader->object);
    size_t type_index = 0;
    while (type_index < COUNT(types) && strcmp(type, types[type_index]) != 0)
        type_index++;
    if (type_index == COUNT(types)) {
        json_fail(reader, PN_UNSUPPORTED, "the model \"%s\" is not supported; BPE, WordPiece and Unigram are",
                  type);
        return;
    }
    if (strcmp(type, class_type) != 0)
        json_fail(reader, PN_UNSUPPORTED,
                  "the model is %s, but the tokenizer class needs %s; set tokenizer_class in "
                  "tokenizer_config.json, to \"TokenizersBackend\" to use tokenizer.json unchanged",
                  type, class_type);
    vocabulary_read(&model->tokens, reader, json_get(data, "vocab"));
    const span unknown_token = stage_read_text(reader, &model->memory, "unk_token", "");
    if (reader->status != PN_OK)
        return;
    vocabulary_set_fallbacks(&model->tokens, unknown_token, json_read_bool(reader, "byte_fallback", false));
    readers[type_index](model, reader, data);
    if (model->index.has_failed)
        json_fail(reader, PN_NO_MEMORY, "out of memory");
}

void subword_model_read(subword_model *model, json_reader *reader, const cJSON *data) {
    const cJSON *root = reader->object;
    reader->object = json_get(root, "model");
    if (cJSON_IsObject(data))
        read_model(model, reader, data);
    else
        json_fail(reader, PN_BAD_FILE, "model is missing; this is not a tokenizer file");
    reader->object = root;
}

void subword_model_free(subword_model *model) {
    vocabulary_free(&model->tokens);
    free(model->index.slots);
    arena_free(&model->memory);
}
