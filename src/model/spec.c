#include "model/spec.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    SCOPE_LAYER,   // as SCOPE_RUNTIME, and may differ between layers
    SCOPE_RUNTIME, // changes only how the weights are used
    SCOPE_LOAD,    // changes what is loaded
    SCOPE_FIXED,   // determined by a checkpoint; a preset may change it
} field_scope;

typedef struct {
    const char *key;
    size_t offset;
    field_scope scope;
    const char *choices; // separated by ", ". Else the field is a number,
    double min, max;     // in this range,
    bool is_float;       // and a float rather than an int
} field;

static constexpr size_t KEY_SIZE = 128;

#define FIELD(name, scope) #name, offsetof(spec, name), scope
static const char off_on[] = "off, on";
static const char types[] = "f32, f16, bf16, q8, q4";

static const field fields[] = {
    {FIELD(vocab, SCOPE_FIXED), .min = 1, .max = 1 << 22},
    {FIELD(context, SCOPE_LOAD), .min = 2, .max = 1 << 24},
    {FIELD(width, SCOPE_FIXED), .min = 1, .max = 1 << 17},
    {FIELD(layers, SCOPE_LOAD), .min = 1, .max = MAX_LAYERS},
    {FIELD(heads, SCOPE_FIXED), .min = 1, .max = 4096},
    {FIELD(head_dim, SCOPE_FIXED), .min = 1, .max = 1 << 17},
    {FIELD(ffn, SCOPE_FIXED), .min = 1, .max = 1 << 20},
    {FIELD(wiring, SCOPE_LAYER), .choices = "pre, post, parallel, sandwich, after, deepnorm"},
    {FIELD(norm, SCOPE_LAYER), .choices = "layer, rms, dyt, none"},
    {FIELD(eps, SCOPE_LAYER), .max = 1e6, .is_float = true},
    {FIELD(beta, SCOPE_LAYER), .choices = off_on},
    {FIELD(final_norm, SCOPE_RUNTIME), .choices = off_on},
    {FIELD(center, SCOPE_LOAD), .choices = off_on},
    {FIELD(activation, SCOPE_RUNTIME), .choices = "none, gelu_tanh, gelu_erf, relu, silu"},
    {FIELD(positions, SCOPE_FIXED), .choices = "none, learned, rotary, alibi, relative"},
    {FIELD(scale_scores, SCOPE_RUNTIME), .choices = off_on},
    {FIELD(scale_by_layer, SCOPE_RUNTIME), .choices = off_on},
    {FIELD(bias, SCOPE_FIXED), .choices = "off, on, attention, ffn, but_qkv, qkv"},
    {FIELD(tied, SCOPE_FIXED), .choices = off_on},
    {FIELD(weights, SCOPE_LOAD), .choices = types},
    {FIELD(activations, SCOPE_RUNTIME), .choices = types},
    {FIELD(init, SCOPE_FIXED), .choices = "normal, xiong2020"},
    {FIELD(seed, SCOPE_FIXED), .max = INT_MAX},
    {FIELD(perturb, SCOPE_FIXED), .max = 1e6, .is_float = true},
    {FIELD(kind, SCOPE_FIXED), .choices = "decoder, encoder, encoder_decoder"},
    {FIELD(encoder_layers, SCOPE_LOAD), .max = MAX_LAYERS},
    {FIELD(kv_heads, SCOPE_FIXED), .min = 1, .max = 4096},
    {FIELD(gated, SCOPE_FIXED), .choices = off_on},
    {FIELD(shared_norm, SCOPE_RUNTIME), .choices = off_on},
    {FIELD(window, SCOPE_RUNTIME), .max = 1 << 24},
    {FIELD(window_layers, SCOPE_LAYER), .choices = "all, even, odd, none"},
    {FIELD(score_dim, SCOPE_RUNTIME), .min = 1, .max = 1 << 17},
    {FIELD(score_cap, SCOPE_RUNTIME), .max = 1e6, .is_float = true},
    {FIELD(logit_cap, SCOPE_RUNTIME), .max = 1e6, .is_float = true},
    {FIELD(qk_norm, SCOPE_RUNTIME), .choices = "off, on, projection"},
    {FIELD(embedding_width, SCOPE_FIXED), .min = 1, .max = 1 << 17},
    {FIELD(scale_embedding, SCOPE_RUNTIME), .choices = off_on},
    {FIELD(embedding_norm, SCOPE_FIXED), .choices = off_on},
    {FIELD(token_types, SCOPE_FIXED), .max = 4096},
    {FIELD(scale_output, SCOPE_RUNTIME), .choices = off_on},
    {FIELD(head, SCOPE_FIXED), .choices = "linear, masked_lm, none, classifier"},
    {FIELD(labels, SCOPE_FIXED), .max = 1 << 20},
    {FIELD(pooler, SCOPE_FIXED), .choices = "none, tanh, relu"},
    {FIELD(image_size, SCOPE_FIXED), .max = MAX_IMAGE_SIZE},
    {FIELD(patch_size, SCOPE_FIXED), .max = 256},
    {FIELD(position_offset, SCOPE_FIXED), .max = 1 << 22},
    {FIELD(skips_padding, SCOPE_FIXED), .choices = off_on},
    {FIELD(rotary_dim, SCOPE_LOAD), .max = 1 << 17},
    {FIELD(rotary_base, SCOPE_LOAD), .min = 1, .max = 1e12, .is_float = true},
    {FIELD(rotary_factor, SCOPE_LOAD), .min = 1, .max = 1e6, .is_float = true},
    {FIELD(rotary_context, SCOPE_LOAD), .max = 1 << 24},
    {FIELD(rotary_low, SCOPE_LOAD), .max = 1e6, .is_float = true},
    {FIELD(rotary_high, SCOPE_LOAD), .max = 1e6, .is_float = true},
    {FIELD(window_rotary_base, SCOPE_LOAD), .max = 1e12, .is_float = true},
    {FIELD(window_rotary_factor, SCOPE_LOAD), .min = 1, .max = 1e6, .is_float = true},
    {FIELD(buckets, SCOPE_FIXED), .min = 4, .max = 4096},
    {FIELD(bucket_distance, SCOPE_LOAD), .min = 2, .max = 1 << 14},
    {FIELD(kv_cache, SCOPE_RUNTIME), .choices = "auto, f32, f16, bf16"},
};

