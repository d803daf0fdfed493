#include "model/loader.h"

#include <string.h>

// A matrix is read in stripes that are contiguous in storage: [PANEL][input_count], or [BLOCK][output_count]
// if it is transposed. Each thread has one stripe buffer.
typedef struct {
    const kernels *kernels;
    const packed_matrix *matrix;
    const matrix_part *parts;
    tensor tensors[MAX_PARTS];
    size_t part_count;
    pn_type stripe_type; // the stored type, if no part needs float32
    size_t type_size, stripe_bytes;
    char *stripes;
    // Weights that need no conversion are gathered straight into their panels, as 32-bit words. For bf16,
    // `destination` is then `matrix` seen as float32 with half the inputs, which has the same layout.
    bool is_verbatim;
    packed_matrix destination;
    // For center=on: the means over the residual stream's channels. A first pass computes them.
    float *means, inverse_width;
    bool computes_means;
} stripe_task_args;

bool loader_find_tensor(loader *l, tensor_role role, int layer_index, bool is_bias, size_t output_count,
                        size_t input_count, tensor *found) {
    if (l->status == PN_OK)
        l->status = source_find_tensor(l->source, role, layer_index, is_bias, output_count, input_count,
                                       found, l->error);
    return l->status == PN_OK && l->memory;
}

void *loader_allocate(loader *l, size_t count, size_t size) {
    if (l->status != PN_OK || !l->memory)
        return nullptr;
    void *array = arena_alloc(l->memory, count, size);
    if (!array)
        l->status = OUT_OF_MEMORY(l->error);
    return array;
}

void subtract_mean(float *row, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += row[i];
    for (size_t i = 0; i < count; i++)
        row[i] = (float)(row[i] - sum / (double)count);
}

// The allocation is padded to whole panels, as a bias requires.
float *load_vector(loader *l, tensor_role role, int layer_index, bool is_bias, size_t count) {
    tensor t;
    float *values = loader_allocate(l, round_up(count, PANEL), sizeof *values);
    if (loader_find_tensor(l, role, layer_index, is_bias, count, 0, &t))
        tensor_read(l->kernels, &t, 0, count, values);
    return values;
}

static void read_stripe(const stripe_task_args *args, size_t stripe_index, char *stripe) {
    const size_t input_count = args->matrix->input_count;
    for (size_t p = 0, part_offset = 0; p < args->part_count; part_offset += args->parts[p++].output_count) {
        const tensor *t = &args->tensors[p];
        const size_t output_count = args->parts[p].output_count;
        if (t->is_transposed) {
            const size_t row_count = min_size(BLOCK, input_count - stripe_index * BLOCK);
            const size_t rows_per_read = args->part_count == 1 ? row_count : 1;
            for (size_t row = 0; row < row_count; row += rows_per_read)
                tensor_read_as(args->kernels, t, args->stripe_type,
                               (stripe_index * BLOCK + row) * output_count, rows_per_read * output_count,
                               stripe + (row * args->matrix->output_count + part_offset) * args->type_size);
            continue;
        }
        const size_t begin = max_size(stripe_index * PANEL, part_offset);
        const size_t end = min_size((stripe_index + 1) * PANEL, part_offset + output_count);
        if (begin < end)
            tensor_read_as(args->kernels, t, args->stripe_type, (begin - part_offset) * input_count,
                           (end - begin) * input_count,
                           stripe + begin % PANEL * input_count * args->type_size);
    }
}

// `stripe` holds elements of `type` with the shape of `matrix`.
static stored_block locate_block(const packed_matrix *matrix, pn_type type, bool is_transposed,
                                 const char *stripe, size_t panel_index, size_t block_index) {
    const size_t first_output = panel_index * PANEL, first_input = block_index * BLOCK;
    return (stored_block){.type = type,
                          .values = stripe +
                                    (is_transposed ? first_output : first_input) * get_weight_bits(type) / 8,
                          .stride = is_transposed ? matrix->output_count : matrix->input_count,
                          .input_count = min_size(BLOCK, matrix->input_count - first_input),
                          .output_count = min_size(PANEL, matrix->output_count - first_output),
                          .is_transposed = is_transposed};
}

static void process_block(const stripe_task_args *args, const char *stripe, size_t panel_index,
                          size_t block_index) {
    const packed_matrix *matrix = &args->destination;
    const stored_block stored =
        locate_block(matrix, args->is_verbatim ? PN_F32 : args->stripe_type, args->tensors[0].is_transposed,
                     stripe, panel_index, block_index);
    if (args->is_verbatim) {
        args->kernels->gather_block(&stored, (matrix_block *)get_block(matrix, panel_index, block_index));
        return;
    }
    matrix_block block;
    args->kernels->gather_block(&stored, &block);
    // The residual stream's channels are the embedding's inputs, and the other matrices' outputs.
    const bool is_embedding = args->parts[0].role == TOKEN_EMBEDDING;
    for (size_t k = 0; args->means && k < stored.input_count; k++)
        for (size_t i = 0; i < stored.output_count; i++) {
            float *mean = &args->means[is_embedding ? panel_index * PANEL + i : block_index * BLOCK + k];
            if (args->computes_means)
                *mean += block.weights[k][i] * args->inverse_width;
            else
                block.weights[k][i] -= *mean;
        }
    if (!args->computes_means)
        args->kernels->pack_block(matrix, panel_index, block_index, &block);
}

