// config.json and generation_config.json beside a tiny model's weights, presets, and model names.
#include <glob.h>
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "model/spec.h"
#include "model_name.h"

// A preset may legitimately need gigabytes, so only small ones are run.
static bool is_small_preset(const char *path, const char *changes) {
    pn_error error = {};
    cJSON *object = nullptr;
    spec s = spec_get_defaults();
    const bool is_valid = check_status(json_load(path, &object, &error), &error) &&
                          check_status(spec_read(&s, object, path, &error), &error) &&
                          check_status(spec_change(&s, changes, false, &error), &error) &&
                          check_status(spec_finish(&s, path, PN_INVALID, &error), &error);
    cJSON_Delete(object);
    return is_valid && s.vocab <= 300 && s.context <= 100 && s.width <= 70 && s.layers <= 3 && s.heads <= 9 &&
           s.head_dim <= 40 && s.ffn <= 300 && s.encoder_layers <= 3 && s.embedding_width <= 70;
}

// Links the weights of the fixture whose path is in `text`, or else of the first.
static void link_weights(const char *text) {
    static glob_t files;
    CHECK(files.gl_pathc || glob("tests/fixtures/models/*/model.safetensors", 0, nullptr, &files) == 0);
    size_t fixture_index = files.gl_pathc - 1;
    while (fixture_index > 0 && !strstr(text, files.gl_pathv[fixture_index]))
        fixture_index--;
    char target[PATH_SIZE];
    char path[PATH_SIZE];
    unlink(fuzz_get_path("model.safetensors", path));
    CHECK(realpath(files.gl_pathv[fixture_index], target) && symlink(target, path) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_unpack_files(data, size,
                      (const char *const[]){"config.json", "generation_config.json", "preset", nullptr});
    char *name = strndup((const char *)data, size);
    CHECK(name);
    link_weights(name);
    name[strcspn(name, "\n")] = '\0'; // the first line
    pn_error error = {};
    model_location source;
    const command_line line = {.command = &(command){}};
    check_status(locate_model(&line, name, (hub_options){.offline = true}, &source, &error), &error);
    check_model(fuzz_get_directory(), source.changes);
    char path[PATH_SIZE];
    if (is_small_preset(fuzz_get_path("preset", path), source.changes))
        check_model(path, source.changes);
    free(name);
    return 0;
}