spec spec_get_defaults(void) {
    return (spec){.heads = AUTO,
                  .head_dim = AUTO,
                  .ffn = AUTO,
                  .eps = 1e-5F,
                  .beta = true,
                  .final_norm = AUTO,
                  .activation = ACT_GELU_TANH,
                  .positions = POSITIONS_LEARNED,
                  .scale_scores = true,
                  .bias = true,
                  .weights = AUTO,
                  .activations = AUTO,
                  .encoder_layers = AUTO,
                  .kv_heads = AUTO,
                  .score_dim = AUTO,
                  .embedding_width = AUTO,
                  .rotary_dim = AUTO,
                  .rotary_base = 10000,
                  .rotary_factor = 1,
                  .rotary_low = 1,
                  .rotary_high = 4,
                  .window_rotary_factor = 1,
                  .buckets = 32,
                  .bucket_distance = 128};
}

static double get_field_value(const spec *s, const field *f) {
    const void *address = (const char *)s + f->offset;
    return f->is_float ? (double)*(const float *)address : *(const int *)address;
}

static void set_field_value(spec *s, const field *f, double value) {
    void *address = (char *)s + f->offset;
    if (f->is_float)
        *(float *)address = (float)value;
    else
        *(int *)address = (int)value;
}

// The choice at `index`, which ends at a comma; nullptr past the last.
static const char *get_choice(const char *choices, int index) {
    for (; choices && index > 0; index--)
        choices = strchr(choices, ' ') ? strchr(choices, ' ') + 1 : nullptr;
    return choices;
}

