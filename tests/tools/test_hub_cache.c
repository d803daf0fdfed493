// Finding models that Python has cached. These tests download nothing, so they also run with HUB=0.
#include <pwd.h>
#include <unistd.h>

#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/hub.h"
#include "support/mock_hub.h"
#include "support/test.h"

#define SNAPSHOT "snapshots/" MOCK_COMMIT
#define TREE "trees/" MOCK_COMMIT ".json"

static const hub_options online = {.quiet = true}, offline = {.offline = true};
static char directory[PATH_SIZE];

static void write_cache_file(const char *name, const char *text) {
    int descriptor;
    assert_ok(cache_create_file(mock_hub_get_cache_path(name), &descriptor, &error));
    assert_int_equal(write(descriptor, text, strlen(text)), strlen(text));
    close(descriptor);
}

static void write_cached_model() {
    write_cache_file("refs/main", MOCK_COMMIT);
    write_cache_file(SNAPSHOT "/config.json", "{}");
    write_cache_file(SNAPSHOT "/model.safetensors", "weights");
    write_cache_file(SNAPSHOT "/tokenizer.json", "{}");
    write_cache_file(TREE, "{\"format_version\": 1, \"files\": {}}");
}

static void assert_found(const char *name, const hub_options *options) {
    assert_ok(hub_fetch(name, options, directory, &error));
    assert_string_equal(directory, mock_hub_get_cache_path(SNAPSHOT));
    assert_int_equal(hub.request_count, 0);
}

TEST(a_snapshot_with_a_file_list_needs_no_network) {
    write_cached_model();
    assert_found(MOCK_REPO, &online);
    unlink(mock_hub_get_cache_path(SNAPSHOT "/tokenizer.json"));
    write_cache_file(SNAPSHOT "/vocab.txt", "a");
    assert_found(MOCK_REPO, &online);
}

TEST(a_revision_is_a_ref_or_a_commit) {
    write_cached_model();
    write_cache_file("refs/refs/pr/1", MOCK_COMMIT "\r\n");
    assert_found(MOCK_REPO "@refs/pr/1", &online);
    assert_found(MOCK_REPO "@" MOCK_COMMIT, &online);
    assert_fails(hub_fetch(MOCK_REPO "@v2", &offline, directory, &error), PN_NOT_FOUND, "not in the cache");
}

TEST(a_tokenizer_is_found_without_weights) {
    write_cache_file("refs/main", MOCK_COMMIT);
    write_cache_file(SNAPSHOT "/vocab.json", "{}");
    write_cache_file(TREE, "{\"format_version\": 1, \"files\": {}}");
    const hub_options tokenizer = {.offline = true, .tokenizer_only = true};
    assert_fails(hub_fetch(MOCK_REPO, &tokenizer, directory, &error), PN_NOT_FOUND, "only partly");
    write_cache_file(SNAPSHOT "/merges.txt", "");
    assert_found(MOCK_REPO, &tokenizer);
}

TEST(an_incomplete_snapshot_is_used_with_a_warning_when_the_hub_is_unavailable) {
    write_cached_model();
    assert_string_equal(mock_hub_capture_warnings(MOCK_REPO, &offline), "");
    write_cache_file(TREE, "{\"format_version\": 1, \"files\": {\"adapter_config.json\": {}}}");
    assert_contains(mock_hub_capture_warnings(MOCK_REPO, &offline), "files: adapter_config.json; run");
    unlink(mock_hub_get_cache_path(TREE));
    mock_hub_refuse_connections();
    assert_contains(mock_hub_capture_warnings(MOCK_REPO, &online), "modules.json");
}

TEST(the_entry_without_an_owner_is_used_only_for_an_alias) {
    char alias_entry[PATH_SIZE];
    write_cached_model();
    assert_ok(path_join(alias_entry, hub.home, "hub/models--model", &error));
    assert_int_equal(rename(mock_hub_get_cache_path(""), alias_entry), 0);
    assert_fails(hub_fetch(MOCK_REPO, &offline, directory, &error), PN_NOT_FOUND, "not in the cache");
    assert_ok(hub_fetch(MOCK_REPO, &(hub_options){.has_alias = true}, directory, &error));
    assert_contains(directory, "/models--model/" SNAPSHOT);
    assert_int_equal(hub.request_count, 0);
}

