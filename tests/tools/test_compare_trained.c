// `compare --trained`: its answer on synthetic training records, and the command on tiny checkpoints.
#include "compare/training.h"
#include "tools/compare_helpers.h"

typedef struct {
    double max_stable_rates[TRAINED_WIRING_COUNT]; // without warm-up; twice as high with it
    double seed_losses[TRAINED_WIRING_COUNT][2];
} scenario;

// Sweep runs above the stable rate alternate between a collapsed loss and a non-finite one.
static const char *write_record(const scenario *scenario, arena *memory) {
    const char *sweep = "", *final = "";
    for (trained_wiring wiring = 0; wiring < TRAINED_WIRING_COUNT; wiring++) {
        const char *key = trained_wiring_names[wiring].key;
        for (int i = 0; i < 8; i++) {
            const int has_warmup = i / 4;
            const double rate = 0.001 * (1 << i % 4);
            const bool is_stable = rate <= scenario->max_stable_rates[wiring] * (1 + has_warmup);
            sweep = arena_format(memory,
                                 "%s,{\"wiring\":\"%s\",\"learning_rate\":%g,\"warmup_steps\":%d,"
                                 "\"validation_bits_per_byte\":%s}",
                                 sweep, key, rate, has_warmup,
                                 is_stable ? "1.6"
                                 : i % 2   ? "1.8"
                                           : "null");
        }
        for (int seed = 0; seed < 2; seed++)
            final = arena_format(
                memory,
                "%s,{\"wiring\":\"%s\",\"seed\":%d,\"validation_bits_per_byte\":%g,\"training_"
                "loss\":[5,4],\"step_count\":2,"
                "\"trained_layers\":{\"residual_rms\":[1,2],\"update_ratio\":[1,0.%d],\"gradient_"
                "norm\":[1,1]},\"initial_layers\":"
                "{\"residual_rms\":[2,%d],\"update_ratio\":[1,1],\"gradient_norm\":[9,%d]}}",
                final, key, seed, scenario->seed_losses[wiring][seed], (int)wiring + 1, 8 >> wiring,
                2 + 3 * (int)wiring + seed);
    }
    const char *json = arena_format(memory, "{\"unigram_bits_per_byte\":1.9,\"sweep\":[%s],\"final\":[%s]}",
                                    sweep + 1, final + 1);
    const char *directory = create_temp_directory();
    write_file(directory, "training.json", json, strlen(json));
    return join_path(directory, "training.json");
}

static training_answer get_answer(scenario scenario, confidence_interval post_difference, report *page) {
    training_record record = {};
    assert_ok(training_open(write_record(&scenario, &page->memory), &page->memory, &record, &error));
    const confidence_interval differences[] = {{}, post_difference, {0.1, 0.2, 0.3}};
    const training_answer answer = compose_answer(&record, differences, page);
    training_close(&record);
    return answer;
}

TEST(the_answer_follows_the_data_in_either_direction) {
    report page = {};
    training_answer answer = get_answer((scenario){{0.004, 0.001, 0}, {{1.5, 1.6}, {1.3, 1.4}, {1.55, 1.7}}},
                                        (confidence_interval){-0.3, -0.2, -0.1}, &page);
    assert_contains(answer.stability, "Pre-Norm trains more stably than Post-Norm.");
    assert_contains(answer.stability, "is 0.004 for Pre-Norm, 0.001 for Post-Norm and none for DeepNorm.");
    assert_contains(answer.stability, "is at least 0.008 for Pre-Norm, 0.002 for Post-Norm");
    assert_contains(answer.quality, "Post-Norm ends better than Pre-Norm");
    assert_contains(answer.quality, "better in every run. DeepNorm ends worse");
    assert_contains(answer.quality, "overlaps");
    assert_contains(answer.mechanism, "from 8.0 to 2.0 under Pre-Norm, and from 4.0 to 2.0");
    assert_contains(answer.mechanism, "10% of the stream under Pre-Norm, 20% under Post-Norm and 30%");
    assert_contains(answer.mechanism, "2.5× Pre-Norm's under Post-Norm, and 4.0×");

    answer = get_answer((scenario){{0.001, 0.002, 0.002}, {{1.5, 1.6}, {1.7, 1.8}, {1.7, 1.8}}},
                        (confidence_interval){-0.3, -0.1, 0.1}, &page);
    assert_contains(answer.stability, "Post-Norm trains more stably than Pre-Norm.");
    assert_contains(answer.quality, "Post-Norm ends with no measurable difference from Pre-Norm");
    assert_contains(answer.quality, "worse in every run. DeepNorm");

    answer = get_answer((scenario){{0.002, 0.002, 0.002}, {}}, (confidence_interval){}, &page);
    assert_contains(answer.stability, "Neither");
    report_free(&page);
}

