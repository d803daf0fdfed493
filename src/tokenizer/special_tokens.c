// Collects the added and special tokens of all files, in the order of transformers' TokenizersBackend.
#include <stdio.h>

#include "tokenizer/tokenizer.h"

const char *const ROLE_NAMES[ROLE_COUNT] = {"bos", "eos", "unk", "sep", "pad", "cls", "mask"};

enum { MAX_EXTRA_ID_COUNT = 1 << 16 };

typedef struct {
    added_tokens *added;
    tokenizer_files *files;
    buffer special;     // of added_token: one for each role, then other named tokens, then extra tokens
    size_t named_count; // of `special`
    bool is_implicit[ROLE_COUNT]; // set by the class or by an object in the config
    buffer declared;              // of declared_token
} token_collector;

typedef struct {
    added_token token; // its id only orders it
    size_t index;      // among tokens with the same id, the last wins
} declared_token;

static void append_special(token_collector *collector, added_token token) {
    token.is_special = true;
    buffer_append(&collector->special, (span){(const char *)&token, sizeof token});
}

static void read_special(token_collector *collector, json_reader *reader, const cJSON *value) {
    append_special(collector, added_tokens_read_token(collector->added, reader, value, true));
}

static void read_special_list(token_collector *collector, json_reader *reader, const char *key,
                              int json_type) {
    const cJSON *list = json_get(reader->object, key), *item;
    if (list && list->type & json_type)
        cJSON_ArrayForEach (item, list)
            read_special(collector, reader, item);
}

// Named tokens without a role, such as image_token. A string in the config overrides the special tokens map,
// which overrides an object in the config.
static void collect_custom_tokens(token_collector *collector, json_reader *reader) {
    const tokenizer_files *files = collector->files;
    const cJSON *item;
    cJSON_ArrayForEach (item, reader->object) {
        const char *key = item->string, *suffix = strrchr(key, '_');
        bool is_custom =
            suffix && strcmp(suffix, "_token") == 0 && (cJSON_IsString(item) || json_get(item, "content"));
        for (size_t role = 0; is_custom && role < ROLE_COUNT; role++)
            is_custom = !span_equals((span){key, (size_t)(suffix - key)}, span_from_string(ROLE_NAMES[role]));
        if (!is_custom)
            continue;
        const bool uses_config = cJSON_IsString(json_get(files->config.object, key)) ||
                                 !cJSON_HasObjectItem(files->special_map.object, key);
        if (uses_config == (reader == &files->config))
            read_special(collector, reader, item);
    }
    read_special_list(collector, reader, "extra_special_tokens", cJSON_Object);
    read_special_list(collector, reader, "model_specific_special_tokens", cJSON_Object);
}

static void collect_named_tokens(token_collector *collector, const tokenizer_class *class) {
    tokenizer_files *files = collector->files;
    for (size_t role = 0; role < ROLE_COUNT; role++) {
        char key[sizeof "mask_token"];
        snprintf(key, sizeof key, "%s_token", ROLE_NAMES[role]);
        json_reader *reader =
            cJSON_HasObjectItem(files->special_map.object, key) ? &files->special_map : &files->config;
        const char *content = class->default_tokens[role];
        if (!content) // the padding options of tokenizer.json can name a pad_token
            content = cJSON_GetStringValue(json_get(json_get(files->document.object, "padding"), key));
        if (!content || cJSON_HasObjectItem(reader->object, key)) // null disables the default
            content = "";
        const cJSON *value = json_get(reader->object, key);
        collector->is_implicit[role] = reader == &files->config && !cJSON_IsString(value);
        if (value)
            read_special(collector, reader, value);
        else
            append_special(collector, (added_token){.content = span_from_string(content)});
    }
    collect_custom_tokens(collector, &files->special_map);
    collect_custom_tokens(collector, &files->config);
    collector->named_count = collector->special.length / sizeof(added_token);
}

