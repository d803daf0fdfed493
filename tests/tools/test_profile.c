// `prenorm profile`, run as a user would.
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/json.h"
#include "profile/profile.h"
#include "profile/timed_model.h"
#include "report/format.h"
#include "support/command.h"

#define SMALL "random:layers=3,width=64,heads=2"
#define run_profile(model, ...) run_prenorm("profile", "-m", model, "-n", "5", "-r", "2", __VA_ARGS__)

static const char *get_changed_model(const char *change) {
    static char name[128];
    snprintf(name, sizeof name, "%s,%s", SMALL, change);
    return name;
}

static const char *create_temp_path(const char *name) {
    static char path[PATH_SIZE];
    assert_ok(path_join(path, create_temp_directory(), name, &error));
    return path;
}

static double sum_members(const cJSON *array, const char *key) {
    double sum = 0;
    const cJSON *item = nullptr;
    cJSON_ArrayForEach (item, array)
        sum += get_member_number(item, key);
    return sum;
}

static void assert_times_add_up(const cJSON *phase) {
    const cJSON *layers = get_member(phase, "layers"), *layer = nullptr;
    cJSON_ArrayForEach (layer, layers) {
        assert_close(get_member_number(layer, "add_norm_ns"), sum_members(get_member(layer, "norms"), "ns"),
                     0, 0);
        assert_true(get_member_number(layer, "attention_ns") > 0 && get_member_number(layer, "ffn_ns") > 0);
    }
    double sum = 0, norm = 0;
    for (size_t i = 0; i < CATEGORY_COUNT; i++) {
        const double ns = get_member_number(phase, category_labels[i].key);
        assert_true(ns >= 0);
        if (i == CATEGORY_ADD_NORM || i == CATEGORY_ATTENTION || i == CATEGORY_FFN)
            assert_close(ns, sum_members(layers, category_labels[i].key), 0, 0);
        sum += ns;
        norm += i <= CATEGORY_LAST_NORM ? ns : 0;
    }
    assert_close(sum, get_member_number(phase, "total_ns"), 0, 0);
    assert_close(get_member_number(phase, "norm_share"), norm / sum, 0, 1e-12);
    assert_true(norm > 0 && get_member_number(phase, "norm_flops_share") > 0);
    assert_true(get_member_number(phase, "norm_median_ns") <= get_member_number(phase, "norm_p95_ns"));
}

TEST(rows_add_up_to_the_wall_time_under_every_wiring) {
    const char *const changes[] = {"wiring=pre",   "wiring=post",     "wiring=parallel", "wiring=sandwich",
                                   "wiring=after", "wiring=deepnorm", "final_norm=off"};
    for (size_t i = 0; i < COUNT(changes); i++) {
        const cJSON *json = parse_output_json(run_profile(get_changed_model(changes[i]), "--json"));
        assert_int_equal(cJSON_GetArraySize(get_member(get_member(json, "decode"), "layers")), 3);
        assert_times_add_up(get_member(json, "prefill"));
        assert_times_add_up(get_member(json, "decode"));
    }
}

TEST(norms_have_their_checkpoint_names_and_run_once_per_token) {
    const cJSON *json =
        parse_output_json(run_profile("tests/fixtures/models/gpt2", "--json", "-t", "1", "-p", "Hello"));
    const cJSON *decode = get_member(json, "decode");
    const cJSON *norms = get_member(cJSON_GetArrayItem(get_member(decode, "layers"), 1), "norms");
    assert_int_equal(get_member_number(json, "threads"), 1);
    assert_true(*get_member_string(json, "cpu") && *get_member_string(json, "kernels"));
    assert_true(get_member_number(json, "clock_ns") > 0);
    assert_int_equal(get_member_number(decode, "tokens"), 4);
    assert_int_equal(cJSON_GetArraySize(norms), 2);
    assert_string_equal(get_member_string(norms->child, "name"), "h.1.ln_1");
    assert_string_equal(get_member_string(norms->child->next, "name"), "h.1.ln_2");
    assert_int_equal(get_member_number(norms->child, "calls"), 4);
    assert_string_equal(get_member_string(get_member(decode, "outer_norms")->child, "name"), "ln_f");
}

static int get_prompt_token_count(command_result result) {
    return (int)get_member_number(get_member(parse_output_json(result), "prefill"), "tokens");
}

