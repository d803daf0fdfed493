// Downloads one file from the hub into the cache. It enters the snapshot only after it is verified.
#pragma once

#include "hub/http.h"

// Checks whether the repo has `file`, without downloading it.
[[nodiscard]] pn_status download_probe_file(http_client *client, const repo_cache *cache, const char *file,
                                            bool *exists, pn_error *error);

// Adds `file` to the snapshot or repairs it, or marks it absent. The first file found sets the cache's
// commit. `*exists` is set as soon as the hub has responded, even if the download then fails.
[[nodiscard]] pn_status download_file(http_client *client, repo_cache *cache, const char *file, bool quiet,
                                      bool *exists, pn_error *error);
