#include "input.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

#include "output.h"

static constexpr size_t READ_SIZE = 1 << 16;
static constexpr int STDIN_NOTICE_DELAY_MS = 2000; // most pipelines deliver their input sooner

const flag text_flags[] = {
    {"prompt", 'p', FLAG_TEXT, "TEXT", .help = "the text, unchanged"},
    {"file", 'f', FLAG_INPUT_FILE, "FILE", .help = "read the text from a UTF-8 file; - is standard input"},
    {"binary-file", 0, FLAG_INPUT_FILE, "FILE", .help = "as -f, but byte for byte, with its final newline"},
    {},
};

pn_status reader_open(const char *path, line_reader *reader, pn_error *error) {
    const bool is_stdin = strcmp(path, "-") == 0;
    *reader = (line_reader){.name = is_stdin ? "standard input" : path,
                            .descriptor = is_stdin ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC),
                            .max_bytes = INPUT_MAX_BYTES};
    if (reader->descriptor < 0)
        return FAIL(error, PN_IO, "%s: %s", path, strerror(errno));
    if (isatty(reader->descriptor))
        print_diagnostic(
            "waiting for stdin; type the input and end it with Ctrl-D, or pass -p TEXT or -f FILE");
    else
        reader->reports_waiting = is_stdin || strcmp(path, "/dev/stdin") == 0;
    return PN_OK;
}

void reader_close(line_reader *reader) {
    if (reader->descriptor > STDIN_FILENO)
        close(reader->descriptor);
    free(reader->buffer);
    *reader = (line_reader){};
}

static bool poll_reader(const line_reader *reader, int timeout_ms) {
    return poll(&(struct pollfd){.fd = reader->descriptor, .events = POLLIN}, 1, timeout_ms) != 0;
}

static void wait_until_readable(line_reader *reader) {
    if (reader->reports_waiting && !poll_reader(reader, STDIN_NOTICE_DELAY_MS)) {
        print_diagnostic("waiting for stdin, which is an open pipe; close it, or pass -p TEXT or -f FILE");
        reader->reports_waiting = false;
    }
    poll_reader(reader, -1);
}

// Calls read once, and leaves capacity for a NUL.
static pn_status read_chunk(line_reader *reader, pn_error *error) {
    if (reader->start > 0) {
        memmove(reader->buffer, reader->buffer + reader->start, reader->end - reader->start);
        reader->end -= reader->start;
        reader->scan_end -= reader->start;
        reader->start = 0;
    }
    if (reader->capacity <= reader->end + READ_SIZE) {
        const size_t capacity = min_size(2 * reader->end, reader->max_bytes) + READ_SIZE + 1;
        char *buffer = realloc(reader->buffer, capacity);
        if (!buffer)
            return OUT_OF_MEMORY(error);
        reader->buffer = buffer;
        reader->capacity = capacity;
    }
    wait_until_readable(reader);
    const ssize_t byte_count = read(reader->descriptor, reader->buffer + reader->end, READ_SIZE);
    if (byte_count < 0)
        return FAIL(error, PN_IO, "%s: %s", reader->name, strerror(errno));
    reader->end += (size_t)byte_count;
    reader->is_at_eof = byte_count == 0;
    return PN_OK;
}

