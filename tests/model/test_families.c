// Each family beyond GPT-2 on a tiny checkpoint: against transformers, and for invariance to how it is run.
#include "support/command.h"
#include "support/golden.h"

static const char *const generative_models[] = {
    "llama",    "llama3",   "mistral", "gemma",   "gemma2", "bloom", "gpt_neo", "opt",
    "opt-post", "gpt_neox", "t5",      "flan-t5", "qwen2",  "qwen3", "olmo2",   "gemma3"};
enum { VOCAB = 67, TOKEN_COUNT = 70 };

static const char *get_model_directory(const char *name) {
    static char path[PATH_SIZE];
    snprintf(path, sizeof path, MODELS "%s", name);
    return path;
}

static bool is_encoder_decoder(test_model opened_model) {
    return pn_model_describe(opened_model.model)->kind == PN_ENCODER_DECODER;
}

static void assert_matches_transformers(const char *directory, const char *name) {
    cJSON *golden = load_golden(name);
    for (const char *const *kernels = get_kernel_paths(); *kernels; kernels++) {
        const test_model opened_model = open_model(directory, nullptr, *kernels);
        assert_logits_match(opened_model, golden, name);
        assert_int_equal(pn_model_describe(opened_model.model)->parameters,
                         get_member_number(golden, "parameters"));
        close_model(opened_model);
    }
    cJSON_Delete(golden);
}

TEST(every_family_has_the_logits_and_parameters_of_transformers) {
    for (size_t i = 0; i < COUNT(generative_models); i++)
        assert_matches_transformers(get_model_directory(generative_models[i]), generative_models[i]);
}

TEST(legacy_rope_settings_are_equivalent) {
    const char *directory = copy_model("llama3");
    set_key(directory, "config.json", "rope_parameters", nullptr);
    set_key(directory, "config.json", "rope_theta", "500");
    set_key(directory, "config.json", "rope_scaling",
            "{\"rope_type\":\"llama3\",\"factor\":8,\"low_freq_factor\":1,\"high_freq_factor\":4,"
            "\"original_max_position_embeddings\":48}");
    assert_matches_transformers(directory, "llama3");
    directory = copy_model("mistral");
    set_key(directory, "config.json", "rope_parameters", nullptr);
    set_key(directory, "config.json", "rope_scaling", "{\"type\":\"linear\",\"factor\":2}");
    assert_matches_transformers(directory, "mistral");
}

TEST(gpt_neo_expands_attention_types_without_attention_layers) {
    const char *directory = copy_model("gpt_neo");
    set_key(directory, "config.json", "attention_layers", nullptr);
    assert_matches_transformers(directory, "gpt_neo");
}

TEST(flan_t5_saved_by_transformers_5_has_an_untied_unscaled_head) {
    const char *directory = copy_model("flan-t5");
    set_key(directory, "config.json", "tie_word_embeddings", "true");
    set_key(directory, "config.json", "scale_decoder_outputs", "false");
    assert_matches_transformers(directory, "flan-t5");
}

TEST(t5_is_greedy_by_default) {
    const test_model opened_model = open_model(MODELS "t5", nullptr, nullptr);
    assert_true(pn_model_describe(opened_model.model)->sampling.temperature == 0);
    close_model(opened_model);
}

TEST(an_absent_sliding_window_is_4096_and_a_null_one_is_none) {
    const char *directory = copy_model("mistral");
    set_key(directory, "config.json", "sliding_window", nullptr);
    test_model opened_model = open_model(directory, nullptr, nullptr);
    assert_contains(pn_model_spec(opened_model.model), "\"window\":4096");
    close_model(opened_model);
    set_key(directory, "config.json", "sliding_window", "null");
    opened_model = open_model(directory, nullptr, nullptr);
    assert_null(strstr(pn_model_spec(opened_model.model), "window"));
    close_model(opened_model);
}

enum { PROMPT_COUNT = 20, NEW_TOKEN_COUNT = 24 };

typedef struct {
    int32_t tokens[PROMPT_COUNT][NEW_TOKEN_COUNT];
    size_t counts[PROMPT_COUNT];
} generated_tokens;

static bool append_token(void *user, const pn_piece *piece) {
    generated_tokens *out = user;
    out->tokens[piece->sequence][out->counts[piece->sequence]++] = piece->token;
    return true;
}

static generated_tokens generate_greedily(test_model opened_model, pn_generation *sequences, size_t count,
                                          pn_drafting drafting) {
    generated_tokens out = {};
    const pn_generate_options options = {.max_tokens = NEW_TOKEN_COUNT,
                                         .sampling = &(pn_sampling){},
                                         .ignore_eos = true,
                                         .drafting = drafting,
                                         .on_piece = append_token,
                                         .user = &out};
    assert_ok(pn_generate(opened_model.context, &options, sequences, count, &error));
    return out;
}

