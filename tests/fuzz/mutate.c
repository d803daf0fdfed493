// Random bytes rarely leave JSON valid, so half of the mutations swap one string or number for another.
#include "base/numbers.h"
#include "fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

typedef struct {
    size_t start, length;
} text_range;

// A string, number or literal at or after `offset`, or an empty range.
static text_range find_next_scalar(const char *text, size_t size, size_t offset) {
    while (offset < size && !strchr(":,[{", text[offset]))
        offset++;
    while (offset < size && strchr(":,[{ \n", text[offset]))
        offset++;
    const bool is_quoted = offset < size && text[offset] == '"';
    size_t end = offset + is_quoted;
    while (end < size && !strchr(is_quoted ? "\"" : ",]} \n", text[end]))
        end += text[end] == '\\' ? 2 : 1;
    return (text_range){offset, min_size(end + is_quoted, size) - offset};
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const char *const edge_values[] = {"0",
                                              "1",
                                              "2",
                                              "3",
                                              "17",
                                              "-1",
                                              "0.5",
                                              "1e38",
                                              "1e-45",
                                              "1e999",
                                              "NaN",
                                              "65536",
                                              "2147483647",
                                              "4294967296",
                                              "null",
                                              "true",
                                              "false",
                                              "[]",
                                              "{}",
                                              "[[]]",
                                              "\"\"",
                                              "\" \"",
                                              "\"\\u0000\"",
                                              "\"\xff\"",
                                              "\"\xe2\x96\"",
                                              "\"é\"",
                                              "\"<0xE2>\"",
                                              "\".*\"",
                                              "\"(?=a)|\\\\b\"",
                                              "\"(?<=\\\\K.)\""};
    if (size == 0 || get_random_bits(seed, 0) % 2)
        return LLVMFuzzerMutate(data, size, capacity);
    char *text = (char *)data;
    const size_t search_length =
        get_random_bits(seed, 1) % 2 ? size : min_size(size, 1500); // settings precede vocabularies
    const text_range target = find_next_scalar(text, size, get_random_bits(seed, 2) % search_length);
    const text_range donor = find_next_scalar(text, size, get_random_bits(seed, 3) % size);
    char value[200];
    if (get_random_bits(seed, 4) % 2)
        snprintf(value, sizeof value, "%s", edge_values[get_random_bits(seed, 5) % COUNT(edge_values)]);
    else
        stpncpy(memset(value, 0, sizeof value), text + donor.start, min_size(donor.length, sizeof value - 1));
    const size_t length = strnlen(value, sizeof value);
    if (size - target.length + length > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    memmove(text + target.start + length, text + target.start + target.length,
            size - target.start - target.length);
    memcpy(data + target.start, value, length);
    return size - target.length + length;
}
