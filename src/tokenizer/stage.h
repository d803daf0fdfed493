// Shared by all stages: readers for tokenizer.json, and the per-call workspace.
#pragma once

#include <oniguruma.h>

#include "base/json.h"
#include "tokenizer/buffer.h"

enum { MAX_STAGE_COUNT = 16 }; // of each kind

// Limits the combined expansion of a text, which could exhaust memory. NFKD, the worst in use, expands 11
// times.
enum { MAX_GROWTH = 256 };

// Owns the strings and regular expressions of a stage's steps.
typedef struct {
    arena strings;
    OnigRegex regexes[MAX_STAGE_COUNT + 1]; // reading stops after the first step over the limit
    size_t regex_count;
} stage_memory;

void stage_memory_free(stage_memory *memory);

// Appends a parsed JSON string, converting JSON_NUL_BYTE back to NUL.
void stage_append_json_string(buffer *text, const char *string);

// A copy of the string at `key`, which is required if `fallback` is NULL.
span stage_read_text(json_reader *reader, arena *memory, const char *key, const char *fallback);

// The index in `names`, NULL-terminated, of the string at `key`. Any other string is rejected.
int stage_read_enum(json_reader *reader, const char *key, const char *const *names, int fallback);

// Reads the stage at reader->object into `target`. Returns false if `type` is unknown.
typedef bool stage_reader(json_reader *reader, const char *type, void *target);

// Calls `read` on the stage at `key` or, if that is a Sequence, on each stage in its array `list`.
void stage_read_sequence(json_reader *reader, const char *key, const char *list, stage_reader *read,
                         void *target);

// Increments `count` and returns the new stage's index. On overflow it fails and returns the last index.
size_t stage_allocate_index(json_reader *reader, size_t *count);

// All mutable state of a call, so that threads can share a tokenizer. Zero-initialize it.
typedef struct {
    union {
        struct {
            buffer output;                         // the call's result
            buffer normalized[2];                  // normalizers alternate between these
            buffer stage_outputs[MAX_STAGE_COUNT]; // the output of each pre-tokenizer or decoder step
            buffer pending_text[MAX_STAGE_COUNT];  // the text that each decoder step has buffered
            buffer scratch[2];                     // for any function that calls no other stage
        };
        buffer buffers[5 + 2 * MAX_STAGE_COUNT]; // all of the above
    };
    OnigRegion region;
    pn_error error; // any failure other than a buffer allocation
} workspace;

pn_status workspace_get_status(const workspace *work, pn_error *error);
void workspace_free(workspace *work);

// Frees the workspace. On success it transfers the NUL-terminated output to the caller.
pn_status workspace_finish(workspace *work, void **output, size_t *size, pn_error *error);