TEST(weights_without_a_tokenizer_are_usable) {
    write_cached_model();
    unlink(mock_hub_get_cache_path(SNAPSHOT "/tokenizer.json"));
    mock_hub_refuse_connections();
    assert_found(MOCK_REPO, &online);
}

TEST(a_missing_shard_or_blob_makes_a_snapshot_partial) {
    write_cached_model();
    unlink(mock_hub_get_cache_path(SNAPSHOT "/model.safetensors"));
    assert_int_equal(symlink("../../blobs/deleted", mock_hub_get_cache_path(SNAPSHOT "/model.safetensors")),
                     0);
    assert_fails(hub_fetch(MOCK_REPO, &offline, directory, &error), PN_NOT_FOUND, "only partly");
    write_cache_file(SNAPSHOT "/model.safetensors.index.json",
                     "{\"weight_map\": {\"x\": \"a\", \"y\": \"b\"}}");
    write_cache_file(SNAPSHOT "/a", "weights");
    assert_fails(hub_fetch(MOCK_REPO, &offline, directory, &error), PN_NOT_FOUND, "only partly");
    write_cache_file(SNAPSHOT "/b", "weights");
    assert_found(MOCK_REPO, &online);
}

TEST(a_ref_that_is_not_a_commit_is_not_followed) {
    write_cached_model();
    write_cache_file("refs/other", "../" SNAPSHOT);
    assert_fails(hub_fetch(MOCK_REPO "@other", &offline, directory, &error), PN_NOT_FOUND,
                 "not in the cache");
}

TEST(environment_variables_enable_offline_mode) {
    setenv("HF_HUB_OFFLINE", "Yes", 1);
    assert_fails(hub_fetch(MOCK_REPO, &online, directory, &error), PN_NOT_FOUND, "offline mode is on");
    unsetenv("HF_HUB_OFFLINE");
    setenv("TRANSFORMERS_OFFLINE", "1", 1);
    assert_fails(hub_fetch(MOCK_REPO, &online, directory, &error), PN_NOT_FOUND, "offline mode is on");
    assert_int_equal(hub.request_count, 0);
    setenv("HF_HUB_OFFLINE", "0", 1);
    assert_false(environment_is_offline());
}

TEST(the_cache_path_follows_the_precedence_of_huggingface_hub) {
    static const char *const variables_by_precedence[][3] = {
        {"HOME", "/home/u", "/home/u/.cache/huggingface/hub"},
        {"XDG_CACHE_HOME", "/xdg", "/xdg/huggingface/hub"},
        {"HF_HOME", "~/hf", "/home/u/hf/hub"},
        {"HUGGINGFACE_HUB_CACHE", "/old", "/old"},
        {"HF_HUB_CACHE", "/new", "/new"}};
    for (size_t i = 0; i < COUNT(variables_by_precedence); i++)
        setenv(variables_by_precedence[i][0], "", 1);
    for (size_t i = 0; i < COUNT(variables_by_precedence); i++) {
        repo_cache cache;
        setenv(variables_by_precedence[i][0], variables_by_precedence[i][1], 1);
        assert_ok(cache_open("gpt2", &cache, &error));
        assert_string_equal(cache.root, variables_by_precedence[i][2]);
        assert_string_equal(cache.entry, "models--gpt2");
    }
}

