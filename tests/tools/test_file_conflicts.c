// Each test runs shell commands in a directory with a text, a JSONL file, a preset and a copy of a
// checkpoint.
#include "support/command.h"

#define COMPARE "prenorm compare -n 0 --lens 0 -t 1 -q "
#define PROFILE "prenorm profile -m random:layers=1 --prompt-tokens 2 -n 1 -r 1 -t 1 -q "
#define SNAPSHOT "hub/models--org--name/snapshots/0123456789012345678901234567890123456789"

static const char *directory;

static int create_inputs(void **) {
    char checkpoint[PATH_SIZE];
    assert_non_null(realpath("tests/fixtures/models/gpt2", checkpoint));
    setenv("CHECKPOINT", checkpoint, 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HUB_CACHE", "hub", 1);
    directory = create_temp_directory();
    return run_shell(
               directory,
               "mkdir inputs outputs && cd inputs && cp -RL \"$CHECKPOINT\" m && mkdir m/1_Pooling &&"
               "echo 'The norm' > in.txt && echo '{\"text\": \"a\"}' > in.jsonl && echo {} > preset.json &&"
               "echo {} > m/1_Pooling/config.json && echo notes > m/README.md && echo old > log &&"
               "ln -s in.txt symlink && ln in.txt hardlink && ln -s new dangling && ln -s m alias &&"
               "ln m/model.safetensors weights && mkdir -p " SNAPSHOT " && cd hub/models--org--name &&"
               "cp -R ../../m blobs && mkdir refs && printf %s $(ls snapshots) > refs/main &&"
               "for file in blobs/*; do ln -s ../../$file snapshots/*/; done")
        .status;
}

// Runs `script` among the inputs, and checks that it exits with status 2 and changes no file.
static void assert_conflict(const char *script, const char *expected_message) {
    static const char list_files[] = "find inputs -type f -exec cksum {} + | sort";
    const char *files_before = run_shell(directory, list_files).out;
    char inputs[PATH_SIZE];
    assert_ok(path_join(inputs, directory, "inputs", &error));
    const command_result result = run_shell(inputs, script);
    if (result.status != 2 || result.out_size > 0 || !strstr(result.err, expected_message))
        fail_test(__FILE__, __LINE__, "`%s`: exit status %d: %s", script, result.status, result.err);
    assert_string_equal(run_shell(directory, list_files).out, files_before);
}

TEST(output_flag_cannot_replace_input_text) {
    assert_conflict(COMPARE "random -f in.txt --html ./in.txt",
                    "--html ./in.txt is the same file as the input");
    assert_conflict(COMPARE "random -f in.txt --dump symlink", "the input in.txt");
    assert_conflict(COMPARE "random --binary-file symlink --svg hardlink", "the input symlink");
    assert_conflict(COMPARE "random --html m/../in.txt < in.txt", "standard input");
    assert_conflict("prenorm profile -m random -f - --trace in.txt < hardlink", "standard input");
}

TEST(redirection_cannot_append_to_input) {
    assert_conflict("prenorm tokenize -m random --jsonl in.jsonl >> in.jsonl", "standard output");
    assert_conflict("prenorm tokenize -m random < in.txt >> hardlink", "standard output");
    assert_conflict("prenorm tokenize -m m -p a >> m/tokenizer.json", "standard output");
    assert_conflict("prenorm score -m m -f in.txt 2>> in.txt", "");
    assert_conflict("prenorm score -m m -f in.txt >> in.txt 2>&1", "");
    assert_conflict("prenorm score -m m -f in.txt >> in.txt 2>> weights", "");
}

TEST(output_cannot_replace_model_file) {
    assert_conflict(COMPARE "./m -p 'a b' --dump m/model.safetensors", "the input ./m/model.safetensors");
    assert_conflict(COMPARE "random alias:eps=1e-6 -p 'a b' --dump weights", "alias/model.safetensors");
    assert_conflict(COMPARE "m -p 'a b' --html m/1_Pooling/config.json", "1_Pooling");
    assert_conflict(COMPARE "m -p 'a b' --html m/README.md", "README.md");
    assert_conflict(PROFILE "--tokenizer m --trace m/tokenizer.json", "m/tokenizer.json");
    assert_conflict(PROFILE "-m preset.json --trace ./preset.json", "preset.json");
}

TEST(output_cannot_replace_hub_cache_file) {
    assert_conflict(PROFILE "-m org/name --trace hub/models--org--name/blobs/config.json", "config.json");
    assert_conflict(COMPARE "org/name -p 'a b' --dump " SNAPSHOT "/model.safetensors", "model.safetensors");
    assert_conflict("prenorm pull org/name >> " SNAPSHOT "/config.json", "config.json");
    assert_conflict("prenorm inspect -m org/name >> hub/models--org--name/refs/main", "refs/main");
}

TEST(outputs_cannot_share_file) {
    assert_conflict(PROFILE "--html new --svg ./new", "--svg ./new is the same file as --html new");
    assert_conflict(PROFILE "--trace m/new --html alias/new", "its own file");
    assert_conflict(PROFILE "--trace new --html dangling", "its own file");
    assert_conflict(PROFILE "--html /dev/stdout >> log", "the same file as standard output");
    assert_conflict(PROFILE "--html log >> log", "the same file as standard output");
    assert_conflict(PROFILE "--html /dev/stderr", "the same file as standard error");
}

static const char *run_among_outputs(const char *script) {
    char outputs[PATH_SIZE];
    assert_ok(path_join(outputs, directory, "outputs", &error));
    const command_result result = run_shell(outputs, script);
    if (result.status != 0)
        fail_test(__FILE__, __LINE__, "`%s`: exit status %d: %s", script, result.status, result.err);
    return result.out;
}

TEST(harmless_outputs_are_accepted) {
    run_among_outputs(PROFILE "--html /dev/null --svg /dev/null < /dev/null > /dev/null 2> /dev/null");
    assert_contains(run_among_outputs(PROFILE "--html /dev/stdout | cat"), "</html>");
    run_among_outputs("mkdir a b && " PROFILE "--html a/new --svg b/new --trace a/trace");
    run_among_outputs("echo a > random && prenorm tokenize -m random -p a < random >> random");
    run_among_outputs("cp -RL \"$CHECKPOINT\" m && cd m && for i in 1 2; do " COMPARE
                      ". -p 'a b' --html report.html --json > result.json 2>> log || exit; done");
}

TEST(stdout_and_stderr_can_share_file) {
    const char *const scripts[] = {"prenorm score -m random:layers=1 -p ab > log 2>&1 && cat log",
                                   "prenorm score -m random:layers=1 -p ab > log 2> log && cat log"};
    for (size_t i = 0; i < COUNT(scripts); i++) {
        const char *log = run_among_outputs(scripts[i]);
        assert_contains(log, "perplexity");
        assert_contains(log, "tokens/s");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_flag_cannot_replace_input_text),
        cmocka_unit_test(redirection_cannot_append_to_input),
        cmocka_unit_test(output_cannot_replace_model_file),
        cmocka_unit_test(output_cannot_replace_hub_cache_file),
        cmocka_unit_test(outputs_cannot_share_file),
        cmocka_unit_test(harmless_outputs_are_accepted),
        cmocka_unit_test(stdout_and_stderr_can_share_file),
    };
    return cmocka_run_group_tests(tests, create_inputs, nullptr);
}
