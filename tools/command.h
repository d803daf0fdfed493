// The description of a command and its flags, which the parser, the help, the man page and the completions
// read. To add a command, define it in commands/, declare it below, and list it in command_list.c.
#pragma once

#include "base/error.h"

typedef enum {
    FLAG_SWITCH, // takes no value
    FLAG_INT,    // from min to max
    FLAG_INTS,   // such as 6,12,24, each from min to max
    FLAG_NUMBER, // from min to max
    FLAG_SEED,   // any 64-bit unsigned number
    FLAG_CHOICE, // one of the alternatives in `value`, such as "pre|post"
    FLAG_TEXT,
    FLAG_INPUT_FILE,
    FLAG_OUTPUT_FILE,
    FLAG_MODEL,
} flag_type;

typedef struct {
    const char *name; // without the dashes. NULL ends a table
    char letter;      // or 0
    flag_type type;
    const char *value_name; // the value's name in the help, such as "N"
    const char *help;
    const char *default_value; // the default, as it would be typed; optional
    double min, max;
} flag;

constexpr size_t MAX_FLAG_TABLES = 4;

typedef struct command_line command_line;

typedef struct {
    const char *name; // one word, or two for a subcommand: "bench norm"
    const char
        *operands; // for the help, such as "[MODEL...]"; NULL if it takes none. Operands are model names
    const char *summary, *example;
    const flag *flags[MAX_FLAG_TABLES]; // besides common_flags
    // PN_INVALID means a usage error, which is exit status 2. The caller prints the error and checks stdout.
    pn_status (*run)(const command_line *line, pn_error *error);
} command;

extern const command generate_command, score_command, embed_command, fill_command, classify_command,
    tokenize_command, inspect_command, compare_command, profile_command, bench_model_command,
    bench_norm_command, bench_limits_command, pull_command;

extern const command *const commands[]; // NULL-terminated
