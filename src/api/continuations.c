#include "generation/continuations.h"

#include "api/handles.h"

pn_status pn_score_continuations(pn_context *context, int top_k, pn_continuation *items, size_t count,
                                 pn_error *error) {
    TRY(check_context(context, "score", 1U << PN_DECODER, error));
    const int vocab_size = context->model->model.spec.vocab;
    if (top_k < 0 || top_k > vocab_size)
        return FAIL(error, PN_INVALID, "top_k is %d, but must be 0 to the vocabulary size, %d", top_k,
                    vocab_size);
    TRY(score_continuations(&context->executor, &context->caches, (size_t)top_k, items, count, error));
    TRY_EACH(items, count, error);
    return PN_OK;
}
