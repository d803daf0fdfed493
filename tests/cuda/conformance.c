// The CUDA backend against the CPU backend, through the public API. `make test-cuda` runs this on a GPU, and
// `make test-cuda-emulated` on the host. An argument is a pattern that selects tests by name.
#include <glob.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/device_pair.h"

#define ODD_SIZES "vocab=67,width=37,heads=3,head_dim=10,ffn=75,layers=2"

static const char *const weight_types[] = {"f32", "bf16", "f16"};

TEST(fixture_checkpoints_match_cpu) {
    glob_t directories;
    assert_int_equal(glob("tests/fixtures/models/*/", 0, nullptr, &directories), 0);
    for (size_t i = 0; i < directories.gl_pathc; i++) {
        device_pair pair = open_device_pair(directories.gl_pathv[i], "weights=%s", weight_types[i % 3]);
        if (pair.info->has_head)
            assert_inference_matches(&pair, 7);
        close_device_pair(&pair);
    }
    globfree(&directories);
}

TEST(wirings_and_norms_match_cpu) {
    const char *const wirings[] = {
        "pre", "post", "parallel", "sandwich", "after", "deepnorm", "parallel,shared_norm=on"};
    const char *const norms[] = {"layer", "rms,beta=off", "dyt", "none"};
    for (size_t i = 0; i < COUNT(wirings) * COUNT(norms); i++) {
        device_pair pair =
            open_device_pair("random", ODD_SIZES ",wiring=%s,norm=%s,weights=%s", wirings[i / COUNT(norms)],
                             norms[i % COUNT(norms)], weight_types[i % 3]);
        assert_inference_matches(&pair, 5);
        close_device_pair(&pair);
    }
}

TEST(random_specs_match_cpu) {
    const char *const positions[] = {"learned", "rotary,rotary_dim=4", "alibi", "relative",
                                     "rotary,rotary_dim=2"};
    const char *const activations[] = {"none", "gelu_tanh", "gelu_erf", "relu", "silu"};
    const char *const options[] = {"score_cap=1.5,logit_cap=2",   "window=3",
                                   "embedding_width=19",          "scale_embedding=on,scale_output=on",
                                   "bias=off,tied=off",           "embedding_norm=on",
                                   "scale_by_layer=on",           "qk_norm=on",
                                   "qk_norm=projection,norm=rms", "wiring@0=post,norm@1=rms"};
    uint64_t seed = 1;
    for (size_t i = 0; i < 2 * COUNT(options); i++) {
        const uint32_t kv_head_count = 1 + draw_random_index(&seed, 2);
        const uint32_t head_count = kv_head_count * (1 + draw_random_index(&seed, 2));
        const uint32_t vocab_size = 5 + draw_random_index(&seed, 90);
        const uint32_t width = 9 + draw_random_index(&seed, 140);
        const uint32_t head_dim = 4 + draw_random_index(&seed, 70);
        const uint32_t ffn_width = 1 + draw_random_index(&seed, 150);
        device_pair pair = open_device_pair("random",
                                            "layers=2,vocab=%u,width=%u,heads=%u,kv_heads=%u,head_dim=%u,ffn="
                                            "%u,positions=%s,activation=%s,gated=%s,weights=%s,%s",
                                            vocab_size, width, head_count, kv_head_count, head_dim, ffn_width,
                                            positions[i % COUNT(positions)],
                                            activations[draw_random_index(&seed, COUNT(activations))],
                                            i % 2 ? "on" : "off", weight_types[i % 3], options[i / 2]);
        assert_inference_matches(&pair, 6);
        close_device_pair(&pair);
    }
}

// Rows of several chunks, rows that exceed shared memory, each size of the norm kernel, and the largest head.
TEST(wide_models_match_cpu) {
    const char *const sizes[] = {
        "width=1101,ffn=9,head_dim=256,weights=f32", "width=4099,ffn=9,head_dim=8,weights=bf16",
        "width=9001,ffn=9,head_dim=8,weights=f16", "width=17001,ffn=9,head_dim=8,weights=f32",
        "width=8,ffn=1300,head_dim=130,gated=on,weights=bf16"};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        device_pair pair = open_device_pair("random", "vocab=21,context=16,layers=1,heads=1,%s", sizes[i]);
        assert_inference_matches(&pair, 5);
        close_device_pair(&pair);
    }
}

