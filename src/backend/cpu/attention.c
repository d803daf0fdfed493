// Attention: softmax(scale q K) V. Both multiplications run on the GEMM microkernel, and each query has its
// own softmax, so its result does not depend on how the work is split.
//
// A tile is up to TILE_ROWS queries of one sequence that share a KV head. Usually a task is a tile. A few
// long tiles are split instead: their scores by position, their softmax by query, their values by dimension.
#include <math.h>
#include <string.h>

#include "backend/cpu/stream.h"

// Splitting takes three more fork-joins. They cost about as much as reading this many bytes on one core.
enum { SPLIT_BASE_BYTES = 32 << 10, SPLIT_BYTES_PER_THREAD = 2 << 10 };
enum { SCORE_TASK_BYTES = 128 << 10 };

// The rows of one sequence. For each KV head, their queries form `tile_count` equal tiles.
typedef struct {
    size_t first_row, row_count, tile_count;
} row_range;

typedef struct {
    const device_stream *stream;
    const attention_params *params;
    tensor_view qkv, out, pattern;
    size_t row_count, gqa_group_size;
    size_t tile_count, tiles_per_head, max_query_count;
    const store_args *store;                  // if given, each tile first stores its own keys and values
    size_t key_chunk_count, query_part_count; // of a split tile
    row_range ranges[MAX_BATCH_SEQUENCES];
} attention_task_args;

typedef struct {
    const row_range *rows;
    size_t kv_head_index;
    size_t first_query, query_count; // of the KV head's queries, which are [row_count][gqa_group_size]
    kv_head cache;
    position_range keys; // that any of the queries attends to, from the start of a panel
    float *scores;       // [query_count][score_stride], from keys.begin on
} query_tile;

typedef struct {
    size_t row_index, head_index;
} query;

static query get_query(const attention_task_args *args, const query_tile *tile, size_t query_index) {
    const size_t index = tile->first_query + query_index;
    return (query){index / args->gqa_group_size,
                   tile->kv_head_index * args->gqa_group_size + index % args->gqa_group_size};
}

static position_range get_row_keys(const attention_task_args *args, size_t row_index) {
    return get_key_range(args->params, args->stream->batch, get_batch_row(args->stream, row_index));
}

// Leaves `scores` unset.
static query_tile get_tile(const attention_task_args *args, size_t tile_index) {
    const device_stream *stream = args->stream;
    const size_t group_size = args->gqa_group_size;
    const size_t kv_head_index = tile_index / args->tiles_per_head;
    const row_range *rows = args->ranges;
    for (tile_index %= args->tiles_per_head; tile_index >= rows->tile_count; rows++)
        tile_index -= rows->tile_count;
    // Later causal tiles take longer. Alternating between the two ends gives each thread equal work.
    tile_index = tile_index % 2 ? tile_index / 2 : rows->tile_count - 1 - tile_index / 2;
    const size_t base = rows->first_row * group_size;
    const size_t first = base + rows->row_count * group_size * tile_index / rows->tile_count;
    const size_t end = base + rows->row_count * group_size * (tile_index + 1) / rows->tile_count;
    const kv_cache *cache = get_kv_cache(stream, args->params, get_batch_row(stream, rows->first_row));
    return (query_tile){rows,
                        kv_head_index,
                        first,
                        end - first,
                        kv_cache_get_head(cache, args->params->layer_index, kv_head_index),
                        {get_row_keys(args, first / group_size).begin / PANEL * PANEL,
                         get_row_keys(args, (end - 1) / group_size).end}};
}

static void compute_scores(const attention_task_args *args, const query_tile *tile, position_range keys,
                           size_t thread_index) {
    const device_stream *stream = args->stream;
    const size_t head_dim = args->params->head_dim;
    const size_t stride = get_row_stride(head_dim);
    float *queries = stream->queries + thread_index * TILE_ROWS * stride;
    for (size_t i = 0; i < tile->query_count; i++) {
        const query q = get_query(args, tile, i);
        memcpy(queries + i * stride, get_row(args->qkv, q.row_index) + q.head_index * head_dim,
               head_dim * sizeof(float));
    }
    stream->kernels->compute_scores(&(attention_tile){.cache = &tile->cache,
                                                      .row_count = tile->query_count,
                                                      .begin = keys.begin,
                                                      .end = keys.end,
                                                      .in = queries,
                                                      .out = tile->scores + keys.begin - tile->keys.begin,
                                                      .in_stride = stride,
                                                      .out_stride = stream->score_stride});
}