// The field that `key` names before any '@'. With an '@' it must be one of SCOPE_LAYER.
static const field *find_field(const char *key, pn_error *error) {
    const size_t name_length = strcspn(key, "@");
    char keys[sizeof error->message] = "";
    size_t length = 0;
    for (const field *f = fields; f < fields + COUNT(fields); f++) {
        if (key[name_length] && f->scope != SCOPE_LAYER)
            continue;
        if (strlen(f->key) == name_length && strncmp(key, f->key, name_length) == 0)
            return f;
        length += (size_t)snprintf(keys + length, sizeof keys - length, "%s%s", length ? ", " : "", f->key);
    }
    error_set(error, PN_INVALID, "unknown %skey \"%.40s\"; the keys%s are %s",
              key[name_length] ? "per-layer " : "", key, key[name_length] ? " that accept a layer range" : "",
              keys);
    return nullptr;
}

// `name` is the value as text, and `*number` as a number or NaN. A choice replaces it with its index.
static pn_status parse_value(const field *f, const char *key, const char *name, double *number,
                             pn_error *error) {
    if (f->choices) {
        const char *choice = nullptr;
        for (int i = 0; (choice = get_choice(f->choices, i)); i++)
            if (strcspn(choice, ",") == strlen(name) && strncmp(choice, name, strlen(name)) == 0) {
                *number = i;
                return PN_OK;
            }
        return FAIL(error, PN_INVALID, "%s=%s: the values are %s", key, name, f->choices);
    }
    if (!(*number >= f->min && *number <= f->max) || (!f->is_float && *number != (int)*number))
        return FAIL(error, PN_INVALID, "%s=%s: give a %snumber from %.0f to %.0f", key, name,
                    f->is_float ? "" : "whole ", f->min, f->max);
    return PN_OK;
}

// Advances `*text` past a decimal index. Returns -1 if there is none, or if it exceeds INT_MAX.
static int parse_layer_index(const char **text) {
    const size_t digit_count = strspn(*text, "0123456789");
    const long long index = digit_count ? strtoll(*text, nullptr, 10) : -1;
    *text += digit_count;
    return index <= INT_MAX ? (int)index : -1;
}

// Parses the "@N" or "@FIRST-LAST" of `key`.
static pn_status parse_layer_range(const char *key, layer_override *o, pn_error *error) {
    const char *cursor = strchr(key, '@') + 1;
    o->first_layer = o->last_layer = parse_layer_index(&cursor);
    if (*cursor == '-') {
        cursor++;
        o->last_layer = parse_layer_index(&cursor);
    }
    if (*cursor || o->first_layer < 0 || o->last_layer < 0)
        return FAIL(error, PN_INVALID,
                    "%.60s: invalid layer range; write KEY@N or KEY@FIRST-LAST, such as wiring@0-2", key);
    if (o->first_layer > o->last_layer)
        return FAIL(error, PN_INVALID, "%.60s: the layer range is reversed; write %d-%d", key, o->last_layer,
                    o->first_layer);
    return PN_OK;
}

// Sets `f`, or adds an override if `key` has a layer range. Either removes the overrides that it covers, so
// that the printed keys are unique.
static pn_status set_field(spec *s, const field *f, const char *key, const char *name, double number,
                           pn_error *error) {
    TRY(parse_value(f, key, name, &number, error));
    layer_override added = {(int)(f - fields), 0, INT_MAX, (float)number};
    const bool has_range = strchr(key, '@');
    if (has_range)
        TRY(parse_layer_range(key, &added, error));
    int kept_count = 0;
    for (const layer_override *o = s->overrides; o < s->overrides + s->override_count; o++)
        if (o->field_index != added.field_index || o->first_layer < added.first_layer ||
            o->last_layer > added.last_layer)
            s->overrides[kept_count++] = *o;
    s->override_count = kept_count;
    if (!has_range)
        set_field_value(s, f, number);
    else if (kept_count < MAX_LAYER_OVERRIDES)
        s->overrides[s->override_count++] = added;
    else
        return FAIL(error, PN_INVALID, "%.60s: a spec holds at most %d layer ranges", key,
                    MAX_LAYER_OVERRIDES);
    return PN_OK;
}

