// The CPU's table of functions, its resources, and the operations that are loops over rows.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/stream.h"
#include "base/numbers.h"

// A device is its kernel table, and a device matrix is the host's packed matrix.
static pn_status open_device(const kernels *host_kernels, device **opened, const char **description,
                             pn_error *) {
    *opened = (device *)host_kernels;
    *description = "cpu";
    return PN_OK;
}

static void close_device(device *) {}

static bool is_batch_invariant(const device *cpu) {
    return strcmp(((const kernels *)cpu)->name, "blas") != 0;
}

static pn_status upload_matrix(device *, const packed_matrix *host, const device_matrix **uploaded,
                               pn_error *) {
    *uploaded = (const device_matrix *)host;
    return PN_OK;
}

static pn_status upload_vector(device *, const float *host, size_t, const float **uploaded, pn_error *) {
    *uploaded = host;
    return PN_OK;
}

static pn_status open_stream(device *cpu, thread_pool *pool, const stream_shape *shape,
                             device_stream **stream, pn_error *error) {
    *stream = malloc(sizeof **stream);
    if (!*stream)
        return OUT_OF_MEMORY(error);
    **stream = (device_stream){.kernels = (const kernels *)cpu, .pool = pool, .shape = *shape};
    return PN_OK;
}

static void close_stream(device_stream *stream) {
    if (!stream)
        return;
    arena_free(&stream->transient_cache.memory);
    arena_free(&stream->row_memory);
    arena_free(&stream->score_memory);
    free(stream);
}

// A tensor has an arena of its own, which is stored in the cache line before its first row.
enum { TENSOR_HEADER_FLOATS = 16 };

static pn_status allocate_tensor(device_stream *, size_t row_count, size_t stride, tensor_view *tensor,
                                 pn_error *error) {
    arena memory = {};
    float *header = arena_alloc(&memory, TENSOR_HEADER_FLOATS + row_count * stride, sizeof(float));
    if (!header)
        return OUT_OF_MEMORY(error);
    memcpy(header, &memory, sizeof memory);
    *tensor = (tensor_view){header + TENSOR_HEADER_FLOATS, header + TENSOR_HEADER_FLOATS, stride};
    return PN_OK;
}

static void free_tensor(device_stream *, tensor_view tensor) {
    arena memory = {};
    if (tensor.data)
        memcpy(&memory, tensor.data - TENSOR_HEADER_FLOATS, sizeof memory);
    arena_free(&memory);
}

static pn_status reserve_kv_cache(device_stream *stream, kv_cache **cache, size_t token_count,
                                  pn_error *error) {
    if (!*cache)
        *cache = calloc(1, sizeof **cache);
    if (!*cache || !kv_cache_reserve(*cache, &stream->shape, token_count))
        return FAIL(error, PN_NO_MEMORY, "out of memory for a KV cache of %zu tokens", token_count);
    return PN_OK;
}

static void copy_kv_cache(device_stream *, kv_cache *to, const kv_cache *from, size_t token_count) {
    kv_cache_copy(to, from, token_count);
}

static bool can_resume_kv_cache(const device_stream *stream, const kv_cache *cache, size_t length) {
    return kv_cache_can_resume(cache, stream->shape.window, length);
}

static void free_kv_cache(device_stream *, kv_cache *cache) {
    if (cache)
        arena_free(&cache->memory);
    free(cache);
}

// With few threads, attention is still split for up to this many queries.
enum { MIN_SCORE_ROWS = 4 * TILE_ROWS };

static bool reserve_scratch(device_stream *stream, size_t row_count, size_t key_count) {
    const stream_shape *shape = &stream->shape;
    if (row_count > stream->row_capacity) {
        arena *memory = &stream->row_memory;
        arena_free(memory);
        row_count = max_size(row_count, MAX_BATCH_ROWS);
        stream->quantized =
            arena_alloc(memory, row_count, get_row_stride(shape->max_linear_inputs) * sizeof(float));
        for (size_t i = 0; i < COUNT(stream->rope_tables); i++)
            stream->rope_tables[i].values = arena_alloc(memory, row_count, shape->rotary_dim * sizeof(float));
        stream->row_capacity = memory->has_failed ? 0 : row_count;
    }
    const size_t stride = get_row_stride(key_count + BLOCK);
    if (stride > stream->score_stride) {
        arena *memory = &stream->score_memory;
        arena_free(memory);
        const size_t query_count = thread_pool_get_size(stream->pool) * TILE_ROWS;
        stream->score_row_count = max_size(query_count, MIN_SCORE_ROWS);
        stream->queries = arena_alloc(memory, query_count, get_row_stride(shape->head_dim) * sizeof(float));
        stream->scores = arena_alloc(memory, stream->score_row_count, stride * sizeof(float));
        stream->score_stride = memory->has_failed ? 0 : stride;
    }
    return stream->row_capacity && stream->score_stride;
}

