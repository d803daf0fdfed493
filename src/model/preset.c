// Presets: specs that run with random weights. Each value is a function of the seed and of its index, so
// every wiring, depth and thread count has the same weights.
#include <string.h>

#include "base/numbers.h"
#include "model/source.h"

static const struct {
    const char *name, *json;
} presets[] = {
#include "presets.inc"
};

static const family random_encoder = {
    .names = {[EMBEDDING_NORM] = "encoder.ln_e",
              [ATTENTION_NORM] = "encoder.h.#.ln_1",
              [FFN_NORM] = "encoder.h.#.ln_2",
              [FINAL_NORM] = "encoder.ln_f"},
};

static const family random_family = {
    .model_type = "random",
    .names = {[ATTENTION_NORM] = "h.#.ln_1",
              [FFN_NORM] = "h.#.ln_2",
              [FINAL_NORM] = "ln_f",
              [CROSS_NORM] = "h.#.ln_cross",
              [EMBEDDING_NORM] = "ln_e"},
    .encoder = &random_encoder,
};

const char *pn_preset_name(size_t index) { return index < COUNT(presets) ? presets[index].name : nullptr; }

static pn_status parse_preset(const char *name, cJSON **object, pn_error *error) {
    for (size_t i = 0; i < COUNT(presets); i++)
        if (strcmp(name, presets[i].name) == 0)
            return json_parse(name, presets[i].json, strlen(presets[i].json), object, error);
    const pn_status status = json_load(name, object, error);
    return status == PN_NOT_FOUND ? FAIL(error, status, "%s: no such directory, file or preset", name)
                                  : status;
}

pn_status preset_read(model_source *source, pn_error *error) {
    if (is_directory(source->name)) {
        TRY(config_read(source, error));
        source->family = &random_family;
        return PN_OK;
    }
    cJSON *object = nullptr;
    TRY(parse_preset(source->name, &object, error));
    source->family = &random_family;
    source->generation.bos_token = '\n';
    const pn_status status =
        json_get(object, "model_type")
            ? FAIL(error, PN_INVALID,
                   "%s: a checkpoint's config, not a preset; give its directory, which must also hold the "
                   "weights unless you use `prenorm profile --random-weights`",
                   source->name)
            : spec_read(&source->stored, object, source->name, error);
    cJSON_Delete(object);
    return status;
}

// Matrices are N(0, 1 / fan-in) and embeddings N(0, 1); gammas are 1, and other vectors 0.
tensor preset_get_tensor(const spec *s, tensor_role role, int layer_index, bool is_bias, size_t output_count,
                         size_t input_count) {
    if (!input_count)
        return (tensor){.mean = is_bias || role == CLS_TOKEN ? 0 : 1};
    if (role == TOKEN_EMBEDDING && s->tied)
        role = HEAD;
    const bool is_embedding = !s->tied && (role == TOKEN_EMBEDDING || role == POSITION_EMBEDDING);
    const bool is_value_path = role == VALUE || role == FFN_UP || role == FFN_DOWN;
    tensor t = {.is_transposed = layer_index >= 0,
                .key = get_random_bits(get_random_bits((uint64_t)s->seed, role), (uint64_t)layer_index + 1),
                .deviation = is_embedding ? 1 : 1 / sqrtf((float)input_count)};
    if ((is_value_path || role == ATTENTION_OUT) &&
        spec_get_layer(s, s->encoder_layers + layer_index).wiring == WIRING_DEEPNORM)
        t.deviation /= sqrtf(sqrtf(8 * (float)s->layers));
    if (is_value_path)
        t.perturbation = s->perturb * t.deviation;
    // Xiong et al. 2020: attention averages its values, and has no output projection.
    if (s->init == INIT_XIONG2020 && (role == QUERY || role == KEY))
        t.deviation = 0;
    if (s->init == INIT_XIONG2020 && role == ATTENTION_OUT)
        t.identity_column_count = output_count;
    return t;
}