// Uses cJSON, because strtod depends on the program's locale.
static double parse_number(const char *text) {
    cJSON *value = cJSON_ParseWithOpts(text, nullptr, true);
    const double number = cJSON_GetNumberValue(value);
    cJSON_Delete(value);
    return number;
}

pn_status spec_change(spec *s, const char *changes, bool is_trained, pn_error *error) {
    for (const char *cursor = changes; cursor && *cursor; cursor += *cursor == ',') {
        char key[KEY_SIZE];
        const size_t length = strcspn(cursor, ",");
        snprintf(key, sizeof key, "%.*s", (int)min_size(length, sizeof key), cursor);
        cursor += length;
        char *value = strchr(key, '=');
        if (!value || length >= sizeof key)
            return FAIL(error, PN_INVALID, "\"%s\" is not a change; write key=value, such as wiring=post",
                        key);
        *value++ = '\0';
        const field *f = find_field(key, error);
        if (!f)
            return PN_INVALID;
        const double old_value = get_field_value(s, f);
        TRY(set_field(s, f, key, value, parse_number(value), error));
        if (is_trained && f->scope == SCOPE_FIXED && get_field_value(s, f) != old_value)
            return FAIL(error, PN_INVALID,
                        "%s=%s needs weights that are missing from the checkpoint; a preset such as `random` "
                        "accepts it",
                        key, value);
    }
    return PN_OK;
}

pn_status spec_read(spec *s, const cJSON *object, const char *path, pn_error *error) {
    for (const cJSON *item = object->child; item; item = item->next) {
        if (strcmp(item->string, "about") == 0)
            continue;
        char text[32];
        snprintf(text, sizeof text, "%.15g", item->valuedouble);
        const char *name = cJSON_IsString(item) ? item->valuestring : text;
        if (cJSON_IsBool(item))
            name = cJSON_IsTrue(item) ? "on" : "off";
        pn_error cause;
        const field *f = find_field(item->string, &cause);
        if (!f || set_field(s, f, item->string, name, cJSON_GetNumberValue(item), &cause) != PN_OK)
            return FAIL(error, PN_BAD_FILE, "%s: %s", path, cause.message);
    }
    return PN_OK;
}

static void resolve_auto(int *value, int derived) { *value = *value == AUTO ? derived : *value; }

static void derive_from_sizes(spec *s) {
    resolve_auto(&s->encoder_layers, s->kind == PN_ENCODER_DECODER ? s->layers : 0);
    resolve_auto(&s->kv_heads, s->heads);
    resolve_auto(&s->score_dim, s->head_dim);
    resolve_auto(&s->embedding_width, s->width);
    resolve_auto(&s->rotary_dim, s->head_dim);
}

static const char *find_violated_image_constraint(const spec *s) {
    if (!s->patch_size || s->patch_size > s->image_size)
        return "patch_size must be from 1 to image_size";
    if (spec_has_vocabulary_head(s) || s->positions != POSITIONS_LEARNED)
        return "image_size needs positions=learned, and head=classifier or head=none";
    const int side_count = s->image_size / s->patch_size;
    return s->context != side_count * side_count + 1 ? "context must be (image_size / patch_size)^2 + 1"
                                                     : nullptr;
}

