// Downloads from the mock hub: file selection, access tokens and fault recovery.
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "hub/cache.h"
#include "hub/hub.h"
#include "support/mock_hub.h"
#include "support/test.h"

#define NEWER_COMMIT "2222222222222222222222222222222222222222"
#define INDEX "model.safetensors.index.json"

static constexpr int WEIGHTS_SIZE = 200000;

static const hub_options default_options = {.quiet = true}, refresh = {.quiet = true, .refresh = true};
static char directory[PATH_SIZE];

static void add_small_files() {
    mock_hub_add_file("config.json", MOCK_CONFIG);
    mock_hub_add_file("tokenizer.json", "{\"model\": 1}");
}

// Returns the weights, whose first `faults` downloads have the fault.
static mock_file *add_model(mock_fault fault, int fault_count) {
    static char text[WEIGHTS_SIZE + 1];
    uint64_t seed = 1;
    for (size_t i = 0; i < WEIGHTS_SIZE; i++)
        text[i] = (char)('a' + draw_random_index(&seed, 26));
    add_small_files();
    mock_file *weights = mock_hub_add_file("model.safetensors", text);
    weights->fault = fault;
    weights->remaining_fault_count = fault_count;
    return weights;
}

static void assert_file_equals(const char *path, const char *expected) {
    char *text = read_file(path, nullptr);
    assert_true(strcmp(text, expected) == 0);
    free(text);
}

static void assert_fetches(const hub_options *options, const mock_file *file) {
    char path[PATH_SIZE];
    assert_ok(hub_fetch(MOCK_REPO, options, directory, &error));
    assert_ok(path_join(path, directory, file->name, &error));
    assert_file_equals(path, file->text);
}

static void assert_fetch_fails(pn_status status, const char *message) {
    assert_fails(hub_fetch(MOCK_REPO, &default_options, directory, &error), status, message);
}

static void assert_next_fetch_is_local() {
    hub.request_count = 0;
    assert_ok(hub_fetch(MOCK_REPO, &default_options, directory, &error));
    assert_int_equal(hub.request_count, 0);
}

// -1 if there is no such blob.
static off_t get_blob_size(const mock_file *file, const char *suffix) {
    char name[128];
    struct stat status;
    sprintf(name, "blobs/%s%s", file->etag, suffix);
    return stat(mock_hub_get_cache_path(name), &status) == 0 ? status.st_size : -1;
}

static void assert_snapshot_is_unusable(const mock_file *weights) {
    assert_int_equal(get_blob_size(weights, ""), -1);
    assert_fails(hub_fetch(MOCK_REPO "@" MOCK_COMMIT, &(hub_options){.offline = true}, directory, &error),
                 PN_NOT_FOUND, "only partly");
}

// The child re-executes this program, since the mock's threads may hold locks at the fork.
static const char *program_path;
static pid_t fetch_in_child() {
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        _exit(execl(program_path, program_path, MOCK_REPO, nullptr));
    return child;
}

