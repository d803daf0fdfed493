// The opaque handles of prenorm.h, and the checks that several public calls share.
#pragma once

#include "generation/kv_cache_manager.h"
#include "generation/speculative.h"

struct pn_model {
    loaded_model model;
    draft_slot *draft;
};

struct pn_context {
    const pn_model *model;
    thread_pool *pool;
    executor executor;
    kv_cache_manager caches; // pn_forward's sequence is in the first slot
    bool has_scheduler;
};

// Fails if a scheduler owns the context, or if the bit of the model's kind is not in `kind_mask`. `call`
// names the caller in the message.
pn_status check_context(const pn_context *context, const char *call, unsigned kind_mask, pn_error *error);

// "cpu" or nullptr gives the CPU backend, and "cuda" loads libprenorm-cuda.so.
pn_status select_backend(const char *device_name, const backend **selected, pn_error *error);

// Returns from the calling function with the first failure among `items[i].error`, if there is one.
#define TRY_EACH(items, count, error)                                                                        \
    for (size_t i = 0; i < (count); i++)                                                                     \
        if ((items)[i].error.status != PN_OK)                                                                \
    return FAIL(error, (items)[i].error.status, "%s", (items)[i].error.message)
