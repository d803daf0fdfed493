#include "hub/download.h"

#if PRENORM_HUB

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr int MD5_DIGIT_COUNT = 32;
static constexpr int SHA256_DIGIT_COUNT = 64;

// The hex digest of a local file.
typedef struct {
    char text[2 * EVP_MAX_MD_SIZE + 1];
} file_digest;

static pn_status describe_http_error(const repo_cache *cache, const char *file, const http_response *response,
                                     pn_error *error) {
    const char *code = response->error_code;
    if (strcmp(code, "GatedRepo") == 0)
        return FAIL(error, PN_NOT_FOUND,
                    "%s: a gated model; request access at https://huggingface.co/%s and set HF_TOKEN",
                    cache->repo, cache->repo);
    if (strcmp(code, "RevisionNotFound") == 0)
        return FAIL(error, PN_NOT_FOUND, "%s: no branch, tag or commit named %s; check the spelling",
                    cache->repo, cache->commit[0] ? cache->commit : cache->revision);
    if (strcmp(response->error_message, "Invalid credentials in Authorization header") == 0)
        return FAIL(error, PN_IO,
                    "%s: the access token is invalid or expired; check HF_TOKEN, or run `hf auth login`",
                    cache->repo);
    if (strcmp(code, "RepoNotFound") == 0 || response->status == 401)
        return FAIL(error, PN_NOT_FOUND,
                    "%s: no such model on the hub; check the name or, if it is private, HF_TOKEN",
                    cache->repo);
    return FAIL(error, PN_IO, "%s: HTTP %ld for %s; check the model's page, HF_TOKEN and HF_ENDPOINT",
                cache->repo, response->status, file);
}

// Succeeds for a file that exists, with status 200, and for one that is absent.
static pn_status fetch_metadata(http_client *client, const repo_cache *cache, const char *file,
                                http_response *response, pn_error *error) {
    TRY(http_fetch_metadata(client, cache, file, response, error));
    // Mirrors send no X-Error-Code, and some respond to a missing file with a bare 403.
    const bool is_missing_on_mirror =
        !response->error_code[0] &&
        (response->status == 404 || (response->status == 403 && !response->error_message[0]));
    if (response->status == 200 || is_missing_on_mirror || strcmp(response->error_code, "EntryNotFound") == 0)
        return PN_OK;
    return http_append_server_message(response, describe_http_error(cache, file, response, error), error);
}

pn_status download_probe_file(http_client *client, const repo_cache *cache, const char *file, bool *exists,
                              pn_error *error) {
    http_response response;
    TRY(fetch_metadata(client, cache, file, &response, error));
    *exists = response.status == 200;
    return PN_OK;
}

// The hub's ETag is a git blob id or a SHA-256. A mirror's may be an MD5, or opaque, which gives nullptr.
static const EVP_MD *get_hash_algorithm(const char *etag) {
    if (is_hex_digest(etag, SHA1_DIGIT_COUNT))
        return EVP_sha1();
    if (is_hex_digest(etag, SHA256_DIGIT_COUNT))
        return EVP_sha256();
    return is_hex_digest(etag, MD5_DIGIT_COUNT) ? EVP_md5() : nullptr;
}

// The digest is "" if the file cannot be read or hashed.
static file_digest compute_digest(const char *path, int64_t size, const EVP_MD *algorithm) {
    file_digest digest = {};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return digest;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    if (hash && EVP_DigestInit(hash, algorithm)) {
        char buffer[1 << 16];
        if (algorithm == EVP_sha1()) // git hashes a header before the contents
            EVP_DigestUpdate(hash, buffer, (size_t)sprintf(buffer, "blob %" PRId64, size) + 1);
        for (ssize_t length; (length = read(descriptor, buffer, sizeof buffer)) > 0;)
            EVP_DigestUpdate(hash, buffer, (size_t)length);
        unsigned char bytes[EVP_MAX_MD_SIZE];
        unsigned byte_count = 0;
        EVP_DigestFinal(hash, bytes, &byte_count);
        for (size_t i = 0; i < byte_count; i++)
            sprintf(digest.text + 2 * i, "%02x", bytes[i]);
    }
    EVP_MD_CTX_free(hash);
    close(descriptor);
    return digest;
}