// Blocks split the keys of a query, the prompt spans two passes, and the KV cache grows.
TEST(long_context_matches_cpu) {
    device_pair pair = open_device_pair(
        "random", "vocab=21,width=16,layers=1,heads=1,head_dim=72,context=4096,positions=rotary");
    assert_forward_matches(&pair, 1022, 1);
    for (int step = 0; step < 4; step++)
        assert_forward_matches(&pair, 1, 1);
    assert_forward_matches(&pair, 2051, 2);
    close_device_pair(&pair);
}

// A head_dim of 64 or 128 selects the tensor-core attention kernel.
TEST(bf16_activations_match_cpu) {
    const char *const specs[] = {
        "head_dim=64,positions=rotary,window=100,gated=on,activation=silu,norm=rms",
        "head_dim=128,positions=alibi,window=40,score_cap=3,wiring=parallel,shared_norm=on",
        "head_dim=64,kind=encoder_decoder,encoder_layers=1,positions=relative,activation=relu",
        "head_dim=20,wiring=post"};
    for (size_t i = 0; i < COUNT(specs); i++) {
        device_pair pair = open_device_pair(
            "random", "vocab=67,width=70,heads=2,kv_heads=1,ffn=75,layers=2,weights=bf16,activations=bf16,%s",
            specs[i]);
        assert_inference_matches(&pair, i ? 70 : 133);
        assert_forward_matches(&pair, 9, 9);
        close_device_pair(&pair);
    }
}

enum { SEQUENCE_COUNT = 6 };

// Sequence i stops after 1 + i tokens, so the batch shrinks through each matrix kernel.
typedef struct {
    int32_t tokens[SEQUENCE_COUNT][SEQUENCE_COUNT];
    size_t counts[SEQUENCE_COUNT];
} generated_tokens;

static bool store_token(void *user, const pn_piece *piece) {
    generated_tokens *generated = user;
    if (piece->token >= 0)
        generated->tokens[piece->sequence][generated->counts[piece->sequence]++] = piece->token;
    return generated->counts[piece->sequence] <= piece->sequence;
}

static pn_status generate_tokens(pn_context *context, const int32_t *prompt, pn_sampling sampling,
                                 generated_tokens *generated, pn_error *error) {
    pn_generation sequences[SEQUENCE_COUNT];
    for (size_t i = 0; i < SEQUENCE_COUNT; i++)
        sequences[i] = (pn_generation){.prompt = prompt + i, .prompt_count = 1 + i % 3, .seed = i};
    const pn_generate_options options = {
        .sampling = &sampling, .ignore_eos = true, .on_piece = store_token, .user = generated};
    *generated = (generated_tokens){};
    return pn_generate(context, &options, sequences, SEQUENCE_COUNT, error);
}

// The vocabulary spans two blocks of the top-k kernel. The last three samplers need all logits on the host.
TEST(batched_generation_matches_cpu) {
    device_pair pair =
        open_device_pair("random", "vocab=4999,width=16,heads=2,layers=1,positions=rotary,tied=off");
    int32_t *prompt = draw_tokens(&pair, 2 * (size_t)SEQUENCE_COUNT, 1);
    const pn_sampling samplers[] = {{.temperature = 0},
                                    {.temperature = 9, .top_k = 3},
                                    {.temperature = 2, .top_k = 128, .top_p = 0.9F},
                                    {.temperature = 2, .top_k = 129},
                                    {.temperature = 1},
                                    {.temperature = 0, .repeat_penalty = 0.01F}};
    for (const pn_sampling *sampling = samplers; sampling < samplers + COUNT(samplers); sampling++) {
        generated_tokens generated[DEVICE_COUNT];
        for (int i = 0; i < DEVICE_COUNT; i++)
            assert_ok(generate_tokens(pair.contexts[i], prompt, *sampling, &generated[i], &error));
        assert_int_equal(generated[GPU].counts[SEQUENCE_COUNT - 1], SEQUENCE_COUNT);
        assert_memory_equal(&generated[GPU], &generated[CPU], sizeof generated[CPU]);
    }
    free(prompt);
    close_device_pair(&pair);
}

typedef struct {
    const pn_model *model;
    const int32_t *prompt;
    generated_tokens generated;
    pn_error error;
} thread_task;

