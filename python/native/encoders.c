// The preprocessing and postprocessing of `prenorm embed` and `prenorm classify`.
#include <stdlib.h>

#include "bindings.h"
#include "classifier_input.h"
#include "classifier_output.h"
#include "embedding_prompt.h"
#include "image/processor.h"

pn_status pn_py_count_prompt_tokens(const pn_model *model, const pn_tokenizer *tokenizer, size_t *token_count,
                                    pn_error *error) {
    return count_prompt_tokens(pn_model_describe(model), tokenizer, token_count, error);
}

struct pn_py_classifier {
    const pn_model_info *info;
    classifier_encoder encoder; // of a text model
    image_processor processor;  // of an image model
    bool is_regression;
};

static pn_status load_classifier(const named_model *model, pn_py_classifier *classifier, pn_error *error) {
    TRY(classifier_check_head(model, error));
    TRY(classifier_read_problem_type(model, &classifier->is_regression, error));
    return model->info->image_size ? image_processor_load(model->location.path, &classifier->processor, error)
                                   : classifier_encoder_load(model, false, &classifier->encoder, error);
}

pn_status pn_py_classifier_open(const pn_model *model, const char *model_path, const pn_tokenizer *tokenizer,
                                const char *tokenizer_directory, pn_py_classifier **classifier,
                                pn_error *error) {
    named_model named = {.name = model_path,
                         .info = pn_model_describe(model),
                         .tokenizer = (pn_tokenizer *)tokenizer,
                         .location.is_preset = !is_directory(model_path)};
    snprintf(named.location.path, PATH_SIZE, "%s", model_path);
    snprintf(named.tokenizer_location.path, PATH_SIZE, "%s", tokenizer_directory);
    pn_py_classifier loaded = {.info = named.info};
    TRY(load_classifier(&named, &loaded, error));
    *classifier = malloc(sizeof loaded);
    if (!*classifier)
        return OUT_OF_MEMORY(error);
    **classifier = loaded;
    return PN_OK;
}

void pn_py_classifier_close(pn_py_classifier *classifier) { free(classifier); }

// The caller frees `input->tokens`, even after a failure.
static pn_status prepare_input(const pn_py_classifier *classifier, const pn_py_classifier_input *source,
                               bool is_truncation_allowed, arena *memory, pn_classification *input,
                               pn_error *error) {
    const size_t size = (size_t)classifier->info->image_size;
    if (size && source->pair_length)
        return FAIL(error, PN_INVALID, "this model classifies images, so it takes no text_pair");
    if (size) {
        float *pixels = arena_alloc(memory, IMAGE_CHANNEL_COUNT * size * size, sizeof *pixels);
        input->pixels = pixels;
        return pixels ? image_processor_run(&classifier->processor, source->text, size, pixels, error)
                      : OUT_OF_MEMORY(error);
    }
    classifier_encoder encoder = classifier->encoder;
    encoder.is_truncation_allowed = is_truncation_allowed;
    job text = {.text = source->text, .length = source->length};
    const pn_status status = classifier_encode_job(
        &encoder, &text, (json_span){source->pair, source->pair_length}, &input->second_type_start);
    input->tokens = text.tokens;
    input->count = text.token_count;
    return status == PN_OK ? PN_OK : FAIL(error, status, "%s", text.error.message);
}

pn_status pn_py_classify(const pn_py_classifier *classifier, pn_context *context,
                         const pn_py_classifier_input *inputs, size_t input_count, bool is_truncation_allowed,
                         pn_py_label *labels, pn_error *error) {
    const size_t label_count = (size_t)classifier->info->label_count;
    arena memory = {};
    pn_classification *batch = arena_alloc(&memory, input_count, sizeof *batch);
    float *logits = arena_alloc(&memory, input_count, label_count * sizeof *logits);
    label_score *scores = arena_alloc(&memory, label_count, sizeof *scores);
    pn_status status = memory.has_failed ? OUT_OF_MEMORY(error) : PN_OK;
    size_t prepared_count = 0;
    for (; status == PN_OK && prepared_count < input_count; prepared_count++) {
        pn_classification *input = &batch[prepared_count];
        *input = (pn_classification){.logits = logits + prepared_count * label_count};
        status =
            prepare_input(classifier, &inputs[prepared_count], is_truncation_allowed, &memory, input, error);
    }
    if (status == PN_OK)
        status = pn_classify(context, batch, input_count, error);
    for (size_t i = 0; status == PN_OK && i < input_count; i++) {
        classifier_rank_labels(classifier->info, classifier->is_regression, batch[i].logits, scores);
        for (const label_score *score = scores; score < scores + label_count; score++)
            *labels++ = (pn_py_label){score->index, score->logit, score->probability};
    }
    for (size_t i = 0; i < prepared_count; i++)
        pn_free((void *)batch[i].tokens);
    arena_free(&memory);
    return status;
}
