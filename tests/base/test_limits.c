// Input over a documented limit is rejected with a specific error, in a process with one second of CPU time
// and little memory.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/json.h"
#include "formats/safetensors.h"
#include "support/test.h"

#define MODEL "tests/fixtures/models/gpt2-bf16"

// A sanitized program is several times slower, and reserves terabytes of address space.
static void set_resource_limits(void) {
#ifdef __SANITIZE_ADDRESS__
    const rlim_t seconds = 10;
#else
    const rlim_t seconds = 1;
    uint64_t kilobytes[2];
    if (!file_read_numbers("/proc/self/status", "VmSize:", kilobytes))
        _exit(2);
    const rlim_t bytes = (kilobytes[0] << 10) + (256 << 20);
    if (setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}) != 0)
        _exit(2);
#endif
    if (setrlimit(RLIMIT_CPU, &(struct rlimit){seconds, seconds}) != 0)
        _exit(2);
}

typedef enum { OPEN_MODEL, OPEN_TOKENIZER } open_operation;

static void assert_rejected_within_limits(open_operation operation, const char *source, const char *changes,
                                          const char *expected_message) {
    const pid_t child = fork();
    if (child == 0) {
        set_resource_limits();
        pn_error error = {};
        if (operation == OPEN_TOKENIZER)
            pn_tokenizer_open(source, &(pn_tokenizer *){nullptr}, &error);
        else
            pn_model_open(source, &(pn_model_options){.changes = changes, .threads = 1},
                          &(pn_model *){nullptr}, &error);
        const bool has_expected_error = error.status != PN_OK && strstr(error.message, expected_message);
        if (!has_expected_error)
            fprintf(stderr, "\"%s\" does not contain \"%s\"\n", error.message, expected_message);
        _exit(!has_expected_error);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

// A directory with a valid config.json.
static const char *create_model_directory(void) {
    const char *directory = create_temp_directory();
    size_t size = 0;
    char *config = read_file(MODEL "/config.json", &size);
    write_file(directory, "config.json", config, size);
    free(config);
    return directory;
}

// Writes `prefix`, `element` `count` times, and `suffix`, after their length in a safetensors file. Each
// '#' becomes a hexadecimal digit of the element's index, so that keys are distinct.
static void write_repeated(const char *directory, const char *name, const char *prefix, const char *element,
                           size_t count, const char *suffix) {
    const uint64_t length = strlen(prefix) + count * strlen(element) + strlen(suffix);
    const size_t start = strcmp(name, "model.safetensors") == 0 ? sizeof length : 0;
    char *text = malloc(start + length + 1);
    assert_non_null(text);
    memcpy(text, &length, start);
    char *end = stpcpy(text + start, prefix);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0, digits = i; element[j]; j++) {
            *end++ = (char)(element[j] == '#' ? "0123456789abcdef"[digits % 16] : element[j]);
            digits /= element[j] == '#' ? 16 : 1;
        }
    stpcpy(end, suffix);
    write_file(directory, name, text, start + length);
    free(text);
}

static void assert_file_rejected(const char *name, const char *prefix, const char *element, size_t count,
                                 const char *suffix, const char *expected_message) {
    const char *directory = create_model_directory();
    write_repeated(directory, name, prefix, element, count, suffix);
    assert_rejected_within_limits(strstr(name, "tokenizer") ? OPEN_TOKENIZER : OPEN_MODEL, directory, nullptr,
                                  expected_message);
}

TEST(oversized_header_is_rejected) {
    assert_file_rejected("model.safetensors", "{", "        ", MAX_HEADER_BYTES / 8, "}",
                         "limit of 16777216");
}

TEST(oversized_json_file_is_rejected) {
    const char *const names[] = {"config.json", "model.safetensors.index.json", "tokenizer.json"};
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *directory = create_model_directory();
        char path[PATH_SIZE];
        write_file(directory, names[i], "{", 1);
        assert_ok(path_join(path, directory, names[i], &error));
        assert_int_equal(truncate(path, JSON_MAX_BYTES + 1), 0);
        assert_rejected_within_limits(i == 2 ? OPEN_TOKENIZER : OPEN_MODEL, directory, nullptr,
                                      "limit of 100000000");
    }
}

TEST(deep_nesting_is_rejected) {
    const char *const names[] = {"config.json", "model.safetensors", "model.safetensors.index.json",
                                 "tokenizer.json"};
    for (size_t i = 0; i < COUNT(names); i++)
        assert_file_rejected(names[i], "{\"a\":", "[", 1000000, "", "limit of 200 deep");
}

TEST(brackets_in_string_do_not_count_as_nesting) {
    assert_file_rejected("config.json", "{\"a\":\"\\\"", "[", 1000, "\"}", "model_type");
}

TEST(too_many_json_values_are_rejected) {
    assert_file_rejected("tokenizer.json", "{\"a\":[", "0,0,0,0,0,", JSON_MAX_VALUES / 5, "0]}",
                         "limit of 10000000 values");
}

TEST(too_many_tensors_are_rejected) {
    const char *entry = "\"#####\":{\"dtype\":\"F32\",\"shape\":[0],\"data_offsets\":[0,0]},";
    assert_file_rejected("model.safetensors", "{", entry, MAX_TENSORS, "\"b\":{}}", "limit of 100000");
    assert_file_rejected("model.safetensors.index.json", "{\"weight_map\":{", "\"#####\":\"b\",", MAX_TENSORS,
                         "\"b\":\"b\"}}", "1 to 100000 tensors");
}

TEST(excessive_rank_or_dimension_is_rejected) {
    const char *prefix = "{\"a\":{\"dtype\":\"F32\",\"data_offsets\":[0,0],\"shape\":[";
    assert_file_rejected("model.safetensors", prefix, "1,", MAX_RANK, "0]}}", "over 8 dimensions");
    assert_file_rejected("model.safetensors", prefix, "4294967296,", 2, "1]}}", "overflows");
}

TEST(spec_size_over_limit_is_rejected) {
    assert_rejected_within_limits(OPEN_MODEL, "random", "vocab=4194305", "4194304");
    assert_rejected_within_limits(OPEN_MODEL, "random", "context=16777217", "16777216");
    assert_rejected_within_limits(OPEN_MODEL, "random", "width=131073", "131072");
    assert_rejected_within_limits(OPEN_MODEL, "random", "ffn=1048577", "1048576");
    assert_rejected_within_limits(OPEN_MODEL, "random", "layers=2000000000", "layers");
    assert_file_rejected("config.json", "{\"model_type\":\"gpt2\",\"n_embd\":12", "0", 7, "}", "131072");
}

TEST(model_larger_than_memory_is_rejected_before_allocation) {
    assert_rejected_within_limits(OPEN_MODEL, "random", "width=131072,layers=1000", "memory");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(oversized_header_is_rejected),
        cmocka_unit_test(oversized_json_file_is_rejected),
        cmocka_unit_test(deep_nesting_is_rejected),
        cmocka_unit_test(brackets_in_string_do_not_count_as_nesting),
        cmocka_unit_test(too_many_json_values_are_rejected),
        cmocka_unit_test(too_many_tensors_are_rejected),
        cmocka_unit_test(excessive_rank_or_dimension_is_rejected),
        cmocka_unit_test(spec_size_over_limit_is_rejected),
        cmocka_unit_test(model_larger_than_memory_is_rejected_before_allocation),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
