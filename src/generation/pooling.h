// Texts to embedding vectors. Texts of any lengths are concatenated in a batch, without padding.
#pragma once

#include "runtime/executor.h"

// As pn_embed, but the failure of a text is only in its `error`.
pn_status embed_texts(executor *e, const pn_embed_options *options, pn_embedding *texts, size_t text_count,
                      pn_error *error);
