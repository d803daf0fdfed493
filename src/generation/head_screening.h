// Head screening. Greedy and top-k sampling need only the largest logits, so all are estimated from an int8
// copy of the output head, with a proven error bound, and only the panels that could contain one of the
// largest are computed exactly. The others keep estimates that are too low to be sampled.
#pragma once

#include "generation/sampler.h"
#include "runtime/forward.h"

// With more candidates than this, too many panels pass the screening for it to save time.
enum { MAX_SCREENED_CANDIDATES = 128 };

// With w a token's weights and v their int8 copy:
typedef struct {
    float error;     // at least |w - v|
    float magnitude; // at least |w| and |v|
} token_bound;

typedef struct {
    const packed_matrix *head; // the int8 copy
    token_bound *bounds;       // [vocab]
    token_bound max_bound;
} head_screen;

// Computes the bounds of `screen->head`, a q8 copy of `exact`. False if memory runs out.
bool screen_compute_bounds(head_screen *screen, const packed_matrix *exact, const kernels *kernels,
                           thread_pool *pool, arena *memory);

typedef struct {
    const head_screen *screen;
    const sampler *samplers;        // one per thread
    const token_history *histories; // one per output row
    atomic_bool *is_needed;         // [panel_count], all false between calls
    uint32_t *panels;               // [panel_count]
    float *quantized_rows;          // [thread_count][get_row_stride(head inputs)]
} screening_args;

// As compute_logits on all output rows, where `draft` has the screen's head. Sampling from the result gives
// the same tokens as sampling from the exact logits.
void compute_screened_logits(executor *e, const screening_args *args, const network *draft);

// As compute_logits on all output rows of a draft model's pass. A 4-bit head causes many wrong proposals, so
// its largest logits are computed again with the head of `exact`.
void compute_draft_logits(executor *e, const screening_args *args, const network *exact);
