// Checkpoints, in each form in which they are published, give the logits of transformers.
#include "support/command.h"
#include "support/golden.h"

#define EMBEDDING "transformer.wte.weight"
enum { EMBEDDING_VALUES = 300 * 48, MAX_TOKENS = 32 };

static void assert_matches_golden(const char *directory, const char *name) {
    cJSON *golden = load_golden(name);
    assert_golden_logits(directory, nullptr, golden);
    cJSON_Delete(golden);
}

static pn_model_info get_model_info(const char *directory) {
    const test_model opened_model = open_model(directory, nullptr, nullptr);
    const pn_model_info info = *pn_model_describe(opened_model.model);
    close_model(opened_model);
    return info;
}

typedef struct {
    int32_t tokens[MAX_TOKENS];
    size_t count;
} token_list;

static bool append_token(void *user, const pn_piece *piece) {
    token_list *list = user;
    if (piece->token >= 0 && list->count < MAX_TOKENS)
        list->tokens[list->count++] = piece->token;
    return true;
}

// Greedy decoding gives the golden continuation up to the first `eos_token`, or all of it if that is -1.
static void assert_greedy_tokens(const char *directory, const char *name, int32_t eos_token) {
    cJSON *golden = load_golden(name);
    size_t prompt_count, count, count_before_eos = 0;
    int32_t *prompt = get_golden_tokens(golden, "prompt", &prompt_count);
    int32_t *expected = get_golden_tokens(golden, "greedy", &count);
    while (count_before_eos < count && expected[count_before_eos] != eos_token)
        count_before_eos++;
    const test_model opened_model = open_model(directory, nullptr, nullptr);
    token_list list = {};
    const pn_generate_options options = {.max_tokens = (int)count,
                                         .sampling = &(pn_sampling){},
                                         .ignore_eos = eos_token < 0,
                                         .on_piece = append_token,
                                         .user = &list};
    pn_generation sequence = {.prompt = prompt, .prompt_count = prompt_count};
    assert_ok(pn_generate(opened_model.context, &options, &sequence, 1, &error));
    assert_int_equal(sequence.stop_reason, eos_token < 0 ? PN_STOP_LENGTH : PN_STOP_EOS);
    assert_int_equal(sequence.count, count_before_eos);
    assert_memory_equal(list.tokens, expected, count_before_eos * sizeof *expected);
    close_model(opened_model);
    free(prompt);
    free(expected);
    cJSON_Delete(golden);
}

static void checkpoint_matches_transformers(void **state) {
    const char *name = *state;
    char directory[PATH_SIZE];
    assert_ok(path_join(directory, MODELS, name, &error));
    assert_matches_golden(directory, name);
    assert_greedy_tokens(directory, name, -1);
}
#define CHECKPOINT(id)                                                                                       \
    {.name = id "_matches_transformers", .test_func = checkpoint_matches_transformers, .initial_state = (id)}

TEST(sizes_are_those_of_the_config) {
    const pn_model_info info = get_model_info(MODELS "gpt2");
    assert_int_equal(info.context, 160);
    assert_int_equal(info.width, 48);
    assert_int_equal(info.layers, 2);
    assert_int_equal(info.norms, 5);
    assert_int_equal(info.bos_token, 299);
    const tensor_file file = read_tensors(MODELS "gpt2");
    assert_int_equal(info.parameters, file.size / sizeof(float));
    cJSON_Delete(file.header);
    free(file.data);
}

TEST(gpt1_has_no_final_norm) { assert_int_equal(get_model_info(MODELS "openai-gpt").norms, 4); }

TEST(transformer_prefix_is_optional) {
    for (const char *const *name = STRING_ARRAY("gpt2", "openai-gpt"); *name; name++) {
        const char *directory = copy_model(*name);
        const tensor_file file = read_tensors(directory);
        const cJSON *entry;
        cJSON_ArrayForEach (entry, file.header) {
            const char *dot = strchr(entry->string, '.');
            if (dot)
                memmove(entry->string, dot + 1, strlen(dot));
        }
        get_member(file.header, "h.0.ln_1.weight");
        write_tensors(directory, file, 0);
        assert_matches_golden(directory, *name);
    }
}

TEST(old_attention_buffers_are_ignored) {
    const char *directory = copy_model("gpt2");
    tensor_file file = read_tensors(directory);
    add_tensor(&file, "transformer.h.0.attn.bias", "F32", "[1,1,160,160]", sizeof(float) * 160 * 160);
    add_tensor(&file, "transformer.h.1.attn.bias", "BOOL", "[1,1,160,160]", (size_t)160 * 160);
    add_tensor(&file, "transformer.h.0.attn.masked_bias", "F32", "[]", sizeof(float));
    add_tensor(&file, "transformer.position_ids", "I64", "[1,0]", 0);
    write_tensors(directory, file, 0);
    assert_matches_golden(directory, "gpt2");
}

TEST(data_may_start_at_any_byte) {
    for (const char *const *name = STRING_ARRAY("gpt2", "gpt2-f16", "gpt2-bf16"); *name; name++) {
        const char *directory = copy_model(*name);
        for (size_t misalignment = 1; misalignment < 4; misalignment++) {
            write_tensors(directory, read_tensors(directory), misalignment);
            assert_matches_golden(directory, *name);
        }
    }
}

