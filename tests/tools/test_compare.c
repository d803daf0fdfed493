// `compare` on GPT-2's architecture: scores, layer statistics, the logit lens, continuations and the depth
// sweep.
#include "compare/statistics.h"
#include "tools/compare_helpers.h"

#define TEXT "The norm keeps the stream in range, and the sum follows it."

TEST(scores_and_layers_match_pytorch_over_several_windows) {
    cJSON *golden = load_golden("compare");
    for (const cJSON *expected = get_member(golden, "models")->child; expected; expected = expected->next) {
        char name[256];
        snprintf(name, sizeof name, TINY_GPT2 ":%s", expected->string);
        const cJSON *result = run_compare_json(TINY_GPT2, name, "-p", get_member_string(golden, "text"), "-c",
                                               get_member_string(golden, "window"));
        const cJSON *model = get_element(result, "models", 1);
        assert_close(get_member_number(model, "perplexity"), get_member_number(expected, "perplexity"), 0,
                     1e-4);
        assert_close(get_member_number(model, "kl"), get_member_number(expected, "kl"), 3e-8, 1e-5);
        assert_close(get_member_number(model, "top1_agreement"),
                     get_member_number(expected, "top1_agreement"), 1e-9, 0);
        for (const cJSON *metric = get_member(expected, "layers")->child; metric; metric = metric->next)
            for (int i = 0; i < cJSON_GetArraySize(metric); i++)
                assert_close(get_member_number(get_element(model, "layers", i), metric->string),
                             cJSON_GetArrayItem(metric, i)->valuedouble, 1e-6, 1e-4);
        assert_true(is_member_null(get_element(model, "layers", 1), "next_distance"));
    }
    cJSON_Delete(golden);
}

TEST(the_lens_matches_pytorch_at_the_chosen_positions) {
    static const struct {
        const char *list;
        int count, first, last;
    } cases[] = {{"21,2,9-13,10", 7, 2, 21}, {"all", -1, 0, -1}};
    cJSON *golden = load_golden("compare");
    const int token_count = cJSON_GetArraySize(get_member(golden, "lens"));
    for (size_t i = 0; i < COUNT(cases); i++) {
        const cJSON *result =
            run_compare_json(TINY_GPT2, "--lens-positions", cases[i].list, "-p",
                             get_member_string(golden, "text"), "-c", get_member_string(golden, "window"));
        const cJSON *model = get_element(result, "models", 0);
        const int count = cases[i].count < 0 ? token_count : cases[i].count;
        assert_int_equal(cJSON_GetArraySize(get_member(model, "lens")), count);
        assert_int_equal(get_member_number(get_element(model, "lens", 0), "position"), cases[i].first);
        assert_int_equal(get_member_number(get_element(model, "lens", count - 1), "position"),
                         (cases[i].last + token_count) % token_count);
        for (const cJSON *entry = get_member(model, "lens")->child; entry; entry = entry->next) {
            const cJSON *expected = get_element(golden, "lens", (int)get_member_number(entry, "position"));
            for (int layer = 0; layer < 2; layer++) {
                const cJSON *actual = get_element(entry, "layers", layer);
                assert_int_equal(get_member_number(actual, "token"),
                                 get_element(expected, "token", layer)->valueint);
                assert_close(get_member_number(actual, "probability"),
                             get_element(expected, "probability", layer)->valuedouble, 1e-5, 0);
                assert_close(get_member_number(actual, "kl"), get_element(expected, "kl", layer)->valuedouble,
                             1e-5, 1e-4);
            }
        }
    }
    assert_contains(run_prenorm("compare", TINY_GPT2, "--lens-positions", "3", "--csv").out, ",layer_1,");
    cJSON_Delete(golden);
}

