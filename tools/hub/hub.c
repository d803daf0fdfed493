// Selects the files of a model. One traversal over them both checks the cache and downloads.
//
// A snapshot is usable once it has its required files, and complete once each optional file is either cached
// or known to be absent. Python downloads only what its caller loads, so it often leaves one incomplete.
#include "hub/hub.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "hub/download.h"
#include "hub/environment.h"

static constexpr int MAX_SHARD_COUNT = 1000;
static constexpr size_t MAX_MODULES_JSON_BYTES = 65536;

// After the first failure, every file counts as absent.
typedef struct {
    const hub_options *options;
    repo_cache cache;
    http_client *client;                   // nullptr to check only the cache
    bool trusts_absence_marks;             // files that are known to be absent are not requested again
    bool is_usable;                        // the traversal's result
    bool has_failed_transfer;              // the repo has a file that could not be downloaded
    char cached_file[HUB_NAME_SIZE];       // any file of the snapshot
    char unknown_files[2 * HUB_NAME_SIZE]; // neither cached nor known to be absent; separated by commas
    pn_status status;
    pn_error *error;
} fetch_state;

// Returns whether the snapshot has `file` afterwards.
static bool fetch_file(fetch_state *state, const char *file) {
    bool exists = cache_has_file(&state->cache, file);
    const bool is_known =
        exists || (state->trusts_absence_marks && cache_is_known_absent(&state->cache, file));
    if (exists)
        snprintf(state->cached_file, sizeof state->cached_file, "%s", file);
    if (!is_known) {
        const size_t length = strlen(state->unknown_files);
        snprintf(state->unknown_files + length, sizeof state->unknown_files - length, "%s%s",
                 length ? ", " : "", file);
    }
#if PRENORM_HUB
    if (state->status == PN_OK && state->client && (!is_known || state->options->refresh)) {
        state->status =
            download_file(state->client, &state->cache, file, state->options->quiet, &exists, state->error);
        state->has_failed_transfer = state->status != PN_OK && exists;
    }
#endif
    return state->status == PN_OK && exists;
}

static bool fetch_tokenizer(fetch_state *state) {
    fetch_file(state, "tokenizer_config.json");
    fetch_file(state, "special_tokens_map.json");
    fetch_file(state, "added_tokens.json");
    fetch_file(state, "chat_template.jinja");
    return fetch_file(state, "tokenizer.json") ||
           (fetch_file(state, "vocab.json") && fetch_file(state, "merges.txt")) ||
           fetch_file(state, "vocab.txt");
}

// A malformed modules.json is reported by pn_embed, since the model's other uses do not depend on it.
static void fetch_module_configs(fetch_state *state) {
    char path[PATH_SIZE];
    mapped_file file;
    cache_get_snapshot_path(&state->cache, "modules.json", path);
    if (file_map(path, &file, nullptr) != PN_OK)
        return;
    cJSON *modules = cJSON_ParseWithLength(file.data, min_size(file.size, MAX_MODULES_JSON_BYTES));
    file_unmap(&file);
    const cJSON *module;
    cJSON_ArrayForEach (module, modules) {
        const char *subdirectory = cJSON_GetStringValue(json_get(module, "path"));
        snprintf(path, sizeof path, "%s/config.json", subdirectory ? subdirectory : "");
        if (is_safe_name(path))
            fetch_file(state, path);
    }
    cJSON_Delete(modules);
}

static void fetch_sentence_transformers_files(fetch_state *state) {
    static const char *const config_names[] = {"bert",   "roberta",     "distilbert", "camembert",
                                               "albert", "xlm-roberta", "xlnet"};
    if (!fetch_file(state, "modules.json"))
        return;
    fetch_file(state, "config_sentence_transformers.json");
    fetch_module_configs(state);
    for (size_t i = 0; i < COUNT(config_names); i++) {
        char file[HUB_NAME_SIZE];
        snprintf(file, sizeof file, "sentence_%s_config.json", config_names[i]);
        if (fetch_file(state, file))
            return;
    }
}

