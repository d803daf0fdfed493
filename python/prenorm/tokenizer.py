"""Text to token ids and back."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from prenorm.library import Handle, call_function, create_token_array, encode_string, ffi, lib

Prompt = str | Iterable[int]


class Tokenizer:
    """The tokenizer files of `directory`. With None, the tokens are the 256 bytes."""

    def __init__(self, directory: Path | None) -> None:
        self.directory = directory
        self.handle = Handle("tokenizer", encode_string(os.fspath(directory)) if directory else ffi.NULL)

    def _encode_text(self, function: Any, text: str, *flags: bool) -> list[int]:
        data, tokens, count = text.encode(), ffi.new("int32_t **"), ffi.new("size_t *")
        call_function(function, self.handle.pointer, data, len(data), *flags, tokens, count)
        return list(ffi.unpack(ffi.gc(tokens[0], lib.pn_free), count[0])) if tokens[0] else []

    def encode(self, text: str, add_special: bool = True) -> list[int]:
        return self._encode_text(lib.pn_encode, text, add_special)

    def encode_prompt(self, prompt: Prompt) -> list[int]:
        """Encodes a text without repeating a leading BOS token. Token ids are returned unchanged."""
        if isinstance(prompt, str):
            return self._encode_text(lib.pn_encode_prompt, prompt)
        return list(create_token_array(prompt))

    def decode(self, tokens: Iterable[int], skip_special: bool = False) -> str:
        ids, text, length = create_token_array(tokens), ffi.new("char **"), ffi.new("size_t *")
        call_function(lib.pn_decode, self.handle.pointer, ids, len(ids), skip_special, text, length)
        return str(ffi.unpack(ffi.gc(text[0], lib.pn_free), length[0]), errors="replace")

    def decode_pieces(self, tokens: Iterable[int]) -> list[str]:
        """Returns the text that each token completes."""
        decoder = Handle("decoder", self.handle.pointer, False, dependencies=self.handle)
        text, length, pieces = ffi.new("char **"), ffi.new("size_t *"), []
        for token in (*tokens, -1):
            call_function(lib.pn_decoder_push, decoder.pointer, token, text, length)
            pieces.append(str(ffi.unpack(text[0], length[0]), errors="replace"))
        return [*pieces[:-2], pieces[-2] + pieces[-1]] if len(pieces) > 1 else []

    def get_special_token(self, role: str) -> int | None:
        """The id of the role "bos", "eos", "unk", "mask" or "pad"."""
        token: int = lib.pn_tokenizer_special(self.handle.pointer, encode_string(role))
        return token if token >= 0 else None
