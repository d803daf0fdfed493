#include "generation/speculative.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "runtime/probe.h"

// Smaller models run from the CPU cache, where decoding is not bound by memory bandwidth.
enum { MIN_MODEL_BYTES = 64 << 20 };

// Building the draft model takes as long as reading 10 to 25 bytes for each weight, and longer where a
// virtual machine's fresh pages are slow.
static constexpr double BUILD_BYTES_PER_WEIGHT = 32;

// Costs are in plain decoding steps of one sequence. Each row has its own attention, norms and sampling.
static constexpr double ROW_COST = 0.03;
static constexpr double DRAFT_PASS_OVERHEAD = 0.07;
static constexpr double MIN_NGRAM_GAIN =
    1.3;                                  // times its cost, since the rates of short n-grams are uncertain
static constexpr double RATE_WINDOW = 32; // the number of outcomes that a moving average spans

speculator speculator_create(const loaded_model *model, draft_slot *slot) {
    // Measured on GPT-2.
    const speculator initial_estimates[] = {
        {.acceptance_rate = 0.98, .rate_by_margin = {0.75, 0.9, 0.98, 0.99, 1, 1, 1}},
        {.acceptance_rate = 0.85, .rate_by_margin = {0.4, 0.5, 0.6, 0.7, 0.89, 0.97, 0.98}}};
    const double ngram_rates[MAX_NGRAM_LENGTH + 1] = {0, 0.2, 0.45, 0.55, 0.6, 0.7, 0.75, 0.9};
    const pn_type type = get_draft_type(model);
    speculator s = initial_estimates[type == PN_Q4];
    memcpy(s.rate_by_ngram_length, ngram_rates, sizeof ngram_rates);
    s.model = model;
    s.slot = slot;
    s.is_draft_unavailable = model->spec.weights == PN_Q4 || !model->backend->uses_host_memory;
    return s;
}

bool speculator_is_enabled(const speculator *s, pn_drafting mode) {
    return mode != PN_DRAFT_NEVER && s->model->backend->is_batch_invariant(s->model->device) &&
           (mode == PN_DRAFT_ALWAYS || s->model->info.decode_bytes >= MIN_MODEL_BYTES);
}

// A pass is bound by reading the weights up to some number of rows, and then by arithmetic. The two overlap
// only in part, so the transition is gradual.
static double estimate_pass_cost(pn_type type, size_t row_count) {
    static const double free_row_counts[] = {// fitted with AVX2 on two cores
                                             [PN_F32] = 10,
                                             [PN_F16] = 5.2,
                                             [PN_BF16] = 5.2,
                                             [PN_Q8] = 5.8,
                                             [PN_Q4] = 3.3};
    const double rows = (double)row_count;
    return sqrt(1 + (rows * rows - 1) / (free_row_counts[type] * free_row_counts[type])) +
           ROW_COST * (rows - 1);
}

// Of one more row in the model's pass.
static double estimate_row_cost(const speculator *s, size_t row_count) {
    const pn_type type = (pn_type)s->model->spec.weights;
    return estimate_pass_cost(type, row_count + 1) - estimate_pass_cost(type, row_count);
}

static double estimate_draft_cost(const speculator *s, size_t row_count) {
    const pn_type type = get_draft_type(s->model);
    return estimate_pass_cost(type, row_count) * (double)get_block_bytes(type) /
               (double)get_block_bytes((pn_type)s->model->spec.weights) +
           DRAFT_PASS_OVERHEAD;
}

// Tokens per unit of cost at the best proposal length, where proposing a token for each sequence costs
// `proposal_cost`. An `acceptance_rate` of 0 gives that of plain decoding.
static double estimate_throughput(const speculator *s, size_t sequence_count, double acceptance_rate,
                                  double proposal_cost) {
    double best = 0, token_count = 0, expected_count = (double)sequence_count;
    for (size_t length = 0; length * sequence_count <= MAX_DRAFT_TOKENS; length++) {
        token_count += expected_count;
        expected_count *= acceptance_rate;
        const double pass_cost =
            estimate_pass_cost((pn_type)s->model->spec.weights, sequence_count * (length + 1));
        best = fmax(best, token_count / (pass_cost + (double)length * proposal_cost));
    }
    return best;
}

static double estimate_draft_throughput(const speculator *s, size_t sequence_count) {
    return estimate_throughput(s, sequence_count, s->acceptance_rate, estimate_draft_cost(s, sequence_count));
}

uint64_t speculator_prepare_draft_model(speculator *s, thread_pool *pool, size_t sequence_count,
                                        size_t expected_step_count) {
    s->draft = s->slot->built;
    if (s->draft || s->is_draft_unavailable)
        return 0;
    const double build_steps =
        8 * BUILD_BYTES_PER_WEIGHT / (double)get_weight_bits((pn_type)s->model->spec.weights);
    const double saved_share =
        1 - estimate_throughput(s, sequence_count, 0, 0) / estimate_draft_throughput(s, sequence_count);
    s->slot->step_count += saved_share > 0;
    if (expected_step_count != SIZE_MAX &&
        (double)(expected_step_count + s->slot->step_count) * saved_share < build_steps)
        return 0;
    const uint64_t start_ns = clock_get_ns();
    s->draft = draft_slot_get_model(s->slot, s->model, pool);
    s->is_draft_unavailable = !s->draft;
    return clock_get_ns() - start_ns;
}