// The expected paths are those of os.path.expandvars(os.path.expanduser(value)).
TEST(cache_paths_expand_variables_and_home_directories) {
    static const char *const cases[][2] = {{"$SCRATCH_1/hf", "/my disk/hf"},
                                           {"/a${SCRATCH_1}b", "/a/my diskb"},
                                           {"/$SCRATCH_12/${SCRATCH_1/$", "/$SCRATCH_12/${SCRATCH_1/$"},
                                           {"~", "/home/u"},
                                           {"~no-such-user/~/*", "~no-such-user/~/*"}};
    setenv("HOME", "/home/u", 1);
    setenv("SCRATCH_1", "/my disk", 1);
    char path[PATH_SIZE], expected[PATH_SIZE];
    for (size_t i = 0; i < COUNT(cases); i++) {
        setenv("HF_HOME", cases[i][0], 1);
        assert_ok(environment_get_path("HF_TOKEN_PATH", "token", path, &error));
        snprintf(expected, sizeof expected, "%s/token", cases[i][1]);
        assert_string_equal(path, expected);
    }
    setenv("HF_HUB_CACHE", "~root", 1);
    assert_ok(environment_get_path("HF_HUB_CACHE", "hub", path, &error));
    assert_string_equal(path, getpwnam("root")->pw_dir);
    char long_path[2 * PATH_SIZE] = "";
    setenv("HF_HOME", memset(long_path, 'a', sizeof long_path - 1), 1);
    assert_fails(environment_get_path("HF_TOKEN_PATH", "token", path, &error), PN_INVALID, "too long");
}

TEST(a_malformed_name_is_rejected_before_any_request) {
    char long_name[2 * HUB_NAME_SIZE] = "";
    memset(long_name, 'a', sizeof long_name - 1);
    const char *const names[] = {"",    "/a",  "a/", "a/b/c", "../a",      "a/..",  "a--b",
                                 "a b", "a?b", "a@", "@main", "a@x/../..", "a@b@c", long_name};
    for (size_t i = 0; i < COUNT(names); i++)
        assert_fails(hub_fetch(names[i], &online, directory, &error), PN_INVALID, "not a hub name");
    assert_int_equal(hub.request_count, 0);
}

TEST(no_safe_name_leaves_its_directory) {
    uint64_t seed = 1;
    int accepted_count = 0;
    for (int i = 0; i < 20000; i++) {
        char name[8] = "", enclosed[16];
        for (size_t n = draw_random_index(&seed, sizeof name); n-- > 0;)
            name[n] = "ab../\\"[draw_random_index(&seed, 6)];
        sprintf(enclosed, "/%s/", name);
        const bool escapes = strstr(enclosed, "/../") || strstr(enclosed, "//") || strchr(name, '\\');
        assert_false(escapes && is_safe_name(name));
        accepted_count += is_safe_name(name);
    }
    assert_true(accepted_count > 1000);
}

TEST(an_uncached_model_reports_why_it_cannot_be_downloaded) {
    mock_hub_refuse_connections();
    assert_fails(hub_fetch(MOCK_REPO, &online, directory, &error), PRENORM_HUB ? PN_IO : PN_UNSUPPORTED,
                 PRENORM_HUB ? "cannot reach http://127.0.0.1" : "built with HUB=0");
}

int main() {
    const struct CMUnitTest tests[] = {
        HUB_TEST(a_snapshot_with_a_file_list_needs_no_network),
        HUB_TEST(a_revision_is_a_ref_or_a_commit),
        HUB_TEST(a_tokenizer_is_found_without_weights),
        HUB_TEST(an_incomplete_snapshot_is_used_with_a_warning_when_the_hub_is_unavailable),
        HUB_TEST(the_entry_without_an_owner_is_used_only_for_an_alias),
        HUB_TEST(weights_without_a_tokenizer_are_usable),
        HUB_TEST(a_missing_shard_or_blob_makes_a_snapshot_partial),
        HUB_TEST(a_ref_that_is_not_a_commit_is_not_followed),
        HUB_TEST(environment_variables_enable_offline_mode),
        HUB_TEST(the_cache_path_follows_the_precedence_of_huggingface_hub),
        HUB_TEST(cache_paths_expand_variables_and_home_directories),
        HUB_TEST(a_malformed_name_is_rejected_before_any_request),
        HUB_TEST(no_safe_name_leaves_its_directory),
        HUB_TEST(an_uncached_model_reports_why_it_cannot_be_downloaded),
        HUB_TEST(cache_paths_expand_variables_and_home_directories),
        HUB_TEST(a_malformed_name_is_rejected_before_any_request),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
