// `embed` against sentence-transformers, under each setting of its files. scripts/embedding_fixtures.py
// writes the cases.
#include <sys/stat.h>

#include "support/command.h"
#include "support/golden.h"

#define MODEL_FILE "config_sentence_transformers.json"
#define TRANSFORMER_FILE "sentence_bert_config.json"
#define POOLING_FILE "1_Pooling/config.json"
#define MODULE(type, path) "{\"type\":\"" type "\",\"path\":\"" path "\"}"
#define TRANSFORMER MODULE("sentence_transformers.models.Transformer", "")
#define POOLING MODULE("sentence_transformers.models.Pooling", "1_Pooling")

static void write_settings(const char *directory, const char *name, const char *text) {
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%s/%.*s", directory, (int)strcspn(name, "/"), name);
    if (strchr(name, '/') && !is_directory(path))
        assert_int_equal(mkdir(path, 0700), 0);
    write_file(directory, name, text, strlen(text));
}

static const char *create_model_from_case(const cJSON *test_case) {
    const char *directory = copy_model("bert");
    for (const cJSON *file = get_member(test_case, "files")->child; file; file = file->next) {
        char *text = cJSON_Print(file);
        write_settings(directory, file->string, text);
        cJSON_free(text);
    }
    return directory;
}

// modules.json has a BOM and CRLF line endings.
static const char *create_sentence_model() {
    const char *directory = copy_model("bert");
    write_settings(directory, "modules.json",
                   "\xef\xbb\xbf[" TRANSFORMER ",\r\n" POOLING
                   ",\r\n" MODULE("sentence_transformers.models.Normalize", "2") "]\r\n");
    write_settings(directory, POOLING_FILE, "{}");
    return directory;
}

static command_result run_embed(const char *directory, const char *text) {
    return run_prenorm("embed", "-m", directory, "-p", text, "--truncate", "--json", "-t", "1");
}

TEST(each_setting_gives_the_embedding_of_sentence_transformers) {
    cJSON *golden = load_golden("embeddings");
    const cJSON *cases = get_member(golden, "cases");
    assert_true(cJSON_GetArraySize(cases) > 30);
    for (const cJSON *test_case = cases->child; test_case; test_case = test_case->next) {
        const command_result result =
            run_embed(create_model_from_case(test_case), get_member_string(golden, "text"));
        const cJSON *actual = get_member(parse_output_json(result), "embedding")->child;
        const cJSON *expected = get_member(test_case, "embedding")->child;
        for (; actual && expected && fabs(actual->valuedouble - expected->valuedouble) < 2e-5;
             actual = actual->next)
            expected = expected->next;
        if (actual || expected)
            fail_test(__FILE__, __LINE__, "wrong embedding for \"%s\"", get_member_string(test_case, "name"));
    }
    cJSON_Delete(golden);
}

