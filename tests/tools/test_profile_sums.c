// How a profile attributes and sums steps, on logs with known times.
#include "profile/profile.h"
#include "report/items.h"
#include "support/test.h"

enum { CLOCK_NS = 10 };

static const pn_norm_info first = {.name = "first", .layer = 0}, second = {.name = "second", .layer = 0},
                          next = {.name = "next", .layer = 1}, outer = {.name = "outer", .layer = -1},
                          final = {.name = "final", .layer = -1};

static step_log create_log(void) {
    static step_record steps[512];
    return (step_log){.steps = steps, .result = {.count = 1}};
}

// Appends a step that takes `ns`, and the probe's cost.
static step_record *append_step(step_log *log, pn_step_kind kind, int layer, const pn_norm_info *norm,
                                uint64_t ns) {
    log->total_ns += ns + CLOCK_NS;
    log->steps[log->count] =
        (step_record){.elapsed_ns = ns + CLOCK_NS, .kind = kind, .layer = layer, .norm = norm};
    return &log->steps[log->count++];
}

static profile compute_profile(const step_log *log) {
    profile result = {.layer_count = 2, .probe_cost_ns = CLOCK_NS};
    assert_ok(profile_add_run(&result, log, &error));
    profile_finish(&result);
    return result;
}

#define assert_exactly(actual, expected) assert_close(actual, expected, 0, 0)

TEST(each_add_norm_is_attributed_to_the_norm_whose_gamma_it_uses) {
    step_log log = create_log();
    append_step(&log, PN_STEP_ADD_NORM, -1, &outer, 1);
    append_step(&log, PN_STEP_ADD_NORM, -1, &first, 2);
    append_step(&log, PN_STEP_ADD_NORM, 0, nullptr, 4)->update_norm = &second;
    append_step(&log, PN_STEP_ADD_NORM, 0, &next, 8);
    append_step(&log, PN_STEP_ADD_NORM, 1, nullptr, 16);
    append_step(&log, PN_STEP_ADD_NORM, 1, &final, 32);
    append_step(&log, PN_STEP_ADD_NORM, 0, &next, 64)->is_draft = true;
    profile result = compute_profile(&log);
    const phase_profile *phase = &result.phases[0];
    assert_int_equal(result.phase_count, 1);
    assert_exactly(phase->categories[CATEGORY_EMBEDDING_NORM].ns, 1);
    assert_exactly(phase->layers[0].add_norm.mean.ns, 2 + 4);
    assert_exactly(phase->layers[1].add_norm.mean.ns, 8 + 16);
    assert_exactly(phase->categories[CATEGORY_FINAL_NORM].ns, 32);
    assert_exactly(phase->categories[CATEGORY_DRAFT_NORM].ns, 64);
    assert_exactly(phase->norm.ns, 127);
    assert_exactly(phase->categories[CATEGORY_PROBE].ns, 7 * CLOCK_NS);
    profile_free(&result);
}

TEST(the_first_sample_ends_the_prefill_and_waits_are_a_separate_category) {
    step_log log = create_log();
    for (uint64_t pass = 1; pass <= 3; pass++) {
        append_step(&log, PN_STEP_BEGIN, -1, nullptr, 7);
        append_step(&log, PN_STEP_ATTENTION, 1, nullptr, 1000 * pass)->wait_ns = 100;
        append_step(&log, PN_STEP_ADD_NORM, 1, &next, 50)->wait_ns = 5;
        append_step(&log, PN_STEP_ATTENTION, 1, nullptr, 20); // cross-attention
        append_step(&log, PN_STEP_SAMPLE, -1, nullptr, 3);
    }
    log.total_ns += 500;
    profile result = compute_profile(&log);
    assert_int_equal(result.phase_count, 2);
    assert_exactly(result.phases[0].total.ns, 1080 + 5 * CLOCK_NS);
    assert_exactly(result.phases[0].layers[1].attention.mean.ns, 920);
    assert_exactly(result.phases[1].layers[1].attention.mean.ns, 4840);
    assert_exactly(result.phases[1].categories[CATEGORY_WAIT].ns, 200);
    assert_exactly(result.phases[1].norm.ns, 100);
    assert_exactly(result.phases[1].norm_waits.ns, 10);
    assert_exactly(result.phases[1].categories[CATEGORY_UNATTRIBUTED].ns, 514);
    profile_free(&result);
}

TEST(latencies_are_percentiles_of_single_calls) {
    step_log log = create_log();
    for (uint64_t i = 0; i < 100; i++) {
        append_step(&log, PN_STEP_ADD_NORM, 0, &first, 1 + i * 37 % 100); // 1 to 100, shuffled
        append_step(&log, PN_STEP_ADD_NORM, 0, &second, 1000);
    }
    profile result = compute_profile(&log);
    assert_exactly(result.phases[0].norms[0].call_median_ns, 50);
    assert_exactly(result.phases[0].norms[0].call_p95_ns, 95);
    assert_exactly(result.phases[0].norms[1].call_median_ns, 1000);
    assert_exactly(result.phases[0].call_median_ns, 100);
    assert_exactly(result.phases[0].call_p95_ns, 1000);
    profile_free(&result);
}