// Lists each shard once. Returns their count, or 0 if the index is invalid.
static int list_shards(const cJSON *index, const char *shards[MAX_SHARD_COUNT]) {
    const cJSON *weight_map = json_get(index, "weight_map"), *tensor;
    int shard_count = 0;
    cJSON_ArrayForEach (tensor, weight_map) {
        if (!cJSON_IsString(tensor) || !is_safe_name(tensor->valuestring))
            return 0;
        int i = shard_count - 1;
        while (i >= 0 && strcmp(shards[i], tensor->valuestring) != 0)
            i--;
        if (i < 0 && shard_count == MAX_SHARD_COUNT)
            return 0;
        if (i < 0)
            shards[shard_count++] = tensor->valuestring;
    }
    return shard_count;
}

static bool fetch_weights(fetch_state *state) {
    static const char index_name[] = "model.safetensors.index.json";
    if (fetch_file(state, "model.safetensors"))
        return true;
    if (!fetch_file(state, index_name))
        return false;
    char path[PATH_SIZE];
    cJSON *index;
    cache_get_snapshot_path(&state->cache, index_name, path);
    state->status = json_load(path, &index, state->error);
    if (state->status != PN_OK)
        return false;
    const char *shards[MAX_SHARD_COUNT];
    const int shard_count = list_shards(index, shards);
    int fetched_count = 0;
    while (fetched_count < shard_count && fetch_file(state, shards[fetched_count]))
        fetched_count++;
    if (shard_count == 0)
        state->status = FAIL(state->error, PN_BAD_FILE,
                             "%s: weight_map must name 1 to %d files inside the repo", path, MAX_SHARD_COUNT);
    else if (fetched_count < shard_count && state->client && state->status == PN_OK)
        state->status = FAIL(state->error, PN_NOT_FOUND,
                             "%s: %s names %s, which is missing from the repo; try another revision",
                             state->cache.repo, index_name, shards[fetched_count]);
    cJSON_Delete(index);
    return state->status == PN_OK && fetched_count == shard_count;
}

// Returns whether the snapshot is usable. A model without a tokenizer is, with --tokenizer.
static bool fetch_model_files(fetch_state *state) {
    const bool has_config = fetch_file(state, "config.json");
    if (state->options->tokenizer_only)
        return fetch_tokenizer(state) || (state->options->tokenizer_optional && has_config);
    if (!has_config)
        return false;
    // An unsupported model is rejected before its weights are downloaded.
    if (state->client && (!state->is_usable || state->options->refresh)) {
        char directory[PATH_SIZE];
        cache_get_snapshot_path(&state->cache, "", directory);
        state->status = pn_model_check_config(directory, state->error);
    }
    fetch_file(state, "generation_config.json");
    fetch_file(state, "preprocessor_config.json");
    fetch_sentence_transformers_files(state);
    if (!fetch_tokenizer(state))
        fetch_file(state, "processor_config.json"); // an image model's
    if (fetch_file(state, "adapter_config.json"))
        fetch_file(state, "adapter_model.safetensors");
    return fetch_weights(state);
}

static fetch_state inspect_cache(const repo_cache *cache, const hub_options *options, pn_error *error) {
    fetch_state state = {.options = options, .cache = *cache, .trusts_absence_marks = true, .error = error};
    state.is_usable = fetch_model_files(&state);
    return state;
}

#if PRENORM_HUB

static bool repo_has_file(const fetch_state *state, const char *file) {
    bool exists = false;
    return download_probe_file(state->client, &state->cache, file, &exists, nullptr) == PN_OK && exists;
}

static pn_status report_missing_files(const fetch_state *state, pn_error *error) {
    const char *repo = state->cache.repo;
    if (repo_has_file(state, "adapter_config.json"))
        return FAIL(error, PN_UNSUPPORTED,
                    "%s: only a LoRA adapter; merge it into its base model with peft's merge_and_unload",
                    repo);
    if (!state->cache.commit[0])
        return FAIL(error, PN_NOT_FOUND,
                    "%s: the hub has no such model, or no config.json for it; check the name or, if it is "
                    "private, HF_TOKEN",
                    repo);
    if (state->options->tokenizer_only)
        return FAIL(
            error, PN_NOT_FOUND,
            "%s: no tokenizer.json, vocab.json or vocab.txt; name another tokenizer, as in --tokenizer gpt2",
            repo);
    if (repo_has_file(state, "pytorch_model.bin") || repo_has_file(state, "pytorch_model.bin.index.json"))
        return FAIL(
            error, PN_UNSUPPORTED,
            "%s: only .bin weights; load it in transformers and call save_pretrained to get safetensors",
            repo);
    return FAIL(error, PN_NOT_FOUND, "%s: no model.safetensors; choose a repo with safetensors weights",
                repo);
}

