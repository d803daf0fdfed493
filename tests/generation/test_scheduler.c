// The scheduler: continuous batching, prefix caching, cancellation, and the conditions that end a request.
#include <math.h>

#include "generation/helpers.h"

TEST(batched_sequences_equal_single_sequences) {
    pn_model *model = open_batch_invariant_model("");
    static int32_t prompts[REQUEST_COUNT][CONTEXT];
    static request_output together[REQUEST_COUNT], alone;
    static pn_generation sequences[REQUEST_COUNT];
    uint64_t seed = 30;
    for (size_t i = 0; i < REQUEST_COUNT; i++)
        sequences[i] = draw_prompt(&seed, prompts[i]);
    run_generation(model, 3, (pn_generate_options){.max_tokens = 20, .drafting = PN_DRAFT_ALWAYS}, sequences,
                   REQUEST_COUNT, together);
    for (size_t i = 0; i < REQUEST_COUNT; i++) {
        run_generation(model, 1, (pn_generate_options){.max_tokens = 20, .drafting = PN_DRAFT_NEVER},
                       &sequences[i], 1, &alone);
        assert_memory_equal(&together[i], &alone, sizeof alone);
        const size_t capacity = CONTEXT - max_size(sequences[i].prompt_count, 1);
        assert_int_equal(alone.count, min_size(capacity, 20));
        assert_int_equal(sequences[i].stop_reason, capacity < 20 ? PN_STOP_CONTEXT : PN_STOP_LENGTH);
    }
    pn_model_close(model);
}

TEST(text_ends_just_before_the_first_stop_string) {
    pn_model *model = open_model("vocab=128");
    const pn_sampling sampling = {.temperature = 2};
    pn_generate_options options = {.max_tokens = 40, .sampling = &sampling};
    pn_generation sequence = {.seed = 1};
    request_output full, stopped;
    run_generation(model, 1, options, &sequence, 1, &full);
    assert_int_equal(strlen(full.text), 40);
    for (int start = 0; start < 36; start++) {
        char stop[5], unfinished[5];
        snprintf(stop, sizeof stop, "%.4s", full.text + start);
        snprintf(unfinished, sizeof unfinished, "%.2s\xc3\xa9", full.text + 38);
        const char *const stops[] = {unfinished, start % 2 ? stop : nullptr, nullptr};
        options.stops = stops;
        run_generation(model, 1, options, &sequence, 1, &stopped);
        assert_int_equal(stopped.length, start % 2 ? strstr(full.text, stop) - full.text : 40);
        assert_memory_equal(stopped.text, full.text, stopped.length);
        assert_int_equal(sequence.stop_reason, start % 2 ? PN_STOP_STRING : PN_STOP_LENGTH);
    }
    pn_model_close(model);
}

TEST(a_rejected_prompt_does_not_stop_the_others) {
    pn_model *model = open_model("");
    pn_context *context = nullptr;
    const int32_t tokens[CONTEXT + 1] = {VOCAB};
    pn_generation sequences[] = {{.prompt = tokens, .prompt_count = CONTEXT + 1},
                                 {.prompt = tokens, .prompt_count = 1},
                                 {.prompt = tokens + 1, .prompt_count = 2}};
    assert_ok(pn_context_open(model, 1, &context, &error));
    assert_fails(pn_generate(context, &(pn_generate_options){.max_tokens = 5}, sequences, 3, &error),
                 PN_BAD_INPUT, "97 tokens, but the model's context holds 96");
    assert_contains(sequences[1].error.message, "token 1500 is outside");
    assert_int_equal(sequences[2].count, 5);
    pn_context_close(context);
    pn_model_close(model);
}

static pn_context *context;

static pn_scheduler *open_scheduler(const pn_model *model, pn_scheduler_options options) {
    pn_scheduler *scheduler = nullptr;
    assert_ok(pn_context_open(model, 2, &context, &error));
    assert_ok(pn_scheduler_open(context, &options, &scheduler, &error));
    return scheduler;
}

