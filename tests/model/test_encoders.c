// Encoders: logits against transformers, batching, truncation, and calls that a model does not support.
#include <sys/stat.h>

#include "support/command.h"
#include "support/golden.h"

enum { VOCAB_SIZE = 67, WIDTH = 24, CONTEXT_LENGTH = 80 };
static const int32_t sample_tokens[] = {2, 9, 4, 11, 4, 3};

TEST(every_encoder_has_the_logits_and_parameters_of_transformers) {
    const char *const directories[] = {MODELS "bert", MODELS "roberta", MODELS "xlm-roberta",
                                       MODELS "distilbert"};
    for (size_t i = 0; i < COUNT(directories); i++) {
        cJSON *golden = load_golden(directories[i] + strlen(MODELS));
        size_t count;
        int32_t *tokens = get_golden_tokens(golden, "tokens", &count);
        for (const char *const *kernels = get_kernel_paths(); *kernels; kernels++) {
            const test_model loaded = open_model(directories[i], nullptr, *kernels);
            static float logits[CONTEXT_LENGTH * VOCAB_SIZE];
            assert_ok(pn_forward(loaded.context, tokens, count, count, logits, &error));
            size_t logit_index = 0;
            for (const cJSON *value = get_member(golden, "logits")->child; value; value = value->next) {
                assert_close(logits[logit_index], value->valuedouble, LOGIT_TOLERANCE, 0);
                logit_index += (size_t)get_member_number(golden, "step");
            }
            assert_true(logit_index >= count * VOCAB_SIZE);
            assert_int_equal(pn_model_describe(loaded.model)->parameters,
                             get_member_number(golden, "parameters"));
            close_model(loaded);
        }
        free(tokens);
        cJSON_Delete(golden);
    }
}

TEST(pn_fill_returns_only_the_logits_of_the_masks) {
    const test_model loaded = open_model(MODELS "bert", nullptr, nullptr);
    float all_logits[COUNT(sample_tokens)][VOCAB_SIZE], mask_logits[2][VOCAB_SIZE];
    assert_ok(pn_forward(loaded.context, sample_tokens, COUNT(sample_tokens), COUNT(sample_tokens),
                         all_logits[0], &error));
    assert_ok(pn_fill(loaded.context, sample_tokens, COUNT(sample_tokens), 4, mask_logits[0], &error));
    for (size_t i = 0; i < VOCAB_SIZE; i++) {
        assert_close(mask_logits[0][i], all_logits[2][i], 1e-5, 0);
        assert_close(mask_logits[1][i], all_logits[4][i], 1e-5, 0);
    }
    close_model(loaded);
}

static void write_text(const char *directory, const char *name, const char *text) {
    write_file(directory, name, text, strlen(text));
}

// The tiny BERT as a sentence-transformers directory with CLS pooling.
static const char *create_sentence_model() {
    const char *directory = copy_model("bert");
    write_text(directory, "modules.json",
               "[{\"path\":\"\",\"type\":\"sentence_transformers.models.Transformer\"},"
               "{\"path\":\"1_Pooling\",\"type\":\"sentence_transformers.models.Pooling\"}]");
    char path[PATH_SIZE];
    assert_ok(path_join(path, directory, "1_Pooling", &error));
    assert_int_equal(mkdir(path, 0700), 0);
    write_text(path, "config.json", "{\"pooling_mode\":\"cls\"}");
    return directory;
}

static pn_status embed_text(const char *directory, pn_embedding text, bool truncate, pn_error *error) {
    const test_model loaded = open_model(directory, nullptr, nullptr);
    const pn_status status =
        pn_embed(loaded.context, &(pn_embed_options){.truncate = truncate}, &text, 1, error);
    close_model(loaded);
    return status;
}

TEST(a_long_text_fails_unless_truncated_and_then_keeps_its_last_token) {
    const char *directory = create_sentence_model();
    write_text(directory, "sentence_bert_config.json", "{\"max_seq_length\":4}");
    float truncated[WIDTH], expected[WIDTH];
    const pn_embedding text = {sample_tokens, COUNT(sample_tokens), .vector = truncated};
    assert_fails(embed_text(directory, text, false, &error), PN_BAD_INPUT,
                 "6 tokens, but the model embeds at most 4");
    assert_ok(embed_text(directory, text, true, &error));
    assert_ok(
        embed_text(directory, (pn_embedding){(int32_t[]){2, 9, 4, 3}, 4, .vector = expected}, false, &error));
    assert_memory_equal(truncated, expected, sizeof truncated);
}

