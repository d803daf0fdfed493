// Loading classifiers: their logits against transformers, their labels, and the calls that they reject.
#include "support/command.h"
#include "support/golden.h"

enum { MAX_LABEL_COUNT = 5, IMAGE_SIZE = 15 };

static void assert_matches_transformers(const char *directory, const char *name) {
    float pixels[3 * IMAGE_SIZE * IMAGE_SIZE]; // as create_pixels in scripts/family_fixtures.py
    for (size_t i = 0; i < COUNT(pixels); i++)
        pixels[i] = (float)(i * 37 % 101) / 50 - 1;
    cJSON *golden = load_golden(name);
    float logits[MAX_LABEL_COUNT];
    pn_classification input = {.pixels = pixels, .logits = logits};
    if (cJSON_HasObjectItem(golden, "tokens")) {
        input.pixels = nullptr;
        input.tokens = get_golden_tokens(golden, "tokens", &input.count);
        input.second_type_start = (size_t)get_member_number(golden, "second_type_start");
    }
    for (const char *const *kernels = get_kernel_paths(); *kernels; kernels++) {
        const test_model opened = open_model(directory, nullptr, *kernels);
        const pn_model_info *info = pn_model_describe(opened.model);
        assert_ok(pn_classify(opened.context, &input, 1, &error));
        assert_int_equal(info->label_count, cJSON_GetArraySize(get_member(golden, "logits")));
        for (int i = 0; i < info->label_count; i++)
            assert_close(logits[i], cJSON_GetArrayItem(get_member(golden, "logits"), i)->valuedouble,
                         LOGIT_TOLERANCE, 0);
        assert_int_equal(info->parameters, get_member_number(golden, "parameters"));
        assert_false(info->has_head);
        assert_null(info->warning);
        close_model(opened);
    }
    free((void *)input.tokens);
    cJSON_Delete(golden);
}

TEST(every_classifier_has_the_logits_and_parameters_of_transformers) {
    for (const char *const *directory = STRING_ARRAY(MODELS "bert-classifier", MODELS "roberta-classifier",
                                                     MODELS "distilbert-classifier", MODELS "vit");
         *directory; directory++)
        assert_matches_transformers(*directory, *directory + strlen(MODELS));
    const char *directory = copy_model("roberta-classifier");
    set_key(directory, "config.json", "model_type", "\"xlm-roberta\"");
    assert_matches_transformers(directory, "roberta-classifier");
    directory = copy_model("vit");
    set_key(directory, "config.json", "image_size", "[15,15]");
    assert_matches_transformers(directory, "vit");
}

TEST(labels_and_problem_type_come_from_the_config) {
    static const struct {
        const char *model, *id2label, *last_label;
        bool is_multi_label;
    } cases[] = {{"bert-classifier", "{\"2\":\"c\",\"0\":\"a\",\"1\":\"b\"}", "c", false},
                 {"roberta-classifier", nullptr, "LABEL_0", true},
                 {"distilbert-classifier", nullptr, "LABEL_3", true}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *directory = copy_model(cases[i].model);
        if (cases[i].id2label)
            set_key(directory, "config.json", "id2label", cases[i].id2label);
        const test_model opened = open_model(directory, nullptr, nullptr);
        const pn_model_info *info = pn_model_describe(opened.model);
        assert_string_equal(info->labels[info->label_count - 1], cases[i].last_label);
        assert_int_equal(info->is_multi_label, cases[i].is_multi_label);
        close_model(opened);
    }
}

TEST(the_head_of_another_task_is_not_a_sequence_classifier) {
    const char *directory = copy_model("bert-classifier");
    set_key(directory, "config.json", "architectures", "[\"BertForTokenClassification\"]");
    test_model opened = open_model(directory, nullptr, nullptr);
    assert_int_equal(pn_model_describe(opened.model)->label_count, 0);
    close_model(opened);
    directory = copy_model("bert"); // it stores no classifier
    set_key(directory, "config.json", "architectures", "[\"BertForSequenceClassification\"]");
    opened = open_model(directory, nullptr, nullptr);
    assert_int_equal(pn_model_describe(opened.model)->label_count, 0);
    assert_true(pn_model_describe(opened.model)->has_head);
    close_model(opened);
}

TEST(invalid_classifier_settings_are_rejected_by_name) {
    static const struct {
        const char *model, *key, *value;
        pn_status status;
        const char *message;
    } cases[] = {
        {"bert-classifier", "id2label", "{\"0\":\"a\",\"1\":\"b\",\"3\":\"c\"}", PN_BAD_FILE, "id2label"},
        {"bert-classifier", "id2label", "{\"0\":\"a\",\"1\":\"b\",\"01\":\"c\"}", PN_BAD_FILE, "id2label"},
        {"bert-classifier", "id2label", "[\"a\",\"b\",\"c\"]", PN_BAD_FILE, "id2label"},
        {"bert-classifier", "id2label", nullptr, PN_BAD_FILE, "classifier.weight has shape [3, 24]"},
        {"vit", "image_size", "[15,10]", PN_UNSUPPORTED, "image_size"},
        {"vit", "image_size", "20", PN_BAD_FILE, "position_embeddings has shape [1, 10, 21]"},
        {"vit", "patch_size", "0", PN_BAD_FILE, "patch_size"},
        {"vit", "patch_size", "4", PN_BAD_FILE, "[21, 3, 4, 4]"},
        {"vit", "num_channels", "1", PN_UNSUPPORTED, "num_channels"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const char *directory = copy_model(cases[i].model);
        set_key(directory, "config.json", cases[i].key, cases[i].value);
        pn_model *model = nullptr;
        assert_fails(pn_model_open(directory, nullptr, &model, &error), cases[i].status, cases[i].message);
    }
}

TEST(calls_that_need_vocabulary_logits_or_a_text_name_classify) {
    const int32_t tokens[] = {0, 0};
    float values[128];
    for (const char *const *directory = STRING_ARRAY(MODELS "bert-classifier", MODELS "vit"); *directory;
         directory++) {
        const test_model opened = open_model(*directory, nullptr, nullptr);
        assert_fails(pn_forward(opened.context, tokens, 2, 1, values, &error), PN_UNSUPPORTED, "`classify`");
        assert_fails(pn_fill(opened.context, tokens, 2, 0, values, &error), PN_UNSUPPORTED, "`classify`");
        assert_fails(pn_score(opened.context, nullptr, nullptr, 0, &error), PN_UNSUPPORTED, "`classify`");
        pn_embedding text = {.tokens = tokens, .count = 2, .vector = values};
        assert_fails(pn_embed(opened.context, nullptr, &text, 1, &error), PN_UNSUPPORTED, "classif");
        close_model(opened);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_classifier_has_the_logits_and_parameters_of_transformers),
        cmocka_unit_test(labels_and_problem_type_come_from_the_config),
        cmocka_unit_test(the_head_of_another_task_is_not_a_sequence_classifier),
        cmocka_unit_test(invalid_classifier_settings_are_rejected_by_name),
        cmocka_unit_test(calls_that_need_vocabulary_logits_or_a_text_name_classify),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
