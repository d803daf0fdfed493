"""A checkpoint's chat template, rendered in Jinja2's sandbox with the settings that transformers uses."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from prenorm.library import Error
from prenorm.tokenizer import Tokenizer

Messages = Sequence[Mapping[str, Any]]


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> jinja2.nodes.Node:
        line_number = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line_number)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _format_json(value: object, ensure_ascii: bool = False, indent: int | None = None, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


_environment = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, "jinja2.ext.loopcontrols"]
)
_environment.filters["tojson"] = _format_json  # Jinja2's own filter escapes HTML
_environment.globals["raise_exception"] = _raise_exception
_environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)


def _read_file(tokenizer: Tokenizer, name: str) -> str | None:
    path = tokenizer.directory and tokenizer.directory / name
    return path.read_text(encoding="utf-8-sig") if path and path.is_file() else None


def _prepare_message(message: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the keys that are None, and gives a message's reasoning under the names that templates read."""
    result = {key: value for key, value in message.items() if value is not None}
    for key in ("reasoning_content", "thinking", "reasoning"):
        if key in result:
            return {"thinking": result[key], **result, "reasoning_content": result[key]}
    return result


class ChatTemplate:
    """The template in the tokenizer's files, or else `source` if it is given."""

    def __init__(self, tokenizer: Tokenizer, source: str | None = None) -> None:
        config = json.loads(_read_file(tokenizer, "tokenizer_config.json") or "{}")
        stored = source or _read_file(tokenizer, "chat_template.jinja") or config.get("chat_template")
        if not stored:
            raise Error(f"{tokenizer.directory or 'a preset'} has no chat template", "PN_UNSUPPORTED")
        self.sources = entries = (
            stored if isinstance(stored, list) else [{"name": "default", "template": stored}]
        )
        try:
            self._templates = {
                entry["name"]: _environment.from_string(entry["template"]) for entry in entries
            }
        except (jinja2.TemplateError, KeyError, TypeError) as error:
            raise Error(f"{tokenizer.directory}: malformed chat template: {error}", "PN_BAD_FILE") from error
        self._special_tokens = {
            key: value for key, value in config.items() if key.endswith("_token") and isinstance(value, str)
        }
        for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"):
            if (token := tokenizer.get_special_token(role)) is not None:
                self._special_tokens[f"{role}_token"] = tokenizer.decode([token])

    def render(self, messages: Messages, add_generation_prompt: bool = True, **variables: object) -> str:
        """`variables`, such as `tools` and `enable_thinking`, are passed to the template."""
        if not messages or not all(isinstance(message, Mapping) for message in messages):
            raise Error("messages must be a non-empty list of dicts with role and content", "PN_BAD_INPUT")
        uses_tools = variables.get("tools") is not None and "tool_use" in self._templates
        variables = {"tools": None, "documents": None, **self._special_tokens, **variables}
        variables["messages"] = [_prepare_message(message) for message in messages]
        try:
            # The copy holds only JSON types, so a template cannot call a method of the caller's objects.
            return self._templates["tool_use" if uses_tools else "default"].render(
                json.loads(json.dumps(variables)), add_generation_prompt=add_generation_prompt
            )
        except Exception as error:  # a template is a program, which may raise anything
            raise Error(f"the chat template failed: {error}", "PN_BAD_INPUT") from error