static pn_status begin_pass(device_stream *stream, const batch *batch, pn_error *error) {
    stream->batch = batch;
    stream->has_selected_rows = false;
    for (size_t i = 0; i < COUNT(stream->rope_tables); i++)
        stream->rope_tables[i].inverse_frequencies = nullptr;
    const size_t max_transient_count =
        max_size(batch->row_count, MAX_BATCH_ROWS) + MAX_BATCH_SEQUENCES * (size_t)PANEL;
    stream_shape transient_shape = stream->shape;
    transient_shape.layer_count = 1;
    transient_shape.window_layer_count = 0;
    size_t transient_count = 0;
    size_t key_count = 0;
    for (size_t i = 0; i < batch->sequence_count; i++) {
        const batch_sequence *sequence = &batch->sequences[i];
        if (sequence->cache) {
            stream->caches[i] = *sequence->cache;
        } else {
            if (!kv_cache_reserve(&stream->transient_cache, &transient_shape, max_transient_count))
                return OUT_OF_MEMORY(error);
            stream->caches[i] = kv_cache_slice(&stream->transient_cache, transient_count, sequence->length);
            transient_count += stream->caches[i].capacity;
        }
        key_count = max_size(key_count, max_size(kv_cache_get_max_length(&stream->caches[i]),
                                                 round_up(sequence->source_length, PANEL)));
    }
    if (!reserve_scratch(stream, batch->row_count, key_count))
        return OUT_OF_MEMORY(error);
    for (const batch_row *row = batch->rows; batch->sequence_count && row < batch->rows + batch->row_count;
         row++)
        if (batch->sequences[row->sequence_index].cache)
            kv_cache_record_store(batch->sequences[row->sequence_index].cache, row->position);
    return PN_OK;
}

typedef struct {
    const device_stream *stream;
    const embed_params *params;
    tensor_view out;
} embed_task_args;

static void embed_row(void *argument, size_t row_index, size_t) {
    const embed_task_args *args = argument;
    const embed_params *params = args->params;
    const kernels *kernels = args->stream->kernels;
    const batch_row *row = get_batch_row(args->stream, row_index);
    const size_t width = params->width;
    float *x = get_row(args->out, row_index);
    if (params->token_table)
        kernels->unpack_output((const packed_matrix *)params->token_table, (size_t)row->token, x);
    if (params->scale != 1)
        kernels->rescale(x, x, width, 0, params->scale, 0);
    for (size_t i = 0; params->position_table && i < width; i++)
        x[i] += params->position_table[row->position * width + i];
    for (size_t i = 0; row->token_type && params->type_offset && i < width; i++)
        x[i] += params->type_offset[i];
}

static void embed(device_stream *stream, const embed_params *params, tensor_view out) {
    thread_pool_parallel_for(stream->pool, stream->batch->row_count, embed_row,
                             &(embed_task_args){stream, params, out});
}

static void select_output_rows(device_stream *stream, const tensor_view *tensors, size_t tensor_count) {
    flush_pending_store(stream);
    const uint32_t *output_rows = stream->batch->output_rows;
    for (size_t row_index = 0; row_index < stream->batch->output_count; row_index++)
        for (size_t i = 0; output_rows[row_index] != row_index && i < tensor_count; i++)
            memcpy(get_row(tensors[i], row_index), get_row(tensors[i], output_rows[row_index]),
                   tensors[i].stride * sizeof(float));
    stream->has_selected_rows = true;
}

typedef struct {
    const kernels *kernels;
    tensor_view logits;
    size_t vocab_size;
    const int32_t *targets;
    float *logprobs;
} logprob_task_args;

static void compute_logprob(void *argument, size_t row_index, size_t) {
    const logprob_task_args *args = argument;
    const float *logits = get_row(args->logits, row_index);
    const exp_sum total = args->kernels->sum_exponentials(logits, args->vocab_size);
    const double logit = logits[args->targets[row_index]];
    args->logprobs[row_index] =
        isfinite(total.sum) ? (float)(logit - total.max - portable_log(total.sum)) : NAN;
}

static void compute_logprobs(device_stream *stream, tensor_view logits, size_t row_count, size_t vocab_size,
                             const int32_t *targets,
                             float *logprobs) { // NOLINT(readability-non-const-parameter): the tasks write it
    thread_pool_parallel_for(stream->pool, row_count, compute_logprob,
                             &(logprob_task_args){stream->kernels, logits, vocab_size, targets, logprobs});
}

const backend cpu_backend = {
    .interface_version = BACKEND_INTERFACE_VERSION,
    .name = "cpu",
    .uses_host_memory = true,
    .max_batch_rows = MAX_BATCH_ROWS,
    .open_device = open_device,
    .close_device = close_device,
    .is_batch_invariant = is_batch_invariant,
    .upload_matrix = upload_matrix,
    .upload_vector = upload_vector,
    .open_stream = open_stream,
    .close_stream = close_stream,
    .allocate_tensor = allocate_tensor,
    .free_tensor = free_tensor,
    .reserve_kv_cache = reserve_kv_cache,
    .copy_kv_cache = copy_kv_cache,
    .can_resume_kv_cache = can_resume_kv_cache,
    .free_kv_cache = free_kv_cache,
    .begin_pass = begin_pass,
    .embed = embed,
    .add_norm = cpu_add_norm,
    .linear = cpu_linear,
    .store_kv = cpu_store_kv,
    .select_output_rows = select_output_rows,
    .attend = cpu_attend,
    .compute_logprobs = compute_logprobs,
};
