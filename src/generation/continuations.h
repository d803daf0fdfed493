// Scoring continuations of contexts, as evaluations do. Items that share a context reuse its keys and values.
#pragma once

#include "generation/kv_cache_manager.h"

// Each item's failure is in the item. `caches` is empty afterwards.
pn_status score_continuations(executor *e, kv_cache_manager *caches, size_t top_k, pn_continuation *items,
                              size_t item_count, pn_error *error);