// scores[i] = scale * scores[i] + the ALiBi or relative bias. The query is at index `position` of `scores`.
static void add_position_bias(const attention_task_args *args, size_t head_index, size_t position,
                              float *scores, size_t key_count, float scale) {
    const attention_params *params = args->params;
    if (params->alibi_slopes) {
        const float slope = params->alibi_slopes[head_index];
#pragma omp simd
        for (int key = 0; key < (int)key_count; key++)
            scores[key] = scale * scores[key] - slope * fabsf((float)(key - (int)position));
        return;
    }
    const kernels *kernels = args->stream->kernels;
    const size_t distance = params->max_distance;
    const float *bias = params->relative_bias + head_index * (2 * distance + 1);
    const size_t begin = position - min_size(position, distance);
    const size_t end = min_size(key_count, position + distance);
    kernels->rescale(scores, scores, begin, 0, scale, bias[0]);
#pragma omp simd
    for (size_t key = begin; key < end; key++)
        scores[key] = scale * scores[key] + bias[key + distance - position];
    kernels->rescale(scores + end, scores + end, key_count - end, 0, scale, bias[2 * distance]);
}

// Converts a query's scores to its weights, which are zero for the tile's keys that are masked for it.
static void compute_attention_weights(const attention_task_args *args, const query_tile *tile,
                                      size_t query_index) {
    const attention_params *params = args->params;
    const kernels *kernels = args->stream->kernels;
    const query q = get_query(args, tile, query_index);
    const position_range keys = get_row_keys(args, q.row_index);
    const size_t key_count = keys.end - keys.begin;
    float *row = tile->scores + query_index * args->stream->score_stride;
    float *scores = row + keys.begin - tile->keys.begin;
    float scale = params->scale;
    if (params->score_cap > 0) {
        kernels->soft_cap(scores, key_count, scale, params->score_cap);
        scale = 1;
    }
    if (params->alibi_slopes || params->relative_bias) {
        const size_t position = get_batch_row(args->stream, q.row_index)->position;
        add_position_bias(args, q.head_index, position - keys.begin, scores, key_count, scale);
        scale = 1;
    }
    // The kernel is fastest on whole blocks, and scores of minus infinity add nothing to its sums.
#pragma omp simd
    for (size_t i = 0; i < BLOCK; i++)
        scores[key_count + i] = -INFINITY;
    kernels->softmax(scores, round_up(key_count, BLOCK), scale);
    memset(row, 0, (keys.begin - tile->keys.begin) * sizeof *row);
    memset(scores + key_count, 0, (round_up(tile->keys.end, 2) - keys.end) * sizeof *scores);
    if (args->pattern.data) {
        const size_t stride = args->pattern.stride / params->head_count;
        float *pattern =
            memset(get_row(args->pattern, q.row_index) + q.head_index * stride, 0, stride * sizeof(float));
        memcpy(pattern + keys.begin, scores, key_count * sizeof *scores);
    }
}

// Up to `max_dim_count` dimensions from `dim` on, for the tile's queries from `first_query` to `end_query`.
static void sum_values(const attention_task_args *args, const query_tile *tile, size_t first_query,
                       size_t end_query, size_t dim, size_t max_dim_count) {
    const size_t head_dim = args->params->head_dim;
    const size_t stride = args->stream->score_stride;
    const size_t dim_count = min_size(max_dim_count, head_dim - dim);
    alignas(64) float sums[TILE_ROWS][MAX_VALUE_DIMS];
    args->stream->kernels->sum_values(&(attention_tile){.cache = &tile->cache,
                                                        .row_count = end_query - first_query,
                                                        .begin = tile->keys.begin,
                                                        .end = tile->keys.end,
                                                        .dim = dim,
                                                        .in = tile->scores + first_query * stride,
                                                        .out = sums[0],
                                                        .in_stride = stride,
                                                        .out_stride = MAX_VALUE_DIMS,
                                                        .dim_count = dim_count});
    for (size_t i = first_query; i < end_query; i++) {
        const query q = get_query(args, tile, i);
        memcpy(get_row(args->out, q.row_index) + q.head_index * head_dim + dim, sums[i - first_query],
               dim_count * sizeof(float));
    }
}

static void run_tile_task(void *argument, size_t tile_index, size_t thread_index) {
    const attention_task_args *args = argument;
    query_tile tile = get_tile(args, tile_index);
    tile.scores = args->stream->scores + thread_index * TILE_ROWS * args->stream->score_stride;
    if (args->store)
        store_kv_rows(args->store, tile.kv_head_index, tile.rows->first_row, tile.rows->row_count);
    compute_scores(args, &tile, tile.keys, thread_index);
    for (size_t i = 0; i < tile.query_count; i++)
        compute_attention_weights(args, &tile, i);
    for (size_t dim = 0; dim < args->params->head_dim; dim += MAX_VALUE_DIMS)
        sum_values(args, &tile, 0, tile.query_count, dim, MAX_VALUE_DIMS);
}

// Split tiles outlast a task, so each query has its own row of scores.
static query_tile get_split_tile(const attention_task_args *args, size_t tile_index) {
    query_tile tile = get_tile(args, tile_index);
    const size_t score_row = tile.kv_head_index * args->row_count * args->gqa_group_size + tile.first_query;
    tile.scores = args->stream->scores + score_row * args->stream->score_stride;
    return tile;
}

