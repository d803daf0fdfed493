// --dump: activation caches as one safetensors file.
#pragma once

#include "compare/activations.h"

// The first model's tensors have no prefix, and those of model N have "models.N.". Fails if a filter matched
// no tensor.
[[nodiscard]] pn_status write_dump(const activation_cache *const *caches, size_t cache_count,
                                   const char *path, pn_error *error);
