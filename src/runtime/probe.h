// Reports the steps of a pass to the caller's probe. Without a probe, the reporting functions return at once.
#pragma once

#include "runtime/executor.h"

// `options` may be nullptr, for no probe.
void probe_set(executor *e, const pn_probe *options);
void probe_close(executor *e);

pn_status probe_begin_pass(executor *e, pn_error *error);
void probe_report(executor *e, pn_step_kind kind);
// Saves the projections that store_kv is about to normalize and rotate in place.
void probe_copy_qkv(executor *e, const attention_params *params);
void probe_report_attention(executor *e, const sublayer *sub);
void probe_report_add_norm(executor *e, const residual_norm *wiring, const add_norm_args *args);

// Synchronizes a GPU, and then reports the steps that it has timed.
pn_status probe_synchronize(executor *e, pn_error *error);
