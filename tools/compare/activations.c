#include "compare/activations.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "compare/statistics.h"

static const char *const default_filters[] = {"*.hook_resid_*", "*.hook_scale", "embed_ln.hook_in", nullptr};

// The name of `hook` in `module`, which may be "". A negative `layer` is outside the blocks.
static hook_name format_name(const activation_cache *cache, int layer, const char *module, const char *hook) {
    const int encoder_layer_count = cache->info->encoder_layers;
    const bool is_in_decoder = layer < 0 ? !cache->is_encoding : layer >= encoder_layer_count;
    const char *stack = encoder_layer_count == 0 ? "" : is_in_decoder ? "decoder_" : "encoder_";
    hook_name name;
    if (layer < 0)
        snprintf(name.text, sizeof name.text, "%s%s.%s", stack, module, hook);
    else
        snprintf(name.text, sizeof name.text, "%sblocks.%d.%s%s%s", stack,
                 is_in_decoder ? layer - encoder_layer_count : layer, module, *module ? "." : "", hook);
    return name;
}

static bool is_selected(const activation_cache *cache, const hook_name *name) {
    if (cache->store)
        return cache->store->is_selected(cache->store->user, name->text);
    for (const char *const *filter = *cache->filters ? cache->filters : default_filters; *filter; filter++)
        if (fnmatch(*filter, name->text, 0) == 0)
            return true;
    return false;
}

// The tensor's values, allocated on first use, or nullptr if no filter selects it.
static float *get_tensor(activation_cache *cache, hook_name name, const size_t shape[3]) {
    if (!is_selected(cache, &name))
        return nullptr;
    if (cache->store)
        return cache->store->get_tensor(cache->store->user, name.text, shape);
    cached_tensor **link = &cache->tensors;
    while (*link && strcmp((*link)->name.text, name.text) != 0)
        link = &(*link)->next;
    if (*link)
        return (*link)->values;
    float *values = arena_alloc(cache->memory, shape[0] * shape[1], max_size(shape[2], 1) * sizeof(float));
    *link = arena_alloc(cache->memory, 1, sizeof **link);
    if (*link)
        **link = (cached_tensor){name, {shape[0], shape[1], shape[2]}, values, nullptr};
    return values;
}

typedef struct {
    const float *values;
    size_t stride, width;
    size_t head_count; // 0 if a row is not divided into heads, each of `width` values
} row_source;

// Stores the step's rows in a tensor [row_count][width] or [row_count][head_count][width].
static void store_rows(activation_cache *cache, hook_name name, const pn_step *step, row_source rows) {
    const size_t shape[3] = {cache->row_count, rows.head_count ? rows.head_count : rows.width,
                             rows.head_count ? rows.width : 0};
    float *values = get_tensor(cache, name, shape);
    const size_t length = rows.width * max_size(rows.head_count, 1);
    for (size_t row = 0; values && row < (size_t)step->rows; row++)
        memcpy(values + ((size_t)step->position + row) * length, rows.values + row * rows.stride,
               length * sizeof(float));
}

// Stores them in a tensor [head_count][row_count][stored_width].
static void store_heads(activation_cache *cache, hook_name name, const pn_step *step, row_source rows,
                        size_t stored_width) {
    float *values = get_tensor(cache, name, (size_t[3]){rows.head_count, cache->row_count, stored_width});
    for (size_t head = 0; values && head < rows.head_count; head++)
        for (size_t row = 0; row < (size_t)step->rows; row++)
            memcpy(values + (head * cache->row_count + (size_t)step->position + row) * stored_width,
                   rows.values + row * rows.stride + head * rows.width,
                   min_size(rows.width, stored_width) * sizeof(float));
}

// Stores rows of the model's width.
static void store_hidden(activation_cache *cache, hook_name name, const pn_step *step, const float *rows) {
    store_rows(cache, name, step, (row_source){rows, step->stride, (size_t)cache->info->width});
}

static void store_residual(activation_cache *cache, int layer, const char *hook, const pn_step *step) {
    store_hidden(cache, format_name(cache, layer, "", hook), step, step->stream);
}

static float compute_scale(double variance, float eps) { return (float)sqrt(variance + eps); }