static void run_score_task(void *argument, size_t task_index, size_t thread_index) {
    const attention_task_args *args = argument;
    const size_t chunk_count = args->key_chunk_count;
    const size_t chunk_index = task_index % chunk_count;
    const query_tile tile = get_split_tile(args, task_index / chunk_count);
    const size_t panel_count = divide_up(tile.keys.end - tile.keys.begin, PANEL);
    const position_range keys = {tile.keys.begin + panel_count * chunk_index / chunk_count * PANEL,
                                 tile.keys.begin + panel_count * (chunk_index + 1) / chunk_count * PANEL};
    compute_scores(args, &tile, keys, thread_index);
}

static void run_softmax_task(void *argument, size_t task_index, size_t) {
    const attention_task_args *args = argument;
    const query_tile tile = get_split_tile(args, task_index / args->max_query_count);
    if (task_index % args->max_query_count < tile.query_count)
        compute_attention_weights(args, &tile, task_index % args->max_query_count);
}

static void run_value_task(void *argument, size_t task_index, size_t) {
    const attention_task_args *args = argument;
    const size_t part_count = args->query_part_count;
    const size_t panel_count = divide_up(args->params->head_dim, PANEL);
    const query_tile tile = get_split_tile(args, task_index / part_count / panel_count);
    const size_t first_query = tile.query_count * (task_index % part_count) / part_count;
    const size_t end_query = tile.query_count * (task_index % part_count + 1) / part_count;
    if (first_query < end_query)
        sum_values(args, &tile, first_query, end_query, task_index / part_count % panel_count * PANEL, PANEL);
}

static void run_split_tiles(attention_task_args *args, size_t max_tile_bytes) {
    const size_t tile_count = args->tile_count;
    thread_pool *pool = args->stream->pool;
    const size_t thread_count = thread_pool_get_size(pool);
    const size_t panel_count = tile_count * divide_up(args->params->head_dim, PANEL);
    args->key_chunk_count =
        max_size(divide_up(thread_count, tile_count), divide_up(max_tile_bytes / 2, SCORE_TASK_BYTES));
    args->query_part_count = min_size(args->max_query_count, divide_up(thread_count, panel_count));
    thread_pool_parallel_for(pool, tile_count * args->key_chunk_count, run_score_task, args);
    thread_pool_parallel_for(pool, tile_count * args->max_query_count, run_softmax_task, args);
    thread_pool_parallel_for(pool, panel_count * args->query_part_count, run_value_task, args);
}

void cpu_attend(device_stream *stream, const attention_params *params, tensor_view qkv, tensor_view out,
                tensor_view pattern) {
    const size_t row_count =
        stream->has_selected_rows ? stream->batch->output_count : stream->batch->row_count;
    attention_task_args args = {
        stream, params, qkv, out, pattern, row_count, params->head_count / params->kv_head_count};
    const size_t position_bytes = get_position_bytes(stream->shape.cache_type, params->head_dim);
    size_t sequence_count = 0;
    size_t total_bytes = 0;
    size_t max_tile_bytes = 0;
    for (size_t first = 0, end = 1; end <= row_count; end++)
        if (end == row_count ||
            get_batch_row(stream, end)->sequence_index != get_batch_row(stream, first)->sequence_index) {
            const size_t query_count = (end - first) * args.gqa_group_size;
            const size_t tile_count = divide_up(query_count, TILE_ROWS);
            const position_range keys = get_row_keys(&args, end - 1);
            args.ranges[sequence_count++] = (row_range){first, end - first, tile_count};
            args.tiles_per_head += tile_count;
            args.max_query_count = max_size(args.max_query_count, divide_up(query_count, tile_count));
            total_bytes += params->kv_head_count * tile_count * (keys.end - keys.begin) * position_bytes;
            max_tile_bytes = max_size(max_tile_bytes, (keys.end - keys.begin) * position_bytes);
            first = end;
        }
    const size_t thread_count = thread_pool_get_size(stream->pool);
    const size_t tile_count = args.tile_count = params->kv_head_count * args.tiles_per_head;
    // With whole tiles, the busiest thread reads this much.
    const size_t critical_bytes =
        max_size(max_tile_bytes, divide_up(tile_count, thread_count) * total_bytes / max_size(tile_count, 1));
    const size_t split_cost_bytes = SPLIT_BASE_BYTES + thread_count * SPLIT_BYTES_PER_THREAD;
    const bool is_split = critical_bytes > total_bytes / thread_count + split_cost_bytes &&
                          row_count * params->head_count <= stream->score_row_count;
    if (stream->pending_store.params && !is_split && args.tiles_per_head == sequence_count)
        args.store = &stream->pending_store;
    else
        flush_pending_store(stream);
    if (is_split)
        run_split_tiles(&args, max_tile_bytes);
    else
        thread_pool_parallel_for(stream->pool, tile_count, run_tile_task, &args);
    stream->pending_store.params = nullptr;
}
