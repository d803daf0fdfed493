#include "profile/timed_model.h"

#include <dirent.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"

const flag timed_model_flags[] = {
    {"random-weights", .help = "read only the model's config.json, and download no weights"},
    {},
};

bool is_gpu_selected(const command_line *line) { return strcmp(flag_get_string(line, "device"), "cpu") != 0; }

static bool has_weight_file(const char *directory) {
    static const char *const extensions[] = {".safetensors", ".bin",     ".gguf", ".pt",
                                             ".h5",          ".msgpack", ".onnx"};
    DIR *entries = opendir(directory);
    if (!entries)
        return true; // pn_model_open reports the cause
    bool is_found = false;
    for (const struct dirent *entry; (entry = readdir(entries));)
        for (size_t i = 0; i < COUNT(extensions); i++)
            is_found |= strstr(entry->d_name, extensions[i]) != nullptr;
    closedir(entries);
    return is_found;
}

static pn_status open_source(const command_line *line, named_model_options options, timed_model *model,
                             pn_error *error) {
    if (!model->source)
        return OUT_OF_MEMORY(error);
    options.name = model->source;
    options.random_weights = model->has_random_weights;
    return named_model_open(line, options, &model->named, error);
}

// If `model->source` is a local config without weights, selects random weights and the config's directory.
static void detect_config_without_weights(timed_model *model) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s", model->source);
    char *colon = strrchr(path, ':');
    if (colon && access(path, F_OK) != 0)
        *colon = '\0';
    const char *changes = model->source + strlen(path);
    if (is_directory(path)) {
        model->has_random_weights |= !has_weight_file(path);
    } else if (access(path, F_OK) == 0 && strcmp(basename(path), "config.json") == 0) {
        model->has_random_weights = true;
        model->source = arena_format(&model->memory, "%s/%s", dirname(path), changes);
    }
}

pn_status timed_model_open(const command_line *line, tokenizer_policy policy, timed_model *model,
                           pn_error *error) {
    const char *name = flag_get_string(line, "model");
    *model = (timed_model){.source = name, .has_random_weights = flag_is_given(line, "random-weights")};
    detect_config_without_weights(model);
    const bool skips_tokenizer =
        policy == TOKENIZER_NONE || (policy == TOKENIZER_UNLESS_RANDOM_WEIGHTS && model->has_random_weights);
    TRY(open_source(line, (named_model_options){.skips_tokenizer = skips_tokenizer}, model, error));
    model->named.name = name;
    const size_t image_size = (size_t)model->named.info->image_size;
    if (image_size)
        model->pixels = arena_alloc(&model->memory, 3 * image_size * image_size, sizeof *model->pixels);
    return model->memory.has_failed ? OUT_OF_MEMORY(error) : PN_OK;
}

pn_status timed_model_open_without_norms(const command_line *line, const timed_model *original,
                                         timed_model *model, pn_error *error) {
    *model = (timed_model){.has_random_weights = original->has_random_weights};
    const char *changes = original->named.location.changes;
    const char *separator = !changes ? ":" : *changes ? "," : "";
    model->source = arena_format(&model->memory, "%s%snorm=none", original->source, separator);
    return open_source(line, (named_model_options){.share = original->named.model, .skips_tokenizer = true},
                       model, error);
}

void timed_model_close(timed_model *model) {
    named_model_close(&model->named);
    arena_free(&model->memory);
}

void timed_model_describe(const timed_model *model, report *page, json_writer *json) {
    report_add_fact(page, "model", "%s", model->named.name);
    if (model->has_random_weights)
        report_add_fact(page, "weights", "random");
    if (json) {
        json_put_string(json, "model", model->named.name);
        json_put_bool(json, "random_weights", model->has_random_weights);
    }
}

void describe_device(const char *device_name, report *page, json_writer *json) {
    report_add_fact(page, "device", "%s", device_name);
    if (json)
        json_put_string(json, "device", device_name);
}

void fill_random_tokens(const pn_model_info *info, int32_t *tokens, size_t count) {
    for (size_t i = 0; i < count; i++)
        tokens[i] = info->vocab - 1 - (int32_t)(get_random_bits(0, i) % divide_up((size_t)info->vocab, 2));
}