static void store_scale(activation_cache *cache, hook_name name, const pn_step *step, const float *moments,
                        float eps) {
    float *scales = moments ? get_tensor(cache, name, (size_t[3]){cache->row_count, 1}) : nullptr;
    for (size_t row = 0; scales && row < (size_t)step->rows; row++)
        scales[(size_t)step->position + row] = compute_scale(moments[2 * row + 1], eps);
}

// The norm's output before gamma and beta.
static void store_normalized(activation_cache *cache, hook_name name, const pn_step *step) {
    const size_t width = (size_t)cache->info->width;
    float *values = step->moments ? get_tensor(cache, name, (size_t[3]){cache->row_count, width}) : nullptr;
    for (size_t row = 0; values && row < (size_t)step->rows; row++) {
        const float mean = step->moments[2 * row];
        const float inverse_scale = 1 / compute_scale(step->moments[2 * row + 1], step->norm->eps);
        const float *sum = step->sum + row * step->stride;
        float *normalized = values + ((size_t)step->position + row) * width;
#pragma omp simd
        for (size_t i = 0; i < width; i++)
            normalized[i] = (sum[i] - mean) * inverse_scale;
    }
}

static void store_norm(activation_cache *cache, const pn_step *step) {
    const int layer = step->norm->layer;
    cache->norm_count = layer == cache->norm_layer ? cache->norm_count + 1 : 1;
    cache->norm_layer = layer;
    char block_module[16];
    snprintf(block_module, sizeof block_module, "ln%d", cache->norm_count);
    const char *module = layer >= 0 ? block_module : cache->sublayer_count ? "ln_final" : "embed_ln";
    store_hidden(cache, format_name(cache, layer, module, "hook_in"), step, step->sum);
    store_scale(cache, format_name(cache, layer, module, "hook_scale"), step, step->moments, step->norm->eps);
    store_normalized(cache, format_name(cache, layer, module, "hook_normalized"), step);
    store_hidden(cache, format_name(cache, layer, module, "hook_out"), step, step->out);
}

static void store_add_norm(activation_cache *cache, const pn_step *step) {
    if (step->update_norm) {
        char module[24];
        snprintf(module, sizeof module, "ln%d_post", cache->sublayer_count);
        store_scale(cache, format_name(cache, step->layer, module, "hook_scale"), step, step->update_moments,
                    step->update_norm->eps);
    }
    // With parallel wiring, `update` is the sum of both sublayers' outputs, which has no hook.
    if (step->update && cache->pending_update_count == 1 &&
        (cache->is_after_ffn || cache->sublayer_count == 1))
        store_hidden(
            cache,
            format_name(cache, step->layer, "", cache->is_after_ffn ? "hook_mlp_out" : "hook_attn_out"), step,
            step->update);
    if (step->update)
        cache->pending_update_count = 0;
    if (step->update && cache->is_after_ffn) {
        store_residual(cache, step->layer, "hook_resid_post", step);
        if (step->layer + 1 < (cache->is_encoding ? cache->info->encoder_layers : cache->info->layers))
            store_residual(cache, step->layer + 1, "hook_resid_pre", step);
    } else if (step->update) {
        store_residual(cache, step->layer, cache->sublayer_count == 1 ? "hook_resid_mid" : "hook_resid_mid2",
                       step);
    }
    if (step->norm)
        store_norm(cache, step);
}

static hook_name format_attention_name(const activation_cache *cache, int layer, bool is_cross,
                                       const char *hook) {
    const bool has_cross = cache->info->encoder_layers > 0 && layer >= cache->info->encoder_layers;
    return format_name(cache, layer, is_cross ? "cross_attn" : has_cross ? "self_attn" : "attn", hook);
}

bool cache_needs_patterns(const activation_cache *cache) {
    for (int i = 0; i < 2 * cache->info->layers; i++) {
        const hook_name name = format_attention_name(cache, i / 2, i % 2, "hook_pattern");
        if (is_selected(cache, &name))
            return true;
    }
    return false;
}

