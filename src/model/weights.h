// A model's weights in host memory, as loaded. They do not depend on the wiring, so models can share them.
#pragma once

#include "base/thread_pool.h"
#include "model/source.h"

// A matrix that the model does not have has no outputs.
typedef struct {
    packed_matrix qkv, attention_out, ffn_gate, ffn_up, ffn_down;
    pn_norm_info attention_norm, ffn_norm;
    pn_norm_info attention_update_norm, ffn_update_norm; // for the sandwich wiring
    pn_norm_info query_norm, key_norm;                   // their width is 0 if they have no gamma
    packed_matrix cross_query, cross_kv, cross_out;
    pn_norm_info cross_norm, cross_update_norm;
} layer_weights;

typedef struct model_weights {
    packed_matrix embedding; // one output per token; has the head's panels if they are tied
    const float *positions;  // [context][width], or nullptr
    layer_weights *layers;
    int layer_count;
    pn_norm_info final_norm;
    packed_matrix head;
    // Not in GPT-2:
    packed_matrix project_in, project_out; // after the embedding, and before the head
    pn_norm_info embedding_norm, head_norm;
    const float *type_offset; // [width]: token type 1's embedding minus type 0's
    const float *inverse_frequencies, *window_inverse_frequencies; // RoPE: [rotary_dim / 2]
    const float *alibi_slopes;                                     // [heads]
    const float *relative_bias;    // [heads][2 * bucket_distance + 1], by key minus query position
    struct model_weights *encoder; // of an encoder-decoder, whose decoder this is
} model_weights;

// A layer's index in the whole model, where a decoder's layers follow its encoder's. -1 stays -1.
static inline int weights_get_layer_index(const model_weights *weights, int layer_index) {
    return layer_index >= 0 && weights->encoder ? weights->encoder->layer_count + layer_index : layer_index;
}

// In load.c. Sets source->warning.
[[nodiscard]] pn_status weights_load(model_source *source, const kernels *kernels, thread_pool *pool,
                                     arena *memory, model_weights *weights, pn_error *error);

// The bytes of the matrices that every pass reads, and one allocation for them all.
uint64_t weights_count_bytes(const model_weights *weights);
bool weights_allocate(model_weights *weights, arena *memory);

// Packs every block of `matrix` as `read_block` supplies it, on all threads.
typedef void block_reader(const void *argument, size_t panel_index, size_t block_index, matrix_block *out);
void pack_matrix(const kernels *kernels, thread_pool *pool, const packed_matrix *matrix,
                 block_reader *read_block, const void *argument);
