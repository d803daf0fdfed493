// The kinds of comparison, and what each can show.
#pragma once

#include "json_writer.h"
#include "report/report.h"

typedef enum {
    KIND_ABLATION = 1,
    KIND_INDEPENDENT_MODELS,
    KIND_RANDOM_WEIGHTS,
    KIND_MATCHED_MODELS
} comparison_kind;

// Sets the report's title and subtitle or, if it has a title, starts a section.
void render_kind(comparison_kind kind, report *page);

// Writes "kind", "title" and "scope" to an open object.
void write_kind(comparison_kind kind, json_writer *json);

// Writes null for a negative index.
void write_optional_index(json_writer *json, const char *key, int64_t index);