TEST(the_prompt_is_a_text_or_a_count_or_a_default_that_fits) {
    assert_int_equal(get_prompt_token_count(run_profile(SMALL, "--json", "-p", "abc")), 3);
    assert_int_equal(get_prompt_token_count(run_profile(SMALL, "--json", "--prompt-tokens", "7")), 7);
    assert_int_equal(get_prompt_token_count(run_profile(SMALL, "--json")), 128);
    assert_int_equal(get_prompt_token_count(run_profile(get_changed_model("context=8"), "--json")), 4);
    const invocation piped = {STRING_ARRAY("profile", "-m", SMALL, "--json"), .input = "four\n"};
    assert_int_equal(get_prompt_token_count(run_invocation(piped)), 4);
}

TEST(a_full_context_stops_the_run_and_is_reported) {
    const cJSON *json =
        parse_output_json(run_profile(get_changed_model("context=8"), "--json", "-n", "1000000"));
    assert_true(cJSON_IsTrue(get_member(json, "context_full")));
    assert_in_range(get_member_number(get_member(json, "decode"), "tokens"), 3, 4);
    assert_contains(run_profile(get_changed_model("context=2"), "-n", "9").out, "context filled up");
}

TEST(one_token_has_no_decode_and_one_run_has_no_margin) {
    const cJSON *json = parse_output_json(run_profile(SMALL, "--json", "-n", "1", "-r", "1", "--unfused"));
    assert_true(cJSON_IsNull(cJSON_GetObjectItem(json, "decode")));
    assert_true(cJSON_IsNull(cJSON_GetObjectItem(json, "norm_share_margin")));
    assert_times_add_up(get_member(json, "prefill"));
    const char *text = run_profile(SMALL, "-n", "1", "-r", "1", "--unfused").out;
    assert_contains(text, "raise -r");
    assert_null(strstr(text, "nan"));
}

TEST(baselines_and_speculative_decoding_are_opt_in) {
    const cJSON *plain = get_member(parse_output_json(run_profile(SMALL, "--json")), "decode");
    assert_null(cJSON_GetObjectItem(plain, "unfused"));
    assert_close(get_member_number(plain, "draft_ns"), 0, 0, 0);
    const cJSON *decode =
        get_member(parse_output_json(run_profile(SMALL, "--json", "--unfused", "--draft")), "decode");
    assert_times_add_up(decode);
    for (size_t i = PN_UNFUSED; i <= PN_NAIVE; i++) {
        const cJSON *baseline = get_member(decode, method_names[i]);
        assert_close(get_member_number(get_member(baseline, "saved_norm_ns"), "mean"),
                     get_member_number(baseline, "norm_ns") - get_member_number(decode, "norm_ns"), 16, 0);
    }
}

TEST(the_table_opens_with_the_summary_and_fits_80_columns) {
    const command_result result = run_profile(SMALL, "--unfused");
    assert_int_equal(result.status, 0);
    assert_ptr_equal(strstr(result.out, "\n\n"), strstr(result.out, "\n\nNormalization is "));
    assert_contains(result.out, "What fusion saves");
    assert_contains(result.out, "█");
    assert_in_range(measure_text_width(result.out), 60, 80);
    const char *csv = run_profile(SMALL, "--csv").out;
    assert_contains(csv, "table,phase,norm,layer,step,metric,value,spread,unit,text\n");
    assert_contains(csv, "\nlayers,decode,,2,,ffn_ns,");
    assert_contains(csv, "\nlayer_medians,decode,,2,,ffn_median_ns,");
}

TEST(every_listed_metric_has_a_chart) {
    const char *path = create_temp_path("chart.svg");
    const char *metrics[MAX_METRIC_COUNT];
    list_metrics(PHASE_COUNT, true, metrics);
    for (const char *const *metric = metrics; *metric; metric++) {
        assert_int_equal(run_profile(SMALL, "--unfused", "--svg", path, "--metric", *metric).status, 0);
        char *svg = read_file(path, nullptr);
        assert_contains(svg, "model: " SMALL);
        assert_true(strstr(svg, "<polyline") || strstr(svg, "</rect>"));
        free(svg);
    }
}

