#include "model_name.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "data_files.h"
#include "file_conflicts.h"
#include "output.h"

// The alias of each hub id is the part after the slash.
static const char *const aliased_ids[] = {
    "openai-community/gpt2",
    "openai-community/gpt2-medium",
    "openai-community/gpt2-large",
    "openai-community/gpt2-xl",
    "distilbert/distilgpt2",
    "openai-community/openai-gpt",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-large-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/roberta-large",
    "distilbert/distilroberta-base",
    "google-t5/t5-small",
    "google-t5/t5-base",
    "google/flan-t5-small",
    "google/flan-t5-base",
    "sentence-transformers/all-MiniLM-L6-v2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-70m",
    "EleutherAI/gpt-neo-125m",
};

static const char *get_alias(size_t index) { return strchr(aliased_ids[index], '/') + 1; }

// The trained checkpoints that ship in models/.
static const char *const built_in_names[] = {"tiny-pre", "tiny-post", "tiny-deepnorm"};

static const char *get_built_in_name(size_t index) {
    return index < COUNT(built_in_names) ? built_in_names[index] : nullptr;
}

const char *get_short_model_name(size_t index) {
    if (index < COUNT(aliased_ids))
        return get_alias(index);
    index -= COUNT(aliased_ids);
    return get_built_in_name(index) ? get_built_in_name(index)
                                    : pn_preset_name(index - COUNT(built_in_names));
}

static bool is_listed(const char *name, const char *(*get_name)(size_t index)) {
    for (size_t i = 0; get_name(i); i++)
        if (strcmp(get_name(i), name) == 0)
            return true;
    return false;
}

static bool path_exists(const char *path) { return access(path, F_OK) == 0; }

static bool has_json_extension(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && strcmp(dot, ".json") == 0;
}

// The changes start after the first colon, unless a longer part of the name is a path that exists.
static pn_status split_changes(const char *name, model_location *location, pn_error *error) {
    *location = (model_location){};
    if (snprintf(location->path, PATH_SIZE, "%s", name) >= PATH_SIZE)
        return FAIL(error, PN_INVALID, "%.100s...: the model name is longer than %d bytes", name,
                    PATH_SIZE - 1);
    for (char *colon; !path_exists(location->path) && (colon = strrchr(location->path, ':'));) {
        *colon = '\0';
        location->changes = name + (colon - location->path) + 1;
    }
    return PN_OK;
}

// A hub id is OWNER/NAME, where OWNER is not a directory in the working directory.
static bool is_hub_id(const char *name) {
    const char *slash = strchr(name, '/');
    if (!slash || strchr("./~", name[0]) || !slash[1] || strchr(slash + 1, '/') || has_json_extension(name))
        return false;
    char owner[PATH_SIZE];
    snprintf(owner, sizeof owner, "%.*s", (int)(slash - name), name);
    return !is_directory(owner);
}

static pn_status report_missing_model(const char *name, pn_error *error) {
    if (path_exists(name))
        return FAIL(error, PN_BAD_FILE,
                    "%s: a file, not a model's directory; name the directory with config.json", name);
    if (strchr(name, '/') || has_json_extension(name))
        return FAIL(error, PN_NOT_FOUND, "%s: no such file or directory", name);
    error_set(error, PN_NOT_FOUND,
              "unknown model '%.100s'; give a directory, a hub id (OWNER/NAME) or one of:", name);
    for (size_t i = 0; get_short_model_name(i); i++)
        error_set(error, PN_NOT_FOUND, "%s %s", error->message, get_short_model_name(i));
    return PN_NOT_FOUND;
}

// Writes the hub id of `name`, with its "@revision", or leaves `id` empty. Returns whether it has an alias.
static bool find_hub_id(const char *name, char id[PATH_SIZE]) {
    const int repo_length = (int)strcspn(name, "@");
    char repo[PATH_SIZE];
    snprintf(repo, sizeof repo, "%.*s", repo_length, name);
    for (size_t i = 0; i < COUNT(aliased_ids); i++)
        if (strcmp(repo, get_alias(i)) == 0 || (strcmp(repo, aliased_ids[i]) == 0 && is_hub_id(repo))) {
            snprintf(id, PATH_SIZE, "%s%s", aliased_ids[i], name + repo_length);
            return true;
        }
    snprintf(id, PATH_SIZE, "%s", is_hub_id(repo) ? name : "");
    return false;
}

// With NULL `options`, a hub id is not resolved.
static pn_status resolve_name(const char *name, hub_options *options, model_location *location,
                              pn_error *error) {
    TRY(split_changes(name, location, error));
    if (is_directory(location->path))
        return PN_OK;
    const model_location given = *location;
    if (is_listed(given.path, get_built_in_name))
        return find_data_file(given.path, location->path, error);
    location->is_preset =
        (has_json_extension(given.path) && path_exists(given.path)) || is_listed(given.path, pn_preset_name);
    if (location->is_preset)
        return PN_OK;
    char hub_id[PATH_SIZE];
    const bool has_alias = find_hub_id(given.path, hub_id);
    if (!hub_id[0] || !options)
        return report_missing_model(given.path, error);
    options->has_alias = has_alias;
    return hub_fetch(hub_id, options, location->path, error);
}