static void *generate_in_own_context(void *argument) {
    thread_task *task = argument;
    pn_context *context = nullptr;
    if (pn_context_open(task->model, 1, &context, &task->error) == PN_OK)
        generate_tokens(context, task->prompt, (pn_sampling){}, &task->generated, &task->error);
    pn_context_close(context);
    return nullptr;
}

TEST(threads_share_a_model) {
    device_pair pair = open_device_pair("random", ODD_SIZES ",tied=off");
    int32_t *prompt = draw_tokens(&pair, 2 * (size_t)SEQUENCE_COUNT, 1);
    generated_tokens expected;
    assert_ok(generate_tokens(pair.contexts[CPU], prompt, (pn_sampling){}, &expected, &error));
    thread_task tasks[3];
    pthread_t threads[COUNT(tasks)];
    for (size_t i = 0; i < COUNT(tasks); i++) {
        tasks[i] = (thread_task){.model = pair.models[GPU], .prompt = prompt};
        assert_int_equal(pthread_create(&threads[i], nullptr, generate_in_own_context, &tasks[i]), 0);
    }
    for (size_t i = 0; i < COUNT(tasks); i++)
        pthread_join(threads[i], nullptr);
    for (size_t i = 0; i < COUNT(tasks); i++) {
        assert_string_equal(tasks[i].error.message, "");
        assert_memory_equal(&tasks[i].generated, &expected, sizeof expected);
    }
    free(prompt);
    close_device_pair(&pair);
}

TEST(logprobs_are_within_1e_3_of_cpu_and_repeat_exactly) {
    enum { TEXT_COUNT = 3, LENGTH = 11, RUN_COUNT = 4 };
    device_pair pair = open_device_pair("tests/fixtures/models/gpt2", "weights=f32");
    int32_t *tokens = draw_tokens(&pair, LENGTH, 1);
    float logprobs[RUN_COUNT][TEXT_COUNT][LENGTH] = {};
    for (size_t run = 0; run < RUN_COUNT; run++) {
        pn_scoring texts[TEXT_COUNT];
        for (size_t i = 0; i < TEXT_COUNT; i++)
            texts[i] = (pn_scoring){.tokens = tokens + i, .count = LENGTH - i, .logprobs = logprobs[run][i]};
        assert_ok(pn_score(pair.contexts[run ? GPU : CPU], nullptr, texts, TEXT_COUNT, &error));
    }
    for (size_t i = 0; i < TEXT_COUNT; i++)
        for (size_t k = 0; k < LENGTH; k++)
            assert_close(logprobs[1][i][k], logprobs[0][i][k], 1e-3, 0);
    for (size_t run = 2; run < RUN_COUNT; run++)
        assert_memory_equal(logprobs[run], logprobs[1], sizeof logprobs[1]);
    free(tokens);
    close_device_pair(&pair);
}

TEST(embeddings_and_unembedding_match_cpu) {
    enum { TEXT_COUNT = 3, WIDTH = 37, VOCAB_SIZE = 67 };
    device_pair pair = open_device_pair("random", ODD_SIZES ",kind=encoder,head=masked_lm,token_types=2");
    int32_t *tokens = draw_tokens(&pair, 9, 1);
    float vectors[DEVICE_COUNT][TEXT_COUNT * WIDTH];
    float logits[DEVICE_COUNT][TEXT_COUNT * VOCAB_SIZE];
    for (int device = 0; device < DEVICE_COUNT; device++) {
        pn_embedding texts[TEXT_COUNT];
        for (size_t i = 0; i < TEXT_COUNT; i++)
            texts[i] = (pn_embedding){
                .tokens = tokens + i, .count = 1 + 3 * i, .vector = vectors[device] + i * WIDTH};
        assert_ok(pn_embed(pair.contexts[device], nullptr, texts, TEXT_COUNT, &error));
        assert_ok(pn_unembed(pair.contexts[device], vectors[CPU], TEXT_COUNT, logits[device], &error));
    }
    assert_values_match(&pair, "vectors", vectors[GPU], vectors[CPU], COUNT(vectors[CPU]));
    assert_values_match(&pair, "logits", logits[GPU], logits[CPU], COUNT(logits[CPU]));
    free(tokens);
    close_device_pair(&pair);
}

