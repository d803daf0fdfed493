// A hub on loopback that serves one repo, org/model, with fault injection. As on the real one, small
// files redirect within the host, and weights redirect to a storage host, which is a second port.
#pragma once

#include <stdatomic.h>

#include "hub/hub.h"

#define MOCK_REPO "org/model"
#define MOCK_CONFIG "{\"model_type\": \"gpt2\"}"
#define MOCK_COMMIT "1111111111111111111111111111111111111111"

// The fault injected into a GET.
typedef enum {
    FAULT_DISCONNECT,
    FAULT_STALL,
    FAULT_DELAY,
    FAULT_CORRUPT,
    FAULT_TOO_LONG,
    FAULT_RESPONSE
} mock_fault;

typedef struct {
    const char *name, *text;
    char etag[65];
    const char *response; // for FAULT_RESPONSE: a status and headers
    mock_fault fault;
    atomic_int remaining_fault_count;
    atomic_int get_count;
    atomic_size_t sent_byte_count;
} mock_file;

// Change it only between fetches.
typedef struct {
    const char *home;            // HF_HOME
    const char *commit;          // the head of every branch
    const char *response;        // if set, the status and headers of every response
    const char *absent_response; // the status and headers for a missing file
    bool is_mirror;              // no redirects
    bool omits_length;           // no Content-Length or X-Linked-Size
    bool ignores_range;
    atomic_int request_count, storage_request_count;
    atomic_int token_count, storage_token_count; // requests with an Authorization header
    char last_token[256];
    char first_request[256];
} mock_hub;

extern mock_hub hub;

// A cmocka setup and teardown. They create an empty repo and an empty cache, and point the environment at
// them.
int mock_hub_start(void **state);
int mock_hub_stop(void **state);
#define HUB_TEST(name) cmocka_unit_test_setup_teardown(name, mock_hub_start, mock_hub_stop)

// Adds or replaces a file. Both strings must outlive the test.
mock_file *mock_hub_add_file(const char *name, const char *text);

// Points HF_ENDPOINT at a port of the mock's that refuses connections.
void mock_hub_refuse_connections();

// Calls hub_fetch, which must succeed, and returns what it wrote to stderr, valid until the next call.
const char *mock_hub_capture_warnings(const char *name, const hub_options *options);

// The path of `name` in the repo's cache directory, valid until the next call.
const char *mock_hub_get_cache_path(const char *name);
