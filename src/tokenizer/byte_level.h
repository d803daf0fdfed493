// GPT-2's pre-tokenization: word splitting, and the mapping of bytes to printable characters.
#pragma once

#include "tokenizer/buffer.h"

// The end of the word at `start`, as this regular expression finds it:
//     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
size_t byte_level_find_word_end(span text, size_t start);

// Appends the printable character of each byte.
void byte_level_encode(span bytes, buffer *out);

// Appends the byte of each character, or `token` unchanged if a character maps to no byte.
void byte_level_decode(span token, buffer *out);