// The first constraint between fields that `s` violates, or nullptr.
static const char *find_violated_constraint(const spec *s) {
    if (s->heads % s->kv_heads)
        return "kv_heads must divide heads";
    if ((s->kind == PN_ENCODER_DECODER) != (s->encoder_layers > 0))
        return "encoder_layers must be above 0 for an encoder-decoder, and only for one";
    if (s->kind != PN_DECODER && s->window)
        return "a window is for decoders only";
    if (s->kind != PN_ENCODER && s->head != HEAD_LINEAR)
        return "only an encoder can have head=masked_lm, head=none or head=classifier";
    if ((s->head == HEAD_CLASSIFIER) != (s->labels > 0))
        return "labels must be above 0 for head=classifier, and only for it";
    if (s->pooler && s->head != HEAD_CLASSIFIER)
        return "pooler needs head=classifier";
    if (s->kind != PN_DECODER && s->embedding_width != s->width)
        return "only a decoder's embedding_width can differ from its width";
    if (s->token_types && s->positions != POSITIONS_LEARNED)
        return "token_types needs positions=learned";
    if (s->positions == POSITIONS_ROTARY && (s->rotary_dim % 2 || s->rotary_dim > s->head_dim))
        return "rotary_dim must be even, and at most head_dim";
    if (s->rotary_context && s->rotary_low >= s->rotary_high)
        return "rotary_low must be below rotary_high";
    if (s->positions == POSITIONS_RELATIVE && s->bucket_distance <= s->buckets / 2)
        return "bucket_distance must be over half of buckets";
    if (s->window_rotary_base > 0 && s->window_rotary_base < 1)
        return "window_rotary_base must be 0, or at least 1";
    if (s->center && (s->embedding_norm || s->embedding_width != s->width || s->image_size))
        return "center=on is not supported with an embedding norm or a projection";
    return s->image_size || s->patch_size ? find_violated_image_constraint(s) : nullptr;
}

static void format_override_key(const layer_override *o, char key[KEY_SIZE]) {
    const int length = snprintf(key, KEY_SIZE, "%s@%d", fields[o->field_index].key, o->first_layer);
    if (o->last_layer != o->first_layer)
        snprintf(key + length, KEY_SIZE - (size_t)length, "-%d", o->last_layer);
}

static pn_status validate_overrides(spec *s, const char *source, pn_status error_status, pn_error *error) {
    const int last_layer = s->encoder_layers + s->layers - 1;
    int kept_count = 0;
    for (int i = 0; i < s->override_count; i++) {
        layer_override o = s->overrides[i];
        char key[KEY_SIZE];
        format_override_key(&o, key);
        if (o.last_layer > last_layer && !o.is_validated)
            return FAIL(error, error_status,
                        "%s: %s: layer %d is out of range; the model's layers are 0 to %d", source, key,
                        o.last_layer, last_layer);
        o.last_layer = o.last_layer < last_layer ? o.last_layer : last_layer;
        o.is_validated = true;
        if (o.first_layer <= last_layer)
            s->overrides[kept_count++] = o;
    }
    s->override_count = kept_count;
    return PN_OK;
}

pn_status spec_finish(spec *s, const char *source, pn_status error_status, pn_error *error) {
    if (s->heads == AUTO) {
        const int head_dim = s->head_dim > 0 ? s->head_dim : 64;
        s->heads = s->width % head_dim ? 1 : s->width / head_dim;
    }
    if (s->head_dim == AUTO && s->heads > 0) {
        if (s->width % s->heads)
            return FAIL(error, error_status, "%s: %d heads do not divide the width, %d", source, s->heads,
                        s->width);
        s->head_dim = s->width / s->heads;
    }
    if (s->ffn == AUTO && s->width <= INT_MAX / 4)
        s->ffn = 4 * s->width;
    derive_from_sizes(s);
    for (const field *f = fields; f < fields + COUNT(fields); f++)
        if (!f->choices && !(get_field_value(s, f) >= f->min && get_field_value(s, f) <= f->max))
            return FAIL(error, error_status, "%s: %s is %.10g, outside the limits of %.0f to %.0f", source,
                        f->key, get_field_value(s, f), f->min, f->max);
    TRY(validate_overrides(s, source, error_status, error));
    const int last_wiring = spec_get_layer(s, s->encoder_layers + s->layers - 1).wiring;
    resolve_auto(&s->final_norm, last_wiring != WIRING_POST && last_wiring != WIRING_DEEPNORM);
    const char *constraint = find_violated_constraint(s);
    return constraint ? FAIL(error, error_status, "%s: %s", source, constraint) : PN_OK;
}