TEST(a_small_kl_over_a_large_vocabulary_is_accurate) {
    constexpr size_t VOCAB_SIZE = 50257;
    constexpr int ROW_COUNT = 8;
    static float a[VOCAB_SIZE], b[VOCAB_SIZE], weights[2][VOCAB_SIZE];
    for (size_t variant = 0; kernels_get_variant(variant); variant++) {
        uint64_t seed = 1;
        double actual = 0, expected = 0;
        for (int row = 0; row < ROW_COUNT; row++) {
            double a_sum = 0, b_sum = 0, weighted_difference = 0;
            for (size_t i = 0; i < VOCAB_SIZE; i++) {
                a[i] =
                    -100 + (i % 5000 ? draw_random_float(&seed, -20, -12) : draw_random_float(&seed, -2, 0));
                b[i] = a[i] + 3 + draw_random_float(&seed, -2.5e-3F, 2.5e-3F);
                a_sum += exp((double)a[i]);
                b_sum += exp((double)b[i]);
                weighted_difference += exp((double)a[i]) * ((double)a[i] - b[i]);
            }
            expected += (weighted_difference / a_sum - log(a_sum / b_sum)) / ROW_COUNT;
            const token_distribution p =
                compute_distribution(kernels_get_variant(variant), a, VOCAB_SIZE, weights[0]);
            const token_distribution q =
                compute_distribution(kernels_get_variant(variant), b, VOCAB_SIZE, weights[1]);
            actual += compute_kl_divergence(&p, &q) / ROW_COUNT;
        }
        assert_close(expected, 1e-6, 5e-7, 0);
        assert_close(actual, expected, 0, 0.05);
    }
}

// A window of 1,024 bytes takes several passes.
TEST(scores_and_text_match_score_and_generate) {
    char text[1500] = "";
    uint64_t seed = 2;
    for (size_t i = 0; i + 1 < sizeof text; i++)
        text[i] = "the norm"[draw_random_index(&seed, 8)];
    const invocation piped = {.arguments = STRING_ARRAY("compare", "--json", SMALL_PRESET, "-n", "9"),
                              .input = text};
    const cJSON *result = parse_output_json(run_invocation(piped));
    for (int i = 0; i < 2; i++) {
        const cJSON *model = get_element(result, "models", i);
        const char *name = get_member_string(model, "name");
        const cJSON *score = parse_output_json(run_prenorm("score", "--json", "-m", name, "-p", text));
        assert_close(get_member_number(model, "perplexity"), get_member_number(score, "perplexity"), 0, 1e-6);
        assert_close(get_member_number(model, "bits_per_byte"), get_member_number(score, "bits_per_byte"), 0,
                     1e-6);
        const cJSON *generation =
            parse_output_json(run_prenorm("generate", "--json", "-m", name, "--temp", "0", "-n", "9", "-p",
                                          get_member_string(result, "prompt")));
        assert_true(cJSON_Compare(get_member(model, "tokens"), get_member(generation, "tokens"), true));
        assert_string_equal(get_member_string(model, "text"), get_member_string(generation, "text"));
    }
}

TEST(one_model_is_compared_with_its_rewired_variant) {
    assert_string_equal(get_member_string(get_element(run_compare_json(TINY_GPT2), "models", 1), "name"),
                        TINY_GPT2 ":wiring=post");
    const cJSON *result = run_compare_json("-m", (SMALL_PRESET ",wiring=deepnorm"));
    assert_string_equal(get_member_string(get_element(result, "models", 1), "wiring"), "pre");
    result = run_compare_json(SMALL_PRESET, "--depths", "2", "--seeds", "1");
    assert_string_equal(get_member_string(get_element(result, "models", 1), "name"),
                        SMALL_PRESET ",wiring=post");
}

