// A malformed or unsupported model directory gets one line that names the file and the cause.
#include <sys/stat.h>
#include <unistd.h>

#include "support/command.h"
#include "support/golden.h"

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define CONFIG "config.json"
#define SHARD "model-00002-of-00004.safetensors"

// Opening `directory` fails with `status`, and with a message that holds each of the other arguments.
#define assert_rejected(directory, status, ...)                                                              \
    check_rejected(__LINE__, directory, status, STRING_ARRAY(__VA_ARGS__))

static void check_rejected(int line, const char *directory, pn_status expected, const char *const *parts) {
    pn_model *model = nullptr;
    pn_error error = {};
    const pn_status status = pn_model_open(directory, nullptr, &model, &error);
    for (; *parts; parts++)
        if (status != expected || !strstr(error.message, *parts) || strchr(error.message, '\n'))
            fail_test(__FILE__, line, "expected status %d and \"%s\", got %d and \"%s\"", expected, *parts,
                      status, error.message);
    assert_null(model);
}

static const char *get_file_path(const char *directory, const char *name) {
    static char path[PATH_SIZE];
    assert_ok(path_join(path, directory, name, &error));
    return path;
}

static void write_text(const char *directory, const char *name, const char *text) {
    write_file(directory, name, text, strlen(text));
}

// Replaces each `old` in a text file.
static void replace_text(const char *directory, const char *name, const char *old, const char *new) {
    char *text = read_file(get_file_path(directory, name), nullptr), *edited;
    size_t size;
    FILE *stream = open_memstream(&edited, &size);
    assert_contains(text, old);
    const char *rest = text;
    for (const char *found; (found = strstr(rest, old)); rest = found + strlen(old))
        fprintf(stream, "%.*s%s", (int)(found - rest), rest, new);
    fputs(rest, stream);
    fclose(stream);
    write_file(directory, name, edited, size);
    free(edited);
    free(text);
}

static const char *copy_with_setting(const char *key, const char *value) {
    const char *directory = copy_model("gpt2");
    set_key(directory, CONFIG, key, value);
    return directory;
}

/* ---- Directories ---- */

TEST(a_missing_or_empty_directory_is_named) {
    assert_rejected("./no/such/directory", PN_NOT_FOUND, "no/such/directory");
    const char *directory = create_temp_directory();
    assert_rejected(directory, PN_NOT_FOUND, directory, CONFIG);
}

TEST(missing_weights_file_is_named) {
    const char *directory = copy_model("gpt2");
    remove_file(directory, WEIGHTS);
    assert_rejected(directory, PN_NOT_FOUND, directory, WEIGHTS);
    assert_int_equal(symlink("../blobs/gone", get_file_path(directory, WEIGHTS)), 0);
    assert_rejected(directory, PN_NOT_FOUND, WEIGHTS);
    remove_file(directory, WEIGHTS);
    assert_int_equal(mkdir(get_file_path(directory, WEIGHTS), 0700), 0);
    assert_rejected(directory, PN_BAD_FILE, WEIGHTS);
}

TEST(bin_weights_error_suggests_conversion) {
    for (const char *const *name = STRING_ARRAY("pytorch_model.bin", "pytorch_model.bin.index.json"); *name;
         name++) {
        const char *directory = copy_model("gpt2");
        remove_file(directory, WEIGHTS);
        write_text(directory, *name, "{}");
        assert_rejected(directory, PN_UNSUPPORTED, directory, ".bin", "safetensors");
    }
}

TEST(adapter_without_base_weights_is_rejected) {
    const char *directory = copy_model("gpt2");
    remove_file(directory, WEIGHTS);
    write_text(directory, "adapter_config.json",
               "{\"peft_type\": \"LORA\", \"base_model_name_or_path\": \"gpt2\"}");
    write_text(directory, "adapter_model.safetensors", "");
    assert_rejected(directory, PN_UNSUPPORTED, directory, "LoRA", "merge");
    remove_file(directory, CONFIG);
    assert_rejected(directory, PN_UNSUPPORTED, directory, "LoRA", "merge");
}

TEST(git_lfs_pointer_error_suggests_pulling) {
    const char *directory = copy_model("gpt2");
    write_text(directory, WEIGHTS,
               "version https://git-lfs.github.com/spec/v1\noid sha256:248dfc39\nsize 548105171\n");
    assert_rejected(directory, PN_BAD_FILE, WEIGHTS, "git lfs pull");
}

/* ---- Safetensors ---- */

