// The HTML page and the SVG chart, as headless Chromium parses them.
#include <sys/wait.h>
#include <unistd.h>

#include "support/command.h"

static constexpr int NOT_INSTALLED = 127;

static arena memory;

// The document once it has loaded, to be freed.
static char *load_document(const char *path) {
    const char *directory = create_temp_directory(), *dump = arena_format(&memory, "%s/dom", directory);
    const char *const *arguments =
        STRING_ARRAY("chromium", "--headless", "--no-sandbox", "--disable-gpu",
                     "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
                     arena_format(&memory, "--user-data-dir=%s", directory), "--dump-dom", path);
    const pid_t process = fork();
    assert_true(process >= 0);
    if (process == 0) {
        if (!freopen(dump, "w", stdout) || !freopen("/dev/null", "w", stderr))
            _exit(EXIT_FAILURE);
        alarm(120);
        execvp(arguments[0], (char *const *)arguments);
        _exit(NOT_INSTALLED);
    }
    int status = 0;
    assert_int_equal(waitpid(process, &status, 0), process);
    if (WIFEXITED(status) && WEXITSTATUS(status) == NOT_INSTALLED) {
        print_message("chromium is not installed\n");
        skip();
    }
    assert_int_equal(status, 0);
    return read_file(dump, nullptr);
}

static int count_occurrences(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

// Profiles a model whose name is markup, and loads the file that `flag` writes.
static char *load_profile(const char *flag, const char *name) {
    const char *directory = create_temp_directory(), *path = arena_format(&memory, "%s/%s", directory, name);
    const char *model = arena_format(&memory, "%s/<img src=x>&amp;", directory);
    char fixture[PATH_SIZE];
    assert_non_null(realpath("tests/fixtures/models/gpt2", fixture));
    assert_int_equal(symlink(fixture, model), 0);
    assert_int_equal(run_prenorm("profile", "-m", model, "-n", "4", "--unfused", flag, path).status, 0);
    char *dom = load_document(path);
    assert_contains(dom, "&lt;img src=x&gt;&amp;amp;");
    assert_null(strstr(dom, "<img"));
    return dom;
}

TEST(the_page_is_complete_and_self_contained) {
    char *dom = load_profile("--html", "page.html");
    assert_contains(dom, "<p class=\"finding\">Normalization is ");
    assert_contains(dom, "<td class=\"text\">h.1.ln_2</td>");
    assert_contains(dom, " µs</td>");
    assert_contains(dom, "prefers-color-scheme: dark");
    assert_int_equal(count_occurrences(dom, "<table>"), 12);
    assert_int_equal(count_occurrences(dom, "<svg "), 8);
    assert_int_equal(count_occurrences(dom, "<polyline "), 2 + 2 * 3);
    const char *const external_references[] = {"<script", "<link", "href=", "url(", "@import"};
    for (size_t i = 0; i < COUNT(external_references); i++)
        assert_null(strstr(dom, external_references[i]));
    free(dom);
}

TEST(the_chart_is_well_formed_and_labeled) {
    char *dom = load_profile("--svg", "chart.svg");
    assert_null(strstr(dom, "parsererror"));
    assert_contains(dom, ">Normalization's share of time and of FLOPs</text>");
    assert_contains(dom, ">decode</text>");
    free(dom);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_page_is_complete_and_self_contained),
        cmocka_unit_test(the_chart_is_well_formed_and_labeled),
    };
    const int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    arena_free(&memory);
    return failures;
}