static pn_status check_location(const command_line *line, const model_location *location, pn_error *error) {
    const bool is_built_in = location->is_preset && !has_json_extension(location->path);
    return is_built_in ? PN_OK : check_model_conflicts(line, location->path, error);
}

pn_status locate_model(const command_line *line, const char *name, hub_options options,
                       model_location *location, pn_error *error) {
    options.offline |= flag_is_given(line, "offline");
    options.quiet |= flag_is_given(line, "quiet");
    TRY(resolve_name(name, &options, location, error));
    return check_location(line, location, error);
}

// A hub id, or a name that does not resolve, is left to locate_model.
static bool has_conflict(const command_line *line, const char *name, pn_error *error) {
    model_location location;
    return name && resolve_name(name, nullptr, &location, &(pn_error){}) == PN_OK &&
           check_location(line, &location, error) != PN_OK;
}

pn_status check_named_model_conflicts(const command_line *line, pn_error *error) {
    bool is_conflicting = false;
    const flag *option = nullptr;
    for (size_t i = 0; (option = command_get_flag(line->command, i)); i++)
        if (option->type == FLAG_MODEL)
            is_conflicting |= has_conflict(line, flag_get_string(line, option->name), error);
    for (size_t i = 0; i < line->operand_count; i++)
        is_conflicting |= has_conflict(line, line->operands[i], error);
    return is_conflicting ? PN_INVALID : PN_OK;
}

static pn_status open_tokenizer(const model_location *location, pn_tokenizer **tokenizer, pn_error *error) {
    return pn_tokenizer_open(location->is_preset ? nullptr : location->path, tokenizer, error);
}

static pn_status locate_tokenizer(const command_line *line, model_location *location, pn_error *error) {
    const char *name = flag_get_string(line, flag_is_given(line, "tokenizer") ? "tokenizer" : "model");
    return locate_model(line, name, (hub_options){.tokenizer_only = true}, location, error);
}

pn_status named_tokenizer_open(const command_line *line, pn_tokenizer **tokenizer, pn_error *error) {
    model_location location;
    TRY(locate_tokenizer(line, &location, error));
    return open_tokenizer(&location, tokenizer, error);
}

typedef struct {
    named_model *model;
    pn_error error;
} tokenizer_task;

static void *run_tokenizer_task(void *argument) {
    tokenizer_task *task = argument;
    task->error.status =
        open_tokenizer(&task->model->tokenizer_location, &task->model->tokenizer, &task->error);
    return nullptr;
}

// A model that shares its weights would repeat the warning of their owner.
static void print_model_warning(const named_model *model, const pn_model *owner) {
    const char *warning = model->info->warning;
    const char *previous_warning = owner ? pn_model_describe(owner)->warning : nullptr;
    if (warning && !(previous_warning && strcmp(warning, previous_warning) == 0))
        print_diagnostic("warning: %s", warning);
}

pn_status named_model_open(const command_line *line, named_model_options options, named_model *model,
                           pn_error *error) {
    *model = (named_model){.name = options.name ? options.name : flag_get_string(line, "model")};
    model_location location;
    TRY(locate_model(line, model->name,
                     (hub_options){.tokenizer_only = options.random_weights, .tokenizer_optional = true},
                     &location, error));
    model->location = model->tokenizer_location = location;
    if (!options.skips_tokenizer && flag_is_given(line, "tokenizer"))
        TRY(locate_tokenizer(line, &model->tokenizer_location, error));

    tokenizer_task task = {.model = model};
    pthread_t thread;
    const bool has_thread =
        !options.skips_tokenizer && pthread_create(&thread, nullptr, run_tokenizer_task, &task) == 0;
    const pn_model_options model_options = {.changes = location.changes,
                                            .threads = flag_get_int(line, "threads"),
                                            .share = options.share,
                                            .device = flag_get_string(line, "device"),
                                            .random_weights = options.random_weights};
    pn_status status = pn_model_open(location.path, &model_options, &model->model, error);
    if (has_thread)
        pthread_join(thread, nullptr);
    else if (!options.skips_tokenizer)
        run_tokenizer_task(&task);

    // An image model has no tokenizer. With that of bytes, a text command reaches the call that rejects it.
    if (status == PN_OK && task.error.status != PN_OK && pn_model_describe(model->model)->image_size)
        status = pn_tokenizer_open(nullptr, &model->tokenizer, error);
    else if (status == PN_OK && task.error.status != PN_OK)
        status = FAIL(error, task.error.status, "%s", task.error.message);
    if (status == PN_OK)
        status = pn_context_open(model->model, model_options.threads, &model->context, error);
    if (status != PN_OK) {
        named_model_close(model);
        return status;
    }
    model->info = pn_model_describe(model->model);
    print_model_warning(model, options.share);
    return PN_OK;
}

void named_model_close(named_model *model) {
    pn_context_close(model->context);
    pn_model_close(model->model);
    pn_tokenizer_close(model->tokenizer);
    *model = (named_model){};
}

bool named_model_has_chat_template(const named_model *model) {
    const char *directory = model->tokenizer_location.path;
    char path[PATH_SIZE];
    cJSON *config = nullptr;
    const bool is_in_config = path_join(path, directory, "tokenizer_config.json", nullptr) == PN_OK &&
                              json_load(path, &config, nullptr) == PN_OK && json_get(config, "chat_template");
    cJSON_Delete(config);
    return is_in_config || file_exists(directory, "chat_template.jinja");
}
