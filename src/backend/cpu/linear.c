// Matrix multiplication, split among the threads by outputs and rows, never by inputs.
#include <string.h>

#include "backend/cpu/stream.h"

enum { QUANTIZE_TASK_LENGTH = 8192, TASKS_PER_THREAD = 4, MIN_BLOCK_ROWS = 4 * TILE_ROWS };

// Claiming a task stalls a core's reads, so a batch of few rows takes this many bytes of weights at a time.
enum { TASK_BYTES = 64 << 10 };

// A task is a group of panels for a block of rows, or else half of one panel.
typedef struct {
    const device_stream *stream;
    const linear_args *linear;
    gemm_args gemms[2]; // the gate, if any, then the weights
    size_t gemm_count, quantize_task_count;
    size_t panel_count, slice_count, groups_per_slice, steps_per_slice, row_block_count;
} linear_task_args;

static void quantize_rows(void *argument, size_t task_index, size_t) {
    const linear_task_args *args = argument;
    const gemm_args *gemm = &args->gemms[0];
    const size_t row_count = args->linear->row_count;
    const size_t end_row = row_count * (task_index + 1) / args->quantize_task_count;
    for (size_t row = row_count * task_index / args->quantize_task_count; row < end_row; row++)
        args->stream->kernels->quantize_row(gemm->weights, gemm->compute_type, get_row(args->linear->in, row),
                                            (char *)args->stream->quantized + row * gemm->in_stride);
}

static void multiply_panel(const linear_task_args *args, size_t index, panel_part part, size_t first_row,
                           size_t end_row) {
    const uint32_t *panels = args->linear->panels;
    for (size_t i = 0; i < args->gemm_count; i++)
        args->stream->kernels->gemm_panel(&args->gemms[i], panels ? panels[index] : index, part, first_row,
                                          end_row);
}

static void multiply_half_panel(void *argument, size_t task_index, size_t) {
    const linear_task_args *args = argument;
    multiply_panel(args, task_index / 2, task_index % 2 ? SECOND_HALF : FIRST_HALF, 0,
                   args->linear->row_count);
}

// Each thread starts with one slice of the panels, which is divided into groups of whole steps. A step of few
// rows takes several panels, evenly spaced in the slice, so that a core reads several sequential streams.
static void multiply_panel_group(void *argument, size_t task_index, size_t) {
    const linear_task_args *args = argument;
    const size_t block = task_index % args->row_block_count;
    const size_t first_row = args->linear->row_count * block / args->row_block_count;
    const size_t end_row = args->linear->row_count * (block + 1) / args->row_block_count;
    const size_t group = task_index / args->row_block_count % args->groups_per_slice;
    const size_t slice = task_index / args->row_block_count / args->groups_per_slice;
    const size_t slice_begin = args->panel_count * slice / args->slice_count;
    const size_t slice_end = args->panel_count * (slice + 1) / args->slice_count;
    const size_t step_count = min_size(slice_end - slice_begin, args->steps_per_slice);
    const size_t end_step = step_count * (group + 1) / args->groups_per_slice;
    for (size_t step = step_count * group / args->groups_per_slice; step < end_step; step++) {
        const size_t index = slice_begin + step;
        multiply_panel(args, index, get_panel_part(divide_up(slice_end - index, step_count)), first_row,
                       end_row);
    }
}

static void apply_soft_cap(void *argument, size_t row_index, size_t) {
    const linear_task_args *args = argument;
    args->stream->kernels->soft_cap(get_row(args->linear->out, row_index),
                                    args->gemms[0].weights->output_count, 1, args->linear->soft_cap);
}

