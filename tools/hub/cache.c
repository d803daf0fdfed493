#include "hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "hub/environment.h"

bool is_safe_name(const char *name) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    for (const char *component = name; *component != '.';) {
        const char *end = component + strspn(component, allowed);
        if (end == component || *end != '/')
            return end != component && *end == '\0' && end - name < HUB_NAME_SIZE;
        component = end + 1;
    }
    return false;
}

bool is_hex_digest(const char *text, size_t digit_count) {
    return strspn(text, "0123456789abcdef") == digit_count && text[digit_count] == '\0';
}

// Writes R/<subdirectory>/<name>[/<file>]<suffix>.
static void format_entry_path(const repo_cache *cache, const char *subdirectory, const char *name,
                              const char *file, const char *suffix, char path[PATH_SIZE]) {
    snprintf(path, PATH_SIZE, "%s/%s/%s/%s%s%s%s", cache->root, cache->entry, subdirectory, name,
             *file ? "/" : "", file, suffix);
}

// Sets the entry for `name`, which is "[org/]name[@revision]", and looks up the commit in it.
static void select_entry(repo_cache *cache, const char *name) {
    char *end = stpcpy(cache->entry, "models--");
    for (; *name && *name != '@'; name++)
        end += *name == '/' ? sprintf(end, "--") : sprintf(end, "%c", *name);
    char path[PATH_SIZE], ref[HUB_NAME_SIZE] = "";
    format_entry_path(cache, "refs", cache->revision, "", "", path);
    FILE *file = fopen(path, "re");
    if (file) {
        if (fscanf(file, "%255s", ref) != 1)
            ref[0] = '\0';
        fclose(file);
    }
    const char *commit = is_hex_digest(cache->revision, SHA1_DIGIT_COUNT) ? cache->revision : ref;
    snprintf(cache->commit, sizeof cache->commit, "%.40s",
             is_hex_digest(commit, SHA1_DIGIT_COUNT) ? commit : "");
}

pn_status cache_open(const char *name, repo_cache *cache, pn_error *error) {
    *cache = (repo_cache){};
    const int repo_length = (int)strcspn(name, "@");
    snprintf(cache->repo, HUB_NAME_SIZE, "%.*s", repo_length, name);
    snprintf(cache->revision, HUB_NAME_SIZE, "%s", name[repo_length] ? name + repo_length + 1 : "main");
    if (strlen(name) >= HUB_NAME_SIZE || !is_safe_name(cache->repo) || !is_safe_name(cache->revision) ||
        strchr(cache->repo, '/') != strrchr(cache->repo, '/') || strstr(cache->repo, "--"))
        return FAIL(error, PN_INVALID, "%.300s: not a hub name; write org/name or org/name@revision", name);
    char root[PATH_SIZE];
    const bool is_set = environment_get_string("HF_HUB_CACHE", nullptr);
    TRY(environment_get_path(is_set ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE", "hub", root, error));
    memcpy(cache->root, root, strlen(root) + 1);
    select_entry(cache, name);
    return PN_OK;
}

repo_cache cache_get_alias(const repo_cache *cache) {
    repo_cache alias = *cache;
    const char *slash = strchr(cache->repo, '/');
    select_entry(&alias, slash ? slash + 1 : cache->repo);
    return alias;
}

void cache_get_snapshot_path(const repo_cache *cache, const char *file, char path[PATH_SIZE]) {
    format_entry_path(cache, "snapshots", cache->commit, file, "", path);
}

void cache_get_blob_path(const repo_cache *cache, const char *etag, const char *suffix,
                         char path[PATH_SIZE]) {
    format_entry_path(cache, "blobs", etag, "", suffix, path);
}

static bool has_commit_file(const repo_cache *cache, const char *subdirectory, const char *file,
                            const char *suffix) {
    char path[PATH_SIZE];
    format_entry_path(cache, subdirectory, cache->commit, file, suffix, path);
    return cache->commit[0] && access(path, F_OK) == 0;
}

bool cache_has_file(const repo_cache *cache, const char *file) {
    return has_commit_file(cache, "snapshots", file, "");
}

bool cache_is_known_absent(const repo_cache *cache, const char *file) {
    if (has_commit_file(cache, ".no_exist", file, "") || has_commit_file(cache, ".no_exist", file, ".403"))
        return true;
    char path[PATH_SIZE];
    cJSON *tree;
    format_entry_path(cache, "trees", cache->commit, "", ".json", path);
    if (json_load(path, &tree, nullptr) != PN_OK)
        return false;
    const cJSON *files = json_get(tree, "files");
    const bool is_absent = cJSON_IsObject(files) && !json_get(files, file);
    cJSON_Delete(tree);
    return is_absent;
}

pn_status cache_report_write_error(const char *path, pn_error *error) {
    return FAIL(error, PN_IO,
                "cannot write %s: %s; set HF_HOME to a writable directory with enough free space", path,
                strerror(errno));
}

// A failure is reported when `path` itself is written.
static void create_parent_directories(const char *path) {
    char directory[PATH_SIZE];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(directory, sizeof directory, "%.*s", (int)(slash - path), path);
        if (mkdir(directory, 0777) != 0 && !is_directory(directory))
            return;
    }
}

pn_status cache_create_file(const char *path, int *descriptor, pn_error *error) {
    create_parent_directories(path);
    *descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return *descriptor < 0 ? cache_report_write_error(path, error) : PN_OK;
}

static pn_status open_lock_file(const repo_cache *cache, const char *etag, int *descriptor, pn_error *error) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/.locks/%s/%s.lock", cache->root, cache->entry, etag);
    return cache_create_file(path, descriptor, error);
}

