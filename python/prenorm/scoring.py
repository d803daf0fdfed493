"""Log-probabilities of given tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from prenorm.library import Handle, call_function, create_token_array, ffi, lib
from prenorm.tokenizer import Prompt, Tokenizer

TOKEN_LOGPROB = np.dtype([("token", np.int32), ("logprob", np.float32)])


@dataclass(frozen=True, eq=False)
class Score:
    tokens: list[int]  # those that were scored
    logprobs: NDArray[np.float32]  # one for each, given the tokens before it
    top: NDArray[np.void] | None = None  # [len(tokens), top_k], with the fields "token" and "logprob"
    is_greedy: bool | None = None  # whether each token is the most probable one

    @property
    def logprob(self) -> float:
        return float(np.nansum(self.logprobs, dtype=np.float64))

    @property
    def perplexity(self) -> float:
        return float(np.exp(-np.nanmean(self.logprobs, dtype=np.float64)))


def encode_pair(tokenizer: Tokenizer, context: Prompt, continuation: Prompt) -> tuple[list[int], int]:
    """Returns the tokens of both, and how many of them are the context's."""
    if isinstance(context, str) and isinstance(continuation, str):
        tokens, data, count = (
            tokenizer.encode_prompt(context + continuation),
            context.encode(),
            ffi.new("size_t *"),
        )
        arguments = (tokenizer.handle.pointer, data, len(data), tokens, len(tokens), count)
        call_function(lib.pn_py_count_context_tokens, *arguments)
        return tokens, count[0]
    prefix = tokenizer.encode_prompt(context)
    suffix = tokenizer.encode(continuation, False) if isinstance(continuation, str) else continuation
    return [*prefix, *create_token_array(suffix)], len(prefix)


def score_continuations(context: Handle, inputs: Sequence[tuple[list[int], int]], top_k: int) -> list[Score]:
    """Each input is as encode_pair returns it."""
    logprobs = [np.empty(len(tokens) - length, np.float32) for tokens, length in inputs]
    tops = [np.empty((len(row), max(top_k, 0)), TOKEN_LOGPROB) for row in logprobs]
    fields = [
        (
            create_token_array(tokens),
            len(tokens),
            length,
            ffi.from_buffer("float[]", row),
            ffi.from_buffer("pn_token_logprob[]", top),
        )
        for (tokens, length), row, top in zip(inputs, logprobs, tops, strict=True)
    ]
    items = ffi.new("pn_continuation[]", fields)
    call_function(lib.pn_score_continuations, context.pointer, top_k, items, len(items))
    return [
        Score(tokens[length:], row, top, item.is_greedy)
        for (tokens, length), row, top, item in zip(inputs, logprobs, tops, items, strict=True)
    ]


def score_windows(
    context: Handle, tokenizer: Tokenizer, tokens: list[int], window: int, stride: int
) -> Score:
    ids, logprobs = create_token_array(tokens), np.empty(len(tokens[1:]), np.float32)
    text = ffi.new("pn_scoring *", (ids, len(ids), ffi.from_buffer("float[]", logprobs)))
    options = ffi.new("pn_score_options *", (window, stride, tokenizer.handle.pointer))
    call_function(lib.pn_score, context.pointer, options, text, 1)
    return Score(tokens[1:], logprobs)