spec spec_get_layer(const spec *s, int layer_index) {
    spec layer = *s;
    for (const layer_override *o = s->overrides; o < s->overrides + s->override_count; o++)
        if (layer_index >= o->first_layer && layer_index <= o->last_layer)
            set_field_value(&layer, &fields[o->field_index], o->value);
    return layer;
}

spec spec_get_encoder(const spec *s) {
    spec encoder = *s;
    encoder.kind = PN_ENCODER;
    encoder.layers = s->encoder_layers;
    encoder.encoder_layers = 0;
    encoder.head = HEAD_NONE;
    encoder.seed ^= 1 << 30; // different random weights from the decoder's
    return encoder;
}

bool spec_has_same_weights(const spec *a, const spec *b, bool is_trained) {
    for (const field *f = fields; f < fields + COUNT(fields); f++)
        if (f->scope >= SCOPE_LOAD && get_field_value(a, f) != get_field_value(b, f))
            return false;
    // Random weights have DeepNorm's initialization in its layers, and a gamma for each QK-norm.
    for (int i = 0; !is_trained && i < a->encoder_layers + a->layers; i++)
        if ((spec_get_layer(a, i).wiring == WIRING_DEEPNORM) !=
            (spec_get_layer(b, i).wiring == WIRING_DEEPNORM))
            return false;
    return is_trained || a->qk_norm == b->qk_norm;
}

// The double with the fewest digits that rounds to `value`: 1e-05, not 9.99999974737875e-06.
static double round_to_shortest(double value) {
    char text[32];
    for (int digits = 1; digits <= 9; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtof(text, nullptr) == value)
            break;
    }
    return strtod(text, nullptr);
}

static bool add_value(cJSON *object, const char *key, const field *f, double value) {
    if (!f->choices)
        return cJSON_AddNumberToObject(object, key, f->is_float ? round_to_shortest(value) : value);
    const char *choice = get_choice(f->choices, (int)value);
    char name[32];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(choice, ","), choice);
    return cJSON_AddStringToObject(object, key, name);
}

// Of the fields that GPT-2 does not use, only those that differ from the default are printed.
char *spec_print(const spec *s, arena *memory) {
    spec defaults = spec_get_defaults();
    memcpy(&defaults, s, offsetof(spec, kind));
    derive_from_sizes(&defaults);
    cJSON *object = cJSON_CreateObject();
    bool is_complete = true;
    for (const field *f = fields; is_complete && f < fields + COUNT(fields); f++)
        if (f->offset < offsetof(spec, kind) || get_field_value(s, f) != get_field_value(&defaults, f))
            is_complete = add_value(object, f->key, f, get_field_value(s, f));
    for (const layer_override *o = s->overrides; is_complete && o < s->overrides + s->override_count; o++) {
        char key[KEY_SIZE];
        format_override_key(o, key);
        is_complete = add_value(object, key, &fields[o->field_index], o->value);
    }
    constexpr int capacity = 64 * (COUNT(fields) + MAX_LAYER_OVERRIDES);
    char *text = arena_alloc(memory, capacity, 1);
    is_complete = is_complete && text && cJSON_PrintPreallocated(object, text, capacity, false);
    cJSON_Delete(object);
    return is_complete ? text : nullptr;
}