pn_status cache_lock_blob(const repo_cache *cache, const char *etag, bool quiet, int *descriptor,
                          pn_error *error) {
    TRY(open_lock_file(cache, etag, descriptor, error));
    // Some cluster file systems have no flock. The checksum still rejects a corrupt blob.
    if (flock(*descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        if (!quiet)
            fprintf(stderr, "%s: waiting for another process that is downloading it\n", cache->repo);
        flock(*descriptor, LOCK_EX);
    }
    return PN_OK;
}

pn_status cache_link_file(const repo_cache *cache, const char *file, const char *etag, pn_error *error) {
    char path[PATH_SIZE], target[PATH_SIZE];
    char *end = target;
    for (const char *slash = strchr(file, '/'); slash; slash = strchr(slash + 1, '/'))
        end = stpcpy(end, "../");
    sprintf(end, "../../blobs/%s", etag);
    cache_get_snapshot_path(cache, file, path);
    create_parent_directories(path);
    unlink(path);
    return symlink(target, path) == 0 ? PN_OK : cache_report_write_error(path, error);
}

pn_status cache_mark_absent(const repo_cache *cache, const char *file, long http_status, pn_error *error) {
    char path[PATH_SIZE];
    int descriptor;
    format_entry_path(cache, ".no_exist", cache->commit, file, http_status == 403 ? ".403" : "", path);
    TRY(cache_create_file(path, &descriptor, error));
    close(descriptor);
    return PN_OK;
}

// The temporary file is named like a partial blob, so that cache_remove_partial_blobs finds an abandoned one.
static pn_status write_ref(const repo_cache *cache, pn_error *error) {
    char path[PATH_SIZE], temporary_path[PATH_SIZE];
    int descriptor;
    format_entry_path(cache, "refs", cache->revision, "", "", path);
    cache_get_blob_path(cache, cache->commit, ".incomplete", temporary_path);
    create_parent_directories(path);
    TRY(cache_create_file(temporary_path, &descriptor, error));
    // No newline: Python does not strip one.
    const bool is_saved = write(descriptor, cache->commit, SHA1_DIGIT_COUNT) == SHA1_DIGIT_COUNT &&
                          rename(temporary_path, path) == 0;
    const pn_status status = is_saved ? PN_OK : cache_report_write_error(path, error);
    unlink(temporary_path);
    close(descriptor);
    return status;
}

pn_status cache_save_revision(const repo_cache *cache, pn_error *error) {
    if (strcmp(cache->revision, cache->commit) == 0)
        return PN_OK;
    int lock;
    TRY(cache_lock_blob(cache, cache->commit, true, &lock, error));
    const pn_status status = write_ref(cache, error);
    close(lock);
    return status;
}

void cache_remove_partial_blobs(const repo_cache *cache) {
    char path[PATH_SIZE];
    cache_get_blob_path(cache, "", "", path);
    DIR *blobs = opendir(path);
    if (!blobs)
        return;
    for (const struct dirent *blob; (blob = readdir(blobs));) {
        const char *suffix = blob->d_name + strcspn(blob->d_name, ".");
        char etag[HUB_NAME_SIZE];
        snprintf(etag, sizeof etag, "%.*s", (int)(suffix - blob->d_name), blob->d_name);
        int lock;
        if (strcmp(suffix, ".incomplete") != 0 || open_lock_file(cache, etag, &lock, nullptr) != PN_OK)
            continue;
        cache_get_blob_path(cache, etag, suffix, path);
        if (flock(lock, LOCK_EX | LOCK_NB) == 0)
            unlink(path);
        close(lock);
    }
    closedir(blobs);
}
