// Per-layer overrides, the norms beyond LayerNorm and RMSNorm, and QK-norm.
#include "support/command.h"
#include "support/golden.h"

static pn_model *open_with_changes(const char *source, const char *changes, const pn_model *share) {
    pn_model *model = nullptr;
    assert_ok(pn_model_open(source, &(pn_model_options){.changes = changes, .share = share}, &model, &error));
    return model;
}

static void assert_spec_contains(const char *source, const char *changes, const char *expected) {
    pn_model *model = open_with_changes(source, changes, nullptr);
    assert_contains(pn_model_spec(model), expected);
    pn_model_close(model);
}

// The expected values come from scripts/override_fixtures.py.
TEST(overrides_match_the_float64_reference_with_own_or_shared_weights) {
    cJSON *golden = load_golden("overrides");
    cJSON *run = nullptr;
    cJSON_ArrayForEach (run, get_member(golden, "cases")) {
        char directory[PATH_SIZE];
        assert_ok(path_join(directory, MODELS, get_member_string(run, "model"), &error));
        const char *changes = get_member_string(run, "changes");
        cJSON_AddItemToObject(run, "tokens", cJSON_Duplicate(get_member(golden, "tokens"), true));
        assert_golden_logits(directory, changes, run);

        pn_model *owner = open_with_changes(directory, changes, nullptr);
        test_model unchanged = {open_with_changes(directory, nullptr, owner)};
        test_model changed = {open_with_changes(directory, changes, unchanged.model)};
        assert_ok(pn_context_open(changed.model, 2, &changed.context, &error));
        assert_logits_match(changed, run, changes);
        close_model(changed);
        close_model(unchanged);
        pn_model_close(owner);
    }
    cJSON_Delete(golden);
}

