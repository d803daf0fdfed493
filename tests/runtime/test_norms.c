// The public norms, against PyTorch's values from scripts/norm_fixtures.py.
#include "base/json.h"
#include "support/test.h"

enum { BATCH = 3, CHANNELS = 6, LENGTH = 7, ROWS = BATCH * CHANNELS, SIZE = ROWS * LENGTH };

static cJSON *goldens;
static arena memory;

static float *values(const char *name) {
    float *array = arena_alloc(&memory, SIZE, sizeof *array);
    assert_non_null(json_get(goldens, name));
    size_t count = 0;
    for (const cJSON *item = json_get(goldens, name)->child; item; item = item->next)
        array[count++] = (float)item->valuedouble;
    return array;
}

static void assert_golden(const float *got, const char *name, size_t count) {
    const float *expected = values(name);
    for (size_t i = 0; i < count; i++)
        assert_close(got[i], expected[i], 2e-6, 1e-6);
}

static pn_add_norm_options by_row(void) {
    return (pn_add_norm_options){.rows = ROWS,
                                 .width = LENGTH,
                                 .x = values("x"),
                                 .update = values("update"),
                                 .gamma = values("gamma"),
                                 .eps = 1e-5F,
                                 .out = values("x")};
}

static pn_channel_norm_options by_channel(void) {
    return (pn_channel_norm_options){BATCH,           CHANNELS,       LENGTH, values("x"),
                                     values("gamma"), values("beta"), 1e-5F,  values("x")};
}

TEST(add_and_layer_norm_and_rms_norm_match_pytorch) {
    pn_add_norm_options o = by_row();
    o.kind = PN_RMS_NORM;
    assert_ok(pn_add_norm(&o, &error));
    assert_golden(o.out, "rms", SIZE);
    o.kind = PN_LAYER_NORM;
    o.alpha = 1.5F;
    o.beta = values("beta");
    for (o.method = PN_FUSED; o.method <= PN_NAIVE; o.method++) {
        o.out = values("x");
        assert_ok(pn_add_norm(&o, &error));
        assert_golden(o.out, "layer", SIZE);
    }
}

TEST(group_norm_and_instance_norm_match_pytorch) {
    pn_channel_norm_options o = by_channel();
    assert_ok(pn_group_norm(&o, 2, &error));
    assert_golden(o.out, "group", SIZE);
    o.gamma = o.beta = nullptr;
    o.x = o.out = values("x");
    assert_ok(pn_instance_norm(&o, &error));
    assert_golden(o.out, "instance", SIZE);
}

TEST(batch_norm_and_its_running_statistics_match_pytorch) {
    const pn_channel_norm_options o = by_channel();
    float *mean = values("running_mean"), *variance = values("running_variance");
    assert_ok(pn_batch_norm(&o, false, 0.1F, mean, variance, &error));
    assert_golden(o.out, "batch_running", SIZE);
    assert_ok(pn_batch_norm(&o, true, 0.1F, mean, variance, &error));
    assert_golden(o.out, "batch", SIZE);
    assert_golden(mean, "moved_mean", CHANNELS);
    assert_golden(variance, "moved_variance", CHANNELS);
}

TEST(a_layer_norm_row_ignores_its_batch_and_padding_but_a_batch_norm_row_does_not) {
    float *padded = values("x");
    memset(padded + SIZE / BATCH, 0, (SIZE - SIZE / BATCH) * sizeof *padded);
    const struct {
        const float *x;
        size_t batch;
    } others[] = {{values("x"), 1}, {padded, BATCH}};
    const pn_add_norm_options layer = by_row();
    const pn_channel_norm_options batch = by_channel();
    assert_ok(pn_add_norm(&layer, &error));
    assert_ok(pn_batch_norm(&batch, true, 0, nullptr, nullptr, &error));
    for (size_t i = 0; i < COUNT(others); i++) {
        pn_add_norm_options other_layer = by_row();
        pn_channel_norm_options other_batch = by_channel();
        other_layer.x = other_batch.x = others[i].x;
        other_batch.batch = others[i].batch;
        other_layer.rows = others[i].batch * CHANNELS;
        assert_ok(pn_add_norm(&other_layer, &error));
        assert_ok(pn_batch_norm(&other_batch, true, 0, nullptr, nullptr, &error));
        assert_memory_equal(other_layer.out, layer.out, LENGTH * sizeof(float));
        assert_true(fabsf(other_batch.out[0] - batch.out[0]) > 0.01);
    }
}

TEST(a_tensor_too_large_for_the_cache_gives_the_same_bits_on_any_threads) {
    enum { MANY = 4099, WIDTH = 768, BYTES = MANY * WIDTH * 4 };
    float *x = arena_alloc(&memory, 5, BYTES), *t[4];
    uint64_t seed = 3;
    for (size_t i = 0; i < BYTES / 4; i++)
        x[i] = draw_random_float(&seed, -1, 2);
    for (size_t i = 0; i < COUNT(t); i++)
        t[i] = x + (i + 1) * BYTES / 4;
    pn_add_norm_options o = {
        .rows = MANY, .width = WIDTH, .x = x, .update = x, .sum = t[0], .out = t[1], .threads = 3};
    assert_ok(pn_add_norm(&o, &error));
    o = (pn_add_norm_options){.rows = MANY,
                              .width = WIDTH,
                              .x = x,
                              .update = x,
                              .sum = t[2],
                              .out = t[3],
                              .threads = 1,
                              .method = PN_NAIVE};
    assert_ok(pn_add_norm(&o, &error));
    assert_true(t[0][BYTES / 4 - 1] == 2 * x[BYTES / 4 - 1]);
    assert_true(memcmp((char *)t[0], (char *)t[2], 2 * (size_t)BYTES) == 0);
}

TEST(senseless_arguments_are_refused) {
    pn_add_norm_options o = by_row();
    o.type = PN_Q8;
    assert_fails(pn_add_norm(&o, &error), PN_INVALID, "type");
    o = by_row();
    o.sum = o.out;
    assert_fails(pn_add_norm(&o, &error), PN_INVALID, "not sum");
    pn_channel_norm_options c = by_channel();
    assert_fails(pn_group_norm(&c, 4, &error), PN_INVALID, "4 groups do not divide 6 channels");
    assert_fails(pn_batch_norm(&c, false, 0, nullptr, nullptr, &error), PN_INVALID, "running");
    c.batch = c.length = 1;
    assert_fails(pn_batch_norm(&c, true, 0, nullptr, nullptr, &error), PN_INVALID, "more than one value");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(add_and_layer_norm_and_rms_norm_match_pytorch),
        cmocka_unit_test(group_norm_and_instance_norm_match_pytorch),
        cmocka_unit_test(batch_norm_and_its_running_statistics_match_pytorch),
        cmocka_unit_test(a_layer_norm_row_ignores_its_batch_and_padding_but_a_batch_norm_row_does_not),
        cmocka_unit_test(a_tensor_too_large_for_the_cache_gives_the_same_bits_on_any_threads),
        cmocka_unit_test(senseless_arguments_are_refused),
    };
    assert_ok(json_load("tests/fixtures/norms.json", &goldens, &error));
    const int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    cJSON_Delete(goldens);
    arena_free(&memory);
    return failures;
}
