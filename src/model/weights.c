#include "model/weights.h"

// Matrix `index` of those that a pass reads, in execution order; nullptr past the last.
static packed_matrix *get_matrix(model_weights *weights, size_t index) {
    constexpr size_t PER_LAYER = 7;
    const size_t in_layers = (size_t)weights->layer_count * PER_LAYER;
    if (index-- == 0)
        return &weights->project_in;
    if (index >= in_layers)
        return index == in_layers ? &weights->project_out : index == in_layers + 1 ? &weights->head : nullptr;
    layer_weights *layer = &weights->layers[index / PER_LAYER];
    packed_matrix *const matrices[PER_LAYER] = {&layer->qkv,       &layer->attention_out, &layer->cross_query,
                                                &layer->cross_out, &layer->ffn_gate,      &layer->ffn_up,
                                                &layer->ffn_down};
    return matrices[index % PER_LAYER];
}

uint64_t weights_count_bytes(const model_weights *weights) {
    model_weights copy = *weights;
    uint64_t byte_count = 0;
    const packed_matrix *matrix = nullptr;
    for (size_t i = 0; (matrix = get_matrix(&copy, i)); i++)
        byte_count += get_matrix_bytes(matrix);
    return byte_count;
}

// The matrices are contiguous in execution order, so prefetching continues from each into the next.
bool weights_allocate(model_weights *weights, arena *memory) {
    uint8_t *next = arena_alloc(memory, weights_count_bytes(weights), 1);
    packed_matrix *matrix = nullptr;
    for (size_t i = 0; next && (matrix = get_matrix(weights, i)); i++) {
        matrix->panels = matrix->output_count ? next : nullptr;
        next += get_matrix_bytes(matrix);
    }
    return next;
}

typedef struct {
    const kernels *kernels;
    const packed_matrix *matrix;
    block_reader *read_block;
    const void *argument;
} pack_task_args;

static void pack_panel(void *argument, size_t panel_index, size_t) {
    const pack_task_args *args = argument;
    matrix_block values;
    for (size_t block_index = 0; block_index < get_block_count(args->matrix); block_index++) {
        args->read_block(args->argument, panel_index, block_index, &values);
        args->kernels->pack_block(args->matrix, panel_index, block_index, &values);
    }
}

void pack_matrix(const kernels *kernels, thread_pool *pool, const packed_matrix *matrix,
                 block_reader *read_block, const void *argument) {
    thread_pool_parallel_for(pool, get_panel_count(matrix), pack_panel,
                             &(pack_task_args){kernels, matrix, read_block, argument});
}