static void close_scheduler(pn_scheduler *scheduler) {
    pn_scheduler_close(scheduler);
    pn_context_close(context);
}

static pn_scheduler_result run_step(pn_scheduler *scheduler) {
    pn_scheduler_result result;
    assert_ok(pn_scheduler_step(scheduler, &result, &error));
    return result;
}

static void run_until_idle(pn_scheduler *scheduler) {
    while (run_step(scheduler).active_count)
        continue;
}

// `outputs` is indexed by request id.
static uint64_t submit_request(pn_scheduler *scheduler, pn_generate_options options,
                               pn_generation *generation, request_output *outputs) {
    uint64_t id = 0;
    options.tokenizer = byte_tokenizer;
    options.on_piece = options.on_piece ? options.on_piece : collect_piece;
    options.user = outputs;
    assert_ok(pn_scheduler_submit(scheduler, &options, generation, &id, &error));
    return id;
}

// Requests arrive and are cancelled at random steps. Their prompts share prefixes, and their settings differ.
static void check_random_requests(const char *changes, uint64_t seed) {
    enum { TOTAL = 120 };
    static int32_t prompts[TOTAL][CONTEXT];
    static request_output outputs[TOTAL];
    static pn_generation generations[TOTAL];
    pn_sampling samplings[TOTAL];
    pn_generate_options options[TOTAL];
    int report_counts[TOTAL] = {};
    memset(outputs, 0, sizeof outputs);
    pn_model *model = open_batch_invariant_model(changes);
    pn_scheduler *scheduler = open_scheduler(model, (pn_scheduler_options){seed % 2 ? 3 : 0});
    for (size_t count = 0, active_count = 0; count < TOTAL || active_count;) {
        for (size_t n = draw_random_index(&seed, 12) ? 0 : 1 + draw_random_index(&seed, 12);
             n > 0 && count < TOTAL; n--, count++) {
            generations[count] = draw_prompt(&seed, prompts[count]);
            const size_t earlier = draw_random_index(&seed, count + 1);
            memmove(prompts[count], prompts[earlier], draw_random_index(&seed, CONTEXT) * sizeof(int32_t));
            samplings[count] = draw_sampling(&seed);
            options[count] = (pn_generate_options){1 + (int)draw_random_index(&seed, 25), &samplings[count],
                                                   .drafting = PN_DRAFT_ALWAYS};
            assert_int_equal(submit_request(scheduler, options[count], &generations[count], outputs), count);
        }
        if (count && draw_random_index(&seed, 4) == 0)
            pn_scheduler_cancel(scheduler, count - 1 - draw_random_index(&seed, min_size(count, 8)));
        const pn_scheduler_result result = run_step(scheduler);
        for (size_t i = 0; i < result.finished_count; i++)
            report_counts[result.finished_ids[i]]++;
        active_count = result.active_count;
    }
    close_scheduler(scheduler);
    size_t cached_count = 0, cancelled_count = 0;
    for (size_t i = 0; i < TOTAL; i++) {
        request_output expected;
        pn_generation alone = generations[i];
        options[i].drafting = PN_DRAFT_NEVER;
        run_generation(model, 1, options[i], &alone, 1, &expected);
        assert_int_equal(report_counts[i], 1);
        assert_int_equal(outputs[i].count, generations[i].count);
        assert_memory_equal(outputs[i].tokens, expected.tokens, outputs[i].count * sizeof(int32_t));
        cached_count += generations[i].cached_count;
        cancelled_count += generations[i].stop_reason == PN_STOP_CALLER;
        if (generations[i].stop_reason != PN_STOP_CALLER)
            assert_memory_equal(&outputs[i], &expected, sizeof expected);
    }
    assert_true(cancelled_count > 3 && cancelled_count < TOTAL / 2);
    assert_true(cached_count > 100);
    pn_model_close(model);
}