TEST(classification_of_text_pairs_and_images_matches_cpu) {
    enum { INPUT_COUNT = 2, LABEL_COUNT = 3, PIXEL_COUNT = 3 * 6 * 6 };
    const char *const specs[] = {"token_types=2", "image_size=6,patch_size=3,context=5"};
    float pixels[INPUT_COUNT * PIXEL_COUNT];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(pixels); i++)
        pixels[i] = draw_random_float(&seed, -1, 1);
    for (size_t spec = 0; spec < COUNT(specs); spec++) {
        device_pair pair =
            open_device_pair("random", ODD_SIZES ",kind=encoder,head=classifier,labels=3,%s", specs[spec]);
        int32_t *tokens = draw_tokens(&pair, 7, 1);
        float logits[DEVICE_COUNT][INPUT_COUNT * LABEL_COUNT];
        for (int device = 0; device < DEVICE_COUNT; device++) {
            pn_classification inputs[INPUT_COUNT];
            for (size_t i = 0; i < INPUT_COUNT; i++) {
                inputs[i] =
                    pair.info->image_size
                        ? (pn_classification){.pixels = pixels + i * PIXEL_COUNT}
                        : (pn_classification){.tokens = tokens, .count = 6 + i, .second_type_start = 3};
                inputs[i].logits = logits[device] + i * LABEL_COUNT;
            }
            assert_ok(pn_classify(pair.contexts[device], inputs, INPUT_COUNT, &error));
        }
        assert_values_match(&pair, "logits", logits[GPU], logits[CPU], COUNT(logits[CPU]));
        free(tokens);
        close_device_pair(&pair);
    }
}

// One row takes the matvec kernel with its folded norm, and five take the fused norm and cuBLASLt.
static void assert_unembedding_matches(const char *changes, float low, float high) {
    device_pair pair = open_device_pair("random", ODD_SIZES ",%s", changes);
    float rows[5 * 37];
    float logits[DEVICE_COUNT][5 * 67];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT(rows); i++)
        rows[i] = draw_random_float(&seed, low, high);
    for (size_t row_count = 1; row_count <= 5; row_count += 4) {
        for (int i = 0; i < DEVICE_COUNT; i++)
            assert_ok(pn_unembed(pair.contexts[i], rows, row_count, logits[i], &error));
        assert_values_match(&pair, "logits", logits[GPU], logits[CPU], row_count * 67);
    }
    close_device_pair(&pair);
}

TEST(norm_of_row_with_large_mean_matches_cpu) { assert_unembedding_matches("norm=layer", 199, 201); }

TEST(f16_weights_accept_activations_beyond_f16_range) {
    assert_unembedding_matches("weights=f16,final_norm=off", -1e6F, 1e6F);
}

TEST(graph_is_recaptured_after_scratch_memory_grows) {
    device_pair pair = open_device_pair("random", "vocab=999,width=16,heads=1,layers=1,weights=bf16");
    assert_forward_matches(&pair, 20, 1);
    for (int repeat = 0; repeat < 3; repeat++)
        assert_forward_matches(&pair, 6, 1);
    assert_forward_matches(&pair, 20, 20); // the head's products need more memory
    assert_forward_matches(&pair, 6, 1);
    close_device_pair(&pair);
}

// LayerNorm maps a row of width 1 to zero, so all logits are equal.
TEST(ties_select_lowest_tokens) {
    device_pair pair = open_device_pair("random", "vocab=4999,width=1,heads=1,layers=1,beta=off");
    for (int top_k = 1; top_k <= 3; top_k += 2) {
        generated_tokens generated;
        assert_ok(generate_tokens(pair.contexts[GPU], (int32_t[2 * SEQUENCE_COUNT]){},
                                  (pn_sampling){.temperature = 1, .top_k = top_k}, &generated, &error));
        int32_t max_token = 0;
        for (size_t i = 0; i < SEQUENCE_COUNT; i++)
            for (size_t k = 0; k < SEQUENCE_COUNT; k++)
                max_token = generated.tokens[i][k] > max_token ? generated.tokens[i][k] : max_token;
        assert_int_equal(max_token, top_k - 1);
    }
    close_device_pair(&pair);
}

typedef struct {
    float values[1 << 16];
    size_t count;
} tensor_log;

static void append_rows(tensor_log *log, const float *rows, int row_count, size_t stride, size_t width) {
    for (int row = 0; rows && row < row_count; row++, log->count += width) {
        assert_true(log->count + width <= COUNT(log->values));
        memcpy(log->values + log->count, rows + (size_t)row * stride, width * sizeof(float));
    }
}

