// Reading the input text: all at once, from a flag, a file or standard input, or line by line.
#pragma once

#include "flags.h"

constexpr size_t INPUT_MAX_BYTES = 1 << 30; // of a text, or of a line

extern const flag text_flags[]; // prompt (-p), file (-f) and binary-file

typedef enum {
    TEXT_DOCUMENT,
    TEXT_PROMPT, // a file's last newline is dropped
} text_kind;

typedef struct {
    char *text; // NUL-terminated UTF-8, to be freed with free
    size_t length;
    const char *name; // for messages: the file's path, "standard input" or "-p"; optional
} input_text;

// Whether one of text_flags was given.
bool is_text_given(const command_line *line);

// Takes -p and --binary-file unchanged. From -f or standard input, a BOM is dropped and CRLF becomes LF.
[[nodiscard]] pn_status read_text(const command_line *line, text_kind kind, input_text *input,
                                  pn_error *error);

// As read_text, but without a flag, a standard input that is a terminal or empty leaves `input->text` NULL.
[[nodiscard]] pn_status read_optional_text(const command_line *line, text_kind kind, input_text *input,
                                           pn_error *error);

// Prefixes `error` with the input's name if `status` is PN_BAD_INPUT. Returns `status`.
pn_status prefix_error_with_input_name(const input_text *input, pn_status status, pn_error *error);

// The length of the longest prefix that is valid UTF-8.
size_t get_valid_utf8_length(const char *text, size_t length);

typedef struct {
    const char *name;
    int descriptor;
    size_t max_bytes;      // of a line; reader_open sets INPUT_MAX_BYTES
    bool is_line_too_long; // the last line exceeded max_bytes, and was returned as an empty line
    bool is_at_eof, is_skipping_line, reports_waiting;
    char *buffer;
    size_t capacity, start, scan_end, end; // buffer[start, end) is unread, with no newline before scan_end
} line_reader;

// "-" is standard input. Closing accepts a zeroed or failed reader.
[[nodiscard]] pn_status reader_open(const char *path, line_reader *reader, pn_error *error);
void reader_close(line_reader *reader);

// Returns the next line without its BOM or newline, valid until the next call. `*text` is NULL at EOF or,
// unless `is_blocking` is set, when no complete line is available yet.
[[nodiscard]] pn_status reader_read_line(line_reader *reader, bool is_blocking, const char **text,
                                         size_t *length, pn_error *error);
