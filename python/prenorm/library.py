"""The C library: `lib` has the functions and constants of prenorm.h, and `ffi` its types.

cffi releases the GIL around every call.
"""

import importlib
import operator
import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

NATIVE_DIRECTORY = Path(__file__).parent / "_native"

ffi: Any = importlib.import_module("prenorm._native.ffi").ffi
lib: Any = ffi.dlopen(str(NATIVE_DIRECTORY / "libprenorm-python.so"))
_callback_exceptions: dict[int, BaseException] = {}  # by thread, until its C call returns


class Error(RuntimeError):
    """A failure of the C code. `status` is the name of its pn_status, or None if that is unknown."""

    def __init__(self, message: str, status: str | None = None) -> None:
        super().__init__(message)
        self.status = status


def read_string(pointer: Any) -> str:
    return str(ffi.string(pointer), errors="replace") if pointer != ffi.NULL else ""


def encode_string(text: str) -> bytes:
    """Encodes `text` for a parameter that is NUL-terminated."""
    if "\0" in text:
        raise Error(f"{text!r} must not contain U+0000", "PN_INVALID")
    return text.encode(errors="surrogateescape")


def create_string_array(texts: Iterable[str]) -> tuple[Any, object]:
    """Returns a NULL-terminated array, and the object that owns its strings."""
    strings = [ffi.new("char[]", encode_string(text)) for text in texts]
    return ffi.new("char *[]", [*strings, ffi.NULL]), strings


def create_token_array(tokens: Iterable[int]) -> Any:
    return ffi.new("int32_t[]", [operator.index(token) for token in tokens])


def check_error(error: Any) -> None:
    """Raises the failure that a pn_error holds, if any."""
    if error.status != lib.PN_OK:
        raise Error(read_string(error.message), ffi.string(ffi.cast("pn_status", error.status)))


def call_function(function: Callable[..., int], *arguments: object) -> None:
    """Calls a C function whose last parameter is a pn_error. Raises its or a callback's failure."""
    error = ffi.new("pn_error *")
    status = function(*arguments, error)
    if _callback_exceptions and (exception := _callback_exceptions.pop(threading.get_ident(), None)):
        raise exception
    if status:
        error.status = status
        check_error(error)


def create_callback(c_type: str, function: Callable[..., object], failure_result: object) -> Any:
    """If `function` raises, as it does on Ctrl-C, C receives `failure_result` and call_function raises."""

    def store_exception(_type: object, exception: BaseException, _traceback: object) -> None:
        _callback_exceptions.setdefault(threading.get_ident(), exception)

    return ffi.callback(c_type, function, error=failure_result, onerror=store_exception)


# Entering it lets Python run its signal handlers, so Ctrl-C aborts a C call at the next forward pass.
ABORT_CALLBACK = create_callback(
    "bool(void *)", lambda _: threading.get_ident() in _callback_exceptions, True
)


class Handle:
    """Owns the `pn_KIND` that `pn_KIND_open(*arguments)` returns. `dependencies` outlive it."""

    def __init__(self, kind: str, *arguments: object, dependencies: object = None) -> None:
        result = ffi.new(f"pn_{kind} **")
        close_function = getattr(lib, f"pn_{kind}_close")
        # The finalizer holds the dependencies, because the collector frees a cycle in any order.
        self.close = weakref.finalize(self, lambda _: close_function(result[0]), dependencies)
        self.close.atexit = False  # type: ignore[misc, unused-ignore]  # a daemon thread may still use it
        self._kind, self._result = kind, result
        call_function(getattr(lib, f"pn_{kind}_open"), *arguments, result)

    @property
    def pointer(self) -> Any:
        if not self.close.alive:
            raise Error(f"the {self._kind} is closed", "PN_INVALID")
        return self._result[0]
