// `compare` on the built-in models, and on real GPT-2, GPT-1, BERT and T5.
#include "tools/compare_helpers.h"

// On models/sample.txt, in windows of 256 tokens that overlap by one. From transformers in float64.
static const struct {
    const char *name;
    double expected_perplexity;
} built_in_models[] = {{"tiny-pre", 65.64435}, {"tiny-post", 68.30143}, {"tiny-deepnorm", 62.76741}};

TEST(default_comparison_matches_transformers_and_leads_with_the_answer) {
    const char *directory = create_temp_directory();
    const cJSON *result = parse_output_json(run_shell(directory, "prenorm compare --offline --json"));
    assert_contains(get_member_string(get_member(result, "answer"), "stability"),
                    "Pre-Norm trains more stably");
    for (int i = 0; i < (int)COUNT(built_in_models); i++) {
        const cJSON *model = get_element(result, "models", i);
        assert_string_equal(get_member_string(model, "name"), built_in_models[i].name);
        assert_close(get_member_number(model, "perplexity"), built_in_models[i].expected_perplexity, 0, 1e-5);
        assert_true(get_member_number(model, "bits_per_byte") < 2);
    }
}

TEST(rewired_gpt2_loses_to_gpt2) {
    const cJSON *result = parse_output_json(run_prenorm("compare", "--json", "gpt2"));
    assert_int_equal(get_member_number(result, "kind"), 1);
    assert_string_equal(get_member_string(get_element(result, "models", 1), "name"), "gpt2:wiring=post");
    assert_true(get_member_number(get_element(result, "models", 0), "bits_per_byte") < 1.5);
    assert_true(get_member_number(get_element(result, "models", 1), "bits_per_byte") > 5);
    assert_string_equal(get_member_string(result, "winner"), "gpt2");
}

TEST(rms_norm_matches_gpt2_only_once_the_weights_are_centred) {
    cJSON *golden = load_golden("real-gpt2");
    const cJSON *result =
        parse_output_json(run_prenorm("compare", "--json", "gpt2", "gpt2:center=on,norm=rms", "gpt2:norm=rms",
                                      "-n", "24", "-p", get_member_string(golden, "prompt")));
    assert_string_equal(get_member_string(get_element(result, "models", 1), "text"),
                        get_member_string(golden, "text"));
    assert_close(get_member_number(get_element(result, "models", 1), "kl"), 0, 1e-7, 0);
    assert_true(get_member_number(get_element(result, "models", 2), "kl") > 1e-4);
    cJSON_Delete(golden);
}

TEST(gpt1_is_compared_in_bits_per_byte_on_lowercased_text) {
    const cJSON *result =
        parse_output_json(run_prenorm("compare", "--json", "gpt2", "openai-gpt", "-n", "4", "-p",
                                      "She  opened the DOOR\nand saw a ☃ in the garden."));
    assert_int_equal(get_member_number(result, "kind"), 2);
    assert_int_equal(get_member_number(result, "window"), 512);
    assert_string_equal(get_member_string(result, "prompt"),
                        "she opened the door and saw a ☃ in the garden.");
    assert_int_equal(get_member_number(get_element(result, "models", 0), "unknown_tokens"), 0);
    assert_int_equal(get_member_number(get_element(result, "models", 1), "unknown_tokens"), 1);
    assert_true(cJSON_IsNull(get_member(get_element(result, "models", 1), "kl")));
}

TEST(a_decoder_an_encoder_and_t5_can_be_compared) {
    const cJSON *result =
        parse_output_json(run_prenorm("compare", "--json", "gpt2", "bert-base-uncased", "t5-small", "-p",
                                      "translate english to german: the house is wonderful."));
    assert_true(get_member_number(get_element(result, "models", 0), "bits_per_byte") > 0);
    assert_true(cJSON_IsNull(get_member(get_element(result, "models", 1), "text")));
    assert_contains(get_member_string(get_element(result, "models", 2), "text"), "Haus");
    for (int i = 0; i < 3; i++)
        assert_true(
            get_member_number(cJSON_GetArrayItem(get_member(get_element(result, "models", i), "layers"), 11),
                              "residual_rms") > 0);
}

TEST(quantized_weights_meet_their_kl_limits) {
    const struct {
        const char *model;
        double max_q4_kl;
    } cases[] = {{"gpt2", 0.07}, {"HuggingFaceTB/SmolLM2-135M-Instruct", 0.15}};
    size_t size = 0;
    char *text = read_file("models/sample.txt", &size);
    *strchr(text + 2000, ' ') = 0;
    for (size_t i = 0; i < COUNT(cases); i++) {
        char q8[64], q4[64];
        snprintf(q8, sizeof q8, "%s:weights=q8", cases[i].model);
        snprintf(q4, sizeof q4, "%s:weights=q4", cases[i].model);
        const cJSON *result = parse_output_json(
            run_prenorm("compare", "--json", "-n", "0", "-c", "512", "-p", text, cases[i].model, q8, q4));
        assert_true(get_member_number(get_element(result, "models", 1), "kl") < 0.003);
        assert_true(get_member_number(get_element(result, "models", 2), "kl") < cases[i].max_q4_kl);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(default_comparison_matches_transformers_and_leads_with_the_answer),
        cmocka_unit_test(rewired_gpt2_loses_to_gpt2),
        cmocka_unit_test(rms_norm_matches_gpt2_only_once_the_weights_are_centred),
        cmocka_unit_test(gpt1_is_compared_in_bits_per_byte_on_lowercased_text),
        cmocka_unit_test(a_decoder_an_encoder_and_t5_can_be_compared),
        cmocka_unit_test(quantized_weights_meet_their_kl_limits),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
