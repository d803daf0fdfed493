// The help, the man page and the shell completions, all generated from the commands' descriptions.
#pragma once

#include <stdio.h>

#include "command.h"

// Lists every command, or only the subcommands of `group`.
void print_overview(FILE *file, const char *group);
void print_help(const command *target);
void print_manual(void);
pn_status print_completion(const char *shell, pn_error *error);

// Whether `word` is the first word of the command's name.
bool command_starts_with(const command *target, const char *word);

// The second word of the command's name, or NULL.
const char *command_get_subcommand(const command *target);
