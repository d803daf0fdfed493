#include "profile/profile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A call has stalled if it takes STALL_RATIO times its median for the same row count, plus STALL_NS.
static constexpr double STALL_RATIO = 10;
static constexpr double STALL_NS = 50000;

const category_label category_labels[CATEGORY_COUNT] = {
    [CATEGORY_ADD_NORM] = {"add_norm_ns", "add + norm"},
    [CATEGORY_FINAL_NORM] = {"final_norm_ns", "final norm"},
    [CATEGORY_EMBEDDING_NORM] = {"embedding_norm_ns", "embedding norm"},
    [CATEGORY_DRAFT_NORM] = {"draft_norm_ns", "draft's norms"},
    [CATEGORY_ATTENTION] = {"attention_ns", "attention"},
    [CATEGORY_FFN] = {"ffn_ns", "FFN"},
    [CATEGORY_EMBEDDING] = {"embedding_ns", "embedding"},
    [CATEGORY_HEAD] = {"head_ns", "head"},
    [CATEGORY_SAMPLING] = {"sampling_ns", "sampling"},
    [CATEGORY_DRAFT] = {"draft_ns", "draft model"},
    [CATEGORY_WAIT] = {"wait_ns", "barrier waits"},
    [CATEGORY_PROBE] = {"probe_ns", "probe"},
    [CATEGORY_UNATTRIBUTED] = {"unattributed_ns", "unattributed"},
};
const char *const phase_names[PHASE_COUNT] = {"prefill", "decode"};
const char *const method_names[METHOD_COUNT] = {"fused", "unfused", "naive", "folded"};

const char *get_norm_name(const pn_norm_info *norm) { return norm ? norm->name : "add"; }

static time_category get_category(const step_record *step) {
    static const time_category categories[] = {
        [PN_STEP_EMBED] = CATEGORY_EMBEDDING, [PN_STEP_ATTENTION] = CATEGORY_ATTENTION,
        [PN_STEP_FFN] = CATEGORY_FFN,         [PN_STEP_HEAD] = CATEGORY_HEAD,
        [PN_STEP_SAMPLE] = CATEGORY_SAMPLING,
    };
    if (step->kind == PN_STEP_BEGIN)
        return CATEGORY_UNATTRIBUTED;
    if (step->is_draft)
        return step->kind == PN_STEP_ADD_NORM ? CATEGORY_DRAFT_NORM : CATEGORY_DRAFT;
    if (step->kind != PN_STEP_ADD_NORM)
        return categories[step->kind];
    if (get_attributed_layer(step) >= 0)
        return CATEGORY_ADD_NORM;
    if (step->layer >= 0)
        return CATEGORY_FINAL_NORM;
    return step->norm ? CATEGORY_EMBEDDING_NORM : CATEGORY_EMBEDDING;
}

static double get_time_without_probe(const profile *self, const step_record *step) {
    return fmax(0, (double)step->elapsed_ns - self->probe_cost_ns);
}

void profile_sum_times(const profile *self, const step_log *log, run_times *times) {
    double remaining_ns = (double)log->total_ns;
    for (size_t phase = 0, i = 0; phase < PHASE_COUNT && i < log->count; phase++) {
        double norm_ns = 0, step_ns = 0;
        for (const size_t end = find_phase_end(log, i); i < end; i++) {
            step_ns += (double)log->steps[i].elapsed_ns;
            if (get_category(&log->steps[i]) <= CATEGORY_LAST_NORM)
                norm_ns += get_time_without_probe(self, &log->steps[i]);
        }
        times->norm_ns[phase] = norm_ns;
        times->probed_ns[phase] = i < log->count ? step_ns : fmax(step_ns, remaining_ns);
        remaining_ns -= step_ns;
    }
}

static void add_cost(cost *sum, cost addend) {
    *sum = (cost){sum->ns + addend.ns, sum->flops + addend.flops, sum->bytes + addend.bytes,
                  sum->call_count + addend.call_count};
}