// The ref is written last, so an interrupted update leaves the older snapshot in use.
static pn_status download_latest_commit(fetch_state *state, pn_error *error) {
    state->cache.commit[0] = '\0';
    state->trusts_absence_marks = false;
    if (!fetch_model_files(state))
        return state->status == PN_OK ? report_missing_files(state, error) : state->status;
    if (!state->options->tokenizer_only)
        cache_remove_partial_blobs(&state->cache);
    return cache_save_revision(&state->cache, error);
}

// Stays on the cached commit. A proxy that denies every request must not get the files marked as absent.
static pn_status complete_snapshot(fetch_state *state, pn_error *error) {
    bool exists;
    TRY(download_probe_file(state->client, &state->cache, state->cached_file, &exists, error));
    if (!exists)
        return FAIL(error, PN_NOT_FOUND, "the hub does not serve commit %s", state->cache.commit);
    fetch_model_files(state);
    return state->status;
}

static pn_status download_snapshot(fetch_state *state, pn_error *error) {
    TRY(http_open_client(state->options->quiet, &state->client, error));
    state->status = PN_OK;
    const pn_status status = state->is_usable && !state->options->refresh
                                 ? complete_snapshot(state, error)
                                 : download_latest_commit(state, error);
    http_close_client(state->client);
    return status;
}

#else

static pn_status download_snapshot(fetch_state *state, pn_error *error) {
    return FAIL(error, PN_UNSUPPORTED,
                "%s: this prenorm was built with HUB=0 and cannot download; run `hf download %s`",
                state->cache.repo, state->cache.repo);
}

#endif

static void warn_incomplete_snapshot(const char *name, const char *files, const char *cause) {
    fprintf(
        stderr,
        "prenorm: warning: %s: results may differ from transformers if the repo has any of these uncached "
        "files: %s; run `prenorm pull -m %s` to check (%s)\n",
        name, files, name, cause);
}

pn_status hub_fetch(const char *name, const hub_options *options, char directory[PATH_SIZE],
                    pn_error *error) {
    repo_cache cache;
    TRY(cache_open(name, &cache, error));
    fetch_state cached = inspect_cache(&cache, options, error);
    if (!cached.is_usable && options->has_alias) {
        const repo_cache alias = cache_get_alias(&cache);
        cache_get_snapshot_path(&alias, "", directory);
        if (alias.commit[0] && is_directory(directory))
            cached = inspect_cache(&alias, options, error);
    }
    cache_get_snapshot_path(&cached.cache, "", directory);
    const bool is_complete = cached.is_usable && !cached.unknown_files[0];
    if (options->offline || environment_is_offline()) {
        if (cached.is_usable && !is_complete)
            warn_incomplete_snapshot(name, cached.unknown_files, "offline mode is on");
        if (cached.is_usable || cached.status != PN_OK)
            return cached.status;
        return FAIL(error, PN_NOT_FOUND,
                    "%s: %s in the cache at %s, and offline mode is on; run `prenorm pull -m %s` without "
                    "--offline or HF_HUB_OFFLINE",
                    name, cached.cache.commit[0] ? "only partly" : "not", cache.root, name);
    }
    if (is_complete && !options->refresh)
        return PN_OK;

    pn_error download_error = {};
    fetch_state state = cached;
    state.error = &download_error;
    const pn_status status = download_snapshot(&state, &download_error);
    if (status == PN_OK) {
        cache_get_snapshot_path(&state.cache, "", directory);
        return PN_OK;
    }
    if (!cached.is_usable || options->refresh || state.has_failed_transfer)
        return FAIL(error, status, "%s", download_error.message);
    warn_incomplete_snapshot(name, cached.unknown_files, download_error.message);
    return PN_OK;
}
