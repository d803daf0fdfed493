"""A model with its tokenizer."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from prenorm.activations import STORE_CALLBACKS, NamesFilter, TensorStore
from prenorm.chat_template import ChatTemplate, Messages
from prenorm.command import Report, create_report, run_command
from prenorm.library import (
    ABORT_CALLBACK,
    Error,
    Handle,
    call_function,
    check_error,
    create_token_array,
    encode_string,
    ffi,
    lib,
    read_string,
)
from prenorm.scheduler import Completion, GenerationOptions, Scheduler
from prenorm.scoring import Score, encode_pair, score_continuations, score_windows
from prenorm.tokenizer import Prompt, Tokenizer

ModelName = str | os.PathLike[str]
ClassifierInput = str | os.PathLike[str] | tuple[str, str]
Floats = NDArray[np.float32]
CLASSIFIER_BATCH_SIZE = 64  # bounds the memory of decoded images


class Label(NamedTuple):
    id: int
    label: str
    logit: float
    probability: float  # NaN for a regression model


def _read_info(model: Handle) -> SimpleNamespace:
    """Copies pn_model_info, since its memory belongs to the model."""
    source = lib.pn_model_describe(model.pointer)
    fields = {name: getattr(source, name) for name in dir(source)}
    fields["sampling"] = {name: getattr(source.sampling, name) for name in dir(source.sampling)}
    fields["labels"] = [read_string(source.labels[index]) for index in range(source.label_count)]
    strings = {name: read_string(value) for name, value in fields.items() if isinstance(value, ffi.CData)}
    return SimpleNamespace(**fields | strings)


def _get_absolute_name(name: ModelName, location: dict[str, Any]) -> str:
    """A name that resolves to the same model from any working directory."""
    is_local = os.fspath(name).startswith(location["path"]) and os.path.exists(location["path"])
    return os.path.join(os.getcwd() if is_local else "", name)


def _check_batch(items: object) -> None:
    if isinstance(items, str):
        raise TypeError("a batch must be a list, not one string")


class Model:
    """A model, named as on the command line: "gpt2", "./directory" or "gpt2:wiring=post,weights=q8".

    Threads may share it. A pickled model is loaded again by name.
    """

    def __init__(
        self,
        name: ModelName = "gpt2",
        device: str = "cpu",
        *,
        threads: int | None = None,
        tokenizer: ModelName | None = None,
        offline: bool = False,
    ) -> None:
        self._flags: dict[str, Any] = {"device": device, "threads": threads, "offline": offline}
        location = run_command(["pull", "--resolve"], {"model": name, "tokenizer": tokenizer, **self._flags})
        self.name = _get_absolute_name(name, location)
        self.path = Path(location["path"]).absolute()  # of no file for a built-in preset
        self._flags["tokenizer"] = tokenizer and _get_absolute_name(tokenizer, location["tokenizer"])
        changes, device_name = (
            ffi.new("char[]", encode_string(text)) for text in (location["changes"], device)
        )
        options = {"changes": changes, "device": device_name, "threads": threads or 0}
        self.handle = Handle("model", encode_string(location["path"]), ffi.new("pn_model_options *", options))
        self.info = _read_info(self.handle)
        self.spec: dict[str, Any] = json.loads(read_string(lib.pn_model_spec(self.handle.pointer)))
        if self.info.warning:
            warnings.warn(self.info.warning, stacklevel=2)
        location = location.get("tokenizer", location)
        self.tokenizer = Tokenizer(
            None if location["is_preset"] or self.info.image_size else Path(location["path"]).absolute()
        )
        self._idle_contexts: list[Handle] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._flags), (self.name,)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def open_context(self) -> Handle:
        """Opens a pn_context, which belongs to one thread at a time."""
        return Handle("context", self.handle.pointer, self._flags["threads"] or 0, dependencies=self.handle)

    def open_scheduler(self, **options: int) -> Scheduler:
        """Opens a scheduler on a context of its own. `options` are the fields of pn_scheduler_options."""
        return Scheduler(self.open_context(), self.tokenizer, self.info.sampling, **options)

    @contextmanager
    def _acquire_context(self) -> Iterator[Handle]:
        # list.pop is atomic, so a forked child inherits no lock. A failed call drops its context.
        try:
            context = self._idle_contexts.pop()
        except IndexError:
            context = self.open_context()
            lib.pn_context_set_abort_callback(context.pointer, ABORT_CALLBACK, ffi.NULL)
        yield context
        self._idle_contexts.append(context)

    @contextmanager
    def _acquire_scheduler(self) -> Iterator[Scheduler]:
        with (
            self._acquire_context() as context,
            closing(Scheduler(context, self.tokenizer, self.info.sampling)) as scheduler,
        ):
            yield scheduler

    def generate(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Completion:
        """Continues a text or a list of token ids."""
        return self.generate_batch([prompt], **options)[0]

    def generate_batch(
        self, prompts: Iterable[Prompt], **options: Unpack[GenerationOptions]
    ) -> list[Completion]:
        """Continues several prompts at once. Each result is the same as if it ran alone."""
        _check_batch(prompts)
        with self._acquire_scheduler() as scheduler:
            requests = [
                scheduler.submit(self.tokenizer.encode_prompt(prompt), **options) for prompt in prompts
            ]
            while scheduler.active_count:
                scheduler.run_step()
        return [request.get_completion() for request in requests]

    def stream(self, prompt: Prompt, **options: Unpack[GenerationOptions]) -> Iterator[str]:
        """Yields the text of `generate` as it is produced."""
        with self._acquire_scheduler() as scheduler:
            request = scheduler.submit(self.tokenizer.encode_prompt(prompt), **options)
            while not request.is_finished:
                scheduler.run_step()
                yield from (piece.text for piece in request.pieces if piece.text)
                request.pieces.clear()
        check_error(request.generation.error)

    @cached_property
    def chat_template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer)

    def encode_chat(self, messages: Messages, **variables: Any) -> list[int]:
        """The prompt for the assistant's next message. `variables` are passed to the chat template."""
        return self.tokenizer.encode(self.chat_template.render(messages, **variables), add_special=False)

    def chat(
        self,
        messages: Messages,
        template_variables: Mapping[str, Any] | None = None,
        **options: Unpack[GenerationOptions],
    ) -> Completion:
        """Generates the assistant's reply to `messages`, each a dict with "role" and "content"."""
        return self.generate(self.encode_chat(messages, **template_variables or {}), **options)

    def score(
        self,
        text: Prompt,
        continuation: Prompt | None = None,
        *,
        top_k: int = 0,
        window: int = 0,
        stride: int = 0,
    ) -> Score:
        """Scores `continuation` given `text`, or else all of `text` after its first token.

        Without `top_k`, a text alone may have any length: it is scored in windows, as by `prenorm score`.
        """
        if (window or stride) and (top_k or continuation is not None):
            raise Error(
                "window and stride apply only to a text without a continuation or top_k", "PN_INVALID"
            )
        if continuation is not None:
            return self.score_batch([(text, continuation)], top_k)[0]
        tokens = self.tokenizer.encode_prompt(text)
        if len(tokens) < 2:
            raise Error(f"scoring needs at least 2 tokens, and the text has {len(tokens)}", "PN_BAD_INPUT")
        if top_k:
            return self.score(tokens[:1], tokens[1:], top_k=top_k)
        with self._acquire_context() as context:
            return score_windows(context, self.tokenizer, tokens, window, stride)

    def score_batch(self, pairs: Iterable[tuple[Prompt, Prompt]], top_k: int = 0) -> list[Score]:
        """Scores (context, continuation) pairs. A shared context is computed once; an empty one is BOS."""
        inputs = [encode_pair(self.tokenizer, *pair) for pair in pairs]
        if self.info.bos_token >= 0:
            inputs = [
                (tokens, length) if length else ([self.info.bos_token, *tokens], 1)
                for tokens, length in inputs
            ]
        with self._acquire_context() as context:
            return score_continuations(context, inputs, top_k)

    def run_with_cache(
        self,
        prompt: Prompt,
        names_filter: NamesFilter = None,
        *,
        decoder_tokens: Iterable[int] | None = None,
        return_logits: bool = True,
    ) -> tuple[Floats | None, dict[str, Floats]]:
        """Returns the logits [1, token_count, vocab] and the activations, under TransformerLens's names.

        `decoder_tokens` is the input of an encoder-decoder's decoder, by default its start token.
        """
        tokens = source = create_token_array(self.tokenizer.encode_prompt(prompt))
        if not 0 < len(tokens) <= self.info.context:
            raise Error(
                f"the prompt has {len(tokens)} tokens, but must have 1 to {self.info.context}", "PN_BAD_INPUT"
            )
        if self.info.kind == lib.PN_ENCODER_DECODER:
            tokens = create_token_array([self.info.bos_token] if decoder_tokens is None else decoder_tokens)
        elif decoder_tokens is not None:
            raise Error("decoder_tokens needs an encoder-decoder", "PN_INVALID")
        has_logits = return_logits and self.info.has_head
        logits = np.empty((1, len(tokens), self.info.vocab), np.float32) if has_logits else None
        store = TensorStore(names_filter)
        fields = STORE_CALLBACKS | {
            "tokens": tokens,
            "token_count": len(tokens),
            "source_tokens": source,
            "source_token_count": len(source),
            "user": ffi.new_handle(store),
            "logits": ffi.from_buffer("float[]", logits) if has_logits else ffi.NULL,
        }
        options = ffi.new("pn_py_cache_options *", fields)
        with self._acquire_context() as context:
            call_function(lib.pn_py_run_with_cache, self.handle.pointer, context.pointer, options)
        store.check_patterns()
        return logits, store.tensors

    def encode_embedding_input(self, text: Prompt) -> list[int]:
        """A text follows the checkpoint's default prompt. Token ids are returned unchanged."""
        return (
            self.tokenizer.encode(self.info.embedding_prompt + text) if isinstance(text, str) else list(text)
        )

    def embed(self, texts: str | Iterable[Prompt], truncate: bool = False) -> Floats:
        """Returns [text_count, dim], or [dim] for one string. Token ids must include special tokens."""
        prompts = [
            create_token_array(self.encode_embedding_input(text))
            for text in ([texts] if isinstance(texts, str) else texts)
        ]
        vectors = np.empty((len(prompts), self.info.embedding_dim), np.float32)
        rows = [ffi.from_buffer("float[]", vector) for vector in vectors]
        inputs = ffi.new(
            "pn_embedding[]", [(ids, len(ids), row) for ids, row in zip(prompts, rows, strict=True)]
        )
        count = ffi.new("size_t *")
        call_function(
            lib.pn_py_count_prompt_tokens, self.handle.pointer, self.tokenizer.handle.pointer, count
        )
        options = ffi.new("pn_embed_options *", {"truncate": truncate, "prompt_token_count": count[0]})
        with self._acquire_context() as context:
            call_function(lib.pn_embed, context.pointer, options, inputs, len(inputs))
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    @cached_property
    def _classifier(self) -> Handle:
        model_path, directory = (
            encode_string(str(path)) for path in (self.path, self.tokenizer.directory or self.path)
        )
        arguments = (self.handle.pointer, model_path, self.tokenizer.handle.pointer, directory)
        return Handle("py_classifier", *arguments, dependencies=(self.handle, self.tokenizer))

    def classify(self, source: ClassifierInput, truncate: bool = False) -> list[Label]:
        """Ranks the labels of a text, a tuple of two texts, or an image's path."""
        return self.classify_batch([source], truncate)[0]

    def classify_batch(self, sources: Sequence[ClassifierInput], truncate: bool = False) -> list[list[Label]]:
        _check_batch(sources)
        classifier, names, results = self._classifier, self.info.labels, []
        encode = encode_string if self.info.image_size else str.encode
        for start in range(0, len(sources), CLASSIFIER_BATCH_SIZE):
            batch = sources[start : start + CLASSIFIER_BATCH_SIZE]
            pairs = [source if isinstance(source, tuple) else (os.fspath(source), "") for source in batch]
            strings = [[ffi.new("char[]", encode(text)) for text in pair] for pair in pairs]
            inputs = [(text, len(text) - 1, pair, len(pair) - 1) for text, pair in strings]
            ranked = ffi.new("pn_py_label[]", len(batch) * len(names))
            with self._acquire_context() as context:
                call_function(
                    lib.pn_py_classify,
                    classifier.pointer,
                    context.pointer,
                    inputs,
                    len(inputs),
                    truncate,
                    ranked,
                )
            labels = [Label(item.index, names[item.index], item.logit, item.probability) for item in ranked]
            results += [labels[index : index + len(names)] for index in range(0, len(labels), len(names))]
        return results

    def profile(self, text: str | None = None, **options: object) -> Report:
        """Runs `prenorm profile`, which loads the model in a new process. `options` are its flags."""
        return create_report(["profile"], text, {"model": self.name, **self._flags, **options})
