#include "generation/ngram_lookup.h"

// This limit keeps the search far cheaper than a forward pass.
enum { MAX_SEARCH_TOKENS = 8192 };

ngram_match find_ngram_match(token_history history) {
    const size_t count = min_size(history.count, MAX_SEARCH_TOKENS);
    const int32_t *tokens = history.tokens + history.count - count;
    ngram_match best = {};
    for (size_t end = count; end-- > 1 && best.length < MAX_NGRAM_LENGTH;) {
        size_t length = 0;
        while (length < min_size(end, MAX_NGRAM_LENGTH) &&
               tokens[end - 1 - length] == tokens[count - 1 - length])
            length++;
        if (length > best.length)
            best = (ngram_match){length, tokens[end]};
    }
    return best;
}
