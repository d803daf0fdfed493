"""OpenAI's request bodies and error format."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from starlette.responses import JSONResponse

MAX_CHOICE_COUNT = 128  # prompts times n
MAX_INPUT_COUNT = 2048
# Parameters that are not implemented, each with the values that leave the output unchanged.
NEUTRAL_VALUES: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "best_of": (1,),
    "suffix": ("",),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "store": (False,),
    "tool_calls": ([],),
    "annotations": ([],),
}
IGNORED_PARAMETERS = {
    "user",
    "metadata",
    "safety_identifier",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
}

TokenIds = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], Field(fail_fast=True)]
Inputs = (
    str
    | Annotated[list[str], Field(fail_fast=True)]
    | TokenIds
    | Annotated[list[TokenIds], Field(fail_fast=True)]
)
StopString = Annotated[str, StringConstraints(max_length=256)]


@dataclass
class ApiError(Exception):
    status: int
    message: str
    param: str | None = None
    code: str | None = None

    def create_body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    def create_response(self) -> JSONResponse:
        return JSONResponse(self.create_body(), self.status)


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow", allow_inf_nan=False)

    def model_post_init(self, _context: object) -> None:
        for name, value in (self.model_extra or {}).items():
            if not (value is None or name in IGNORED_PARAMETERS or value in NEUTRAL_VALUES.get(name, ())):
                raise ApiError(400, f"{name[:100]} is not supported", name[:100], "unsupported_parameter")


class RequestBody(Body):
    model: str | None = None

    @classmethod
    def parse_json(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            # Of a union's errors, the one with the longest path is about the closest alternative.
            first = max(error.errors(include_input=False), key=lambda item: len(item["loc"]))
            path = [
                str(part)
                for part in first["loc"]
                if isinstance(part, int) or part.isidentifier() and part != "str"
            ]
            raise ApiError(
                400, f"{'.'.join(path) or 'the body'}: {first['msg']}", next(iter(path), None)
            ) from None


class StreamOptions(Body):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class GenerationBody(RequestBody):
    max_tokens: int | None = Field(None, ge=0, lt=2**31)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    n: int | None = Field(None, ge=1, le=MAX_CHOICE_COUNT)
    seed: int | None = None
    stop: StopString | Annotated[list[StopString], Field(max_length=16, fail_fast=True)] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    # Extensions:
    top_k: int | None = Field(None, ge=0, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    repeat_penalty: float | None = Field(None, gt=0, le=100)
    ignore_eos: bool | None = None


class CompletionBody(GenerationBody):
    prompt: Inputs
    echo: bool | None = None
    logprobs: int | None = Field(None, ge=0, le=20)


class TextPart(Body):
    type: Literal["text"]
    text: str


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[TextPart], Field(fail_fast=True)]
    name: str | None = None

    def create_template_message(self) -> dict[str, str]:
        text = (
            self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        )
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": text} | ({"name": self.name} if self.name else {})


class ChatBody(GenerationBody):
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_INPUT_COUNT, fail_fast=True)
    max_completion_tokens: int | None = Field(None, ge=1, lt=2**31)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)


class EmbeddingBody(RequestBody):
    input: Inputs
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None


def list_inputs(inputs: Any, name: str, max_count: int) -> list[str | list[int]]:
    """`inputs` is a text or a list of token ids, or a list of either."""
    items = [inputs] if isinstance(inputs, str) or (inputs and isinstance(inputs[0], int)) else inputs
    if not 0 < len(items) <= max_count:
        raise ApiError(400, f"{name} has {len(items)} items, but must have 1 to {max_count}", name)
    return items