TEST(every_family_continues_a_prompt_as_transformers_does_with_or_without_a_draft) {
    for (size_t i = 0; i < COUNT(generative_models); i++) {
        cJSON *golden = load_golden(generative_models[i]);
        const test_model opened_model =
            open_model(get_model_directory(generative_models[i]), nullptr, nullptr);
        size_t count, prompt_count;
        int32_t *prompt = get_golden_tokens(golden, "prompt", &prompt_count);
        int32_t *expected = get_golden_tokens(golden, "greedy", &count);
        for (pn_drafting drafting = PN_DRAFT_NEVER; drafting <= PN_DRAFT_ALWAYS; drafting++) {
            pn_generation sequence = {.prompt = prompt, .prompt_count = prompt_count};
            const generated_tokens out = generate_greedily(opened_model, &sequence, 1, drafting);
            assert_memory_equal(out.tokens[0], expected, count * sizeof *expected);
            assert_int_equal(sequence.accepted > 0, drafting == PN_DRAFT_ALWAYS);
        }
        free(prompt);
        free(expected);
        close_model(opened_model);
        cJSON_Delete(golden);
    }
}

static void draw_tokens(uint64_t *seed, int32_t *tokens, size_t count) {
    for (size_t i = 0; i < count; i++)
        tokens[i] = (int32_t)draw_random_index(seed, VOCAB);
}

TEST(generation_is_batch_invariant) {
    uint64_t seed = 1;
    int32_t tokens[PROMPT_COUNT + 50];
    draw_tokens(&seed, tokens, COUNT(tokens));
    for (size_t i = 0; i < COUNT(generative_models); i++) {
        const test_model opened_model =
            open_model(get_model_directory(generative_models[i]), nullptr, nullptr);
        pn_generation sequences[PROMPT_COUNT];
        for (size_t s = 0; s < PROMPT_COUNT; s++)
            sequences[s] =
                (pn_generation){.prompt = tokens + s, .prompt_count = 1 + draw_random_index(&seed, 50)};
        const generated_tokens batched =
            generate_greedily(opened_model, sequences, PROMPT_COUNT, PN_DRAFT_NEVER);
        for (size_t s = 0; s < PROMPT_COUNT; s++) {
            const generated_tokens unbatched =
                generate_greedily(opened_model, &sequences[s], 1, PN_DRAFT_NEVER);
            assert_memory_equal(unbatched.tokens[0], batched.tokens[s], sizeof unbatched.tokens[0]);
        }
        close_model(opened_model);
    }
}

// The logits of fixed tokens, in chunks of random sizes up to `max_chunk_size`.
static void run_in_chunks(const pn_model *model, int threads, uint32_t max_chunk_size,
                          float logits[TOKEN_COUNT][VOCAB]) {
    uint64_t seed = 2;
    int32_t tokens[TOKEN_COUNT];
    draw_tokens(&seed, tokens, TOKEN_COUNT);
    pn_context *context;
    assert_ok(pn_context_open(model, threads, &context, &error));
    if (pn_model_describe(model)->kind == PN_ENCODER_DECODER)
        assert_ok(pn_read_source(context, tokens + 5, 40, &error));
    for (size_t position = 0, count; position < TOKEN_COUNT; position += count) {
        count = min_size(1 + draw_random_index(&seed, max_chunk_size), TOKEN_COUNT - position);
        assert_ok(pn_forward(context, tokens + position, count, count, logits[position], &error));
    }
    pn_context_close(context);
}

TEST(logits_are_bit_identical_across_chunks_threads_and_instruction_sets) {
    static float expected[TOKEN_COUNT][VOCAB], actual[TOKEN_COUNT][VOCAB];
    if (!get_kernel_paths()[1])
        skip();
    for (size_t i = 0; i < COUNT(generative_models); i++)
        for (const char *const *kernels = get_kernel_paths(); kernels[1]; kernels++) {
            const test_model opened_model =
                open_model(get_model_directory(generative_models[i]), nullptr, *kernels);
            if (kernels == get_kernel_paths())
                run_in_chunks(opened_model.model, 1, 1, expected);
            for (int threads = 1; threads <= 3; threads++) {
                run_in_chunks(opened_model.model, threads, (uint32_t)(threads == 1 ? 1000 : 20 / threads),
                              actual);
                assert_memory_equal(actual, expected, sizeof expected);
            }
            close_model(opened_model);
        }
}

