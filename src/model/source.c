#include "model/source.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void format_module_name(const family *names, tensor_role role, int layer_index, char name[NAME_SIZE]) {
    const char *pattern = names->names[role] ? names->names[role] : "";
    const char *placeholder = strchr(pattern, '#');
    if (placeholder)
        snprintf(name, NAME_SIZE, "%.*s%d%s", (int)(placeholder - pattern), pattern, layer_index,
                 placeholder + 1);
    else
        snprintf(name, NAME_SIZE, "%s", pattern);
}

void source_get_module_name(const model_source *source, tensor_role role, int layer_index,
                            char name[NAME_SIZE]) {
    format_module_name(source->family, role, layer_index, name);
}

// ViT's CLS token and position table are parameters with a batch dimension, not modules.
static bool is_bare_parameter(const family *names, tensor_role role) {
    return names->names[CLS_TOKEN] && (role == CLS_TOKEN || role == POSITION_EMBEDDING);
}

static const char *get_weight_suffix(const family *names, tensor_role role) {
    return is_bare_parameter(names, role) ? "" : ".weight";
}

// Marks the tensor as used.
static const stored_tensor *find_stored(const checkpoint *files, const family *names, tensor_role role,
                                        int layer_index, bool is_bias) {
    char name[NAME_SIZE];
    format_module_name(names, role, layer_index, name);
    const char *const prefixes[] = {names->prefix, ""};
    const char *const suffixes[] = {is_bias ? ".bias" : get_weight_suffix(names, role),
                                    is_bias ? ".beta" : ".gamma"};
    for (size_t i = 0; *name && i < 4; i++) {
        char full_name[2 * NAME_SIZE];
        snprintf(full_name, sizeof full_name, "%s%s%s", prefixes[i % 2], name, suffixes[i / 2]);
        stored_tensor *found = checkpoint_find(files, full_name);
        if (found) {
            found->is_used = true;
            return found;
        }
    }
    return nullptr;
}

bool source_has_tensor(const model_source *source, tensor_role role, int layer_index, bool is_bias) {
    return source->is_trained && find_stored(&source->files, source->family, role, layer_index, is_bias);
}

static const stored_tensor *coalesce(const stored_tensor *first, const stored_tensor *second) {
    return first ? first : second;
}

// As transformers' tie_weights: each tied module uses its own tensor if it is stored, and else the first
// stored one of the group.
static pn_status resolve_tied_embeddings(model_source *source, pn_error *error) {
    static const family head_alias = {.prefix = "", .names = {[HEAD] = "lm_head"}}; // GPT-NeoX's newer name
    const checkpoint *files = &source->files;
    const family *names = source->family;
    const stored_tensor *encoder =
        find_stored(files, names->encoder ? names->encoder : names, STACK_EMBEDDING, -1, false);
    const stored_tensor *decoder = find_stored(files, names, STACK_EMBEDDING, -1, false);
    const stored_tensor *head = coalesce(find_stored(files, names, HEAD, -1, false),
                                         find_stored(files, &head_alias, HEAD, -1, false));
    const stored_tensor *shared =
        coalesce(find_stored(files, names, TOKEN_EMBEDDING, -1, false), coalesce(encoder, decoder));
    if (source->stored.tied) {
        shared = coalesce(shared, head);
        head = coalesce(head, shared);
    }
    source->embedding = coalesce(decoder, shared);
    source->head = head;
    if (!shared)
        return PN_OK;
    source->stored.tied = source->stored.tied && tensors_are_equal(source->embedding, head);
    encoder = coalesce(encoder, shared);
    if (!tensors_are_equal(encoder, source->embedding))
        return FAIL(error, PN_UNSUPPORTED,
                    "%s: %s and %s differ; separate encoder and decoder embeddings are not supported",
                    files->path, encoder->name, source->embedding->name);
    return PN_OK;
}

// The type of the checkpoint's matrices. It is float32 if they differ, or if an adapter is merged into them.
static pn_type get_stored_type(const model_source *source) {
    unsigned type_mask = source->adapter.files.count ? 1U << PN_F32 : 0;
    for (size_t i = 0; i < source->files.count; i++) {
        pn_type type = PN_F32;
        if (source->files.tensors[i].rank == 2 && tensor_get_type(&source->files.tensors[i], &type))
            type_mask |= 1U << type;
    }
    return type_mask == 1U << PN_F16 ? PN_F16 : type_mask == 1U << PN_BF16 ? PN_BF16 : PN_F32;
}

