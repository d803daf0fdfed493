// Reads a checkpoint's config.json and generation_config.json.
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model/settings.h"
#include "model/source.h"

static const family *const families[] = {
    &gpt2_family,    &openai_gpt_family,  &gpt_neo_family,    &opt_family,    &gpt_neox_family,
    &bloom_family,   &llama_family,       &mistral_family,    &qwen2_family,  &qwen3_family,
    &olmo2_family,   &gemma_family,       &gemma2_family,     &gemma3_family, &bert_family,
    &roberta_family, &xlm_roberta_family, &distilbert_family, &vit_family,    &t5_family};

static const unsupported_setting unsupported_in_generation[] = {
    {"num_beams", 1, 1},
    {"no_repeat_ngram_size", -INFINITY, 0},
    {"encoder_no_repeat_ngram_size", -INFINITY, 0},
    {"encoder_repetition_penalty", 1, 1},
    {"guidance_scale", 1, 1},
    {"min_length", -INFINITY, 1}, // it counts the prompt, which has at least one token
    {"min_new_tokens", -INFINITY, 0},
    {"forced_bos_token_id", -1, -1},
    {"forced_eos_token_id", -1, -1},
    {"max_time", INFINITY, INFINITY},
    {.key = "force_bos_token_to_be_generated"},
    {.key = "exponential_decay_length_penalty"},
    {.key = "stop_strings"},
    {.key = "bad_words_ids"},
    {.key = "suppress_tokens"},
    {.key = "begin_suppress_tokens"},
    {.key = "sequence_bias"},
    {.key = "constraints"},
    {.key = "force_words_ids"},
    {.key = "dola_layers"},
    {.key = "token_healing"},
    {.key = "watermarking_config"},
    {.key = "is_assistant"},
    {.key = "assistant_ensemble_weight"},
    {}};

static const unsupported_setting unsupported_in_sampling[] = {
    {"typical_p", 1, INFINITY}, {.key = "epsilon_cutoff"}, {.key = "eta_cutoff"}, {.key = "top_h"}, {}};

// The keys that transformers reads for every model_type.
static void check_common_settings(json_reader *config, const spec *s) {
    if (json_get(config->object, "quantization_config"))
        json_fail(config, PN_UNSUPPORTED,
                  "quantization_config is not supported; use the unquantized model with weights=q8 or q4");
    if (has_elements(config->object, "per_layer_config"))
        json_fail(config, PN_UNSUPPORTED, "per_layer_config is not supported");
    if (has_elements(config->object, "configuration_files"))
        json_fail(config, PN_UNSUPPORTED, "configuration_files is not supported");
    if (strcmp(json_read_string(config, "transformers_weights", "model.safetensors"), "model.safetensors") !=
        0)
        json_fail(config, PN_UNSUPPORTED, "transformers_weights is not supported; use model.safetensors");
    if (s->kind != PN_ENCODER)
        require_flag(config, "is_encoder_decoder", s->kind == PN_ENCODER_DECODER);
    if (s->kind == PN_ENCODER_DECODER && json_get(config->object, "is_causal"))
        json_fail(config, PN_UNSUPPORTED, "is_causal is not supported for an encoder-decoder");
    require_flag(config, "is_causal", s->kind == PN_DECODER);
}

// For any model_type, these keys make transformers evict keys from the KV cache while it generates.
static const char *find_cache_eviction(json_reader *config, const model_source *source) {
    const spec *s = &source->stored;
    if (json_read_count(config, "attention_chunk_size", s->context) < s->context)
        return "attention_chunk_size";
    if (source->family->has_window_switch)
        return nullptr;
    spec cache = *s;
    cache.window = (int)fmin(fmax(json_read_number(config, "sliding_window", 0), 0), s->context);
    if (cache.window)
        read_window_layers(config, "layer_types", &cache);
    return cache.window && cache.window < s->context && cache.window != s->window ? "sliding_window"
                                                                                  : nullptr;
}

static void read_labels(json_reader *config, model_source *source) {
    const size_t count = (size_t)source->stored.labels;
    const char *problem_type = json_read_string(config, "problem_type", "single_label_classification");
    source->is_multi_label = strcmp(problem_type, "single_label_classification") != 0;
    const cJSON *labels = json_get(config->object, "id2label");
    if (!labels)
        return;
    source->labels = (const char **)arena_alloc(&source->memory, count, sizeof *source->labels);
    for (const cJSON *label = labels->child; label && source->labels; label = label->next) {
        char *end = nullptr;
        const size_t index = label->string ? strtoul(label->string, &end, 10) : count;
        if (index >= count || end == label->string || *end || source->labels[index] || !cJSON_IsString(label))
            json_fail(config, PN_BAD_FILE, "id2label must map each index from 0 to %zu to a string",
                      count - 1);
        else
            source->labels[index] = arena_format(&source->memory, "%s", label->valuestring);
    }
    if (source->memory.has_failed)
        json_fail(config, PN_NO_MEMORY, "out of memory");
}