TEST(the_first_differing_token_is_found_and_marked) {
    const cJSON *result =
        run_compare_json(TINY_GPT2, (TINY_GPT2 ":eps=1e-3"), (TINY_GPT2 ":center=on,norm=rms"), "-p", TEXT);
    const cJSON *baseline = get_element(result, "models", 0), *variant = get_element(result, "models", 1);
    int first = 0;
    while (get_element(baseline, "tokens", first)->valueint ==
           get_element(variant, "tokens", first)->valueint)
        first++;
    assert_true(first > 0);
    assert_int_equal(get_member_number(baseline, "first_difference"), first);
    assert_int_equal(get_member_number(variant, "first_difference"), first);
    assert_true(cJSON_IsNull(get_member(get_element(result, "models", 2), "first_difference")));
    assert_close(get_member_number(get_element(result, "models", 2), "kl"), 0, 1e-7, 0);
    assert_contains(run_prenorm("compare", TINY_GPT2, "-p", TEXT).out, "«");
    assert_null(strstr(run_prenorm("compare", TINY_GPT2, TINY_GPT2, "-p", TEXT).out, "«"));
}

TEST(every_format_names_the_kind) {
    static const struct {
        const char *first, *second, *title;
        int kind;
    } cases[] = {
        {TINY_GPT2, TINY_GPT2 ":weights=q8", "Kind 1", 1},
        {TINY_GPT2, TINY_GPT2 "-finetune", "Kind 2", 2},
        {SMALL_PRESET, SMALL_PRESET ",wiring=after", "Kind 3", 3},
        {SMALL_PRESET, "--depths=2", "Kind 3", 3},
    };
    const char *html = join_path(create_temp_directory(), "page.html"),
               *svg = join_path(create_temp_directory(), "chart.svg");
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *first = cases[i].first, *second = cases[i].second;
        assert_int_equal(get_member_number(run_compare_json(first, second), "kind"), cases[i].kind);
        assert_contains(run_prenorm("compare", first, second, "--csv").out, ",kind,");
        const char *output = run_prenorm("compare", first, second, "--html", html, "--svg", svg).out;
        char *page = read_file(html, nullptr), *chart = read_file(svg, nullptr);
        const char *const formats[] = {output, page, chart};
        for (size_t f = 0; f < COUNT(formats); f++) {
            assert_contains(formats[f], cases[i].title);
            assert_contains(formats[f], "This shows what");
        }
        free(page);
        free(chart);
    }
}

// A copy of the tiny GPT-2 with one tensor multiplied by `factor`.
static const char *create_scaled_model(const char *tensor_name, float factor) {
    const char *directory = copy_model("gpt2");
    const tensor_file file = read_tensors(directory);
    float *values = get_tensor_values(&file, tensor_name);
    int count = 1;
    for (const cJSON *size = get_member(get_member(file.header, tensor_name), "shape")->child; size;
         size = size->next)
        count *= size->valueint;
    for (int i = 0; i < count; i++)
        values[i] *= factor;
    write_tensors(directory, file, 0);
    return directory;
}

TEST(an_overflow_is_a_finding_with_its_layer) {
    static const struct {
        const char *tensor, *finding;
        float factor;
        int layer;
    } cases[] = {
        {"transformer.h.0.mlp.c_proj.weight", "layer 0", 3e38F, 0},
        {"transformer.h.1.attn.c_proj.weight", "layer 1", 1e25F, 1}, // only the variance overflows
        {"transformer.ln_f.weight", "after its last", 3e37F, 2},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *directory = create_scaled_model(cases[i].tensor, cases[i].factor);
        const cJSON *result = run_compare_json(TINY_GPT2, directory);
        assert_true(cJSON_IsNull(get_member(get_element(result, "models", 0), "overflow_layer")));
        assert_int_equal(get_member_number(get_element(result, "models", 1), "overflow_layer"),
                         cases[i].layer);
        const command_result output = run_prenorm("compare", TINY_GPT2, directory, "--csv");
        assert_int_equal(output.status, 0);
        assert_contains(run_prenorm("compare", TINY_GPT2, directory).out, cases[i].finding);
    }
    const cJSON *sweep = run_compare_json("random:width=1,eps=0", "--depths", "3", "--seeds", "2");
    const cJSON *depth = get_element(get_element(sweep, "models", 0), "depths", 0);
    assert_int_equal(get_member_number(depth, "overflow_layer"), 0);
    assert_true(cJSON_IsNull(get_member(depth, "gradient_norm")));
}

