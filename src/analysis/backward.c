#include "analysis/backward.h"

#include <math.h>
#include <string.h>

// out [row_count][column_count] += left [row_count][depth] x right [depth][column_count]
typedef struct {
    const backward_context *context;
    tensor_view out, left, right;
    size_t depth, column_count;
    bool is_right_transposed;
    const packed_matrix *weights; // if given, `right` is its transpose
} matmul_args;

// Reads PANEL x PANEL values of the right operand, with zeros past its last column.
static void read_right_block(const matmul_args *args, size_t first_row, size_t first_column,
                             float block[PANEL][PANEL]) {
    matrix_block unpacked;
    tensor_view from = args->right;
    const size_t depth = min_size(PANEL, args->depth - first_row);
    const size_t width = min_size(PANEL, args->column_count - first_column);
    if (args->weights) {
        args->context->executor->model->kernels->unpack_block(args->weights, first_row / PANEL,
                                                              first_column / BLOCK, &unpacked);
        from = (tensor_view){.host = unpacked.weights[0], .stride = PANEL};
        first_row = 0;
        first_column %= BLOCK;
    }
    const size_t row_step = args->is_right_transposed ? 1 : from.stride;
    const size_t column_step = args->is_right_transposed ? from.stride : 1;
    for (size_t k = 0; k < depth; k++)
        for (size_t i = 0; i < PANEL; i++)
            block[k][i] =
                i < width ? from.host[(first_row + k) * row_step + (first_column + i) * column_step] : 0;
}

static void multiply_panel(void *argument, size_t panel_index, size_t) {
    const matmul_args *args = argument;
    const size_t row_count = args->context->row_count;
    const size_t first_column = panel_index * PANEL;
    alignas(64) float block[PANEL][PANEL];
    alignas(64) float sums[PN_MAX_GRADIENT_TOKENS][PANEL];
    for (size_t k = 0; k < args->depth; k += PANEL) {
        read_right_block(args, k, first_column, block);
        for (size_t row = 0; row < row_count; row += TILE_ROWS) {
            const microkernel_args tile = {get_host_row(args->left, row) + k,
                                           args->left.stride * sizeof(float),
                                           block,
                                           min_size(PANEL, args->depth - k),
                                           sums[row],
                                           PANEL,
                                           .accumulates = k > 0};
            args->context->executor->model->kernels->gemm_microkernel(&tile,
                                                                      min_size(TILE_ROWS, row_count - row));
        }
    }
    for (size_t row = 0; args->depth && row < row_count; row++)
        for (size_t i = 0; i < min_size(PANEL, args->column_count - first_column); i++)
            get_host_row(args->out, row)[first_column + i] += sums[row][i];
}

static void add_product(matmul_args args) {
    thread_pool_parallel_for(args.context->executor->pool, divide_up(args.column_count, PANEL),
                             multiply_panel, &args);
}

// out[i][j] = the dot product of row i of `left` and row j of `right`
static void compute_dot_products(const backward_context *c, tensor_view out, tensor_view left,
                                 tensor_view right, size_t width) {
    memset(out.host, 0, c->row_count * out.stride * sizeof(float));
    add_product((matmul_args){c, out, left, right, width, c->row_count, true});
}

void backward_linear(const backward_context *c, const packed_matrix *weights, tensor_view d_out,
                     tensor_view d_in) {
    add_product(
        (matmul_args){c, d_in, d_out, {}, weights->output_count, weights->input_count, true, weights});
}

// The gradient is transpose(in) x d_out. Its squared norm follows from the two Gram matrices, which are
// smaller.
double measure_linear_gradient(const backward_context *c, const packed_matrix *weights, bool has_bias,
                               tensor_view in, tensor_view d_out) {
    compute_dot_products(c, c->scratch[0], in, in, weights->input_count);
    compute_dot_products(c, c->scratch[1], d_out, d_out, weights->output_count);
    double total = 0;
    for (size_t i = 0; i < c->row_count; i++)
        for (size_t j = 0; j < c->row_count; j++)
            total +=
                ((double)get_host_row(c->scratch[0], i)[j] + has_bias) * get_host_row(c->scratch[1], i)[j];
    return total;
}

// One vector of backward_norm. `d_affine` accumulates the gradients of gamma, then of beta.
static void backward_vector(const norm_params *norm, const float *x, float *d_x, double *d_affine) {
    const size_t width = norm->width;
    const bool is_dyt = norm->kind == NORM_KIND_DYT;
    double mean = 0;
    double variance = 0;
    for (size_t i = 0; norm->kind == NORM_KIND_LAYER && i < width; i++)
        mean += x[i] / (double)width;
    for (size_t i = 0; i < width; i++)
        variance += (x[i] - mean) * (x[i] - mean) / (double)width;
    const double scale = 1 / sqrt(variance + norm->eps);
    double d_mean = 0;
    double d_scale = 0;
    for (size_t i = 0; i < width; i++) {
        const double normalized = is_dyt ? tanh((double)DYT_ALPHA * x[i]) : (x[i] - mean) * scale;
        d_affine[i] += norm->gamma ? d_x[i] * normalized : 0;
        d_affine[width + i] += norm->beta ? d_x[i] : 0;
        d_x[i] *= norm->gamma ? norm->gamma[i] : 1;
        d_x[i] *= is_dyt ? (float)(DYT_ALPHA * (1 - normalized * normalized)) : 1;
        d_mean += norm->kind == NORM_KIND_LAYER ? d_x[i] / (double)width : 0;
        d_scale += d_x[i] * normalized / (double)width;
    }
    for (size_t i = 0; !is_dyt && i < width; i++)
        d_x[i] = (float)((d_x[i] - d_mean - (x[i] - mean) * scale * d_scale) * scale);
}

