// ViT, the Pre-Norm encoder. Its rows are a CLS token and an image's patches.
#include "model/family.h"

// One number, or a height and a width that are equal.
static int read_side_length(json_reader *config, const char *key, int default_value) {
    const cJSON *sides = json_get(config->object, key);
    if (!cJSON_IsArray(sides))
        return json_read_count(config, key, default_value);
    if (cJSON_GetArraySize(sides) == 2 && json_is_count(sides->child, INT32_MAX) &&
        cJSON_Compare(sides->child, sides->child->next, true))
        return sides->child->valueint;
    json_fail(config, PN_UNSUPPORTED, "this %s is not supported; the height and the width must be equal",
              key);
    return default_value;
}

static void read_vit(json_reader *config, spec *s) {
    read_sizes(config, s, (default_sizes){1, 0, 768, 12, 12});
    s->kind = PN_ENCODER;
    s->vocab = 1; // the minimum; it has no tokens
    s->image_size = read_side_length(config, "image_size", 224);
    s->patch_size = read_side_length(config, "patch_size", 16);
    if (s->patch_size < 1 || s->patch_size > s->image_size || s->image_size > MAX_IMAGE_SIZE)
        json_fail(config, PN_BAD_FILE, "patch_size must be from 1 to image_size, and image_size at most %d",
                  MAX_IMAGE_SIZE);
    else
        s->context = (s->image_size / s->patch_size) * (s->image_size / s->patch_size) + 1;
    if (json_read_count(config, "num_channels", IMAGE_CHANNEL_COUNT) != IMAGE_CHANNEL_COUNT)
        json_fail(config, PN_UNSUPPORTED, "a num_channels other than %d is not supported",
                  IMAGE_CHANNEL_COUNT);
    s->head_dim = json_read_count(config, "head_dim", AUTO);
    s->ffn = json_read_count(config, "intermediate_size", 3072);
    s->eps = (float)json_read_number(config, "layer_norm_eps", 1e-12);
    s->activation = read_activation(config, "hidden_act", "gelu");
    s->bias = json_read_bool(config, "qkv_bias", true) ? BIAS_ON : BIAS_BUT_QKV;
    s->head = HEAD_NONE;
    read_classifier(config, s, "ForImageClassification", POOLER_NONE);
}

const family vit_family = {
    .model_type = "vit",
    .read_config = read_vit,
    .prefix = "vit.",
    .names =
        {
            [CLS_TOKEN] = "embeddings.cls_token",
            [PATCH_EMBEDDING] = "embeddings.patch_embeddings.projection",
            [POSITION_EMBEDDING] = "embeddings.position_embeddings",
            [ATTENTION_NORM] = "encoder.layer.#.layernorm_before",
            [QUERY] = "encoder.layer.#.attention.attention.query",
            [KEY] = "encoder.layer.#.attention.attention.key",
            [VALUE] = "encoder.layer.#.attention.attention.value",
            [ATTENTION_OUT] = "encoder.layer.#.attention.output.dense",
            [FFN_NORM] = "encoder.layer.#.layernorm_after",
            [FFN_UP] = "encoder.layer.#.intermediate.dense",
            [FFN_DOWN] = "encoder.layer.#.output.dense",
            [FINAL_NORM] = "layernorm",
            [CLASSIFIER] = "classifier",
        },
};
