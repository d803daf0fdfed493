// Models from the Hugging Face hub, stored in the cache that Python's huggingface_hub uses.
#pragma once

#include "base/file.h"

typedef struct {
    bool offline;            // use only the cache
    bool refresh;            // look for a newer commit, and repair corrupt files
    bool quiet;              // print no progress
    bool tokenizer_only;     // skip the weights
    bool has_alias;          // "name" is the same model as "org/name", so its cache entry may be used
    bool tokenizer_optional; // with tokenizer_only: config.json alone is enough
} hub_options;

// Finds `name` ("org/name" or "name", optionally "@revision") in the cache, or downloads it. Writes the
// snapshot's path to `directory`. Warns on stderr if the snapshot may be missing optional files.
[[nodiscard]] pn_status hub_fetch(const char *name, const hub_options *options, char directory[PATH_SIZE],
                                  pn_error *error);