TEST(invalid_layer_ranges_are_rejected_with_the_cause) {
    static const struct {
        const char *source, *changes, *cause;
    } cases[] = {
        {MODELS "gpt2", "wiring@2=post", "layer 2 is out of range; the model's layers are 0 to 1"},
        {MODELS "gpt2", "wiring@1=post,layers=1", "layer 1 is out of range"},
        {MODELS "t5", "eps@1-4=1", "eps@1-4: layer 4 is out of range"},
        {MODELS "gpt2", "wiring@1-0=post", "reversed"},
        {MODELS "gpt2", "activation@0=relu", "wiring, norm, eps, beta"},
        {MODELS "gpt2", "wiring@0=middle", "wiring@0=middle: the values are"},
        {MODELS "gpt2", "wiring@=post", "invalid layer range"},
        {MODELS "gpt2", "wiring@-1=post", "invalid layer range"},
        {MODELS "gpt2", "wiring@0-=post", "invalid layer range"},
        {MODELS "gpt2", "wiring@0x1=post", "invalid layer range"},
        {MODELS "gpt2", "wiring@4294967296=post", "invalid layer range"},
        {MODELS "llama", "beta@1=on", "missing from the checkpoint"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        pn_model *model = nullptr;
        assert_fails(
            pn_model_open(cases[i].source, &(pn_model_options){.changes = cases[i].changes}, &model, &error),
            PN_INVALID, cases[i].cause);
    }
}

TEST(too_many_layer_ranges_are_rejected) {
    char changes[4096] = "layers=300";
    for (int i = 0; i <= 256; i++)
        snprintf(changes + strlen(changes), sizeof changes - strlen(changes), ",eps@%d=1", i);
    pn_model *model = nullptr;
    assert_fails(pn_model_open("random", &(pn_model_options){.changes = changes}, &model, &error), PN_INVALID,
                 "at most 256");
}

static void compute_preset_logits(const char *source, const char *changes, float logits[256], char **spec) {
    const test_model opened = open_model(source, changes, nullptr);
    assert_int_equal(pn_model_describe(opened.model)->vocab, 256);
    assert_ok(pn_forward(opened.context, (const int32_t[]){5, 6, 7}, 3, 1, logits, &error));
    *spec = strdup(pn_model_spec(opened.model));
    close_model(opened);
}

TEST(a_printed_spec_with_random_overrides_is_a_preset_with_the_same_logits) {
    static const char *const settings[][2] = {{"wiring", "post"}, {"wiring", "deepnorm"}, {"wiring", "after"},
                                              {"norm", "dyt"},    {"norm", "none"},       {"eps", "0.3"},
                                              {"beta", "off"}};
    uint64_t seed = 1;
    for (int trial = 0; trial < 30; trial++) {
        char changes[512] = "width=16,layers=3";
        for (int i = 0; i < 8; i++) {
            const char *const *setting = settings[draw_random_index(&seed, COUNT(settings))];
            const uint32_t first = draw_random_index(&seed, 3),
                           last = first + draw_random_index(&seed, 3 - first);
            snprintf(changes + strlen(changes), sizeof changes - strlen(changes), ",%s@%u-%u=%s", setting[0],
                     first, last, setting[1]);
        }
        float expected[256], actual[256];
        char *specs[2], path[PATH_SIZE];
        compute_preset_logits("random", changes, expected, &specs[0]);
        const char *directory = create_temp_directory();
        write_file(directory, "preset.json", specs[0], strlen(specs[0]));
        assert_ok(path_join(path, directory, "preset.json", &error));
        compute_preset_logits(path, nullptr, actual, &specs[1]);
        assert_string_equal(specs[1], specs[0]);
        assert_memory_equal(actual, expected, sizeof expected);
        free(specs[0]);
        free(specs[1]);
    }
    assert_spec_contains("random", "width=16,wiring@0-2=post,eps@4=0.1",
                         "\"wiring@0-2\":\"post\",\"eps@4\":0.1}");
}

TEST(deepnorm_in_every_layer_by_range_equals_deepnorm) {
    float expected[256], actual[256];
    char *specs[2];
    compute_preset_logits("random", "width=16,layers=3,wiring=deepnorm", expected, &specs[0]);
    compute_preset_logits("random", "width=16,layers=3,wiring@0-2=deepnorm", actual, &specs[1]);
    assert_memory_equal(actual, expected, sizeof expected);
    free(specs[0]);
    free(specs[1]);
}

TEST(random_weights_are_shared_only_with_the_same_initialization) {
    static const struct {
        const char *changes;
        bool is_shared;
    } cases[] = {{"width=16,wiring@1=deepnorm,wiring@2=post,norm@3=dyt", true},
                 {"width=16,wiring@2=deepnorm", false},
                 {"width=16", false},
                 {"width=16,wiring@1=deepnorm,qk_norm=on", false}};
    pn_model *owner = open_with_changes("random", "width=16,wiring@1=deepnorm", nullptr);
    for (size_t i = 0; i < COUNT(cases); i++) {
        pn_model *model = open_with_changes("random", cases[i].changes, owner);
        assert_int_equal(pn_model_norm(model, 0)->gamma == pn_model_norm(owner, 0)->gamma,
                         cases[i].is_shared);
        pn_model_close(model);
    }
    pn_model_close(owner);
}

TEST(an_encoder_decoder_numbers_its_decoder_layers_after_the_encoder) {
    pn_model *model = open_with_changes(MODELS "t5", "eps@1-2=0.5", nullptr);
    int changed_count = 0;
    const pn_norm_info *norm = nullptr;
    for (int i = 0; (norm = pn_model_norm(model, i)); i++) {
        assert_int_equal(norm->eps == 0.5F, norm->layer == 1 || norm->layer == 2);
        changed_count += norm->eps == 0.5F;
    }
    assert_int_equal(changed_count, 2 + 3);
    pn_model_close(model);
}

TEST(qk_norms_are_listed_and_have_a_gamma_only_if_one_is_stored) {
    static const struct {
        const char *source, *changes, *name;
        int key_norm_index, width;
        bool has_gamma;
    } cases[] = {{MODELS "qwen3", "", "layers.0.self_attn.k_norm", 2, 10, true},
                 {MODELS "qwen3", "qk_norm=projection", "layers.0.self_attn.k_norm", 2, 20, false},
                 {MODELS "olmo2", "", "layers.0.self_attn.k_norm", 1, 12, true},
                 {MODELS "gpt2", "qk_norm=on", "layers.0.k_norm", 2, 16, false}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        pn_model *model = open_with_changes(cases[i].source, cases[i].changes, nullptr);
        const pn_norm_info *norm = pn_model_norm(model, cases[i].key_norm_index);
        assert_string_equal(norm->name, cases[i].name);
        assert_int_equal(norm->width, cases[i].width);
        assert_int_equal(norm->gamma != nullptr, cases[i].has_gamma);
        pn_model_close(model);
    }
}

TEST(removing_layers_truncates_the_layer_types_of_a_checkpoint) {
    assert_spec_contains(MODELS "qwen2", "", "\"window_layers@0-1\":\"none\"}");
    assert_spec_contains(MODELS "qwen2", "layers=1", "\"window_layers@0\":\"none\"}");
    assert_spec_contains(MODELS "gemma3", "layers=2", "\"window_rotary_factor\":2}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overrides_match_the_float64_reference_with_own_or_shared_weights),
        cmocka_unit_test(invalid_layer_ranges_are_rejected_with_the_cause),
        cmocka_unit_test(too_many_layer_ranges_are_rejected),
        cmocka_unit_test(a_printed_spec_with_random_overrides_is_a_preset_with_the_same_logits),
        cmocka_unit_test(deepnorm_in_every_layer_by_range_equals_deepnorm),
        cmocka_unit_test(random_weights_are_shared_only_with_the_same_initialization),
        cmocka_unit_test(an_encoder_decoder_numbers_its_decoder_layers_after_the_encoder),
        cmocka_unit_test(qk_norms_are_listed_and_have_a_gamma_only_if_one_is_stored),
        cmocka_unit_test(removing_layers_truncates_the_layer_types_of_a_checkpoint),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
