// A LoRA adapter that PEFT saved in a checkpoint's directory. The loader merges it into the weights.
#pragma once

#include "model/tensor.h"

typedef struct {
    checkpoint files; // empty if the directory has no adapter
    int rank;         // 0 if each module has its own
    double alpha;
    bool uses_rslora;
} lora_adapter;

// Close `adapter->files` even after a failure.
[[nodiscard]] pn_status adapter_open(const char *directory, lora_adapter *adapter, pn_error *error);

// Sets the update of the matrix `t`, if the adapter has one for the module `prefix` + `name` or `name`.
[[nodiscard]] pn_status adapter_find_update(const lora_adapter *adapter, const char *prefix, const char *name,
                                            tensor *t, pn_error *error);
