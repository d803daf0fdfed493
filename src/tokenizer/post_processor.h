// The post-processor: templates that surround one text, or a pair of texts, with special tokens.
#pragma once

#include "tokenizer/stage.h"

// A template is an array of token ids and these placeholders. An id of -1 is skipped.
enum { TEMPLATE_TEXT = -2, TEMPLATE_PAIR_TEXT = -3, TEMPLATE_SECOND_TYPE = -4 };

typedef struct {
    buffer single, pair; // of int32_t
} post_processor;

// The predefined pair templates; token type 1 starts at the bar. The single template is `start A end`.
typedef enum {
    TEMPLATE_BOS_EOS, // start A end | start B end
    TEMPLATE_BERT,    // start A end | B end
    TEMPLATE_ROBERTA, // start A end end B end
    TEMPLATE_T5,      // start A end B end
} template_kind;

void post_processor_set_template(post_processor *templates, template_kind kind, int32_t start_id,
                                 int32_t end_id);

// Reads "post_processor". It replaces the current templates only if it defines some.
void post_processor_read(post_processor *templates, json_reader *reader);
