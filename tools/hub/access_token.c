#include "hub/access_token.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "hub/environment.h"

// Stops at whitespace, so that a token cannot add a header to a request.
static void copy_first_word(const char *text, char token[ACCESS_TOKEN_SIZE]) {
    sscanf(text, "%4095s", token);
}

// Opens HF_TOKEN_PATH, or the file `sibling` in the same directory. nullptr on failure.
static FILE *open_token_file(const char *sibling) {
    char path[PATH_SIZE];
    if (environment_get_path("HF_TOKEN_PATH", "token", path, nullptr) != PN_OK)
        return nullptr;
    char *slash = strrchr(path, '/');
    if (sibling)
        snprintf(slash ? slash + 1 : path, PATH_SIZE / 2, "%s", sibling);
    return fopen(path, "re");
}

// stored_tokens is an INI file. The token of a profile is hf_token in the section [oauth-<profile>].
static void read_profile_token(const char *profile, char token[ACCESS_TOKEN_SIZE]) {
    FILE *file = open_token_file("stored_tokens");
    if (!file)
        return;
    char line[2 * ACCESS_TOKEN_SIZE], name[256];
    bool is_selected = false;
    while (fgets(line, sizeof line, file)) {
        int value_offset = 0;
        if (sscanf(line, " [%255[^]]", name) == 1)
            is_selected = strncmp(name, "oauth-", 6) == 0 && strcmp(name + 6, profile) == 0;
        else if (is_selected && sscanf(line, " %255[^=: \t] %*1[=:]%n", name, &value_offset) == 1 &&
                 value_offset && strcasecmp(name, "hf_token") == 0)
            copy_first_word(line + value_offset, token);
    }
    fclose(file);
}

static void read_login_token(char token[ACCESS_TOKEN_SIZE]) {
    FILE *file = open_token_file(nullptr);
    if (!file)
        return;
    char text[ACCESS_TOKEN_SIZE] = "";
    if (fread(text, 1, sizeof text - 1, file) > 0)
        copy_first_word(text + strspn(text, "\xEF\xBB\xBF"), token); // skips a BOM
    fclose(file);
}

// HF_PROFILE and HF_OIDC_RESOURCE each select an account, so neither falls back to another token.
void access_token_read(char token[ACCESS_TOKEN_SIZE]) {
    token[0] = '\0';
    if (environment_is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return;
    const char *profile = environment_get_string("HF_PROFILE", nullptr);
    if (profile) {
        read_profile_token(profile, token);
        if (!token[0])
            fputs(
                "prenorm: warning: HF_PROFILE names no stored profile, so no token is sent; add the profile "
                "with `hf auth login`\n",
                stderr);
    } else if (environment_get_string("HF_OIDC_RESOURCE", nullptr)) {
        fputs("prenorm: warning: HF_OIDC_RESOURCE is not supported, so no token is sent; unset it and set "
              "HF_TOKEN\n",
              stderr);
    } else {
        const char *legacy_token = environment_get_string("HUGGING_FACE_HUB_TOKEN", "");
        copy_first_word(environment_get_string("HF_TOKEN", legacy_token), token);
        if (!token[0])
            read_login_token(token);
    }
}
