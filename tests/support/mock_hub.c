#include "support/mock_hub.h"

#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>
#if PRENORM_HUB
#include <openssl/evp.h>
#endif

#include "support/test.h"

enum { HUB, STORAGE, REFUSING, HOST_COUNT };
static constexpr int WORKER_COUNT = 3;

mock_hub hub;
static mock_file files[32];
static size_t file_count;
static int sockets[HOST_COUNT], ports[HOST_COUNT], stop_pipe[2];
static pthread_t workers[WORKER_COUNT];

static bool is_lfs_file(const char *name) { return strstr(name, ".safetensors") && !strstr(name, ".json"); }

static mock_file *find_file(const char *name) {
    for (size_t i = 0; i < file_count; i++)
        if (strcmp(files[i].name, name) == 0)
            return &files[i];
    return nullptr;
}

mock_file *mock_hub_add_file(const char *name, const char *text) {
    assert_true(file_count < COUNT(files));
    mock_file *file = find_file(name) ? find_file(name) : &files[file_count++];
    *file = (mock_file){.name = name, .text = text};
#if PRENORM_HUB
    char header[32];
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    EVP_DigestInit(hash, is_lfs_file(name) ? EVP_sha256() : EVP_sha1());
    if (!is_lfs_file(name))
        EVP_DigestUpdate(hash, header, sprintf(header, "blob %zu", strlen(text)) + 1);
    EVP_DigestUpdate(hash, text, strlen(text));
    EVP_DigestFinal(hash, digest, &length);
    EVP_MD_CTX_free(hash);
    for (size_t i = 0; i < length; i++)
        sprintf(file->etag + 2 * i, "%02x", digest[i]);
#endif
    return file;
}

static void send_headers(int connection, size_t length, const char *status_and_headers) {
    dprintf(connection, "HTTP/1.1 %s\r\n", status_and_headers);
    if (!hub.omits_length)
        dprintf(connection, "Content-Length: %zu\r\n", length);
    dprintf(connection, "Connection: close\r\n\r\n");
}

static void send_bytes(int connection, mock_file *file, size_t start_offset, size_t end_offset) {
    file->sent_byte_count += end_offset - start_offset;
    send(connection, file->text + start_offset, end_offset - start_offset, 0);
}

static void send_file(int connection, mock_file *file, const char *request) {
    const bool has_fault = atomic_fetch_sub(&file->remaining_fault_count, 1) > 0;
    const char *range = hub.ignores_range ? nullptr : strstr(request, "Range: bytes=");
    const size_t size = strlen(file->text),
                 start_offset = range ? strtoul(strchr(range, '=') + 1, nullptr, 10) : 0;
    const size_t middle_offset = (start_offset + size) / 2;
    file->get_count++;
    if (has_fault && file->fault == FAULT_RESPONSE) {
        send_headers(connection, 4, file->response);
        send(connection, "oops", 4, 0);
        return;
    }
    char headers[128] = "200 OK";
    if (range)
        sprintf(headers, "206 Partial Content\r\nContent-Range: bytes %zu-%zu/%zu", start_offset, size - 1,
                size);
    const bool is_too_long = has_fault && file->fault == FAULT_TOO_LONG;
    send_headers(connection, size - start_offset + is_too_long, headers);
    const bool is_corrupt = has_fault && file->fault == FAULT_CORRUPT;
    if (is_corrupt || is_too_long)
        send(connection, "?", 1, 0);
    send_bytes(connection, file, start_offset + is_corrupt, middle_offset);
    if (has_fault && file->fault == FAULT_STALL)
        recv(connection, headers, 1, 0); // until the client disconnects
    if (has_fault && file->fault == FAULT_DELAY)
        usleep(300000);
    if (!has_fault || (file->fault != FAULT_DISCONNECT && file->fault != FAULT_STALL))
        send_bytes(connection, file, middle_offset, size);
}

static void respond_to_request(int connection, int host, const char *request) {
    const char *authorization = strstr(request, "Authorization:");
    const bool has_token = authorization;
    if (has_token)
        sscanf(authorization, "Authorization: Bearer %255[^\r]", hub.last_token);
    if (hub.request_count++ == 0)
        sscanf(request, "%255[^\r]", hub.first_request);
    hub.storage_request_count += host == STORAGE;
    *(host == HUB ? &hub.token_count : &hub.storage_token_count) += has_token;

    char name[256] = "", headers[1024];
    const bool is_resolve_request = sscanf(request, "%*s /" MOCK_REPO "/resolve/%*[^/]/%255s", name) == 1;
    const bool is_known_path = is_resolve_request || sscanf(request, "%*s /files/%255s", name) == 1;
    mock_file *file = find_file(name);
    if (hub.response || !is_known_path) {
        send_headers(connection, 0,
                     hub.response ? hub.response : "401 Unauthorized\r\nX-Error-Code: RepoNotFound");
    } else if (!file) {
        send_headers(connection, 0, hub.absent_response);
    } else if (is_resolve_request && !hub.is_mirror && is_lfs_file(name)) {
        sprintf(headers,
                "302 Found\r\nLocation: http://127.0.0.1:%d/files/%s\r\nX-Repo-Commit: %s\r\n"
                "ETag: \"of-the-redirect\"\r\nX-Linked-Etag: \"%s\"\r\n%s: %zu",
                ports[STORAGE], name, hub.commit, file->etag, hub.omits_length ? "X-Unused" : "X-Linked-Size",
                strlen(file->text));
        send_headers(connection, 0, headers);
    } else if (is_resolve_request && !hub.is_mirror) {
        sprintf(headers, "307 Temporary Redirect\r\nLocation: /files/%s\r\nX-Repo-Commit: %s", name,
                hub.commit);
        send_headers(connection, 0, headers);
    } else if (strncmp(request, "HEAD", 4) == 0) {
        sprintf(headers, "200 OK\r\nx-repo-commit: %s\r\netag: W/\"%s\"", hub.commit, file->etag);
        send_headers(connection, strlen(file->text), headers);
    } else {
        send_file(connection, file, request);
    }
}