static int wait_for_child(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

TEST(the_cache_has_the_layout_of_huggingface_hub) {
    assert_fetches(&default_options, add_model(FAULT_DISCONNECT, 0));
    assert_string_equal(directory, mock_hub_get_cache_path("snapshots/" MOCK_COMMIT));
    assert_file_equals(mock_hub_get_cache_path("refs/main"), MOCK_COMMIT);
    assert_file_equals(mock_hub_get_cache_path(".no_exist/" MOCK_COMMIT "/generation_config.json"), "");
    char target[PATH_SIZE] = "";
    assert_true(readlink(mock_hub_get_cache_path("snapshots/" MOCK_COMMIT "/config.json"), target, 100) > 0);
    assert_string_equal(target, "../../blobs/7eb84e812bad01767dcf9cf8a2d84ef428949cad"); // git hash-object
    assert_next_fetch_is_local();
}

TEST(only_the_needed_files_are_fetched) {
    const mock_file *weights = add_model(FAULT_DISCONNECT, 0);
    const mock_file *vocabulary = mock_hub_add_file("vocab.txt", "a");
    const mock_file *pooling = mock_hub_add_file("1_Pooling/config.json", "{\"mean\": 1}");
    mock_hub_add_file("modules.json", "[{\"path\": \"\"}, {\"path\": \"1_Pooling\"}]");
    assert_fetches(&(hub_options){.quiet = true, .tokenizer_only = true},
                   mock_hub_add_file("tokenizer_config.json", ""));
    assert_int_equal(weights->get_count + pooling->get_count, 0);
    assert_fetches(&default_options, pooling);
    assert_int_equal(weights->get_count, 1);
    assert_int_equal(vocabulary->get_count, 0);
}

TEST(shards_and_a_split_tokenizer_are_each_fetched_once) {
    const mock_file *const files[] = {
        mock_hub_add_file("config.json", MOCK_CONFIG),
        mock_hub_add_file("vocab.json", "{\"a\": 0}"),
        mock_hub_add_file("merges.txt", "a b"),
        mock_hub_add_file("added_tokens.json", "{\"b\": 1}"),
        mock_hub_add_file("a.safetensors", "first"),
        mock_hub_add_file("b.safetensors", "second"),
        mock_hub_add_file(INDEX, "{\"weight_map\": {\"x\": \"a.safetensors\", \"y\": \"b.safetensors\", "
                                 "\"z\": \"a.safetensors\"}}")};
    for (size_t i = 0; i < COUNT(files); i++) {
        assert_fetches(&default_options, files[i]);
        assert_int_equal(files[i]->get_count, 1);
    }
    assert_next_fetch_is_local();
}

TEST(a_model_without_a_tokenizer_is_fetched_and_then_local) {
    mock_hub_add_file("config.json", MOCK_CONFIG);
    assert_fetches(&default_options, mock_hub_add_file("model.safetensors", "weights"));
    assert_next_fetch_is_local();
    assert_fails(hub_fetch(MOCK_REPO, &(hub_options){.tokenizer_only = true}, directory, &error),
                 PN_NOT_FOUND, "--tokenizer gpt2");
}

TEST(a_config_alone_is_fetched_if_the_tokenizer_is_optional) {
    const mock_file *weights = mock_hub_add_file("model.safetensors", "weights");
    assert_fetches(&(hub_options){.quiet = true, .tokenizer_only = true, .tokenizer_optional = true},
                   mock_hub_add_file("config.json", MOCK_CONFIG));
    assert_int_equal(weights->get_count, 0);
}

TEST(a_mirror_may_respond_to_a_missing_file_with_403) {
    hub.is_mirror = true;
    hub.absent_response = "403 Forbidden";
    assert_fetches(&default_options, add_model(FAULT_DISCONNECT, 0));
    assert_false(file_exists(mock_hub_get_cache_path(".no_exist/" MOCK_COMMIT), "modules.json"));
    assert_next_fetch_is_local();
}

TEST(a_revision_is_escaped_in_the_url) {
    add_model(FAULT_DISCONNECT, 0);
    assert_ok(hub_fetch(MOCK_REPO "@refs/pr/1", &default_options, directory, &error));
    assert_contains(hub.first_request, "/resolve/refs%2Fpr%2F1/config.json");
    assert_file_equals(mock_hub_get_cache_path("refs/refs/pr/1"), MOCK_COMMIT);
}

TEST(refresh_moves_to_a_newer_commit_only_after_its_download_completes) {
    const mock_file *weights = add_model(FAULT_DISCONNECT, 0);
    assert_fetches(&default_options, weights);
    hub.commit = NEWER_COMMIT;
    mock_file *tokenizer = mock_hub_add_file("tokenizer.json", "{\"model\": 2}");
    tokenizer->fault = FAULT_CORRUPT;
    tokenizer->remaining_fault_count = 2;
    assert_fails(hub_fetch(MOCK_REPO, &refresh, directory, &error), PN_BAD_FILE, "checksum");
    assert_next_fetch_is_local();
    assert_contains(directory, MOCK_COMMIT);
    assert_fetches(&refresh, tokenizer);
    assert_file_equals(mock_hub_get_cache_path("refs/main"), NEWER_COMMIT);
    assert_int_equal(weights->get_count, 1);
    mock_hub_refuse_connections();
    assert_fails(hub_fetch(MOCK_REPO, &refresh, directory, &error), PN_IO, "cannot reach");
}

TEST(refresh_repairs_a_corrupt_file) {
    const mock_file *weights = add_model(FAULT_DISCONNECT, 0);
    assert_fetches(&default_options, weights);
    write_file(directory, weights->name, "cut", 3);
    assert_fetches(&refresh, weights);
}

TEST(a_dropped_connection_resumes_for_as_long_as_it_makes_progress) {
    const mock_file *weights = add_model(FAULT_DISCONNECT, 7);
    assert_fetches(&default_options, weights);
    assert_int_equal(weights->get_count, 8);
    assert_int_equal(weights->sent_byte_count, WEIGHTS_SIZE);
}

TEST(a_range_request_answered_with_200_restarts_at_offset_zero) {
    hub.ignores_range = true;
    const mock_file *weights = add_model(FAULT_DISCONNECT, 1);
    assert_fetches(&default_options, weights);
    assert_int_equal(weights->get_count, 2);
}

TEST(a_stall_times_out_and_resumes) {
    const mock_file *weights = add_model(FAULT_STALL, 1);
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5", 1);
    assert_fetches(&default_options, weights);
    assert_true(weights->get_count >= 2);
}

TEST(download_accepts_large_timeout) {
    const mock_file *weights = add_model(FAULT_DELAY, 1);
    setenv("HF_HUB_DOWNLOAD_TIMEOUT", "99999999999999999999", 1);
    setenv("HF_HUB_ETAG_TIMEOUT", "1500000000", 1);
    assert_fetches(&default_options, weights);
    assert_int_equal(weights->get_count, 1);
}

TEST(a_503_is_retried) {
    mock_file *weights = add_model(FAULT_RESPONSE, 2);
    weights->response = "503 Service Unavailable";
    assert_fetches(&default_options, weights);
    assert_int_equal(weights->get_count, 3);
}

TEST(a_429_waits_for_retry_after) {
    mock_file *weights = add_model(FAULT_RESPONSE, 1);
    weights->response = "429 Too Many Requests\r\nRetry-After: 1";
    const uint64_t start = clock_get_ns();
    assert_fetches(&default_options, weights);
    assert_true(clock_get_ns() - start >= 1000000000);
}

TEST(a_wrong_checksum_is_retried_once_and_never_kept) {
    const mock_file *weights = add_model(FAULT_CORRUPT, 3);
    assert_fetch_fails(PN_BAD_FILE, "model.safetensors failed its checksum twice");
    assert_snapshot_is_unusable(weights);
    assert_int_equal(get_blob_size(weights, ".incomplete"), -1);
    assert_fetches(&default_options, weights);
}

TEST(a_body_longer_than_declared_is_rejected) {
    const mock_file *weights = add_model(FAULT_TOO_LONG, 1);
    assert_fetch_fails(PN_BAD_FILE, "longer than the declared size");
    assert_snapshot_is_unusable(weights);
    assert_fetches(&default_options, weights);
}

TEST(a_full_disk_is_reported_and_keeps_the_partial_blob) {
    const mock_file *weights = add_model(FAULT_DISCONNECT, 0);
    struct rlimit original_limit;
    getrlimit(RLIMIT_FSIZE, &original_limit);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){5000, original_limit.rlim_max});
    pn_error error = {};
    const pn_status status = hub_fetch(MOCK_REPO, &default_options, directory, &error);
    setrlimit(RLIMIT_FSIZE, &original_limit);
    assert_int_equal(status, PN_IO);
    assert_contains(error.message, "free space");
    assert_int_equal(get_blob_size(weights, ".incomplete"), 5000);
    assert_snapshot_is_unusable(weights);
    assert_fetches(&default_options, weights);
}

