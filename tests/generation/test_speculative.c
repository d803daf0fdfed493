// Speculative decoding and head screening run, and never change a token.
#include "generation/helpers.h"

// Rewrites each weight as (keep * itself + first_scale * the first output's + noise).
static void perturb_matrix(const pn_model *model, const packed_matrix *m, float keep, float first_scale,
                           float noise) {
    uint64_t seed = 1;
    matrix_block first, values;
    for (size_t index = 0; index < get_block_count(m); index++) {
        model->model.kernels->unpack_block(m, 0, index, &first);
        for (size_t panel = 0; panel < get_panel_count(m); panel++) {
            model->model.kernels->unpack_block(m, panel, index, &values);
            for (size_t k = 0; k < min_size(BLOCK, m->input_count - index * BLOCK); k++)
                for (size_t i = 0; i < PANEL; i++)
                    values.weights[k][i] = keep * values.weights[k][i] + first_scale * first.weights[k][0] +
                                           draw_random_float(&seed, -noise, noise);
            model->model.kernels->pack_block(m, panel, index, &values);
        }
    }
}

// Returns the acceptance rate.
static double check_speculation(pn_model *model, uint64_t seed) {
    size_t drafted = 0, accepted = 0;
    for (int trial = 0; trial < 40; trial++) {
        int32_t prompt[CONTEXT];
        const pn_sampling sampling = draw_sampling(&seed);
        pn_generation plain = draw_prompt(&seed, prompt), speculative = plain;
        pn_generate_options options = {1 + (int)draw_random_index(&seed, 60), &sampling,
                                       .drafting = PN_DRAFT_NEVER};
        request_output expected, actual;
        model->model.generation.eos_token_count = 0;
        run_generation(model, 1, options, &plain, 1, &expected);
        // An EOS token or a stop string that the text reaches, often within a draft.
        char stop[2] = "";
        for (size_t i = expected.count / 2; i < expected.count && !*stop; i++)
            stop[0] = (char)(expected.tokens[i] < 128 ? expected.tokens[i] : 0);
        const char *const stops[] = {trial % 3 == 1 && *stop ? stop : nullptr, nullptr};
        options.stops = stops;
        model->model.generation.eos_tokens[0] = expected.tokens[expected.count / 2];
        model->model.generation.eos_token_count = trial % 3 == 2;
        run_generation(model, 1, options, &plain, 1, &expected);
        options.drafting = PN_DRAFT_ALWAYS;
        run_generation(model, 1 + trial % 2, options, &speculative, 1, &actual);
        assert_memory_equal(&actual, &expected, sizeof actual);
        assert_int_equal(speculative.stop_reason, plain.stop_reason);
        assert_int_equal(plain.drafted, 0);
        drafted += speculative.drafted;
        accepted += speculative.accepted;
    }
    pn_model_close(model);
    assert_true(drafted > 100);
    return (double)accepted / (double)drafted;
}

TEST(speculative_decoding_gives_the_tokens_of_plain_decoding) {
    const char *const changes[] = {"", "weights=bf16", "weights=bf16,activations=bf16", "weights=q8",
                                   "wiring=parallel,tied=on"};
    for (size_t i = 0; i < COUNT(changes); i++)
        assert_true(check_speculation(open_batch_invariant_model(changes[i]), i) > 0.3);
}

TEST(ngram_lookup_alone_changes_no_token) {
    const double acceptance_rate = check_speculation(
        open_batch_invariant_model("weights=q4,tied=on,layers=1"), 7); // it tends to repeat itself
    assert_true(acceptance_rate > 0.2 && acceptance_rate < 0.95);
}

TEST(ngram_lookup_prefers_the_longest_and_then_the_latest_match) {
    const int32_t tokens[] = {1, 2, 30, 1, 2, 40, 2, 50, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2};
    const struct {
        size_t count, length;
        int32_t next;
    } cases[] = {{0, 0, 0},  {1, 0, 0},  {3, 0, 0},   {4, 1, 2},
                 {5, 2, 30}, {7, 1, 40}, {10, 2, 40}, {19, MAX_NGRAM_LENGTH, 2}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const ngram_match found = find_ngram_match((token_history){tokens, cases[i].count, 0});
        assert_int_equal(found.length, cases[i].length);
        assert_int_equal(found.next_token, cases[i].next);
    }
}

TEST(an_inaccurate_draft_model_changes_no_token) {
    pn_model *model = open_batch_invariant_model("");
    thread_pool *pool = nullptr;
    speculator s = speculator_create(&model->model, model->draft);
    assert_ok(thread_pool_open(1, &pool, &error));
    speculator_prepare_draft_model(&s, pool, 1, SIZE_MAX);
    thread_pool_close(pool);
    perturb_matrix(model, s.draft->network.sublayers[3].out.host, 1, 0, 0.3F);
    assert_true(check_speculation(model, 10) < 0.3);
}

TEST(logits_within_the_screening_error_bound_change_no_token) {
    const float differences[] = {0.02F, 1e-6F, 0};
    for (size_t i = 0; i < COUNT(differences); i++) {
        pn_model *model = open_batch_invariant_model("");
        perturb_matrix(model, model->model.network.head.host, differences[i], 1, 0);
        check_speculation(model, 20 + i);
    }
}

typedef struct {
    uint64_t head_flops, head_rows, draft_steps;
} step_totals;

