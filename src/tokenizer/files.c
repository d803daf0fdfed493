#include "tokenizer/files.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/file.h"
#include "tokenizer/byte_level.h"
#include "tokenizer/unicode.h"

cJSON *tokenizer_files_parse(tokenizer_files *files, const char *json) {
    cJSON *root = cJSON_Parse(json);
    cJSON_AddItemToArray(files->roots, root);
    return root;
}

static cJSON *get_model_member(const cJSON *document, const char *key) {
    return cJSON_GetObjectItemCaseSensitive(json_get(document, "model"), key);
}

static pn_status create_byte_document(tokenizer_files *files) {
    // clang-format off
    files->document.object = tokenizer_files_parse(files, JSON({
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false},
        "model": {"vocab": {}, "merges": []},
        "decoder": {"type": "ByteLevel"}}));
    // clang-format on
    cJSON *vocab = get_model_member(files->document.object, "vocab");
    buffer token = {};
    bool is_allocated = vocab;
    for (int byte = 0; byte < 256 && is_allocated; byte++) {
        byte_level_encode((span){&(char){(char)byte}, 1}, buffer_clear(&token));
        buffer_append(&token, (span){"", 1});
        is_allocated = !token.has_failed && cJSON_AddNumberToObject(vocab, token.data, byte);
    }
    free(token.data);
    return is_allocated ? PN_OK : OUT_OF_MEMORY(files->error);
}

static pn_status load_optional_json(tokenizer_files *files, const char *directory, const char *name,
                                    json_reader *reader) {
    char *path = arena_alloc(&files->memory, PATH_SIZE, 1);
    if (!path)
        return OUT_OF_MEMORY(files->error);
    TRY(path_join(path, directory, name, files->error));
    cJSON *root = nullptr;
    if (file_exists(directory, name))
        TRY(json_load(path, &root, files->error));
    cJSON_AddItemToArray(files->roots, root);
    *reader = (json_reader){.object = root, .path = path, .error = files->error};
    return PN_OK;
}

// Appends each line to `list`: to an array as a merge, or to an object as a token whose id is the line index.
static pn_status read_lines(const char *directory, const char *name, cJSON *list, pn_error *error) {
    char path[PATH_SIZE];
    mapped_file file;
    TRY(path_join(path, directory, name, error));
    TRY(file_map(path, &file, error));
    const span text = {file.data, file.size}, bom = span_from_string("\uFEFF");
    pn_status status = PN_OK;
    if (text.length > JSON_MAX_BYTES || utf8_get_valid_length(text) < text.length)
        status = FAIL(error, PN_BAD_FILE, "%s: not UTF-8 text of at most %d bytes; download it again", path,
                      JSON_MAX_BYTES);
    else if (!text.length)
        status = FAIL(error, PN_BAD_FILE, "%s: the file is empty; download it again", path);
    const char separator = text.length && memchr(text.data, '\n', text.length) ? '\n' : '\r';
    buffer copy = {};
    size_t start = span_starts_with(text, bom) ? bom.length : 0;
    for (int line_index = 0; start < text.length && status == PN_OK; line_index++) {
        const char *newline = memchr(text.data + start, separator, text.length - start);
        span line = span_slice(text, start, newline ? (size_t)(newline - text.data) : text.length);
        start += line.length + 1;
        line.length = skip_spaces_backward(line, line.length);
        if (cJSON_IsArray(list) && (!line.length || span_starts_with(line, span_from_string("#version"))))
            continue;
        buffer_append(buffer_clear(&copy), line);
        buffer_append(&copy, (span){"", 1});
        if (copy.has_failed ||
            !(cJSON_IsArray(list) ? cJSON_AddItemToArray(list, cJSON_CreateString(copy.data))
                                  : cJSON_AddNumberToObject(list, copy.data, line_index) != nullptr))
            status = OUT_OF_MEMORY(error);
    }
    free(copy.data);
    file_unmap(&file);
    return status;
}

static pn_status report_missing_vocabulary(const char *directory, pn_error *error) {
    if (file_exists(directory, "tokenizer.model") || file_exists(directory, "spiece.model"))
        return FAIL(error, PN_UNSUPPORTED,
                    "%s: the tokenizer is only a SentencePiece model; write its tokenizer.json with "
                    "transformers' AutoTokenizer and save_pretrained",
                    directory);
    return FAIL(error, PN_NOT_FOUND,
                "%.800s: no tokenizer.json, vocab.json with merges.txt, or vocab.txt; name the model whose "
                "tokenizer it uses, as in --tokenizer gpt2",
                directory);
}

static pn_status load_legacy_vocabulary(tokenizer_files *files, const char *directory) {
    const bool is_bpe = file_exists(directory, "vocab.json") && file_exists(directory, "merges.txt");
    if (!is_bpe && !file_exists(directory, "vocab.txt"))
        return report_missing_vocabulary(directory, files->error);
    json_reader vocab = {};
    if (is_bpe)
        TRY(load_optional_json(files, directory, "vocab.json", &vocab));
    const cJSON *root = files->document.object =
        tokenizer_files_parse(files, is_bpe ? JSON({"model" : {"merges" : []}})
                                            : JSON({"model" : {"type" : "WordPiece", "vocab" : {}}}));
    files->document.path =
        arena_format(&files->memory, "%s/%s", directory, is_bpe ? "vocab.json with merges.txt" : "vocab.txt");
    if (!root || !files->document.path)
        return OUT_OF_MEMORY(files->error);
    if (!is_bpe)
        return read_lines(directory, "vocab.txt", get_model_member(root, "vocab"), files->error);
    cJSON_AddItemToObjectCS(root->child, "vocab",
                            cJSON_DetachItemViaPointer(files->roots, (cJSON *)vocab.object));
    return read_lines(directory, "merges.txt", get_model_member(root, "merges"), files->error);
}

pn_status tokenizer_files_load(tokenizer_files *files, const char *directory, pn_error *error) {
    *files = (tokenizer_files){.document = {.path = "the byte tokenizer", .error = error},
                               .roots = cJSON_CreateArray(),
                               .error = error};
    if (!files->roots)
        return OUT_OF_MEMORY(error);
    if (!directory)
        return create_byte_document(files);
    TRY(load_optional_json(files, directory, "tokenizer_config.json", &files->config));
    TRY(load_optional_json(files, directory, "config.json", &files->model_config));
    if (!json_get(files->config.object, "added_tokens_decoder")) {
        TRY(load_optional_json(files, directory, "special_tokens_map.json", &files->special_map));
        TRY(load_optional_json(files, directory, "added_tokens.json", &files->added_ids));
    }
    TRY(load_optional_json(files, directory, "tokenizer.json", &files->document));
    files->is_legacy = !files->document.object;
    return files->is_legacy ? load_legacy_vocabulary(files, directory) : PN_OK;
}

void tokenizer_files_free(tokenizer_files *files) {
    cJSON_Delete(files->roots);
    arena_free(&files->memory);
#ifdef __GLIBC__
    malloc_trim(0); // otherwise the pages of the JSON trees stay resident
#endif
}