double backward_norm(const backward_context *c, const norm_params *norm, size_t group_count, tensor_view x,
                     tensor_view d_x) {
    memset(c->d_affine, 0, 2 * norm->width * sizeof *c->d_affine);
    for (size_t row = 0; row < c->row_count; row++)
        for (size_t first = 0; first < group_count * norm->width; first += norm->width)
            backward_vector(norm, get_host_row(x, row) + first, get_host_row(d_x, row) + first, c->d_affine);
    double total = 0;
    for (size_t i = 0; i < 2 * norm->width; i++)
        total += c->d_affine[i] * c->d_affine[i];
    return total;
}

// Each activation is x * gate(x).
float evaluate_activation(activation act, float x, float *slope) {
    float gate = act == ACT_RELU && x <= 0 ? 0 : 1;
    float gate_slope = 0;
    if (act == ACT_GELU_ERF) {
        gate = erfcf(-x * (float)M_SQRT1_2) / 2;
        gate_slope = expf(-x * x / 2) * (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
    } else if (act == ACT_GELU_TANH || act == ACT_SILU) { // a sigmoid of linear * x + cubic * x^3
        const float linear = act == ACT_SILU ? 1 : 1.59576912F;
        const float cubic = act == ACT_SILU ? 0 : 0.0713548163F;
        gate = 1 / (1 + expf(-x * (linear + cubic * x * x)));
        gate_slope = gate * (1 - gate) * (linear + 3 * cubic * x * x);
    }
    *slope = gate + x * gate_slope;
    return x * gate;
}

// The columns of a qkv tensor that query head `head` uses.
typedef struct {
    tensor_view queries, keys, values;
} head_views;

static head_views get_head_views(const attention_params *params, tensor_view qkv, size_t head) {
    const size_t key_head = params->head_count + head / (params->head_count / params->kv_head_count);
    return (head_views){offset_columns(qkv, head * params->head_dim),
                        offset_columns(qkv, key_head * params->head_dim),
                        offset_columns(qkv, (key_head + params->kv_head_count) * params->head_dim)};
}

void recompute_attended(const backward_context *c, const attention_params *params, tensor_view qkv,
                        tensor_view pattern, tensor_view attended) {
    for (size_t head = 0; head < params->head_count; head++)
        add_product((matmul_args){c, offset_columns(attended, head * params->head_dim),
                                  offset_columns(pattern, head * c->row_count),
                                  get_head_views(params, qkv, head).values, c->row_count, params->head_dim});
}

static tensor_view transpose(const backward_context *c, tensor_view square) {
    for (size_t i = 0; i < c->row_count; i++)
        for (size_t j = 0; j < c->row_count; j++)
            get_host_row(c->scratch[2], i)[j] = get_host_row(square, j)[i];
    return c->scratch[2];
}

static void backward_head(const backward_context *c, const attention_params *params, head_views head,
                          head_views d_head, tensor_view weights, tensor_view d_out) {
    const size_t count = c->row_count;
    const tensor_view d_scores = c->scratch[0];
    compute_dot_products(c, d_scores, d_out, head.values, params->head_dim);
    if (params->score_cap > 0)
        compute_dot_products(c, c->scratch[1], head.queries, head.keys, params->head_dim);
    for (size_t row = 0; row < count; row++) {
        const float *p = get_host_row(weights, row);
        float *d = get_host_row(d_scores, row);
        double expected = 0;
        for (size_t i = 0; i < count; i++)
            expected += (double)p[i] * d[i];
        for (size_t i = 0; i < count; i++) {
            const float capped =
                params->score_cap > 0
                    ? tanhf(params->scale * get_host_row(c->scratch[1], row)[i] / params->score_cap)
                    : 0;
            d[i] = p[i] * (d[i] - (float)expected) * params->scale * (1 - capped * capped);
        }
    }
    add_product((matmul_args){c, d_head.queries, d_scores, head.keys, count, params->head_dim});
    add_product((matmul_args){c, d_head.keys, transpose(c, d_scores), head.queries, count, params->head_dim});
    add_product((matmul_args){c, d_head.values, transpose(c, weights), d_out, count, params->head_dim});
}

void backward_attention(const backward_context *c, const attention_params *params, tensor_view qkv,
                        tensor_view pattern, tensor_view d_attended, tensor_view d_qkv) {
    for (size_t head = 0; head < params->head_count; head++)
        backward_head(c, params, get_head_views(params, qkv, head), get_head_views(params, d_qkv, head),
                      offset_columns(pattern, head * c->row_count),
                      offset_columns(d_attended, head * params->head_dim));
    // RoPE is a rotation, so its derivative is the opposite rotation.
    const size_t pair_count = params->inverse_frequencies ? params->rotary_dim / 2 : 0;
    for (size_t row = 0; row < c->row_count; row++)
        for (size_t i = 0; i < pair_count; i++) {
            const float angle = (float)row * params->inverse_frequencies[i];
            const float cosine = cosf(angle);
            const float sine = sinf(angle);
            for (size_t head = 0; head < params->head_count + params->kv_head_count; head++) {
                float *d = get_host_row(d_qkv, row) + head * params->head_dim + i;
                const float first = d[0];
                d[0] = first * cosine + d[pair_count] * sine;
                d[pair_count] = d[pair_count] * cosine - first * sine;
            }
        }
}
