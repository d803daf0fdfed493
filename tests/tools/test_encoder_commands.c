// `embed` and `fill`, and what the other commands do with an encoder or an encoder-decoder.
#include "support/command.h"
#include "support/golden.h"

#define BERT (MODELS "bert")
#define LONG_TEXT                                                                                            \
    "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb"

TEST(embed_prints_the_same_vector_as_text_as_json_and_in_a_batch) {
    const cJSON *vector =
        get_member(parse_output_json(run_prenorm("embed", "-m", BERT, "-p", "a cat", "--json")), "embedding");
    assert_int_equal(cJSON_GetArraySize(vector), 24);
    char *text = (char *)run_prenorm("embed", "-m", BERT, "-p", "a cat").out;
    const command_result batch = run_invocation(
        (invocation){.arguments = STRING_ARRAY("embed", "-m", BERT, "--jsonl", "-"),
                     .input = "{\"text\":\"dogs\"}\n{\"text\":\"" LONG_TEXT "\"}\n{\"text\":\"a cat\"}\n"});
    assert_int_equal(batch.status, 1);
    assert_non_null(get_member(parse_output_line(batch, 1), "error"));
    const cJSON *batched = get_member(parse_output_line(batch, 2), "embedding")->child;
    for (const cJSON *value = vector->child; value; value = value->next, batched = batched->next) {
        assert_true(strtof(text, &text) == (float)value->valuedouble);
        assert_close(batched->valuedouble, value->valuedouble, 1e-5, 0);
    }
    assert_string_equal(text, "\n");
}

TEST(embed_needs_truncate_for_a_long_text) {
    assert_command_fails(run_prenorm("embed", "-m", BERT, "-p", LONG_TEXT), 1, "--truncate");
    assert_int_equal(run_prenorm("embed", "-m", BERT, "-p", LONG_TEXT, "--truncate").status, 0);
}

TEST(fill_ranks_a_whole_distribution_for_each_mask) {
    const cJSON *result = parse_output_json(
        run_prenorm("fill", "-m", BERT, "-p", "a [MASK] b [MASK].", "--top-k", "100", "--json"));
    const cJSON *candidate = get_member(result, "candidates")->child;
    for (int mask = 0; mask < 2; mask++) {
        double total = 0, previous_probability = 1;
        for (int rank = 0; rank < 67; rank++, candidate = candidate->next) {
            assert_int_equal(get_member_number(candidate, "mask"), mask);
            assert_true(get_member_number(candidate, "probability") <= previous_probability);
            total += previous_probability = get_member_number(candidate, "probability");
            if (get_member_number(candidate, "token") == 6)
                assert_string_equal(get_member_string(candidate, "text"), "a");
        }
        assert_close(total, 1, 1e-5, 0);
    }
    assert_null(candidate);
}

TEST(fill_rejects_a_text_without_a_mask_or_over_the_context_length) {
    assert_command_fails(run_prenorm("fill", "-m", BERT, "-p", "a b"), 1, "no [MASK]");
    assert_command_fails(run_prenorm("fill", "-m", BERT, "-p", (LONG_TEXT " [MASK]")), 1, "context holds 80");
}

TEST(profile_gives_an_encoder_one_phase_with_every_row_in_every_block) {
    const cJSON *result =
        parse_output_json(run_prenorm("profile", "-m", BERT, "--prompt-tokens", "10", "-r", "1", "--json"));
    const cJSON *prefill = get_member(result, "prefill"), *first = get_member(prefill, "layers")->child;
    assert_true(cJSON_IsNull(cJSON_GetObjectItem(result, "decode")));
    assert_int_equal(get_member_number(prefill, "head_ns"), 0);
    assert_string_equal(get_member_string(get_member(prefill, "outer_norms")->child, "name"),
                        "embeddings.LayerNorm");
    assert_true(get_member_number(first, "norm_flops_share") ==
                get_member_number(first->next, "norm_flops_share"));
    assert_command_fails(run_prenorm("profile", "-m", BERT, "--draft"), 2, "omit --draft");
}

TEST(profile_lists_decoder_layers_after_encoder_layers_and_runs_the_encoder_only_in_prefill) {
    const cJSON *result =
        parse_output_json(run_prenorm("profile", "-m", (MODELS "flan-t5"), "-n", "3", "-r", "1", "--json"));
    const cJSON *prefill = get_member(get_member(result, "prefill"), "layers"),
                *decode = get_member(get_member(result, "decode"), "layers");
    assert_int_equal(cJSON_GetArraySize(prefill), 5);
    for (int i = 0; i < 5; i++) {
        assert_int_equal(cJSON_GetArraySize(get_member(cJSON_GetArrayItem(prefill, i), "norms")),
                         i < 2 ? 2 : 3);
        assert_int_equal(cJSON_GetArraySize(get_member(cJSON_GetArrayItem(decode, i), "norms")),
                         i < 2 ? 0 : 3);
    }
}

TEST(memory_scales_with_the_token_count_and_not_the_context_length) {
    const char *const models[][2] = {{MODELS "llama", MODELS "llama:context=16000000"},
                                     {MODELS "t5", MODELS "t5:context=16000000"}};
    for (size_t i = 0; i < COUNT(models); i++) {
        const command_result short_context =
            run_prenorm("generate", "-m", models[i][0], "--tokenizer", BERT, "-p", "a");
        const command_result long_context =
            run_prenorm("generate", "-m", models[i][1], "--tokenizer", BERT, "-p", "a");
        assert_int_equal(long_context.status, 0);
        assert_true(long_context.peak_kilobytes < short_context.peak_kilobytes + 16000);
    }
}

TEST(an_unsupported_command_names_a_supported_one) {
    assert_command_fails(run_prenorm("generate", "-m", BERT, "-p", "a"), 1, "use `embed` or `fill`");
    assert_command_fails(run_prenorm("score", "-m", BERT, "-p", "a"), 1, "use `embed` or `fill`");
    assert_command_fails(run_prenorm("embed", "-m", (MODELS "gpt2"), "-p", "a"), 1,
                         "use `generate` or `score`");
    assert_command_fails(run_prenorm("fill", "-m", (MODELS "gpt2"), "-p", "a"), 1,
                         "use `generate` or `score`");
    assert_command_fails(run_prenorm("score", "-m", (MODELS "t5"), "--tokenizer", BERT, "-p", "a"), 1,
                         "use `generate`");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(embed_prints_the_same_vector_as_text_as_json_and_in_a_batch),
        cmocka_unit_test(embed_needs_truncate_for_a_long_text),
        cmocka_unit_test(fill_ranks_a_whole_distribution_for_each_mask),
        cmocka_unit_test(fill_rejects_a_text_without_a_mask_or_over_the_context_length),
        cmocka_unit_test(profile_gives_an_encoder_one_phase_with_every_row_in_every_block),
        cmocka_unit_test(
            profile_lists_decoder_layers_after_encoder_layers_and_runs_the_encoder_only_in_prefill),
        cmocka_unit_test(memory_scales_with_the_token_count_and_not_the_context_length),
        cmocka_unit_test(an_unsupported_command_names_a_supported_one),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