// The root mean square of the logit difference that `changes` causes, divided by that of the logits.
static double measure_relative_change(const char *name, const char *changes) {
    static float logits[2][TOKEN_COUNT][VOCAB];
    for (int i = 0; i < 2; i++) {
        const test_model opened_model = open_model(get_model_directory(name), i ? changes : nullptr, nullptr);
        run_in_chunks(opened_model.model, 1, 40, logits[i]);
        close_model(opened_model);
    }
    double squared_difference = 0, size = 0;
    for (size_t row = 0; row < TOKEN_COUNT; row++)
        for (size_t i = 0; i < VOCAB; i++) {
            squared_difference += pow(logits[1][row][i] - logits[0][row][i], 2);
            size += pow(logits[0][row][i], 2);
        }
    return sqrt(squared_difference / size);
}

TEST(every_family_can_be_quantized_and_rewired) {
    for (size_t i = 0; i < COUNT(generative_models); i++) {
        const double q8 = measure_relative_change(generative_models[i], "weights=q8"),
                     q4 = measure_relative_change(generative_models[i], "weights=q4");
        assert_true(q8 > 0 && q8 < 0.1 && q4 > q8 && q4 < 0.8);
        const char *const wirings[] = {"wiring=deepnorm", "wiring@0=parallel,wiring@1=after",
                                       "wiring=parallel,shared_norm=on"};
        for (size_t w = 0; w < COUNT(wirings); w++) {
            const double effect = measure_relative_change(generative_models[i], wirings[w]);
            assert_true(effect > 0.01 && isfinite(effect));
        }
    }
}

TEST(centering_makes_rms_norm_equal_layer_norm_or_is_rejected) {
    const char *const centered_models[] = {"gpt_neo", "opt", "gpt_neox"};
    for (size_t i = 0; i < COUNT(centered_models); i++) {
        assert_true(measure_relative_change(centered_models[i], "weights=f32,center=on,norm=rms") < 1e-4);
        assert_true(measure_relative_change(centered_models[i], "norm=rms") > 1e-2);
    }
    const char *const rejected_models[] = {"llama", "bloom", "opt-post", "t5", "bert"};
    pn_model *model;
    for (size_t i = 0; i < COUNT(rejected_models); i++)
        assert_fails(pn_model_open(get_model_directory(rejected_models[i]),
                                   &(pn_model_options){.changes = "center=on"}, &model, &error),
                     PN_INVALID, "center=on");
}

typedef struct {
    float stream[64]; // of the latest step
    size_t width;
    int attention_counts[5], norms;
    const pn_model *model;
} probe_state;

static void record_step(void *user, const pn_step *step) {
    probe_state *w = user;
    assert_false(step->draft);
    if (step->kind == PN_STEP_ATTENTION) {
        w->attention_counts[step->layer]++;
        w->norms += strstr(pn_model_spec(w->model), "qk_norm") ? 2 : 0; // they run inside this step
    }
    if (step->update_norm)
        assert_ptr_equal(step->update_norm, pn_model_norm(w->model, w->norms++));
    if (step->norm)
        assert_ptr_equal(step->norm, pn_model_norm(w->model, w->norms++));
    if (step->stream)
        memcpy(w->stream, step->stream + (size_t)(step->rows - 1) * step->stride, w->width * sizeof(float));
}

TEST(probe_reports_norms_in_order_and_the_final_residual_unembeds_to_the_logits) {
    const int32_t tokens[] = {5, 6, 7};
    for (size_t i = 0; i < COUNT(generative_models); i++) {
        const test_model opened_model =
            open_model(get_model_directory(generative_models[i]), nullptr, nullptr);
        const pn_model_info *info = pn_model_describe(opened_model.model);
        probe_state w = {.width = (size_t)info->width, .model = opened_model.model};
        pn_context_probe(opened_model.context,
                         &(pn_probe){.on_step = record_step, .user = &w, .tensors = true});
        if (is_encoder_decoder(opened_model))
            assert_ok(pn_read_source(opened_model.context, tokens, 2, &error));
        float logits[VOCAB], lens[VOCAB];
        assert_ok(pn_forward(opened_model.context, tokens, COUNT(tokens), 1, logits, &error));
        assert_ok(pn_unembed(opened_model.context, w.stream, 1, lens, &error));
        for (size_t t = 0; t < VOCAB; t++)
            assert_close(lens[t], logits[t], 1e-5, 0);
        assert_int_equal(w.norms, info->norms);
        for (int layer = 0; layer < info->layers; layer++)
            assert_int_equal(w.attention_counts[layer],
                             is_encoder_decoder(opened_model) && layer >= info->encoder_layers ? 3 : 1);
        close_model(opened_model);
    }
}

