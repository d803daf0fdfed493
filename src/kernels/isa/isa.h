// The kernels of the instruction set being compiled. kernels.h states their contracts.
#pragma once

#include "kernels/isa/vector.h"

#define CONCATENATE(name, isa) name##_##isa
#define APPEND_ISA(name, isa) CONCATENATE(name, isa)
#define KERNEL(name) APPEND_ISA(name, ISA)

// clang-format off
#define FOR_EACH_KERNEL(X) \
    X(gemm_panel) X(get_max_tile_panels) X(gemm_microkernel) X(quantize_row) \
    X(pack_block) X(unpack_block) X(unpack_output) X(compare_blocks) X(convert_to_f32) \
    X(gather_block) X(draw_normals) X(add_norm) X(rescale) \
    X(store_key_value) X(compute_scores) X(sum_values) \
    X(softmax) X(soft_cap) X(sum_exponentials) X(find_above) \
    X(benchmark_read) X(benchmark_fma) X(benchmark_stream)
// clang-format on

#define DECLARE(name) typeof(*((kernels *)0)->name) KERNEL(name);
FOR_EACH_KERNEL(DECLARE)

#define PANEL_VECTORS (PANEL / LANES)

// The inputs that an integer accumulator sums before it is widened.
INLINE size_t get_sum_length(pn_type type) { return HAS_16_BIT_SUMS && type != PN_Q4 ? HALF_BLOCK : BLOCK; }

// The most rows of a tile that spans the panel. Weights that are not float32 pass through registers.
INLINE size_t get_whole_tile_rows(pn_type type) {
    return type != PN_F32 && LANES == 8 ? 2 : ACCUMULATOR_COUNT / PANEL_VECTORS;
}

// The most panels of a tile. With more rows, arithmetic limits a tile before memory does, and four panels
// gain too little for the size of their code.
INLINE size_t get_tile_panel_limit(pn_type type, size_t row_count) {
    if (LANES != 8 || row_count > (type == PN_F32 ? 6 : has_nibbles(type) ? 3 : 4))
        return 1;
    return row_count > (has_nibbles(type) ? 1 : 2) ? 2 : 4;
}

// gemm_microkernel for weights stored as `type`, with arithmetic in `compute_type`.
void KERNEL(run_microkernel)(const microkernel_args *args, size_t row_count, pn_type type,
                             pn_type compute_type);

// Prefetches a cache line. The address need not be valid.
INLINE void prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); // NOLINT(performance-no-int-to-ptr)
}
