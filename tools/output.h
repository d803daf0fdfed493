// Writing results: text that is safe on a terminal, checked writes, and files that are replaced atomically.
#pragma once

#include <stdio.h>

#include "base/file.h"
#include "termination.h"

// Prints text on one line, with control characters and invalid UTF-8 escaped as \n, \t and \x1b.
void print_visible(FILE *file, const char *text, size_t length);

// Prints text to stdout: unchanged or, on a terminal, escaped except for its newlines and tabs.
void print_text(const char *text, size_t length);

// Prints "prenorm: MESSAGE" as one escaped line on stderr.
[[gnu::format(printf, 1, 2)]] void print_diagnostic(const char *format, ...);

// Prints "COUNT UNIT in S s, RATE UNIT/s" on stderr.
void print_throughput(size_t count, const char *unit, uint64_t elapsed_ns);

// Fails if any write to stdout has failed.
[[nodiscard]] pn_status flush_stdout(pn_error *error);

// Follows the symbolic links in the last component of `path`, even if their target does not exist.
void resolve_symlinks(const char *path, char target[PATH_SIZE]);

typedef struct {
    FILE *file; // write here
    const char *name;
    char target_path[PATH_SIZE], temporary_path[PATH_SIZE + 8];
    temporary_file temporary; // its path is NULL if `file` is written directly
} output_file;

// Opens a temporary file that will replace `path`. A device or a pipe is written directly. `output` must stay
// at the same address until output_close.
[[nodiscard]] pn_status output_open(const char *path, output_file *output, pn_error *error);

// Replaces the target if `status` is PN_OK and every write succeeded, and otherwise leaves it unchanged.
// Returns the first failure. Accepts a zeroed `output`, and one whose output_open failed.
pn_status output_close(output_file *output, pn_status status, pn_error *error);
