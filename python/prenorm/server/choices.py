"""Formats generated pieces as the `choices` of OpenAI's responses."""

from collections.abc import Callable
from functools import cache
from typing import Any

from prenorm.scheduler import Piece
from prenorm.tokenizer import Tokenizer

Json = dict[str, Any]
TokenDecoder = Callable[[int], str]


def create_token_decoder(tokenizer: Tokenizer) -> TokenDecoder:
    """Decodes a token as it reads within a text, since some decoders strip the first token's space."""
    prefix = tokenizer.encode("a", add_special=False)
    prefix_length = len(tokenizer.decode(prefix))
    return cache(lambda token: tokenizer.decode([*prefix, token])[prefix_length:])


def format_chat_logprobs(pieces: list[Piece], decode_token: TokenDecoder) -> Json:
    def format_token(token: int, logprob: float | None) -> Json:
        text = decode_token(token)  # part of a character decodes to U+FFFD, which hides its bytes
        return {"token": text, "logprob": logprob, "bytes": None if "\ufffd" in text else list(text.encode())}

    return {
        "content": [
            format_token(piece.token, piece.logprob)
            | {"top_logprobs": [format_token(*top) for top in piece.top]}
            for piece in pieces
            if piece.token >= 0
        ]
    }


def format_completion_logprobs(pieces: list[Piece], decode_token: TokenDecoder, text_offset: int) -> Json:
    columns: Json = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
    for piece in pieces:
        if piece.token >= 0:
            top: dict[str, float | None] = {}
            for token, logprob in (*piece.top, (piece.token, piece.logprob)):
                top.setdefault(decode_token(token), logprob)  # of equal texts, the most probable
            row = (
                decode_token(piece.token),
                piece.logprob,
                None if piece.logprob is None else top,
                text_offset,
            )
            for column, value in zip(columns.values(), row, strict=True):
                column.append(value)
        text_offset += len(piece.text)
    return columns