TEST(a_stalled_call_is_counted_and_stays_in_the_mean) {
    step_log log = create_log();
    const uint64_t times[] = {100, 5000, 100, 3000100, 100};
    for (size_t i = 0; i < COUNT(times); i++)
        append_step(&log, PN_STEP_ADD_NORM, 0, &first, times[i]);
    append_step(&log, PN_STEP_ADD_NORM, 0, &first, 70000)->rows = 512; // not a stall: it has more rows
    append_step(&log, PN_STEP_ADD_NORM, 0, &first, 100);
    profile result = compute_profile(&log);
    assert_exactly(result.phases[0].stalls.call_count, 1);
    assert_exactly(result.phases[0].stalls.ns, 3000000);
    assert_exactly(result.phases[0].norm.ns, 3075500);
    profile_free(&result);
}

TEST(categories_of_random_runs_sum_to_the_mean_wall_time) {
    const pn_norm_info *const norms[] = {nullptr, &first, &second, &next, &final};
    uint64_t seed = 1;
    for (int trial = 0; trial < 200; trial++) {
        profile result = {.layer_count = 2, .probe_cost_ns = draw_random_float(&seed, 0, 3 * CLOCK_NS)};
        double wall_ns = 0;
        for (int run = 0; run < 3; run++) {
            step_log log = create_log();
            for (uint32_t remaining = 1 + draw_random_index(&seed, 60); remaining; remaining--) {
                const pn_step_kind kind = draw_random_index(&seed, PN_STEP_SAMPLE + 1);
                step_record *step = append_step(&log, kind, (int)(remaining % 2), norms[remaining % 5],
                                                draw_random_index(&seed, 99));
                step->wait_ns = draw_random_index(&seed, 50);
                step->is_draft = draw_random_index(&seed, 9) == 0;
            }
            wall_ns += (double)log.total_ns / 3;
            assert_ok(profile_add_run(&result, &log, &error));
        }
        profile_finish(&result);
        double sum = 0;
        for (size_t phase = 0; phase < result.phase_count; phase++)
            for (size_t category = 0; category < CATEGORY_COUNT; category++) {
                assert_true(result.phases[phase].categories[category].ns >= 0);
                sum += result.phases[phase].categories[category].ns;
            }
        assert_close(sum, wall_ns, PHASE_COUNT, 0);
        profile_free(&result);
    }
}

// The critical values are from a table of Student's t.
TEST(margins_are_95_percent_confidence_intervals) {
    const double critical[] = {[2] = 12.706, [5] = 2.776, [7] = 2.447, [11] = 2.228, [31] = 2.042};
    estimate running = {};
    for (int n = 1; n < (int)COUNT(critical); n++) {
        estimate_add(&running, 1e9 + n); // 1 to n have a variance of n (n + 1) / 12
        if (n == 1)
            assert_true(isnan(estimate_get_margin(&running)) && estimate_is_within_noise(&running));
        if (critical[n] > 0)
            assert_close(estimate_get_margin(&running), critical[n] * sqrt((n + 1) / 12.0), 0, 0.006);
    }
}

TEST(a_saving_is_within_noise_unless_the_rounds_agree) {
    profile result = {.phase_count = 1};
    for (int round = 0; round < 4; round++) {
        const double drift = 1000.0 * round, jitter = round % 2 ? 300 : -200;
        const run_times times[METHOD_COUNT] = {{.norm_ns = {drift + 100}, .unprobed_ns = {9000}},
                                               {.norm_ns = {drift + 150}, .unprobed_ns = {9000 + jitter}}};
        profile_add_method_times(&result, PN_UNFUSED, &times[PN_UNFUSED], &times[PN_FUSED]);
    }
    const method_profile *unfused = &result.phases[PREFILL].methods[PN_UNFUSED];
    assert_exactly(unfused->saved_norm_ns.mean, 50);
    assert_false(estimate_is_within_noise(&unfused->saved_norm_ns));
    assert_close(unfused->saved_total_ns.mean, 50, 1e-9, 0);
    assert_true(estimate_is_within_noise(&unfused->saved_total_ns));
}

TEST(max_gain_of_a_20_percent_share_is_25_percent) {
    assert_close(compute_max_gain(0.2, &(estimate){}), 0.25, 1e-12, 0);
}

