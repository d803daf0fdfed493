// pn_measure_gradients against PyTorch's autograd, from scripts/gradient_fixtures.py.
#include "support/command.h"
#include "support/golden.h"

enum { MAX_LAYER_COUNT = 8 };

TEST(gradient_norms_match_autograd_for_every_family_and_wiring) {
    cJSON *golden = load_golden("gradients");
    size_t count = 0;
    int32_t *tokens = get_golden_tokens(golden, "tokens", &count);
    const cJSON *test_case = nullptr;
    cJSON_ArrayForEach (test_case, get_member(golden, "cases")) {
        char directory[PATH_SIZE];
        assert_ok(path_join(directory, MODELS, get_member_string(test_case, "model"), &error));
        const test_model opened = open_model(directory, get_member_string(test_case, "changes"), nullptr);
        pn_layer_gradient layers[MAX_LAYER_COUNT];
        assert_ok(pn_measure_gradients(opened.context, tokens, tokens + 1, count - 1, layers, &error));
        const pn_layer_gradient *actual = layers;
        const cJSON *expected = nullptr;
        cJSON_ArrayForEach (expected, get_member(test_case, "layers")) {
            assert_close(actual->total, get_member_number(expected, "total"), 0, 1e-4);
            assert_close(actual->attention, get_member_number(expected, "attention"), 0, 1e-4);
            assert_close(actual->ffn, get_member_number(expected, "ffn"), 0, 1e-4);
            assert_close(actual->ffn_output, get_member_number(expected, "ffn_output"), 0, 1e-4);
            actual++;
        }
        assert_int_equal(actual - layers, pn_model_describe(opened.model)->layers);
        close_model(opened);
    }
    free(tokens);
    cJSON_Delete(golden);
}

TEST(unsupported_models_and_invalid_tokens_are_rejected) {
    const struct {
        const char *directory;
        size_t count;
        pn_status status;
        const char *cause;
    } cases[] = {{MODELS "t5", 2, PN_UNSUPPORTED, "encoder-decoder"},
                 {MODELS "bert", 2, PN_UNSUPPORTED, "head=linear"},
                 {MODELS "gpt2", 0, PN_BAD_INPUT, "count is 0"},
                 {MODELS "gpt2", 161, PN_BAD_INPUT, "1 to 160"},
                 {MODELS "gpt2", 3, PN_BAD_INPUT, "token -1"}};
    const int32_t tokens[] = {5, 6, 7, -1};
    for (size_t i = 0; i < COUNT(cases); i++) {
        const test_model opened = open_model(cases[i].directory, nullptr, nullptr);
        pn_layer_gradient layers[MAX_LAYER_COUNT];
        assert_fails(pn_measure_gradients(opened.context, tokens, tokens + 1, cases[i].count, layers, &error),
                     cases[i].status, cases[i].cause);
        close_model(opened);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradient_norms_match_autograd_for_every_family_and_wiring),
        cmocka_unit_test(unsupported_models_and_invalid_tokens_are_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
