#include "model/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static constexpr size_t CHUNK_BYTES = 32768;
static constexpr size_t SHAPE_TEXT_SIZE = 160;

static void draw_values(const kernels *k, const tensor *t, size_t first_index, size_t count, float *out) {
    const size_t column_count = t->identity_column_count;
    if (column_count) {
        for (size_t i = first_index; i < first_index + count; i++)
            *out++ = i / column_count == i % column_count ? 1.0F : 0.0F;
        return;
    }
    if (t->deviation != 0)
        k->draw_normals(t->key, first_index, t->deviation, false, out, count);
    else
        for (size_t i = 0; i < count; i++)
            out[i] = t->mean;
    if (t->perturbation != 0)
        k->draw_normals(~t->key, first_index, t->perturbation, true, out, count);
}

static void read_stored(const kernels *k, const stored_tensor *stored, size_t first_index, size_t count,
                        float *out) {
    pn_type type = PN_F32;
    tensor_get_type(stored, &type);
    if (type == PN_F32) {
        tensor_read_bytes(stored, first_index * sizeof *out, count * sizeof *out, out);
        return;
    }
    uint16_t chunk[CHUNK_BYTES / sizeof(uint16_t)];
    for (size_t i = 0; i < count; i += COUNT(chunk)) {
        const size_t length = min_size(count - i, COUNT(chunk));
        tensor_read_bytes(stored, (first_index + i) * sizeof *chunk, length * sizeof *chunk, chunk);
        k->convert_to_f32(type, chunk, out + i, length);
    }
}

static const float *load_matrix_values(const kernels *k, const stored_tensor *stored, arena *memory) {
    const size_t count = stored->shape[0] * stored->shape[1];
    float *values = arena_alloc(memory, count, sizeof *values);
    if (values)
        read_stored(k, stored, 0, count, values);
    return values;
}

void tensor_load_update(const kernels *k, tensor *t, arena *memory) {
    if (!t->update.a)
        return;
    t->update.a_values = load_matrix_values(k, t->update.a, memory);
    t->update.b_values = load_matrix_values(k, t->update.b, memory);
}

// `out` holds whole rows of the stored matrix.
static void merge_update(const tensor *t, size_t first_index, size_t count, float *out) {
    const float *a = t->update.a_values;
    const float *b = t->update.b_values;
    const size_t rank = t->update.a->shape[0];
    const size_t input_count = t->update.a->shape[1];
    const size_t column_count = t->stored->shape[1];
    for (size_t row = first_index / column_count; row < (first_index + count) / column_count;
         row++, out += column_count)
        for (size_t r = 0; r < rank; r++) {
            const float factor =
                t->update.scale * (t->is_transposed ? a[r * input_count + row] : b[row * rank + r]);
            for (size_t i = 0; i < column_count; i++)
                out[i] += factor * (t->is_transposed ? b[i * rank + r] : a[r * input_count + i]);
        }
}

pn_type tensor_get_read_type(const tensor *t) {
    pn_type type = PN_F32;
    if (t->stored && !t->update.a)
        tensor_get_type(t->stored, &type);
    return type;
}

void tensor_read_as(const kernels *k, const tensor *t, pn_type type, size_t first_index, size_t count,
                    void *out) {
    if (!t->stored) {
        draw_values(k, t, first_index, count, out);
        return;
    }
    const size_t period = t->interleave_length, type_size = get_weight_bits(type) / 8;
    for (size_t i = first_index, length; i < first_index + count; i += length) {
        const size_t stored_index = period ? i + (i / period * 2 + t->interleave_index) * period : i;
        void *destination = (char *)out + (i - first_index) * type_size;
        length = min_size(first_index + count - i, period ? period - i % period : count);
        if (type == PN_F32)
            read_stored(k, t->stored, stored_index, length, destination);
        else
            tensor_read_bytes(t->stored, stored_index * type_size, length * type_size, destination);
        if (t->update.a)
            merge_update(t, stored_index, length, destination);
    }
}

void tensor_read(const kernels *k, const tensor *t, size_t first_index, size_t count, float *out) {
    tensor_read_as(k, t, PN_F32, first_index, count, out);
}

bool tensors_are_equal(const stored_tensor *a, const stored_tensor *b) {
    bool is_equal = a->dtype == b->dtype && a->byte_count == b->byte_count;
    char chunks[2][CHUNK_BYTES];
    for (uint64_t offset = 0; a != b && is_equal && offset < a->byte_count; offset += CHUNK_BYTES) {
        const size_t length = min_size(a->byte_count - offset, CHUNK_BYTES);
        tensor_read_bytes(a, offset, length, chunks[0]);
        tensor_read_bytes(b, offset, length, chunks[1]);
        is_equal = memcmp(chunks[0], chunks[1], length) == 0;
    }
    return is_equal;
}

static const char *format_shape(const uint64_t *shape, size_t rank, char text[SHAPE_TEXT_SIZE]) {
    for (size_t i = 0, length = 0; i < rank && length < SHAPE_TEXT_SIZE; i++)
        length +=
            (size_t)snprintf(text + length, SHAPE_TEXT_SIZE - length, "%s%" PRIu64, i ? ", " : "", shape[i]);
    return text;
}

pn_status tensor_validate(const stored_tensor *stored, const tensor_shape shape, const char *config_name,
                          pn_error *error) {
    pn_type type = PN_F32;
    if (!tensor_get_type(stored, &type))
        return FAIL(error, PN_UNSUPPORTED, "%s: %s has dtype %s; save the model as F32, F16 or BF16",
                    stored->file->path, stored->name, stored->dtype);
    size_t rank = 1;
    while (rank < MAX_RANK && shape[rank])
        rank++;
    char texts[2][SHAPE_TEXT_SIZE] = {};
    if (stored->rank != rank || memcmp(stored->shape, shape, rank * sizeof *shape) != 0)
        return FAIL(error, PN_BAD_FILE, "%s: %s has shape [%s], but %s specifies [%s]", stored->file->path,
                    stored->name, format_shape(stored->shape, stored->rank, texts[0]), config_name,
                    format_shape(shape, rank, texts[1]));
    return PN_OK;
}