static size_t get_margin_bucket(float margin) {
    size_t index = 0;
    while (index + 1 < MARGIN_BUCKETS && margin >= 0.05F * (float)(1 << index))
        index++;
    return index;
}

static token_history get_extended_history(const proposal *p) {
    token_history history = p->history;
    history.count += p->count;
    return history;
}

// The probability that the proposal is accepted with one more token, which has `acceptance_rate`.
static double estimate_gain(const proposal *p, double acceptance_rate) {
    return p->count < p->max_count ? (1 - p->rejection_probability) * acceptance_rate : 0;
}

static void append_token(proposal *p, int32_t token, double acceptance_rate) {
    p->rejection_probability = 1 - estimate_gain(p, acceptance_rate);
    p->tokens[p->count++] = token;
}

// Extends each proposal by a token. False if the draft model fails.
static bool run_draft_model(const speculator *s, executor *e, screening_args screening,
                            proposal *const *proposals, size_t count) {
    token_history histories[MAX_DRAFT_TOKENS];
    batch_clear(&e->batch);
    for (size_t i = 0; i < count; i++) {
        histories[i] = get_extended_history(proposals[i]);
        batch_sequence sequence = proposals[i]->sequence;
        sequence.length = (uint32_t)histories[i].count;
        batch_append(&e->batch, sequence, histories[i].tokens + histories[i].count - 1, 1, 1);
    }
    if (run_forward(e, &s->draft->network, nullptr) != PN_OK)
        return false;
    prepare_head(e);
    screening.histories = histories;
    compute_draft_logits(e, &screening, &s->model->network);
    for (size_t i = 0; i < count; i++) {
        const sampled_token sample =
            sampler_sample(screening.samplers, get_host_row(e->logits, i), histories[i]);
        if (sample.token < 0)
            return false;
        proposal *p = proposals[i];
        const size_t bucket = p->margin_buckets[p->draft_token_count++] = get_margin_bucket(sample.margin);
        append_token(p, sample.token, s->rate_by_margin[bucket]);
    }
    probe_report(e, PN_STEP_SAMPLE);
    return true;
}

// A token is proposed if it is expected to gain more than its cost would in a new step. So the draft model
// stops after a small logit margin, and does not start while its acceptance rate is low or many sequences
// run. N-gram lookup continues from there, or takes over as soon as its expected gain is higher.
void speculator_propose(speculator *s, executor *e, const screening_args *screening,
                        proposal *const *proposals, size_t count) {
    const double plain_throughput = estimate_throughput(s, count, 0, 0);
    const double throughput = s->draft ? estimate_draft_throughput(s, count) : plain_throughput;
    const size_t max_row_count = count + MAX_DRAFT_TOKENS;
    size_t row_count = count;
    for (size_t length = 0; s->draft; length++) {
        proposal *extended[MAX_DRAFT_TOKENS];
        size_t extended_count = 0;
        double total_gain = 0;
        for (size_t i = 0; i < count && row_count + extended_count < max_row_count; i++) {
            proposal *p = proposals[i];
            const double gain = estimate_gain(p, s->acceptance_rate) -
                                throughput * estimate_row_cost(s, row_count + extended_count);
            const double ngram_rate =
                s->rate_by_ngram_length[find_ngram_match(get_extended_history(p)).length];
            if (p->count == length && gain > 0 &&
                estimate_throughput(s, count, ngram_rate, ROW_COST) <= throughput) {
                extended[extended_count++] = p;
                total_gain += gain;
            }
        }
        if (!extended_count || total_gain <= throughput * estimate_draft_cost(s, extended_count))
            break;
        row_count += extended_count;
        if (!run_draft_model(s, e, *screening, extended, extended_count))
            break;
    }
    if (s->draft && count == 1 && throughput == plain_throughput) // so that the draft model is retried
        s->acceptance_rate += (1 - s->acceptance_rate) / (16 * RATE_WINDOW);
    for (size_t i = 0; i < count; i++)
        for (proposal *p = proposals[i]; row_count < max_row_count; row_count++) {
            const ngram_match match = find_ngram_match(get_extended_history(p));
            const double rate = s->rate_by_ngram_length[match.length];
            if (estimate_gain(p, rate) <= MIN_NGRAM_GAIN * throughput * estimate_row_cost(s, row_count))
                break;
            append_token(p, match.next_token, rate);
        }
}

static void update_rate(double *rate, bool is_accepted) { *rate += (is_accepted - *rate) / RATE_WINDOW; }

void speculator_update_rates(speculator *s, const proposal *p, const int32_t *samples,
                             size_t accepted_count) {
    token_history history = p->history;
    for (size_t i = 0; i <= accepted_count; i++, history.count++) {
        const ngram_match match = find_ngram_match(history);
        if (match.length)
            update_rate(&s->rate_by_ngram_length[match.length], match.next_token == samples[i]);
        if (i < p->draft_token_count) {
            update_rate(&s->acceptance_rate, i < accepted_count);
            update_rate(&s->rate_by_margin[p->margin_buckets[i]], i < accepted_count);
        }
    }
}