static void process_stripe(void *argument, size_t stripe_index, size_t thread_index) {
    const stripe_task_args *args = argument;
    char *stripe = args->stripes + thread_index * args->stripe_bytes;
    read_stripe(args, stripe_index, stripe);
    if (args->tensors[0].is_transposed) {
        for (size_t panel_index = 0; panel_index < get_panel_count(args->matrix); panel_index++)
            process_block(args, stripe, panel_index, stripe_index);
    } else {
        for (size_t block_index = 0; block_index < get_block_count(&args->destination); block_index++)
            process_block(args, stripe, stripe_index, block_index);
    }
}

static void select_stripe_format(stripe_task_args *args, bool is_centered) {
    const packed_matrix *matrix = args->matrix;
    const bool is_transposed = args->tensors[0].is_transposed;
    pn_type type = tensor_get_read_type(&args->tensors[0]);
    for (size_t p = 1; p < args->part_count; p++)
        if (tensor_get_read_type(&args->tensors[p]) != type)
            type = PN_F32;
    args->stripe_type = type;
    args->type_size = get_weight_bits(type) / 8;
    args->stripe_bytes =
        (is_transposed ? BLOCK * matrix->output_count : PANEL * matrix->input_count) * args->type_size;
    const bool has_pairs =
        type == PN_BF16 && !is_transposed && matrix->input_count % (size_t)(2 * BLOCK) == 0;
    args->is_verbatim =
        type == matrix->type && (type == PN_F32 || has_pairs) && !is_centered && !matrix->outlier_count;
    args->destination = *matrix;
    if (args->is_verbatim && has_pairs) {
        args->destination.type = PN_F32;
        args->destination.input_count /= 2;
    }
}

static void pack_stripes(loader *l, stripe_task_args *args, bool is_centered) {
    const packed_matrix *matrix = args->matrix;
    const size_t stripe_count =
        args->tensors[0].is_transposed ? get_block_count(matrix) : get_panel_count(matrix);
    arena scratch = {};
    select_stripe_format(args, is_centered);
    args->stripes = arena_alloc(&scratch, thread_pool_get_size(l->pool), args->stripe_bytes);
    if (is_centered)
        args->means =
            arena_alloc(&scratch, max_size(matrix->input_count, matrix->output_count), sizeof(float));
    for (size_t p = 0; p < args->part_count; p++)
        tensor_load_update(l->kernels, &args->tensors[p], &scratch);
    if (scratch.has_failed) {
        l->status = OUT_OF_MEMORY(l->error);
    } else {
        args->computes_means = true;
        for (size_t i = 0; is_centered && i < stripe_count; i++)
            process_stripe(args, i, 0);
        args->computes_means = false;
        thread_pool_parallel_for(l->pool, stripe_count, process_stripe, args);
    }
    arena_free(&scratch);
}

void load_parts(loader *l, packed_matrix *matrix, int layer_index, bool has_bias,
                const matrix_part parts[MAX_PARTS]) {
    const spec *s = &l->source->spec;
    stripe_task_args args = {
        .kernels = l->kernels, .matrix = matrix, .parts = parts, .inverse_width = 1 / (float)s->width};
    float *bias = has_bias ? loader_allocate(l, get_panel_count(matrix) * PANEL, sizeof *bias) : nullptr;
    for (size_t p = 0, part_offset = 0; p < MAX_PARTS && parts[p].output_count;
         part_offset += parts[p++].output_count) {
        tensor t;
        loader_find_tensor(l, parts[p].role, layer_index, false, parts[p].output_count, matrix->input_count,
                           &args.tensors[args.part_count++]);
        if (has_bias && loader_find_tensor(l, parts[p].role, layer_index, true, parts[p].output_count, 0, &t))
            tensor_read(l->kernels, &t, 0, parts[p].output_count, bias + part_offset);
    }
    if (!matrix->panels)
        matrix->panels = loader_allocate(l, get_matrix_bytes(matrix), 1);
    if (l->status != PN_OK || !l->memory)
        return;
    const tensor_role role = parts[0].role;
    const bool is_centered = s->center && (role == TOKEN_EMBEDDING || role == ATTENTION_OUT ||
                                           role == CROSS_OUT || role == FFN_DOWN);
    if (is_centered && bias)
        subtract_mean(bias, matrix->output_count);
    matrix->bias = bias;
    pack_stripes(l, &args, is_centered);
}

void load_matrix(loader *l, packed_matrix *matrix, tensor_role role, int layer_index, bool has_bias) {
    if (matrix->output_count)
        load_parts(l, matrix, layer_index, has_bias, (matrix_part[MAX_PARTS]){{role, matrix->output_count}});
}
