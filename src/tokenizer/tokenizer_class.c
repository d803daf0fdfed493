#include "tokenizer/tokenizer_class.h"

#include "tokenizer/pattern.h"

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are JSON text
#define BYTE_LEVEL_BPE(stages) "{" stages JSON("model": {"type": "BPE"}, "decoder": {"type": "ByteLevel"}) "}"
#define BYTE_LEVEL JSON("pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": $add_prefix_space},)
#define NFC JSON("normalizer": {"type": "NFC"},)
#define UNIGRAM(unk_id, prefix) JSON({"model": {"type": "Unigram", "unk_id": unk_id}, \
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, \
        {"type": "Metaspace", "replacement": "▁", "add_prefix_space": prefix}]}, \
    "decoder": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": prefix}})
#define BYTE_FALLBACK_BPE(strip_count, ...) JSON({__VA_ARGS__, "decoder": {"type": "Sequence", "decoders": [ \
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, \
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": strip_count}]}})
// NOLINTEND(bugprone-macro-parentheses)
#define END_OF_TEXT "<|endoftext|>"
#define ROBERTA_TOKENS {"<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"}

// In a pipeline, a model with "unk_token" uses the token of ROLE_UNK.
static const tokenizer_class CLASSES[] = {
    {"TokenizersBackend PreTrainedTokenizer BloomTokenizer", .model_types = "mistral olmo2"},
    {"GPT2Tokenizer", "gpt2 gpt_neo opt", BYTE_LEVEL_BPE(BYTE_LEVEL),
     .default_tokens = {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, [ROLE_PAD] = ""}},
    {"GPTNeoXTokenizer", "gpt_neox", BYTE_LEVEL_BPE(NFC BYTE_LEVEL),
     {END_OF_TEXT, END_OF_TEXT, END_OF_TEXT, [ROLE_PAD] = "<|padding|>"}, .replaces_template = true},
    {"RobertaTokenizer BartTokenizer", "roberta bart", BYTE_LEVEL_BPE(BYTE_LEVEL), ROBERTA_TOKENS,
     .replaces_template = true, TEMPLATE_ROBERTA, ROLE_CLS, ROLE_SEP},
    {"Qwen2Tokenizer", "qwen2 qwen3", BYTE_LEVEL_BPE(NFC JSON("pre_tokenizer": {"type": "Sequence", "pretokenizers": [
        {"type": "Split", "pattern": {"Regex": "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
        {"type": "ByteLevel", "add_prefix_space": $add_prefix_space, "use_regex": false}]},)),
     {[ROLE_EOS] = END_OF_TEXT, END_OF_TEXT, [ROLE_PAD] = END_OF_TEXT}, .resets_special_tokens = true},
    {"OpenAIGPTTokenizer", "openai-gpt", JSON({
        "normalizer": {"type": "BertNormalizer"}, "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "BPE", "unk_token": "", "end_of_word_suffix": "</w>"},
        "decoder": {"type": "BPEDecoder"}}),
     .default_tokens = {[ROLE_UNK] = "<unk>"}},
    {"BertTokenizer DistilBertTokenizer MobileBertTokenizer SqueezeBertTokenizer", "bert distilbert electra", JSON({
        "normalizer": {"type": "BertNormalizer", "lowercase": $do_lower_case, "strip_accents": $strip_accents,
                       "handle_chinese_chars": $tokenize_chinese_chars},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "unk_token": ""}, "decoder": {"type": "WordPiece"}}),
     {[ROLE_UNK] = "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"},
     .replaces_template = true, TEMPLATE_BERT, ROLE_CLS, ROLE_SEP},
    {"XLMRobertaTokenizer", "xlm-roberta", UNIGRAM(3, $add_prefix_space), ROBERTA_TOKENS, .adds_prefix_space = true,
     .keeps_charsmap = true, .replaces_template = true, TEMPLATE_ROBERTA, ROLE_BOS, ROLE_EOS},
    {"T5Tokenizer", "t5 mt5", UNIGRAM(2, true), {[ROLE_EOS] = "</s>", "<unk>", [ROLE_PAD] = "<pad>"},
     .keeps_charsmap = true, .has_extra_ids = true, .replaces_template = true, TEMPLATE_T5, ROLE_EOS, ROLE_EOS},
    {"LlamaTokenizer", "", BYTE_FALLBACK_BPE($prefix_space_count,
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": $prepend_scheme, "split": false},
        "model": {"type": "BPE", "fuse_unk": true, "byte_fallback": true}),
     {"<s>", "</s>", "<unk>"}, .adds_prefix_space = true},
    {"GemmaTokenizer", "gemma gemma2 gemma3 gemma3_text", BYTE_FALLBACK_BPE(0,
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "model": {"type": "BPE", "fuse_unk": true, "byte_fallback": true, "unk_token": ""}),
     .default_tokens = {"<bos>", "<eos>", "<unk>", [ROLE_PAD] = "<pad>", [ROLE_MASK] = "<mask>"}},
};

// docs/tokenizer.md classifies every key of tokenizer_config.json.
static const char *const REJECTED_KEYS[] = {
    "auto_map", "fast_tokenizer_files", "fix_mistral_regex", "gguf_file", "init_inputs", "merges",
    "post_processor", "tokenizer_object", "vocab"};
// clang-format on

static bool contains_word(const char *words, span word) {
    for (size_t length = 0; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (span_equals((span){words, length}, word))
            return true;
    }
    return false;
}

// Searches by class name and by model type, which never coincide.
static const tokenizer_class *find_class(const char *name) {
    span word = span_from_string(name);
    if (word.length > strlen("Fast") && strcmp(name + word.length - strlen("Fast"), "Fast") == 0)
        word.length -= strlen("Fast");
    for (size_t i = 0; i < COUNT(CLASSES); i++)
        if (contains_word(CLASSES[i].names, word) || contains_word(CLASSES[i].model_types, word))
            return &CLASSES[i];
    return nullptr;
}

// The first stage of that type in the tree under `value`, or NULL.
static const cJSON *find_stage(const cJSON *value, const char *type) {
    const char *value_type = cJSON_GetStringValue(json_get(value, "type"));
    const cJSON *stage = value_type && strcmp(value_type, type) == 0 ? value : nullptr;
    for (const cJSON *child = value ? value->child : nullptr; child && !stage; child = child->next)
        stage = find_stage(child, type);
    return stage;
}

// For legacy files that name no class, which AutoTokenizer cannot load.
static const char *infer_class_name(const cJSON *model) {
    const cJSON *token;
    if (!json_get(model, "merges"))
        return "BertTokenizer";
    cJSON_ArrayForEach (token, json_get(model, "vocab"))
        if (strlen(token->string) == strlen("a</w>") && strcmp(token->string + 1, "</w>") == 0)
            return "OpenAIGPTTokenizer";
    return "GPT2Tokenizer";
}

pn_status tokenizer_class_select(tokenizer_files *files, const tokenizer_class **selected) {
    for (size_t i = 0; i < COUNT(REJECTED_KEYS); i++) {
        const cJSON *value = json_get(files->config.object, REJECTED_KEYS[i]);
        if (value && (value->child || cJSON_IsTrue(value) || cJSON_IsString(value)))
            json_fail(&files->config, PN_UNSUPPORTED, "%s is not supported", REJECTED_KEYS[i]);
    }
    TRY(files->config.status);
    const char *model_type = json_read_string(&files->model_config, "model_type", "");
    TRY(files->model_config.status);
    json_reader *reader =
        json_get(files->config.object, "tokenizer_class") ? &files->config : &files->model_config;
    const char *name = json_read_string(reader, "tokenizer_class", "");
    const cJSON *document = files->document.object;
    const tokenizer_class *generic = &CLASSES[0], *registered = find_class(model_type),
                          *class = find_class(name);
    // transformers overrides tokenizer_class where published checkpoints declare a wrong one.
    if (!*name || registered == generic || strcmp(model_type, "qwen2") == 0)
        class = registered ? registered : generic;
    else if (class == find_class("LlamaTokenizer") &&
             (find_stage(json_get(document, "pre_tokenizer"), "ByteLevel") ||
              find_stage(json_get(document, "decoder"), "ByteLevel")))
        class = generic;
    if (!class)
        json_fail(reader, PN_UNSUPPORTED,
                  "tokenizer_class \"%.80s\" is not supported; set it to \"TokenizersBackend\" to use "
                  "tokenizer.json unchanged",
                  name);
    *selected = class == generic && files->is_legacy
                    ? find_class(infer_class_name(json_get(document, "model")))
                    : class;
    return reader->status;
}

static const char *format_bool(bool value) { return value ? "true" : "false"; }

pn_status tokenizer_class_build_pipeline(const tokenizer_class *class, tokenizer_files *files,
                                         json_reader *pipeline) {
    *pipeline = files->document;
    if (!class->pipeline)
        return PN_OK;
    json_reader *config = &files->config;
    const bool has_prefix = json_read_bool(config, "add_prefix_space", class->adds_prefix_space);
    const bool is_lowercase = json_read_bool(config, "do_lower_case", true);
    const char *scheme = json_read_bool(config, "legacy", false) ? "\"always\"" : "\"first\"";
    const char *const variables[][2] = {
        {"$add_prefix_space", format_bool(has_prefix)},
        {"$prefix_space_count", has_prefix ? "1" : "0"},
        {"$prepend_scheme", has_prefix ? scheme : "\"never\""},
        {"$do_lower_case", format_bool(is_lowercase)},
        {"$strip_accents", format_bool(json_read_bool(config, "strip_accents", is_lowercase))},
        {"$tokenize_chinese_chars", format_bool(json_read_bool(config, "tokenize_chinese_chars", true))}};
    TRY(config->status);
    buffer json = {}, scratch = {};
    buffer_append(&json, (span){class->pipeline, strlen(class->pipeline) + 1});
    pattern_replace_literals(variables, COUNT(variables), &json, &scratch);
    cJSON *root = json.has_failed || scratch.has_failed ? nullptr : tokenizer_files_parse(files, json.data);
    free(json.data);
    free(scratch.data);
    const cJSON *charsmap = find_stage(json_get(files->document.object, "normalizer"), "Precompiled");
    if (!root || (class->keeps_charsmap && charsmap &&
                  !cJSON_AddItemToObjectCS(root, "normalizer", cJSON_CreateObjectReference(charsmap->child))))
        return OUT_OF_MEMORY(files->error);
    pipeline->object = root;
    return PN_OK;
}
