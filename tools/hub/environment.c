#include "hub/environment.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

const char *environment_get_string(const char *name, const char *default_value) {
    const char *value = getenv(name);
    return value && *value ? value : default_value;
}

bool environment_is_true(const char *name) {
    const char *value = environment_get_string(name, "");
    return strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 || strcasecmp(value, "yes") == 0 ||
           strcasecmp(value, "true") == 0;
}

double environment_get_seconds(const char *name, double default_seconds) {
    const double seconds = strtod(environment_get_string(name, ""), nullptr);
    return seconds > 0 ? seconds : default_seconds;
}

bool environment_is_offline() {
    const bool is_set = environment_get_string("HF_HUB_OFFLINE", nullptr);
    return environment_is_true(is_set ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE");
}

// The home directory of `user`, or of the current user if that is "". nullptr if there is none.
static const char *find_home_directory(const char *user) {
    const char *home = *user ? nullptr : environment_get_string("HOME", nullptr);
    if (home)
        return home;
    const struct passwd *account = *user ? getpwnam(user) : getpwuid(getuid());
    return account ? account->pw_dir : nullptr;
}

// As Python's expandvars(expanduser(text)): an unknown user or variable stays literal. wordexp would also
// split at spaces, remove quotes and expand wildcards.
static void write_expanded_path(FILE *output, const char *text) {
    char name[256] = "";
    if (*text == '~') {
        sscanf(text, "~%255[^/]", name);
        const char *home = find_home_directory(name);
        fputs(home ? home : "", output);
        text += home ? 1 + strlen(name) : 0;
    }
    while (*text) {
        int length = 0;
        sscanf(text, "${%255[^}]}%n", name, &length);
        sscanf(text, "$%255[A-Za-z0-9_]%n", name, &length);
        const char *value = length ? getenv(name) : nullptr;
        if (value) {
            fputs(value, output);
            text += strlen(name) + (text[1] == '{' ? 3 : 1);
        } else {
            fputc(*text++, output);
        }
    }
}

pn_status environment_get_path(const char *variable, const char *name, char path[PATH_SIZE],
                               pn_error *error) {
    const char *explicit_path = environment_get_string(variable, nullptr);
    const char *home = environment_get_string("HF_HOME", nullptr);
    const char *base = home ? home : environment_get_string("XDG_CACHE_HOME", "~/.cache");
    *path = '\0';
    FILE *output = fmemopen(path, PATH_SIZE, "w");
    if (!output)
        return OUT_OF_MEMORY(error);
    write_expanded_path(output, explicit_path ? explicit_path : base);
    if (!explicit_path)
        fprintf(output, "%s/%s", home ? "" : "/huggingface", name);
    fclose(output);
    if (strnlen(path, PATH_SIZE) >= PATH_SIZE / 2)
        return FAIL(error, PN_INVALID, "%.200s...: the path is too long; set HF_HOME to a shorter one", path);
    return PN_OK;
}
