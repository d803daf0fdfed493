#include "generation/draft_model.h"

#include <string.h>

#include "model/outliers.h"

typedef struct {
    const kernels *kernels;
    const packed_matrix *matrix;
} unpack_args;

static void read_block(const void *argument, size_t panel_index, size_t block_index, matrix_block *out) {
    const unpack_args *args = argument;
    args->kernels->unpack_block(args->matrix, panel_index, block_index, out);
}

// Lists the matrices that a decoding step reads from sublayer `first_index` on, in execution order.
static size_t list_linear_layers(network *net, size_t first_index, linear_layer **layers) {
    size_t count = 0;
    layers[count++] = &net->project_in;
    for (sublayer *sub = net->sublayers + first_index; sub < net->sublayers + net->sublayer_count; sub++) {
        if (sub->kind == SUBLAYER_FFN)
            layers[count++] = &sub->gate;
        layers[count++] = &sub->in;
        layers[count++] = &sub->out;
    }
    layers[count++] = &net->project_out;
    layers[count++] = &net->head;
    return count;
}

static draft_model *build_draft_model(const loaded_model *model, thread_pool *pool, arena *memory) {
    const size_t sublayer_count = model->network.sublayer_count;
    draft_model *draft = arena_alloc(memory, 1, sizeof *draft);
    sublayer *sublayers = arena_alloc(memory, sublayer_count, sizeof *sublayers);
    linear_layer **layers = (linear_layer **)arena_alloc(memory, 3 * (sublayer_count + 1), sizeof *layers);
    packed_matrix *matrices = arena_alloc(memory, 3 * (sublayer_count + 1), sizeof *matrices);
    if (memory->has_failed)
        return nullptr;
    network *net = &draft->network;
    *net = model->network;
    net->sublayers = memcpy(sublayers, net->sublayers, sublayer_count * sizeof *sublayers);
    net->compute_type = PN_Q8;
    net->is_draft = true;
    // A q8 model lends its first layer, whose errors pass through all the others, and so saves that memory.
    const size_t count = list_linear_layers(net, model->spec.weights == PN_Q8 ? 2 : 0, layers);
    size_t byte_count = 0;
    for (size_t i = 0; i < count; i++) {
        matrices[i] = layers[i]->host ? *layers[i]->host : (packed_matrix){};
        matrices[i].type = get_draft_type(model);
        if (layers[i] == &net->head)
            select_head_outliers(&model->shared->weights, &matrices[i]);
        byte_count += get_matrix_bytes(&matrices[i]);
    }
    uint8_t *panels =
        2 * byte_count <= memory_get_available_bytes() ? arena_alloc(memory, byte_count, 1) : nullptr;
    if (!panels)
        return nullptr;
    for (size_t i = 0; i < count; panels += get_matrix_bytes(&matrices[i++])) {
        if (!layers[i]->host)
            continue;
        matrices[i].panels = panels;
        pack_matrix(model->kernels, pool, &matrices[i], read_block,
                    &(unpack_args){model->kernels, layers[i]->host});
        layers[i]->host = &matrices[i];
        if (model->backend->upload_matrix(model->device, &matrices[i], &layers[i]->device, nullptr) != PN_OK)
            return nullptr;
    }
    draft->screen.head = net->head.host;
    const bool can_screen =
        net->head.host->type == PN_Q8 && model->spec.activations == PN_F32 && net->logit_cap == 0;
    if (can_screen &&
        !screen_compute_bounds(&draft->screen, model->network.head.host, model->kernels, pool, memory))
        return nullptr;
    return draft;
}

const draft_model *draft_slot_get_model(draft_slot *slot, const loaded_model *model, thread_pool *pool) {
    pthread_mutex_lock(&slot->lock);
    if (!slot->built)
        slot->built = build_draft_model(model, pool, &slot->memory);
    if (!slot->built)
        arena_free(&slot->memory);
    const draft_model *draft = slot->built;
    pthread_mutex_unlock(&slot->lock);
    return draft;
}
