// The built-in models load by name from any working directory, and are the default of `compare`.
#include "tools/compare_helpers.h"

// The default text is too long to run under the sanitizers, so tests/checkpoints/test_compare.c scores it.
TEST(compare_without_a_model_runs_the_built_in_models) {
    const cJSON *result = parse_output_json(
        run_shell(create_temp_directory(), "prenorm compare --offline --json -n 2 -p 'It was dark'"));
    assert_contains(get_member_string(get_member(result, "answer"), "stability"),
                    "Pre-Norm trains more stably");
    assert_string_equal(get_member_string(get_element(result, "models", 2), "name"), "tiny-deepnorm");
}

TEST(a_built_in_name_takes_changes_and_yields_to_a_directory) {
    const char *directory = create_temp_directory();
    const cJSON *result =
        parse_output_json(run_shell(directory, "prenorm inspect -m tiny-post:norm=rms --offline --json"));
    assert_string_equal(get_member_string(get_member(result, "spec"), "norm"), "rms");
    assert_command_fails(run_shell(directory, "mkdir tiny-post && prenorm inspect -m tiny-post"), 1,
                         "config.json");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compare_without_a_model_runs_the_built_in_models),
        cmocka_unit_test(a_built_in_name_takes_changes_and_yields_to_a_directory),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
