// The environment variables that huggingface_hub reads, with the same meanings. Empty counts as unset.
#pragma once

#include "base/file.h"

const char *environment_get_string(const char *name, const char *default_value);
bool environment_is_true(const char *name);
double environment_get_seconds(const char *name, double default_seconds);
bool environment_is_offline();

// The path in `variable`, or else `name` inside HF_HOME, with `~`, `~user`, `$VAR` and `${VAR}` expanded.
// The result is shorter than PATH_SIZE / 2, so that every path in the cache fits.
[[nodiscard]] pn_status environment_get_path(const char *variable, const char *name, char path[PATH_SIZE],
                                             pn_error *error);