TEST(a_trace_nests_steps_in_passes_in_phases) {
    const char *path = create_temp_path("trace.json");
    assert_int_equal(run_profile(SMALL, "--trace", path, "--unfused").status, 0);
    cJSON *trace = nullptr;
    assert_ok(json_load(path, &trace, &error));
    double ends[3] = {}; // of the latest phase, pass and step
    int counts[3] = {}, attention_count = 0;
    for (const cJSON *event = get_member(trace, "traceEvents")->child->next; event; event = event->next) {
        const char *category = get_member_string(event, "cat");
        int depth = 0;
        while (depth < 2 && strcmp(category, depth ? "pass" : "phase") != 0)
            depth++;
        assert_string_equal(get_member_string(event, "ph"), "X");
        assert_true(*get_member_string(event, "name") &&
                    get_member_number(event, "pid") == get_member_number(event, "tid"));
        assert_true(get_member_number(event, "ts") >= ends[depth] - 1e-6);
        ends[depth] = get_member_number(event, "ts") + get_member_number(event, "dur");
        assert_true(depth == 0 || ends[depth] <= ends[depth - 1] + 1e-6);
        counts[depth]++;
        attention_count += strcmp(category, "attention") == 0;
    }
    assert_int_equal(counts[0], 2);
    assert_true(counts[1] >= 5);
    assert_int_equal(attention_count, 3 * counts[1]);
    cJSON_Delete(trace);
}

TEST(invalid_flags_are_rejected_before_the_model_loads) {
    const char *path = create_temp_path("chart.svg"), *missing = "./no-such-model";
    assert_command_fails(run_profile(missing, "--svg", path, "--metric", "speed"), 2,
                         "norm_share, add_norm_ns");
    assert_command_fails(run_profile(missing, "--svg", path, "--metric", "decode_fusion"), 2, "no chart");
    assert_command_fails(run_profile(missing, "--svg", path, "--metric", "decode_steps", "-n", "1"), 2,
                         "no chart");
    assert_command_fails(run_profile(missing, "--trace", create_temp_path("no/trace")), 1, "no/trace");
    assert_command_fails(run_profile(missing, "-p", "a", "--prompt-tokens", "3"), 2, "use one");
    assert_command_fails(run_profile(missing, "-r", "99999999999"), 2, "10000");
    assert_command_fails(run_profile(missing, "-n", "0"), 2, "1000000");
    assert_command_fails(run_profile(missing, "-b", "17"), 2, "16");
    assert_command_fails(run_profile(missing, "-b", "2", "--draft"), 2, "one sequence");
    assert_command_fails(run_profile(missing, "-b", "2", "--without-norms"), 2, "one sequence");
}

TEST(oversized_prompts_and_models_are_rejected_with_their_size) {
    assert_command_fails(run_profile(get_changed_model("context=8"), "--prompt-tokens", "9"), 1, "9 tokens");
    assert_command_fails(run_profile("random:width=32768,layers=500", "--json"), 1, "GB of memory");
}

TEST(an_interrupt_ends_the_run_and_leaves_no_file) {
    const char *directory = create_temp_directory();
    int input[2];
    assert_int_equal(pipe(input), 0);
    assert_int_equal(fcntl(input[1], F_SETFD, FD_CLOEXEC), 0);
    const invocation call = {
        STRING_ARRAY("profile", "-m", "random", "-r", "10000", "--html", "page", "--trace", "trace"),
        .directory = directory};
    const pid_t process = start_prenorm(call, input[0], STDERR_FILENO, STDERR_FILENO);
    assert_int_equal(write(input[1], "a", 1), 1);
    close(input[1]);
    // The prompt is read after the files are checked.
    for (int unread_count = 1, attempt_count = 0; unread_count && attempt_count < 30000;
         attempt_count++, usleep(1000))
        assert_int_equal(ioctl(input[0], FIONREAD, &unread_count), 0);
    close(input[0]);
    kill(process, SIGINT);
    assert_int_equal(wait_for_prenorm(process), 128 + SIGINT);
    assert_int_equal(rmdir(directory), 0);
}

static double get_first_norm_number(const cJSON *phase, const char *key) {
    return get_member_number(get_member(get_member(phase, "layers")->child, "norms")->child, key);
}

TEST(a_batch_shares_each_pass_between_its_sequences) {
    const cJSON *single = parse_output_json(run_profile(SMALL, "--json", "--prompt-tokens", "10"));
    const cJSON *batch = parse_output_json(run_profile(SMALL, "--json", "--prompt-tokens", "10", "-b", "3"));
    assert_int_equal(get_member_number(batch, "batch_size"), 3);
    const int single_token_counts[] = {10, 4}, pass_counts[] = {1, 4};
    for (size_t i = 0; i < PHASE_COUNT; i++) {
        const cJSON *phase = get_member(batch, phase_names[i]);
        assert_times_add_up(phase);
        assert_int_equal(get_member_number(phase, "tokens"), 3 * single_token_counts[i]);
        assert_int_equal(get_first_norm_number(phase, "calls"), pass_counts[i]);
        // A call moves its rows, and gamma and beta once.
        const double parameter_bytes = 2.0 * 64 * sizeof(float) * pass_counts[i];
        assert_close(
            get_first_norm_number(phase, "bytes") - parameter_bytes,
            3 * (get_first_norm_number(get_member(single, phase_names[i]), "bytes") - parameter_bytes), 0, 0);
    }
}