static pn_status add_interval_time(profile *self, const phase_profile *phase, repeated_cost *sum, double ns,
                                   pn_error *error) {
    if (!sum->interval_ns || phase->interval_count > sum->interval_capacity) {
        double *grown = arena_alloc(&self->memory, 2 * phase->interval_count, sizeof *grown);
        if (!grown)
            return OUT_OF_MEMORY(error);
        if (sum->interval_ns)
            memcpy(grown, sum->interval_ns, sum->interval_capacity * sizeof *grown);
        sum->interval_ns = grown;
        sum->interval_capacity = 2 * phase->interval_count;
    }
    sum->interval_ns[phase->interval_count - 1] += ns;
    return PN_OK;
}

static pn_status add_repeated_cost(profile *self, const phase_profile *phase, repeated_cost *sum, cost addend,
                                   pn_error *error) {
    add_cost(&sum->mean, addend);
    return add_interval_time(self, phase, sum, addend.ns, error);
}

// Norms run in the same order in every pass, so the search starts after the previous one.
static norm_profile *find_or_add_norm(phase_profile *phase, const step_record *step) {
    const norm_profile key = {get_attributed_norm(step), get_attributed_layer(step), get_category(step)};
    const size_t start = phase->sample_count ? phase->samples[phase->sample_count - 1].norm_index + 1 : 0;
    for (size_t i = 0; i < phase->norm_count; i++) {
        norm_profile *norm = &phase->norms[(start + i) % phase->norm_count];
        if (norm->norm == key.norm && norm->layer == key.layer)
            return norm;
    }
    norm_profile *norms = realloc(phase->norms, (phase->norm_count + 1) * sizeof *norms);
    if (!norms)
        return nullptr;
    phase->norms = norms;
    norms[phase->norm_count] = key;
    return &norms[phase->norm_count++];
}

static pn_status add_norm_call(profile *self, phase_profile *phase, const step_record *step, cost step_cost,
                               pn_error *error) {
    if (phase->sample_count == phase->sample_capacity) {
        const size_t capacity = 2 * phase->sample_capacity + 1024;
        latency_sample *samples = realloc(phase->samples, capacity * sizeof *samples);
        if (!samples)
            return OUT_OF_MEMORY(error);
        phase->samples = samples;
        phase->sample_capacity = capacity;
    }
    norm_profile *norm = find_or_add_norm(phase, step);
    if (!norm)
        return OUT_OF_MEMORY(error);
    phase->samples[phase->sample_count++] =
        (latency_sample){(float)step_cost.ns, step->rows, (uint32_t)(norm - phase->norms)};
    // A layer's mean is summed later from its norms' rounded means, so that they add up exactly.
    if (norm->layer >= 0)
        TRY(add_interval_time(self, phase, &phase->layers[norm->layer].add_norm, step_cost.ns, error));
    return add_repeated_cost(self, phase, &norm->cost, step_cost, error);
}

// A norm keeps its waits, because removing the norm would remove them too.
static pn_status add_step(profile *self, phase_profile *phase, const step_record *step, pn_error *error) {
    const time_category category = get_category(step);
    cost step_cost = {get_time_without_probe(self, step), (double)step->flops, (double)step->bytes, 1};
    const double wait_ns = fmin((double)step->wait_ns, step_cost.ns);
    phase->categories[CATEGORY_PROBE].ns += (double)step->elapsed_ns - step_cost.ns;
    if (category <= CATEGORY_LAST_NORM) {
        phase->norm_waits.ns += wait_ns;
    } else if (category != CATEGORY_UNATTRIBUTED) {
        phase->categories[CATEGORY_WAIT].ns += wait_ns;
        step_cost.ns -= wait_ns;
    }
    if (category < CATEGORY_DRAFT_NORM)
        return add_norm_call(self, phase, step, step_cost, error);
    if (category == CATEGORY_ATTENTION)
        return add_repeated_cost(self, phase, &phase->layers[step->layer].attention, step_cost, error);
    if (category == CATEGORY_FFN)
        return add_repeated_cost(self, phase, &phase->layers[step->layer].ffn, step_cost, error);
    add_cost(&phase->categories[category], step_cost);
    return PN_OK;
}

