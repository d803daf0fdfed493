"""Continuous batching: pn_scheduler and its requests."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

from prenorm.library import (
    Error,
    Handle,
    call_function,
    check_error,
    create_callback,
    create_string_array,
    create_token_array,
    ffi,
    lib,
)
from prenorm.tokenizer import Tokenizer

STOP_REASONS = ("length", "eos", "stop", "context", "interrupted")  # by pn_stop_reason


class GenerationOptions(TypedDict, total=False):
    """A sampling setting that is omitted or None has the checkpoint's value."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    seed: int | None
    stop: str | Iterable[str] | None
    ignore_eos: bool
    draft: bool
    top_logprobs: int | None  # with 0 or more, each Piece has its log-probability and this many alternatives


class Piece(NamedTuple):
    token: int  # -1 for text that was pending at the end
    text: str
    logprob: float | None = None
    top: Sequence[tuple[int, float]] = ()  # (token, logprob), the most probable first


class Completion(NamedTuple):
    text: str
    tokens: list[int]
    prompt_tokens: list[int]
    seed: int
    stop_reason: str
    pieces: list[Piece]


class Request:
    """A submitted prompt. Each step of the scheduler appends to `pieces`."""

    def __init__(self, prompt_tokens: Iterable[int], seed: int, top_count: int | None) -> None:
        self.top_count = top_count
        self.pieces: list[Piece] = []
        self.is_finished = False
        self.prompt = create_token_array(prompt_tokens)
        self.generation = ffi.new("pn_generation *", [self.prompt, len(self.prompt), seed])
        self.id = ffi.new("uint64_t *")

    def get_completion(self) -> Completion:
        """The result of a finished request. Raises if the request failed."""
        check_error(self.generation.error)
        text = "".join(piece.text for piece in self.pieces)
        tokens = [piece.token for piece in self.pieces if piece.token >= 0]
        stop_reason = STOP_REASONS[self.generation.stop_reason]
        return Completion(text, tokens, list(self.prompt), self.generation.seed, stop_reason, self.pieces)


def _append_piece(user: Any, piece: Any) -> bool:
    text = str(ffi.unpack(piece.text, piece.length), errors="replace")
    request = ffi.from_handle(user)
    if request.top_count is None or piece.token < 0:
        request.pieces.append(Piece(piece.token, text))
    else:
        top = [(piece.top[i].token, piece.top[i].logprob) for i in range(request.top_count)]
        request.pieces.append(Piece(piece.token, text, piece.logprob, top))
    return True


_PIECE_CALLBACK = create_callback("pn_on_piece", _append_piece, failure_result=False)


def _create_sampling(defaults: dict[str, float], options: GenerationOptions) -> Any:
    given = {key: value for key, value in options.items() if key in defaults and value is not None}
    # As on the command line, a filter turns sampling on for a checkpoint whose default is greedy.
    if defaults["temperature"] == 0 and given.keys() & {"top_k", "top_p", "min_p"}:
        defaults = {**defaults, "temperature": 0.8}
    if given.get("top_p") == 0:  # keeps one token, as in transformers. In C, 0 turns the filter off
        given["top_k"] = 1
    return ffi.new("pn_sampling *", defaults | given)


class Scheduler:
    """Runs requests on `context`, which serves nothing else until `close`. One thread at a time may use it.

    `options` are the fields of pn_scheduler_options.
    """

    def __init__(
        self, context: Handle, tokenizer: Tokenizer, sampling: dict[str, float], **options: int
    ) -> None:
        self._tokenizer, self._sampling = tokenizer, sampling
        self._requests: dict[Request, object] = {}  # the active ones, each with its callback's `user`
        self._handle = Handle(
            "scheduler",
            context.pointer,
            ffi.new("pn_scheduler_options *", options),
            dependencies=(context, tokenizer, self._requests),
        )

    @property
    def active_count(self) -> int:
        return len(self._requests)

    def submit(self, prompt_tokens: Iterable[int], **options: Unpack[GenerationOptions]) -> Request:
        if unknown_keys := options.keys() - GenerationOptions.__optional_keys__:
            raise TypeError(f"unknown generation options: {', '.join(sorted(unknown_keys))}")
        max_tokens, seed, stop = options.get("max_tokens"), options.get("seed"), options.get("stop")
        if max_tokens == 0:  # which means the default in C
            raise Error("max_tokens is 0, but must be positive", "PN_INVALID")
        request = Request(
            prompt_tokens, secrets.randbits(32) if seed is None else seed, options.get("top_logprobs")
        )
        stops, _strings = create_string_array([stop] if isinstance(stop, str) else stop or [])
        fields = {
            "max_tokens": max_tokens or 0,
            "sampling": _create_sampling(self._sampling, options),
            "tokenizer": self._tokenizer.handle.pointer,
            "stops": stops,
            "ignore_eos": options.get("ignore_eos", False),
            "drafting": lib.PN_DRAFT_AUTO if options.get("draft", True) else lib.PN_DRAFT_NEVER,
            "on_piece": _PIECE_CALLBACK,
            "user": ffi.new_handle(request),
            "logprobs": request.top_count is not None,
            "top_logprobs": request.top_count or 0,
        }
        c_options = ffi.new("pn_generate_options *", fields)
        self._requests[request] = fields["user"]
        try:
            call_function(
                lib.pn_scheduler_submit, self._handle.pointer, c_options, request.generation, request.id
            )
        except Error:
            del self._requests[request]
            raise
        return request

    def run_step(self) -> list[Request]:
        """Runs one batch, and returns the requests that ended."""
        result = ffi.new("pn_scheduler_result *")
        call_function(lib.pn_scheduler_step, self._handle.pointer, result)
        if not result.finished_count:
            return []
        finished_ids = ffi.unpack(result.finished_ids, result.finished_count)
        finished = [request for request in self._requests if request.id[0] in finished_ids]
        for request in finished:
            request.is_finished = True
            del self._requests[request]
        return finished

    def cancel(self, request: Request) -> None:
        """The next step reports the request as ended."""
        lib.pn_scheduler_cancel(self._handle.pointer, request.id[0])

    def close(self) -> None:
        self._handle.close()
