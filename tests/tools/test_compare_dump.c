// `compare --dump` against TransformerLens 4.5.
#include "compare/statistics.h"
#include "tools/compare_helpers.h"

static tensor_file run_dump(const char *const *arguments) {
    const char *directory = create_temp_directory();
    const char *all_arguments[16] = {"compare", "-n", "0", "--dump",
                                     join_path(directory, "model.safetensors")};
    for (size_t i = 0; arguments[i]; i++)
        all_arguments[5 + i] = arguments[i];
    const command_result result = run_invocation((invocation){.arguments = all_arguments});
    assert_string_equal(result.err, "");
    return read_tensors(directory);
}

static void free_dump(tensor_file dump) {
    cJSON_Delete(dump.header);
    free(dump.data);
}

static bool has_tensor(const tensor_file *dump, const char *name) {
    return cJSON_GetObjectItemCaseSensitive(dump->header, name);
}

// Of the baseline's activations.
static int count_tensors(const tensor_file *dump) {
    int count = 0;
    for (const cJSON *tensor = dump->header->child; tensor; tensor = tensor->next)
        count += strstr(tensor->string, "hook_") && !strstr(tensor->string, "models.");
    return count;
}

TEST(every_family_has_the_names_and_values_of_transformer_lens) {
    cJSON *golden = load_golden("compare_dump");
    const char *tokenizer = create_number_tokenizer("null");
    for (const cJSON *model = get_member(golden, "models")->child; model; model = model->next) {
        const tensor_file dump =
            run_dump(STRING_ARRAY(join_path(MODELS, model->string), "--tokenizer", tokenizer, "-p",
                                  get_member_string(golden, "text"), "--dump-filter", "*"));
        for (const cJSON *expected = model->child; expected; expected = expected->next) {
            const cJSON *shape = get_member(get_member(dump.header, expected->string), "shape");
            assert_true(cJSON_Compare(shape, get_member(expected, "shape"), true));
            const float *values = get_tensor_values(&dump, expected->string);
            size_t index = 0;
            for (const cJSON *value = get_member(expected, "values")->child; value; value = value->next) {
                assert_close(values[index], value->valuedouble, 3e-5, 3e-5);
                index += (size_t)get_member_number(expected, "step");
            }
        }
        assert_int_equal(count_tensors(&dump), cJSON_GetArraySize(model));
        free_dump(dump);
    }
    cJSON_Delete(golden);
}

TEST(names_follow_each_variants_wiring) {
    const tensor_file dump =
        run_dump(STRING_ARRAY(TINY_GPT2, (TINY_GPT2 ":wiring=sandwich"), (TINY_GPT2 ":wiring=parallel"),
                              (TINY_GPT2 ":wiring=after")));
    assert_int_equal(count_tensors(&dump), 2 * (3 + 2) + 1); // residual streams and scales only
    assert_true(has_tensor(&dump, "models.1.blocks.1.ln2_post.hook_scale"));
    assert_false(has_tensor(&dump, "models.2.blocks.0.hook_resid_mid"));
    assert_true(has_tensor(&dump, "models.3.blocks.1.ln2_post.hook_scale")); // as in OLMo 2
    assert_false(has_tensor(&dump, "models.3.blocks.1.ln2.hook_scale"));
    free_dump(dump);
}

TEST(filters_select_tensors_and_must_match) {
    const tensor_file dump = run_dump(
        STRING_ARRAY(TINY_GPT2, "--dump-filter", "*.hook_pattern", "--dump-filter", "blocks.1.mlp.*"));
    assert_int_equal(count_tensors(&dump), 3);
    assert_true(has_tensor(&dump, "models.1.blocks.1.mlp.hook_post"));
    free_dump(dump);
    const char *directory = create_temp_directory();
    assert_command_fails(
        run_prenorm("compare", TINY_GPT2, "--dump", join_path(directory, "x"), "--dump-filter", "hook_q"), 2,
        "'hook_q' matches no tensor");
    assert_false(file_exists(directory, "x"));
    assert_command_fails(run_prenorm("compare", TINY_GPT2, "--dump-filter", "*"), 2, "add --dump");
}

TEST(a_dump_of_several_passes_has_every_row_of_the_first_window) {
    constexpr size_t WIDTH = 16;
    constexpr size_t ROW_COUNT = 499;
    char text[600] = "";
    memset(text, 'a', sizeof text - 1);
    const tensor_file dump =
        run_dump(STRING_ARRAY((SMALL_PRESET ",heads=2"), "-c", "500", "-p", text, "--dump-filter", "*"));
    assert_int_equal(get_element(get_member(dump.header, "tokens"), "shape", 1)->valueint, ROW_COUNT);
    const float *residual = get_tensor_values(&dump, "blocks.1.hook_resid_post");
    const float *scales = get_tensor_values(&dump, "ln_final.hook_scale");
    const float *pattern = get_tensor_values(&dump, "blocks.1.attn.hook_pattern") + ROW_COUNT * ROW_COUNT;
    for (size_t row = 0; row < ROW_COUNT; row++, residual += WIDTH, pattern += ROW_COUNT) {
        const double variance = compute_dot_product(residual, residual, WIDTH) / WIDTH -
                                pow(compute_sum(residual, WIDTH) / WIDTH, 2);
        assert_close(scales[row], sqrt(variance + 1e-5), 0, 1e-5);
        assert_close(compute_sum(pattern, row + 1), 1, 1e-4, 0);
        assert_close(compute_sum(pattern + row + 1, ROW_COUNT - row - 1), 0, 0, 0);
    }
    free_dump(dump);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_family_has_the_names_and_values_of_transformer_lens),
        cmocka_unit_test(names_follow_each_variants_wiring),
        cmocka_unit_test(filters_select_tensors_and_must_match),
        cmocka_unit_test(a_dump_of_several_passes_has_every_row_of_the_first_window),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