TEST(a_stalled_run_changes_the_layer_mean_but_not_its_median) {
    const uint64_t ffn_ns[] = {1000, 1040, 901000, 980, 1010};
    profile result = {.layer_count = 2, .probe_cost_ns = CLOCK_NS};
    for (size_t run = 0; run < COUNT(ffn_ns); run++) {
        step_log log = create_log();
        append_step(&log, PN_STEP_ADD_NORM, -1, &first, run == 0 ? 5000 : 10);
        append_step(&log, PN_STEP_ADD_NORM, 0, &second, 20 + run);
        append_step(&log, PN_STEP_FFN, 0, nullptr, ffn_ns[run]);
        assert_ok(profile_add_run(&result, &log, &error));
    }
    profile_finish(&result);
    const layer_profile *layer = &result.phases[PREFILL].layers[0];
    assert_exactly(layer->ffn.mean.ns, 181006);
    assert_exactly(layer->ffn.median_ns, 1010);
    assert_exactly(layer->ffn.mad_ns, 30);         // of 10, 30, 899990, 30 and 0
    assert_exactly(layer->add_norm.median_ns, 33); // of 5020, 31, 32, 33 and 34
    assert_exactly(result.phases[PREFILL].norms[0].cost.median_ns, 10);
    profile_free(&result);
}

TEST(the_prefill_of_a_batch_ends_with_the_last_first_token) {
    step_log log = create_log();
    for (int pass = 0; pass < 3; pass++) {
        append_step(&log, PN_STEP_BEGIN, -1, nullptr, 0);
        append_step(&log, PN_STEP_SAMPLE, -1, nullptr, 0);
    }
    log.last_prefill_pass = 2;
    assert_int_equal(find_phase_end(&log, 0), 4);
    assert_int_equal(find_phase_end(&log, 4), 6);
}

TEST(a_gpu_report_separates_kernel_time_from_launch_gaps) {
    step_log log = create_log();
    append_step(&log, PN_STEP_BEGIN, -1, nullptr, 4000 - CLOCK_NS);
    append_step(&log, PN_STEP_ADD_NORM, -1, &first, 3000 - CLOCK_NS)->wait_ns = 1300;
    append_step(&log, PN_STEP_FFN, 0, nullptr, 9000 - CLOCK_NS)->wait_ns = 2600;
    profile result = {.layer_count = 1, .is_gpu = true};
    assert_ok(profile_add_run(&result, &log, &error));
    profile_finish(&result);
    report page = {.title = "GPU"};
    render_summary(&result, &page);
    render_details(&result, &page);
    char *csv = nullptr;
    size_t size = 0;
    FILE *file = open_memstream(&csv, &size);
    render_csv(&page, file);
    fclose(file);
    assert_contains(csv, ",norm_kernel_ns,1700,");
    assert_contains(csv, ",norm_wait_ns,1300,");
    assert_contains(csv, ",other_kernel_ns,6400,");
    assert_contains(csv, ",host_ns,4000,");
    assert_contains(csv, ",launch gaps,ns,2600,");
    free(csv);
    report_free(&page);
    profile_free(&result);
}

TEST(decode_medians_are_over_passes_and_scaled_to_one_run) {
    const uint64_t ffn_ns[] = {777, 100, 104, 90000, 98, 101}; // the first is the prefill
    step_log log = create_log();
    for (size_t pass = 0; pass < COUNT(ffn_ns); pass++) {
        append_step(&log, PN_STEP_BEGIN, -1, nullptr, 0);
        append_step(&log, PN_STEP_FFN, 0, nullptr, ffn_ns[pass]);
        append_step(&log, PN_STEP_SAMPLE, -1, nullptr, 0);
    }
    profile result = compute_profile(&log);
    assert_exactly(result.phases[PREFILL].layers[0].ffn.median_ns, 777);
    assert_exactly(result.phases[DECODE].layers[0].ffn.median_ns, 5 * 101);
    assert_exactly(result.phases[DECODE].layers[0].ffn.mad_ns, 5 * 3);
    profile_free(&result);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_add_norm_is_attributed_to_the_norm_whose_gamma_it_uses),
        cmocka_unit_test(the_first_sample_ends_the_prefill_and_waits_are_a_separate_category),
        cmocka_unit_test(latencies_are_percentiles_of_single_calls),
        cmocka_unit_test(a_stalled_call_is_counted_and_stays_in_the_mean),
        cmocka_unit_test(categories_of_random_runs_sum_to_the_mean_wall_time),
        cmocka_unit_test(margins_are_95_percent_confidence_intervals),
        cmocka_unit_test(a_saving_is_within_noise_unless_the_rounds_agree),
        cmocka_unit_test(max_gain_of_a_20_percent_share_is_25_percent),
        cmocka_unit_test(a_stalled_run_changes_the_layer_mean_but_not_its_median),
        cmocka_unit_test(the_prefill_of_a_batch_ends_with_the_last_first_token),
        cmocka_unit_test(a_gpu_report_separates_kernel_time_from_launch_gaps),
        cmocka_unit_test(decode_medians_are_over_passes_and_scaled_to_one_run),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
