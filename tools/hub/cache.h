// The layout of huggingface_hub's cache. With R standing for models--org--name:
//
//     R/blobs/<etag>                    a file's contents
//     R/blobs/<etag>.incomplete         a partial download, which the next run resumes
//     R/snapshots/<commit>/<file>       a relative symlink to the blob
//     R/refs/<revision>                 the commit that a branch or a tag last resolved to
//     R/trees/<commit>.json             the commit's file list; only Python writes it
//     R/.no_exist/<commit>/<file>       marks a file that is missing from the commit
//     R/.no_exist/<commit>/<file>.403   the same for HTTP 403, which may be temporary; Python ignores it
//     .locks/R/<etag>.lock              held while the blob is written
#pragma once

#include "base/file.h"

static constexpr int HUB_NAME_SIZE = 256;
static constexpr int SHA1_DIGIT_COUNT = 40;

typedef struct {
    char repo[HUB_NAME_SIZE];
    char revision[HUB_NAME_SIZE];
    char commit[SHA1_DIGIT_COUNT + 1]; // "" while unknown
    char root[PATH_SIZE / 2];
    char entry[2 * HUB_NAME_SIZE]; // R
} repo_cache;

// Names and hashes are untrusted. Each must pass one of these checks before it goes into a path or a URL.
bool is_safe_name(const char *name);
bool is_hex_digest(const char *text, size_t digit_count);

// Parses "repo[@revision]" and looks up its commit. Writes no file.
[[nodiscard]] pn_status cache_open(const char *name, repo_cache *cache, pn_error *error);
// The same repo and revision, in the entry that Python creates when the name is given without its owner.
repo_cache cache_get_alias(const repo_cache *cache);

void cache_get_snapshot_path(const repo_cache *cache, const char *file, char path[PATH_SIZE]);
void cache_get_blob_path(const repo_cache *cache, const char *etag, const char *suffix, char path[PATH_SIZE]);
bool cache_has_file(const repo_cache *cache, const char *file);
bool cache_is_known_absent(const repo_cache *cache, const char *file);

// Opens `path` for writing, and creates it and its parent directories if necessary.
[[nodiscard]] pn_status cache_create_file(const char *path, int *descriptor, pn_error *error);
// Reports errno as a failure to write `path`.
[[nodiscard]] pn_status cache_report_write_error(const char *path, pn_error *error);

// Waits for the blob's lock. Closing the descriptor releases it.
[[nodiscard]] pn_status cache_lock_blob(const repo_cache *cache, const char *etag, bool quiet,
                                        int *descriptor, pn_error *error);
[[nodiscard]] pn_status cache_link_file(const repo_cache *cache, const char *file, const char *etag,
                                        pn_error *error);
[[nodiscard]] pn_status cache_mark_absent(const repo_cache *cache, const char *file, long http_status,
                                          pn_error *error);
[[nodiscard]] pn_status cache_save_revision(const repo_cache *cache, pn_error *error);
// Removes the repo's partial downloads that no process is writing.
void cache_remove_partial_blobs(const repo_cache *cache);