TEST(a_killed_download_resumes_in_the_next_run) {
    const mock_file *weights = add_model(FAULT_STALL, 1);
    const pid_t child = fetch_in_child();
    for (int i = 0; i < 10000 && get_blob_size(weights, ".incomplete") < WEIGHTS_SIZE / 2; i++)
        usleep(1000);
    kill(child, SIGKILL);
    assert_true(WIFSIGNALED(wait_for_child(child)));
    assert_snapshot_is_unusable(weights);
    assert_fetches(&default_options, weights);
    assert_int_equal(weights->sent_byte_count, WEIGHTS_SIZE);
}

TEST(concurrent_processes_download_one_copy) {
    const mock_file *weights = add_model(FAULT_DELAY, 1);
    const pid_t first = fetch_in_child(), second = fetch_in_child();
    assert_int_equal(wait_for_child(first), 0);
    assert_int_equal(wait_for_child(second), 0);
    assert_fetches(&(hub_options){.offline = true}, weights);
    assert_int_equal(weights->get_count, 1);
}

TEST(the_token_goes_to_the_hub_and_never_to_another_port) {
    const mock_file *weights = add_model(FAULT_DISCONNECT, 1);
    setenv("HF_TOKEN", "secret", 1);
    assert_fetches(&default_options, weights);
    assert_int_equal(hub.storage_request_count, 2);
    assert_int_equal(hub.storage_token_count, 0);
    assert_int_equal(hub.token_count, hub.request_count - 2);
}

