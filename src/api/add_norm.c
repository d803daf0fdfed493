// The fused add + norm kernel as a public call, without a model.
#include <stdlib.h>

#include "backend/cpu/norm.h"

// Tensors of more than this many bytes in total do not stay in the CPU cache, so they use streaming stores.
enum { STREAMING_BYTES = 24 << 20 };

pn_status pn_add_norm(const pn_add_norm_options *options, pn_error *error) {
    if (!options || !options->x || !options->out || options->sum == options->out || options->width == 0)
        return FAIL(error, PN_INVALID, "pn_add_norm needs x, a width, and an out that is not sum");
    if (options->type > PN_BF16 || options->kind > PN_RMS_NORM || options->method > PN_NAIVE)
        return FAIL(error, PN_INVALID,
                    "pn_add_norm: unknown kind or method, or a type other than f32, f16 and bf16");
    if (!(options->eps >= 0) || options->threads < 0 || options->threads > MAX_THREAD_COUNT)
        return FAIL(error, PN_INVALID, "pn_add_norm: eps must not be negative, and threads must be 0 to %d",
                    MAX_THREAD_COUNT);
    const kernels *kernels = nullptr;
    TRY(kernels_select(nullptr, &kernels, error));
    norm_kernel_args args = {.options = *options, .stride = options->width};
    if (options->alpha == 0)
        args.options.alpha = 1;
    const size_t tensor_count = 2U + !!options->update + !!options->sum;
    const bool is_in_place =
        options->out == options->x || options->out == options->update ||
        (options->sum && (options->sum == options->x || options->sum == options->update));
    args.is_streaming =
        !is_in_place &&
        tensor_count * options->rows * options->width * (options->type == PN_F32 ? 4 : 2) > STREAMING_BYTES;
    args.moments = options->method == PN_NAIVE ? calloc(options->rows + 1, 2 * sizeof(float)) : nullptr;
    if (options->method == PN_NAIVE && !args.moments)
        return OUT_OF_MEMORY(error);
    norm_rows(kernels, nullptr, &args, NORM_ALL);
    free(args.moments);
    return PN_OK;
}
