// The table of each position encoding. Intermediate values are rounded to float32 where transformers rounds
// them: at a large position, the last bit of a frequency changes the angle measurably.
#include <stdlib.h>

#include "base/numbers.h"
#include "model/loader.h"

// A whole tensor, [row_count][column_count].
static const float *load_table(loader *l, tensor_role role, size_t row_count, size_t column_count) {
    tensor t;
    float *table = loader_allocate(l, row_count, column_count * sizeof *table);
    if (loader_find_tensor(l, role, -1, false, row_count, column_count, &t))
        tensor_read(l->kernels, &t, 0, row_count * column_count, table);
    return table;
}

static const float *compute_type_offset(loader *l, const spec *s, const float *types) {
    const size_t width = (size_t)s->width;
    float *offset = s->token_types > 1 ? loader_allocate(l, width, sizeof *offset) : nullptr;
    for (size_t i = 0; offset && i < width; i++)
        offset[i] = types[width + i] - types[i];
    if (offset && s->center)
        subtract_mean(offset, width);
    return offset;
}

// The table includes what is constant at a position: token type 0's embedding and, for an image, the CLS
// token. CLS enters the patch projection as zeros, so that projection's bias is subtracted.
static void load_learned_positions(loader *l, const spec *s, model_weights *weights) {
    const size_t width = (size_t)s->width;
    const size_t offset = (size_t)s->position_offset;
    const float *types =
        s->token_types ? load_table(l, TYPE_EMBEDDING, (size_t)s->token_types, width) : nullptr;
    const float *cls_token = s->image_size ? load_vector(l, CLS_TOKEN, -1, false, width) : nullptr;
    tensor t;
    if (!loader_find_tensor(l, POSITION_EMBEDDING, -1, false, offset + (size_t)l->source->stored.context,
                            width, &t))
        return;
    float *table = loader_allocate(l, (size_t)s->context, width * sizeof *table);
    for (size_t position = 0; table && position < (size_t)s->context; position++) {
        float *row = table + position * width;
        tensor_read(l->kernels, &t, (offset + position) * width, width, row);
        for (size_t i = 0; types && i < width; i++)
            row[i] += types[i];
        if (s->center)
            subtract_mean(row, width);
    }
    for (size_t i = 0; table && cls_token && i < width; i++)
        table[i] += cls_token[i] - weights->project_in.bias[i];
    weights->positions = table;
    weights->type_offset = types ? compute_type_offset(l, s, types) : nullptr;
}

static float apply_rope_scaling(const spec *s, float frequency) {
    const float rotation_count = (float)s->rotary_context / ((float)(2 * M_PI) / frequency);
    if (!s->rotary_context || rotation_count < s->rotary_low)
        return frequency / s->rotary_factor;
    if (rotation_count > s->rotary_high)
        return frequency;
    const float unscaled_fraction = (rotation_count - s->rotary_low) / (s->rotary_high - s->rotary_low);
    return (1 - unscaled_fraction) * frequency / s->rotary_factor + unscaled_fraction * frequency;
}

// Su et al. 2021: pair i of a head rotates by base^(-2i / rotary_dim) for each position.
static const float *compute_inverse_frequencies(loader *l, const spec *s) {
    float *frequencies = loader_allocate(l, (size_t)s->rotary_dim / 2, sizeof *frequencies);
    for (int i = 0; frequencies && i < s->rotary_dim / 2; i++) {
        const float exponent = (float)(2 * i) / (float)s->rotary_dim;
        frequencies[i] =
            apply_rope_scaling(s, 1 / (float)portable_exp(exponent * portable_log(s->rotary_base)));
    }
    return frequencies;
}

// Press et al. 2022: a geometric series for a power of two of the heads, and interpolated values for the
// rest.
static const float *compute_alibi_slopes(loader *l, const spec *s) {
    int power_of_two = 1;
    while (2 * power_of_two <= s->heads)
        power_of_two *= 2;
    float *slopes = loader_allocate(l, (size_t)s->heads, sizeof *slopes);
    for (int head = 0; slopes && head < s->heads; head++) {
        const double step = head < power_of_two ? head + 1 : head - power_of_two + 0.5;
        slopes[head] = (float)portable_exp(-8 * LN_2 * step / power_of_two);
    }
    return slopes;
}

// Raffel et al. 2020: short distances have a bucket each, and long ones share logarithmic buckets. An
// encoder gives half of its buckets to the keys that follow the query.
static int get_relative_bucket(const spec *s, int offset) {
    const bool is_bidirectional = s->kind == PN_ENCODER;
    const int count = is_bidirectional ? s->buckets / 2 : s->buckets;
    const int first_bucket = is_bidirectional && offset > 0 ? count : 0;
    const int exact_count = count / 2;
    const int distance = abs(offset);
    if (distance < exact_count)
        return first_bucket + distance;
    const float log_fraction = (float)portable_log((float)distance / (float)exact_count) /
                               (float)portable_log((double)s->bucket_distance / exact_count);
    const int bucket = exact_count + (int)(log_fraction * (float)(count - exact_count));
    return first_bucket + (bucket < count ? bucket : count - 1);
}

static const float *load_relative_bias(loader *l, const spec *s) {
    const size_t head_count = (size_t)s->heads;
    const size_t offset_count = 2 * (size_t)s->bucket_distance + 1;
    const float *bucket_biases = load_table(l, RELATIVE_BIAS, (size_t)s->buckets, head_count);
    float *bias = loader_allocate(l, head_count, offset_count * sizeof *bias);
    for (size_t i = 0; bias && i < offset_count; i++) {
        const size_t bucket = (size_t)get_relative_bucket(s, (int)i - s->bucket_distance);
        for (size_t head = 0; head < head_count; head++)
            bias[head * offset_count + i] = bucket_biases[bucket * head_count + head];
    }
    return bias;
}

void load_positions(loader *l, model_weights *weights) {
    const spec *s = &l->source->spec;
    if (s->positions == POSITIONS_LEARNED)
        load_learned_positions(l, s, weights);
    weights->inverse_frequencies =
        s->positions == POSITIONS_ROTARY ? compute_inverse_frequencies(l, s) : nullptr;
    if (s->positions == POSITIONS_ROTARY && s->window_rotary_base > 0)
        weights->window_inverse_frequencies =
            compute_inverse_frequencies(l, &(spec){.rotary_dim = s->rotary_dim,
                                                   .rotary_base = s->window_rotary_base,
                                                   .rotary_factor = s->window_rotary_factor});
    weights->alibi_slopes = s->positions == POSITIONS_ALIBI ? compute_alibi_slopes(l, s) : nullptr;
    weights->relative_bias = s->positions == POSITIONS_RELATIVE ? load_relative_bias(l, s) : nullptr;
}