TEST(the_token_file_may_have_a_bom_and_crlf) {
    static const char text[] = "\xEF\xBB\xBFsecret\r\n";
    add_small_files();
    write_file(hub.home, "token", text, sizeof text - 1);
    assert_fetch_fails(PN_NOT_FOUND, "no model.safetensors");
    assert_int_equal(hub.token_count, hub.request_count);
}

// Returns the token that the hub receives, or "".
static const char *get_sent_token() {
    hub.last_token[0] = '\0';
    mock_hub_capture_warnings(MOCK_REPO, &refresh);
    return hub.last_token;
}

TEST(the_token_follows_the_precedence_of_huggingface_hub) {
    static const char stored_tokens[] =
        "[work]\nhf_token = not-oauth\n\n"
        "[oauth-work]\r\nrefresh_token = refresh\r\nhf_token = profile\r\n\r\n"
        "[oauth-work-2]\nHF_TOKEN:second\n";
    add_model(FAULT_DISCONNECT, 0);
    write_file(hub.home, "stored_tokens", stored_tokens, sizeof stored_tokens - 1);
    assert_string_equal(get_sent_token(), "");
    write_file(hub.home, "token", "file", 4);
    assert_string_equal(get_sent_token(), "file");
    static const char *const steps[][3] = {{"HUGGING_FACE_HUB_TOKEN", "legacy", "legacy"},
                                           {"HF_TOKEN", " variable\r\n", "variable"},
                                           {"HF_OIDC_RESOURCE", MOCK_REPO, ""},
                                           {"HF_PROFILE", "work", "profile"},
                                           {"HF_PROFILE", "work-2", "second"},
                                           {"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", ""}};
    for (size_t i = 0; i < COUNT(steps); i++) {
        setenv(steps[i][0], steps[i][1], 1);
        assert_string_equal(get_sent_token(), steps[i][2]);
    }
}

TEST(an_unknown_profile_sends_no_token) {
    add_model(FAULT_DISCONNECT, 0);
    write_file(hub.home, "token", "file", 4);
    setenv("HF_TOKEN", "variable", 1);
    setenv("HF_PROFILE", "unknown", 1);
    assert_contains(mock_hub_capture_warnings(MOCK_REPO, &default_options), "HF_PROFILE");
    assert_int_equal(hub.token_count, 0);
}

TEST(an_unsupported_model_is_rejected_before_its_weights_are_downloaded) {
    const mock_file *weights = add_model(FAULT_DISCONNECT, 0);
    mock_hub_add_file("config.json", "{\"model_type\": \"mamba\"}");
    assert_fetch_fails(PN_UNSUPPORTED, "mamba");
    assert_ok(hub_fetch(MOCK_REPO, &(hub_options){.tokenizer_only = true}, directory, &error));
    assert_fetch_fails(PN_UNSUPPORTED, "mamba");
    assert_int_equal(weights->get_count, 0);
}

// Removing the absence marks gives a snapshot as Python or an earlier release leaves it.
static void remove_absence_marks() {
    char path[PATH_SIZE];
    assert_ok(path_join(path, hub.home, "removed", &error));
    assert_int_equal(rename(mock_hub_get_cache_path(".no_exist"), path), 0);
}

