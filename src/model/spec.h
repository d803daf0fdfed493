// A model's hyperparameters. A config reader or a preset fills a spec, the user's changes alter it, and the
// model is built from it. The field names are the keys of presets, of changes and of `inspect`.
#pragma once

#include "base/json.h"
#include "base/memory.h"
#include "kernels/kernels.h"

typedef enum {
    WIRING_PRE,
    WIRING_POST,
    WIRING_PARALLEL,
    WIRING_SANDWICH,
    WIRING_AFTER,
    WIRING_DEEPNORM
} wiring;
typedef enum {
    POSITIONS_NONE,
    POSITIONS_LEARNED,
    POSITIONS_ROTARY,
    POSITIONS_ALIBI,
    POSITIONS_RELATIVE
} position_kind;
typedef enum { BIAS_OFF, BIAS_ON, BIAS_ATTENTION, BIAS_FFN, BIAS_BUT_QKV, BIAS_QKV } bias_placement;
typedef enum { WINDOW_ALL, WINDOW_EVEN, WINDOW_ODD, WINDOW_NONE } window_pattern;
typedef enum { HEAD_LINEAR, HEAD_MASKED_LM, HEAD_NONE, HEAD_CLASSIFIER } head_kind;
typedef enum { POOLER_NONE, POOLER_TANH, POOLER_RELU } pooler_kind;
typedef enum { NORM_LAYER, NORM_RMS, NORM_DYT, NORM_NONE } norm_choice;
typedef enum { QK_NORM_OFF, QK_NORM_HEAD, QK_NORM_PROJECTION } qk_norm_extent;
typedef enum { INIT_NORMAL, INIT_XIONG2020 } initialization;

// A size or a choice left at AUTO is derived by spec_finish, after the changes.
constexpr int AUTO = -1;

constexpr int MAX_LAYERS = 4096;
constexpr int MAX_LAYER_OVERRIDES = 256;
constexpr int MAX_IMAGE_SIZE = 4096;
constexpr int IMAGE_CHANNEL_COUNT = 3;

// KEY@FIRST-LAST=VALUE. A decoder's layers are numbered after its encoder's.
typedef struct {
    int field_index, first_layer, last_layer;
    float value;
    bool is_validated; // by spec_finish, which truncates such a range if the layer count decreases later
} layer_override;

typedef struct {
    int vocab, context, width, layers;
    int heads, head_dim, ffn;
    int wiring;
    int norm; // a norm_choice
    float eps;
    int beta;       // whether norms add their offset
    int final_norm; // whether a norm precedes the head
    int center;     // whether the weights that write to the residual stream have their mean removed
    int activation;
    int positions;      // a position_kind
    int scale_scores;   // by 1 / sqrt(head_dim)
    int scale_by_layer; // and by 1 / (layer + 1)
    int bias;           // which of a layer's matrices have one: a bias_placement
    int tied;           // whether the head is the token embedding
    int weights;        // the pn_type that matrices are stored in
    int activations;    // the pn_type that they are multiplied with
    // Random weights:
    int init; // an initialization
    int seed;
    float perturb; // adds this fraction of a second draw to the value and FFN weights

    // Not in GPT-2:
    int kind;                   // a pn_model_kind
    int encoder_layers;         // of an encoder-decoder, whose `layers` are its decoder's
    int kv_heads;               // each serves heads / kv_heads query heads
    int gated;                  // whether the FFN is down(act(gate(x)) * up(x))
    int shared_norm;            // whether the sublayers of a parallel layer read one norm
    int window;                 // the keys that a query attends to, including its own; 0 for all
    int window_layers;          // a window_pattern
    int score_dim;              // replaces head_dim in scale_scores
    float score_cap, logit_cap; // x becomes cap * tanh(x / cap); 0 for none
    int qk_norm;                // a qk_norm_extent: RMSNorm on the queries and keys
    // Embedding and head:
    int embedding_width; // of the embedding and the head; projected to and from `width` if it differs
    int scale_embedding; // by sqrt(width)
    int embedding_norm;
    int token_types;            // rows of a table whose first is added to every token
    int scale_output;           // by 1 / sqrt(width), before the head
    int head;                   // a head_kind
    int labels;                 // a classifier's outputs
    int pooler;                 // a pooler_kind: the activation of a linear layer before the classifier
    int image_size, patch_size; // pixels on each side; 0 for a text model
    // Learned positions:
    int position_offset; // rows of the table before position 0
    int skips_padding;   // whether the token numbered position_offset - 1 is padding, which has no position
    // Rotary positions:
    int rotary_dim;
    float rotary_base;
    float rotary_factor; // divides the frequencies: all, or with a rotary_context as Llama 3 does,
    int rotary_context;  // fully below rotary_low rotations per that context, not above rotary_high
    float rotary_low, rotary_high;
    float window_rotary_base,
        window_rotary_factor; // replace the above in window_layers, unless the base is 0
    // Relative positions:
    int buckets, bucket_distance;
    // The KV cache:
    int kv_cache; // 0 for auto; else 1 + the pn_type of the keys and values

    int override_count;
    layer_override overrides[MAX_LAYER_OVERRIDES]; // a later one takes precedence
} spec;

// GPT-2's layer, without sizes.
spec spec_get_defaults(void);

// Applies "key=value,key@0-2=value". With `is_trained`, keys that would need other weights are rejected.
pn_status spec_change(spec *s, const char *changes, bool is_trained, pn_error *error);

// Applies the keys of a preset.
pn_status spec_read(spec *s, const cJSON *object, const char *path, pn_error *error);

// Derives what is AUTO, except the two types, and validates the spec. Fails with `error_status`.
pn_status spec_finish(spec *s, const char *source, pn_status error_status, pn_error *error);

// `s` with the overrides of one layer applied.
spec spec_get_layer(const spec *s, int layer_index);

// Whether the head gives logits over the vocabulary.
static inline bool spec_has_vocabulary_head(const spec *s) {
    return s->head == HEAD_LINEAR || s->head == HEAD_MASKED_LM;
}

// The width of the queries or the keys that one QK-norm normalizes, of a projection with `head_count` heads.
static inline int spec_get_qk_norm_width(const spec *s, int head_count) {
    return s->qk_norm == QK_NORM_PROJECTION ? head_count * s->head_dim : s->head_dim;
}

// The type of the KV cache. With kv_cache=auto it is float32, except on a GPU with activations=bf16.
static inline pn_type spec_get_cache_type(const spec *s, bool is_cpu) {
    if (s->kv_cache)
        return (pn_type)(s->kv_cache - 1);
    return !is_cpu && s->activations == PN_BF16 ? PN_BF16 : PN_F32;
}

// An encoder-decoder's encoder, as a model of its own.
spec spec_get_encoder(const spec *s);

// Whether the two would load the same weights from one source.
bool spec_has_same_weights(const spec *a, const spec *b, bool is_trained);

// A JSON object, or nullptr if memory runs out.
char *spec_print(const spec *s, arena *memory);
