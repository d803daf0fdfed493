// Converts a source's tensors to vectors and packed matrices.
#pragma once

#include "model/weights.h"

typedef struct {
    const model_source *source;
    const kernels *kernels;
    thread_pool *pool;
    arena *memory;    // nullptr in the validation pass, which only finds the tensors and checks their shapes
    pn_status status; // the first failure; later calls do nothing
    pn_error *error;
} loader;

// Whether the tensor exists and is to be read.
bool loader_find_tensor(loader *l, tensor_role role, int layer_index, bool is_bias, size_t output_count,
                        size_t input_count, tensor *found);

// nullptr after a failure, and in the validation pass.
void *loader_allocate(loader *l, size_t count, size_t size);

float *load_vector(loader *l, tensor_role role, int layer_index, bool is_bias, size_t count);

// A matrix holds one module's weights, or several modules' with their outputs concatenated.
enum { MAX_PARTS = 3 };
typedef struct {
    tensor_role role;
    size_t output_count; // 0 past the last part
} matrix_part;

// `matrix` has its shape. Its panels are allocated if it has none.
void load_parts(loader *l, packed_matrix *matrix, int layer_index, bool has_bias,
                const matrix_part parts[MAX_PARTS]);

// Does nothing if `matrix` has no outputs.
void load_matrix(loader *l, packed_matrix *matrix, tensor_role role, int layer_index, bool has_bias);

void subtract_mean(float *row, size_t count);

// positions.c: the table for the spec's position encoding.
void load_positions(loader *l, model_weights *weights);
