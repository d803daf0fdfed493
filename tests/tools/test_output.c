#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "output.h"
#include "support/test.h"

static pn_status replace_file(const char *path, const char *text, pn_status status, pn_error *error) {
    output_file output;
    TRY(output_open(path, &output, error));
    fputs(text, output.file);
    return output_close(&output, status, error);
}

static void assert_file_equals(const char *path, const char *expected) {
    char *text = read_file(path, nullptr);
    assert_string_equal(text, expected);
    free(text);
}

static int count_files(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    if (directory)
        closedir(directory);
    return count;
}

TEST(failed_write_preserves_old_file) {
    const char *directory = create_temp_directory();
    char path[PATH_SIZE];
    assert_ok(path_join(path, directory, "report", &error));
    assert_ok(replace_file(path, "old", PN_OK, &error));
    assert_int_equal(replace_file(path, "new", PN_NO_MEMORY, nullptr), PN_NO_MEMORY);

    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, limit.rlim_max});
    pn_error error = {};
    const pn_status status = replace_file(path, "too long", PN_OK, &error);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_int_equal(status, PN_IO);
    assert_contains(error.message, path);
    assert_file_equals(path, "old");
    assert_int_equal(count_files(directory), 1);
}

TEST(replacement_preserves_symlink_and_mode) {
    const char *directory = create_temp_directory();
    char path[PATH_SIZE], link[PATH_SIZE];
    assert_ok(path_join(path, directory, "report", &error));
    assert_ok(path_join(link, directory, "link", &error));
    write_file(directory, "report", "old", 3);
    assert_int_equal(chmod(path, 0640), 0);
    assert_int_equal(symlink("report", link), 0);
    assert_ok(replace_file(link, "new", PN_OK, &error));
    assert_file_equals(path, "new");
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    assert_int_equal(status.st_mode & 0777, 0640);
}

TEST(write_error_names_path) {
    assert_fails(replace_file("/dev/full", "x", PN_OK, &error), PN_IO, "cannot write /dev/full: No space");
    assert_fails(replace_file("no/such/directory", "x", PN_OK, &error), PN_IO,
                 "cannot write no/such/directory");
    assert_fails(replace_file(create_temp_directory(), "x", PN_OK, &error), PN_IO, "Is a directory");
}

TEST(control_characters_are_escaped) {
    static const char text[] = "a\x1b[2J\n\t\0\xc2\x9b\xff日";
    char escaped[64];
    FILE *file = fmemopen(escaped, sizeof escaped, "w");
    print_visible(file, text, sizeof text - 1);
    fclose(file);
    assert_string_equal(escaped, "a\\x1b[2J\\n\\t\\x00\\x9b\\xff日");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(failed_write_preserves_old_file),
        cmocka_unit_test(replacement_preserves_symlink_and_mode),
        cmocka_unit_test(write_error_names_path),
        cmocka_unit_test(control_characters_are_escaped),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
