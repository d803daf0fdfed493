// Finds the command, runs it, and converts its result to an exit status.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "file_conflicts.h"
#include "help.h"
#include "model_name.h"
#include "output.h"

static constexpr int EXIT_USAGE = 2;

static bool is_help_flag(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

// Both checks always run, because either may have to detach stderr.
static pn_status check_outputs(const command_line *line, pn_error *error) {
    const pn_status file_status = check_file_conflicts(line, error);
    TRY(check_named_model_conflicts(line, error));
    return file_status;
}

static pn_status run_command(const command *target, size_t argument_count, char **arguments, bool shows_help,
                             arena *memory, pn_error *error) {
    command_line line;
    TRY(flags_parse(target, argument_count, arguments, memory, &line, error));
    if (shows_help || flag_is_given(&line, "help")) {
        print_help(target);
        return PN_OK;
    }
    TRY(check_outputs(&line, error));
    return target->run(&line, error);
}

// `arguments` is NULL-terminated.
static pn_status dispatch_command(size_t argument_count, char **arguments, bool shows_help, arena *memory,
                                  pn_error *error) {
    const char *first = arguments[0], *second = argument_count > 1 ? arguments[1] : "";
    bool is_group = false;
    for (const command *const *entry = commands; *entry; entry++) {
        if (!command_starts_with(*entry, first))
            continue;
        const char *subcommand = command_get_subcommand(*entry);
        const size_t word_count = subcommand ? 2 : 1;
        if (!subcommand || strcmp(subcommand, second) == 0)
            return run_command(*entry, argument_count - word_count, arguments + word_count, shows_help,
                               memory, error);
        is_group = true;
    }
    if (is_group && !shows_help && !is_help_flag(second))
        return FAIL(error, PN_INVALID, "%s needs one of the subcommands that `prenorm %s --help` lists",
                    first, first);
    if (strcmp(first, "help") == 0 && argument_count > 1)
        return dispatch_command(argument_count - 1, arguments + 1, true, memory, error);
    if (strcmp(first, "completion") == 0)
        return print_completion(second, error);
    if (is_group || is_help_flag(first) || strcmp(first, "help") == 0)
        print_overview(stdout, is_group ? first : nullptr);
    else if (strcmp(first, "manual") == 0)
        print_manual();
    else if (strcmp(first, "--version") == 0)
        puts("prenorm " PN_VERSION);
    else
        return FAIL(error, PN_INVALID, "unknown command '%.100s'; `prenorm --help` lists them", first);
    return PN_OK;
}

int main(int argc, char **argv) {
    termination_install_handlers();
    signal(SIGXFSZ, SIG_IGN); // a write past the file size limit then fails with EFBIG
    if (argc < 2) {
        print_overview(stderr, nullptr);
        return EXIT_USAGE;
    }
    pn_error error = {};
    arena memory = {};
    pn_status status = dispatch_command((size_t)argc - 1, argv + 1, false, &memory, &error);
    arena_free(&memory);
    if (status == PN_OK)
        status = flush_stdout(&error);
    if (status == PN_OK)
        return EXIT_SUCCESS;
    fflush(stdout);
    print_diagnostic("%s", error.message);
    return status == PN_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}
