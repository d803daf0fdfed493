// A checkpoint's settings and tensors give transformers' output, or an error or warning that names them.
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "model/weights.h"
#include "support/command.h"
#include "support/golden.h"

#define GENERATION_CONFIG "generation_config.json"
#define ADAPTER_CONFIG "adapter_config.json"
static constexpr int NEW_TOKEN_COUNT = 16;

static void set_keys(const char *directory, const char *name, const cJSON *settings) {
    for (const cJSON *setting = settings ? settings->child : nullptr; setting; setting = setting->next) {
        char *value = cJSON_PrintUnformatted(setting);
        set_key(directory, name, setting->string, value);
        free(value);
    }
}

static const char *copy_model_with_adapter(const char *name) {
    const char *directory = copy_model(name);
    char adapter_directory[PATH_SIZE];
    assert_ok(path_join(adapter_directory, "tests/fixtures/adapters", name, &error));
    copy_files(adapter_directory, directory);
    return directory;
}

// The checkpoint of a case of scripts/settings_fixtures.py.
static const char *create_checkpoint(const cJSON *test_case) {
    const char *name = get_member_string(test_case, "model");
    const char *directory = json_get(test_case, "adapter") ? copy_model_with_adapter(name) : copy_model(name);
    set_keys(directory, "config.json", json_get(test_case, "config"));
    const cJSON *renames = json_get(test_case, "rename");
    if (renames) {
        tensor_file file = read_tensors(directory);
        rename_tensor(&file, renames->child->string, renames->child->valuestring);
        write_tensors(directory, file, 0);
    }
    return directory;
}

TEST(config_keys_tensor_aliases_and_adapters_give_the_logits_of_transformers) {
    cJSON *golden = load_golden("settings");
    const cJSON *test_case;
    cJSON_ArrayForEach (test_case, get_member(golden, "logit_cases")) {
        char *label = cJSON_PrintUnformatted(test_case);
        *strstr(label, "\"tokens\"") = '\0';
        const test_model model = open_model(create_checkpoint(test_case), nullptr, nullptr);
        assert_logits_match(model, test_case, label);
        close_model(model);
        free(label);
    }
    cJSON_Delete(golden);
}

static bool append_token(void *user, const pn_piece *piece) {
    return piece->token < 0 || cJSON_AddItemToArray(user, cJSON_CreateNumber(piece->token));
}

// With the checkpoint's own sampling settings.
static pn_status generate_tokens(const char *directory, const int32_t *prompt, size_t prompt_count,
                                 cJSON *tokens, pn_error *error) {
    const test_model model = open_model(directory, nullptr, nullptr);
    const pn_generate_options options = {
        .max_tokens = NEW_TOKEN_COUNT, .on_piece = tokens ? append_token : nullptr, .user = tokens};
    pn_generation sequence = {.prompt = prompt, .prompt_count = prompt_count};
    const pn_status status = pn_generate(model.context, &options, &sequence, 1, error);
    close_model(model);
    return status;
}

TEST(generation_settings_give_the_tokens_of_transformers) {
    cJSON *golden = load_golden("settings");
    const cJSON *test_case;
    cJSON_ArrayForEach (test_case, get_member(golden, "generation_cases")) {
        const char *directory = create_checkpoint(test_case);
        write_file(directory, GENERATION_CONFIG, "{}", 2);
        set_keys(directory, GENERATION_CONFIG, json_get(test_case, "generation_config"));
        if (!json_get(test_case, "generation_config"))
            remove_file(directory, GENERATION_CONFIG);
        size_t prompt_count;
        int32_t *prompt = get_golden_tokens(test_case, "prompt", &prompt_count);
        cJSON *tokens = cJSON_CreateArray();
        assert_ok(generate_tokens(directory, prompt, prompt_count, tokens, &error));
        if (!cJSON_Compare(tokens, get_member(test_case, "tokens"), true))
            fail_test(__FILE__, __LINE__, "%s gives %s", cJSON_PrintUnformatted(test_case),
                      cJSON_PrintUnformatted(tokens));
        cJSON_Delete(tokens);
        free(prompt);
    }
    cJSON_Delete(golden);
}

