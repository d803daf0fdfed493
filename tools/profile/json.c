// A profile as members of a JSON object.
#include <math.h>

#include "profile/profile.h"

static void put_ns(json_writer *json, const char *key, double ns) { json_put_int(json, key, llround(ns)); }

static void put_share(json_writer *json, double share, const estimate *run_shares) {
    json_put_double(json, "norm_share", share);
    json_put_double(json, "norm_share_margin", estimate_get_margin(run_shares));
    json_put_double(json, "max_gain", compute_max_gain(share, run_shares));
}

static void put_difference(json_writer *json, const char *key, const estimate *difference) {
    json_begin_object(json, key);
    json_put_double(json, "mean", difference->mean);
    json_put_double(json, "margin", estimate_get_margin(difference));
    json_put_bool(json, "within_noise", estimate_is_within_noise(difference));
    json_end_object(json);
}

static void put_median(json_writer *json, const char *median_key, const char *mad_key,
                       const repeated_cost *time) {
    put_ns(json, median_key, time->median_ns);
    json_put_double(json, mad_key, round(time->mad_ns));
}

static void put_norms(json_writer *json, const char *key, const phase_profile *phase, int layer_index) {
    json_begin_array(json, key);
    for (const norm_profile *norm = phase->norms; norm < phase->norms + phase->norm_count; norm++) {
        if (norm->layer != layer_index)
            continue;
        const cost mean = norm->cost.mean;
        json_begin_object(json, nullptr);
        json_put_string(json, "name", get_norm_name(norm->norm));
        put_ns(json, "ns", mean.ns);
        put_median(json, "total_median_ns", "total_mad_ns", &norm->cost);
        json_put_double(json, "calls", mean.call_count);
        put_ns(json, "median_ns", norm->call_median_ns);
        put_ns(json, "p95_ns", norm->call_p95_ns);
        json_put_double(json, "bytes", mean.bytes);
        json_put_double(json, "gb_per_s", mean.bytes / mean.ns);
        json_end_object(json);
    }
    json_end_array(json);
}

static void put_layer(json_writer *json, const phase_profile *phase, int layer_index) {
    const layer_profile *layer = &phase->layers[layer_index];
    const cost total = sum_layer_cost(layer);
    json_begin_object(json, nullptr);
    json_put_int(json, "layer", layer_index);
    put_ns(json, "add_norm_ns", layer->add_norm.mean.ns);
    put_ns(json, "attention_ns", layer->attention.mean.ns);
    put_ns(json, "ffn_ns", layer->ffn.mean.ns);
    put_median(json, "add_norm_median_ns", "add_norm_mad_ns", &layer->add_norm);
    put_median(json, "attention_median_ns", "attention_mad_ns", &layer->attention);
    put_median(json, "ffn_median_ns", "ffn_mad_ns", &layer->ffn);
    json_put_double(json, "norm_share", layer->add_norm.mean.ns / total.ns);
    json_put_double(json, "norm_flops_share", layer->add_norm.mean.flops / total.flops);
    put_norms(json, "norms", phase, layer_index);
    json_end_object(json);
}

static void put_baselines(json_writer *json, const phase_profile *phase) {
    for (size_t i = PN_UNFUSED; i < METHOD_COUNT; i++) {
        const method_profile *method = &phase->methods[i];
        if (method->norm_ns.count == 0)
            continue;
        json_begin_object(json, method_names[i]);
        put_ns(json, "total_ns", method->total_ns.mean);
        put_ns(json, "norm_ns", method->norm_ns.mean);
        json_put_double(json, "norm_share", method->norm_ns.mean / method->probed_ns.mean);
        put_difference(json, "saved_norm_ns", &method->saved_norm_ns);
        put_difference(json, "saved_total_ns", &method->saved_total_ns);
        json_end_object(json);
    }
    if (phase->removal.saved_ns.count) {
        json_begin_object(json, "without_norms");
        put_ns(json, "total_ns", phase->removal.without_norms_ns.mean);
        put_ns(json, "with_norms_ns", phase->removal.with_norms_ns.mean);
        put_difference(json, "saved_total_ns", &phase->removal.saved_ns);
        json_end_object(json);
    }
}

static void put_phase(json_writer *json, const profile *self, size_t phase_index) {
    const phase_profile *phase = &self->phases[phase_index];
    const cost blocks = sum_block_cost(phase), block_norms = phase->categories[CATEGORY_ADD_NORM];
    json_begin_object(json, phase_names[phase_index]);
    json_put_int(json, "tokens", (int64_t)phase->token_count);
    put_ns(json, "total_ns", phase->total.ns);
    put_ns(json, "unprobed_ns", phase->methods[PN_FUSED].total_ns.mean);
    put_ns(json, "norm_ns", phase->norm.ns);
    put_share(json, phase->norm.ns / phase->total.ns, &phase->share);
    json_put_double(json, "norm_flops_share", phase->norm.flops / phase->total.flops);
    json_put_double(json, "block_norm_share", block_norms.ns / blocks.ns);
    json_put_double(json, "block_norm_flops_share", block_norms.flops / blocks.flops);
    put_ns(json, "norm_median_ns", phase->call_median_ns);
    put_ns(json, "norm_p95_ns", phase->call_p95_ns);
    put_ns(json, "norm_stall_ns", phase->stalls.ns);
    put_ns(json, "norm_wait_ns", phase->norm_waits.ns);
    json_put_double(json, "norm_bytes", phase->norm.bytes);
    json_put_double(json, "norm_gb_per_s", phase->norm.bytes / phase->norm.ns);
    for (size_t i = 0; i < CATEGORY_COUNT; i++)
        put_ns(json, category_labels[i].key, phase->categories[i].ns);
    json_begin_array(json, "layers");
    for (int i = 0; i < self->layer_count; i++)
        put_layer(json, phase, i);
    json_end_array(json);
    put_norms(json, "outer_norms", phase, -1);
    put_baselines(json, phase);
    json_end_object(json);
}

void write_profile_json(const profile *self, json_writer *json) {
    json_put_int(json, "repeats", self->run_count);
    json_put_bool(json, "context_full", self->result.stop_reason == PN_STOP_CONTEXT);
    json_put_uint(json, "drafted", self->result.drafted);
    json_put_uint(json, "accepted", self->result.accepted);
    json_put_double(json, "clock_ns", self->probe_cost_ns);
    put_difference(json, "probe_slowdown", &self->slowdown);
    put_share(json, compute_overall_share(self), &self->share);
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        if (i < self->phase_count)
            put_phase(json, self, i);
        else
            json_put_string(json, phase_names[i], nullptr);
    }
}
