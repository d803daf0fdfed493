#include "generation/head_screening.h"

#include <math.h>

#include "runtime/probe.h"

// Covers the rounding in the bound's own sums, which have at most 2^17 terms.
static constexpr float ROUNDING_MARGIN = 1.02F;

typedef struct {
    head_screen *screen;
    const packed_matrix *exact;
    const kernels *kernels;
} bound_task_args;

static void compute_panel_bounds(void *argument, size_t panel, size_t) {
    const bound_task_args *args = argument;
    float squared_errors[PANEL] = {};
    float squared_norms[PANEL] = {};
    matrix_block exact;
    matrix_block approximate;
    for (size_t index = 0; index < get_block_count(args->exact); index++) {
        args->kernels->unpack_block(args->exact, panel, index, &exact);
        args->kernels->unpack_block(args->screen->head, panel, index, &approximate);
        args->kernels->compare_blocks(&exact, &approximate, squared_errors, squared_norms);
    }
    for (size_t i = 0; i < PANEL; i++) {
        const float error =
            sqrtf(squared_errors[i]) * ROUNDING_MARGIN + 0x1p-60F; // the squares of tiny weights underflow
        args->screen->bounds[panel * PANEL + i] =
            (token_bound){error, sqrtf(squared_norms[i]) * ROUNDING_MARGIN + error};
    }
}

bool screen_compute_bounds(head_screen *screen, const packed_matrix *exact, const kernels *kernels,
                           thread_pool *pool, arena *memory) {
    screen->bounds = arena_alloc(memory, get_panel_count(exact) * PANEL, sizeof *screen->bounds);
    if (!screen->bounds)
        return false;
    thread_pool_parallel_for(pool, get_panel_count(exact), compute_panel_bounds,
                             &(bound_task_args){screen, exact, kernels});
    for (const token_bound *b = screen->bounds; b < screen->bounds + exact->output_count; b++) {
        screen->max_bound.error = isnan(b->error) ? INFINITY : fmaxf(screen->max_bound.error, b->error);
        screen->max_bound.magnitude =
            isnan(b->magnitude) ? INFINITY : fmaxf(screen->max_bound.magnitude, b->magnitude);
    }
    return true;
}

/* Let x be a row, and y what the estimate uses in its place: x's outlier channels, and the rest, r, in int8.
 * Since w - v is zero at the outlier channels,
 *
 *     |w.x - v.y|  <=  |(w - v).r| + |v.(x - y)|  <=  |w - v| |r| + |v| |x - y|.
 *
 * A float32 sum of n products is within about n 2^-24 |w| |x| of the true one. The logit has input_count of
 * them, and the estimate one for each outlier channel and three roundings for each block. So a token's logit
 * is within error * per_error + magnitude * per_magnitude of its estimate. */
typedef struct {
    float per_error, per_magnitude;
} row_bound;

static row_bound compute_row_bound(const packed_matrix *head, const float *x, const float *quantized) {
    const quantized_block *blocks = (const quantized_block *)(quantized + head->outlier_count);
    double squared_norm = 0;
    double squared_error = 0;
    for (size_t i = 0; i < head->input_count; i++) {
        const quantized_block *b = &blocks[i / BLOCK];
        const double difference = x[i] - (double)b->scale * b->values[i % BLOCK];
        squared_norm += (double)x[i] * x[i];
        squared_error += difference * difference;
    }
    double squared_outliers = 0; // zero in the blocks, so counted in both sums above
    for (size_t e = 0; e < head->outlier_count; e++)
        squared_outliers += (double)quantized[e] * quantized[e];
    squared_outliers -= squared_norm * 0x1p-30; // so that the differences are not too small by rounding
    const double rounding_count =
        (double)(head->input_count + head->outlier_count + 3 * get_block_count(head));
    const double error_norm = sqrt(squared_error - squared_outliers);
    return (row_bound){(float)sqrt(squared_norm - squared_outliers) * ROUNDING_MARGIN,
                       (float)(error_norm + rounding_count * 0x1p-24 * (sqrt(squared_norm) + error_norm)) *
                           ROUNDING_MARGIN};
}

// The last terms cover the roundings of the bias and the penalty, and underflow.
static float compute_error_bound(row_bound row, token_bound token, float estimate) {
    return token.error * row.per_error + token.magnitude * row.per_magnitude + fabsf(estimate) * 0x1p-20F +
           0x1p-100F;
}

typedef struct {
    const executor *executor;
    const screening_args *screening;
} mark_task_args;

