// GroupNorm, InstanceNorm and BatchNorm. They differ only in which rows of [batch * channels][length] share
// their statistics. The norm kernel computes each row's moments, which are then combined in float64.
#include <math.h>
#include <stdlib.h>

#include "backend/cpu/norm.h"

typedef struct {
    const pn_channel_norm_options *options;
    const kernels *kernels;
    float *moments; // [batch * channels][2]
} row_moments;

// `count` rows, `step` apart.
typedef struct {
    size_t first, count, step;
} row_set;

typedef struct {
    double mean, variance;
} group_moments;

static pn_status check_options(const pn_channel_norm_options *options, pn_error *error) {
    if (!options || !options->x || !options->out || !options->batch || !options->channels ||
        !options->length || !(options->eps >= 0))
        return FAIL(error, PN_INVALID, "a norm needs x, out, sizes above 0 and an eps that is not negative");
    return PN_OK;
}

static pn_status compute_row_moments(row_moments *m, pn_error *error) {
    const pn_channel_norm_options *options = m->options;
    m->moments = calloc(options->batch * options->channels, 2 * sizeof *m->moments);
    if (!m->moments)
        return OUT_OF_MEMORY(error);
    const norm_kernel_args args = {.options = {.rows = options->batch * options->channels,
                                               .width = options->length,
                                               .x = options->x,
                                               .alpha = 1,
                                               .out = options->out},
                                   .stride = options->length,
                                   .moments = m->moments};
    norm_rows(m->kernels, nullptr, &args, NORM_MEAN | NORM_VARIANCE);
    return PN_OK;
}

static group_moments combine_moments(const row_moments *m, row_set rows) {
    group_moments total = {};
    for (size_t i = 0; i < rows.count; i++)
        total.mean += m->moments[2 * (rows.first + i * rows.step)];
    total.mean /= (double)rows.count;
    for (size_t i = 0; i < rows.count; i++) {
        const float *row = m->moments + 2 * (rows.first + i * rows.step);
        total.variance += (row[1] + (row[0] - total.mean) * (row[0] - total.mean)) / (double)rows.count;
    }
    return total;
}

static void normalize_rows(const row_moments *m, row_set rows, group_moments group) {
    const pn_channel_norm_options *options = m->options;
    const double factor = 1 / sqrt(group.variance + options->eps);
    for (size_t i = 0; i < rows.count; i++) {
        const size_t row = rows.first + i * rows.step;
        const size_t channel = row % options->channels;
        m->kernels->rescale(options->x + row * options->length, options->out + row * options->length,
                            options->length, (float)group.mean,
                            (float)(options->gamma ? factor * options->gamma[channel] : factor),
                            options->beta ? options->beta[channel] : 0);
    }
}

pn_status pn_group_norm(const pn_channel_norm_options *options, size_t groups, pn_error *error) {
    TRY(check_options(options, error));
    if (groups == 0 || options->channels % groups)
        return FAIL(error, PN_INVALID, "%zu groups do not divide %zu channels", groups, options->channels);
    row_moments m = {options, kernels_get_variant(0), nullptr};
    TRY(compute_row_moments(&m, error));
    const size_t size = options->channels / groups;
    for (size_t group = 0; group < options->batch * groups; group++) {
        const row_set rows = {group * size, size, 1};
        normalize_rows(&m, rows, combine_moments(&m, rows));
    }
    free(m.moments);
    return PN_OK;
}

pn_status pn_instance_norm(const pn_channel_norm_options *options, pn_error *error) {
    return pn_group_norm(options, options ? options->channels : 0, error);
}

pn_status pn_batch_norm(const pn_channel_norm_options *options, bool training, float momentum,
                        float *running_mean, float *running_variance, pn_error *error) {
    TRY(check_options(options, error));
    const bool has_running = running_mean && running_variance;
    const double count = (double)options->batch * (double)options->length;
    if (!has_running && (!training || running_mean || running_variance))
        return FAIL(error, PN_INVALID, "BatchNorm needs both running statistics, or neither while training");
    if (training && count < 2)
        return FAIL(error, PN_INVALID, "BatchNorm needs more than one value per channel to train");
    row_moments m = {options, kernels_get_variant(0), nullptr};
    if (training)
        TRY(compute_row_moments(&m, error));
    for (size_t channel = 0; channel < options->channels; channel++) {
        const row_set rows = {channel, options->batch, options->channels};
        const group_moments group = training
                                        ? combine_moments(&m, rows)
                                        : (group_moments){running_mean[channel], running_variance[channel]};
        normalize_rows(&m, rows, group);
        if (training && has_running) {
            const double unbiased = group.variance * count / (count - 1);
            running_mean[channel] += (float)(momentum * (group.mean - running_mean[channel]));
            running_variance[channel] += (float)(momentum * (unbiased - running_variance[channel]));
        }
    }
    free(m.moments);
    return PN_OK;
}
