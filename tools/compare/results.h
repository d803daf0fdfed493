// The results of a comparison on a text, as a report (render.c) and as JSON (json.c).
#pragma once

#include "compare/comparison.h"

typedef enum { PERPLEXITY, BITS_PER_BYTE, KL_DIVERGENCE, TOP1_AGREEMENT, SCORE_COUNT } score_kind;

constexpr size_t NOTE_COUNT = 3;

// Names in JSON and CSV. A layer metric's name is also that of its chart.
const char *get_score_name(score_kind score);
const char *get_layer_metric_name(layer_metric metric);

// Its count is 0 if the score is not defined for the model.
running_mean get_score(const compared_model *model, score_kind score);

// A sentence on how the model was run or why a value is missing, or nullptr. `index` is below NOTE_COUNT.
const char *get_model_note(const comparison *comparison, const compared_model *model, size_t index);

// The text of `token`, which lives as long as the report; nullptr if memory runs out.
const char *decode_token(const compared_model *model, int32_t token, report *page);

// The text of the lens's top token at selected position `index`, or nullptr if there is none.
const char *decode_lens_token(const compared_model *model, size_t index, size_t layer, report *page);

// "+0.012 (95% interval +0.008 to +0.016)", which lives as long as the report.
const char *format_difference(confidence_interval difference, report *page);

void render_findings(const comparison *comparison, report *page);
void render_facts(const comparison *comparison, report *page);
void render_scores(const comparison *comparison, report *page); // with the continuations

// With `is_detail`, the tables are omitted from the terminal and collapsed in HTML.
void render_layers(const comparison *comparison, bool is_detail, report *page);

// These write members of an open object. `page` holds temporary strings.
void write_loss_difference(confidence_interval difference, json_writer *json);
void write_comparison(const comparison *comparison, report *page, json_writer *json);
