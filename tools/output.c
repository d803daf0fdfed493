#include "output.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

static constexpr int MAX_SYMLINK_DEPTH = 40;

static void print_escaped(FILE *file, const char *text, size_t length, bool keeps_whitespace) {
    for (size_t i = 0, size = 0; i < length; i += size) {
        int32_t code_point = 0;
        const ssize_t decoded_size =
            utf8proc_iterate((const uint8_t *)text + i, (ssize_t)(length - i), &code_point);
        const bool is_whitespace = code_point == '\n' || code_point == '\t';
        size = decoded_size > 0 ? (size_t)decoded_size : 1;
        if (decoded_size > 0 &&
            (utf8proc_category(code_point) != UTF8PROC_CATEGORY_CC || (is_whitespace && keeps_whitespace)))
            fwrite(text + i, 1, size, file);
        else if (is_whitespace)
            fputs(code_point == '\n' ? "\\n" : "\\t", file);
        else
            fprintf(file, "\\x%02x", (uint8_t)text[i + size - 1]);
    }
}

void print_visible(FILE *file, const char *text, size_t length) { print_escaped(file, text, length, false); }

void print_text(const char *text, size_t length) {
    if (isatty(STDOUT_FILENO))
        print_escaped(stdout, text, length, true);
    else
        fwrite(text, 1, length, stdout);
}

void print_diagnostic(const char *format, ...) {
    char message[2 * sizeof(pn_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fputs("prenorm: ", stderr);
    print_visible(stderr, message, strlen(message));
    fputc('\n', stderr);
}

void print_throughput(size_t count, const char *unit, uint64_t elapsed_ns) {
    const double seconds = (double)elapsed_ns * 1e-9;
    fprintf(stderr, "%zu %s in %.2f s, %.1f %s/s\n", count, unit, seconds, (double)count / seconds, unit);
}

static pn_status report_write_error(const char *name, pn_error *error) {
    return FAIL(error, PN_IO, "cannot write %s: %s", name, strerror(errno ? errno : EIO));
}

pn_status flush_stdout(pn_error *error) {
    return fflush(stdout) == 0 && !ferror(stdout) ? PN_OK : report_write_error("to standard output", error);
}

void resolve_symlinks(const char *path, char target[PATH_SIZE]) {
    snprintf(target, PATH_SIZE, "%s", path);
    for (int depth = 0; depth < MAX_SYMLINK_DEPTH; depth++) {
        char link[PATH_SIZE] = "";
        if (readlink(target, link, sizeof link - 1) < 0)
            return;
        const char *slash = strrchr(target, '/');
        const size_t directory_length = slash && link[0] != '/' ? (size_t)(slash + 1 - target) : 0;
        snprintf(target + directory_length, PATH_SIZE - directory_length, "%s", link);
    }
}

static mode_t get_default_file_mode(void) {
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

static pn_status create_temporary_file(output_file *output, mode_t mode, pn_error *error) {
    snprintf(output->temporary_path, sizeof output->temporary_path, "%s.XXXXXX", output->target_path);
    const int descriptor = mkstemp(output->temporary_path);
    if (descriptor < 0)
        return report_write_error(output->name, error);
    fchmod(descriptor, mode);
    output->file = fdopen(descriptor, "wb");
    if (!output->file) {
        close(descriptor);
        unlink(output->temporary_path);
        return OUT_OF_MEMORY(error);
    }
    output->temporary.path = output->temporary_path;
    termination_register_file(&output->temporary);
    return PN_OK;
}

pn_status output_open(const char *path, output_file *output, pn_error *error) {
    *output = (output_file){.name = path};
    struct stat metadata;
    const bool exists = stat(path, &metadata) == 0;
    if (exists ? access(path, W_OK) != 0 : errno != ENOENT)
        return report_write_error(path, error);
    if (exists && !S_ISREG(metadata.st_mode)) {
        output->file = fopen(path, "wb");
        return output->file ? PN_OK : report_write_error(path, error);
    }
    resolve_symlinks(path, output->target_path);
    termination_defer();
    const pn_status status =
        create_temporary_file(output, exists ? metadata.st_mode & 0777 : get_default_file_mode(), error);
    termination_resume();
    return status;
}

pn_status output_close(output_file *output, pn_status status, pn_error *error) {
    if (!output->file)
        return status;
    if (status == PN_OK && ferror(output->file))
        status = report_write_error(output->name, error);
    if (fclose(output->file) != 0 && status == PN_OK)
        status = report_write_error(output->name, error);
    output->file = nullptr;
    if (!output->temporary.path)
        return status;
    termination_defer();
    if (status == PN_OK && rename(output->temporary_path, output->target_path) != 0)
        status = report_write_error(output->name, error);
    if (status != PN_OK)
        unlink(output->temporary_path);
    termination_unregister_file(&output->temporary);
    termination_resume();
    return status;
}
