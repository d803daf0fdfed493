#include "file_conflicts.h"

#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "output.h"

static constexpr size_t MAX_OUTPUT_COUNT = 16;

// A regular file or, with `new_name`, a file that does not exist yet in the directory with this inode.
typedef struct {
    bool is_valid;
    dev_t device;
    ino_t inode;
    char new_name[256];
} file_id;

typedef struct {
    file_id id;
    int descriptor; // STDOUT_FILENO, STDERR_FILENO, or 0 for a flag
    char description[256];
} output_target;

typedef struct {
    output_target outputs[MAX_OUTPUT_COUNT];
    size_t output_count;
    pn_status status;
    pn_error *error;
} conflict_checker;

static file_id get_file_id(const char *path) {
    struct stat metadata = {};
    const bool is_regular = stat(path, &metadata) == 0 && S_ISREG(metadata.st_mode);
    return (file_id){is_regular, metadata.st_dev, metadata.st_ino};
}

static file_id get_descriptor_id(int descriptor) {
    struct stat metadata = {};
    const bool is_regular = fstat(descriptor, &metadata) == 0 && S_ISREG(metadata.st_mode);
    return (file_id){is_regular, metadata.st_dev, metadata.st_ino};
}

static file_id get_output_id(const char *path) {
    if (access(path, F_OK) == 0)
        return get_file_id(path);
    char target[PATH_SIZE];
    resolve_symlinks(path, target);
    char *slash = strrchr(target, '/'), *name = slash ? slash + 1 : target;
    char directory[PATH_SIZE + 1];
    snprintf(directory, sizeof directory, "%.*s.", (int)(name - target), target);
    file_id id = get_file_id(directory);
    id.is_valid = is_directory(directory);
    snprintf(id.new_name, sizeof id.new_name, "%.255s", name);
    return id;
}

static bool is_same_file(const file_id *a, const file_id *b) {
    return a->is_valid && b->is_valid && a->device == b->device && a->inode == b->inode &&
           strcmp(a->new_name, b->new_name) == 0;
}

static void collect_outputs(const command_line *line, conflict_checker *checker) {
    output_target *output = checker->outputs;
    *output++ = (output_target){get_descriptor_id(STDOUT_FILENO), STDOUT_FILENO, "standard output"};
    *output++ = (output_target){get_descriptor_id(STDERR_FILENO), STDERR_FILENO, "standard error"};
    const flag *option = nullptr;
    for (size_t i = 0; (option = command_get_flag(line->command, i)); i++) {
        const char *path = option->type == FLAG_OUTPUT_FILE ? flag_get_string(line, option->name) : nullptr;
        if (!path)
            continue;
        assert(output < checker->outputs + MAX_OUTPUT_COUNT);
        *output = (output_target){get_output_id(path)};
        snprintf(output->description, sizeof output->description, "--%s %.200s", option->name, path);
        output++;
    }
    checker->output_count = (size_t)(output - checker->outputs);
}

static void detach_stderr(void) {
    close(STDERR_FILENO);
    const int terminal = open("/dev/tty", O_WRONLY | O_NOCTTY);
    if (terminal >= 0)
        dup2(terminal, STDERR_FILENO);
}

// The check continues after a conflict, because a later input may be stderr.
static void check_input(conflict_checker *checker, file_id input, const char *name, bool includes_streams) {
    for (size_t i = 0; i < checker->output_count; i++) {
        const output_target *output = &checker->outputs[i];
        if (!is_same_file(&input, &output->id) || (output->descriptor && !includes_streams))
            continue;
        checker->status = FAIL(checker->error, PN_INVALID,
                               "%s is the same file as the input %.600s; write the output to another file",
                               output->description, name);
        if (output->descriptor == STDERR_FILENO)
            detach_stderr();
    }
}

static void check_output_pairs(conflict_checker *checker) {
    const output_target *outputs = checker->outputs;
    // After `> log 2> log` the two streams have separate offsets, and would overwrite each other.
    if (is_same_file(&outputs[0].id, &outputs[1].id))
        dup2(STDOUT_FILENO, STDERR_FILENO);
    for (size_t i = 2; i < checker->output_count; i++)
        for (size_t j = 0; j < i; j++)
            if (is_same_file(&outputs[i].id, &outputs[j].id))
                checker->status = FAIL(checker->error, PN_INVALID,
                                       "%s is the same file as %s; give each output its own file",
                                       outputs[i].description, outputs[j].description);
}

pn_status check_file_conflicts(const command_line *line, pn_error *error) {
    conflict_checker checker = {.error = error};
    collect_outputs(line, &checker);
    check_output_pairs(&checker);
    bool takes_text = false, has_text = flag_is_given(line, "prompt"), names_stdin = false;
    const flag *option = nullptr;
    for (size_t i = 0; (option = command_get_flag(line->command, i)); i++) {
        if (option->type != FLAG_INPUT_FILE)
            continue;
        const char *path = flag_get_string(line, option->name);
        takes_text = true;
        has_text |= path != nullptr;
        if (path && strcmp(path, "-") == 0)
            names_stdin = true;
        else if (path)
            check_input(&checker, get_file_id(path), path, true);
    }
    if (names_stdin || (takes_text && !has_text))
        check_input(&checker, get_descriptor_id(STDIN_FILENO), "on standard input", true);
    return checker.status;
}

static bool matches_any(const char *name, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

typedef enum { MODEL_DIRECTORY, MODEL_SUBDIRECTORY, HUB_REFS_DIRECTORY } directory_kind;

// Users keep logs and reports beside a checkpoint. So only the files that make up a checkpoint are protected
// from stdout and stderr, and in a subdirectory; a flag may replace no other top-level file but a report.
static void check_directory(conflict_checker *checker, const char *path, directory_kind kind) {
    static const char *const checkpoint_patterns[] = {
        "*.safetensors", "*.index.json", "*config*.json",     "modules.json",
        "tokenizer*",    "vocab.*",      "added_tokens.json", "special_tokens_map.json",
        "merges.txt",    "*.model",      "*.jinja",           "*.bin",
        nullptr};
    static const char *const report_patterns[] = {"*.html", "*.svg", nullptr};
    DIR *directory = opendir(path);
    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        char child[PATH_SIZE];
        if (entry->d_name[0] == '.' || path_join(child, path, entry->d_name, nullptr) != PN_OK)
            continue;
        const bool is_checkpoint_file =
            kind == HUB_REFS_DIRECTORY || matches_any(entry->d_name, checkpoint_patterns);
        if (is_checkpoint_file || (kind == MODEL_DIRECTORY && !matches_any(entry->d_name, report_patterns)))
            check_input(checker, get_file_id(child), child, is_checkpoint_file);
        if (kind != MODEL_SUBDIRECTORY)
            check_directory(checker, child, kind == MODEL_DIRECTORY ? MODEL_SUBDIRECTORY : kind);
    }
    closedir(directory);
}

pn_status check_model_conflicts(const command_line *line, const char *path, pn_error *error) {
    conflict_checker checker = {.error = error};
    collect_outputs(line, &checker);
    check_input(&checker, get_file_id(path), path, true);
    check_directory(&checker, path, MODEL_DIRECTORY);
    char refs_path[PATH_SIZE];
    if (strstr(path, "/snapshots/") && path_join(refs_path, path, "../../refs", nullptr) == PN_OK)
        check_directory(&checker, refs_path, HUB_REFS_DIRECTORY);
    return checker.status;
}
