// From the last sublayer's output to logits.
#include <string.h>

#include "runtime/forward.h"
#include "runtime/probe.h"

// x = norm(alpha * x) on `e->input`, where `norm` is optional.
static void transform_input(executor *e, float alpha, const norm_layer *norm) {
    const add_norm_args args = {.norm = norm ? &norm->params : nullptr,
                                .alpha = alpha,
                                .row_count = e->row_count,
                                .width = e->network->embedding.width,
                                .x = e->input,
                                .sum = e->input,
                                .out = e->input,
                                .moments = e->buffers.moments};
    e->backend->add_norm(e->stream, &args);
}

void prepare_head(executor *e) {
    const network *net = e->network;
    if (net->output_scale != 1)
        transform_input(e, net->output_scale, nullptr);
    if (net->project_out.host) {
        run_linear(e, &net->project_out,
                   (linear_args){.in = e->input,
                                 .out = e->buffers.projected,
                                 .act = net->project_activation,
                                 .soft_cap = net->project_soft_cap});
        e->input = e->buffers.projected;
    }
    if (net->head_norm)
        transform_input(e, 1, net->head_norm);
}

void compute_logits(executor *e, size_t first_row, size_t row_count) {
    const tensor_view in = {e->input.data + first_row * e->input.stride, .stride = e->input.stride};
    e->row_count = row_count;
    run_linear(e, &e->network->head,
               (linear_args){.in = in, .out = e->logits, .soft_cap = e->network->logit_cap});
    probe_report(e, PN_STEP_HEAD);
}

pn_status read_logits(executor *e, float *logits, pn_error *error) {
    const size_t logit_count = e->network->head.host->output_count;
    const size_t output_count = e->batch.output_count;
    prepare_head(e);
    for (size_t first_row = 0; first_row < output_count; first_row += e->logit_row_capacity) {
        const size_t row_count = min_size(e->logit_row_capacity, output_count - first_row);
        compute_logits(e, first_row, row_count);
        TRY(executor_synchronize(e, e->logits, row_count, error));
        for (size_t i = 0; i < row_count; i++)
            memcpy(logits + (first_row + i) * logit_count, get_host_row(e->logits, i),
                   logit_count * sizeof(float));
    }
    return output_count ? PN_OK : executor_synchronize(e, e->logits, 0, error);
}
