// The one place where the model adds to the residual stream and normalizes.
#include "runtime/forward.h"
#include "runtime/probe.h"

void run_add_norm(executor *e, const residual_norm *step) {
    if (!step->has_update && !step->norm)
        return;
    const activation_buffers *b = &e->buffers;
    add_norm_args args = {.alpha = 1,
                          .row_count = e->row_count,
                          .width = e->network->embedding.width,
                          .method = e->probe.options.method};
    if (step->update_norm) {
        args.norm = &step->update_norm->params;
        args.x = args.out = b->update;
        args.moments = b->update_moments;
        e->backend->add_norm(e->stream, &args);
    }
    e->input = step->norm && !step->is_post_norm ? b->normed : b->residual;
    args.norm = step->norm ? &step->norm->params : nullptr;
    args.alpha = step->alpha;
    args.x = b->residual;
    args.out = e->input;
    args.moments = b->moments;
    if (step->has_update)
        args.update = b->update;
    if (!step->is_post_norm)
        args.sum = b->residual;
    else if (e->probe.options.tensors) // Post-Norm itself does not need the sum
        args.sum = b->normed;
    e->backend->add_norm(e->stream, &args);
    probe_report_add_norm(e, step, &args);
}
