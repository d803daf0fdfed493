// tokenizer.json and the legacy tokenizer files. A tokenizer that opens must also encode and decode.
#include "fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"tokenizer.json",
                                        "tokenizer_config.json",
                                        "special_tokens_map.json",
                                        "added_tokens.json",
                                        "config.json",
                                        "vocab.json",
                                        "merges.txt",
                                        "vocab.txt",
                                        nullptr};
    static const char text[] =
        " Hello, it's 2024!\r\n\tÉé\xcc\x81 ﬁ İ 日本語 🙂\0<s> <mask>[MASK]<|endoftext|>▁  ";
    fuzz_unpack_files(data, size, names);
    pn_error error = {};
    pn_tokenizer *tokenizer = nullptr;
    if (!check_status(pn_tokenizer_open(fuzz_get_directory(), &tokenizer, &error), &error))
        return 0;
    int32_t *tokens = nullptr;
    size_t count = 0;
    if (check_status(pn_encode(tokenizer, text, sizeof text - 1, true, &tokens, &count, &error), &error))
        check_decoding(tokenizer, tokens, count, false);
    pn_free(tokens);
    int32_t token_ids[50];
    for (size_t i = 0; i < COUNT(token_ids); i++)
        token_ids[i] = (int32_t)((size + 7 * i) % ((size_t)pn_tokenizer_size(tokenizer) + 1));
    check_decoding(tokenizer, token_ids, COUNT(token_ids), false);
    pn_tokenizer_close(tokenizer);
    return 0;
}