static pn_status resolve_types(model_source *source, spec *s, pn_error *error) {
    source->stored.weights = (int)get_stored_type(source);
    if (s->weights == AUTO) // centered weights are not representable in 16 bits
        s->weights = s->center ? PN_F32 : source->stored.weights;
    const bool has_quantized_weights = is_quantized((pn_type)s->weights);
    if (s->activations == AUTO)
        s->activations = has_quantized_weights ? PN_Q8 : PN_F32;
    if (s->activations == PN_F32 || (s->activations == PN_Q8 && has_quantized_weights) ||
        (s->activations == PN_BF16 && s->weights == PN_BF16))
        return PN_OK;
    return FAIL(error, PN_INVALID,
                "activations may be f32, or bf16 with weights=bf16, or q8 with weights=q8 or weights=q4");
}

#define MISSING_WEIGHTS " needs weights that are missing from the checkpoint"

static pn_status check_weights_exist(const spec *stored, const spec *s, pn_error *error) {
    if (s->layers > stored->layers)
        return FAIL(error, PN_INVALID, "layers=%d" MISSING_WEIGHTS ": it has %d layers", s->layers,
                    stored->layers);
    if (s->encoder_layers > stored->encoder_layers)
        return FAIL(error, PN_INVALID, "encoder_layers=%d" MISSING_WEIGHTS ": it has %d", s->encoder_layers,
                    stored->encoder_layers);
    if (s->context > stored->context && s->positions == POSITIONS_LEARNED)
        return FAIL(error, PN_INVALID, "context=%d" MISSING_WEIGHTS ": it has %d positions", s->context,
                    stored->context);
    if (s->final_norm > stored->final_norm)
        return FAIL(error, PN_INVALID, "final_norm=on" MISSING_WEIGHTS);
    for (int i = -1; !stored->beta && i < s->encoder_layers + s->layers; i++) // -1: outside the layers
        if (spec_get_layer(s, i).beta)
            return FAIL(error, PN_INVALID, "beta=on" MISSING_WEIGHTS);
    return PN_OK;
}

static pn_status open_checkpoint(model_source *source, pn_error *error) {
    TRY(adapter_open(source->name, &source->adapter, error));
    TRY(config_read(source, error));
    TRY(checkpoint_open(source->name, &source->files, error));
    TRY(resolve_tied_embeddings(source, error));
    if (source->stored.head == HEAD_CLASSIFIER && !source_has_tensor(source, CLASSIFIER, -1, false)) {
        source->stored.head = HEAD_MASKED_LM;
        source->stored.labels = source->stored.pooler = 0;
    }
    if (source->stored.head == HEAD_MASKED_LM && !source_has_tensor(source, PROJECT_OUT, -1, false))
        source->stored.head = HEAD_NONE;
    if (source->stored.kind == PN_ENCODER)
        source->pooling = pooling_config_read(source->name);
    return PN_OK;
}

static pn_status open_source(const char *name, const char *changes, bool is_trained, model_source *source,
                             pn_error *error) {
    *source = (model_source){
        .name = name,
        .is_trained = is_trained,
        .stored = spec_get_defaults(),
        .generation = {.sampling = {.temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .repeat_penalty = 1}}};
    if (is_trained)
        TRY(open_checkpoint(source, error));
    else
        TRY(preset_read(source, error));
    spec *s = &source->spec;
    *s = source->stored;
    TRY(spec_change(s, changes, is_trained, error));
    TRY(spec_finish(s, name, PN_INVALID, error));
    if (!is_trained) {
        if (s->labels != source->stored.labels)
            source->labels = nullptr;
        source->stored = *s;
        source->stored.final_norm = source->stored.beta = true;
    }
    if (is_trained && s->center && source->stored.norm == NORM_RMS)
        return FAIL(error, PN_INVALID,
                    "center=on is for models trained with LayerNorm, which ignores the mean; %s has RMSNorm",
                    name);
    TRY(check_weights_exist(&source->stored, s, error));
    return resolve_types(source, s, error);
}

pn_status source_open(const char *name, const char *changes, model_source *source, pn_error *error) {
    return open_source(name, changes, is_directory(name), source, error);
}

pn_status source_open_random(const char *name, const char *changes, model_source *source, pn_error *error) {
    return open_source(name, changes, false, source, error);
}

void source_close(model_source *source) {
    checkpoint_close(&source->files);
    checkpoint_close(&source->adapter.files);
    arena_free(&source->memory);
}

static pn_status validate_shape(const model_source *source, tensor_role role, const tensor *t,
                                size_t output_count, size_t input_count, pn_error *error) {
    const uint64_t patch_size = (uint64_t)source->spec.patch_size;
    const tensor_shape batched = {1, input_count ? output_count : 1,
                                  input_count ? input_count : output_count};
    const tensor_shape convolution = {output_count, IMAGE_CHANNEL_COUNT, patch_size, patch_size};
    const tensor_shape matrix = {t->is_transposed ? input_count : output_count,
                                 t->is_transposed ? output_count : input_count};
    const bool is_convolution = role == PATCH_EMBEDDING && input_count;
    return tensor_validate(t->stored,
                           is_bare_parameter(source->family, role) ? batched
                           : is_convolution                        ? convolution
                                                                   : matrix,
                           "config.json", error);
}

