// Which models share their weights, and that the forward pass uses its context's threads.
#include <stdatomic.h>

#include "api/handles.h"
#include "support/golden.h"

// Shared weights have the same addresses.
static bool shares_weights(const char *source, pn_model_options options) {
    pn_model *first = nullptr, *second = nullptr;
    assert_ok(pn_model_open(source, nullptr, &first, &error));
    options.share = first;
    assert_ok(pn_model_open(source, &options, &second, &error));
    const bool is_shared = pn_model_norm(first, 0)->gamma == pn_model_norm(second, 0)->gamma;
    pn_model_close(first);
    pn_model_close(second);
    return is_shared;
}

TEST(models_share_weights_exactly_when_the_weights_are_the_same) {
    assert_true(shares_weights(MODELS "gpt2", (pn_model_options){"wiring=post,eps=0.1"}));
    assert_true(shares_weights(MODELS "gpt2", (pn_model_options){"wiring=deepnorm"}));
    assert_true(shares_weights("random", (pn_model_options){"wiring=post"}));
    assert_false(shares_weights("random", (pn_model_options){"wiring=deepnorm"}));
    assert_false(shares_weights(MODELS "gpt2", (pn_model_options){"weights=q8"}));
    assert_false(shares_weights(MODELS "gpt2", (pn_model_options){.random_weights = true}));
}

static const kernels *real_kernels;
static thread_local bool is_caller_thread;
static atomic_bool has_worker_run;

static void record_gemm_thread(const gemm_args *args, size_t panel_index, panel_part part, size_t first_row,
                               size_t end_row) {
    if (!is_caller_thread)
        has_worker_run = true;
    real_kernels->gemm_panel(args, panel_index, part, first_row, end_row);
}

TEST(worker_threads_compute_part_of_the_forward_pass) {
    pn_model *model = nullptr;
    pn_context *context = nullptr;
    assert_ok(pn_model_open("random", &(pn_model_options){"layers=2"}, &model, &error));
    real_kernels = model->model.kernels;
    kernels recording = *real_kernels;
    recording.gemm_panel = record_gemm_thread;
    model->model.device = (device *)&recording; // the CPU device is its kernel table
    is_caller_thread = true;
    assert_ok(pn_context_open(model, 2, &context, &error));
    const int32_t tokens[64] = {};
    // On a busy machine the caller may finish a whole pass before a worker is scheduled.
    for (int attempt = 0; attempt < 500 && !has_worker_run; attempt++) {
        pn_truncate(context, 0);
        assert_ok(pn_forward(context, tokens, COUNT(tokens), 0, nullptr, &error));
    }
    assert_true(has_worker_run);
    pn_context_close(context);
    pn_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(models_share_weights_exactly_when_the_weights_are_the_same),
        cmocka_unit_test(worker_threads_compute_part_of_the_forward_pass),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