TEST(a_chunked_prefill_covers_every_sequence_of_the_batch) {
    const cJSON *json = parse_output_json(
        run_profile(get_changed_model("context=512"), "--json", "--prompt-tokens", "300", "-b", "4"));
    const cJSON *decode = get_member(json, "decode");
    assert_int_equal(get_member_number(get_member(json, "prefill"), "tokens"), 1200);
    assert_int_equal(get_first_norm_number(decode, "calls"), 4);
    const double row_bytes = 2.0 * 64 * sizeof(float); // x and out; gamma and beta are as large
    assert_close(get_first_norm_number(decode, "bytes"),
                 row_bytes * (get_member_number(decode, "tokens") + 4), 0, 0);
}

TEST(encoders_and_encoder_decoders_take_a_batch) {
    const char *const models[] = {"tests/fixtures/models/bert", "tests/fixtures/models/t5"};
    for (size_t i = 0; i < COUNT(models); i++) {
        const cJSON *json =
            parse_output_json(run_profile(models[i], "--json", "--prompt-tokens", "6", "-b", "2"));
        assert_times_add_up(get_member(json, "prefill"));
        assert_int_equal(get_member_number(get_member(json, "prefill"), "tokens"), 12);
    }
}

TEST(layers_have_a_median_and_a_spread) {
    const cJSON *json = parse_output_json(run_profile(SMALL, "--json"));
    const cJSON *layer = get_member(get_member(json, "prefill"), "layers")->child;
    // The median of two runs is their mean.
    assert_close(get_member_number(layer, "ffn_median_ns"), get_member_number(layer, "ffn_ns"), 1, 0);
    assert_close(get_member_number(layer, "attention_median_ns"), get_member_number(layer, "attention_ns"), 1,
                 0);
    assert_close(get_member_number(layer, "add_norm_median_ns"), get_member_number(layer, "add_norm_ns"), 3,
                 0);
    assert_true(get_member_number(layer, "ffn_mad_ns") >= 0);
}

static const char *create_config_directory(void) {
    static const char config[] =
        "{\"model_type\": \"llama\", \"hidden_size\": 48, \"intermediate_size\": 80, "
        "\"num_attention_heads\": 3, \"num_hidden_layers\": 3, \"vocab_size\": 300}";
    const char *directory = create_temp_directory();
    write_file(directory, "config.json", config, strlen(config));
    return directory;
}

static void assert_random_layer_count(command_result result, int layer_count) {
    const cJSON *json = parse_output_json(result);
    assert_true(cJSON_IsTrue(get_member(json, "random_weights")));
    assert_int_equal(cJSON_GetArraySize(get_member(get_member(json, "decode"), "layers")), layer_count);
    assert_times_add_up(get_member(json, "decode"));
}

TEST(a_config_without_weights_runs_with_random_weights) {
    const char *directory = create_config_directory();
    assert_random_layer_count(run_profile(directory, "--json"), 3);
    const invocation call = {STRING_ARRAY("profile", "-m", "config.json:layers=2", "-n", "2", "-r", "1",
                                          "--without-norms", "--json"),
                             .directory = directory};
    assert_random_layer_count(run_invocation(call), 2);
    assert_contains(run_profile(directory, "-q").out, "weights     random");
    const cJSON *results =
        get_member(parse_output_json(run_prenorm("bench", "model", "-m", directory, "--only", "decode_batch",
                                                 "-n", "2", "-r", "1", "--json")),
                   "results");
    assert_int_equal(get_member_number(results->child, "tokens"), 32);
}

TEST(a_weight_file_is_read_unless_random_weights_are_requested) {
    const char *directory = create_config_directory();
    write_file(directory, "model.safetensors", "malformed", 9);
    assert_command_fails(run_profile(directory, "--json"), 1, "model.safetensors");
    assert_random_layer_count(run_profile(directory, "--json", "--random-weights"), 3);
}

