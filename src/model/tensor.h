// A tensor's values as float32: read from a checkpoint, with any LoRA update merged, or drawn at random.
#pragma once

#include "formats/safetensors.h"
#include "kernels/kernels.h"

// Adds scale * B A to a matrix [out][in].
typedef struct {
    const stored_tensor *a, *b; // [rank][in] and [out][rank]; nullptr without an update
    float scale;
    const float *a_values, *b_values; // set by tensor_load_update
} lora_update;

typedef struct {
    const stored_tensor *stored;
    bool is_transposed; // a matrix is [in][out] rather than [out][in]
    // If not 0, three tensors alternate in `stored`, this many values at a time.
    size_t interleave_length, interleave_index;
    lora_update update;
    // Without `stored`: mean + deviation * N(0, 1) + perturbation * another draw, or an identity matrix.
    uint64_t key;
    float mean, deviation, perturbation;
    size_t identity_column_count;
} tensor;

// Must precede tensor_read if the tensor has an update. The caller checks memory->has_failed.
void tensor_load_update(const kernels *k, tensor *t, arena *memory);

// Reads `count` values from `first_index` on, in storage order. With an update they must be whole rows.
void tensor_read(const kernels *k, const tensor *t, size_t first_index, size_t count, float *out);

// The type in which reading the tensor takes no conversion.
pn_type tensor_get_read_type(const tensor *t);

// tensor_read, with `out` in `type`, which is PN_F32 or the result of tensor_get_read_type.
void tensor_read_as(const kernels *k, const tensor *t, pn_type type, size_t first_index, size_t count,
                    void *out);

// Whether the two have the same dtype and bytes.
bool tensors_are_equal(const stored_tensor *a, const stored_tensor *b);

typedef uint64_t tensor_shape[MAX_RANK]; // 0 past the last dimension

// Fails unless `stored` has a float dtype and this shape, which `config_name` specifies.
[[nodiscard]] pn_status tensor_validate(const stored_tensor *stored, const tensor_shape shape,
                                        const char *config_name, pn_error *error);
