#include "data_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

// Relative to the executable: an installation's, then the link that the Makefile creates in its build
// directory.
static const char *const search_paths[] = {"../share/prenorm/models", "models"};

pn_status find_data_file(const char *name, char path[PATH_SIZE], pn_error *error) {
    char executable_directory[PATH_SIZE];
    if (!realpath("/proc/self/exe", executable_directory))
        return FAIL(error, PN_IO, "cannot locate the built-in %s: /proc/self/exe: %s", name, strerror(errno));
    *strrchr(executable_directory, '/') = '\0';
    for (size_t i = 0; i < COUNT(search_paths); i++) {
        char directory[PATH_SIZE];
        TRY(path_join(directory, executable_directory, search_paths[i], error));
        if (file_exists(directory, name))
            return path_join(path, directory, name, error);
    }
    return FAIL(error, PN_NOT_FOUND, "the built-in %s is missing from %s/%s; run `make install` again", name,
                executable_directory, search_paths[0]);
}