static bool is_named(const token_collector *collector, span content) {
    const added_token *tokens = collector->special.data;
    for (size_t i = 0; i < collector->named_count; i++)
        if (span_equals(tokens[i].content, content))
            return true;
    return false;
}

// Whether a token of added_tokens.json is special, and so is matched before normalization.
static bool is_explicitly_special(const token_collector *collector, span content) {
    const added_token *tokens = collector->special.data;
    for (size_t i = 0; i < collector->special.length / sizeof *tokens; i++)
        if (span_equals(tokens[i].content, content) &&
            (i < ROLE_COUNT ? !collector->is_implicit[i] : i >= collector->named_count))
            return true;
    return false;
}

// additional_special_tokens is the former name of extra_special_tokens. Returns false if no list is set.
static bool collect_extra_tokens(token_collector *collector) {
    json_reader *config = &collector->files->config, *map = &collector->files->special_map;
    const char *key = "extra_special_tokens";
    const cJSON *config_list = json_get(config->object, key), *map_list = json_get(map->object, key);
    if (cJSON_IsObject(map_list)) // named tokens, which replace the config's list
        return false;
    const char *config_key =
        cJSON_IsArray(config_list) && config_list->child ? key : "additional_special_tokens";
    read_special_list(collector, config, config_key, cJSON_Array);
    read_special_list(collector, map, key, cJSON_Array);
    return json_get(config->object, config_key) || cJSON_IsArray(config_list) || map_list;
}

static void collect_extra_ids(token_collector *collector) {
    const int count = json_read_count(&collector->files->config, "extra_ids", 100);
    if (count > MAX_EXTRA_ID_COUNT)
        json_fail(&collector->files->config, PN_UNSUPPORTED, "extra_ids is over the limit of %d",
                  MAX_EXTRA_ID_COUNT);
    for (int i = 0; i < count && collector->files->config.status == PN_OK; i++) {
        char content[32];
        snprintf(content, sizeof content, "<extra_id_%d>", i);
        read_special(collector, &collector->files->config,
                     &(cJSON){.type = cJSON_String, .valuestring = content});
    }
}

static void declare_token(token_collector *collector, json_reader *reader, added_token token) {
    if (token.id < 0)
        json_fail(reader, PN_BAD_FILE, "the added token \"%s\" has no id", token.content.data);
    token.is_special |= is_named(collector, token.content);
    const declared_token entry = {token, collector->declared.length / sizeof entry};
    buffer_append(&collector->declared, (span){(const char *)&entry, sizeof entry});
}

// added_tokens.json is {"content": id}, added_tokens_decoder is {"id": token}, and tokenizer.json has a list.
static void collect_declared_tokens(token_collector *collector) {
    tokenizer_files *files = collector->files;
    const cJSON *by_id = json_get(files->config.object, "added_tokens_decoder"), *item;
    cJSON_ArrayForEach (item, files->added_ids.object) {
        const bool is_special = is_explicitly_special(collector, span_from_string(item->string));
        const cJSON content = {.type = cJSON_String, .valuestring = item->string};
        added_token token =
            added_tokens_read_token(collector->added, &files->added_ids, &content, is_special);
        token.id = json_is_count(item, INT32_MAX) ? item->valueint : -1;
        declare_token(collector, &files->added_ids, token);
    }
    json_reader *reader = by_id ? &files->config : &files->document;
    cJSON_ArrayForEach (item, (by_id ? by_id : json_get(reader->object, "added_tokens"))) {
        added_token token = added_tokens_read_token(collector->added, reader, item, false);
        const size_t digit_count = by_id && item->string ? strspn(item->string, "0123456789") : 0;
        if (digit_count > 0 && digit_count < 10 && !item->string[digit_count])
            token.id = (int32_t)strtol(item->string, nullptr, 10);
        declare_token(collector, reader, token);
    }
}

