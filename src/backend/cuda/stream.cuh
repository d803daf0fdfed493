// A device_stream records the operations of a pass, and runs them at `synchronize`.
#pragma once

#include <optional>

#include "graph_runner.cuh"

inline tensor make_tensor(tensor_view view) { return {view.data, view.stride}; }

inline norm_spec make_norm_spec(const norm_params *norm) {
    return norm ? norm_spec{norm->kind, int(norm->width), 1 / float(norm->width),
                            norm->eps,  norm->gamma,      norm->beta}
                : norm_spec{};
}

struct device_stream {
  public:
    device_stream(gpu_properties gpu, const stream_shape &shape)
        : l(gpu), cache_type(shape.cache_type),
          layout{2 * shape.kv_head_count, shape.layer_count,
                 round_up(shape.head_dim, DIMS_PER_LANE) * get_type_size(cache_type)},
          context_length(shape.context_length) {
        if (shape.head_dim > MAX_HEAD_DIM)
            throw_error(PN_UNSUPPORTED, "head_dim=%zu is not supported; the maximum is %d", shape.head_dim,
                        MAX_HEAD_DIM);
        if (cache_type == PN_F16)
            throw_error(PN_UNSUPPORTED, "kv_cache=f16 is not supported; use kv_cache=bf16");
    }

    std::optional<backend_error> deferred_error; // of a function that returns no status

    tensor_view allocate_tensor(size_t row_count, size_t stride) {
        auto data = allocate_buffer<float>(row_count * stride);
        auto host = allocate_buffer<float, memory_kind::PINNED_HOST>(row_count * stride);
        l.queue.clear_memory(data.get(), row_count * stride * sizeof(float));
        memset(host.get(), 0, row_count * stride * sizeof(float));
        l.queue.synchronize();
        return {data.release(), host.release(), stride};
    }

    void reserve_kv_cache(kv_cache &cache, size_t token_count) {
        constexpr size_t MIN_CAPACITY = 1024;
        if (token_count <= cache.capacity)
            return;
        const size_t capacity =
            std::max(token_count, std::min(context_length, std::max(MIN_CAPACITY, 2 * cache.capacity)));
        kv_cache grown = {allocate_buffer<char>(layout.get_plane_count() * capacity * layout.token_bytes),
                          capacity};
        copy_kv_cache(grown, cache, cache.capacity);
        cache = std::move(grown);
    }

    void copy_kv_cache(kv_cache &to, const kv_cache &from, size_t token_count) {
        if (token_count)
            layout.copy_tokens(l.queue, to, from, token_count);
    }

    // Writes the batch's descriptors to pinned memory, and records their copy to the GPU.
    void begin_pass(const batch &b) {
        l.is_decoding = b.row_count <= MAX_MATVEC_ROWS;
        const bool has_selection = b.output_count != b.row_count;
        const size_t output_offset = b.row_count * LIST_BYTES_PER_ROW;
        const size_t byte_count =
            round_up(output_offset, 16) + (has_selection ? b.output_count * LIST_BYTES_PER_ROW : 0);
        l.reserve(host_batch, byte_count);
        l.reserve(device_batch, byte_count);
        all_rows = write_row_list(b, nullptr, b.row_count, 0);
        output_rows = has_selection
                          ? write_row_list(b, b.output_rows, b.output_count, round_up(output_offset, 16))
                          : all_rows;
        current_rows = all_rows;
        record(byte_count, copy_op{device_batch.memory.get(), host_batch.memory.get(), byte_count / 4});
    }

    void embed(const embed_params &p, tensor_view out) {
        record(all_rows.row_count,
               embed_op{all_rows, p.token_table ? *p.token_table : device_matrix{}, p.scale, p.position_table,
                        p.type_offset, int(p.width), make_tensor(out)});
    }

    void add_norm(const add_norm_args &a) {
        record(a.row_count, add_norm_op{make_norm_spec(a.norm), a.alpha, int(a.row_count), int(a.width),
                                        make_tensor(a.x), make_tensor(a.update), make_tensor(a.sum),
                                        make_tensor(a.out), make_tensor(a.moments), a.method});
    }

    void linear(const linear_args &a) {
        const auto record_linear = [&](const device_matrix &weights, activation act, output_mode mode) {
            record(a.row_count, linear_op{weights, int(a.row_count), make_tensor(a.in), make_tensor(a.out),
                                          a.compute_type, act, mode, a.soft_cap});
        };
        if (!a.gate)
            return record_linear(*a.weights, a.act, a.mode);
        record_linear(*a.gate, a.act, OUTPUT_STORE); // fuse_gated_projections joins the two where it can
        record_linear(*a.weights, ACT_NONE, OUTPUT_MULTIPLY);
    }

    void store_kv(const attention_params &p, tensor_view qkv) {
        if (p.query_norm)
            record(all_rows.row_count,
                   qk_norm_op{all_rows.row_count, make_tensor(qkv), make_norm_spec(p.query_norm),
                              make_norm_spec(p.key_norm), int(p.head_count * p.head_dim),
                              int(p.kv_head_count * p.head_dim)});
        record(all_rows.row_count, store_kv_op{make_attention_spec(p, all_rows, qkv)});
    }

    void select_output_rows(std::span<const tensor_view> tensors) {
        for (const tensor_view view : tensors)
            record(output_rows.row_count, select_rows_op{output_rows, make_tensor(view)});
        current_rows = output_rows;
    }

    void attend(const attention_params &p, tensor_view qkv, tensor_view out, tensor_view pattern) {
        record(current_rows.row_count,
               attend_op{make_attention_spec(p, current_rows, qkv), make_tensor(out), make_tensor(pattern)});
    }

