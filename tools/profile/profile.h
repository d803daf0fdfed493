// A profile: the time of repeated runs, by phase, layer and step. After profile_finish, a `cost` is the mean
// for one run, and its times are whole nanoseconds that add up exactly.
#pragma once

#include "json_writer.h"
#include "profile/estimate.h"
#include "profile/record.h"
#include "report/report.h"

constexpr size_t METHOD_COUNT = PN_FOLDED + 1;

// Each nanosecond belongs to one category. Those up to CATEGORY_LAST_NORM are normalization.
typedef enum {
    CATEGORY_ADD_NORM, // in the blocks
    CATEGORY_FINAL_NORM,
    CATEGORY_EMBEDDING_NORM,
    CATEGORY_DRAFT_NORM,

    CATEGORY_ATTENTION,
    CATEGORY_FFN,
    CATEGORY_EMBEDDING,
    CATEGORY_HEAD,
    CATEGORY_SAMPLING,
    CATEGORY_DRAFT,
    CATEGORY_WAIT,
    CATEGORY_PROBE,
    CATEGORY_UNATTRIBUTED,
    CATEGORY_COUNT,
} time_category;
constexpr time_category CATEGORY_LAST_NORM = CATEGORY_DRAFT_NORM;

typedef struct {
    const char *key, *title;
} category_label;

extern const category_label category_labels[CATEGORY_COUNT];
extern const char *const phase_names[PHASE_COUNT], *const method_names[METHOD_COUNT];

typedef struct {
    double ns, flops, bytes, call_count;
} cost;

// A cost with a median time, which stalls do not move. The median is over intervals, and is scaled to one
// run. An interval is one pass of plain decoding, or else the whole phase of one run.
typedef struct {
    cost mean;
    double median_ns, mad_ns; // the latter is the median absolute deviation
    double *interval_ns;
    size_t interval_capacity;
} repeated_cost;

// One add + norm site of the model.
typedef struct {
    const pn_norm_info *norm; // nullptr for an add without a norm
    int layer;                // to which it is attributed, or -1
    time_category category;
    repeated_cost cost;
    double call_median_ns, call_p95_ns;
} norm_profile;

typedef struct {
    repeated_cost add_norm, attention, ffn;
} layer_profile;

typedef struct {
    float ns;
    int row_count;
    uint32_t norm_index;
} latency_sample;

// One phase under one pn_norm_method. Savings are paired with the fused runs of the same round.
typedef struct {
    estimate norm_ns, probed_ns, saved_norm_ns; // from the runs with the probe
    estimate total_ns, saved_total_ns;          // from the runs without it
} method_profile;

// The time of pn_forward with the model's norms and with `norm=none`.
typedef struct {
    estimate with_norms_ns, without_norms_ns, saved_ns;
} norm_removal;

typedef struct {
    double token_count;
    size_t interval_count;
    cost total, norm; // `norm` is all normalization
    cost norm_waits;  // within `norm`: barrier waits or, on a GPU, launch gaps
    cost stalls;      // within `norm`: the time of stalled calls beyond their median
    cost categories[CATEGORY_COUNT];
    estimate share;        // of normalization, over runs
    layer_profile *layers; // [profile.layer_count]
    norm_profile *norms;   // in execution order
    size_t norm_count;
    latency_sample *samples;
    size_t sample_count, sample_capacity;
    double call_median_ns, call_p95_ns;
    method_profile methods[METHOD_COUNT]; // a method that did not run has counts of 0
    norm_removal removal;
} phase_profile;

typedef struct {
    // Set by the caller; the rest starts as zero:
    int layer_count;
    double probe_cost_ns;
    bool is_gpu, is_speculative;

    int run_count;
    phase_profile phases[PHASE_COUNT];
    size_t phase_count; // that ran
    estimate share;     // over all phases
    estimate slowdown;  // of a probed run relative to an unprobed one; 0 is none
    pn_generation result;
    arena memory;
} profile;

// One method's times in one round.
typedef struct {
    double norm_ns[PHASE_COUNT], probed_ns[PHASE_COUNT], unprobed_ns[PHASE_COUNT];
} run_times;

/* ---- Aggregation: profile.c ---- */

[[nodiscard]] pn_status profile_add_run(profile *self, const step_log *log, pn_error *error);

// Sets `norm_ns` and `probed_ns`.
void profile_sum_times(const profile *self, const step_log *log, run_times *times);
void profile_add_method_times(profile *self, pn_norm_method method, const run_times *times,
                              const run_times *fused_times);
void profile_add_removal_times(profile *self, const double with_norms_ns[PHASE_COUNT],
                               const double without_norms_ns[PHASE_COUNT]);
void profile_finish(profile *self);
void profile_free(profile *self);

// The mean cost of a layer's add + norm, attention and FFN together, and the same over all layers.
cost sum_layer_cost(const layer_profile *layer);
cost sum_block_cost(const phase_profile *phase);

// Normalization's share of the time of all phases.
double compute_overall_share(const profile *self);

// The relative speedup if normalization took no time, at the upper end of the share's confidence interval.
double compute_max_gain(double share, const estimate *run_shares);

const char *get_norm_name(const pn_norm_info *norm);

/* ---- Output: render.c, json.c and trace.c ---- */

// Lists the names of the charts that render_details creates, followed by nullptr.
constexpr size_t MAX_METRIC_COUNT = 2 + 3 * PHASE_COUNT + 1;
void list_metrics(size_t phase_count, bool has_baselines, const char *metrics[MAX_METRIC_COUNT]);

void render_summary(const profile *self, report *page);
void render_details(const profile *self, report *page);
void write_profile_json(const profile *self, json_writer *json);
void write_chrome_trace(const step_log *log, const char *model_name, FILE *file);
