#include "hub/http.h"

#if PRENORM_HUB

#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "hub/access_token.h"
#include "hub/environment.h"
#include "hub/progress.h"

static constexpr int URL_SIZE = 16384;
static constexpr int MAX_REDIRECT_COUNT = 10;
static constexpr double MAX_RETRY_DELAY_SECONDS = 301; // the hub's rate limit window, plus one

struct http_client {
    CURL *curl;
    char endpoint[PATH_SIZE];
    char authorization_header[ACCESS_TOKEN_SIZE + 32]; // "" without a token
    bool quiet;
    bool has_connected; // connection errors are retried only once the network is known to work
};

// One attempt at a request, with its redirects.
typedef struct {
    http_client *client;
    http_output *output; // nullptr for HEAD
    progress_bar bar;
    http_response response;
    CURLcode result;
    double timeout_seconds;
    uint64_t last_activity_ns;
    bool has_body_started;
    int write_errno;
} request_attempt;

// A header of the latest response, or "".
static const char *get_header(CURL *curl, const char *name) {
    struct curl_header *header;
    return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

// A redirect describes the file in X-Linked headers, which take precedence over the storage host's.
static void read_response_headers(CURL *curl, http_response *response) {
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response->status);
    const bool is_final = response->status == 200;
    snprintf(response->error_code, HUB_NAME_SIZE, "%s", get_header(curl, "X-Error-Code"));
    snprintf(response->error_message, HUB_NAME_SIZE, "%s", get_header(curl, "X-Error-Message"));
    if (!response->commit[0])
        snprintf(response->commit, HUB_NAME_SIZE, "%s", get_header(curl, "X-Repo-Commit"));
    if (!response->etag[0]) {
        const char *etag = get_header(curl, "X-Linked-Etag");
        etag = !*etag && is_final ? get_header(curl, "ETag") : etag;
        etag += strspn(etag, "W/");
        etag += strspn(etag, "\"");
        snprintf(response->etag, HUB_NAME_SIZE, "%.*s", (int)strcspn(etag, "\""), etag);
    }
    const char *size = get_header(curl, "X-Linked-Size");
    size = !*size && is_final ? get_header(curl, "Content-Length") : size;
    if (response->size < 0 && *size)
        response->size = strtoll(size, nullptr, 10);
}

// The delay that the latest response asks for, or 0. RateLimit reads: "resolvers";r=<remaining>;t=<seconds>.
static double get_requested_delay(CURL *curl, long status) {
    char seconds[16];
    const char *limit = status == 429 ? strchr(get_header(curl, "RateLimit"), ';') : nullptr;
    if (limit && sscanf(limit, "; r = 0 ; t = %15[0-9]", seconds) == 1)
        return strtod(seconds, nullptr) + 1;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    return (double)retry_after;
}

static size_t write_body(const char *data, size_t, size_t length, void *user) {
    request_attempt *attempt = user;
    http_output *output = attempt->output;
    long status = 0;
    curl_easy_getinfo(attempt->client->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status != 200 && status != 206)
        return length;
    if (status == 200 && !attempt->has_body_started)
        output->offset = 0; // the server ignored Range
    attempt->has_body_started = true;
    if (output->size >= 0 && (int64_t)length > output->size - output->offset)
        return 0;
    for (size_t written_count = 0; written_count < length;) {
        const ssize_t count =
            pwrite(output->descriptor, data + written_count, length - written_count, output->offset);
        if (count < 0) {
            attempt->write_errno = errno;
            return 0;
        }
        written_count += (size_t)count;
        output->offset += count;
    }
    attempt->last_activity_ns = clock_get_ns();
    progress_draw_bar(&attempt->bar, output->offset, output->size);
    return length;
}

// libcurl calls this at least once a second, also while it connects.
static int has_timed_out(void *user, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const request_attempt *attempt = user;
    return (double)(clock_get_ns() - attempt->last_activity_ns) / 1e9 > attempt->timeout_seconds;
}

// Whether `url` has the endpoint's scheme, host and port.
static bool has_endpoint_origin(const http_client *client, const char *url) {
    const char *host = strchr(client->endpoint, '/') + 2;
    const size_t length = (size_t)(host - client->endpoint) + strcspn(host, "/");
    return strncasecmp(url, client->endpoint, length) == 0 && url[length] == '/';
}

