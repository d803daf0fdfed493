// Rewrites a list of operations so that it needs fewer kernels and less memory traffic. Each rule matches two
// adjacent operations.
#pragma once

#include "matvec.cuh"

using operation_list = std::vector<operation>;

enum class rewrite { KEEP_BOTH, ERASE_FIRST, ERASE_SECOND };

template <typename First, typename Second> void rewrite_pairs(operation_list &list, auto &&rule) {
    for (auto position = list.begin(); list.end() - position >= 2;) {
        First *const first = std::get_if<First>(&position[0].arguments);
        Second *const second = std::get_if<Second>(&position[1].arguments);
        const rewrite result = first && second ? rule(*first, *second, position + 2) : rewrite::KEEP_BOTH;
        position = result == rewrite::KEEP_BOTH ? position + 1
                                                : list.erase(position + (result == rewrite::ERASE_SECOND));
    }
}

inline bool is_downloaded(const operation_list &list, tensor t) {
    return std::ranges::any_of(list, [&](const operation &op) {
        const copy_op *const copy = std::get_if<copy_op>(&op.arguments);
        return copy && copy->from == t.data;
    });
}

// Whether a later norm overwrites `normalized`, a norm's output, before anything from `next` on reads it.
inline bool is_overwritten_unread(operation_list::const_iterator next, operation_list::const_iterator end,
                                  tensor normalized) {
    for (; next != end; ++next) {
        const linear_op *const linear = std::get_if<linear_op>(&next->arguments);
        const add_norm_op *const norm = std::get_if<add_norm_op>(&next->arguments);
        if (std::holds_alternative<select_rows_op>(next->arguments) || (linear && linear->in == normalized) ||
            (norm && (norm->x == normalized || norm->update == normalized)))
            return false;
        if (norm && norm->norm.width && norm->out == normalized)
            return true;
    }
    return false;
}

// A gated FFN's two projections become one operation.
inline void fuse_gated_projections(operation_list &list) {
    rewrite_pairs<linear_op, linear_op>(list, [](linear_op &gate, const linear_op &up, auto) {
        if (gate.mode != OUTPUT_STORE || up.mode != OUTPUT_MULTIPLY || up.act != ACT_NONE ||
            gate.in != up.in || gate.out != up.out || gate.matrix.outlier_count || up.matrix.outlier_count)
            return rewrite::KEEP_BOTH;
        gate.up_matrix = up.matrix;
        return rewrite::ERASE_SECOND;
    });
}

// If each sequence has one row, no query needs another row's key, so attention can store its own.
inline void fuse_kv_stores(operation_list &list) {
    rewrite_pairs<store_kv_op, attend_op>(list, [&](const store_kv_op &store, attend_op &attend, auto) {
        if (store.batch != attend.batch || store.batch.has_multi_row_sequence || store.is_cross ||
            is_downloaded(list, store.qkv))
            return rewrite::KEEP_BOTH;
        attend.stores_kv = true;
        return rewrite::ERASE_FIRST;
    });
}

// PN_FOLDED: the add moves to the previous matvec's epilogue, and the norm to the next one's prologue.
inline void fold_norms(launcher &l, operation_list &list) {
    rewrite_pairs<linear_op, add_norm_op>(list, [&](linear_op &linear, add_norm_op &add, auto) {
        if (add.method != PN_FOLDED || add.update != linear.out || add.row_count != linear.row_count ||
            !is_matvec(l.gpu, linear))
            return rewrite::KEEP_BOTH;
        // Every block of the next matvec reads the sum while one writes `out`, so they must not alias.
        if (add.norm.width && (!add.sum.data || add.sum == add.out))
            add.sum = {l.reserve(l.folded_sum, MAX_MATVEC_ROWS * add.x.stride), add.x.stride};
        linear.residual = {add.alpha, add.x, add.sum};
        add.alpha = 1;
        add.x = add.sum;
        add.update = {};
        return add.norm.width ? rewrite::KEEP_BOTH : rewrite::ERASE_SECOND;
    });
    rewrite_pairs<add_norm_op, linear_op>(list, [&](const add_norm_op &norm, linear_op &linear, auto) {
        if (norm.method != PN_FOLDED || has_add_stage(norm) || !norm.norm.width || norm.out != linear.in ||
            norm.x == norm.out || norm.row_count != linear.row_count || linear.residual.sum.data ||
            is_downloaded(list, norm.moments))
            return rewrite::KEEP_BOTH;
        linear_op folded = linear;
        folded.input_norm = norm.norm;
        folded.in = norm.x;
        folded.normalized = norm.out;
        if (!is_matvec(l.gpu, folded))
            return rewrite::KEEP_BOTH;
        linear = folded;
        return rewrite::ERASE_FIRST;
    });
}

// The operation before a bf16 GEMM writes that GEMM's input in bf16, and in float32 only if that is read.
template <typename Producer> void fuse_bf16_conversions(const gpu_properties &gpu, operation_list &list) {
    rewrite_pairs<Producer, linear_op>(list, [&](Producer &producer, linear_op &linear, auto next) {
        if (linear.compute_type != PN_BF16 || producer.out != linear.in || is_matvec(gpu, linear))
            return rewrite::KEEP_BOTH;
        bool can_convert = true;
        bool needs_f32 = linear.matrix.outlier_count || is_downloaded(list, linear.in);
        if constexpr (std::is_same_v<Producer, add_norm_op>) {
            can_convert = producer.row_count == linear.row_count && producer.norm.width;
            needs_f32 = needs_f32 || !is_overwritten_unread(next, list.end(), producer.out);
        } else if constexpr (std::is_same_v<Producer, linear_op>) {
            can_convert = producer.row_count == linear.row_count && !is_matvec(gpu, producer);
        }
        if (can_convert) {
            producer.format = needs_f32 ? output_format::F32_AND_BF16 : output_format::BF16;
            linear.has_bf16_input = true;
        }
        return rewrite::KEEP_BOTH;
    });
}

inline operation_list fuse_operations(launcher &l, operation_list list) {
    fuse_gated_projections(list);
    fuse_kv_stores(list);
    fold_norms(l, list);
    fuse_bf16_conversions<add_norm_op>(l.gpu, list);
    fuse_bf16_conversions<attend_op>(l.gpu, list);
    fuse_bf16_conversions<linear_op>(l.gpu, list);
    return list;
}
