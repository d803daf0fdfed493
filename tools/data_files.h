// The files that ship with prenorm in models/.
#pragma once

#include "base/file.h"

// Writes the path of `name` in the installation or the checkout that contains the running executable.
[[nodiscard]] pn_status find_data_file(const char *name, char path[PATH_SIZE], pn_error *error);
