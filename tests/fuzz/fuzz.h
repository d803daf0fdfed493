// What the libFuzzer targets share: checks, and a scratch directory filled from one input.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#define CHECK(condition) ((condition) ? (void)0 : fail_check(__FILE__, __LINE__, #condition))
[[noreturn]] void fail_check(const char *file, int line, const char *condition);

// Whether a call succeeded. A failure must have set its status and a one-line message.
bool check_status(pn_status status, const pn_error *error);

// The directory that run.sh provides, and the path of a file in it.
const char *fuzz_get_directory(void);
const char *fuzz_get_path(const char *name, char path[PATH_SIZE]);
void fuzz_write_file(const char *name, const void *data, size_t size);

// An input holds several files as `tail -v` prints them, each after a line "==> NAME <==". Writes those of
// `names`, which is null-terminated, and removes the ones that are missing from the input.
void fuzz_unpack_files(const uint8_t *data, size_t size, const char *const *names);

// Decodes `tokens` in one call and incrementally. With `compares_texts`, the results must be equal unless
// they contain U+FFFD.
void check_decoding(const pn_tokenizer *tokenizer, const int32_t *tokens, size_t count, bool compares_texts);

// Opens the model, and runs it on a few tokens if it opens.
void check_model(const char *source, const char *changes);