TEST(truncated_weights_error_suggests_downloading_again) {
    const char *directory = copy_model("gpt2");
    const off_t sizes[] = {317503, 100000, 1000, 8, 7, 1, 0};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        assert_int_equal(truncate(get_file_path(directory, WEIGHTS), sizes[i]), 0);
        assert_rejected(directory, PN_BAD_FILE, WEIGHTS, "download");
    }
}

TEST(bytes_after_the_last_tensor_are_rejected) {
    const char *directory = copy_model("gpt2");
    FILE *file = fopen(get_file_path(directory, WEIGHTS), "ab");
    if (!file)
        fail_test(__FILE__, __LINE__, "cannot open " WEIGHTS);
    fputc(0, file);
    fclose(file);
    assert_rejected(directory, PN_BAD_FILE, WEIGHTS);
}

TEST(a_header_length_over_the_limit_or_past_the_end_is_rejected) {
    const char *directory = copy_model("gpt2");
    const uint64_t lengths[] = {0, 9, 100000001, UINT64_MAX - 7, UINT64_MAX};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        char bytes[17] = "........{}      ";
        memcpy(bytes, &lengths[i], sizeof lengths[i]);
        write_file(directory, WEIGHTS, bytes, 16);
        assert_rejected(directory, PN_BAD_FILE, WEIGHTS);
    }
    write_text(directory, WEIGHTS, "<!DOCTYPE html><html><body>Please sign in</body></html>");
    assert_rejected(directory, PN_BAD_FILE, WEIGHTS);
}

// gpt2 with `size` more bytes, which a buffer that the loader ignores describes with the text `entry`. In it,
// '<' and '>' stand for where those bytes begin and end.
static const char *copy_with_entry(const char *entry, size_t size) {
    const char *directory = copy_model("gpt2"), *name = "transformer.h.0.attn.bias";
    tensor_file file = read_tensors(directory);
    add_tensor(&file, name, "U8", "[]", size);
    char text[256], *end = text;
    for (const char *c = entry; *c; c++)
        if (*c == '<' || *c == '>')
            end += sprintf(end, "%zu", *c == '<' ? file.size - size : file.size);
        else
            end += sprintf(end, "%c", *c == '\'' ? '"' : *c);
    cJSON_ReplaceItemInObjectCaseSensitive(file.header, name, cJSON_CreateRaw(text));
    write_tensors(directory, file, 0);
    return directory;
}

