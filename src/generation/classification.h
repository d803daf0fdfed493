// Texts and images to a classifier's logits. Inputs are concatenated in a batch, without padding.
#pragma once

#include "runtime/executor.h"

// As pn_classify, but the failure of an input is only in its `error`.
pn_status classify_inputs(executor *e, pn_classification *inputs, size_t input_count, pn_error *error);