TEST(each_request_has_the_tokens_of_running_alone) {
    check_random_requests("", 1);
    check_random_requests("weights=q8,positions=rotary,heads=4,kv_heads=2,window=40", 2);
    check_random_requests("wiring=post,positions=alibi", 3);
}

TEST(a_prompt_reuses_the_longest_cached_prefix_unless_that_is_turned_off) {
    pn_model *model = open_batch_invariant_model("");
    for (int is_off = 0; is_off < 2; is_off++) {
        pn_scheduler *scheduler = open_scheduler(model, (pn_scheduler_options){2, is_off});
        static request_output outputs[6];
        memset(outputs, 0, sizeof outputs);
        int32_t prompts[3][60] = {{1}, {2}, {3}};
        // With two slots, the third prompt evicts the second, which is the least recently used.
        const struct {
            size_t prompt_index, count, expected_cached_count;
        } cases[] = {{0, 40, 0}, {1, 40, 0}, {0, 60, 40}, {2, 40, 0}, {0, 50, 49}, {1, 40, 0}};
        for (size_t i = 0; i < COUNT(cases); i++) {
            pn_generation generation = {prompts[cases[i].prompt_index], cases[i].count};
            submit_request(scheduler, (pn_generate_options){1}, &generation, outputs);
            run_until_idle(scheduler);
            assert_int_equal(generation.cached_count, is_off ? 0 : cases[i].expected_cached_count);
        }
        close_scheduler(scheduler);
    }
    pn_model_close(model);
}

TEST(decoding_continues_while_a_long_prompt_is_prefilled_in_chunks) {
    pn_model *model = open_model("context=2000");
    pn_scheduler *scheduler = open_scheduler(model, (pn_scheduler_options){});
    static const int32_t long_prompt[1500] = {7};
    pn_generation generations[] = {{}, {long_prompt, COUNT(long_prompt)}};
    request_output outputs[2] = {};
    submit_request(scheduler, (pn_generate_options){10}, &generations[0], outputs);
    run_step(scheduler);
    submit_request(scheduler, (pn_generate_options){10}, &generations[1], outputs);
    for (size_t step = 1; step <= 3; step++) {
        run_step(scheduler);
        assert_int_equal(outputs[0].count, 1 + step);
        assert_int_equal(outputs[1].count, step == 3);
    }
    close_scheduler(scheduler);
    assert_int_equal(generations[1].stop_reason, PN_STOP_CALLER);
    pn_model_close(model);
}

static pn_scheduler *callback_scheduler;
static pn_generation follow_up;

static bool cancel_and_submit(void *user, const pn_piece *piece) {
    pn_scheduler_result result;
    assert_fails(pn_scheduler_step(callback_scheduler, &result, &error), PN_INVALID, "callbacks");
    pn_scheduler_cancel(callback_scheduler, piece->sequence);
    submit_request(callback_scheduler, (pn_generate_options){4}, &follow_up, user);
    return collect_piece(user, piece);
}

TEST(a_callback_may_cancel_and_submit_and_submitted_options_are_copied) {
    pn_model *model = open_model("vocab=128");
    callback_scheduler = open_scheduler(model, (pn_scheduler_options){});
    request_output outputs[3] = {}, expected;
    int32_t prompt[] = {5, 6};
    char stop[] = "\xc3\xa9";
    pn_sampling sampling = {.temperature = 2};
    pn_generation generations[] = {{}, {prompt, 2}};
    const pn_generate_options options = {9, &sampling, .stops = (const char *const[]){stop, nullptr}};
    run_generation(model, 1, options, &generations[1], 1, &expected);
    submit_request(callback_scheduler, (pn_generate_options){9, .on_piece = cancel_and_submit},
                   &generations[0], outputs);
    submit_request(callback_scheduler, options, &generations[1], outputs);
    prompt[1] = 70;
    sampling.temperature = 0;
    snprintf(stop, sizeof stop, "%c", expected.text[2]);
    assert_ok(pn_scheduler_run(callback_scheduler, &error));
    assert_int_equal(generations[0].stop_reason, PN_STOP_CALLER);
    assert_int_equal(outputs[0].count, 1);
    assert_memory_equal(&outputs[1], &expected, sizeof expected);
    assert_int_equal(outputs[2].count, 4);
    close_scheduler(callback_scheduler);
    pn_model_close(model);
}