static void send_request(request_attempt *attempt, const char *url) {
    http_client *client = attempt->client;
    CURL *curl = client->curl;
    struct curl_slist public_headers = {"Accept-Encoding: identity", nullptr};
    struct curl_slist authorized_headers = {client->authorization_header, &public_headers};
    const bool sends_token = client->authorization_header[0] && has_endpoint_origin(client, url);
    const int64_t offset = attempt->output ? attempt->output->offset : 0;
    char range[32];
    snprintf(range, sizeof range, "%" PRId64 "-", offset);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, attempt->output ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, sends_token ? &authorized_headers : &public_headers);
    curl_easy_setopt(curl, CURLOPT_RANGE, offset ? range : nullptr);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, attempt);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, attempt);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    attempt->last_activity_ns = clock_get_ns();
    attempt->result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);

    long request_size = 0;
    curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &request_size);
    client->has_connected |= request_size > 0;
    if (attempt->result == CURLE_OK)
        read_response_headers(curl, &attempt->response);
}

// CURLOPT_FOLLOWLOCATION would send HEAD on to the storage host, whose signed URLs may allow only GET.
static void follow_redirects(request_attempt *attempt, const char *first_url) {
    http_response *response = &attempt->response;
    char url[URL_SIZE];
    snprintf(url, sizeof url, "%s", first_url);
    for (int redirect_count = 0; redirect_count < MAX_REDIRECT_COUNT; redirect_count++) {
        send_request(attempt, url);
        const char *location = nullptr;
        curl_easy_getinfo(attempt->client->curl, CURLINFO_REDIRECT_URL, &location);
        if (attempt->result != CURLE_OK || !location)
            return;
        const bool is_metadata_complete =
            response->commit[0] && response->etag[0] &&
            (response->size >= 0 || !has_endpoint_origin(attempt->client, location));
        if (!attempt->output && is_metadata_complete) {
            response->status = 200;
            return;
        }
        if (snprintf(url, sizeof url, "%s", location) >= URL_SIZE)
            break;
    }
    attempt->result = CURLE_TOO_MANY_REDIRECTS;
}

static pn_status check_attempt(const request_attempt *attempt, const char *url, bool *is_retryable,
                               pn_error *error) {
    const http_output *output = attempt->output;
    const CURLcode result = attempt->result;
    *is_retryable = false;
    if (output && attempt->write_errno) {
        errno = attempt->write_errno;
        return cache_report_write_error(output->path, error);
    }
    if (result == CURLE_WRITE_ERROR)
        return FAIL(error, PN_BAD_FILE, "%s: the body is longer than the declared size; check HF_ENDPOINT",
                    url);
    if (result == CURLE_UNSUPPORTED_PROTOCOL || result == CURLE_TOO_MANY_REDIRECTS)
        return FAIL(error, PN_IO, "%s: too many redirects, or one to an invalid URL; check HF_ENDPOINT", url);
    if (result != CURLE_OK) {
        *is_retryable = attempt->client->has_connected;
        return FAIL(error, PN_IO, "cannot %s %s: %s; check the network and retry, or name a local directory",
                    *is_retryable ? "download" : "reach", url,
                    result == CURLE_ABORTED_BY_CALLBACK ? "timed out" : curl_easy_strerror(result));
    }
    const long status = attempt->response.status;
    const bool is_transient =
        status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
    *is_retryable = is_transient || status < 300;
    if (is_transient || (output && status >= 300)) {
        error_set(error, PN_IO, "%s: HTTP %ld%s; retry later", url, status,
                  status == 429 ? ", too many requests" : "");
        return http_append_server_message(&attempt->response, PN_IO, error);
    }
    if (output && output->offset < output->size)
        return FAIL(error, PN_IO, "%s: the body is shorter than the declared size; retry the download", url);
    return PN_OK;
}