// Checks the size and the checksum, as far as `expected` has them. Sets `digest` if it computes one.
static bool verify_file(const char *path, const http_response *expected, file_digest *digest) {
    struct stat info;
    if (stat(path, &info) != 0 || (expected->size >= 0 && info.st_size != expected->size))
        return false;
    const EVP_MD *algorithm = get_hash_algorithm(expected->etag);
    if (!algorithm)
        return true;
    *digest = compute_digest(path, info.st_size, algorithm);
    return strcmp(digest->text, expected->etag) == 0;
}

// Completes the file at `path`. After a failure it stays only if the next run can resume from it.
static pn_status resume_download(http_client *client, const repo_cache *cache, const char *file, int64_t size,
                                 const char *path, pn_error *error) {
    const bool is_resumable = size >= 0;
    if (!is_resumable)
        unlink(path);
    http_output output = {.path = path, .size = size};
    TRY(cache_create_file(path, &output.descriptor, error));
    output.offset = lseek(output.descriptor, 0, SEEK_END);
    const bool is_complete = is_resumable && output.offset >= size;
    pn_status status = is_complete ? PN_OK : http_fetch_body(client, cache, file, &output, error);
    if (status == PN_OK && fsync(output.descriptor) != 0)
        status = cache_report_write_error(path, error);
    close(output.descriptor);
    if (status != PN_OK && (!is_resumable || output.offset == 0))
        unlink(path);
    return status;
}

static pn_status download_blob(http_client *client, const repo_cache *cache, const char *file,
                               const http_response *expected, const char *blob_path, pn_error *error) {
    char partial_path[PATH_SIZE];
    cache_get_blob_path(cache, expected->etag, ".incomplete", partial_path);
    // The second attempt starts at offset 0, in case the bytes from an earlier run were corrupt.
    file_digest digests[2] = {};
    for (size_t i = 0; i < 2; i++) {
        TRY(resume_download(client, cache, file, expected->size, partial_path, error));
        const bool is_verified = verify_file(partial_path, expected, &digests[i]);
        // S3's ETags of encrypted objects only look like MD5s. Two identical downloads identify that case.
        const bool is_etag_opaque =
            is_hex_digest(digests[1].text, MD5_DIGIT_COUNT) && strcmp(digests[0].text, digests[1].text) == 0;
        if (is_verified || is_etag_opaque)
            return rename(partial_path, blob_path) == 0 ? PN_OK : cache_report_write_error(blob_path, error);
        unlink(partial_path);
    }
    return FAIL(error, PN_BAD_FILE, "%s: %s failed its checksum twice; check the proxy and HF_ENDPOINT",
                cache->repo, file);
}

static pn_status install_file(http_client *client, const repo_cache *cache, const char *file,
                              const http_response *expected, pn_error *error) {
    char path[PATH_SIZE];
    file_digest digest;
    cache_get_snapshot_path(cache, file, path);
    if (verify_file(path, expected, &digest))
        return PN_OK;
    cache_get_blob_path(cache, expected->etag, "", path);
    if (!verify_file(path, expected, &digest))
        TRY(download_blob(client, cache, file, expected, path, error));
    return cache_link_file(cache, file, expected->etag, error);
}

pn_status download_file(http_client *client, repo_cache *cache, const char *file, bool quiet, bool *exists,
                        pn_error *error) {
    http_response response;
    TRY(fetch_metadata(client, cache, file, &response, error));
    *exists = response.status == 200;
    if (!*exists)
        return cache->commit[0] ? cache_mark_absent(cache, file, response.status, error) : PN_OK;
    if (!is_safe_name(response.etag) || strchr(response.etag, '/') ||
        !is_hex_digest(response.commit, SHA1_DIGIT_COUNT))
        return FAIL(
            error, PN_BAD_FILE,
            "%s: the response for %s has no valid X-Repo-Commit or ETag; check the proxy and HF_ENDPOINT",
            cache->repo, file);
    if (!cache->commit[0])
        memcpy(cache->commit, response.commit, sizeof cache->commit);
    int lock;
    TRY(cache_lock_blob(cache, response.etag, quiet, &lock, error));
    const pn_status status = install_file(client, cache, file, &response, error);
    close(lock);
    return status;
}

#endif
