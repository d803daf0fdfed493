#include "flags.h"
#include "support/command.h"

static const flag table[] = {
    {"count", 'n', FLAG_INT, "N", .help = "", .default_value = "7", .min = 1, .max = 100},
    {"depths", 0, FLAG_INTS, "LIST", .help = "", .default_value = "6,12", .min = 1, .max = 48},
    {"fraction", 0, FLAG_NUMBER, "P", .help = "", .max = 1},
    {"seed", 's', FLAG_SEED, "SEED", .help = ""},
    {"wiring", 0, FLAG_CHOICE, "pre|post", .help = ""},
    {"stop", 0, FLAG_TEXT, "TEXT", .help = ""},
    {},
};
static const command example = {.name = "example", .operands = "[MODEL...]", .flags = {table}};
static arena memory;
static command_line line;

static pn_status parse_arguments(const char *const *arguments, pn_error *error) {
    size_t count = 0;
    while (arguments[count])
        count++;
    return flags_parse(&example, count, (char *const *)arguments, &memory, &line, error);
}

TEST(value_can_be_separate_or_attached) {
    const char *const *const spellings[] = {STRING_ARRAY("-n", "12"), STRING_ARRAY("-n12"),
                                            STRING_ARRAY("--count", "12"), STRING_ARRAY("--count=12"),
                                            STRING_ARRAY("-n", "3", "--count=12")};
    for (size_t i = 0; i < COUNT(spellings); i++) {
        assert_ok(parse_arguments(spellings[i], &error));
        assert_int_equal(flag_get_int(&line, "count"), 12);
    }
}

TEST(defaults_apply_to_omitted_flags) {
    assert_ok(parse_arguments(STRING_ARRAY("a", "-q", "b"), &error));
    int depths[FLAG_MAX_INTS];
    assert_int_equal(flag_get_ints(&line, "depths", depths), 2);
    assert_int_equal(depths[1], 12);
    assert_int_equal(flag_get_int(&line, "count"), 7);
    assert_false(flag_is_given(&line, "count"));
    assert_true(flag_is_given(&line, "quiet"));
    assert_int_equal(line.operand_count, 2);
    assert_string_equal(line.operands[1], "b");
    const uint64_t seeds[] = {flag_get_seed(&line, "seed"), flag_get_seed(&line, "seed"),
                              flag_get_seed(&line, "seed")};
    assert_true((seeds[0] | seeds[1] | seeds[2]) >> 32 == 0);
    assert_true(seeds[0] != seeds[1] || seeds[1] != seeds[2]);
}

TEST(values_are_preserved) {
    assert_ok(parse_arguments(STRING_ARRAY("--stop", "--help", "--stop=a=b", "-s", "18446744073709551615"),
                              &error));
    const char **stops = flag_get_all(&line, "stop", &memory);
    assert_string_equal(stops[0], "--help");
    assert_string_equal(stops[1], "a=b");
    assert_null(stops[2]);
    assert_true(flag_get_seed(&line, "seed") == UINT64_MAX);
}

TEST(invalid_value_reports_valid_range) {
    const char *const counts[] = {"0", "101", "", "1.5", "1,2", "12x", "99999999999999999999999"};
    for (size_t i = 0; i < COUNT(counts); i++)
        assert_fails(parse_arguments(STRING_ARRAY("-n", counts[i]), &error), PN_INVALID,
                     "an integer from 1 to 100");
    const char *const fractions[] = {"nan", "inf", "-0.1", "1.1", "", "0,5"};
    for (size_t i = 0; i < COUNT(fractions); i++)
        assert_fails(parse_arguments(STRING_ARRAY("--fraction", fractions[i]), &error), PN_INVALID,
                     "a number from 0 to 1");
    const char *const seeds[] = {"-1", "", "1e3", "18446744073709551616"};
    for (size_t i = 0; i < COUNT(seeds); i++)
        assert_fails(parse_arguments(STRING_ARRAY("-s", seeds[i]), &error), PN_INVALID,
                     "0 to 18446744073709551615");
    assert_fails(parse_arguments(STRING_ARRAY("--depths=6,,12"), &error), PN_INVALID, "--depths '6,,12'");
    assert_fails(parse_arguments(STRING_ARRAY("--wiring", "pre|post"), &error), PN_INVALID,
                 "one of pre|post");
    assert_fails(parse_arguments(STRING_ARRAY("--json=1"), &error), PN_INVALID, "takes no value");
    assert_fails(parse_arguments(STRING_ARRAY("--count"), &error), PN_INVALID, "needs a value");
    assert_fails(parse_arguments(STRING_ARRAY("--coun", "1"), &error), PN_INVALID, "unknown flag --coun");
}

TEST(flag_names_and_letters_are_unique) {
    for (const command *const *c = commands; *c; c++)
        for (size_t i = 0; command_get_flag(*c, i); i++)
            for (size_t j = 0; j < i; j++) {
                const flag *a = command_get_flag(*c, i), *b = command_get_flag(*c, j);
                assert_string_not_equal(a->name, b->name);
                assert_true(!a->letter || a->letter != b->letter);
            }
}

TEST(usage_error_exits_with_status_2) {
    assert_command_fails(run_prenorm("generat"), 2, "unknown command 'generat'");
    assert_command_fails(run_prenorm("generate", "--temperature", "1"), 2, "prenorm generate --help");
    assert_command_fails(run_prenorm("generate", "--temp", "-1"), 2, "from 0 to 1000");
    assert_command_fails(run_prenorm("generate", "Hello"), 2, "unexpected argument 'Hello'");
    assert_command_fails(run_prenorm("score", "-p", "a", "-f", "b"), 2, "use one");
    assert_command_fails(run_prenorm("score", "-p", "a", "--jsonl", "b"), 2, "omit -p");
    assert_command_fails(run_prenorm("score", "-f", "a", "--binary-file", "b"), 2, "use one");
    assert_command_fails(run_prenorm("score", "--device", "tpu"), 2, "cpu|cuda");
    assert_int_equal(run_invocation((invocation){}).status, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(value_can_be_separate_or_attached),
        cmocka_unit_test(defaults_apply_to_omitted_flags),
        cmocka_unit_test(values_are_preserved),
        cmocka_unit_test(invalid_value_reports_valid_range),
        cmocka_unit_test(flag_names_and_letters_are_unique),
        cmocka_unit_test(usage_error_exits_with_status_2),
    };
    const int failure_count = cmocka_run_group_tests(tests, nullptr, nullptr);
    arena_free(&memory);
    return failure_count;
}
