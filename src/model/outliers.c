#include "model/outliers.h"

#include <math.h>

// The matrix's outlier_count highest scores so far, in descending order.
typedef struct {
    packed_matrix *matrix;
    float scores[MAX_OUTLIERS];
} channel_ranking;

// Call for each channel, in order from 0.
static void rank_channel(channel_ranking *ranking, size_t channel, float score) {
    uint32_t *channels = ranking->matrix->outlier_channels;
    const size_t count = ranking->matrix->outlier_count;
    size_t rank = min_size(channel, count);
    for (; rank > 0 && score > ranking->scores[rank - 1]; rank--)
        if (rank < count) {
            ranking->scores[rank] = ranking->scores[rank - 1];
            channels[rank] = channels[rank - 1];
        }
    if (rank < count) {
        ranking->scores[rank] = score;
        channels[rank] = (uint32_t)channel;
    }
}

void select_head_outliers(const model_weights *weights, packed_matrix *head) {
    const float *gamma =
        weights->project_out.output_count ? weights->head_norm.gamma : weights->final_norm.gamma;
    channel_ranking ranking = {.matrix = head};
    head->outlier_count = gamma ? min_size(MAX_OUTLIERS, head->input_count) : 0;
    for (size_t channel = 0; gamma && channel < head->input_count; channel++)
        rank_channel(&ranking, channel, fabsf(gamma[channel]));
}

// A rotated block is nearly Gaussian, so its scale is proportional to its norm.
static void add_panel_variances(const kernels *kernels, const packed_matrix *matrix, size_t panel_index,
                                float variances[PANEL]) {
    for (size_t block_index = 0; block_index < get_block_count(matrix); block_index++) {
        float scales[PANEL];
        kernels->convert_to_f32(PN_F16, get_block(matrix, panel_index, block_index), scales, PANEL);
        for (size_t i = 0; i < PANEL; i++)
            variances[i] += scales[i] * scales[i];
    }
}

void add_output_variances(const kernels *kernels, const packed_matrix *matrix, float *variances) {
    for (size_t panel_index = 0; variances && panel_index < get_panel_count(matrix); panel_index++)
        add_panel_variances(kernels, matrix, panel_index, variances + panel_index * PANEL);
}

// Training shrinks gamma where a channel is larger than its weights predict, so gamma is not squared. Before
// the first write to the stream, it decides alone.
void select_residual_outliers(const float *variances, const float *gamma, packed_matrix *matrix) {
    channel_ranking ranking = {.matrix = matrix};
    for (size_t channel = 0; variances && channel < matrix->input_count; channel++)
        rank_channel(&ranking, channel,
                     (variances[channel] + 0x1p-60F) * (gamma ? fabsf(gamma[channel]) : 1));
}

void select_hidden_outliers(const kernels *kernels, layer_weights *layer) {
    const packed_matrix *up = &layer->ffn_up;
    const packed_matrix *gate = layer->ffn_gate.output_count ? &layer->ffn_gate : up;
    channel_ranking ranking = {.matrix = &layer->ffn_down};
    for (size_t first = 0; first < up->output_count; first += PANEL) {
        float up_variances[PANEL] = {};
        float gate_variances[PANEL] = {};
        add_panel_variances(kernels, up, first / PANEL, up_variances);
        add_panel_variances(kernels, gate, first / PANEL, gate_variances);
        for (size_t i = 0; i < min_size(PANEL, up->output_count - first); i++)
            rank_channel(&ranking, first + i, up_variances[i] * gate_variances[i]);
    }
}
