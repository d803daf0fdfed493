"""The routes of the OpenAI API."""

import asyncio
import base64
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TypeVar, cast

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from prenorm.library import Error, check_error, lib
from prenorm.model import Model
from prenorm.scheduler import GenerationOptions, Piece
from prenorm.server.choices import (
    Json,
    create_token_decoder,
    format_chat_logprobs,
    format_completion_logprobs,
)
from prenorm.server.engine import Engine, Job
from prenorm.server.protocol import (
    MAX_CHOICE_COUNT,
    MAX_INPUT_COUNT,
    ApiError,
    ChatBody,
    CompletionBody,
    EmbeddingBody,
    GenerationBody,
    RequestBody,
    list_inputs,
)

ParsedBody = TypeVar("ParsedBody", bound=RequestBody)
DEFAULT_COMPLETION_TOKENS = 16
EMBEDDING_BATCH_SIZE = 64  # other requests, and a disconnect, take effect between batches
CLIENT_ERRORS = ("PN_INVALID", "PN_BAD_INPUT", "PN_UNSUPPORTED")
SAMPLING_FIELDS = {"temperature", "top_k", "top_p", "min_p", "repeat_penalty", "stop", "ignore_eos"}


class Endpoints:
    def __init__(self, model: Model, name: str) -> None:
        self.model, self.name, self.engine = model, name, Engine(model)
        self.card = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "prenorm"}
        self.decode_token = create_token_decoder(model.tokenizer)

    def check_model_name(self, name: str | None) -> None:
        if name not in (None, self.name):
            raise ApiError(404, f"this server has only the model {self.name!r}", "model", "model_not_found")

    def convert_error(self, error: Exception) -> ApiError:
        if isinstance(error, Error):  # its message may name the model's directory
            return ApiError(
                400 if error.status in CLIENT_ERRORS else 500,
                str(error).replace(str(self.model.path), self.name),
            )
        if isinstance(error, HTTPException):
            return ApiError(error.status_code, error.detail)
        return error if isinstance(error, ApiError) else ApiError(500, "internal error; see the server's log")

    async def parse_body(self, request: Request, body_type: type[ParsedBody]) -> ParsedBody:
        body = body_type.parse_json(await request.body())
        self.check_model_name(body.model)
        return body

    async def get_health(self, _request: Request) -> Response:
        return JSONResponse({"status": "ok", "sequences": self.engine.sequence_count})

    async def get_models(self, request: Request) -> Response:
        self.check_model_name(request.path_params.get("name"))
        return JSONResponse(self.card if request.path_params else {"object": "list", "data": [self.card]})

    async def create_embeddings(self, request: Request) -> Response:
        body, model = await self.parse_body(request, EmbeddingBody), self.model
        if body.dimensions not in (None, model.info.embedding_dim):
            raise ApiError(400, f"dimensions must be {model.info.embedding_dim}", "dimensions")
        inputs = list_inputs(body.input, "input", MAX_INPUT_COUNT)
        prompts = await asyncio.to_thread(lambda: [model.encode_embedding_input(item) for item in inputs])
        data: list[Json] = []
        for start in range(0, len(prompts), EMBEDDING_BATCH_SIZE):
            for vector in await self.engine.run_function(
                partial(model.embed, prompts[start : start + EMBEDDING_BATCH_SIZE])
            ):
                value = (
                    base64.b64encode(vector.data).decode()
                    if body.encoding_format == "base64"
                    else vector.tolist()
                )
                data.append({"object": "embedding", "index": len(data), "embedding": value})
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, prompts)))
        return JSONResponse({"object": "list", "model": self.name, "data": data, "usage": usage})

    async def create_chat_completion(self, request: Request) -> Response:
        body = await self.parse_body(request, ChatBody)
        if body.top_logprobs and not body.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true", "top_logprobs")
        messages = [message.create_template_message() for message in body.messages]
        prompt = await asyncio.to_thread(self.model.encode_chat, messages)
        started_indices: set[int] = set()

        def format_choice(index: int, pieces: list[Piece]) -> Json:
            message = {} if index in started_indices else {"role": "assistant"}
            started_indices.add(index)
            return {
                "delta" if body.stream else "message": message | {"content": "".join(p.text for p in pieces)},
                "logprobs": format_chat_logprobs(pieces, self.decode_token) if body.logprobs else None,
            }

        top_count = (body.top_logprobs or 0) if body.logprobs else None
        job = await self.start_job(body, [prompt], body.max_completion_tokens or body.max_tokens, top_count)
        kind = "chat.completion.chunk" if body.stream else "chat.completion"
        return await self.create_response(body, job, [prompt], kind, format_choice)

    async def create_completion(self, request: Request) -> Response:
        body = await self.parse_body(request, CompletionBody)
        choice_count = body.n or 1
        inputs = list_inputs(body.prompt, "prompt", MAX_CHOICE_COUNT // choice_count)
        prompts = await asyncio.to_thread(lambda: list(map(self.model.tokenizer.encode_prompt, inputs)))
        max_tokens = DEFAULT_COMPLETION_TOKENS if body.max_tokens is None else body.max_tokens
        job = await self.start_job(body, prompts, max_tokens, body.logprobs)
        echoes = [
            await self.engine.run_function(partial(self.echo_prompt, *pair, body.logprobs))
            if body.echo
            else []
            for pair in zip(inputs, prompts, strict=True)
        ]
        text_lengths: dict[int, int] = {}

        def format_choice(index: int, pieces: list[Piece]) -> Json:
            pieces = pieces if index in text_lengths else echoes[index // choice_count] + pieces
            text, offset = "".join(piece.text for piece in pieces), text_lengths.get(index, 0)
            text_lengths[index] = offset + len(text)
            logprobs = (
                None
                if body.logprobs is None
                else format_completion_logprobs(pieces, self.decode_token, offset)
            )
            return {"text": text, "logprobs": logprobs}

        return await self.create_response(body, job, prompts, "text_completion", format_choice)

    def echo_prompt(self, source: str | list[int], tokens: list[int], top_count: int | None) -> list[Piece]:
        texts = self.model.tokenizer.decode_pieces(tokens)
        if (
            texts
            and isinstance(source, str)
            and tokens[0] == self.model.info.bos_token
            and not source.startswith(texts[0])
        ):
            texts[0] = ""  # the tokenizer added it
        if top_count is None or len(tokens) < 2:
            return list(map(Piece, tokens, texts))
        score = self.model.score(tokens[:1], tokens[1:], top_k=top_count)
        assert score.top is not None
        return list(map(Piece, tokens, texts, [None, *score.logprobs.tolist()], [(), *score.top.tolist()]))

    async def start_job(
        self, body: GenerationBody, prompts: list[list[int]], max_tokens: int | None, top_count: int | None
    ) -> Job:
        """With `max_tokens` None, a choice may fill the context."""
        context_length, prompt_length = self.model.info.context, max(map(len, prompts))
        has_shared_context = self.model.info.kind == lib.PN_DECODER
        if prompt_length + (1 if max_tokens is None else max_tokens) * has_shared_context > context_length:
            message = (
                f"the prompt has {prompt_length} tokens and max_tokens is {max_tokens or 'unset'}, "
                f"but the model's maximum context length is {context_length} tokens"
            )
            raise ApiError(400, message, "max_tokens", "context_length_exceeded")
        if any(token >= self.model.info.vocab for prompt in prompts for token in prompt):
            raise ApiError(400, f"the prompt's token ids must be below {self.model.info.vocab}", "prompt")
        job, choice_count = Job(bool(body.stream)), body.n or 1
        if max_tokens == 0:
            for index in range(len(prompts) * choice_count):
                job.outputs.put_nowait((index, [], None))
            return job
        options = body.model_dump(include=SAMPLING_FIELDS, exclude_none=True)
        options |= {"max_tokens": max_tokens or context_length, "top_logprobs": top_count}
        seeds = [None if body.seed is None else (body.seed + i) % 2**64 for i in range(choice_count)]
        choices = [
            (prompt, cast(GenerationOptions, options | {"seed": seed}))
            for prompt in prompts
            for seed in seeds
        ]
        await self.engine.start_job(job, choices)
        return job

    async def create_response(
        self,
        body: GenerationBody,
        job: Job,
        prompts: list[list[int]],
        kind: str,
        format_choice: Callable[[int, list[Piece]], Json],
    ) -> Response:
        header = {
            "id": f"cmpl-{uuid.uuid4().hex}",
            "object": kind,
            "created": int(time.time()),
            "model": self.name,
        }
        choice_count = body.n or 1

        async def read_choices() -> AsyncIterator[Json]:
            remaining_count = len(prompts) * choice_count
            while remaining_count:
                index, pieces, request = await job.outputs.get()
                reason = None if job.requests else "length"  # max_tokens is 0
                if request:
                    check_error(request.generation.error)
                    has_stopped = request.generation.stop_reason in (lib.PN_STOP_EOS, lib.PN_STOP_STRING)
                    reason = "stop" if has_stopped else "length"
                remaining_count -= reason is not None
                yield {"index": index, **format_choice(index, pieces), "finish_reason": reason}

        def get_usage() -> Json:
            prompt_count = sum(map(len, prompts))
            generated_count = sum(request.generation.count for request in job.requests)
            cached_count = sum(request.generation.cached_count for request in job.requests[::choice_count])
            return {
                "prompt_tokens": prompt_count,
                "completion_tokens": generated_count,
                "total_tokens": prompt_count + generated_count,
                "prompt_tokens_details": {"cached_tokens": cached_count},
            }

        async def stream_events() -> AsyncIterator[str]:
            try:
                async for choice in read_choices():
                    yield f"data: {json.dumps(header | {'choices': [choice]})}\n\n"
                if body.stream_options and body.stream_options.include_usage:
                    yield f"data: {json.dumps(header | {'choices': [], 'usage': get_usage()})}\n\n"
            except Error as error:
                yield f"data: {json.dumps(self.convert_error(error).create_body())}\n\n"
            yield "data: [DONE]\n\n"

        if body.stream:
            return StreamingResponse(
                stream_events(), media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
            )
        choices = sorted([choice async for choice in read_choices()], key=lambda choice: choice["index"])
        return JSONResponse(header | {"choices": choices, "usage": get_usage()})


def create_app(model: Model, name: str) -> Starlette:
    endpoints = Endpoints(model, name)

    async def handle_error(_request: Request, error: Exception) -> Response:
        return endpoints.convert_error(error).create_response()

    routes = [
        Route("/health", endpoints.get_health),
        Route("/v1/models", endpoints.get_models),
        Route("/v1/models/{name:path}", endpoints.get_models),
        Route("/v1/chat/completions", endpoints.create_chat_completion, methods=["POST"]),
        Route("/v1/completions", endpoints.create_completion, methods=["POST"]),
        Route("/v1/embeddings", endpoints.create_embeddings, methods=["POST"]),
    ]
    return Starlette(
        routes=routes,
        exception_handlers=dict.fromkeys((ApiError, Error, HTTPException, Exception), handle_error),
    )
