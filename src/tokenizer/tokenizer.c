// Opens a tokenizer: selects its class, and reads each stage of its pipeline.
#include "tokenizer/tokenizer.h"

static void read_templates(pn_tokenizer *tokenizer, tokenizer_files *files, const tokenizer_class *class) {
    const int32_t *ids = tokenizer->role_ids;
    json_reader *config = &files->config;
    // transformers ignores add_bos_token and add_eos_token where tokenizer.json exists.
    int32_t start_id =
        files->is_legacy && json_read_bool(config, "add_bos_token", false) ? ids[ROLE_BOS] : -1;
    int32_t end_id = files->is_legacy && json_read_bool(config, "add_eos_token", false) ? ids[ROLE_EOS] : -1;
    if (class->template != TEMPLATE_BOS_EOS) {
        start_id = class->template == TEMPLATE_T5 ? -1 : ids[class->start_role];
        end_id = ids[class->end_role];
        if (ids[class->start_role] < 0 || end_id < 0)
            json_fail(config, PN_UNSUPPORTED, "%s_token is null, but the tokenizer class's template needs it",
                      ROLE_NAMES[end_id < 0 ? class->end_role : class->start_role]);
    }
    post_processor_set_template(&tokenizer->templates, class->template, start_id, end_id);
    if (!class->replaces_template)
        post_processor_read(&tokenizer->templates, &files->document);
    if (tokenizer->templates.single.has_failed || tokenizer->templates.pair.has_failed)
        json_fail(&files->document, PN_NO_MEMORY, "out of memory");
}

static pn_status read_tokenizer(pn_tokenizer *tokenizer, tokenizer_files *files) {
    const tokenizer_class *class;
    json_reader pipeline, *config = &files->config;
    TRY(tokenizer_class_select(files, &class));
    TRY(tokenizer_class_build_pipeline(class, files, &pipeline));
    normalizer_read(&tokenizer->normalizers, &pipeline);
    pre_tokenizer_read(&tokenizer->pre_tokenizers, &pipeline);
    decoder_chain_read(&tokenizer->decoders, &pipeline);
    TRY(pipeline.status);
    subword_model_read(&tokenizer->model, &pipeline, json_get(files->document.object, "model"));
    TRY(pipeline.status);
    TRY(special_tokens_read(tokenizer, files, class));
    vocabulary *tokens = &tokenizer->model.tokens;
    if (class->pipeline && json_get(json_get(pipeline.object, "model"), "unk_token"))
        tokens->unknown_id = tokenizer->role_ids[ROLE_UNK];
    added_tokens_build_index(&tokenizer->added, &pipeline, &tokenizer->normalizers, tokens);
    TRY(pipeline.status);
    read_templates(tokenizer, files, class);
    if (config->status || files->document.status)
        return files->error->status;
    tokenizer->added.splits_special_tokens = json_read_bool(config, "split_special_tokens", false);
    tokenizer->decoders.cleans_up_spaces =
        json_read_bool(config, "clean_up_tokenization_spaces", false) &&
        (!tokenizer->model.is_bpe ||
         json_read_bool(config, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
                        false));
    return config->status;
}

pn_status pn_tokenizer_open(const char *directory, pn_tokenizer **tokenizer, pn_error *error) {
    *tokenizer = calloc(1, sizeof **tokenizer);
    if (!*tokenizer)
        return OUT_OF_MEMORY(error);
    tokenizer_files files;
    pn_error unreported_error;
    pn_status status = tokenizer_files_load(&files, directory, error ? error : &unreported_error);
    if (status == PN_OK)
        status = read_tokenizer(*tokenizer, &files);
    tokenizer_files_free(&files);
    if (status != PN_OK) {
        pn_tokenizer_close(*tokenizer);
        *tokenizer = nullptr;
    }
    return status;
}

void pn_tokenizer_close(pn_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    added_tokens_free(&tokenizer->added);
    stage_memory_free(&tokenizer->normalizers.memory);
    stage_memory_free(&tokenizer->pre_tokenizers.memory);
    subword_model_free(&tokenizer->model);
    stage_memory_free(&tokenizer->decoders.memory);
    free(tokenizer->templates.single.data);
    free(tokenizer->templates.pair.data);
    free(tokenizer);
}

int32_t pn_tokenizer_size(const pn_tokenizer *tokenizer) { return tokenizer->model.tokens.size; }

int32_t pn_tokenizer_special(const pn_tokenizer *tokenizer, const char *role) {
    for (size_t i = 0; i < ROLE_COUNT; i++)
        if (strcmp(role, ROLE_NAMES[i]) == 0)
            return tokenizer->role_ids[i];
    return -1;
}