TEST(every_dtype_of_the_format_passes_in_an_unused_buffer) {
    const struct {
        const char *const *dtypes;
        size_t bits;
    } groups[] = {
        {STRING_ARRAY("F64", "I64", "U64", "C64"), 64},
        {STRING_ARRAY("F32", "I32", "U32"), 32},
        {STRING_ARRAY("F16", "BF16", "I16", "U16"), 16},
        {STRING_ARRAY("BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), 8},
        {STRING_ARRAY("F6_E2M3", "F6_E3M2"), 6},
        {STRING_ARRAY("F4"), 4}};
    for (size_t i = 0; i < COUNT(groups); i++)
        for (const char *const *dtype = groups[i].dtypes; *dtype; dtype++) {
            char entry[128];
            snprintf(entry, sizeof entry, "{'dtype':'%s','shape':[2,4],'data_offsets':[<,>]}", *dtype);
            close_model(open_model(copy_with_entry(entry, groups[i].bits), nullptr, nullptr));
        }
}

TEST(a_malformed_header_entry_is_rejected) {
    const struct {
        const char *entry;
        size_t size;
    } cases[] = {
        {"{'dtype':'F32','shape':[2],'data_offsets':[<,>]", 8},
        {"{'dtype':'F32','shape':[2],'data_offsets':[<,>]}} {", 8},
        {"{'dtype':'F32','shape':[2],'data_offsets':[<,>],'note':'\xff'}", 8},
        {"7", 0},
        {"{'dtype':'F33','shape':[2],'data_offsets':[<,>]}", 8},
        {"{'dtype':32,'shape':[2],'data_offsets':[<,>]}", 8},
        {"{'shape':[2],'data_offsets':[<,>]}", 8},
        {"{'dtype':'F32','data_offsets':[<,>]}", 4},
        {"{'dtype':'F32','shape':1,'data_offsets':[<,>]}", 4},
        {"{'dtype':'F32','shape':[3],'data_offsets':[<,>]}", 8},
        {"{'dtype':'F32','shape':[1],'data_offsets':[<,>]}", 8},
        {"{'dtype':'F32','shape':[-1,-2],'data_offsets':[<,>]}", 8},
        {"{'dtype':'F32','shape':[2.5],'data_offsets':[<,>]}", 8},
        {"{'dtype':'F32','shape':['2'],'data_offsets':[<,>]}", 8},
        {"{'dtype':'F4','shape':[3],'data_offsets':[<,>]}", 1},
        {"{'dtype':'F32','shape':[65536,65536,65536,65536],'data_offsets':[<,>]}", 0}, // wraps to 0
        {"{'dtype':'F32','shape':[2147483648,2147483648],'data_offsets':[<,>]}", 0},
        {"{'dtype':'F32','shape':[2]}", 8},
        {"{'dtype':'F32','shape':[2],'data_offsets':[<]}", 8},
        {"{'dtype':'F32','shape':[2],'data_offsets':[<,>,>]}", 8},
        {"{'dtype':'F32','shape':[2],'data_offsets':[>,<]}", 8},
        {"{'dtype':'F32','shape':[2],'data_offsets':[<.5,>.5]}", 8},
        {"{'dtype':'F32','shape':[2],'data_offsets':[-8,0]}", 0},
        {"{'dtype':'F32','shape':[2],'data_offsets':[<,1e30]}", 8},
        {"{'dtype':'F32','shape':[2],'data_offsets':[0,8]}", 0}, // an overlap
        {"{'dtype':'F32','shape':[2],'data_offsets':[0,8]}", 8}, // an overlap that hides a gap
        {"{'dtype':'F32','shape':[0],'data_offsets':[>,>]}", 8}, // a gap
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        pn_model *model = nullptr;
        pn_error error = {};
        const pn_status status =
            pn_model_open(copy_with_entry(cases[i].entry, cases[i].size), nullptr, &model, &error);
        if (status != PN_BAD_FILE || !strstr(error.message, WEIGHTS))
            fail_test(__FILE__, __LINE__, "%s: status %d, \"%s\"", cases[i].entry, status, error.message);
    }
}

TEST(a_header_with_any_byte_changed_loads_or_fails_cleanly) {
    const char *directory = copy_model("gpt2-bf16");
    size_t size;
    char *bytes = read_file(get_file_path(directory, WEIGHTS), &size);
    uint64_t length, seed = 1;
    memcpy(&length, bytes, sizeof length);
    int failure_count = 0;
    for (int trial = 0; trial < 300; trial++) {
        char *byte = bytes + draw_random_index(&seed, 8 + length), saved = *byte;
        *byte = (char)(trial % 2 ? draw_random_index(&seed, 256) : '0' + draw_random_index(&seed, 10));
        write_file(directory, WEIGHTS, bytes, size);
        *byte = saved;
        pn_model *model = nullptr;
        pn_error error = {};
        if (pn_model_open(directory, nullptr, &model, &error) != PN_OK) {
            assert_contains(error.message, directory);
            failure_count++;
        }
        pn_model_close(model);
    }
    assert_true(failure_count > 250);
    free(bytes);
}

/* ---- Tensors ---- */

// Leaves the bytes of `name` in the file, as a buffer that the loader ignores.
static const char *copy_without_tensor(const char *name) {
    const char *directory = copy_model("gpt2");
    tensor_file file = read_tensors(directory);
    rename_tensor(&file, name, "transformer.h.0.attn.bias");
    write_tensors(directory, file, 0);
    return directory;
}

TEST(a_missing_tensor_is_named) {
    assert_rejected(copy_without_tensor("transformer.h.1.mlp.c_fc.weight"), PN_BAD_FILE,
                    "h.1.mlp.c_fc.weight");
    assert_rejected(copy_without_tensor("transformer.h.0.attn.c_attn.bias"), PN_BAD_FILE,
                    "h.0.attn.c_attn.bias");
    assert_rejected(copy_without_tensor("transformer.ln_f.bias"), PN_BAD_FILE, "ln_f.bias");
    assert_rejected(copy_without_tensor("transformer.wte.weight"), PN_BAD_FILE, "wte.weight");
    assert_rejected(copy_with_setting("n_layer", "3"), PN_BAD_FILE, "h.2.");
    assert_rejected(copy_with_setting("tie_word_embeddings", "false"), PN_BAD_FILE, "lm_head.weight");
}

TEST(a_tensor_of_the_wrong_shape_gives_both_sizes) {
    assert_rejected(copy_with_setting("vocab_size", "301"), PN_BAD_FILE, "wte.weight", "300", "301");
    assert_rejected(copy_with_setting("n_positions", "1024"), PN_BAD_FILE, "wpe.weight", "160", "1024");
    assert_rejected(copy_with_setting("n_inner", "100"), PN_BAD_FILE, "mlp.c_", "192", "100");
    assert_rejected(copy_with_setting("n_embd", "96"), PN_BAD_FILE, "48", "96");
}

TEST(a_transposed_matrix_is_rejected) {
    const char *directory = copy_model("gpt2");
    const tensor_file file = read_tensors(directory);
    cJSON *entry = cJSON_GetObjectItem(file.header, "transformer.h.1.mlp.c_fc.weight");
    cJSON_ReplaceItemInObject(entry, "shape", cJSON_CreateRaw("[192,48]"));
    write_tensors(directory, file, 0);
    assert_rejected(directory, PN_BAD_FILE, WEIGHTS, "h.1.mlp.c_fc.weight", "192");
}

TEST(integer_weights_are_rejected_by_dtype) {
    const char *directory = copy_model("gpt2");
    const tensor_file file = read_tensors(directory);
    cJSON *entry = cJSON_GetObjectItem(file.header, "transformer.h.1.mlp.c_fc.weight");
    cJSON_ReplaceItemInObject(entry, "dtype", cJSON_CreateString("I32"));
    write_tensors(directory, file, 0);
    assert_rejected(directory, PN_UNSUPPORTED, "h.1.mlp.c_fc.weight", "I32");
}

TEST(weights_that_are_not_finite_load_and_then_stop_generating_and_scoring) {
    const char *directory = copy_model("gpt2");
    const tensor_file file = read_tensors(directory);
    get_tensor_values(&file, "transformer.h.1.mlp.c_proj.weight")[5] = NAN;
    write_tensors(directory, file, 0);
    const int32_t tokens[] = {1, 2, 3};
    for (const char *const *kernels = get_kernel_paths(); *kernels; kernels++) {
        const test_model opened_model = open_model(directory, nullptr, *kernels);
        pn_generation sequence = {.prompt = tokens, .prompt_count = 3};
        assert_int_equal(pn_generate(opened_model.context, nullptr, &sequence, 1, nullptr), PN_NOT_FINITE);
        assert_int_equal(sequence.count, 0);
        pn_scoring text = {.tokens = tokens, .count = 3, .logprobs = (float[2]){}};
        assert_int_equal(pn_score(opened_model.context, nullptr, &text, 1, nullptr), PN_NOT_FINITE);
        close_model(opened_model);
    }
}

/* ---- Shards ---- */

TEST(missing_or_truncated_shard_is_named) {
    const char *directory = copy_model("gpt2-sharded");
    assert_int_equal(truncate(get_file_path(directory, SHARD), 5000), 0);
    assert_rejected(directory, PN_BAD_FILE, SHARD);
    remove_file(directory, SHARD);
    assert_rejected(directory, PN_NOT_FOUND, SHARD);
}

TEST(an_index_may_not_point_outside_its_directory) {
    const char *outside = copy_model("gpt2-sharded"); // so that following the path would succeed
    char absolute[PATH_SIZE], relative[PATH_SIZE];
    snprintf(absolute, sizeof absolute, "%s/" SHARD, outside);
    snprintf(relative, sizeof relative, "..%s/" SHARD, strrchr(outside, '/'));
    for (const char *const *path = STRING_ARRAY(absolute, relative); *path; path++) {
        const char *directory = copy_model("gpt2-sharded");
        replace_text(directory, INDEX, SHARD, *path);
        assert_rejected(directory, PN_BAD_FILE, INDEX);
    }
}

TEST(a_malformed_index_is_named) {
    const char *directory = copy_model("gpt2-sharded");
    for (const char *const *text = STRING_ARRAY("", "{", "[]", "{}", "{\"weight_map\": []}",
                                                "{\"weight_map\": {\"lm_head.weight\": 1}}");
         *text; text++) {
        write_text(directory, INDEX, *text);
        assert_rejected(directory, PN_BAD_FILE, INDEX);
    }
}

/* ---- Configs ---- */

TEST(a_config_that_is_not_a_json_object_is_named) {
    for (const char *const *name = STRING_ARRAY(CONFIG, "generation_config.json"); *name; name++) {
        const char *directory = copy_model("gpt2");
        for (const char *const *text = STRING_ARRAY("", "{\"model_type\": \"gp", "[]", "{} {}"); *text;
             text++) {
            write_text(directory, *name, *text);
            assert_rejected(directory, PN_BAD_FILE, *name);
        }
    }
}

TEST(an_unknown_model_type_lists_the_known_ones) {
    assert_rejected(copy_with_setting("model_type", "\"mamba\""), PN_UNSUPPORTED, CONFIG, "mamba", "gpt2");
    assert_rejected(copy_with_setting("model_type", nullptr), PN_UNSUPPORTED, CONFIG, "model_type");
}

TEST(unsupported_features_are_rejected_by_name) {
    assert_rejected(copy_with_setting("activation_function", "\"laplace\""), PN_UNSUPPORTED, CONFIG,
                    "laplace");
    assert_rejected(copy_with_setting("add_cross_attention", "true"), PN_UNSUPPORTED, CONFIG,
                    "add_cross_attention");
    assert_rejected(copy_with_setting("quantization_config", "{\"quant_method\": \"gptq\"}"), PN_UNSUPPORTED,
                    CONFIG, "quantiz");
}

TEST(invalid_settings_are_rejected) {
    const struct {
        const char *key, *value, *cause;
    } cases[] = {{"n_embd", "\"48\"", "n_embd"},
                 {"n_embd", "48.5", "n_embd"},
                 {"n_layer", "-1", "n_layer"},
                 {"n_layer", "2000000000", "layer"},
                 {"n_head", "0", "head"},
                 {"n_head", "5", "head"},
                 {"vocab_size", "0", "vocab"},
                 {"vocab_size", "1e12", "vocab_size"},
                 {"layer_norm_epsilon", "-1e-5", "eps"},
                 {"scale_attn_weights", "\"yes\"", "scale_attn_weights"}};
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_rejected(copy_with_setting(cases[i].key, cases[i].value), PN_BAD_FILE, CONFIG, cases[i].cause);
}

TEST(configs_and_indexes_saved_with_a_bom_and_crlf_give_the_same_model) {
    const char *directory = copy_model("gpt2-sharded");
    set_key(directory, "generation_config.json", "do_sample", "true");
    set_key(directory, "generation_config.json", "top_k", "7");
    for (const char *const *name = STRING_ARRAY(CONFIG, "generation_config.json", INDEX); *name; name++) {
        replace_text(directory, *name, "\n", "\r\n");
        char *text = read_file(get_file_path(directory, *name), nullptr), text_with_bom[4096];
        snprintf(text_with_bom, sizeof text_with_bom, "\xEF\xBB\xBF%s\r\n\r\n", text);
        write_text(directory, *name, text_with_bom);
        free(text);
    }
    cJSON *golden = load_golden("gpt2-sharded");
    assert_golden_logits(directory, nullptr, golden);
    cJSON_Delete(golden);
    const test_model opened_model = open_model(directory, nullptr, nullptr);
    assert_int_equal(pn_model_describe(opened_model.model)->sampling.top_k, 7);
    close_model(opened_model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_or_empty_directory_is_named),
        cmocka_unit_test(missing_weights_file_is_named),
        cmocka_unit_test(bin_weights_error_suggests_conversion),
        cmocka_unit_test(adapter_without_base_weights_is_rejected),
        cmocka_unit_test(git_lfs_pointer_error_suggests_pulling),
        cmocka_unit_test(truncated_weights_error_suggests_downloading_again),
        cmocka_unit_test(bytes_after_the_last_tensor_are_rejected),
        cmocka_unit_test(a_header_length_over_the_limit_or_past_the_end_is_rejected),
        cmocka_unit_test(every_dtype_of_the_format_passes_in_an_unused_buffer),
        cmocka_unit_test(a_malformed_header_entry_is_rejected),
        cmocka_unit_test(a_header_with_any_byte_changed_loads_or_fails_cleanly),
        cmocka_unit_test(a_missing_tensor_is_named),
        cmocka_unit_test(a_tensor_of_the_wrong_shape_gives_both_sizes),
        cmocka_unit_test(a_transposed_matrix_is_rejected),
        cmocka_unit_test(integer_weights_are_rejected_by_dtype),
        cmocka_unit_test(weights_that_are_not_finite_load_and_then_stop_generating_and_scoring),
        cmocka_unit_test(missing_or_truncated_shard_is_named),
        cmocka_unit_test(an_index_may_not_point_outside_its_directory),
        cmocka_unit_test(a_malformed_index_is_named),
        cmocka_unit_test(a_config_that_is_not_a_json_object_is_named),
        cmocka_unit_test(an_unknown_model_type_lists_the_known_ones),
        cmocka_unit_test(unsupported_features_are_rejected_by_name),
        cmocka_unit_test(invalid_settings_are_rejected),
        cmocka_unit_test(configs_and_indexes_saved_with_a_bom_and_crlf_give_the_same_model),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
