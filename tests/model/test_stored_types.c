// The loader's paths for each stored type, on matrices that are wider than the fixtures'.
#include "base/memory.h"
#include "support/golden.h"

enum { WIDTH = 256, FFN_WIDTH = 192, VOCAB_SIZE = 70, TOKEN_COUNT = 3 };

static const struct {
    const char *name;
    size_t row_count, column_count; // a vector has 0 rows
} tensors[] = {
    {"model.embed_tokens.weight", VOCAB_SIZE, WIDTH},
    {"model.norm.weight", 0, WIDTH},
    {"model.layers.0.input_layernorm.weight", 0, WIDTH},
    {"model.layers.0.post_attention_layernorm.weight", 0, WIDTH},
    {"model.layers.0.self_attn.q_proj.weight", WIDTH, WIDTH},
    {"model.layers.0.self_attn.k_proj.weight", WIDTH, WIDTH},
    {"model.layers.0.self_attn.v_proj.weight", WIDTH, WIDTH},
    {"model.layers.0.self_attn.o_proj.weight", WIDTH, WIDTH},
    {"model.layers.0.mlp.gate_proj.weight", FFN_WIDTH, WIDTH},
    {"model.layers.0.mlp.up_proj.weight", FFN_WIDTH, WIDTH},
    {"model.layers.0.mlp.down_proj.weight", WIDTH, FFN_WIDTH},
};

// Bit i of `f32_mask` stores tensor i as F32 rather than BF16. The values are the same in both.
static const char *write_checkpoint(unsigned f32_mask) {
    const char *directory = create_temp_directory();
    arena memory = {};
    const char *config = arena_format(
        &memory,
        "{\"model_type\": \"llama\", \"hidden_size\": %d, \"intermediate_size\": %d, \"vocab_size\": %d, "
        "\"num_hidden_layers\": 1, \"num_attention_heads\": 4, \"tie_word_embeddings\": true}",
        WIDTH, FFN_WIDTH, VOCAB_SIZE);
    write_file(directory, "config.json", config, strlen(config));
    tensor_file file = {.header = cJSON_CreateObject()};
    uint64_t seed = 1;
    for (size_t t = 0; t < COUNT(tensors); t++) {
        const size_t row_count = tensors[t].row_count, column_count = tensors[t].column_count;
        const size_t count = max_size(row_count, 1) * column_count, type_size = f32_mask >> t & 1 ? 4 : 2;
        const char *shape = row_count ? arena_format(&memory, "[%zu, %zu]", row_count, column_count)
                                      : arena_format(&memory, "[%zu]", column_count);
        char *values =
            add_tensor(&file, tensors[t].name, type_size == 4 ? "F32" : "BF16", shape, count * type_size);
        for (size_t i = 0; i < count; i++) {
            const float value = draw_random_float(&seed, -0.5F, 0.5F);
            memcpy(values + (i + 1) * type_size - 2, (const char *)&value + 2, 2);
        }
    }
    write_tensors(directory, file, 0);
    arena_free(&memory);
    return directory;
}

static void compute_logits(const char *directory, const char *changes, float logits[VOCAB_SIZE]) {
    const test_model opened = open_model(directory, changes, get_kernel_paths()[0]);
    assert_ok(pn_forward(opened.context, (const int32_t[]){5, 69, 33}, TOKEN_COUNT, 1, logits, &error));
    close_model(opened);
}

TEST(logits_do_not_depend_on_the_stored_type) {
    const unsigned f32_masks[] = {0, ~0U, 1U << 5}; // the last mixes two types in the QKV matrix
    const char *const changes[] = {"weights=f32", "weights=bf16"};
    float expected[VOCAB_SIZE], actual[VOCAB_SIZE];
    for (size_t i = 0; i < COUNT(f32_masks); i++) {
        const char *directory = write_checkpoint(f32_masks[i]);
        if (i == 0)
            compute_logits(directory, changes[0], expected);
        for (size_t j = 0; j < COUNT(changes); j++) {
            compute_logits(directory, changes[j], actual);
            for (size_t token = 0; token < VOCAB_SIZE; token++) // outlier channels reorder the head's sum
                assert_close(actual[token], expected[token], 2e-5, 0);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(logits_do_not_depend_on_the_stored_type)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
