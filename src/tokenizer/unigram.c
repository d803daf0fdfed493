// Unigram: the Viterbi algorithm finds the segmentation with the highest sum of token scores.
#include <math.h>

#include "tokenizer/subword_model.h"
#include "tokenizer/unicode.h"

static const double UNKNOWN_PENALTY = 10;

// The best segmentation of a prefix of the word, and its last token.
typedef struct {
    double score;
    uint32_t length; // 0 until one is found
    int32_t id;
} viterbi_node;

static void update_best_path(viterbi_node *best, viterbi_node candidate) {
    if (!best->length || candidate.score > best->score)
        *best = candidate;
}

static void run_viterbi(const subword_model *model, span word, viterbi_node *nodes) {
    for (size_t start = 0, next = 0; start < word.length; start = next) {
        next = utf8_find_character_end(word, start);
        const double score = nodes[start].score;
        bool is_known = false;
        uint32_t node = TRIE_ROOT;
        for (size_t end = start + 1; end <= word.length; end++) {
            const hash_table_entry *edge = trie_find_edge(&model->index, node, word.data[end - 1]);
            if (!edge)
                break;
            node = edge->value;
            if (edge->id < 0)
                continue;
            update_best_path(&nodes[end], (viterbi_node){score + model->unigram.scores[edge->id],
                                                         (uint32_t)(end - start), edge->id});
            is_known |= end == next;
        }
        if (!is_known)
            update_best_path(&nodes[next],
                             (viterbi_node){score + model->unigram.unknown_score, (uint32_t)(next - start),
                                            model->tokens.unknown_id});
    }
}

static void unigram_encode(const subword_model *model, span word, workspace *work) {
    const size_t size = (word.length + 1) * sizeof(viterbi_node);
    viterbi_node *nodes = buffer_extend(buffer_clear(&work->scratch[0]), size);
    if (!nodes)
        return;
    memset(nodes, 0, size);
    run_viterbi(model, word, nodes);

    // Backtrack, moving each token of the best path to the node of its start offset.
    viterbi_node token = nodes[word.length];
    for (size_t offset = word.length; offset > 0;) {
        offset -= token.length;
        const viterbi_node previous = nodes[offset];
        nodes[offset] = token;
        token = previous;
    }
    for (size_t start = 0, end = 0; start < word.length; start = end) {
        end = start + nodes[start].length;
        int32_t id = nodes[start].id;
        if (id == model->tokens.unknown_id) { // consecutive unknown tokens are fused
            while (end < word.length && nodes[end].id == model->tokens.unknown_id)
                end += nodes[end].length;
            id = vocabulary_find(&model->tokens, span_slice(word, start, end));
        }
        if (id >= 0)
            buffer_append_id(&work->output, id);
        else if (!vocabulary_append_byte_ids(&model->tokens, span_slice(word, start, end), &work->output))
            vocabulary_append_unknown_id(&model->tokens, span_slice(word, start, end), work);
    }
}

// `tokenizers` parses a score as its decimal significand, rounded to a double, divided by a power of ten,
// which can be 1 ulp off. That error breaks ties such as g+gg against gg+g. Files store the shortest decimal.
static double round_like_serde_json(double score) {
    long double scale = 1;
    while (fabsl(score * scale) < 1e14L && scale < 1e20L)
        scale *= 10;
    for (int digits = 15; digits <= 17; digits++) {
        const long double significand = rintl(score * scale);
        if ((double)(significand / scale) == score)
            return (double)significand / (double)scale;
        scale *= 10;
    }
    return score;
}

void unigram_read(subword_model *model, json_reader *reader, const cJSON *data) {
    model->encode = unigram_encode;
    model->tokens.unknown_id = json_read_count(reader, "unk_id", -1);
    model->unigram.scores = arena_alloc(&model->memory, (size_t)model->tokens.size, sizeof(double));
    const cJSON *list = json_get(data, "vocab"), *item;
    if (!model->unigram.scores)
        json_fail(reader, PN_NO_MEMORY, "out of memory");
    if (!cJSON_IsArray(list) || model->tokens.unknown_id >= model->tokens.size)
        json_fail(reader, PN_BAD_FILE,
                  "Unigram's vocab must be a list of tokens and scores that contains unk_id");
    if (reader->status != PN_OK || !model->unigram.scores)
        return;
    double min_score = INFINITY;
    int32_t id = 0;
    cJSON_ArrayForEach (item, list) {
        const double score = item->child->next->valuedouble;
        // A tokenizer class, whose options are not in `data`, parses the scores exactly in Python.
        model->unigram.scores[id] = data == reader->object ? round_like_serde_json(score) : score;
        min_score = fmin(min_score, model->unigram.scores[id]);
        trie_insert(&model->index, TRIE_ROOT,
                    vocabulary_get_text(&model->tokens, vocabulary_get_entry(&model->tokens, id)), id);
        id++;
    }
    model->unigram.unknown_score = min_score - UNKNOWN_PENALTY;
}
