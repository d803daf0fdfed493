// These run offline with an empty cache, so that a name parsed as a hub id fails with that id in the message.
#include <unistd.h>

#include "support/command.h"

#define GPT2_FIXTURE "tests/fixtures/models/gpt2"
#define NO_TOKENIZER "tests/fixtures/models/gpt2-f16"

static command_result run_inspect(const char *directory, const char *name) {
    return run_invocation(
        (invocation){.arguments = STRING_ARRAY("inspect", "--json", "-m", name), .directory = directory});
}

static void link_model(const char *directory, const char *name) {
    char target[PATH_SIZE], link[PATH_SIZE];
    assert_non_null(realpath(GPT2_FIXTURE, target));
    assert_ok(path_join(link, directory, name, &error));
    assert_int_equal(symlink(target, link), 0);
}

static const char *get_wiring(command_result result) {
    return get_member_string(get_member(parse_output_json(result), "spec"), "wiring");
}

TEST(spec_changes_follow_colon) {
    assert_string_equal(get_wiring(run_inspect(nullptr, GPT2_FIXTURE)), "pre");
    assert_string_equal(get_wiring(run_inspect(nullptr, GPT2_FIXTURE ":eps=1e-6,wiring=post")), "post");
    assert_string_equal(get_wiring(run_inspect(nullptr, "random:layers=1,wiring=deepnorm")), "deepnorm");
    assert_command_fails(run_inspect(nullptr, GPT2_FIXTURE ":wirin=post"), 2, "wiring");
    assert_command_fails(run_inspect(nullptr, GPT2_FIXTURE ":wiring=side"), 2, "sandwich");
}

TEST(existing_directory_takes_precedence) {
    const char *directory = create_temp_directory();
    const char *const names[] = {"gpt2", "random", "run:12"};
    for (size_t i = 0; i < COUNT(names); i++) {
        link_model(directory, names[i]);
        assert_int_equal(
            get_member_number(get_member(parse_output_json(run_inspect(directory, names[i])), "spec"),
                              "width"),
            48);
    }
    assert_string_equal(get_wiring(run_inspect(directory, "run:12:wiring=post")), "post");
}

TEST(printed_spec_is_valid_preset) {
    const char *directory = create_temp_directory();
    const cJSON *spec =
        get_member(parse_output_json(run_inspect(nullptr, "random:layers=1,wiring=post")), "spec");
    char *text = cJSON_Print(spec);
    write_file(directory, "mine.json", text, strlen(text));
    free(text);
    assert_true(cJSON_Compare(get_member(parse_output_json(run_inspect(directory, "mine.json")), "spec"),
                              spec, true));
}

TEST(missing_path_is_not_hub_id) {
    const char *const paths[] = {"./gpt2", "/no/model", "~/model", "tests/missing",
                                 "a/b/c",  "model/",    "a/b.json"};
    for (size_t i = 0; i < COUNT(paths); i++)
        assert_command_fails(run_inspect(nullptr, paths[i]), 1, "no such file or directory");
    assert_command_fails(run_inspect(nullptr, "gtp2"), 1, "one of: gpt2 ");
    assert_command_fails(run_inspect(nullptr, GPT2_FIXTURE "/model.safetensors"), 1, "name the directory");
}

TEST(alias_resolves_to_hub_id) {
    assert_command_fails(run_inspect(nullptr, "distilgpt2:wiring=post"), 1, "distilbert/distilgpt2");
    assert_command_fails(run_prenorm("tokenize", "-p", "a"), 1, "openai-community/gpt2");
    assert_command_fails(run_prenorm("pull", "someone/model"), 1, "someone/model");
}

TEST(tokenizer_flag_loads_other_tokenizer) {
    assert_command_fails(run_prenorm("score", "-m", NO_TOKENIZER, "-p", "hello"), 1, "--tokenizer gpt2");
    const cJSON *result = parse_output_json(
        run_prenorm("score", "-m", NO_TOKENIZER, "--tokenizer", "random", "-p", "12", "--json"));
    assert_int_equal(cJSON_GetArrayItem(get_member(result, "tokens"), 1)->valueint, '2');
    assert_int_equal(run_inspect(nullptr, NO_TOKENIZER).status, 0);
}

TEST(pull_prints_directory) {
    assert_string_equal(run_prenorm("pull", (GPT2_FIXTURE ":wiring=post")).out, GPT2_FIXTURE "\n");
    assert_string_equal(
        get_member_string(parse_output_json(run_prenorm("pull", "-m", GPT2_FIXTURE, "--json")), "path"),
        GPT2_FIXTURE);
    assert_command_fails(run_prenorm("pull", "random"), 2, "needs no download");
    assert_command_fails(run_prenorm("pull", "random", "random"), 2, "one model");
}

TEST(revision_can_contain_slashes) {
    assert_command_fails(run_inspect(nullptr, "org/name@refs/pr/1"), 1,
                         "org/name@refs/pr/1: not in the cache");
    assert_command_fails(run_inspect(nullptr, "gpt2@refs/pr/1:eps=1"), 1,
                         "openai-community/gpt2@refs/pr/1: not in");
}

TEST(alias_and_hub_id_share_cache_entry) {
    const char *directory = create_temp_directory();
    assert_int_equal(
        run_shell(directory,
                  "commit=$(printf %040d 0) && mkdir -p models--gpt2/refs models--gpt2/snapshots &&"
                  "printf $commit > models--gpt2/refs/main")
            .status,
        0);
    link_model(directory, "models--gpt2/snapshots/0000000000000000000000000000000000000000");
    assert_int_equal(run_shell(directory, "export HF_HUB_CACHE=$PWD; prenorm inspect -m gpt2 &&"
                                          "prenorm inspect -m openai-community/gpt2")
                         .status,
                     0);
    assert_command_fails(run_shell(directory, "export HF_HUB_CACHE=$PWD; prenorm inspect -m someone/gpt2"), 1,
                         "not in the cache");
}

TEST(unused_tensor_warning_is_printed_once) {
    const char *directory = create_temp_directory();
    link_model(directory, "original");
    assert_int_equal(
        run_shell(
            directory,
            "cp -L original/* . && sed 's/\"n_layer\": 2/\"n_layer\": 1/' original/config.json > config.json")
            .status,
        0);
    assert_command_fails(run_shell(directory, "prenorm score -m . -p 'a b' -q"), 0, "warning: ");
    assert_command_fails(run_shell(directory, "prenorm compare . .:eps=1e-6 -p 'a b' -n 0 -q"), 0, "h.1.");
}

int main(void) {
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HUB_CACHE", create_temp_directory(), 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spec_changes_follow_colon),
        cmocka_unit_test(existing_directory_takes_precedence),
        cmocka_unit_test(printed_spec_is_valid_preset),
        cmocka_unit_test(missing_path_is_not_hub_id),
        cmocka_unit_test(alias_resolves_to_hub_id),
        cmocka_unit_test(tokenizer_flag_loads_other_tokenizer),
        cmocka_unit_test(pull_prints_directory),
        cmocka_unit_test(revision_can_contain_slashes),
        cmocka_unit_test(alias_and_hub_id_share_cache_entry),
        cmocka_unit_test(unused_tensor_warning_is_printed_once),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
