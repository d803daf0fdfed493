// Running the prenorm binary that $PRENORM names, as a user would.
#pragma once

#include <cJSON.h>
#include <sys/types.h>

#include "support/test.h"

#define STRING_ARRAY(...) ((const char *const[]){__VA_ARGS__, nullptr})

typedef struct {
    const char *const *arguments;   // STRING_ARRAY("score", "-p", "hi")
    const char *input;              // standard input; default empty
    size_t input_size;              // default strlen(input)
    const char *const *environment; // STRING_ARRAY("NAME=value"), added to the test's own
    const char *directory;          // the working directory; default the test's
    const char *output;             // a file for standard output, such as /dev/full
    const char *program;            // default $PRENORM
} invocation;

// The texts are NUL-terminated, and valid until the program exits.
typedef struct {
    const char *out, *err;
    size_t out_size;
    int status; // the exit status, or 128 plus the signal that terminated it
    long peak_kilobytes;
} command_result;

command_result run_invocation(invocation call);
#define run_prenorm(...) run_invocation((invocation){.arguments = STRING_ARRAY(__VA_ARGS__)})

// Runs a shell script, in which `prenorm` is the binary under test.
command_result run_shell(const char *directory, const char *script);

// For a test that interacts with the running command: starts it on three descriptors, and waits for its
// status.
pid_t start_prenorm(invocation call, int input, int output, int error_output);
int wait_for_prenorm(pid_t process);

// Creates a pipe whose ends are closed on exec.
void create_pipe(int ends[2]);

// Reads `descriptor` to EOF and closes it. Returns the last byte, or 0.
char read_last_byte(int descriptor);

// The output's line at `index`, which must be a JSON object. It is valid until the program exits.
const cJSON *parse_output_line(command_result result, size_t index);

// The output of a command that must have succeeded, as a JSON object.
const cJSON *parse_output_json(command_result result);

// A member that must exist and have that type.
const cJSON *get_member(const cJSON *object, const char *key);
double get_member_number(const cJSON *object, const char *key);
const char *get_member_string(const cJSON *object, const char *key);

// The command failed with this status, and with one line on standard error that contains `substring`.
#define assert_command_fails(result, status, substring)                                                      \
    check_command_fails(__FILE__, __LINE__, result, status, substring)
void check_command_fails(const char *file, int line, command_result result, int status,
                         const char *substring);