// The texts span several batches. One is longer than a batch, and one is empty.
TEST(batched_embeddings_are_bit_identical_to_single_ones) {
    enum { TEXT_COUNT = 150, MAX_LENGTH = 700, EMPTY_TEXT_INDEX = 90 };
    if (!get_kernel_paths()[1])
        skip();
    const char *const models[][2] = {
        {"random", "kind=encoder,width=24,heads=2,layers=2,context=700"},
        {"random", "kind=encoder,width=24,heads=4,kv_heads=2,layers=2,context=700,positions=relative"},
        {create_sentence_model(), nullptr}};
    uint64_t seed = 3;
    static int32_t tokens[MAX_LENGTH + TEXT_COUNT];
    for (size_t i = 0; i < COUNT(tokens); i++)
        tokens[i] = (int32_t)draw_random_index(&seed, VOCAB_SIZE);
    for (size_t model_index = 0; model_index < COUNT(models); model_index++) {
        const test_model loaded =
            open_model(models[model_index][0], models[model_index][1], get_kernel_paths()[0]);
        static float vectors[TEXT_COUNT][WIDTH];
        static pn_embedding texts[TEXT_COUNT];
        for (size_t i = 0; i < TEXT_COUNT; i++)
            texts[i] = (pn_embedding){tokens + i, 1 + draw_random_index(&seed, i < 80 ? 5 : CONTEXT_LENGTH),
                                      .vector = vectors[i]};
        texts[100].count = (size_t)pn_model_describe(loaded.model)->context;
        texts[EMPTY_TEXT_INDEX].count = 0;
        pn_context *threaded_context;
        assert_ok(pn_context_open(loaded.model, 3, &threaded_context, &error));
        assert_fails(pn_embed(threaded_context, nullptr, texts, TEXT_COUNT, &error), PN_BAD_INPUT,
                     "no tokens");
        for (size_t i = 0; i < TEXT_COUNT; i++) {
            float single_vector[WIDTH];
            texts[i].vector = single_vector;
            assert_int_equal(texts[i].error.status, i == EMPTY_TEXT_INDEX ? PN_BAD_INPUT : PN_OK);
            if (i == EMPTY_TEXT_INDEX)
                continue;
            assert_ok(pn_embed(loaded.context, nullptr, &texts[i], 1, &error));
            assert_memory_equal(single_vector, vectors[i], sizeof single_vector);
        }
        pn_context_close(threaded_context);
        close_model(loaded);
    }
}

TEST(an_encoder_without_its_head_embeds_but_does_not_fill) {
    const char *directory = copy_model("bert");
    tensor_file file = read_tensors(directory);
    rename_tensor(&file, "cls.predictions.transform.dense.weight", "classifier.weight");
    write_tensors(directory, file, 0);
    float vector[WIDTH], expected[WIDTH], logits[2 * VOCAB_SIZE];
    assert_ok(embed_text(directory, (pn_embedding){sample_tokens, COUNT(sample_tokens), .vector = vector},
                         false, &error));
    assert_ok(embed_text(MODELS "bert",
                         (pn_embedding){sample_tokens, COUNT(sample_tokens), .vector = expected}, false,
                         &error));
    assert_memory_equal(vector, expected, sizeof vector);
    const test_model loaded = open_model(directory, nullptr, nullptr);
    assert_false(pn_model_describe(loaded.model)->has_head);
    assert_ok(pn_forward(loaded.context, sample_tokens, COUNT(sample_tokens), 0, nullptr, &error));
    assert_fails(pn_forward(loaded.context, sample_tokens, 2, 1, logits, &error), PN_UNSUPPORTED,
                 "masked-LM head");
    assert_fails(pn_fill(loaded.context, sample_tokens, COUNT(sample_tokens), 4, logits, &error),
                 PN_UNSUPPORTED, "`embed`");
    assert_fails(pn_unembed(loaded.context, vector, 1, logits, &error), PN_UNSUPPORTED, "masked-LM head");
    close_model(loaded);
}

TEST(roberta_rejects_padding_and_reserves_two_positions) {
    float vector[WIDTH];
    assert_fails(embed_text(MODELS "roberta", (pn_embedding){(int32_t[]){0, 1, 2}, 3, .vector = vector},
                            false, &error),
                 PN_BAD_INPUT, "padding");
    assert_fails(embed_text(MODELS "roberta",
                            (pn_embedding){(int32_t[CONTEXT_LENGTH]){}, CONTEXT_LENGTH - 1, .vector = vector},
                            false, &error),
                 PN_BAD_INPUT, "at most 78");
}

TEST(an_encoder_decoder_needs_a_source_that_fits_its_context) {
    test_model loaded = open_model(MODELS "t5", nullptr, nullptr);
    static const int32_t tokens[600];
    float logits[VOCAB_SIZE];
    assert_fails(pn_forward(loaded.context, sample_tokens, 1, 1, logits, &error), PN_INVALID,
                 "pn_read_source");
    assert_fails(pn_read_source(loaded.context, tokens, COUNT(tokens), &error), PN_BAD_INPUT, "context=");
    close_model(loaded);
    loaded = open_model(MODELS "t5", "context=600", nullptr);
    assert_ok(pn_read_source(loaded.context, tokens, COUNT(tokens), &error));
    assert_ok(pn_forward(loaded.context, sample_tokens, 1, 1, logits, &error));
    // Copies of one token all have the same keys and values, so the logits do not depend on their count.
    float expected[VOCAB_SIZE];
    assert_ok(pn_read_source(loaded.context, tokens, 1, &error));
    assert_ok(pn_forward(loaded.context, sample_tokens, 1, 1, expected, &error));
    for (size_t i = 0; i < VOCAB_SIZE; i++)
        assert_close(logits[i], expected[i], LOGIT_TOLERANCE, 0);
    close_model(loaded);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_encoder_has_the_logits_and_parameters_of_transformers),
        cmocka_unit_test(pn_fill_returns_only_the_logits_of_the_masks),
        cmocka_unit_test(a_long_text_fails_unless_truncated_and_then_keeps_its_last_token),
        cmocka_unit_test(batched_embeddings_are_bit_identical_to_single_ones),
        cmocka_unit_test(an_encoder_without_its_head_embeds_but_does_not_fill),
        cmocka_unit_test(roberta_rejects_padding_and_reserves_two_positions),
        cmocka_unit_test(an_encoder_decoder_needs_a_source_that_fits_its_context),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