static size_t get_bom_length(const char *text, size_t length) {
    return length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

// Advances scan_end to the next newline, and discards a line that exceeds max_bytes.
static bool scan_line(line_reader *reader) {
    while (reader->scan_end < reader->end && reader->buffer[reader->scan_end] != '\n')
        reader->scan_end++;
    reader->is_skipping_line |= reader->scan_end - reader->start > reader->max_bytes;
    if (reader->is_skipping_line)
        reader->start = reader->scan_end;
    return reader->scan_end < reader->end ||
           (reader->is_at_eof && (reader->start < reader->end || reader->is_skipping_line));
}

pn_status reader_read_line(line_reader *reader, bool is_blocking, const char **text, size_t *length,
                           pn_error *error) {
    *text = nullptr;
    while (!scan_line(reader)) {
        if (reader->is_at_eof || (!is_blocking && !poll_reader(reader, 0)))
            return PN_OK;
        const pn_status status = read_chunk(reader, error);
        if (status == PN_NO_MEMORY && reader->end > READ_SIZE)
            reader->is_skipping_line = true;
        else
            TRY(status);
    }
    reader->start += get_bom_length(reader->buffer + reader->start, reader->scan_end - reader->start);
    *text = reader->buffer + reader->start;
    *length = reader->scan_end - reader->start;
    reader->start = reader->scan_end = min_size(reader->scan_end + 1, reader->end);
    reader->is_line_too_long = reader->is_skipping_line;
    reader->is_skipping_line = false;
    reader->reports_waiting = false; // a client may pause between its requests
    return PN_OK;
}

static pn_status read_all(line_reader *reader, input_text *input, pn_error *error) {
    struct stat metadata = {};
    fstat(reader->descriptor, &metadata);
    do {
        if (max_size((size_t)metadata.st_size, reader->end) > reader->max_bytes)
            return FAIL(error, PN_BAD_INPUT, "%s: the text exceeds the limit of %zu bytes; split it",
                        reader->name, reader->max_bytes);
        TRY(read_chunk(reader, error));
    } while (!reader->is_at_eof);
    reader->buffer[reader->end] = '\0';
    *input = (input_text){reader->buffer, reader->end, reader->name};
    reader->buffer = nullptr;
    return PN_OK;
}

static void normalize_line_endings(input_text *input, text_kind kind) {
    char *text = input->text;
    size_t length = 0;
    for (size_t i = get_bom_length(text, input->length); i < input->length; i++)
        if (text[i] != '\r' || text[i + 1] != '\n')
            text[length++] = text[i];
    if (kind == TEXT_PROMPT && length > 0 && text[length - 1] == '\n')
        length--;
    text[length] = '\0';
    input->length = length;
}

size_t get_valid_utf8_length(const char *text, size_t length) {
    size_t valid_length = 0;
    for (ssize_t size = 0; valid_length < length; valid_length += (size_t)size) {
        const uint8_t *cursor = (const uint8_t *)text + valid_length;
        int32_t code_point = 0;
        size = *cursor < 0x80 ? 1 : utf8proc_iterate(cursor, (ssize_t)(length - valid_length), &code_point);
        if (size <= 0)
            break;
    }
    return valid_length;
}

static pn_status check_utf8(input_text *input, pn_error *error) {
    const size_t valid_length = get_valid_utf8_length(input->text, input->length);
    if (valid_length == input->length)
        return PN_OK;
    size_t line_number = 1;
    for (size_t i = 0; i < valid_length; i++)
        line_number += input->text[i] == '\n';
    error_set(error, PN_BAD_INPUT, "%s: not UTF-8 at line %zu (byte 0x%02x); convert it with iconv",
              input->name, line_number, (uint8_t)input->text[valid_length]);
    free(input->text);
    *input = (input_text){};
    return PN_BAD_INPUT;
}

static size_t count_text_flags(const command_line *line) {
    size_t given_count = 0;
    for (const flag *option = text_flags; option->name; option++)
        given_count += flag_is_given(line, option->name);
    return given_count;
}

bool is_text_given(const command_line *line) { return count_text_flags(line) > 0; }

pn_status read_text(const command_line *line, text_kind kind, input_text *input, pn_error *error) {
    *input = (input_text){};
    if (count_text_flags(line) > 1)
        return FAIL(error, PN_INVALID, "-p, -f and --binary-file each give the text; use one");
    const char *prompt = flag_get_string(line, "prompt");
    if (prompt) {
        *input = (input_text){strdup(prompt), strlen(prompt), "-p"};
        return input->text ? check_utf8(input, error) : OUT_OF_MEMORY(error);
    }
    const bool is_binary = flag_is_given(line, "binary-file");
    const char *path = flag_get_string(line, is_binary ? "binary-file" : "file");
    line_reader reader;
    TRY(reader_open(path ? path : "-", &reader, error));
    const pn_status status = read_all(&reader, input, error);
    reader_close(&reader);
    TRY(status);
    if (!is_binary)
        normalize_line_endings(input, kind);
    return check_utf8(input, error);
}

pn_status read_optional_text(const command_line *line, text_kind kind, input_text *input, pn_error *error) {
    *input = (input_text){};
    if (!is_text_given(line) && isatty(STDIN_FILENO))
        return PN_OK;
    TRY(read_text(line, kind, input, error));
    if (!is_text_given(line) && input->length == 0) {
        free(input->text);
        input->text = nullptr;
    }
    return PN_OK;
}

pn_status prefix_error_with_input_name(const input_text *input, pn_status status, pn_error *error) {
    if (status == PN_BAD_INPUT && input->name && strcmp(input->name, "-p") != 0)
        error_set(error, status, "%s: %s", input->name, error->message);
    return status;
}