TEST(unsupported_generation_settings_are_rejected_by_name) {
    static const struct {
        const char *file, *key, *value;
        bool samples;
    } cases[] = {
        {GENERATION_CONFIG, "stop_strings", "[\"x\"]", false},
        {GENERATION_CONFIG, "stop_strings", "\"x\"", false},
        {GENERATION_CONFIG, "guidance_scale", "1.5", false},
        {GENERATION_CONFIG, "exponential_decay_length_penalty", "[2, 1.5]", false},
        {GENERATION_CONFIG, "min_length", "2", false},
        {GENERATION_CONFIG, "forced_bos_token_id", "0", false},
        {GENERATION_CONFIG, "token_healing", "true", false},
        {GENERATION_CONFIG, "watermarking_config", "{}", false},
        {GENERATION_CONFIG, "cache_implementation", "\"quantized\"", false},
        {GENERATION_CONFIG, "penalty_alpha", "0.6", false},
        {GENERATION_CONFIG, "top_h", "0.4", true},
        {GENERATION_CONFIG, "typical_p", "0.9", true},
        {"config.json", "sliding_window", "8", false},
        {"config.json", "attention_chunk_size", "8", false},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *directory = copy_model("llama");
        set_key(directory, GENERATION_CONFIG, "do_sample", cases[i].samples ? "true" : nullptr);
        set_key(directory, cases[i].file, cases[i].key, cases[i].value);
        assert_fails(generate_tokens(directory, (int32_t[]){5}, 1, nullptr, &error), PN_UNSUPPORTED,
                     cases[i].key);
    }
}

TEST(unsupported_config_keys_are_rejected_without_the_weights) {
    static const char *const cases[][3] = {
        {"llama", "is_causal", "false"},
        {"bert", "is_causal", "true"},
        {"t5", "is_causal", "false"},
        {"t5", "is_encoder_decoder", "false"},
        {"llama", "per_layer_config", "{\"0\": {\"rms_norm_eps\": 1}}"},
        {"llama", "transformers_weights", "\"other.safetensors\""},
        {"llama", "configuration_files", "[\"config.4.0.0.json\"]"},
        {"gemma2", "rope_parameters", "{\"full_attention\": {\"rope_theta\": 5}}"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *directory = copy_model(cases[i][0]);
        remove_file(directory, "model.safetensors");
        assert_ok(pn_model_check_config(directory, &error));
        set_key(directory, "config.json", cases[i][1], cases[i][2]);
        assert_fails(pn_model_check_config(directory, &error), PN_UNSUPPORTED, cases[i][1]);
    }
}

TEST(unsupported_adapter_settings_are_rejected_by_name) {
    static const char *const cases[][2] = {{"peft_type", "\"IA3\""},
                                           {"use_dora", "true"},
                                           {"bias", "\"all\""},
                                           {"alpha_pattern", "{\"c_fc\": 1}"},
                                           {"modules_to_save", "[\"lm_head\"]"},
                                           {"init_lora_weights", "\"pissa\""}};
    pn_model *model;
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *directory = copy_model_with_adapter("gpt2");
        set_key(directory, ADAPTER_CONFIG, cases[i][0], cases[i][1]);
        assert_fails(pn_model_open(directory, nullptr, &model, &error), PN_UNSUPPORTED, cases[i][0]);
    }
}

TEST(an_adapter_must_match_its_config_and_the_model) {
    const char *directory = copy_model_with_adapter("gpt2");
    close_model(open_model(directory, "layers=1", nullptr));
    pn_model *model;
    set_key(directory, ADAPTER_CONFIG, "r", "4");
    assert_fails(pn_model_open(directory, nullptr, &model, &error), PN_BAD_FILE,
                 "adapter_config.json specifies [4, 48]");
    copy_files("tests/fixtures/adapters/gpt_neox", directory);
    assert_fails(pn_model_open(directory, nullptr, &model, &error), PN_UNSUPPORTED, "gpt_neox.layers.0");
    remove_file(directory, "adapter_model.safetensors");
    assert_fails(pn_model_open(directory, nullptr, &model, &error), PN_NOT_FOUND,
                 "adapter_model.safetensors");
}

TEST(different_encoder_and_decoder_embeddings_are_rejected) {
    const char *directory = copy_model("t5");
    tensor_file file = read_tensors(directory);
    add_tensor(&file, "encoder.embed_tokens.weight", "F32", "[67,16]", sizeof(float) * 67 * 16);
    write_tensors(directory, file, 0);
    pn_model *model;
    assert_fails(pn_model_open(directory, nullptr, &model, &error), PN_UNSUPPORTED,
                 "encoder.embed_tokens.weight");
}

// `expected` is a substring of the warning, or nullptr for no warning.
static void assert_warning(const char *directory, const char *changes, const char *expected) {
    const test_model model = open_model(directory, changes, nullptr);
    const char *warning = pn_model_describe(model.model)->warning;
    if (expected) {
        assert_non_null(warning);
        assert_contains(warning, expected);
    } else if (warning) {
        fail_test(__FILE__, __LINE__, "%s: %s", directory, warning);
    }
    close_model(model);
}