    void compute_logprobs(tensor_view logits, size_t row_count, size_t vocab_size, const int32_t *targets,
                          float *logprobs) {
        record_logits({make_tensor(logits), int(row_count), int(vocab_size), 0, scores.size()}, logprobs);
        for (size_t i = 0; i < row_count; i++)
            scores.push_back({0, targets[i]});
    }

    void select_top_k(tensor_view logits, size_t row_count, size_t vocab_size, size_t k, token_logit *top) {
        const logits_op op = {make_tensor(logits), int(row_count), int(vocab_size), int(k), scores.size()};
        record_logits(op, top);
        scores.resize(scores.size() + row_count * get_scores_per_row(op));
    }

    void copy_tensor(float *to, const float *from, size_t count) { record(count, copy_op{to, from, count}); }

    void end_step(size_t index) { step_count = index + 1; }

    step_timing get_step_timing(size_t index) const { return runner.step_timings[index]; }

    void synchronize() {
        if (deferred_error)
            throw *deferred_error;
        token_logit *const pinned_scores = l.reserve(l.scores, scores.size());
        std::ranges::copy(scores, pinned_scores);
        runner.step_timings.assign(step_count, {});
        if (!pending.empty())
            runner.run_operations(l, pending, step_count);
        for (const auto &[op, results] : pending_results)
            for (int row = 0; row < op.row_count; row++) {
                const size_t count = get_scores_per_row(op);
                const std::span<const token_logit> parts(pinned_scores + op.first_score_index + row * count,
                                                         count);
                if (op.top_k)
                    merge_top_k(parts, op.top_k, static_cast<token_logit *>(results) + row * op.top_k);
                else
                    static_cast<float *>(results)[row] = parts[0].logit;
            }
    }

    void clear_operations() noexcept {
        deferred_error.reset();
        pending.clear();
        pending_results.clear();
        scores.clear();
        step_count = 0;
    }

  private:
    static constexpr size_t LIST_BYTES_PER_ROW = sizeof(row_descriptor) + sizeof(row_tile);

    launcher l;
    graph_runner runner;
    const pn_type cache_type;
    const kv_layout layout;
    const size_t context_length;
    scratch_buffer<char> transient_cache; // one layer's keys and values, for the sequences that have no cache
    scratch_buffer<char, memory_kind::PINNED_HOST> host_batch;
    scratch_buffer<char> device_batch;
    row_list all_rows = {}, output_rows = {}, current_rows = {};

    // Since the last synchronize:
    operation_list pending;
    std::vector<token_logit> scores;
    std::vector<std::pair<logits_op, void *>> pending_results;
    size_t step_count = 0;

    void record(size_t work_count, const auto &arguments) {
        if (work_count)
            pending.push_back({arguments, step_count});
    }

    void record_logits(const logits_op &op, void *results) {
        pending_results.push_back({op, results});
        record(op.row_count, op);
    }

    kv_view make_kv_view(const kv_cache *cache, uint32_t length) const {
        return cache ? kv_view{cache->memory.get(), int(cache->capacity), int(length),
                               int(layout.planes_per_layer)}
                     : kv_view{};
    }

    // Describes `count` rows, those in `indices` if it is given, at `offset` in the batch buffers.
    row_list write_row_list(const batch &b, const uint32_t *indices, size_t count, size_t offset) {
        auto *const rows = reinterpret_cast<row_descriptor *>(host_batch.memory.get() + offset);
        auto *const tiles = reinterpret_cast<row_tile *>(rows + count);
        auto *const device_rows =
            reinterpret_cast<const row_descriptor *>(device_batch.memory.get() + offset);
        row_list list = {device_rows, reinterpret_cast<const row_tile *>(device_rows + count), int(count), 0,
                         false};
        for (int i = 0; i < list.row_count; i++) {
            const int index = indices ? int(indices[i]) : i;
            const batch_row &row = b.rows[index];
            const batch_sequence &sequence = b.sequences[row.sequence_index];
            rows[i] = {row.token,
                       int(row.position),
                       int(row.token_type),
                       index,
                       make_kv_view(sequence.cache, sequence.length),
                       make_kv_view(sequence.cross_cache, sequence.source_length)};
            if (!sequence.cache) {
                char *const memory =
                    l.reserve(transient_cache, layout.planes_per_layer * b.row_count * layout.token_bytes);
                rows[i].cache = {memory + (index - row.position) * layout.token_bytes, int(b.row_count),
                                 int(sequence.length), 0};
            }
            const bool is_same_sequence =
                i > 0 && b.rows[rows[i - 1].batch_index].sequence_index == row.sequence_index;
            list.has_multi_row_sequence |= is_same_sequence;
            if (!is_same_sequence || tiles[list.tile_count - 1].row_count == MAX_TILE_ROWS)
                tiles[list.tile_count++] = {i, 0};
            tiles[list.tile_count - 1].row_count++;
        }
        return list;
    }

    attention_spec make_attention_spec(const attention_params &p, row_list rows, tensor_view qkv) const {
        return {.batch = rows,
                .qkv = make_tensor(qkv),
                .layer_index = int(p.layer_index),
                .head_count = int(p.head_count),
                .kv_head_count = int(p.kv_head_count),
                .head_dim = int(p.head_dim),
                .is_causal = p.is_causal,
                .is_cross = p.is_cross,
                .window = int(p.window),
                .scale = p.scale,
                .score_cap = p.score_cap,
                .inverse_frequencies = p.inverse_frequencies,
                .rotary_dim = p.inverse_frequencies ? int(p.rotary_dim) : 0,
                .alibi_slopes = p.alibi_slopes,
                .relative_bias = p.relative_bias,
                .max_distance = int(p.max_distance),
                .cache_type = cache_type};
    }
};
