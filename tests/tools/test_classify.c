// The classify command, on tiny checkpoints.
#include "classify_helpers.h"

static const char BERT[] = MODELS "bert-classifier";
static const char VIT[] = MODELS "vit";
#define IMAGE "tests/fixtures/images/scene.jpg"

static command_result run_lines(const char *model, const char *lines) {
    return run_invocation((invocation){
        .arguments = STRING_ARRAY("classify", "-m", model, "--jsonl", "-", "-q"), .input = lines});
}

TEST(labels_match_transformers_pipelines) {
    cJSON *golden = load_golden("classify");
    for (const cJSON *entry = get_member(golden, "cases")->child; entry; entry = entry->next) {
        const char *directory = copy_model(get_member_string(entry, "model"));
        for (const cJSON *file = get_member(entry, "files")->child; file; file = file->next) {
            if (!file_exists(directory, file->string))
                write_file(directory, file->string, "{}", 2);
            for (const cJSON *key = file->child; key; key = key->next) {
                char *value = cJSON_Print(key);
                set_key(directory, file->string, key->string, value);
                cJSON_free(value);
            }
        }
        assert_pipeline_matches(directory, get_member(entry, "runs"), LOGIT_TOLERANCE);
    }
    cJSON_Delete(golden);
}

TEST(flags_and_jsonl_give_identical_output) {
    assert_string_equal(run_prenorm("classify", "-m", BERT, "-p", "a b", "--text-pair", "c", "--json").out,
                        run_lines(BERT, "{\"text\": \"a b\", \"text_pair\": \"c\"}").out);
    const command_result text = run_prenorm("classify", "-m", BERT, "-p", "a b", "--json");
    assert_int_equal(text.status, 0);
    assert_string_equal(text.out, run_lines(BERT, "{\"text\": \"a b\", \"text_pair\": null}").out);
    const command_result image = run_prenorm("classify", "-m", VIT, "--image", IMAGE, "--json");
    assert_int_equal(image.status, 0);
    assert_string_equal(image.out, run_lines(VIT, "{\"image\": \"" IMAGE "\"}").out);
}

TEST(top_k_limits_plain_and_json_output) {
    const cJSON *labels = get_member(
        parse_output_json(run_prenorm("classify", "-m", BERT, "-p", "a", "--top-k", "2", "--json")),
        "labels");
    assert_int_equal(cJSON_GetArraySize(labels), 2);
    const char *label = get_member_string(labels->child, "label");
    assert_string_equal(label, STRING_ARRAY("negative", "neutral",
                                            "positive")[(int)get_member_number(labels->child, "index")]);
    char expected[100];
    snprintf(expected, sizeof expected, "%6.2f%%  %8.4f  %s\n",
             100 * get_member_number(labels->child, "probability"), get_member_number(labels->child, "logit"),
             label);
    assert_string_equal(run_prenorm("classify", "-m", BERT, "-p", "a", "--top-k", "1").out, expected);
}

TEST(long_input_fails_without_truncate) {
    const char *directory = copy_model("bert-classifier");
    write_file(directory, "tokenizer_config.json", "{}", 2);
    set_key(directory, "tokenizer_config.json", "model_max_length", "4");
    assert_int_equal(run_prenorm("classify", "-m", directory, "-p", "a b").status, 0);
    assert_command_fails(run_prenorm("classify", "-m", directory, "-p", "a b c"), 1,
                         "the text has 5 tokens, but the model classifies at most 4");
    assert_command_fails(run_prenorm("classify", "-m", directory, "-p", "a", "--text-pair", "b"), 1,
                         "--truncate");
    set_key(directory, "tokenizer_config.json", "model_max_length", "2");
    assert_command_fails(run_prenorm("classify", "-m", directory, "-p", "a", "--truncate"), 1,
                         "template alone");
}

TEST(failed_line_does_not_affect_other_lines) {
    const command_result result = run_lines(VIT, "{\"image\": \"missing.png\"}\n{\"image\": \"Makefile\"}\n"
                                                 "{\"text\": \"a\"}\n{\"image\": \"" IMAGE "\\u0000\"}\n"
                                                 "{\"image\": \"" IMAGE "\"}\n");
    assert_command_fails(result, 1, "4 of 5 lines failed");
    static const char *const messages[] = {"missing.png", "Makefile: not a PNG or JPEG", "no \"image\"",
                                           "NUL"};
    for (size_t i = 0; i < COUNT(messages); i++)
        assert_contains(get_member_string(parse_output_line(result, i), "error"), messages[i]);
    assert_contains(result.out, run_lines(VIT, "{\"image\": \"" IMAGE "\"}").out);
    assert_command_fails(run_lines(BERT, "{\"text\": \"a\", \"text_pair\": 1}"), 1, "text_pair");
}

TEST(mismatched_model_or_flags_are_rejected) {
    static const char masked_model[] = MODELS "bert";
    assert_command_fails(run_prenorm("classify", "-m", masked_model, "-p", "a"), 1, "no classification head");
    assert_command_fails(run_prenorm("classify", "-m", BERT, "--image", IMAGE), 2, "classifies texts");
    assert_command_fails(run_prenorm("classify", "-m", VIT, "-p", "a"), 2, "use --image");
    assert_command_fails(run_prenorm("classify", "-m", VIT, "--image", IMAGE, "-p", "a"), 2, "omit -p");
    assert_command_fails(run_prenorm("classify", "-m", BERT, "--jsonl", "-", "--text-pair", "a"), 2,
                         "omit --text-pair");
    assert_command_fails(run_prenorm("classify", "-m", VIT, "--image", "Makefile"), 1,
                         "prenorm: Makefile: not a");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(labels_match_transformers_pipelines),
        cmocka_unit_test(flags_and_jsonl_give_identical_output),
        cmocka_unit_test(top_k_limits_plain_and_json_output),
        cmocka_unit_test(long_input_fails_without_truncate),
        cmocka_unit_test(failed_line_does_not_affect_other_lines),
        cmocka_unit_test(mismatched_model_or_flags_are_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