TEST(without_norms_times_the_same_passes_with_and_without_norms) {
    const char *const models[] = {SMALL, "tests/fixtures/models/bert", "tests/fixtures/models/t5"};
    for (size_t i = 0; i < COUNT(models); i++) {
        const cJSON *json = parse_output_json(run_profile(models[i], "--json", "--without-norms"));
        const cJSON *removal = get_member(get_member(json, "prefill"), "without_norms");
        assert_true(get_member_number(removal, "total_ns") > 0);
        assert_close(get_member_number(get_member(removal, "saved_total_ns"), "mean"),
                     get_member_number(removal, "with_norms_ns") - get_member_number(removal, "total_ns"), 1,
                     0);
    }
}

TEST(the_model_without_norms_has_norm_none) {
    arena memory = {};
    command_line line;
    char *arguments[] = {"-m", SMALL};
    assert_ok(flags_parse(&profile_command, COUNT(arguments), arguments, &memory, &line, &error));
    timed_model original, model;
    assert_ok(timed_model_open(&line, TOKENIZER_NONE, &original, &error));
    assert_ok(timed_model_open_without_norms(&line, &original, &model, &error));
    assert_contains(pn_model_spec(model.named.model), "\"norm\":\"none\"");
    assert_int_equal(model.named.info->layers, 3);
    timed_model_close(&model);
    timed_model_close(&original);
    arena_free(&memory);
}

TEST(per_layer_wirings_list_each_layers_own_norms) {
    const cJSON *json =
        parse_output_json(run_profile(get_changed_model("wiring@0=post,wiring@2=sandwich"), "--json"));
    const cJSON *decode = get_member(json, "decode");
    assert_times_add_up(decode);
    const cJSON *norms = get_member(get_member(decode, "layers")->child->next, "norms");
    assert_string_equal(get_member_string(norms->child, "name"), "h.1.ln_1");
    assert_string_equal(get_member_string(norms->child->next, "name"), "h.1.ln_2");
}

TEST(classifiers_run_their_head_and_image_models_take_no_prompt) {
    const char *vit = "tests/fixtures/models/vit";
    const cJSON *image = get_member(parse_output_json(run_profile(vit, "--json", "-b", "2")), "prefill");
    assert_times_add_up(image);
    assert_int_equal(get_member_number(image, "tokens"), 2 * (3 * 3 + 1)); // patches and the class token
    assert_command_fails(run_profile(vit, "--prompt-tokens", "3"), 2, "takes an image");
    const cJSON *text =
        parse_output_json(run_profile("tests/fixtures/models/distilbert-classifier", "--json"));
    assert_true(get_member_number(get_member(text, "prefill"), "head_ns") > 0);
    const cJSON *results = get_member(
        parse_output_json(run_prenorm("bench", "model", "-m", vit, "-r", "1", "--json")), "results");
    assert_int_equal(cJSON_GetArraySize(results), 1);
    assert_int_equal(get_member_number(results->child, "tokens"), 3 * 3 + 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_add_up_to_the_wall_time_under_every_wiring),
        cmocka_unit_test(norms_have_their_checkpoint_names_and_run_once_per_token),
        cmocka_unit_test(the_prompt_is_a_text_or_a_count_or_a_default_that_fits),
        cmocka_unit_test(a_full_context_stops_the_run_and_is_reported),
        cmocka_unit_test(one_token_has_no_decode_and_one_run_has_no_margin),
        cmocka_unit_test(baselines_and_speculative_decoding_are_opt_in),
        cmocka_unit_test(the_table_opens_with_the_summary_and_fits_80_columns),
        cmocka_unit_test(every_listed_metric_has_a_chart),
        cmocka_unit_test(a_trace_nests_steps_in_passes_in_phases),
        cmocka_unit_test(invalid_flags_are_rejected_before_the_model_loads),
        cmocka_unit_test(oversized_prompts_and_models_are_rejected_with_their_size),
        cmocka_unit_test(an_interrupt_ends_the_run_and_leaves_no_file),
        cmocka_unit_test(a_batch_shares_each_pass_between_its_sequences),
        cmocka_unit_test(a_chunked_prefill_covers_every_sequence_of_the_batch),
        cmocka_unit_test(encoders_and_encoder_decoders_take_a_batch),
        cmocka_unit_test(layers_have_a_median_and_a_spread),
        cmocka_unit_test(a_config_without_weights_runs_with_random_weights),
        cmocka_unit_test(a_weight_file_is_read_unless_random_weights_are_requested),
        cmocka_unit_test(without_norms_times_the_same_passes_with_and_without_norms),
        cmocka_unit_test(the_model_without_norms_has_norm_none),
        cmocka_unit_test(per_layer_wirings_list_each_layers_own_norms),
        cmocka_unit_test(classifiers_run_their_head_and_image_models_take_no_prompt),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
