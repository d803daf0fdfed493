// The gradient of the loss with respect to each layer's parameters, by a backward pass on the CPU.
#pragma once

#include "runtime/executor.h"

// As pn_measure_gradients, for a model with a head and without an encoder.
pn_status measure_gradients(executor *e, const int32_t *tokens, const int32_t *targets, size_t count,
                            pn_layer_gradient *layers, pn_error *error);
