#include "compare/lens.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

// Advances `*cursor` past a decimal index. False if there is none.
static bool parse_index(const char **cursor, size_t *index) {
    if (!isdigit((unsigned char)**cursor))
        return false;
    char *end = nullptr;
    *index = strtoull(*cursor, &end, 10);
    *cursor = end;
    return true;
}

static pn_status parse_positions(const char *list, size_t token_count, bool *is_selected, pn_error *error) {
    for (const char *cursor = list;; cursor++) {
        size_t first = 0;
        bool is_valid = parse_index(&cursor, &first);
        size_t last = first;
        if (is_valid && *cursor == '-') {
            cursor++;
            is_valid = parse_index(&cursor, &last);
        }
        if (!is_valid || last < first || (*cursor && *cursor != ','))
            return FAIL(error, PN_INVALID,
                        "--lens-positions is '%.100s'; expected all, or indices and ranges such as 0,5-9",
                        list);
        if (last >= token_count)
            return FAIL(error, PN_INVALID, "--lens-positions has %zu, but the text's tokens are 0 to %zu",
                        last, token_count - 1);
        memset(is_selected + first, true, last - first + 1);
        if (!*cursor)
            return PN_OK;
    }
}

pn_status lens_create(lens_options options, const pn_model_info *info, size_t token_count, arena *memory,
                      logit_lens *lens, pn_error *error) {
    bool *is_selected = arena_alloc(memory, token_count, sizeof *is_selected);
    if (!is_selected)
        return OUT_OF_MEMORY(error);
    if (options.positions && strcmp(options.positions, "all") != 0) {
        TRY(parse_positions(options.positions, token_count, is_selected, error));
    } else {
        const size_t count = options.positions ? token_count : min_size(options.position_count, token_count);
        for (size_t i = 0; i < count; i++)
            is_selected[(i + 1) * token_count / count - 1] = true;
    }
    *lens = (logit_lens){.first_layer = (size_t)info->encoder_layers,
                         .layer_count = (size_t)(info->layers - info->encoder_layers),
                         .positions = arena_alloc(memory, token_count, sizeof(size_t))};
    for (size_t position = 0; lens->positions && info->has_head && position < token_count; position++)
        if (is_selected[position])
            lens->positions[lens->position_count++] = position;
    lens->predictions = arena_alloc(memory, lens->position_count * lens->layer_count, sizeof(row_metrics));
    return memory->has_failed ? OUT_OF_MEMORY(error) : PN_OK;
}

// Copies every layer's output at the chunk's next selected positions to the workspace. Returns the row count.
static size_t gather_inputs(logit_lens *lens, const layer_trace *trace, size_t first_position,
                            const lens_workspace *workspace) {
    size_t row_count = 0;
    for (; lens->finished_count < lens->position_count; lens->finished_count++) {
        const size_t chunk_row = lens->positions[lens->finished_count] - first_position;
        if (chunk_row >= trace->row_count || row_count + lens->layer_count > workspace->row_capacity)
            break;
        for (size_t layer = lens->first_layer; layer < trace->layer_count; layer++)
            memcpy(workspace->inputs + row_count++ * trace->width, trace_get_output(trace, layer, chunk_row),
                   trace->width * sizeof(float));
    }
    return row_count;
}

pn_status lens_evaluate_chunk(logit_lens *lens, layer_trace *trace, size_t first_position,
                              pn_context *context, size_t vocab_size, const lens_workspace *workspace,
                              pn_error *error) {
    for (;;) {
        row_metrics *predictions = lens->predictions + lens->finished_count * lens->layer_count;
        const size_t row_count = gather_inputs(lens, trace, first_position, workspace);
        if (row_count == 0)
            return PN_OK;
        TRY(pn_unembed(context, workspace->inputs, row_count, workspace->logits, error));
        // The last layer's row is the model's own prediction.
        const logit_batch batch = {.row_count = row_count,
                                   .vocab_size = vocab_size,
                                   .logits = workspace->logits,
                                   .reference_logits =
                                       workspace->logits + (lens->layer_count - 1) * vocab_size,
                                   .group_size = lens->layer_count};
        evaluate_logits(&workspace->evaluator, batch);
        for (size_t row = 0; row < row_count; row++) {
            running_mean *metrics = trace->statistics[lens->first_layer + row % lens->layer_count].metrics;
            predictions[row] = workspace->evaluator.metrics[row];
            mean_add_value(&metrics[LENS_KL], predictions[row].kl);
            mean_add_value(&metrics[LENS_AGREEMENT], predictions[row].agreement);
        }
    }
}