// Marks the panels whose exact logits one row needs.
static void mark_panels(void *argument, size_t row_index, size_t thread_index) {
    const executor *e = ((const mark_task_args *)argument)->executor;
    const screening_args *args = ((const mark_task_args *)argument)->screening;
    const sampler *s = &args->samplers[thread_index];
    const token_history history = args->histories[row_index];
    const head_screen *screen = args->screen;
    const float *x = get_host_row(e->input, row_index);
    float *quantized = args->quantized_rows + thread_index * get_row_stride(screen->head->input_count);
    s->kernels->quantize_row(screen->head, PN_Q8, x, quantized);
    row_bound bound = compute_row_bound(screen->head, x, quantized);
    const float penalty = history.settings->repeat_penalty;
    const float gain = fmaxf(penalty, 1 / penalty); // the most that a penalty scales a difference
    bound = (row_bound){bound.per_error * gain, bound.per_magnitude * gain};

    // At least `count` logits are `threshold` or more, so no token that is certainly below it can be sampled.
    const float *estimates = sampler_apply_penalty(s, get_host_row(e->logits, row_index), history);
    const size_t count = sampler_get_candidate_count(s, history.settings);
    float threshold = sampler_find_top_k(s, estimates, count) ? INFINITY : NAN;
    for (const token_logit *c = s->top; c < s->top + count && !isnan(threshold); c++) {
        const float lower_bound = c->logit - compute_error_bound(bound, screen->bounds[c->token], c->logit);
        threshold = lower_bound >= threshold ? threshold : lower_bound;
    }
    // A threshold that is NaN marks every panel.
    const float cutoff =
        threshold - compute_error_bound(bound, screen->max_bound, 2 * threshold) * ROUNDING_MARGIN;
    for (size_t i = 0; (i = s->kernels->find_above(estimates, i, s->vocab_size, cutoff)) < s->vocab_size; i++)
        if (!(estimates[i] + compute_error_bound(bound, screen->bounds[i], estimates[i]) < threshold)) {
            atomic_store_explicit(&args->is_needed[i / PANEL], true, memory_order_relaxed);
            i |= PANEL - 1;
        }
}

// Marks the panels of one row's largest estimates: those that sampling could select, up to a limit.
static void mark_top_panels(void *argument, size_t row_index, size_t thread_index) {
    enum { MIN_COUNT = 4, MAX_COUNT = 24 };
    const mark_task_args *task = argument;
    const sampler *s = &task->screening->samplers[thread_index];
    const size_t candidate_count =
        sampler_get_candidate_count(s, task->screening->histories[row_index].settings);
    const size_t count = min_size(min_size(max_size(candidate_count, MIN_COUNT), MAX_COUNT), s->vocab_size);
    if (sampler_find_top_k(s, get_host_row(task->executor->logits, row_index), count))
        for (const token_logit *c = s->top; c < s->top + count; c++)
            atomic_store_explicit(&task->screening->is_needed[c->token / PANEL], true, memory_order_relaxed);
}

// Estimates all logits with the head of `draft`, and then computes the marked panels with that of `exact`.
static void run_heads(executor *e, const screening_args *args, const network *draft, const network *exact,
                      thread_pool_task *mark_row) {
    const network *current = e->network;
    linear_args linear = {.in = e->input, .out = e->logits, .soft_cap = exact->logit_cap};
    e->network = draft;
    run_linear(e, &draft->head, linear);
    if (mark_row)
        thread_pool_parallel_for(e->pool, e->row_count, mark_row, &(mark_task_args){e, args});
    linear.panels = args->panels;
    for (uint32_t panel = 0; panel < get_panel_count(draft->head.host); panel++)
        if (atomic_load_explicit(&args->is_needed[panel], memory_order_relaxed)) {
            atomic_store_explicit(&args->is_needed[panel], false, memory_order_relaxed);
            args->panels[linear.panel_count++] = panel;
        }
    e->network = exact;
    run_linear(e, &exact->head, linear);
    e->network = current;
    probe_report(e, PN_STEP_HEAD);
}

void compute_screened_logits(executor *e, const screening_args *args, const network *draft) {
    run_heads(e, args, draft, e->network, mark_panels);
}

void compute_draft_logits(executor *e, const screening_args *args, const network *exact) {
    // A soft cap would apply twice to the panels that keep their estimates.
    const bool is_refined = e->network->head.host->type == PN_Q4 && exact->logit_cap == 0;
    run_heads(e, args, e->network, exact, is_refined ? mark_top_panels : nullptr);
}
