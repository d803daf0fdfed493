// Opening a model by name: a directory, a preset, an alias or a hub id, optionally followed
// by `:changes`.
#pragma once

#include "base/file.h"
#include "flags.h"
#include "hub/hub.h"

typedef struct {
    char path[PATH_SIZE]; // a directory, a preset's file or a built-in preset's name
    const char *changes;  // points into the name; NULL if there are none
    bool is_preset;
} model_location;

// Resolves a name, and downloads the files that are not cached. --offline and --quiet are added to `options`.
// Fails if an output of the command is one of the model's files.
[[nodiscard]] pn_status locate_model(const command_line *line, const char *name, hub_options options,
                                     model_location *location, pn_error *error);

// Makes the same check of the outputs for each local model that a FLAG_MODEL flag or an operand names.
[[nodiscard]] pn_status check_named_model_conflicts(const command_line *line, pn_error *error);

typedef struct {
    const char *name;
    pn_model *model;
    const pn_model_info *info;
    pn_context *context;     // with the threads of -t
    pn_tokenizer *tokenizer; // that of --tokenizer, if given
    model_location location, tokenizer_location;
} named_model;

typedef struct {
    const char *name;      // default: that of -m
    const pn_model *share; // a model whose weights are reused if they are the same
    bool skips_tokenizer;
    bool random_weights; // read only the checkpoint's config.json, and download no weights
} named_model_options;

// Prints the model's warning, if any. On failure nothing stays open. Closing accepts a zeroed or failed
// model.
[[nodiscard]] pn_status named_model_open(const command_line *line, named_model_options options,
                                         named_model *model, pn_error *error);
void named_model_close(named_model *model);

// Whether the tokenizer's files define a chat template.
bool named_model_has_chat_template(const named_model *model);

// Opens the tokenizer of --tokenizer, or else of -m. It neither downloads nor reads any weights.
[[nodiscard]] pn_status named_tokenizer_open(const command_line *line, pn_tokenizer **tokenizer,
                                             pn_error *error);

// The alias or built-in preset at `index`, or NULL past the last.
const char *get_short_model_name(size_t index);
