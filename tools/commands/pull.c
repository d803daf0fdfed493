// prenorm pull: download a model, or refresh the cached copy.
#include "json_writer.h"
#include "model_name.h"

static const flag flags[] = {
    {"resolve", .help = "resolve the name as other commands do: accept a preset, and do not refresh"},
    {},
};

static void write_location(json_writer *json, const model_location *location, bool has_details) {
    json_put_string(json, "path", location->path);
    if (has_details) {
        json_put_string(json, "changes", location->changes ? location->changes : "");
        json_put_bool(json, "is_preset", location->is_preset);
    }
}

static pn_status run_pull(const command_line *line, pn_error *error) {
    if (line->operand_count + flag_is_given(line, "model") > 1)
        return FAIL(error, PN_INVALID, "pull takes one model at a time");
    const char *name = line->operand_count ? line->operands[0] : flag_get_string(line, "model");
    const bool is_resolving = flag_is_given(line, "resolve");
    model_location location, tokenizer_location = {};
    if (flag_is_given(line, "tokenizer"))
        TRY(locate_model(line, flag_get_string(line, "tokenizer"),
                         (hub_options){.refresh = !is_resolving, .tokenizer_only = true}, &tokenizer_location,
                         error));
    TRY(locate_model(line, name, (hub_options){.refresh = !is_resolving, .tokenizer_optional = is_resolving},
                     &location, error));
    if (location.is_preset && !is_resolving)
        return FAIL(error, PN_INVALID, "%s is a preset, which needs no download", location.path);
    if (!flag_is_given(line, "json")) {
        puts(location.path);
        return PN_OK;
    }
    json_writer json = {.file = stdout};
    json_begin_object(&json, nullptr);
    write_location(&json, &location, is_resolving);
    if (is_resolving && flag_is_given(line, "tokenizer")) {
        json_begin_object(&json, "tokenizer");
        write_location(&json, &tokenizer_location, true);
        json_end_object(&json);
    }
    json_end_object(&json);
    return PN_OK;
}

const command pull_command = {
    .name = "pull",
    .operands = "[MODEL]",
    .summary = "download or refresh a model, and print its directory",
    .example = "prenorm pull distilgpt2",
    .flags = {flags},
    .run = run_pull,
};
