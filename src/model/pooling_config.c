// Reads the settings that SentenceTransformer.encode applies. scripts/check_embedding_settings.py checks the
// tables against the installed sentence-transformers.
#include "model/pooling_config.h"

#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"

typedef enum { REJECTED, APPLIED, NO_EFFECT } setting_class;

// A table's last entry has no key, and classifies all other keys.
typedef struct setting {
    const char *key;
    setting_class class;
    const char *neutral_json;      // the one value besides null that a REJECTED key may have
    const struct setting *members; // the table of an object's keys
} setting;

// clang-format off
static const setting MODEL_SETTINGS[] = { // config_sentence_transformers.json
    {"model_type", .neutral_json = "\"SentenceTransformer\""},
    {"prompts", APPLIED}, {"default_prompt_name", APPLIED}, {"truncate_dim", APPLIED},
    {"similarity_fn_name", NO_EFFECT}, {"requirements", NO_EFFECT}, {"__version__", NO_EFFECT},
    {nullptr, NO_EFFECT}};
static const setting LOADER_SETTINGS[] = {
    {"trust_remote_code", NO_EFFECT}, {"attn_implementation", NO_EFFECT}, {"add_pooling_layer", NO_EFFECT},
    {"dtype", NO_EFFECT}, {"torch_dtype", NO_EFFECT}, {}};
static const setting PROCESSOR_SETTINGS[] = {
    {"model_max_length", APPLIED}, {"truncation_side", APPLIED}, {"padding_side", .neutral_json = "\"right\""},
    {"trust_remote_code", NO_EFFECT}, {"use_fast", NO_EFFECT}, {}};
static const setting TEXT_SETTINGS[] = {
    {"max_length", APPLIED}, {"add_special_tokens", .neutral_json = "true"},
    {"padding_side", .neutral_json = "\"right\""}, {"padding", NO_EFFECT}, {"pad_to_multiple_of", NO_EFFECT},
    {"truncation", APPLIED}, {"return_tensors", NO_EFFECT}, {"logits_to_keep", NO_EFFECT}, {}};
static const setting PROCESSING_SETTINGS[] = {
    {"text", APPLIED, .members = TEXT_SETTINGS}, {"common", APPLIED, .members = TEXT_SETTINGS},
    {"audio", NO_EFFECT}, {"image", NO_EFFECT}, {"video", NO_EFFECT}, {"chat_template", NO_EFFECT},
    {nullptr, NO_EFFECT}};
static const setting TRANSFORMER_SETTINGS[] = { // sentence_bert_config.json
    {"max_seq_length", APPLIED}, {"do_lower_case", APPLIED},
    {"processing_kwargs", APPLIED, .members = PROCESSING_SETTINGS},
    {"processor_kwargs", APPLIED, .members = PROCESSOR_SETTINGS},
    {"tokenizer_args", APPLIED, .members = PROCESSOR_SETTINGS},
    {"model_kwargs", .members = LOADER_SETTINGS}, {"model_args", .members = LOADER_SETTINGS},
    {"config_kwargs", .members = LOADER_SETTINGS}, {"config_args", .members = LOADER_SETTINGS},
    {"transformer_task", .neutral_json = "\"feature-extraction\""},
    {"module_output_name", .neutral_json = "\"token_embeddings\""},
    {"modality_config",
     .neutral_json = "{\"text\":{\"method\":\"forward\",\"method_output_name\":\"last_hidden_state\"}}"},
    {"tokenizer_name_or_path", REJECTED}, {"backend", NO_EFFECT}, {"cache_dir", NO_EFFECT},
    {"unpad_inputs", NO_EFFECT}, {"query_length", NO_EFFECT}, {"document_length", NO_EFFECT},
    {"query_expansion", NO_EFFECT}, {}};
static const setting POOLING_SETTINGS[] = { // starts with the legacy flags, in the order of pooling_mode
    {"pooling_mode_mean_tokens", APPLIED}, {"pooling_mode_cls_token", APPLIED},
    {"pooling_mode_lasttoken", APPLIED}, {"pooling_mode_max_tokens", APPLIED},
    {"pooling_mode_mean_sqrt_len_tokens", APPLIED}, {"pooling_mode_weightedmean_tokens", APPLIED},
    {"pooling_mode", APPLIED}, {"include_prompt", APPLIED},
    {"embedding_dimension", NO_EFFECT}, {"word_embedding_dimension", NO_EFFECT}, {}};
static const setting NORMALIZE_SETTINGS[] = {
    {"module_input_name", .neutral_json = "\"sentence_embedding\""},
    {"module_output_name", .neutral_json = "\"sentence_embedding\""}, {nullptr, NO_EFFECT}};
// clang-format on

static const char *const POOLING_MODES[] = {"mean",        "cls", "lasttoken", "max", "mean_sqrt_len_tokens",
                                            "weightedmean"};