static pn_status request_with_retries(http_client *client, const repo_cache *cache, const char *file,
                                      http_output *output, http_response *response, pn_error *error) {
    // Requesting by commit keeps a push during the download from mixing two versions.
    char *revision = curl_easy_escape(client->curl, cache->commit[0] ? cache->commit : cache->revision, 0);
    if (!revision)
        return OUT_OF_MEMORY(error);
    char url[URL_SIZE];
    snprintf(url, sizeof url, "%s/%s/resolve/%s/%s", client->endpoint, cache->repo, revision, file);
    curl_free(revision);

    static const double backoff_seconds[] = {0.05, 0.2, 1, 4, 8};
    const char *timeout_variable = output ? "HF_HUB_DOWNLOAD_TIMEOUT" : "HF_HUB_ETAG_TIMEOUT";
    int64_t max_offset = 0;
    for (size_t retry_count = 0;; retry_count++) {
        request_attempt attempt = {.client = client,
                                   .output = output,
                                   .bar = progress_create_bar(output && !client->quiet ? file : nullptr),
                                   .response.size = -1,
                                   .timeout_seconds = environment_get_seconds(timeout_variable, 10)};
        follow_redirects(&attempt, url);
        progress_erase_bar(&attempt.bar);
        *response = attempt.response;
        if (output && output->offset > max_offset) {
            max_offset = output->offset;
            retry_count = 0;
        }
        bool is_retryable;
        const pn_status status = check_attempt(&attempt, url, &is_retryable, error);
        const double requested_delay = get_requested_delay(client->curl, response->status);
        if (status == PN_OK || !is_retryable || retry_count == COUNT(backoff_seconds) ||
            requested_delay > MAX_RETRY_DELAY_SECONDS)
            return status;
        const double delay = requested_delay > 0 ? requested_delay : backoff_seconds[retry_count];
        if (delay >= 1 && !client->quiet)
            fprintf(stderr, "%s: retrying in %.0f s\n", url, delay);
        usleep((useconds_t)(delay * 1e6));
    }
}

pn_status http_fetch_metadata(http_client *client, const repo_cache *cache, const char *file,
                              http_response *response, pn_error *error) {
    return request_with_retries(client, cache, file, nullptr, response, error);
}

pn_status http_fetch_body(http_client *client, const repo_cache *cache, const char *file, http_output *output,
                          pn_error *error) {
    http_response response;
    return request_with_retries(client, cache, file, output, &response, error);
}

pn_status http_append_server_message(const http_response *response, pn_status status, pn_error *error) {
    if (error && response->error_message[0])
        error_set(error, status, "%s (server message: %s)", error->message, response->error_message);
    return status;
}

static void configure_curl(CURL *curl) {
    const char *ca_bundle = environment_get_string("CURL_CA_BUNDLE", nullptr);
    ca_bundle =
        environment_get_string("SSL_CERT_FILE", environment_get_string("REQUESTS_CA_BUNDLE", ca_bundle));
    const char *ca_directory = environment_get_string("SSL_CERT_DIR", nullptr);
    if (ca_bundle)
        curl_easy_setopt(curl, CURLOPT_CAINFO, ca_bundle);
    if (ca_directory)
        curl_easy_setopt(curl, CURLOPT_CAPATH, ca_directory);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "prenorm/" PN_VERSION);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, write_body);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, has_timed_out);
}

pn_status http_open_client(bool quiet, http_client **client, pn_error *error) {
    const char *endpoint = environment_get_string("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    const bool is_http =
        strncasecmp(endpoint, "https://", 8) == 0 || strncasecmp(endpoint, "http://", 7) == 0;
    if (!is_http || length <= strlen("https:") || length >= PATH_SIZE)
        return FAIL(error, PN_INVALID, "HF_ENDPOINT=%.300s: not an https:// or http:// URL", endpoint);
    http_client *created = calloc(1, sizeof *created);
    if (!created)
        return OUT_OF_MEMORY(error);
    created->curl = curl_easy_init();
    if (!created->curl) {
        free(created);
        return OUT_OF_MEMORY(error);
    }
    configure_curl(created->curl);
    snprintf(created->endpoint, sizeof created->endpoint, "%.*s", (int)length, endpoint);
    created->quiet = quiet;
    char token[ACCESS_TOKEN_SIZE];
    access_token_read(token);
    if (token[0])
        sprintf(created->authorization_header, "Authorization: Bearer %s", token);
    *client = created;
    return PN_OK;
}

void http_close_client(http_client *client) {
    if (client)
        curl_easy_cleanup(client->curl);
    free(client);
}

#endif
