// The draft model: the model's own network, with each matrix replaced by a quantized copy.
#pragma once

#include <pthread.h>

#include "generation/head_screening.h"

typedef struct {
    network network;
    head_screen screen; // has no bounds if screening would not save time
} draft_model;

// A model's draft model, which the first context that needs it builds.
typedef struct {
    pthread_mutex_t lock;
    draft_model *_Atomic built;
    atomic_size_t step_count; // decoding steps that have run without it, and that it would have shortened
    arena memory;
} draft_slot;

// A draft model of about a quarter of the bytes balances its cost against its acceptance rate.
static inline pn_type get_draft_type(const loaded_model *model) {
    return model->spec.weights == PN_F32 ? PN_Q8 : PN_Q4;
}

// Returns the slot's draft model, and builds it if necessary. nullptr if there is too little memory.
const draft_model *draft_slot_get_model(draft_slot *slot, const loaded_model *model, thread_pool *pool);
