// The library in a forked child, under an address-space limit, and with a limited thread count.
#include <omp.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/test.h"

#define MODEL "tests/fixtures/models/gpt2"

enum { TOKEN_COUNT = 24, MAX_VOCAB = 1024, TIMEOUT_SECONDS = 30 };

typedef struct {
    const char *source;
    pn_model_options options;
    pn_model *model;
    pn_context *context;
    float logits[MAX_VOCAB];
} inference;

// Opens the model and the context unless they are open, and computes the logits of a fixed prompt.
static pn_status compute_logits(inference *run, pn_error *error) {
    if (!run->model) {
        TRY(pn_model_open(run->source, &run->options, &run->model, error));
        TRY(pn_context_open(run->model, run->options.threads, &run->context, error));
    }
    int32_t tokens[TOKEN_COUNT];
    for (int32_t i = 0; i < TOKEN_COUNT; i++)
        tokens[i] = 7 * i;
    pn_truncate(run->context, 0);
    return pn_forward(run->context, tokens, TOKEN_COUNT, 1, run->logits, error);
}

static void close_inference(inference *run) {
    pn_context_close(run->context);
    pn_model_close(run->model);
}

static bool has_equal_logits(const inference *a, const inference *b, float tolerance) {
    for (size_t i = 0; i < MAX_VOCAB; i++)
        if (!(fabsf(a->logits[i] - b->logits[i]) <= tolerance))
            return false;
    return true;
}

static uint64_t read_status_field(const char *label) {
    uint64_t numbers[2] = {};
    file_read_numbers("/proc/self/status", label, numbers);
    return numbers[0];
}

// Runs `check` in a forked child. A hang ends in SIGALRM.
static bool check_in_child(bool check(inference *), inference *run) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(TIMEOUT_SECONDS);
        _exit(!check(run));
    }
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
}

static bool check_new_model(inference *parent) {
    inference run = {.source = parent->source, .options = parent->options};
    return compute_logits(&run, nullptr) == PN_OK && has_equal_logits(&run, parent, 0);
}

static bool check_inherited_context(inference *parent) {
    inference run = {.model = parent->model, .context = parent->context};
    return compute_logits(&run, nullptr) == PN_OK && has_equal_logits(&run, parent, 0) &&
           read_status_field("Threads:") >= 2;
}

static bool check_grandchild(inference *parent) {
    return check_inherited_context(parent) && check_in_child(check_inherited_context, parent);
}

static bool check_add_norm(inference *) {
    static float x[256][256], out[256][256];
    x[255][0] = 16; // the row's RMS is 1
    const pn_add_norm_options options = {
        .kind = PN_RMS_NORM, .rows = 256, .width = 256, .x = x, .out = out, .threads = 2};
    return pn_add_norm(&options, nullptr) == PN_OK && out[255][0] == 16;
}

static bool check_single_thread(inference *run) {
    omp_set_num_threads(4);
    return compute_logits(run, nullptr) == PN_OK && read_status_field("Threads:") == 1 &&
           omp_get_max_threads() == 4;
}

static bool check_address_space_limit(inference *run) {
    const rlim_t byte_count =
        (read_status_field("VmSize:") << 10) + (100 << 20); // less than an OpenBLAS buffer
    inference reference = {.source = MODEL, .options = {.threads = 1}};
    return setrlimit(RLIMIT_AS, &(struct rlimit){byte_count, byte_count}) == 0 &&
           compute_logits(run, nullptr) == PN_OK && compute_logits(&reference, nullptr) == PN_OK &&
           has_equal_logits(run, &reference, 1e-3F);
}

TEST(blas_path_runs_under_address_space_limit) {
    assert_true(check_in_child(check_address_space_limit,
                               &(inference){.source = MODEL, .options = {.kernels = "blas", .threads = 2}}));
}

// OpenBLAS would use threads for matrices of this size.
TEST(blas_path_with_one_thread_creates_no_threads) {
    inference run = {
        .source = "random",
        .options = {.changes = "layers=1,width=1024,heads=8,ffn=2048", .kernels = "blas", .threads = 1}};
    assert_true(check_in_child(check_single_thread, &run));
}

TEST(forked_child_works_after_host_program_used_openmp) {
    int thread_count = 0;
#pragma omp parallel num_threads(2) reduction(+ : thread_count)
    thread_count++;
    assert_int_equal(thread_count, 2);
    assert_true(check_in_child(check_add_norm, nullptr));
}

TEST(forked_child_computes_parent_logits) {
    const char *const kernel_paths[] = {nullptr, "blas"};
    for (size_t i = 0; i < COUNT(kernel_paths); i++) {
        inference parent = {.source = MODEL, .options = {.kernels = kernel_paths[i], .threads = 2}};
        assert_ok(compute_logits(&parent, &error));
        assert_true(check_in_child(check_new_model, &parent));
        assert_true(check_inherited_context(&parent)); // the parent still works
        assert_true(check_in_child(check_grandchild, &parent));
        close_inference(&parent);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        // These two come first: they need a process that has not loaded OpenBLAS.
        cmocka_unit_test(blas_path_runs_under_address_space_limit),
        cmocka_unit_test(blas_path_with_one_thread_creates_no_threads),
        cmocka_unit_test(forked_child_works_after_host_program_used_openmp),
        cmocka_unit_test(forked_child_computes_parent_logits),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
