#include "flags.h"
#include "help.h"
#include "support/command.h"

TEST(help_shows_example_and_flags) {
    const command_result overview = run_prenorm("--help");
    for (const command *const *c = commands; *c; c++) {
        char first[64];
        snprintf(first, sizeof first, "%.*s", (int)strcspn((*c)->name, " "), (*c)->name);
        const command_result help = command_get_subcommand(*c)
                                        ? run_prenorm(first, command_get_subcommand(*c), "-h")
                                        : run_prenorm(first, "--help");
        assert_int_equal(help.status, 0);
        assert_contains(overview.out, (*c)->summary);
        assert_contains(help.out, (*c)->example);
        for (size_t i = 0; command_get_flag(*c, i); i++)
            assert_contains(help.out, command_get_flag(*c, i)->help);
    }
    assert_string_equal(run_prenorm("help", "score").out, run_prenorm("score", "-h").out);
    assert_string_equal(run_prenorm("--version").out, "prenorm " PN_VERSION "\n");
}

TEST(man_page_escapes_roff_markup) {
    const char *page = run_prenorm("manual").out;
    assert_contains(page, ".SS generate");
    assert_contains(page, "\\-n, \\-\\-n\\-predict N");
    assert_contains(page, "prenorm tokenize \\-p \\(aqHello, world\\(aq");
}

// The completions that bash offers for the last of `arguments`, in a directory with a file named "script".
static const char *get_completions(const char *arguments) {
    char script[1024];
    snprintf(script, sizeof script,
             "prenorm completion bash > script && bash -c '. ./script; COMP_WORDS=(prenorm %s);"
             "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _prenorm_words; echo -n ${COMPREPLY[*]}'",
             arguments);
    const command_result result = run_shell(create_temp_directory(), script);
    assert_int_equal(result.status, 0);
    return result.out;
}

TEST(bash_completes_commands_flags_models_and_files) {
    assert_string_equal(get_completions("gen"), "generate");
    assert_string_equal(get_completions("generate --top"), "--top-k --top-p");
    assert_string_equal(get_completions("score --top"), "--top-k");
    assert_string_equal(get_completions("score -m gpt2-m"), "gpt2-medium");
    assert_string_equal(get_completions("pull gpt2-x"), "gpt2-xl");
    assert_string_equal(get_completions("score -f scr"), "script");
    assert_contains(run_prenorm("completion", "zsh").out, "#compdef prenorm");
    assert_command_fails(run_prenorm("completion", "fish"), 2, "bash or zsh");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_shows_example_and_flags),
        cmocka_unit_test(man_page_escapes_roff_markup),
        cmocka_unit_test(bash_completes_commands_flags_models_and_files),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
