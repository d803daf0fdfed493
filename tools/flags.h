// Parsing a command line against a command's flags, and reading the values.
#pragma once

#include "base/memory.h"
#include "command.h"

// Every command takes these: model, tokenizer, threads, device, json, quiet, offline and help.
extern const flag common_flags[];

struct command_line {
    const command *command;
    const char **operands; // NULL-terminated
    size_t operand_count;
    struct flag_setting *settings; // the flags given, in order
    size_t setting_count;
};

// A command's flag at `index`, with common_flags last, or NULL past the end.
const flag *command_get_flag(const command *target, size_t index);

// Parses the arguments after the command's name, and checks each value. `line` points into `arguments` and
// `memory`.
[[nodiscard]] pn_status flags_parse(const command *target, size_t argument_count, char *const *arguments,
                                    arena *memory, command_line *line, pn_error *error);

bool flag_is_given(const command_line *line, const char *name);

// The last value given, else the flag's default, else NULL or 0. The command must have the flag.
const char *flag_get_string(const command_line *line, const char *name);
int flag_get_int(const command_line *line, const char *name);
double flag_get_number(const command_line *line, const char *name);

// As above, but with no default it draws a new random seed below 2^32, which a double represents exactly.
uint64_t flag_get_seed(const command_line *line, const char *name);

// The numbers of a FLAG_INTS. Returns their count.
constexpr size_t FLAG_MAX_INTS = 64;
size_t flag_get_ints(const command_line *line, const char *name, int numbers[FLAG_MAX_INTS]);

// Every value given for a flag, NULL-terminated, or NULL if allocation failed.
const char **flag_get_all(const command_line *line, const char *name, arena *memory);

// Whether the `length` bytes at `text` are the digits of a 64-bit seed. No digit may follow them.
bool parse_seed(const char *text, size_t length, uint64_t *seed);
#define SEED_RANGE "an integer from 0 to 18446744073709551615"
