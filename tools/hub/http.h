// Requests to the hub: redirects, the access token, timeouts, retries and resumption.
#pragma once

#include "hub/cache.h"

typedef struct http_client http_client;

// A file's metadata from the response headers. The strings are untrusted, and "" if the header is missing.
typedef struct {
    long status;
    char error_code[HUB_NAME_SIZE];
    char error_message[HUB_NAME_SIZE];
    char commit[HUB_NAME_SIZE];
    char etag[HUB_NAME_SIZE];
    int64_t size; // -1 if unknown
} http_response;

// The file that receives a response body.
typedef struct {
    const char *path; // for error messages
    int descriptor;
    int64_t offset; // bytes already in the file
    int64_t size;   // expected bytes; -1 if unknown
} http_output;

[[nodiscard]] pn_status http_open_client(bool quiet, http_client **client, pn_error *error);
void http_close_client(http_client *client);

// Both request `file` at the cache's commit, or at its revision while the commit is unknown.
// HEAD returns PN_OK for an HTTP error that is not retryable, and leaves it to the caller.
[[nodiscard]] pn_status http_fetch_metadata(http_client *client, const repo_cache *cache, const char *file,
                                            http_response *response, pn_error *error);
[[nodiscard]] pn_status http_fetch_body(http_client *client, const repo_cache *cache, const char *file,
                                        http_output *output, pn_error *error);

// Appends the response's X-Error-Message, if any, to `error`. Returns `status`.
[[nodiscard]] pn_status http_append_server_message(const http_response *response, pn_status status,
                                                   pn_error *error);