pn_status source_find_tensor(const model_source *source, tensor_role role, int layer_index, bool is_bias,
                             size_t output_count, size_t input_count, tensor *found, pn_error *error) {
    if (!source->is_trained) {
        *found = preset_get_tensor(&source->spec, role, layer_index, is_bias, output_count, input_count);
        return PN_OK;
    }
    *found = (tensor){.is_transposed = input_count && layer_index >= 0 && source->family->is_transposed};
    if (source->family->is_interleaved && role >= QUERY && role <= VALUE) {
        found->interleave_length = (size_t)source->spec.head_dim * max_size(input_count, 1);
        found->interleave_index = role - QUERY;
        role = QKV;
        output_count *= 3;
    }
    const bool is_embedding_or_head = !is_bias && (role == TOKEN_EMBEDDING || role == HEAD);
    if (is_embedding_or_head)
        found->stored = role == HEAD ? source->head : source->embedding;
    else
        found->stored = find_stored(&source->files, source->family, role, layer_index, is_bias);
    char name[NAME_SIZE];
    source_get_module_name(source, role == HEAD && source->stored.tied ? TOKEN_EMBEDDING : role, layer_index,
                           name);
    if (!found->stored)
        return FAIL(error, PN_BAD_FILE,
                    "%s: the tensor %s%s is missing; check that config.json matches the weights",
                    source->files.path, name, is_bias ? ".bias" : get_weight_suffix(source->family, role));
    TRY(validate_shape(source, role, found, output_count, input_count, error));
    if (!input_count || is_embedding_or_head)
        return PN_OK;
    return adapter_find_update(&source->adapter, source->family->prefix, name, found, error);
}

// Whether the tensor belongs to a layer that `layers=` or `encoder_layers=` removed.
static bool is_in_removed_layer(const model_source *source, const char *name) {
    const long layer_index = strtol(name + strcspn(name, "0123456789"), nullptr, 10);
    if (source->family->encoder && strncmp(name, "encoder.", strlen("encoder.")) == 0)
        return layer_index >= source->spec.encoder_layers && layer_index < source->stored.encoder_layers;
    return layer_index >= source->spec.layers && layer_index < source->stored.layers;
}

// Buffers, and the poolers and heads of other tasks, which do not affect the outputs that we compute.
static bool is_irrelevant(const model_source *source, const char *name) {
    static const char *const patterns[] = {"*.attn.bias",
                                           "*.attention.bias",
                                           "*.masked_bias",
                                           "*position_ids",
                                           "*token_type_ids",
                                           "*.inv_freq",
                                           "*.EncDecAttention.relative_attention_bias.weight",
                                           "*pooler.*",
                                           "cls.*",
                                           "classifier.*",
                                           "pre_classifier.*",
                                           "classification_head.*",
                                           "score.*",
                                           "qa_outputs.*",
                                           "multiple_choice_head.*"};
    for (size_t i = 0; i < COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return source->stored.kind == PN_ENCODER && strcmp(name, "lm_head.bias") == 0; // tied to its decoder's
}

pn_status source_check_unused_tensors(model_source *source, pn_error *error) {
    const checkpoint *adapter = &source->adapter.files;
    for (size_t i = 0; i < adapter->count; i++) {
        const char *name = adapter->tensors[i].name;
        const size_t prefix_length = min_size(strlen(name), strlen("base_model.model."));
        if (!adapter->tensors[i].is_used && !is_in_removed_layer(source, name + prefix_length) &&
            !strstr(name, "pooler."))
            return FAIL(error, PN_UNSUPPORTED,
                        "%s: %s is not supported, since it is not a LoRA factor of a linear layer; merge the "
                        "adapter with PEFT's merge_and_unload",
                        adapter->path, name);
    }
    constexpr size_t max_name_count = 4;
    char names[sizeof source->warning - 100] = "";
    size_t unused_count = 0;
    for (size_t i = 0; i < source->files.count; i++) {
        const stored_tensor *t = &source->files.tensors[i];
        if (t->is_used || is_irrelevant(source, t->name) || is_in_removed_layer(source, t->name))
            continue;
        if (unused_count++ < max_name_count)
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s%.100s", *names ? ", " : "",
                     t->name);
    }
    if (unused_count) {
        pn_error warning; // error_set replaces control characters
        error_set(
            &warning, PN_OK, "config.json does not declare %zu stored tensor%s, which loading ignores: %s%s",
            unused_count, unused_count == 1 ? "" : "s", names, unused_count > max_name_count ? ", ..." : "");
        snprintf(source->warning, sizeof source->warning, "%.511s", warning.message);
    }
    return PN_OK;
}