typedef struct {
    const char *directory;
    pooling_config config;
    bool is_tokenizer_lowercase;
    char path[PATH_SIZE]; // of the current file
    cJSON *root;          // its contents; nullptr if it is missing
    json_reader reader;   // its status covers all files
} settings_reader;

static void check_settings(json_reader *reader, const cJSON *object, const setting *table) {
    if (!cJSON_IsObject(object))
        return;
    const cJSON *value;
    cJSON_ArrayForEach (value, object) {
        const setting *entry = table;
        while (entry->key && strcmp(entry->key, value->string) != 0)
            entry++;
        if (entry->members) {
            check_settings(reader, value, entry->members);
        } else if (entry->class == REJECTED && !cJSON_IsNull(value)) {
            cJSON *neutral = cJSON_Parse(entry->neutral_json);
            char *text = cJSON_PrintUnformatted(value);
            if (!cJSON_Compare(value, neutral, true))
                json_fail(reader, PN_UNSUPPORTED, "%.80s = %.200s is not supported for embeddings",
                          value->string, text ? text : "");
            cJSON_free(text);
            cJSON_Delete(neutral);
        }
    }
}

// Makes `name` the current file. A missing file reads as an empty object, and returns false.
static bool open_settings(settings_reader *files, const char *name, const setting *table) {
    json_reader *reader = &files->reader;
    cJSON_Delete(files->root);
    files->root = nullptr;
    if (reader->status == PN_OK && file_exists(files->directory, name)) {
        reader->status = path_join(files->path, files->directory, name, reader->error);
        if (reader->status == PN_OK)
            reader->status = json_load(files->path, &files->root, reader->error);
    }
    reader->object = files->root;
    if (table)
        check_settings(reader, files->root, table);
    return files->root;
}

static void read_tokenizer_settings(settings_reader *files, bool is_bert) {
    json_reader *reader = &files->reader;
    open_settings(files, "tokenizer_config.json", nullptr);
    files->config.truncation = truncation_read(files->directory, files->root);
    // Other classes ignore do_lower_case.
    const char *class = json_read_string(reader, "tokenizer_class", is_bert ? "BertTokenizer" : "");
    files->is_tokenizer_lowercase =
        strstr(class, "BertTokenizer") && json_read_bool(reader, "do_lower_case", true);
}

static void read_model_settings(settings_reader *files) {
    json_reader *reader = &files->reader;
    open_settings(files, "config_sentence_transformers.json", MODEL_SETTINGS);
    files->config.truncate_dim = json_read_count(reader, "truncate_dim", 0);
    const char *name = json_read_string(reader, "default_prompt_name", nullptr);
    if (!name)
        return;
    reader->object = json_get(files->root, "prompts");
    if (!cJSON_GetObjectItemCaseSensitive(reader->object, name) && strcmp(name, "query") != 0 &&
        strcmp(name, "document") != 0)
        json_fail(reader, PN_BAD_FILE, "default_prompt_name \"%.80s\" is missing from prompts", name);
    constexpr int capacity = sizeof files->config.prompt;
    if (snprintf(files->config.prompt, capacity, "%s", json_read_string(reader, name, "")) >= capacity)
        json_fail(reader, PN_UNSUPPORTED, "prompts.%.80s is longer than %d bytes", name, capacity - 1);
}

static void read_transformer_settings(settings_reader *files) {
    static const char *const config_names[] = {"bert",   "roberta",     "distilbert", "camembert",
                                               "albert", "xlm-roberta", "xlnet"};
    json_reader *reader = &files->reader;
    pooling_config *config = &files->config;
    for (size_t i = 0; i < COUNT(config_names); i++) {
        char name[64];
        snprintf(name, sizeof name, "sentence_%s_config.json", config_names[i]);
        if (open_settings(files, name, TRANSFORMER_SETTINGS))
            break;
    }
    if (json_read_bool(reader, "do_lower_case", false) && !files->is_tokenizer_lowercase)
        json_fail(reader, PN_UNSUPPORTED,
                  "do_lower_case = true is not supported with a cased tokenizer; set it to false and "
                  "lowercase the text");
    config->truncation.max_token_count =
        json_read_count(reader, "max_seq_length", config->truncation.max_token_count);
    const cJSON *legacy_kwargs = json_get(files->root, "tokenizer_args");
    truncation_override(&config->truncation,
                        legacy_kwargs ? legacy_kwargs : json_get(files->root, "processor_kwargs"));
    const cJSON *processing_kwargs = json_get(files->root, "processing_kwargs");
    const cJSON *truncation = nullptr;
    for (int i = 0; i < 2; i++) {
        reader->object = json_get(processing_kwargs, i == 0 ? "text" : "common");
        config->truncation.max_token_count =
            json_read_count(reader, "max_length", config->truncation.max_token_count);
        truncation =
            json_get(reader->object, "truncation") ? json_get(reader->object, "truncation") : truncation;
    }
    const char *strategy = cJSON_GetStringValue(truncation);
    if (cJSON_IsFalse(truncation) || (strategy && strcmp(strategy, "do_not_truncate") == 0))
        config->truncation.max_token_count = 0;
}

