// Spec overrides give the logits of scripts/reference_gpt2.py, which is written from the equations.
#include "support/command.h"
#include "support/golden.h"

static void check_logits_match_pytorch(void **state) {
    const char *changes = *state;
    cJSON *golden = load_golden("gpt2-changes");
    assert_golden_logits(MODELS "gpt2", changes, get_member(golden, changes));
    cJSON_Delete(golden);
}
#define OVERRIDE_TEST(text)                                                                                  \
    {.name = text " matches PyTorch", .test_func = check_logits_match_pytorch, .initial_state = (text)}

TEST(centering_makes_rms_norm_exact_with_any_head_or_storage) {
    for (const char *const *name = STRING_ARRAY("gpt2", "gpt2-sharded", "gpt2-bf16", "gpt2-f16"); *name;
         name++) {
        char directory[PATH_SIZE];
        assert_ok(path_join(directory, MODELS, *name, &error));
        cJSON *golden = load_golden(*name);
        assert_golden_logits(directory, "center=on,norm=rms", golden);
        cJSON_Delete(golden);
    }
}

TEST(a_rewired_model_that_shares_weights_outlives_their_first_owner) {
    cJSON *golden = load_golden("gpt2-changes");
    const cJSON *run;
    cJSON_ArrayForEach (run, golden) {
        if (strcmp(run->string, "versions") == 0)
            continue;
        pn_model *first;
        test_model rewired;
        assert_ok(pn_model_open(MODELS "gpt2", nullptr, &first, &error));
        const pn_model_options options = {.changes = run->string, .share = first};
        assert_ok(pn_model_open(MODELS "gpt2", &options, &rewired.model, &error));
        pn_model_close(first);
        assert_ok(pn_context_open(rewired.model, 1, &rewired.context, &error));
        assert_logits_match(rewired, run, run->string);
        close_model(rewired);
    }
    cJSON_Delete(golden);
}

int main() {
    const struct CMUnitTest tests[] = {
        OVERRIDE_TEST("wiring=pre"),
        OVERRIDE_TEST("wiring=post"),
        OVERRIDE_TEST("wiring=post,final_norm=off"),
        OVERRIDE_TEST("wiring=deepnorm"),
        OVERRIDE_TEST("wiring=parallel"),
        OVERRIDE_TEST("wiring=after"),
        OVERRIDE_TEST("wiring=sandwich"),
        OVERRIDE_TEST("wiring=sandwich,norm=rms"),
        OVERRIDE_TEST("final_norm=off"),
        OVERRIDE_TEST("norm=rms"),
        OVERRIDE_TEST("beta=off"),
        OVERRIDE_TEST("eps=0.1"),
        OVERRIDE_TEST("center=on,norm=rms"),
        cmocka_unit_test(centering_makes_rms_norm_exact_with_any_head_or_storage),
        cmocka_unit_test(a_rewired_model_that_shares_weights_outlives_their_first_owner),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