static int compare_declared_tokens(const void *left, const void *right) {
    const declared_token *a = left, *b = right;
    return a->token.id != b->token.id ? (a->token.id > b->token.id) - (a->token.id < b->token.id)
                                      : (a->index > b->index) - (a->index < b->index);
}

static void register_tokens(token_collector *collector, pn_tokenizer *tokenizer,
                            const tokenizer_class *class) {
    json_reader *document = &collector->files->document;
    const vocabulary *tokens = &tokenizer->model.tokens;
    added_tokens *added = collector->added;
    const cJSON *item;
    cJSON_ArrayForEach (item, (class->pipeline ? nullptr : json_get(document->object, "added_tokens")))
        added_tokens_insert(added, tokens, added_tokens_read_token(added, document, item, false));

    declared_token *declared = collector->declared.data;
    const size_t declared_count = collector->declared.length / sizeof *declared;
    if (declared_count)
        qsort(declared, declared_count, sizeof *declared, compare_declared_tokens);
    for (size_t i = 0; i < declared_count; i++)
        if (i + 1 == declared_count || declared[i + 1].token.id != declared[i].token.id)
            added_tokens_insert(added, tokens, declared[i].token);

    const added_token *special = collector->special.data;
    const size_t first_new_index = added->list.length / sizeof *special;
    for (size_t i = 0; i < collector->special.length / sizeof *special; i++) {
        const span content = special[i].content;
        const added_token *token = added_tokens_find(added, content);
        if (class->resets_special_tokens)
            added_tokens_insert(added, tokens, (added_token){.content = content, .is_special = true});
        else if (!token || token >= (const added_token *)added->list.data + first_new_index)
            added_tokens_insert(added, tokens, special[i]);
        token = added_tokens_find(added, content);
        if (i < ROLE_COUNT)
            tokenizer->role_ids[i] = token ? token->id : -1;
    }
}

// A tokenizer.json without a class leaves roles unset. They default to added tokens with conventional names.
static void infer_missing_roles(pn_tokenizer *tokenizer) {
    static const char *const names[ROLE_COUNT][3] = {
        {"<s>", "<|endoftext|>"}, {"</s>", "<|endoftext|>"}, {"<unk>", "[UNK]", "<|endoftext|>"},
        {"[SEP]", "</s>"},        {"<pad>", "[PAD]"},        {"[CLS]", "<s>"},
        {"<mask>", "[MASK]"}};
    int32_t *ids = tokenizer->role_ids;
    if (ids[ROLE_UNK] < 0)
        ids[ROLE_UNK] = tokenizer->model.tokens.unknown_id;
    for (size_t role = 0; role < ROLE_COUNT; role++)
        for (size_t i = 0; ids[role] < 0 && i < COUNT(*names) && names[role][i]; i++) {
            const added_token *token = added_tokens_find(&tokenizer->added, span_from_string(names[role][i]));
            ids[role] = token ? token->id : -1;
        }
}

pn_status special_tokens_read(pn_tokenizer *tokenizer, tokenizer_files *files, const tokenizer_class *class) {
    token_collector collector = {.added = &tokenizer->added, .files = files};
    collect_named_tokens(&collector, class);
    const bool has_extra_tokens = collect_extra_tokens(&collector);
    collect_declared_tokens(&collector);
    if (!has_extra_tokens)
        read_special_list(&collector, &files->special_map, "additional_special_tokens", cJSON_Array);
    if (!has_extra_tokens && class->has_extra_ids)
        collect_extra_ids(&collector);
    register_tokens(&collector, tokenizer, class);
    if (!class->pipeline)
        infer_missing_roles(tokenizer);
    free(collector.special.data);
    free(collector.declared.data);
    // Each failure overwrites files->error, so only its status is consistent with the message.
    if (files->config.status || files->special_map.status || files->added_ids.status ||
        files->document.status)
        return files->error->status;
    return collector.special.has_failed || collector.declared.has_failed ? OUT_OF_MEMORY(files->error)
                                                                         : PN_OK;
}
