// Rejecting a command line whose output would overwrite or append to one of its inputs or other outputs.
//
// The outputs are stdout, stderr and the values of the FLAG_OUTPUT_FILE flags. Files are compared by device
// and inode. Terminals, pipes and devices store nothing, so they never conflict.
#pragma once

#include "flags.h"

// Each function returns PN_INVALID for a conflict. If stderr is an input file, it is also redirected to the
// terminal or closed, so that the error message does not modify that file.

// Compares the outputs with each other, with the FLAG_INPUT_FILE flags and, if it will be read, with stdin.
[[nodiscard]] pn_status check_file_conflicts(const command_line *line, pn_error *error);

// Compares the outputs with a preset's file, or with the files of a checkpoint's directory.
[[nodiscard]] pn_status check_model_conflicts(const command_line *line, const char *path, pn_error *error);