static const char *copy_model_with_tensor(const char *model_name, const char *tensor_name) {
    const char *directory = copy_model(model_name);
    tensor_file file = read_tensors(directory);
    add_tensor(&file, tensor_name, "F32", "[1]", sizeof(float));
    write_tensors(directory, file, 0);
    return directory;
}

TEST(unused_tensors_are_named_in_the_warning) {
    const char *directory = copy_model("llama");
    set_key(directory, "config.json", "attention_bias", "false");
    assert_warning(directory, nullptr, "8 stored tensors");
    assert_warning(directory, nullptr, "model.layers.0.self_attn.k_proj.bias");
    assert_warning(copy_model_with_tensor("llama", "lm_head.bias"), nullptr, "lm_head.bias");
    directory = copy_model("gpt2");
    set_key(directory, "config.json", "n_layer", "1");
    assert_warning(directory, nullptr, "h.1.");
}

TEST(buffers_other_heads_and_removed_layers_give_no_warning) {
    assert_warning(MODELS "gpt2", "layers=1,beta=off,final_norm=off", nullptr);
    assert_warning(MODELS "flan-t5", "layers=1,encoder_layers=1", nullptr);
    assert_warning(copy_model_with_tensor("gpt2", "transformer.h.0.attn.masked_bias"), nullptr, nullptr);
    assert_warning(copy_model_with_tensor("bert", "bert.pooler.dense.bias"), nullptr, nullptr);
    assert_warning(copy_model_with_tensor("roberta", "classifier.dense.bias"), nullptr, nullptr);
    for (const char *const *name = STRING_ARRAY("bloom", "gemma2", "gpt_neo", "gpt_neox", "opt-post", "t5");
         *name; name++)
        assert_warning(copy_model(*name), nullptr, nullptr);
}

// transformers reads every tensor of every listed shard, in the order of the shards' names.
TEST(the_last_shard_wins_and_may_be_in_a_subdirectory) {
    const char *directory = copy_model("gpt2");
    char path[PATH_SIZE];
    assert_ok(path_join(path, directory, "shards", &error));
    assert_int_equal(mkdir(path, 0700), 0);
    write_tensors(path, read_tensors(directory), 0);
    const tensor_file stale = read_tensors(directory);
    memset(stale.data, 0, stale.size);
    write_tensors(directory, stale, 0);
    char stale_path[PATH_SIZE];
    assert_ok(path_join(path, directory, "model.safetensors", &error));
    assert_ok(path_join(stale_path, directory, "a.safetensors", &error));
    assert_int_equal(rename(path, stale_path), 0);
    const char *index = "{\"weight_map\": {\"transformer.ln_f.bias\": \"shards/model.safetensors\", "
                        "\"transformer.wte.weight\": \"a.safetensors\"}}";
    write_file(directory, "model.safetensors.index.json", index, strlen(index));
    cJSON *golden = load_golden("gpt2");
    assert_golden_logits(directory, nullptr, golden);
    cJSON_Delete(golden);
}

TEST(truncation_during_loading_is_an_error) {
    const char *directory = copy_model("gpt2");
    char path[PATH_SIZE];
    assert_ok(path_join(path, directory, "model.safetensors", &error));
    model_source source;
    assert_ok(source_open(directory, nullptr, &source, &error));
    assert_int_equal(truncate(path, 100000), 0);
    arena memory = {};
    model_weights weights;
    thread_pool *pool;
    assert_ok(thread_pool_open(2, &pool, &error));
    assert_fails(weights_load(&source, kernels_get_variant(0), pool, &memory, &weights, &error), PN_IO,
                 "model.safetensors: the file was truncated during loading");
    thread_pool_close(pool);
    arena_free(&memory);
    source_close(&source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(config_keys_tensor_aliases_and_adapters_give_the_logits_of_transformers),
        cmocka_unit_test(generation_settings_give_the_tokens_of_transformers),
        cmocka_unit_test(unsupported_generation_settings_are_rejected_by_name),
        cmocka_unit_test(unsupported_config_keys_are_rejected_without_the_weights),
        cmocka_unit_test(unsupported_adapter_settings_are_rejected_by_name),
        cmocka_unit_test(an_adapter_must_match_its_config_and_the_model),
        cmocka_unit_test(different_encoder_and_decoder_embeddings_are_rejected),
        cmocka_unit_test(unused_tensors_are_named_in_the_warning),
        cmocka_unit_test(buffers_other_heads_and_removed_layers_give_no_warning),
        cmocka_unit_test(the_last_shard_wins_and_may_be_in_a_subdirectory),
        cmocka_unit_test(truncation_during_loading_is_an_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