static void add_step(void *user, const pn_step *step) {
    step_totals *totals = user;
    totals->draft_steps += step->draft;
    if (step->kind == PN_STEP_HEAD && !step->draft && step->position > 0) {
        totals->head_flops += step->flops;
        totals->head_rows += (uint64_t)step->rows;
    }
}

static step_totals generate_greedily(const pn_model *model, pn_drafting drafting, pn_generation *generation) {
    pn_context *context = nullptr;
    step_totals totals = {};
    const pn_generate_options options = {90, &(pn_sampling){}, .drafting = drafting};
    assert_ok(pn_context_open(model, 1, &context, &error));
    pn_context_probe(context, &(pn_probe){add_step, &totals});
    assert_ok(pn_generate(context, &options, generation, 1, &error));
    pn_context_close(context);
    return totals;
}

TEST(a_large_model_speculates_by_default_and_a_small_one_does_not) {
    pn_model *large = open_batch_invariant_model("width=256,ffn=17000"); // 70 MB
    pn_model *small = open_batch_invariant_model("");
    pn_generation generation = {};
    assert_true(generate_greedily(large, PN_DRAFT_AUTO, &generation).draft_steps > 0);
    assert_true(generation.accepted > 45 && generation.build_ns > 0);
    generate_greedily(large, PN_DRAFT_AUTO, &generation);
    assert_int_equal(generation.build_ns, 0);
    assert_int_equal(generate_greedily(small, PN_DRAFT_AUTO, &generation).draft_steps, 0);
    pn_model_close(large);
    pn_model_close(small);
}

TEST(a_few_concurrent_sequences_speculate_and_change_no_token) {
    pn_model *model = open_batch_invariant_model("");
    uint64_t seed = 40;
    for (size_t count = 2; count <= MAX_SLOTS; count += count < 5 ? 1 : 11) {
        static request_output expected[MAX_SLOTS], actual[MAX_SLOTS];
        int32_t prompts[MAX_SLOTS][CONTEXT];
        pn_generation sequences[MAX_SLOTS];
        for (size_t i = 0; i < count; i++) {
            sequences[i] = draw_prompt(&seed, prompts[i]);
            sequences[i].prompt_count = min_size(sequences[i].prompt_count, 8);
        }
        pn_generate_options options = {40, .drafting = PN_DRAFT_NEVER};
        run_generation(model, 1, options, sequences, count, expected);
        options.drafting = PN_DRAFT_ALWAYS;
        run_generation(model, 2, options, sequences, count, actual);
        assert_memory_equal(actual, expected, count * sizeof *actual);
        for (size_t i = 0; i < count; i++) // a full batch is bound by arithmetic
            assert_true(count < MAX_SLOTS ? sequences[i].accepted > 10 : sequences[i].accepted < 5);
    }
    pn_model_close(model);
}

TEST(short_requests_together_repay_the_draft_model) {
    pn_model *model = open_batch_invariant_model("width=256,ffn=17000");
    const pn_generate_options options = {.max_tokens = 3};
    request_output output;
    run_generation(model, 1, options, &(pn_generation){}, 1, &output);
    assert_true(!model->draft->built && model->draft->step_count > 0);
    model->draft->step_count *= 60; // as after 60 such requests
    run_generation(model, 1, options, &(pn_generation){}, 1, &output);
    assert_non_null(model->draft->built);
    pn_model_close(model);
}

// The layers' outputs are zeroed, so the draft model differs from the model only in its head.
TEST(a_q4_draft_model_corrects_its_largest_logits) {
    pn_model *model = open_batch_invariant_model("weights=bf16");
    for (size_t i = 0; i < model->model.network.sublayer_count; i++)
        perturb_matrix(model, model->model.network.sublayers[i].out.host, 0, 0, 0);
    pn_generation generation = {};
    generate_greedily(model, PN_DRAFT_ALWAYS, &generation);
    assert_true(generation.drafted > 30);
    assert_int_equal(generation.accepted, generation.drafted);
    pn_model_close(model);
}

// Screening multiplies by the whole int8 head, and then by some panels of the exact one.
TEST(head_screening_skips_most_panels) {
    pn_model *model = open_batch_invariant_model("");
    const step_totals totals = generate_greedily(model, PN_DRAFT_ALWAYS, &(pn_generation){});
    const double exact_share = (double)totals.head_flops / (double)(totals.head_rows * 2 * 96 * VOCAB) - 1;
    assert_true(exact_share > 0 && exact_share < 0.4);
    pn_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(speculative_decoding_gives_the_tokens_of_plain_decoding),
        cmocka_unit_test(ngram_lookup_alone_changes_no_token),
        cmocka_unit_test(ngram_lookup_prefers_the_longest_and_then_the_latest_match),
        cmocka_unit_test(an_inaccurate_draft_model_changes_no_token),
        cmocka_unit_test(logits_within_the_screening_error_bound_change_no_token),
        cmocka_unit_test(a_large_model_speculates_by_default_and_a_small_one_does_not),
        cmocka_unit_test(a_few_concurrent_sequences_speculate_and_change_no_token),
        cmocka_unit_test(short_requests_together_repay_the_draft_model),
        cmocka_unit_test(a_q4_draft_model_corrects_its_largest_logits),
        cmocka_unit_test(head_screening_skips_most_panels),
    };
    return cmocka_run_group_tests(tests, open_byte_tokenizer, close_byte_tokenizer);
}