TEST(a_context_with_a_scheduler_rejects_other_calls) {
    pn_model *model = open_model("");
    pn_scheduler *scheduler = open_scheduler(model, (pn_scheduler_options){});
    const int32_t token = 1;
    assert_fails(pn_forward(context, &token, 1, 0, nullptr, &error), PN_INVALID, "a scheduler is using");
    assert_fails(pn_generate(context, nullptr, &(pn_generation){}, 1, &error), PN_INVALID,
                 "a scheduler is using");
    pn_scheduler_close(scheduler);
    assert_fails(pn_scheduler_open(context, &(pn_scheduler_options){-1}, &scheduler, &error), PN_INVALID,
                 "max_sequences is -1");
    assert_ok(pn_forward(context, &token, 1, 0, nullptr, &error));
    pn_context_close(context);
    pn_model_close(model);
}

// `user` is a second context, which computes the logits that each piece must match in float64.
static bool check_logprobs(void *user, const pn_piece *piece) {
    static float logits[VOCAB];
    static int32_t previous_token;
    assert_ok(pn_forward(user, &previous_token, 1, 1, logits, &error));
    double sum = 0;
    size_t higher_count = 0;
    for (size_t i = 0; i < VOCAB; i++) {
        sum += exp((double)logits[i]);
        higher_count += logits[i] > logits[piece->top[99].token];
    }
    assert_int_equal(higher_count, 99);
    assert_close(piece->logprob, logits[piece->token] - log(sum), 1e-5, 0);
    for (size_t i = 0; i < 100; i++)
        assert_close(piece->top[i].logprob, logits[piece->top[i].token] - log(sum), 1e-5, 0);
    previous_token = piece->token;
    return true;
}

TEST(pieces_have_exact_logprobs_under_speculative_decoding) {
    pn_model *model = open_batch_invariant_model("");
    pn_context *reference = nullptr;
    assert_ok(pn_context_open(model, 1, &context, &error));
    assert_ok(pn_context_open(model, 1, &reference, &error));
    pn_generation sequence = {.prompt = (const int32_t[]){0}, .prompt_count = 1};
    pn_generate_options options = {.max_tokens = 30,
                                   .sampling =
                                       &(pn_sampling){.temperature = 1, .top_k = 2, .repeat_penalty = 2},
                                   .drafting = PN_DRAFT_ALWAYS,
                                   .on_piece = check_logprobs,
                                   .user = reference,
                                   .top_logprobs = 100};
    assert_fails(pn_generate(context, &options, &sequence, 1, &error), PN_INVALID, "needs logprobs");
    options.logprobs = true;
    assert_ok(pn_generate(context, &options, &sequence, 1, &error));
    assert_true(sequence.accepted > 0);
    pn_context_close(reference);
    pn_context_close(context);
    pn_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batched_sequences_equal_single_sequences),
        cmocka_unit_test(text_ends_just_before_the_first_stop_string),
        cmocka_unit_test(a_rejected_prompt_does_not_stop_the_others),
        cmocka_unit_test(each_request_has_the_tokens_of_running_alone),
        cmocka_unit_test(a_prompt_reuses_the_longest_cached_prefix_unless_that_is_turned_off),
        cmocka_unit_test(decoding_continues_while_a_long_prompt_is_prefilled_in_chunks),
        cmocka_unit_test(a_callback_may_cancel_and_submit_and_submitted_options_are_copied),
        cmocka_unit_test(pieces_have_exact_logprobs_under_speculative_decoding),
        cmocka_unit_test(a_context_with_a_scheduler_rejects_other_calls),
    };
    return cmocka_run_group_tests(tests, open_byte_tokenizer, close_byte_tokenizer);
}