TEST(an_incomplete_snapshot_gains_every_file_that_the_engine_reads) {
    static const char *const names[] = {
        "generation_config.json",  "preprocessor_config.json",   "config_sentence_transformers.json",
        "pooling/config.json",     "sentence_xlnet_config.json", "tokenizer_config.json",
        "special_tokens_map.json", "added_tokens.json",          "chat_template.jinja",
        "adapter_config.json",     "adapter_model.safetensors"};
    const mock_file *weights = add_model(FAULT_DISCONNECT, 0);
    assert_fetches(&default_options, weights);
    remove_absence_marks();
    hub.commit = NEWER_COMMIT;
    mock_hub_add_file("modules.json", "[{\"path\": \"pooling\"}, {\"path\": \"../..\"}, 1]");
    for (size_t i = 0; i < COUNT(names); i++)
        mock_hub_add_file(names[i], names[i]);
    assert_string_equal(mock_hub_capture_warnings(MOCK_REPO, &default_options), "");
    assert_next_fetch_is_local();
    assert_contains(directory, MOCK_COMMIT);
    for (size_t i = 0; i < COUNT(names); i++)
        assert_true(file_exists(directory, names[i]));
    assert_int_equal(weights->get_count, 1);
}

TEST(a_snapshot_stays_incomplete_while_the_hub_denies_access_or_a_transfer_fails) {
    assert_fetches(&default_options, add_model(FAULT_DISCONNECT, 0));
    remove_absence_marks();
    mock_file *adapter = mock_hub_add_file("adapter_config.json", "{}");
    hub.response = "403 Forbidden";
    assert_contains(mock_hub_capture_warnings(MOCK_REPO, &default_options), "adapter_config.json");
    hub.response = nullptr;
    adapter->fault = FAULT_CORRUPT;
    adapter->remaining_fault_count = 2;
    assert_fetch_fails(PN_BAD_FILE, "checksum");
    assert_fetches(&default_options, adapter);
}

TEST(a_partial_alias_entry_is_completed_in_place) {
    const mock_file *weights = add_model(FAULT_DISCONNECT, 0);
    char alias_entry[PATH_SIZE];
    assert_fetches(&default_options, weights);
    unlink(mock_hub_get_cache_path("snapshots/" MOCK_COMMIT "/config.json"));
    assert_ok(path_join(alias_entry, hub.home, "hub/models--model", &error));
    assert_int_equal(rename(mock_hub_get_cache_path(""), alias_entry), 0);
    assert_fetches(&(hub_options){.quiet = true, .has_alias = true}, weights);
    assert_int_equal(weights->get_count, 1);
}

TEST(a_mirror_may_send_an_md5_or_an_opaque_etag) {
    hub.is_mirror = true;
    add_small_files();
    mock_file *weights = mock_hub_add_file("model.safetensors", "abc");
    sprintf(weights->etag, "900150983cd24fb0d6963f7d28e17f72"); // RFC 1321, A.5
    weights->fault = FAULT_CORRUPT;
    weights->remaining_fault_count = 1;
    assert_fetches(&default_options, weights);
    assert_int_equal(weights->get_count, 2);
    static const char *const etags[] = {"5f3e-1a2b", "0123456789abcdef0123456789abcdef"};
    for (size_t i = 0; i < COUNT(etags); i++) {
        weights = mock_hub_add_file("model.safetensors", etags[i]);
        sprintf(weights->etag, "%s", etags[i]);
        assert_fetches(&refresh, weights);
    }
}

TEST(a_response_may_have_no_content_length) {
    hub.omits_length = true;
    const mock_file *weights = add_model(FAULT_DISCONNECT, 1); // only the checksum detects this truncation
    assert_fetches(&default_options, weights);
    assert_int_equal(weights->get_count, 2);
}