TEST(a_record_without_a_checkpoints_run_is_rejected) {
    static const char json[] = "{\"final\":[{\"wiring\":\"pre\"}]}";
    const char *directory = create_temp_directory();
    write_file(directory, "training.json", json, strlen(json));
    arena memory = {};
    training_record record = {};
    assert_fails(training_open(join_path(directory, "training.json"), &memory, &record, &error), PN_BAD_FILE,
                 "wiring post");
    training_close(&record);
    arena_free(&memory);
}

TEST(trained_models_are_compared_with_their_training_record) {
    arena memory = {};
    char *directory =
        strdup(write_record(&(scenario){{0.004, 0.001, 0}, {{1.5, 1.6}, {1.3, 1.4}, {1.55, 1.7}}}, &memory));
    *strrchr(directory, '/') = '\0';
    char models[PATH_SIZE];
    assert_non_null(realpath("tests/fixtures/models", models));
    const char *script =
        arena_format(&memory,
                     "cp -r '%s/gpt2' tiny-pre && for name in post deepnorm; do cp -r tiny-pre tiny-$name && "
                     "cp '%s/openai-gpt/config.json' '%s/openai-gpt/model.safetensors' tiny-$name; done && "
                     "prenorm compare --trained . -n 0 -p ABCDEFGHIJKLMNOPQRSTUVWXYZ --json --html page.html",
                     models, models, models);
    const cJSON *result = parse_output_json(run_shell(directory, script));
    assert_command_fails(run_shell(directory, "prenorm compare --trained . --html training.json"), 2,
                         "same file");
    assert_command_fails(run_shell(directory, "prenorm compare --trained . gpt2"), 2, "remove the others");
    assert_command_fails(run_shell(directory, "prenorm compare --trained tiny-pre"), 1, "no training.json");
    assert_int_equal(get_member_number(result, "kind"), 4);
    assert_contains(get_member_string(get_member(result, "answer"), "stability"), "Post-Norm");
    assert_true(cJSON_GetArraySize(get_member(get_member(result, "training"), "sweep")) > 0);
    for (int i = 0; i < TRAINED_WIRING_COUNT; i++) {
        const cJSON *model = get_element(result, "models", i);
        assert_string_equal(get_member_string(model, "name") + strlen("tiny-"), trained_wiring_names[i].key);
        assert_string_equal(get_member_string(model, "wiring"), trained_wiring_names[i].key);
        assert_int_equal(get_member_number(model, "scored_tokens"), 25);
    }
    char *page = read_file(join_path(directory, "page.html"), nullptr);
    static const char *const titles[] = {"Final loss against learning rate", "Training curves",
                                         "Residual RMS at initialization",   "Update size after training",
                                         "Gradient norm after training",     "They cannot show"};
    for (size_t i = 0; i < COUNT(titles); i++)
        assert_contains(page, titles[i]);
    free(page);

    // Without a text, they read models/sample.txt.
    result = parse_output_json(run_shell(
        directory,
        "cp tiny-pre/* tiny-post && cp tiny-pre/* tiny-deepnorm && prenorm compare --trained . --json"));
    assert_true(get_member_number(get_element(result, "models", 0), "scored_tokens") > 2000);
    free(directory);
    arena_free(&memory);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_answer_follows_the_data_in_either_direction),
        cmocka_unit_test(a_record_without_a_checkpoints_run_is_rejected),
        cmocka_unit_test(trained_models_are_compared_with_their_training_record),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
