// Published classifiers, against transformers' pipelines.
#include "../tools/classify_helpers.h"

TEST(published_classifiers_match_transformers) {
    cJSON *golden = load_golden("real-classify");
    for (const cJSON *entry = get_member(golden, "cases")->child; entry; entry = entry->next)
        assert_pipeline_matches(get_member_string(entry, "model"), get_member(entry, "runs"),
                                LOGIT_TOLERANCE);
    cJSON_Delete(golden);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(published_classifiers_match_transformers),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