pn_status profile_add_run(profile *self, const step_log *log, pn_error *error) {
    run_times times = {};
    profile_sum_times(self, log, &times);
    for (size_t phase_index = 0, i = 0; phase_index < PHASE_COUNT && i < log->count; phase_index++) {
        phase_profile *phase = &self->phases[phase_index];
        if (!phase->layers)
            phase->layers = arena_alloc(&self->memory, (size_t)self->layer_count, sizeof *phase->layers);
        if (!phase->layers)
            return OUT_OF_MEMORY(error);
        const bool has_uniform_passes = phase_index == DECODE && !self->is_speculative;
        for (const size_t start = i, end = find_phase_end(log, i); i < end; i++) {
            phase->interval_count +=
                i == start || (has_uniform_passes && log->steps[i].kind == PN_STEP_BEGIN);
            TRY(add_step(self, phase, &log->steps[i], error));
        }
        phase->token_count = (double)log->token_counts[phase_index];
        phase->total.ns += times.probed_ns[phase_index];
        estimate_add(&phase->share, times.norm_ns[phase_index] / times.probed_ns[phase_index]);
        self->phase_count = max_size(self->phase_count, phase_index + 1);
    }
    estimate_add(&self->share, (times.norm_ns[PREFILL] + times.norm_ns[DECODE]) /
                                   (times.probed_ns[PREFILL] + times.probed_ns[DECODE]));
    self->result = log->result;
    self->run_count++;
    return PN_OK;
}

void profile_add_method_times(profile *self, pn_norm_method method, const run_times *times,
                              const run_times *fused_times) {
    for (size_t i = 0; i < self->phase_count; i++) {
        method_profile *sums = &self->phases[i].methods[method];
        estimate_add(&sums->norm_ns, times->norm_ns[i]);
        estimate_add(&sums->probed_ns, times->probed_ns[i]);
        estimate_add(&sums->total_ns, times->unprobed_ns[i]);
        estimate_add(&sums->saved_norm_ns, times->norm_ns[i] - fused_times->norm_ns[i]);
        estimate_add(&sums->saved_total_ns, times->unprobed_ns[i] - fused_times->unprobed_ns[i]);
    }
}

void profile_add_removal_times(profile *self, const double with_norms_ns[PHASE_COUNT],
                               const double without_norms_ns[PHASE_COUNT]) {
    for (size_t i = 0; i < self->phase_count; i++) {
        norm_removal *removal = &self->phases[i].removal;
        estimate_add(&removal->with_norms_ns, with_norms_ns[i]);
        estimate_add(&removal->without_norms_ns, without_norms_ns[i]);
        estimate_add(&removal->saved_ns, with_norms_ns[i] - without_norms_ns[i]);
    }
}

static int compare_by_time(const void *a, const void *b) {
    const latency_sample *x = a, *y = b;
    return (x->ns > y->ns) - (x->ns < y->ns);
}

static int compare_by_norm_and_time(const void *a, const void *b) {
    const latency_sample *x = a, *y = b;
    return x->norm_index == y->norm_index ? compare_by_time(a, b)
                                          : (x->norm_index > y->norm_index) - (x->norm_index < y->norm_index);
}

// Uses the nearest-rank definition.
static const latency_sample *get_percentile(const latency_sample *sorted, size_t count, size_t percent) {
    return &sorted[divide_up(count * percent, 100) - 1];
}

static void compute_latencies(phase_profile *phase) {
    const latency_sample *sample = phase->samples;
    if (!sample)
        return;
    qsort(phase->samples, phase->sample_count, sizeof *sample, compare_by_time);
    phase->call_median_ns = get_percentile(sample, phase->sample_count, 50)->ns;
    phase->call_p95_ns = get_percentile(sample, phase->sample_count, 95)->ns;
    qsort(phase->samples, phase->sample_count, sizeof *sample, compare_by_norm_and_time);
    for (norm_profile *norm = phase->norms; norm < phase->norms + phase->norm_count; norm++) {
        const size_t call_count = (size_t)norm->cost.mean.call_count;
        const latency_sample *median = get_percentile(sample, call_count, 50);
        norm->call_median_ns = median->ns;
        norm->call_p95_ns = get_percentile(sample, call_count, 95)->ns;
        for (const latency_sample *end = sample + call_count; sample < end; sample++) {
            const double expected_ns = median->ns * fmax(1, sample->row_count / fmax(1, median->row_count));
            if (sample->ns > STALL_RATIO * expected_ns + STALL_NS)
                add_cost(&phase->stalls, (cost){.ns = sample->ns - expected_ns, .call_count = 1});
        }
    }
}