// pooling_mode is a name or a list of names. Without it the legacy flags apply, and without those, the mean.
static void read_pooling_settings(settings_reader *files) {
    json_reader *reader = &files->reader;
    const cJSON *mode = json_get(files->root, "pooling_mode");
    const char *name = cJSON_GetStringValue(cJSON_GetArraySize(mode) == 1 ? mode->child : mode);
    int mode_count = 0;
    for (size_t i = 0; i < COUNT(POOLING_MODES); i++) {
        if (mode ? name && strcmp(name, POOLING_MODES[i]) == 0
                 : json_read_bool(reader, POOLING_SETTINGS[i].key, false)) {
            files->config.mode = (pooling_mode)i;
            mode_count++;
        }
    }
    if (mode_count > 1 || (mode && mode_count == 0))
        json_fail(reader, PN_UNSUPPORTED,
                  "pooling_mode must be exactly one of mean, cls, lasttoken, max, mean_sqrt_len_tokens and "
                  "weightedmean");
    files->config.excludes_prompt = !json_read_bool(reader, "include_prompt", true);
}

// The modules must be a Transformer, a Pooling and optionally a Normalize, in that order.
static void read_module(settings_reader *files, const cJSON *module, size_t index) {
    static const char *const expected_classes[] = {".Transformer", ".Pooling", ".Normalize"};
    json_reader *reader = &files->reader;
    reader->object = module;
    snprintf(files->path, PATH_SIZE, "%s/modules.json", files->directory);
    const char *type = json_read_string(reader, "type", "");
    const char *subdirectory = json_read_string(reader, "path", "");
    if (index >= COUNT(expected_classes) || strncmp(type, "sentence_transformers.", 22) != 0 ||
        strcmp(strrchr(type, '.'), expected_classes[index]) != 0)
        json_fail(
            reader, PN_UNSUPPORTED,
            "the module \"%.120s\" is not supported; expected Transformer, Pooling and optionally Normalize",
            type);
    if (index == 0 ? *subdirectory : !*subdirectory || *subdirectory == '.' || strchr(subdirectory, '/'))
        json_fail(reader, PN_UNSUPPORTED,
                  "the path \"%.80s\" is not supported; save the model again with sentence-transformers",
                  subdirectory);
    char name[PATH_SIZE];
    snprintf(name, sizeof name, "%s/config.json", subdirectory);
    if (index == 0)
        read_transformer_settings(files);
    else if (index > 1)
        open_settings(files, name, NORMALIZE_SETTINGS);
    else if (open_settings(files, name, POOLING_SETTINGS))
        read_pooling_settings(files);
    else
        json_fail(reader, PN_NOT_FOUND, "%.200s is missing; download the model again", name);
    files->config.normalize = index == 2;
}

static void read_modules(settings_reader *files) {
    json_reader *reader = &files->reader;
    mapped_file file;
    snprintf(files->path, PATH_SIZE, "%s/modules.json", files->directory);
    reader->status = file_map(files->path, &file, reader->error);
    if (reader->status != PN_OK)
        return;
    cJSON *modules =
        cJSON_ParseWithLength(file.data, min_size(file.size, 1 << 16)); // json_load takes only objects
    file_unmap(&file);
    if (!cJSON_IsArray(modules) || !modules->child)
        json_fail(reader, PN_BAD_FILE, "expected a JSON list of modules");
    size_t index = 0;
    for (const cJSON *module = modules ? modules->child : nullptr; module && reader->status == PN_OK;
         module = module->next)
        read_module(files, module, index++);
    if (index == 1)
        json_fail(reader, PN_UNSUPPORTED, "the model has no Pooling module, so it computes no embedding");
    cJSON_Delete(modules);
}

pooling_config pooling_config_read(const char *directory) {
    settings_reader files = {.directory = directory};
    files.reader = (json_reader){.path = files.path, .error = &files.config.pooling_error};
    const bool has_modules = file_exists(directory, "modules.json");
    open_settings(&files, "config.json", nullptr);
    const char *architecture =
        cJSON_GetStringValue(cJSON_GetArrayItem(json_get(files.root, "architectures"), 0));
    if (!has_modules && architecture && strstr(architecture, "ForSequenceClassification"))
        json_fail(&files.reader, PN_UNSUPPORTED,
                  "%.80s is a cross-encoder or a classifier, not an embedding model; use `classify`, or "
                  "choose one such as all-MiniLM-L6-v2",
                  architecture);
    read_tokenizer_settings(&files, strcmp(json_read_string(&files.reader, "model_type", ""), "bert") == 0);
    if (has_modules)
        read_model_settings(&files);
    else if (json_get(files.root, "chat_template") || file_exists(directory, "chat_template.jinja"))
        json_fail(&files.reader, PN_UNSUPPORTED, "chat_template is not supported for embeddings");
    if (has_modules && files.reader.status == PN_OK)
        read_modules(&files);
    cJSON_Delete(files.root);
    return files.config;
}
