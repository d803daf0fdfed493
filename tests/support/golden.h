// The tiny checkpoints and golden values that scripts/model_fixtures.py writes, and edited copies of them.
//
// A golden run is an object with "tokens", "vocab", and in "logits" every "step"-th of the [tokens][vocab]
// logits. A checkpoint's run also has a "prompt" and its "greedy" continuation, which ignores EOS tokens.
// An encoder-decoder's has a "source".
#pragma once

#include <cJSON.h>

#include "support/test.h"

#define MODELS "tests/fixtures/models/"
#define LOGIT_TOLERANCE 1e-4 // the script checks that a wrong GELU form or eps exceeds this

// tests/fixtures/golden/NAME.json, to be freed with cJSON_Delete.
cJSON *load_golden(const char *name);

// An array of ids, to be freed.
int32_t *get_golden_tokens(const cJSON *golden, const char *key, size_t *count);

// The kernel paths that this CPU has, nullptr-terminated. The last is "blas", and the others are tuned.
const char *const *get_kernel_paths(void);

typedef struct {
    pn_model *model;
    pn_context *context;
} test_model;

// On one thread. `changes` and `kernels` may be nullptr.
test_model open_model(const char *directory, const char *changes, const char *kernels);
void close_model(test_model model);

// The model gives the golden run's logits, both in one pass and token by token. `label` is for messages.
void assert_logits_match(test_model model, const cJSON *run, const char *label);

// The same on every kernel path.
void assert_golden_logits(const char *directory, const char *changes, const cJSON *run);

// `logprobs` are within `tolerance` of the array `expected`, and NaN where it has null.
void assert_logprobs(const float *logprobs, size_t count, const cJSON *expected, double tolerance);

// Copies the files of one directory into another.
void copy_files(const char *source_directory, const char *directory);

// A temporary copy of a tiny checkpoint.
const char *copy_model(const char *name);
void remove_file(const char *directory, const char *name);

// Sets a key of a JSON file to the JSON text `value`, or removes it if that is nullptr.
void set_key(const char *directory, const char *name, const char *key, const char *value);

// A directory's model.safetensors, parsed without the engine's reader.
typedef struct {
    cJSON *header;
    char *data;
    size_t size;
} tensor_file;

tensor_file read_tensors(const char *directory);
float *get_tensor_values(const tensor_file *file, const char *name);
void rename_tensor(tensor_file *file, const char *name, const char *new_name);

// Appends `size` zero bytes as a tensor, and returns them. `shape` is JSON text.
void *add_tensor(tensor_file *file, const char *name, const char *dtype, const char *shape, size_t size);

// Writes `file` with its data `misalignment` bytes past a multiple of 8, and frees it.
void write_tensors(const char *directory, tensor_file file, size_t misalignment);