TEST(no_partial_blob_remains_that_cannot_be_resumed) {
    mock_file *weights = add_model(FAULT_RESPONSE, 1);
    weights->response = "403 Forbidden";
    assert_fetch_fails(PN_IO, "HTTP 403");
    assert_int_equal(get_blob_size(weights, ".incomplete"), -1);
    write_file(mock_hub_get_cache_path("blobs"), "outdated.incomplete", "a", 1);
    write_file(mock_hub_get_cache_path("blobs"), "active.incomplete", "a", 1);
    repo_cache cache;
    int lock;
    assert_ok(cache_open(MOCK_REPO, &cache, &error));
    assert_ok(cache_lock_blob(&cache, "active", true, &lock, &error));
    assert_fetches(&default_options, weights);
    close(lock);
    assert_false(file_exists(mock_hub_get_cache_path("blobs"), "outdated.incomplete"));
    assert_true(file_exists(mock_hub_get_cache_path("blobs"), "active.incomplete"));
}

TEST(an_index_cannot_escape_the_snapshot) {
    static const char *const indexes[] = {
        "{\"weight_map\": {\"x\": \"../../a.safetensors\"}}", "{\"weight_map\": {\"x\": \"/a.safetensors\"}}",
        "{\"weight_map\": {\"x\": \"a/../../b\"}}", "{\"weight_map\": {\"x\": 1}}", "{\"weight_map\": {}}"};
    add_small_files();
    for (size_t i = 0; i < COUNT(indexes); i++) {
        mock_hub_add_file(INDEX, indexes[i]);
        assert_fails(hub_fetch(MOCK_REPO, &refresh, directory, &error), PN_BAD_FILE, "inside the repo");
    }
}

TEST(an_etag_or_a_commit_cannot_escape_the_cache) {
    add_small_files();
    hub.commit = "../../../111111111111111111111111111111/";
    assert_fetch_fails(PN_BAD_FILE, "no valid X-Repo-Commit");
    hub.commit = MOCK_COMMIT;
    sprintf(mock_hub_add_file("config.json", MOCK_CONFIG)->etag, "../../../%031d", 0);
    assert_fetch_fails(PN_BAD_FILE, "no valid X-Repo-Commit or ETag");
    assert_false(file_exists(hub.home, "hub"));
}

TEST(a_repo_without_usable_weights_reports_what_it_has) {
    add_small_files();
    mock_hub_add_file("pytorch_model.bin", "pickle");
    assert_fetch_fails(PN_UNSUPPORTED, "only .bin weights");
    mock_hub_add_file(INDEX, "{\"weight_map\": {\"x\": \"a.safetensors\"}}");
    assert_fetch_fails(PN_NOT_FOUND, "names a.safetensors, which is missing from the repo");
}

TEST(an_adapter_only_repo_is_rejected) {
    mock_hub_add_file("adapter_config.json", "{}");
    assert_fetch_fails(PN_UNSUPPORTED, "only a LoRA adapter");
}

TEST(each_http_error_reports_its_cause) {
    static const struct {
        const char *response;
        pn_status status;
        const char *message;
    } cases[] = {
        {"401 Unauthorized", PN_NOT_FOUND, "no such model"},
        {"404 Not Found\r\nX-Error-Code: RepoNotFound", PN_NOT_FOUND, "no such model"},
        {"403 Forbidden", PN_NOT_FOUND, "no such model"},
        {"403 Forbidden\r\nX-Error-Code: GatedRepo", PN_NOT_FOUND, "a gated model"},
        {"404 Not Found\r\nX-Error-Code: RevisionNotFound", PN_NOT_FOUND,
         "no branch, tag or commit named main"},
        {"429 Too Many Requests\r\nRetry-After: 86400", PN_IO, "too many requests"},
        {"429 Too Many Requests\r\nRateLimit: \"resolvers\";r=0;t=86400", PN_IO, "too many requests"},
        {"429 Too Many Requests\r\nratelimit: \"api\" ; r = 0 ; t = 86400", PN_IO, "too many requests"},
        {"429 Too Many Requests\r\nRetry-After: 86400\r\nX-Error-Message: Quota", PN_IO, "message: Quota"},
        {"403 Forbidden\r\nX-Error-Message: Access to this resource is disabled.", PN_IO, "is disabled."},
        {"401 Unauthorized\r\nX-Error-Message: Invalid credentials in Authorization header", PN_IO,
         "token is invalid or expired"},
        {"451 Unavailable", PN_IO, "HTTP 451"},
        {"302 Found\r\nLocation: /again", PN_IO, "too many redirects, or one to an invalid URL"},
        {"302 Found\r\nLocation: file:///dev/null", PN_IO, "too many redirects, or one to an invalid URL"},
        {"200 OK", PN_BAD_FILE, "check the proxy"},
    };
    add_small_files();
    for (size_t i = 0; i < COUNT(cases); i++) {
        hub.response = cases[i].response;
        hub.request_count = 0;
        assert_fetch_fails(cases[i].status, cases[i].message);
        if (strstr(hub.response, "86400")) // a delay of a day is not retried
            assert_int_equal(hub.request_count, 1);
    }
    setenv("HF_ENDPOINT", "127.0.0.1", 1);
    assert_fetch_fails(PN_INVALID, "HF_ENDPOINT");
}

