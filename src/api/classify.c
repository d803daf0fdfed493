// The public call that runs a classification head.
#include "api/handles.h"
#include "generation/classification.h"

pn_status pn_classify(pn_context *context, pn_classification *inputs, size_t count, pn_error *error) {
    const pn_model_info *info = &context->model->model.info;
    TRY(check_context(context, "pn_classify", 1U << PN_ENCODER, error));
    // No other call runs an image model, so one without a head runs too, for a probe.
    if (info->label_count == 0 && info->image_size == 0)
        return FAIL(error, PN_UNSUPPORTED, "pn_classify: this %s model has no classification head",
                    info->family);
    TRY(classify_inputs(&context->executor, inputs, count, error));
    TRY_EACH(inputs, count, error);
    return PN_OK;
}