TEST(unsupported_and_malformed_settings_are_rejected_by_name) {
    static const struct {
        const char *file, *json, *message;
    } cases[] = {
        {MODEL_FILE, "{\"model_type\":\"CrossEncoder\"}", "model_type = \"CrossEncoder\""},
        {MODEL_FILE, "{\"default_prompt_name\":\"title\"}", "\"title\" is missing from prompts"},
        {MODEL_FILE, "{\"truncate_dim\":-1}", "truncate_dim"},
        {TRANSFORMER_FILE, "{\"transformer_task\":\"fill-mask\"}", "transformer_task"},
        {TRANSFORMER_FILE, "{\"modality_config\":{\"text\":{\"method_output_name\":\"pooler_output\"}}}",
         "modality_config"},
        {TRANSFORMER_FILE, "{\"processing_kwargs\":{\"text\":{\"add_special_tokens\":false}}}",
         "add_special_tokens"},
        {TRANSFORMER_FILE, "{\"config_args\":{\"num_hidden_layers\":1}}", "num_hidden_layers"},
        {TRANSFORMER_FILE, "{\"tokenizer_name_or_path\":\"other\"}", "tokenizer_name_or_path"},
        {POOLING_FILE, "{\"pooling_mode\":[\"cls\",\"mean\"]}", "pooling_mode"},
        {POOLING_FILE, "{\"pooling_mode\":\"median\"}", "pooling_mode"},
        {POOLING_FILE, "{\"pooling_mode_cls_token\":true,\"pooling_mode_mean_tokens\":true}", "pooling_mode"},
        {"2/config.json", "{\"module_input_name\":\"token_embeddings\"}", "module_input_name"},
        {"modules.json",
         "[" TRANSFORMER "," POOLING "," MODULE("sentence_transformers.models.Dense", "2") "]",
         "models.Dense"},
        {"modules.json", "[" MODULE("custom_st.Transformer", "") "," POOLING "]", "custom_st.Transformer"},
        {"modules.json", "[" TRANSFORMER "," MODULE("sentence_transformers.models.Pooling", "..") "]",
         "the path"},
        {"modules.json", "[" TRANSFORMER "," MODULE("sentence_transformers.models.Pooling", "a") "]",
         "a/config.json is missing"},
        {"modules.json", "[" TRANSFORMER "]", "no Pooling module"},
        {"modules.json", "", "expected a JSON list"},
    };
    assert_int_equal(run_embed(create_sentence_model(), "a").status, 0);
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *directory = create_sentence_model();
        write_settings(directory, cases[i].file, cases[i].json);
        assert_command_fails(run_embed(directory, "a"), 1, cases[i].message);
    }
}

TEST(do_lower_case_is_rejected_with_a_cased_tokenizer) {
    const char *directory = create_sentence_model();
    write_settings(directory, TRANSFORMER_FILE, "{\"do_lower_case\":true}");
    write_settings(directory, "tokenizer_config.json", "{\"do_lower_case\":false}");
    assert_command_fails(run_embed(directory, "a"), 1, "do_lower_case");
}

// Without modules.json, sentence-transformers renders each text with the tokenizer's chat template.
TEST(a_chat_template_is_rejected_without_modules_json) {
    const char *directory = copy_model("bert");
    write_settings(directory, "chat_template.jinja", "{{ messages }}");
    assert_command_fails(run_embed(directory, "a"), 1, "chat_template");
}

TEST(a_cross_encoder_is_rejected_only_by_embed) {
    const char *directory = copy_model("bert");
    set_key(directory, "config.json", "architectures", "[\"BertForSequenceClassification\"]");
    assert_command_fails(run_embed(directory, "a"), 1, "BertForSequenceClassification is a cross-encoder");
    assert_int_equal(run_prenorm("fill", "-m", directory, "-p", "[MASK]").status, 0);
}

TEST(pn_embed_fails_if_the_caller_omits_the_default_prompt) {
    const char *directory = create_sentence_model();
    write_settings(directory, MODEL_FILE,
                   "{\"prompts\":{\"query\":\"a \"},\"default_prompt_name\":\"query\"}");
    const test_model model = open_model(directory, nullptr, nullptr);
    assert_string_equal(pn_model_describe(model.model)->embedding_prompt, "a ");
    pn_embedding text = {(int32_t[]){2, 9, 3}, 3, .vector = (float[24]){}};
    assert_fails(pn_embed(model.context, nullptr, &text, 1, &error), PN_INVALID, "prompt_token_count");
    close_model(model);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_setting_gives_the_embedding_of_sentence_transformers),
        cmocka_unit_test(unsupported_and_malformed_settings_are_rejected_by_name),
        cmocka_unit_test(do_lower_case_is_rejected_with_a_cased_tokenizer),
        cmocka_unit_test(a_chat_template_is_rejected_without_modules_json),
        cmocka_unit_test(a_cross_encoder_is_rejected_only_by_embed),
        cmocka_unit_test(pn_embed_fails_if_the_caller_omits_the_default_prompt),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