// Quantizes the input for the first of `args->gemms`, and runs them all in one parallel loop.
static void run_gemms(linear_task_args *args) {
    thread_pool *pool = args->stream->pool;
    const packed_matrix *weights = args->gemms[0].weights;
    const size_t row_count = args->linear->row_count;
    if (args->linear->compute_type != PN_F32) {
        args->quantize_task_count =
            min_size(row_count, divide_up(row_count * weights->input_count, QUANTIZE_TASK_LENGTH));
        thread_pool_parallel_for(pool, args->quantize_task_count, quantize_rows, args);
    }
    const size_t thread_count = thread_pool_get_size(pool);
    const size_t threads_per_panel = divide_up(thread_count, args->panel_count);
    if (threads_per_panel > 1 && row_count <= MAX_HALF_PANEL_ROWS) {
        thread_pool_parallel_for(pool, 2 * args->panel_count, multiply_half_panel, args);
        return;
    }
    const size_t min_task_count = TASKS_PER_THREAD * thread_count;
    const size_t read_bytes = args->panel_count * get_panel_bytes(weights) * divide_up(row_count, TILE_ROWS);
    args->slice_count = min_size(thread_count, args->panel_count);
    const size_t panels_per_step = args->linear->panels
                                       ? 1
                                       : args->stream->kernels->get_max_tile_panels(
                                             weights->type, args->linear->compute_type, row_count);
    args->steps_per_slice = divide_up(args->panel_count, args->slice_count * panels_per_step);
    args->gemms[0].panel_distance = args->gemms[1].panel_distance = args->steps_per_slice;
    args->groups_per_slice = min_size(
        args->steps_per_slice, max_size(TASKS_PER_THREAD, read_bytes / TASK_BYTES / args->slice_count));
    // Each block of rows reads the weights again, so blocks are small only where threads would be idle.
    args->row_block_count =
        max_size(min_size(divide_up(min_task_count, args->panel_count), divide_up(row_count, MIN_BLOCK_ROWS)),
                 min_size(threads_per_panel, divide_up(row_count, MAX_HALF_PANEL_ROWS)));
    thread_pool_parallel_for(pool, args->slice_count * args->groups_per_slice * args->row_block_count,
                             multiply_panel_group, args);
}

static gemm_args create_gemm(const device_stream *stream, const linear_args *linear,
                             const packed_matrix *weights, activation act, output_mode mode) {
    gemm_args gemm = {weights,
                      linear->compute_type,
                      linear->in.data,
                      linear->in.stride * sizeof(float),
                      linear->out.data,
                      linear->out.stride,
                      act,
                      mode};
    if (linear->compute_type != PN_F32) {
        gemm.in = stream->quantized;
        gemm.in_stride = get_quantized_stride(weights, linear->compute_type);
    }
    return gemm;
}

static bool can_share_quantized_input(const packed_matrix *a, const packed_matrix *b) {
    return a->type == b->type && a->outlier_count == b->outlier_count &&
           memcmp(a->outlier_channels, b->outlier_channels, a->outlier_count * sizeof *a->outlier_channels) ==
               0;
}

void cpu_linear(device_stream *stream, const linear_args *linear) {
    const packed_matrix *weights = (const packed_matrix *)linear->weights;
    const packed_matrix *gate = (const packed_matrix *)linear->gate;
    linear_task_args args = {
        .stream = stream,
        .linear = linear,
        .gemms = {create_gemm(stream, linear, gate ? gate : weights, linear->act, linear->mode),
                  create_gemm(stream, linear, weights, ACT_NONE, OUTPUT_MULTIPLY)},
        .gemm_count = gate && can_share_quantized_input(gate, weights) ? 2 : 1,
        .panel_count = linear->panels ? linear->panel_count : get_panel_count(weights)};
    if (linear->row_count == 0 || args.panel_count == 0)
        return;
    run_gemms(&args);
    if (gate && args.gemm_count == 1) {
        args.gemms[0] = args.gemms[1];
        run_gemms(&args);
    }
    if (linear->soft_cap > 0)
        thread_pool_parallel_for(stream->pool, linear->row_count, apply_soft_cap, &args);
}