TEST(unsupported_or_inconsistent_settings_are_rejected_by_name) {
    static const struct {
        const char *model, *key, *value;
        pn_status status;
        const char *message;
    } cases[] = {
        {"llama", "rope_parameters", "{\"rope_type\":\"yarn\",\"factor\":2}", PN_UNSUPPORTED, "yarn"},
        {"llama", "rope_scaling", "{\"type\":\"dynamic\",\"factor\":2}", PN_UNSUPPORTED, "dynamic"},
        {"llama", "rope_scaling", "4", PN_BAD_FILE, "rope_scaling must be an object"},
        {"llama3", "partial_rotary_factor", "0.5", PN_UNSUPPORTED, "partial_rotary_factor"},
        {"llama", "num_key_value_heads", "2", PN_BAD_FILE, "kv_heads must divide heads"},
        {"llama", "num_key_value_heads", "0", PN_BAD_FILE, "kv_heads is 0"},
        {"llama", "hidden_size", "131070", PN_BAD_FILE, "has shape [24]"},
        {"llama", "num_hidden_layers", "4096", PN_BAD_FILE, "layers.2.input_layernorm.weight is missing"},
        {"gemma", "use_bidirectional_attention", "true", PN_UNSUPPORTED, "use_bidirectional_attention"},
        {"gemma2", "layer_types", "[\"full_attention\",\"full_attention\",\"chunked_attention\"]",
         PN_UNSUPPORTED, "layer_types"},
        {"gpt_neo", "attention_types", "[[[\"global\"],1],[[\"sparse\"],1]]", PN_UNSUPPORTED,
         "attention_types"},
        {"gemma3", "use_bidirectional_attention", "true", PN_UNSUPPORTED, "use_bidirectional_attention"},
        {"gemma3", "rope_parameters", "{\"sliding_attention\":{\"rope_type\":\"yarn\"}}", PN_UNSUPPORTED,
         "yarn"},
        {"gemma3", "rope_parameters", "{\"sliding_attention\":{\"rope_type\":\"llama3\",\"factor\":2}}",
         PN_UNSUPPORTED, "llama3"},
        {"gemma3", "rope_scaling", "{\"rope_type\":\"linear\",\"factor\":2}", PN_UNSUPPORTED, "rope_scaling"},
        {"qwen3", "rope_scaling", "{\"rope_type\":\"yarn\",\"factor\":4}", PN_UNSUPPORTED, "yarn"},
        {"gpt_neo", "attention_types", "[7,[[],4096],[3,2]]", PN_UNSUPPORTED, "attention_types"},
        {"gpt_neox", "rope_parameters", "{\"partial_rotary_factor\":0.2}", PN_BAD_FILE,
         "rotary_dim must be even"},
        {"bloom", "apply_residual_connection_post_layernorm", "true", PN_UNSUPPORTED, "apply_residual"},
        {"opt", "layer_norm_elementwise_affine", "false", PN_UNSUPPORTED, "elementwise_affine"},
        {"opt", "max_position_embeddings", "16000000", PN_BAD_FILE, "embed_positions.weight has shape"},
        {"bert", "position_embedding_type", "\"relative_key\"", PN_UNSUPPORTED, "relative_key"},
        {"bert", "is_decoder", "true", PN_UNSUPPORTED, "is_decoder"},
        {"t5", "dense_act_fn", "\"mish\"", PN_UNSUPPORTED, "mish"},
        {"t5", "d_ff", "1000000", PN_BAD_FILE, "wi.weight has shape"},
        {"t5", "relative_attention_max_distance", "6", PN_BAD_FILE, "bucket_distance"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *directory = copy_model(cases[i].model);
        set_key(directory, "config.json", "attention_layers", nullptr); // it would override attention_types
        set_key(directory, "config.json", cases[i].key, cases[i].value);
        pn_model *model;
        assert_fails(pn_model_open(directory, nullptr, &model, &error), cases[i].status, cases[i].message);
    }
}

TEST(a_printed_spec_is_a_preset_of_the_same_model) {
    for (size_t i = 0; i < COUNT(generative_models); i++) {
        const test_model trained = open_model(get_model_directory(generative_models[i]), nullptr, nullptr);
        const char *directory = create_temp_directory(), *spec = pn_model_spec(trained.model);
        write_file(directory, "preset.json", spec, strlen(spec));
        char path[PATH_SIZE];
        assert_ok(path_join(path, directory, "preset.json", &error));
        const test_model preset = open_model(path, nullptr, nullptr);
        assert_string_equal(pn_model_spec(preset.model), spec);
        static float logits[TOKEN_COUNT][VOCAB];
        run_in_chunks(preset.model, 1, 40, logits);
        assert_true(isfinite(logits[TOKEN_COUNT - 1][0]) &&
                    logits[TOKEN_COUNT - 1][0] != logits[TOKEN_COUNT - 1][1]);
        close_model(preset);
        close_model(trained);
    }
}

// PaLM has one norm in each layer and a final norm, no biases, and one head of keys and of values.
TEST(palm_preset_has_the_layer_of_the_paper) {
    enum { WIDTH = 64, QUERIES = 16 * 256 };
    const test_model opened_model = open_model("palm-8b", "width=64,layers=2,vocab=67", nullptr);
    const pn_model_info *info = pn_model_describe(opened_model.model);
    assert_int_equal(info->norms, 3);
    assert_int_equal(info->parameters, WIDTH * (VOCAB + 1 + 2 * (1 + 2 * QUERIES + 2 * 256 + 3 * 4 * WIDTH)));
    close_model(opened_model);
}

TEST(layer_types_default_to_the_pattern_of_the_family) {
    const char *directory = copy_model("qwen2");
    set_key(directory, "config.json", "layer_types", nullptr);
    assert_matches_transformers(directory, "qwen2");
    directory = copy_model("gemma3");
    set_key(directory, "config.json", "layer_types", nullptr);
    set_key(directory, "config.json", "sliding_window_pattern", "3");
    assert_matches_transformers(directory, "gemma3");
}

// Published Qwen configs have a sliding_window that use_sliding_window = false disables.
TEST(qwen_ignores_a_disabled_sliding_window) {
    const char *directory = copy_model("qwen3");
    set_key(directory, "config.json", "layer_types", nullptr);
    set_key(directory, "config.json", "sliding_window", "5");
    set_key(directory, "config.json", "max_window_layers", "0");
    assert_matches_transformers(directory, "qwen3");
    const test_model opened_model = open_model(directory, nullptr, nullptr);
    generate_greedily(opened_model, &(pn_generation){.prompt = (const int32_t[]){5}, .prompt_count = 1}, 1,
                      PN_DRAFT_NEVER);
    close_model(opened_model);
}

TEST(gemma3_applies_legacy_rope_scaling_to_full_attention_only) {
    const char *directory = copy_model("gemma3");
    set_key(directory, "config.json", "rope_parameters", nullptr);
    set_key(directory, "config.json", "rope_scaling", "{\"rope_type\":\"linear\",\"factor\":8}");
    set_key(directory, "config.json", "rope_local_base_freq", "70");
    const test_model opened_model = open_model(directory, nullptr, nullptr);
    assert_contains(pn_model_spec(opened_model.model),
                    "\"rotary_base\":1000000,\"rotary_factor\":8,\"window_rotary_base\":70,\"window_layers@");
    close_model(opened_model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_family_has_the_logits_and_parameters_of_transformers),
        cmocka_unit_test(legacy_rope_settings_are_equivalent),
        cmocka_unit_test(gpt_neo_expands_attention_types_without_attention_layers),
        cmocka_unit_test(flan_t5_saved_by_transformers_5_has_an_untied_unscaled_head),
        cmocka_unit_test(t5_is_greedy_by_default),
        cmocka_unit_test(an_absent_sliding_window_is_4096_and_a_null_one_is_none),
        cmocka_unit_test(every_family_continues_a_prompt_as_transformers_does_with_or_without_a_draft),
        cmocka_unit_test(generation_is_batch_invariant),
        cmocka_unit_test(logits_are_bit_identical_across_chunks_threads_and_instruction_sets),
        cmocka_unit_test(every_family_can_be_quantized_and_rewired),
        cmocka_unit_test(centering_makes_rms_norm_equal_layer_norm_or_is_rejected),
        cmocka_unit_test(probe_reports_norms_in_order_and_the_final_residual_unembeds_to_the_logits),
        cmocka_unit_test(unsupported_or_inconsistent_settings_are_rejected_by_name),
        cmocka_unit_test(a_printed_spec_is_a_preset_of_the_same_model),
        cmocka_unit_test(palm_preset_has_the_layer_of_the_paper),
        cmocka_unit_test(layer_types_default_to_the_pattern_of_the_family),
        cmocka_unit_test(qwen_ignores_a_disabled_sliding_window),
        cmocka_unit_test(gemma3_applies_legacy_rope_scaling_to_full_attention_only),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