static void read_architecture(json_reader *config, model_source *source) {
    const char *type = json_read_string(config, "model_type", "");
    char supported[512] = "";
    for (size_t i = 0, length = 0; i < COUNT(families); i++) {
        if (strcmp(type, families[i]->model_type) == 0)
            source->family = families[i];
        length += (size_t)snprintf(supported + length, sizeof supported - length, "%s%s", i ? ", " : "",
                                   families[i]->model_type);
    }
    if (!source->family) {
        json_fail(config, PN_UNSUPPORTED, "model_type \"%.80s\" is not supported; these are: %s", type,
                  supported);
        return;
    }
    source->family->read_config(config, &source->stored);
    check_common_settings(config, &source->stored);
    if (config->status == PN_OK)
        config->status = spec_finish(&source->stored, config->path, PN_BAD_FILE, config->error);
    source->generation.unsupported_setting = find_cache_eviction(config, source);
    if (config->status == PN_OK && source->stored.head == HEAD_CLASSIFIER)
        read_labels(config, source);
    if (source->stored.kind == PN_ENCODER_DECODER) // translation and question answering decode greedily
        source->generation.sampling.temperature = 0;
}

static void read_bos_token(json_reader *config, model_source *source) {
    const cJSON *token = json_get(config->object, "decoder_start_token_id");
    if (!token || source->stored.kind != PN_ENCODER_DECODER)
        token = json_get(config->object, "bos_token_id");
    if (cJSON_IsNumber(token))
        source->generation.bos_token = token->valueint;
}

static void read_eos_tokens(json_reader *config, generation_config *generation) {
    const cJSON *tokens = json_get(config->object, "eos_token_id");
    const bool is_list = tokens && cJSON_IsArray(tokens);
    for (const cJSON *token = is_list ? tokens->child : tokens; token;
         token = is_list ? token->next : nullptr) {
        if (!cJSON_IsNumber(token) || generation->eos_token_count == MAX_EOS_TOKENS)
            json_fail(config, PN_BAD_FILE, "eos_token_id must be an id or a list of up to %d",
                      MAX_EOS_TOKENS);
        else
            generation->eos_tokens[generation->eos_token_count++] = token->valueint;
    }
}

static const char *find_unsupported_generation_setting(json_reader *config) {
    const char *key = find_unsupported_setting(config->object, unsupported_in_generation);
    if (key)
        return key;
    if (strcmp(json_read_string(config, "cache_implementation", ""), "quantized") == 0)
        return "cache_implementation";
    if (json_read_bool(config, "do_sample", false))
        return find_unsupported_setting(config->object, unsupported_in_sampling);
    const bool is_contrastive_search =
        json_read_number(config, "penalty_alpha", 0) > 0 && json_read_number(config, "top_k", 50) > 1;
    return is_contrastive_search ? "penalty_alpha" : nullptr;
}

// With do_sample, an absent key has transformers' default. Old config.json files list every default, so
// do_sample = false selects greedy decoding only in generation_config.json.
static void read_generation(json_reader *config, bool is_generation_config, generation_config *generation) {
    read_eos_tokens(config, generation);
    if (!generation->unsupported_setting)
        generation->unsupported_setting = find_unsupported_generation_setting(config);
    pn_sampling *sampling = &generation->sampling;
    if (json_read_bool(config, "do_sample", false)) {
        const double top_p = json_read_number(config, "top_p", 1);
        sampling->temperature = (float)json_read_number(config, "temperature", 1);
        sampling->top_k = json_read_count(config, "top_k", 50);
        // In transformers 0 keeps one token; in pn_sampling it disables the filter.
        sampling->top_p = top_p >= 0 && top_p < FLT_MIN ? FLT_MIN : (float)fmin(top_p, 1);
        sampling->min_p = (float)json_read_number(config, "min_p", 0);
    } else if (is_generation_config && json_get(config->object, "do_sample")) {
        sampling->temperature = 0;
    }
    sampling->repeat_penalty = (float)json_read_number(config, "repetition_penalty", 1);
}

// As in transformers, generation_config.json replaces all of config.json's generation settings. Only the BOS
// token carries over, where transformers would fail without one.
static pn_status read_file(model_source *source, bool is_generation_config, pn_error *error) {
    char path[PATH_SIZE];
    cJSON *object = nullptr;
    TRY(path_join(path, source->name, is_generation_config ? "generation_config.json" : "config.json",
                  error));
    TRY(json_load(path, &object, error));
    json_reader config = {.object = object, .path = path, .error = error};
    if (!is_generation_config)
        read_architecture(&config, source);
    read_bos_token(&config, source);
    if (is_generation_config || !file_exists(source->name, "generation_config.json"))
        read_generation(&config, is_generation_config, &source->generation);
    cJSON_Delete(object);
    return config.status;
}

pn_status config_read(model_source *source, pn_error *error) {
    if (!file_exists(source->name, "config.json"))
        return FAIL(error, PN_NOT_FOUND, "%s: no config.json; give a directory written by save_pretrained",
                    source->name);
    source->generation.bos_token = -1;
    TRY(read_file(source, false, error));
    return file_exists(source->name, "generation_config.json") ? read_file(source, true, error) : PN_OK;
}

pn_status config_check(const char *directory, pn_error *error) {
    model_source source = {.name = directory, .stored = spec_get_defaults()};
    const pn_status status = read_file(&source, false, error);
    arena_free(&source.memory);
    return status;
}
