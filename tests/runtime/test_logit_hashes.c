// The logits of every family, wiring and weight type are bit-identical to those of release 0.1.0, so stored
// seeds keep their text. Other tests check that these logits are right.
#include "support/golden.h"

enum { TOKEN_COUNT = 37 };
#define SIZES "width=72,heads=2,layers=2,"

static const struct {
    const char *source, *changes;
    uint64_t expected_hash;
} cases[] = {
    {MODELS "gpt2", "", 0x2b9ce867fd89920f},
    {MODELS "openai-gpt", "", 0xa8078ecec284cc0d},
    {MODELS "gpt_neo", "", 0x887be6b84d9931d9},
    {MODELS "gpt_neox", "", 0xc69501511037304a},
    {MODELS "opt", "", 0xb8d30eecb463648e},
    {MODELS "opt-post", "", 0x3e9233ce0e24a2eb},
    {MODELS "bloom", "", 0x8572b5e3a7e076c2},
    {MODELS "llama", "", 0x7f6a5c927ca87c42},
    {MODELS "llama3", "", 0x1e06db169c805830},
    {MODELS "mistral", "", 0x73926c25ff71e747},
    {MODELS "gemma2", "", 0xf7341a7fde2e34b6},
    {MODELS "bert", "", 0xe9069a37faf33df0},
    {MODELS "roberta", "", 0x1fc68ee1b1b330c4},
    {MODELS "t5", "", 0xab424b7401bf63d1},
    {MODELS "flan-t5", "", 0x0f9b0daf40faf8b5},
    {"random", SIZES "wiring=pre", 0xafec2b643fc9894f},
    {"random", SIZES "wiring=post", 0x061cad5bf60f9f20},
    {"random", SIZES "wiring=parallel", 0x11e4bef19484815c},
    {"random", SIZES "wiring=sandwich", 0x2a987f4755639fe2},
    {"random", SIZES "wiring=after", 0x80ba132b2e0853e1},
    {"random", SIZES "wiring=deepnorm", 0xc5993a03b85625c3},
    {"random", SIZES "weights=f16", 0xf759d4f8638e99da},
    {"random", SIZES "weights=bf16", 0x5ddb468288185ed4},
    {"random", SIZES "weights=q8", 0xb3882aa187bc86f5}, // changed since 0.1.0: see CHANGELOG.md
    {"random", SIZES "weights=q4", 0xc528a922dd9087aa}, // changed since 0.1.0: see CHANGELOG.md
    {"random", SIZES "gated=on,positions=rotary,norm=rms", 0x2ffee372ed06b9c1},
    {"random", SIZES "kind=encoder_decoder,positions=relative", 0x99af229d3c367637},
    {"xiong2020", "layers=2,context=40", 0xe312e2c257dcfd8c},
};

// FNV-1a of the logits of a prefill and one decoding step.
static uint64_t hash_logits(test_model opened) {
    const pn_model_info *info = pn_model_describe(opened.model);
    const size_t vocab_size = (size_t)info->vocab;
    int32_t tokens[TOKEN_COUNT];
    for (int32_t i = 0; i < TOKEN_COUNT; i++)
        tokens[i] = 3 + (37 * i + 11) % (info->vocab - 3);
    float *logits = calloc(TOKEN_COUNT * vocab_size, sizeof *logits);
    if (info->kind == PN_ENCODER_DECODER)
        assert_ok(pn_read_source(opened.context, tokens, TOKEN_COUNT, &error));
    const size_t last = TOKEN_COUNT - 1;
    assert_ok(pn_forward(opened.context, tokens, last, last, logits, &error));
    assert_ok(pn_forward(opened.context, tokens + last, 1, 1, logits + last * vocab_size, &error));
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < TOKEN_COUNT * vocab_size * sizeof *logits; i++)
        hash = (hash ^ ((const uint8_t *)logits)[i]) * 0x100000001b3;
    free(logits);
    return hash;
}

TEST(logits_are_bit_identical_to_the_release) {
    if (!get_kernel_paths()[1])
        skip(); // only OpenBLAS, whose results depend on the CPU
    for (size_t i = 0; i < COUNT(cases); i++) {
        const test_model opened = open_model(cases[i].source, cases[i].changes, get_kernel_paths()[0]);
        const uint64_t hash = hash_logits(opened);
        if (hash != cases[i].expected_hash)
            fail_msg("%s:%s has changed to %#llx", cases[i].source, cases[i].changes,
                     (unsigned long long)hash);
        close_model(opened);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(logits_are_bit_identical_to_the_release)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