TEST(a_tied_matrix_may_be_stored_under_the_heads_name) {
    const char *directory = copy_model("gpt2");
    tensor_file file = read_tensors(directory);
    rename_tensor(&file, EMBEDDING, "lm_head.weight");
    write_tensors(directory, file, 0);
    assert_matches_golden(directory, "gpt2");
}

// A copy of gpt2 that also stores a head: its embedding times `scale`.
static const char *copy_with_stored_head(float scale) {
    const char *directory = copy_model("gpt2");
    tensor_file file = read_tensors(directory);
    float *head = add_tensor(&file, "lm_head.weight", "F32", "[300,48]", sizeof(float) * EMBEDDING_VALUES);
    const float *embedding = get_tensor_values(&file, EMBEDDING);
    for (size_t i = 0; i < EMBEDDING_VALUES; i++)
        head[i] = scale * embedding[i];
    write_tensors(directory, file, 0);
    return directory;
}

TEST(a_tied_matrix_may_be_stored_twice) { assert_matches_golden(copy_with_stored_head(1), "gpt2"); }

TEST(a_stored_head_that_differs_is_used_though_the_config_ties_it) {
    cJSON *golden = load_golden("gpt2"), *logit;
    cJSON_ArrayForEach (logit, get_member(golden, "logits"))
        logit->valuedouble *= -1;
    assert_golden_logits(copy_with_stored_head(-1), nullptr, golden);
    cJSON_Delete(golden);
}

TEST(absent_settings_take_the_familys_defaults) {
    const char *directory = copy_model("gpt2");
    const char *config = "{\"model_type\": \"gpt2\", \"n_embd\": 48, \"n_head\": 3, \"n_layer\": 2, "
                         "\"n_positions\": 160, \"vocab_size\": 300, \"some_limit\": Infinity}";
    write_file(directory, "config.json", config, strlen(config));
    remove_file(directory, "generation_config.json");
    assert_matches_golden(directory, "gpt2");
}

TEST(tensor_dtype_overrides_the_config) {
    const char *directory = copy_model("gpt2");
    set_key(directory, "config.json", "dtype", "\"bfloat16\"");
    assert_matches_golden(directory, "gpt2");
}

TEST(a_fine_tune_has_its_added_tokens) {
    pn_tokenizer *tokenizer;
    assert_ok(pn_tokenizer_open(MODELS "gpt2-finetune", &tokenizer, &error));
    const char *text = "<|user|><|end|>";
    int32_t *tokens;
    size_t count;
    assert_ok(pn_encode(tokenizer, text, strlen(text), false, &tokens, &count, &error));
    assert_int_equal(count, 2);
    assert_int_equal(tokens[0], 300);
    assert_int_equal(tokens[1], 301);
    assert_int_equal(pn_tokenizer_size(tokenizer), 302);
    assert_int_equal(get_model_info(MODELS "gpt2-finetune").vocab, 304);
    pn_free(tokens);
    pn_tokenizer_close(tokenizer);
}

TEST(a_fine_tune_stops_at_its_eos_token) {
    assert_greedy_tokens(MODELS "gpt2-finetune", "gpt2-finetune", 301);
    const char *directory = copy_model("gpt2-finetune");
    set_key(directory, "generation_config.json", "eos_token_id", "[299, 301]");
    assert_greedy_tokens(directory, "gpt2-finetune", 301);
    remove_file(directory, "generation_config.json");
    set_key(directory, "config.json", "eos_token_id", "301");
    assert_greedy_tokens(directory, "gpt2-finetune", 301);
}

TEST(sampling_is_the_checkpoints_if_it_sets_do_sample) {
    const pn_sampling configured = get_model_info(MODELS "gpt2-finetune").sampling;
    assert_close(configured.temperature, 0.6, 1e-6, 0);
    assert_close(configured.top_p, 0.9, 1e-6, 0);
    assert_int_equal(configured.top_k, 50); // transformers' default
    const pn_sampling default_value = get_model_info(MODELS "gpt2").sampling;
    assert_close(default_value.temperature, 0.8, 1e-6, 0);
    assert_close(default_value.top_p, 0.95, 1e-6, 0);
    assert_int_equal(default_value.top_k, 40);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CHECKPOINT("gpt2"),
        CHECKPOINT("gpt2-f16"),
        CHECKPOINT("gpt2-bf16"),
        CHECKPOINT("gpt2-sharded"),
        CHECKPOINT("gpt2-options"),
        CHECKPOINT("gpt2-finetune"),
        CHECKPOINT("openai-gpt"),
        cmocka_unit_test(sizes_are_those_of_the_config),
        cmocka_unit_test(gpt1_has_no_final_norm),
        cmocka_unit_test(transformer_prefix_is_optional),
        cmocka_unit_test(old_attention_buffers_are_ignored),
        cmocka_unit_test(data_may_start_at_any_byte),
        cmocka_unit_test(a_tied_matrix_may_be_stored_under_the_heads_name),
        cmocka_unit_test(a_tied_matrix_may_be_stored_twice),
        cmocka_unit_test(a_stored_head_that_differs_is_used_though_the_config_ties_it),
        cmocka_unit_test(absent_settings_take_the_familys_defaults),
        cmocka_unit_test(tensor_dtype_overrides_the_config),
        cmocka_unit_test(a_fine_tune_has_its_added_tokens),
        cmocka_unit_test(a_fine_tune_stops_at_its_eos_token),
        cmocka_unit_test(sampling_is_the_checkpoints_if_it_sets_do_sample),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