// The widths are those of ODD_SIZES.
static void log_tensors(void *user, const pn_step *step) {
    const float *const residual_tensors[] = {step->update, step->sum, step->stream};
    for (size_t i = 0; i < COUNT(residual_tensors); i++)
        append_rows(user, residual_tensors[i], step->rows, step->stride, 37);
    append_rows(user, step->out, step->rows, step->stride, step->kind == PN_STEP_FFN ? 75 : 37);
    const float *const qkv_tensors[] = {step->projected_qkv, step->normed_qkv, step->qkv};
    for (size_t i = 0; i < COUNT(qkv_tensors); i++)
        append_rows(user, qkv_tensors[i], step->rows, step->stride, 90);
    append_rows(user, step->attended, step->rows, step->attended_stride, 30);
    append_rows(user, step->pattern, step->rows, 3 * step->key_count, 3 * step->key_count);
    append_rows(user, step->moments, step->rows, 2, 2);
    append_rows(user, step->update_moments, step->rows, 2, 2);
}

TEST(probed_tensors_match_cpu) {
    const char *const specs[] = {"wiring=sandwich,positions=rotary,window=4,qk_norm=on",
                                 "wiring=post,gated=on,positions=alibi", "weights=bf16,activations=bf16"};
    for (size_t i = 0; i < COUNT(specs); i++) {
        device_pair pair = open_device_pair("random", ODD_SIZES ",%s", specs[i]);
        static tensor_log logs[DEVICE_COUNT];
        for (int device = 0; device < DEVICE_COUNT; device++) {
            logs[device].count = 0;
            pn_context_probe(pair.contexts[device], &(pn_probe){log_tensors, &logs[device], true,
                                                                device == GPU ? PN_FOLDED : PN_FUSED, true});
        }
        assert_inference_matches(&pair, 6);
        assert_true(logs[CPU].count > 0);
        assert_int_equal(logs[GPU].count, logs[CPU].count);
        assert_values_match(&pair, "probed values", logs[GPU].values, logs[CPU].values, logs[CPU].count);
        close_device_pair(&pair);
    }
}

static void sum_kernel_time(void *user, const pn_step *step) {
    uint64_t *ns_by_kind = user;
    assert_true(step->wait_ns <= step->elapsed_ns);
    ns_by_kind[step->kind] += step->elapsed_ns - step->wait_ns;
}

TEST(norm_methods_agree_and_are_timed) {
    device_pair pair = open_device_pair("random", ODD_SIZES);
    float logits[PN_FOLDED + 1][67];
    for (pn_norm_method method = PN_FUSED; method <= PN_FOLDED; method++) {
        uint64_t ns_by_kind[PN_STEP_SAMPLE + 1] = {};
        pn_context_probe(pair.contexts[GPU], &(pn_probe){sum_kernel_time, ns_by_kind, .method = method});
        pn_truncate(pair.contexts[GPU], 0);
        for (int32_t token = 0; token < 4; token++)
            assert_ok(pn_forward(pair.contexts[GPU], &token, 1, 1, logits[method], &error));
        assert_true(ns_by_kind[PN_STEP_ATTENTION] && ns_by_kind[PN_STEP_FFN] && ns_by_kind[PN_STEP_HEAD]);
        assert_int_equal(ns_by_kind[PN_STEP_ADD_NORM] == 0, method == PN_FOLDED);
    }
    assert_memory_equal(logits[PN_UNFUSED], logits[PN_FUSED], sizeof logits[0]);
    assert_memory_equal(logits[PN_NAIVE], logits[PN_FUSED], sizeof logits[0]);
    assert_values_match(&pair, "folded logits", logits[PN_FOLDED], logits[PN_FUSED], COUNT(logits[0]));
    close_device_pair(&pair);
}