static void serve_connection(int host) {
    const int connection = accept(sockets[host], nullptr, nullptr);
    if (connection < 0)
        return; // another worker accepted it
    char request[8192] = "";
    size_t length = 0;
    for (ssize_t received_count = 1; received_count > 0 && !strstr(request, "\r\n\r\n");
         length += received_count)
        received_count = recv(connection, request + length, sizeof request - 1 - length, 0);
    respond_to_request(connection, host, request);
    shutdown(connection, SHUT_RDWR); // a forked child may hold a copy
    close(connection);
}

static void *run_worker(void *) {
    struct pollfd events[] = {
        {sockets[HUB], POLLIN, 0}, {sockets[STORAGE], POLLIN, 0}, {stop_pipe[0], POLLIN, 0}};
    while (poll(events, COUNT(events), -1) < 0 || !events[2].revents)
        serve_connection(events[HUB].revents ? HUB : STORAGE);
    return nullptr;
}

static void set_endpoint(int host) {
    char url[64];
    sprintf(url, "http://127.0.0.1:%d/", ports[host]);
    setenv("HF_ENDPOINT", url, 1);
}

void mock_hub_refuse_connections() { set_endpoint(REFUSING); }

int mock_hub_start(void **) {
    hub = (mock_hub){.home = create_temp_directory(),
                     .commit = MOCK_COMMIT,
                     .absent_response = "404 Not Found\r\nX-Error-Code: EntryNotFound"};
    file_count = 0;
    signal(SIGPIPE, SIG_IGN);
    for (int host = 0; host < HOST_COUNT; host++) {
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
        socklen_t length = sizeof address;
        sockets[host] = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
        if (sockets[host] < 0 || bind(sockets[host], (struct sockaddr *)&address, length) != 0 ||
            getsockname(sockets[host], (struct sockaddr *)&address, &length) != 0 ||
            (host != REFUSING && listen(sockets[host], 16) != 0))
            return -1;
        ports[host] = ntohs(address.sin_port);
    }
    static const char *const inherited_variables[] = {
        "HF_HUB_CACHE",  "HUGGINGFACE_HUB_CACHE",   "HF_HUB_OFFLINE",      "TRANSFORMERS_OFFLINE",
        "HF_TOKEN",      "HUGGING_FACE_HUB_TOKEN",  "HF_PROFILE",          "HF_OIDC_RESOURCE",
        "HF_TOKEN_PATH", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DISABLE_IMPLICIT_TOKEN"};
    for (size_t i = 0; i < COUNT(inherited_variables); i++)
        unsetenv(inherited_variables[i]);
    setenv("HF_HOME", hub.home, 1);
    setenv("no_proxy", "*", 1);
    set_endpoint(HUB);
    int result = pipe(stop_pipe);
    for (int i = 0; i < WORKER_COUNT; i++)
        result |= pthread_create(&workers[i], nullptr, run_worker, nullptr);
    return result;
}

int mock_hub_stop(void **) {
    if (write(stop_pipe[1], "", 1) != 1)
        return -1;
    for (int i = 0; i < WORKER_COUNT; i++)
        pthread_join(workers[i], nullptr);
    for (int host = 0; host < HOST_COUNT; host++)
        close(sockets[host]);
    return close(stop_pipe[0]) | close(stop_pipe[1]);
}

const char *mock_hub_capture_warnings(const char *name, const hub_options *options) {
    static char warnings[4096];
    char directory[PATH_SIZE];
    FILE *capture = tmpfile();
    const int original_stderr = dup(STDERR_FILENO);
    if (!capture || original_stderr < 0)
        fail_test(__FILE__, __LINE__, "cannot redirect stderr");
    dup2(fileno(capture), STDERR_FILENO);
    pn_error error = {};
    const pn_status status = hub_fetch(name, options, directory, &error);
    dup2(original_stderr, STDERR_FILENO);
    close(original_stderr);
    const ssize_t length = pread(fileno(capture), warnings, sizeof warnings - 1, 0);
    fclose(capture);
    if (status != PN_OK || length < 0)
        fail_test(__FILE__, __LINE__, "%s", error.message);
    warnings[length] = '\0';
    return warnings;
}

const char *mock_hub_get_cache_path(const char *name) {
    static char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/hub/models--org--model/%s", hub.home, name);
    return path;
}