// `projected` and `normed` are the queries or the keys around `norm`, whose name starts with `letter`. The
// heads come first in the tensors of a norm over each head, and are merged in those of a norm over them all.
static void store_qk_norm(activation_cache *cache, const pn_step *step, char letter, const pn_norm_info *norm,
                          row_source projected, const float *normed) {
    const size_t width = (size_t)norm->width, group_count = projected.head_count * projected.width / width;
    const bool is_per_head = (size_t)step->query_norm->width == projected.width;
    char hook[24];
    snprintf(hook, sizeof hook, "hook_%c_normed", letter);
    const hook_name name = format_attention_name(cache, step->layer, false, hook);
    if (is_per_head)
        store_heads(cache, name, step, (row_source){normed, step->stride, width, group_count}, width);
    else
        store_rows(cache, name, step, (row_source){normed, step->stride, width});
    snprintf(hook, sizeof hook, "%c_norm.hook_scale", letter);
    float *scales = get_tensor(cache, format_attention_name(cache, step->layer, false, hook),
                               is_per_head ? (size_t[3]){group_count, cache->row_count, 1}
                                           : (size_t[3]){cache->row_count, 1});
    for (size_t group = 0; scales && group < group_count; group++)
        for (size_t row = 0; row < (size_t)step->rows; row++) {
            const float *x = projected.values + row * projected.stride + group * width;
            scales[group * cache->row_count + (size_t)step->position + row] =
                compute_scale(compute_dot_product(x, x, width) / (double)width, norm->eps);
        }
}

// Cross-attention's keys and values come at the end of the encoder's pass, and its queries in the decoder's.
static void store_attention(activation_cache *cache, const pn_step *step) {
    const model_settings *settings = cache->settings;
    const size_t head_count = (size_t)settings->head_count, head_dim = (size_t)settings->head_dim;
    const bool is_cross_kv = cache->is_encoding && step->layer >= cache->info->encoder_layers;
    const bool is_cross = is_cross_kv || cache->sublayer_count == 2;
    static const char *const hooks[] = {"hook_q", "hook_k", "hook_v"}, *const rope_hooks[] = {"hook_rot_q",
                                                                                              "hook_rot_k"};
    for (size_t i = is_cross_kv, offset = 0; i < (is_cross && !is_cross_kv ? 1 : 3); i++) {
        row_source rows = {step->projected_qkv + offset, step->stride, head_dim,
                           i == 0 ? head_count : (size_t)settings->kv_head_count};
        store_rows(cache, format_attention_name(cache, step->layer, is_cross, hooks[i]), step, rows);
        if (i < 2 && step->query_norm)
            store_qk_norm(cache, step, "qk"[i], i ? step->key_norm : step->query_norm, rows,
                          step->normed_qkv + offset);
        rows.values = step->qkv + offset;
        if (i < 2 && step->normed_qkv != step->qkv)
            store_rows(cache, format_attention_name(cache, step->layer, is_cross, rope_hooks[i]), step, rows);
        offset += rows.head_count * head_dim;
    }
    if (step->pattern)
        store_heads(cache, format_attention_name(cache, step->layer, is_cross, "hook_pattern"), step,
                    (row_source){step->pattern, head_count * step->key_count, step->key_count, head_count},
                    is_cross && cache->source_length ? cache->source_length : cache->row_count);
    if (step->attended)
        store_rows(cache, format_attention_name(cache, step->layer, is_cross, "hook_z"), step,
                   (row_source){step->attended, step->attended_stride, head_dim, head_count});
}

void cache_add_step(activation_cache *cache, const pn_step *step) {
    if (step->kind == PN_STEP_BEGIN)
        cache->norm_count = cache->sublayer_count = cache->pending_update_count = 0;
    if (step->kind == PN_STEP_ATTENTION || step->kind == PN_STEP_FFN) {
        cache->sublayer_count = step->layer == cache->sublayer_layer ? cache->sublayer_count + 1 : 1;
        cache->sublayer_layer = step->layer;
        cache->pending_update_count++;
        cache->is_after_ffn = step->kind == PN_STEP_FFN;
    }
    // The embedding's norm, if there is one, overwrites what the embedding stored.
    if (step->stream && cache->sublayer_count == 0)
        store_residual(cache, cache->is_encoding ? 0 : cache->info->encoder_layers, "hook_resid_pre", step);
    if (step->kind == PN_STEP_ADD_NORM && step->stream)
        store_add_norm(cache, step);
    if (step->kind == PN_STEP_ATTENTION)
        store_attention(cache, step);
    if (step->kind == PN_STEP_FFN)
        store_rows(cache, format_name(cache, step->layer, "mlp", "hook_post"), step,
                   (row_source){step->out, step->stride, (size_t)cache->settings->ffn_width});
}