TEST(benchmarks_give_times_and_reject_bad_options) {
    pn_benchmark_result result = {};
    for (pn_benchmark_kind kind = PN_BENCHMARK_READ; kind <= PN_BENCHMARK_STREAM; kind++) {
        assert_ok(pn_benchmark_device(
            &(pn_benchmark_options){"cuda", kind, (pn_type)(kind % 3), .rows = 3, .width = 37}, &result,
            &error));
        assert_true(result.ns > 0 && result.device[0]);
    }
    assert_fails(pn_benchmark_device(&(pn_benchmark_options){"cuda", .width = 8}, &result, &error),
                 PN_INVALID, "CUDA: benchmark rows (0)");
    assert_fails(pn_benchmark_device(&(pn_benchmark_options){"cuda", .rows = 1 << 24, .width = 1 << 20},
                                     &result, &error),
                 PN_NO_MEMORY, "CUDA: out of GPU memory");
}

TEST(non_finite_logits_are_reported) {
    device_pair pair =
        open_device_pair("random", "vocab=67,width=1,heads=1,layers=1,eps=0"); // normalizes 0 / 0
    const int32_t tokens[2 * SEQUENCE_COUNT] = {};
    generated_tokens generated;
    float logprob = 0;
    assert_fails(generate_tokens(pair.contexts[GPU], tokens, (pn_sampling){}, &generated, &error),
                 PN_NOT_FINITE, "");
    assert_fails(
        pn_score(pair.contexts[GPU], nullptr, &(pn_scoring){tokens, 2, .logprobs = &logprob}, 1, &error),
        PN_NOT_FINITE, "");
    close_device_pair(&pair);
}

TEST(unsupported_settings_are_rejected_by_name) {
    pn_model *model = nullptr;
    pn_context *context = nullptr;
    pn_model_options options = {.changes = ODD_SIZES ",weights=q8", .device = "cuda"};
    assert_fails(pn_model_open("random", &options, &model, &error), PN_UNSUPPORTED, "CUDA: weights=q8");
    options.changes = ODD_SIZES ",weights=q4";
    assert_fails(pn_model_open("random", &options, &model, &error), PN_UNSUPPORTED, "CUDA: weights=q4");
    options.changes = "layers=1,width=8,heads=1,head_dim=257";
    assert_ok(pn_model_open("random", &options, &model, &error));
    assert_fails(pn_context_open(model, 1, &context, &error), PN_UNSUPPORTED, "CUDA: head_dim=257");
    pn_model_close(model);
}

// The driver reads CUDA_VISIBLE_DEVICES once, so this runs first, in a child process.
TEST(missing_gpu_is_an_error) {
    const pid_t child = fork();
    if (child == 0) {
        setenv("CUDA_VISIBLE_DEVICES", "", 1);
        pn_model *model = nullptr;
        pn_error error = {};
        const pn_status status =
            pn_model_open("random", &(pn_model_options){ODD_SIZES, .device = "cuda"}, &model, &error);
        _exit(status != PN_UNSUPPORTED ||
              !strstr(error.message, "CUDA: cannot open a GPU: no CUDA-capable device"));
    }
    int exit_status = -1;
    assert_int_equal(waitpid(child, &exit_status, 0), child);
    assert_int_equal(exit_status, 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(missing_gpu_is_an_error),
        cmocka_unit_test(fixture_checkpoints_match_cpu),
        cmocka_unit_test(wirings_and_norms_match_cpu),
        cmocka_unit_test(random_specs_match_cpu),
        cmocka_unit_test(wide_models_match_cpu),
        cmocka_unit_test(long_context_matches_cpu),
        cmocka_unit_test(bf16_activations_match_cpu),
        cmocka_unit_test(batched_generation_matches_cpu),
        cmocka_unit_test(threads_share_a_model),
        cmocka_unit_test(logprobs_are_within_1e_3_of_cpu_and_repeat_exactly),
        cmocka_unit_test(embeddings_and_unembedding_match_cpu),
        cmocka_unit_test(classification_of_text_pairs_and_images_matches_cpu),
        cmocka_unit_test(norm_of_row_with_large_mean_matches_cpu),
        cmocka_unit_test(f16_weights_accept_activations_beyond_f16_range),
        cmocka_unit_test(graph_is_recaptured_after_scratch_memory_grows),
        cmocka_unit_test(ties_select_lowest_tokens),
        cmocka_unit_test(probed_tensors_match_cpu),
        cmocka_unit_test(norm_methods_agree_and_are_timed),
        cmocka_unit_test(benchmarks_give_times_and_reject_bad_options),
        cmocka_unit_test(non_finite_logits_are_reported),
        cmocka_unit_test(unsupported_settings_are_rejected_by_name),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