TEST(downloads_need_a_build_with_the_hub) { skip(); }

int main(int count, char **arguments) {
    if (count == 2)
        return (int)hub_fetch(arguments[1], &default_options, directory, nullptr);
    program_path = arguments[0];
    const struct CMUnitTest tests[] = {
        HUB_TEST(the_cache_has_the_layout_of_huggingface_hub),
        HUB_TEST(only_the_needed_files_are_fetched),
        HUB_TEST(shards_and_a_split_tokenizer_are_each_fetched_once),
        HUB_TEST(a_model_without_a_tokenizer_is_fetched_and_then_local),
        HUB_TEST(a_config_alone_is_fetched_if_the_tokenizer_is_optional),
        HUB_TEST(a_mirror_may_respond_to_a_missing_file_with_403),
        HUB_TEST(a_revision_is_escaped_in_the_url),
        HUB_TEST(refresh_moves_to_a_newer_commit_only_after_its_download_completes),
        HUB_TEST(refresh_repairs_a_corrupt_file),
        HUB_TEST(a_dropped_connection_resumes_for_as_long_as_it_makes_progress),
        HUB_TEST(a_range_request_answered_with_200_restarts_at_offset_zero),
        HUB_TEST(a_stall_times_out_and_resumes),
        HUB_TEST(download_accepts_large_timeout),
        HUB_TEST(a_503_is_retried),
        HUB_TEST(a_429_waits_for_retry_after),
        HUB_TEST(a_wrong_checksum_is_retried_once_and_never_kept),
        HUB_TEST(a_body_longer_than_declared_is_rejected),
        HUB_TEST(a_full_disk_is_reported_and_keeps_the_partial_blob),
        HUB_TEST(a_killed_download_resumes_in_the_next_run),
        HUB_TEST(concurrent_processes_download_one_copy),
        HUB_TEST(the_token_goes_to_the_hub_and_never_to_another_port),
        HUB_TEST(the_token_file_may_have_a_bom_and_crlf),
        HUB_TEST(the_token_follows_the_precedence_of_huggingface_hub),
        HUB_TEST(an_unknown_profile_sends_no_token),
        HUB_TEST(an_unsupported_model_is_rejected_before_its_weights_are_downloaded),
        HUB_TEST(an_incomplete_snapshot_gains_every_file_that_the_engine_reads),
        HUB_TEST(a_snapshot_stays_incomplete_while_the_hub_denies_access_or_a_transfer_fails),
        HUB_TEST(a_partial_alias_entry_is_completed_in_place),
        HUB_TEST(a_config_alone_is_fetched_if_the_tokenizer_is_optional),
        HUB_TEST(a_mirror_may_send_an_md5_or_an_opaque_etag),
        HUB_TEST(a_response_may_have_no_content_length),
        HUB_TEST(no_partial_blob_remains_that_cannot_be_resumed),
        HUB_TEST(an_index_cannot_escape_the_snapshot),
        HUB_TEST(an_etag_or_a_commit_cannot_escape_the_cache),
        HUB_TEST(a_repo_without_usable_weights_reports_what_it_has),
        HUB_TEST(an_adapter_only_repo_is_rejected),
        HUB_TEST(each_http_error_reports_its_cause),
    };
    const struct CMUnitTest without_hub[] = {cmocka_unit_test(downloads_need_a_build_with_the_hub)};
    if (!PRENORM_HUB)
        return cmocka_run_group_tests(without_hub, nullptr, nullptr);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