static cost convert_to_mean(cost *sum, int run_count) {
    return *sum = (cost){floor(sum->ns / run_count), sum->flops / run_count, sum->bytes / run_count,
                         sum->call_count / run_count};
}

// Overwrites `interval_ns`.
static void compute_interval_median(repeated_cost *sum, const phase_profile *phase, int run_count) {
    const size_t count = min_size(phase->interval_count, sum->interval_capacity);
    if (count == 0)
        return;
    const double intervals_per_run = (double)phase->interval_count / run_count;
    const double median_ns = compute_median(sum->interval_ns, count);
    sum->median_ns = intervals_per_run * median_ns;
    sum->mad_ns = intervals_per_run * compute_median_absolute_deviation(sum->interval_ns, count, median_ns);
}

static void finish_phase(const profile *self, phase_profile *phase) {
    const int run_count = self->run_count;
    compute_latencies(phase);
    convert_to_mean(&phase->stalls, run_count);
    convert_to_mean(&phase->norm_waits, run_count);
    cost *categories = phase->categories;
    for (size_t i = 0; i < CATEGORY_COUNT; i++)
        convert_to_mean(&categories[i], run_count);
    for (norm_profile *norm = phase->norms; norm < phase->norms + phase->norm_count; norm++) {
        add_cost(&categories[norm->category], convert_to_mean(&norm->cost.mean, run_count));
        compute_interval_median(&norm->cost, phase, run_count);
        if (norm->layer >= 0)
            add_cost(&phase->layers[norm->layer].add_norm.mean, norm->cost.mean);
    }
    for (layer_profile *layer = phase->layers; layer < phase->layers + self->layer_count; layer++) {
        add_cost(&categories[CATEGORY_ATTENTION], convert_to_mean(&layer->attention.mean, run_count));
        add_cost(&categories[CATEGORY_FFN], convert_to_mean(&layer->ffn.mean, run_count));
        compute_interval_median(&layer->add_norm, phase, run_count);
        compute_interval_median(&layer->attention, phase, run_count);
        compute_interval_median(&layer->ffn, phase, run_count);
    }
    const double wall_ns = convert_to_mean(&phase->total, run_count).ns;
    phase->total = (cost){};
    for (size_t i = 0; i < CATEGORY_COUNT; i++) {
        if (i == CATEGORY_UNATTRIBUTED)
            categories[i].ns = wall_ns - phase->total.ns;
        if (i <= CATEGORY_LAST_NORM)
            add_cost(&phase->norm, categories[i]);
        add_cost(&phase->total, categories[i]);
    }
}

void profile_finish(profile *self) {
    for (size_t i = 0; i < self->phase_count; i++)
        finish_phase(self, &self->phases[i]);
}

void profile_free(profile *self) {
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        free(self->phases[i].norms);
        free(self->phases[i].samples);
    }
    arena_free(&self->memory);
}

cost sum_layer_cost(const layer_profile *layer) {
    cost sum = layer->add_norm.mean;
    add_cost(&sum, layer->attention.mean);
    add_cost(&sum, layer->ffn.mean);
    return sum;
}

cost sum_block_cost(const phase_profile *phase) {
    cost sum = phase->categories[CATEGORY_ADD_NORM];
    add_cost(&sum, phase->categories[CATEGORY_ATTENTION]);
    add_cost(&sum, phase->categories[CATEGORY_FFN]);
    return sum;
}

double compute_overall_share(const profile *self) {
    const phase_profile *phases = self->phases;
    return (phases[PREFILL].norm.ns + phases[DECODE].norm.ns) /
           (phases[PREFILL].total.ns + phases[DECODE].total.ns);
}

double compute_max_gain(double share, const estimate *run_shares) {
    const double upper_bound = fmin(share + (run_shares->count > 1 ? estimate_get_margin(run_shares) : 0), 1);
    return upper_bound / (1 - upper_bound);
}
