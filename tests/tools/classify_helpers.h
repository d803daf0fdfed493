// Comparing `classify` with the pipeline results that scripts/classify_fixtures.py writes.
#pragma once

#include "support/command.h"
#include "support/golden.h"

// `expected` has the first labels.
static inline void assert_labels_match(const cJSON *actual, const cJSON *expected, double tolerance) {
    const cJSON *label = get_member(actual, "labels")->child;
    for (const cJSON *entry = get_member(expected, "labels")->child; entry; entry = entry->next) {
        assert_non_null(label);
        assert_string_equal(get_member_string(label, "label"), get_member_string(entry, "label"));
        assert_close(get_member_number(label, "logit"), get_member_number(entry, "logit"), tolerance, 0);
        if (cJSON_IsNull(get_member(entry, "probability")))
            assert_true(cJSON_IsNull(get_member(label, "probability")));
        else
            assert_close(get_member_number(label, "probability"), get_member_number(entry, "probability"), 0,
                         tolerance);
        label = label->next;
    }
}

// Runs the inputs of `runs` as one --jsonl batch.
static inline void assert_pipeline_matches(const char *model, const cJSON *runs, double tolerance) {
    char *input = nullptr;
    size_t input_size = 0;
    FILE *stream = open_memstream(&input, &input_size);
    for (const cJSON *run = runs->child; run; run = run->next) {
        char *line = cJSON_PrintUnformatted(get_member(run, "input"));
        fprintf(stream, "%s\n", line);
        cJSON_free(line);
    }
    fclose(stream);
    const command_result result = run_invocation((invocation){
        .arguments = STRING_ARRAY("classify", "-m", model, "--jsonl", "-", "--truncate"), .input = input});
    if (result.status != 0)
        fail_test(__FILE__, __LINE__, "%s", result.err);
    size_t line_index = 0;
    for (const cJSON *run = runs->child; run; run = run->next)
        assert_labels_match(parse_output_line(result, line_index++), run, tolerance);
    free(input);
}