TEST(different_tokenizers_get_the_same_normalized_text) {
    static const char lowercasing[] =
        "{\"normalizer\":{\"type\":\"Lowercase\"},\"pre_tokenizer\":{\"type\":\"BertPreTokenizer\"},"
        "\"model\":{\"type\":\"WordPiece\",\"unk_token\":\"[UNK]\",\"continuing_subword_prefix\":\"##\","
        "\"max_input_chars_per_word\":100,\"vocab\":{\"[UNK]\":0,\"the\":1,\"norm\":2,\"sum\":3}}}";
    const char *directory = copy_model("gpt2");
    write_file(directory, "tokenizer.json", lowercasing, strlen(lowercasing));
    static const char config[] = "{\"unk_token\":\"[UNK]\",\"tokenizer_class\":\"TokenizersBackend\"}";
    write_file(directory, "tokenizer_config.json", config, strlen(config));
    const cJSON *result =
        run_compare_json((TINY_GPT2 ":context=100"), directory, "-p", " The  NORM\nand the Sum\n");
    assert_true(cJSON_IsTrue(get_member(result, "normalized")));
    assert_string_equal(get_member_string(result, "prompt"), "the norm and the sum");
    assert_int_equal(get_member_number(result, "window"), 100);
    const char *const names[] = {TINY_GPT2, directory};
    for (int i = 0; i < 2; i++) {
        const cJSON *model = get_element(result, "models", i);
        const cJSON *score =
            parse_output_json(run_prenorm("score", "--json", "-m", names[i], "-p", "the norm and the sum"));
        assert_close(get_member_number(model, "bits_per_byte"), get_member_number(score, "bits_per_byte"), 0,
                     1e-6);
        assert_int_equal(get_member_number(model, "unknown_tokens"), i);
    }
    const cJSON *other = get_element(result, "models", 1);
    assert_true(cJSON_IsNull(get_member(other, "kl")) && cJSON_IsNull(get_member(other, "top1_agreement")));
    assert_true(cJSON_IsNull(get_member(get_element(other, "layers", 0), "baseline_distance")));
}

TEST(one_token_has_a_continuation_and_a_lens_but_no_score) {
    const cJSON *model = get_element(run_compare_json(SMALL_PRESET, "-p", "a", "-n", "1"), "models", 0);
    assert_true(cJSON_IsNull(get_member(model, "perplexity")) &&
                cJSON_IsNull(get_member(model, "bits_per_byte")));
    assert_string_equal(get_member_string(get_element(model, "layers", 1), "lens_token"),
                        get_member_string(model, "text"));
}

TEST(a_sweep_gives_the_mean_and_deviation_over_seeds_on_any_threads) {
    double gradients[2];
    for (int seed = 0; seed < 2; seed++) {
        const cJSON *one = run_compare_json(seed ? SMALL_PRESET ",seed=1" : SMALL_PRESET, "--depths", "3",
                                            "--seeds", "1", "-t", "1");
        gradients[seed] =
            get_member_number(get_element(get_element(one, "models", 0), "depths", 0), "gradient_norm");
    }
    const cJSON *both = run_compare_json(SMALL_PRESET, "--depths", "3,1", "--seeds", "2", "-t", "2");
    const cJSON *depth = get_element(get_element(both, "models", 0), "depths", 1);
    assert_int_equal(get_member_number(depth, "layers"), 3);
    assert_true(gradients[0] != gradients[1]);
    assert_close(get_member_number(depth, "gradient_norm"), (gradients[0] + gradients[1]) / 2, 0, 1e-12);
    assert_close(get_member_number(get_member(depth, "spread"), "gradient_norm"),
                 fabs(gradients[0] - gradients[1]) / sqrt(2), 0, 1e-9);
}

