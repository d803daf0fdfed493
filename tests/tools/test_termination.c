#include <signal.h>
#include <unistd.h>

#include "output.h"
#include "support/command.h"

static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};

// Returns the exit status of a child process that receives a signal while it replaces `directory`/report.
static int interrupt_output(const char *directory, int signal_number, void (*inherited_action)(int)) {
    const pid_t process = fork();
    if (process > 0)
        return wait_for_prenorm(process);
    signal(signal_number, inherited_action);
    termination_install_handlers();
    output_file output;
    if (chdir(directory) != 0 || output_open("report", &output, nullptr) != PN_OK)
        _exit(1);
    fputs("new", output.file);
    raise(signal_number);
    _exit((int)output_close(&output, PN_OK, nullptr));
}

TEST(signal_removes_temporary_file) {
    const char *directory = create_temp_directory();
    write_file(directory, "report", "old", 3);
    for (size_t i = 0; i < COUNT(signals); i++) {
        assert_int_equal(interrupt_output(directory, signals[i], SIG_DFL), 128 + signals[i]);
        assert_string_equal(run_shell(directory, "ls && cat report").out, "report\nold");
    }
}

TEST(ignored_sighup_stays_ignored) {
    const char *directory = create_temp_directory();
    assert_int_equal(interrupt_output(directory, SIGHUP, SIG_IGN), 0);
    assert_string_equal(run_shell(directory, "ls && cat report").out, "report\nnew");
}

// Starts a command whose first record exceeds the capacity of a pipe, and reads one byte of it.
static pid_t start_blocked_writer(int *output) {
    const char *directory = create_temp_directory();
    assert_int_equal(run_shell(directory, "printf '{\"text\": \"%0900000d\"}\\n' 1 2 3 > in.jsonl").status,
                     0);
    const invocation call = {.arguments = STRING_ARRAY("tokenize", "-m", "random", "--jsonl", "in.jsonl"),
                             .directory = directory};
    int pipe_ends[2];
    create_pipe(pipe_ends);
    const pid_t process = start_prenorm(call, STDIN_FILENO, pipe_ends[1], STDERR_FILENO);
    close(pipe_ends[1]);
    *output = pipe_ends[0];
    assert_int_equal(read(*output, &(char){}, 1), 1);
    return process;
}

TEST(signal_does_not_truncate_jsonl_record) {
    for (size_t i = 0; i < COUNT(signals); i++) {
        int output = -1;
        const pid_t process = start_blocked_writer(&output);
        kill(process, signals[i]);
        kill(process, signals[i]); // as timeout(1) does
        assert_int_equal(read_last_byte(output), '\n');
        assert_int_equal(wait_for_prenorm(process), 128 + signals[i]);
    }
}

TEST(blocked_write_does_not_prevent_termination) {
    int output = -1;
    const pid_t process = start_blocked_writer(&output);
    kill(process, SIGTERM);
    assert_int_equal(wait_for_prenorm(process), 128 + SIGTERM);
    close(output);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signal_removes_temporary_file),
        cmocka_unit_test(ignored_sighup_stays_ignored),
        cmocka_unit_test(signal_does_not_truncate_jsonl_record),
        cmocka_unit_test(blocked_write_does_not_prevent_termination),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