TEST(the_layer_tables_of_all_models_share_one_bar_scale) {
    const char *path = join_path(create_temp_directory(), "page.html");
    assert_int_equal(run_prenorm("compare", TINY_GPT2, "--html", path).status, 0);
    char *page = read_file(path, nullptr);
    assert_contains(page, "<h2>By layer");
    const char *full_bar = strstr(strstr(page, "<h2>By layer"), "width: 100.0%");
    assert_true(full_bar && !strstr(full_bar + 1, "width: 100.0%"));
    free(page);
}

TEST(the_prompt_stays_text_in_every_format) {
    static const char prompt[] = "=1+1 <script>\x1b[2J\"";
    const char *html = join_path(create_temp_directory(), "page.html");
    assert_string_equal(get_member_string(run_compare_json(SMALL_PRESET, "-p", prompt), "prompt"), prompt);
    assert_null(strchr(run_prenorm("compare", SMALL_PRESET, "-p", prompt, "--html", html).out, '\x1b'));
    char *page = read_file(html, nullptr);
    assert_contains(page, "&#60;script&#62;");
    assert_null(strstr(page, "<script>"));
    free(page);
}

TEST(invalid_arguments_are_rejected) {
    assert_command_fails(run_prenorm("compare", TINY_GPT2, (TINY_GPT2 ":wiring=sideways")), 2,
                         "pre, post, parallel");
    assert_command_fails(run_prenorm("compare", TINY_GPT2, TINY_GPT2 ":width=8"), 2, "width");
    assert_command_fails(run_prenorm("compare", TINY_GPT2, "--depths", "2"), 2, "give a preset");
    assert_command_fails(run_prenorm("compare", SMALL_PRESET, "--seeds", "2", "-p", "hi"), 2,
                         "remove --prompt");
    assert_command_fails(run_prenorm("compare", SMALL_PRESET, "-p", "abc", "--lens-positions", "1-3"), 2,
                         "are 0 to 2");
    assert_command_fails(run_prenorm("compare", SMALL_PRESET, "--lens-positions", "2-1"), 2, "such as 0,5-9");
    assert_command_fails(run_prenorm("compare", SMALL_PRESET, "--lens-positions", "1,"), 2, "such as 0,5-9");
    assert_command_fails(run_prenorm("compare", TINY_GPT2, "-c", "161"), 2, "2 to 160");
    assert_command_fails(run_prenorm("compare", TINY_GPT2, "-p", ""), 1, "no tokens");
    assert_command_fails(run_prenorm("compare", "xiong2020", "-p", "café"), 1, "vocabulary");
    assert_command_fails(run_prenorm("compare", TINY_GPT2, "--svg", "/dev/null", "--metric", "x"), 2,
                         "residual_rms");
    assert_command_fails(run_prenorm("compare", TINY_GPT2, "--dump", "no/such/directory"), 1,
                         "no/such/directory");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scores_and_layers_match_pytorch_over_several_windows),
        cmocka_unit_test(a_small_kl_over_a_large_vocabulary_is_accurate),
        cmocka_unit_test(scores_and_text_match_score_and_generate),
        cmocka_unit_test(one_model_is_compared_with_its_rewired_variant),
        cmocka_unit_test(the_first_differing_token_is_found_and_marked),
        cmocka_unit_test(every_format_names_the_kind),
        cmocka_unit_test(an_overflow_is_a_finding_with_its_layer),
        cmocka_unit_test(different_tokenizers_get_the_same_normalized_text),
        cmocka_unit_test(one_token_has_a_continuation_and_a_lens_but_no_score),
        cmocka_unit_test(the_lens_matches_pytorch_at_the_chosen_positions),
        cmocka_unit_test(a_sweep_gives_the_mean_and_deviation_over_seeds_on_any_threads),
        cmocka_unit_test(the_layer_tables_of_all_models_share_one_bar_scale),
        cmocka_unit_test(the_prompt_stays_text_in_every_format),
        cmocka_unit_test(invalid_arguments_are_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
