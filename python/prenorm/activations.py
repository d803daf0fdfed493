"""The tensors of `run_with_cache`. The C code names and fills them; NumPy owns their memory."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prenorm.library import Error, create_callback, ffi, read_string

NamesFilter = str | Iterable[str] | Callable[[str], bool] | None


class TensorStore:
    """Allocates the tensors that `names_filter` selects: a predicate, or names that may be glob patterns."""

    def __init__(self, names_filter: NamesFilter) -> None:
        self.tensors: dict[str, NDArray[np.float32]] = {}
        self.patterns: list[str] = []
        if names_filter is None or callable(names_filter):
            self.is_selected: Callable[[str], bool] = names_filter or (lambda _: True)
        else:
            patterns = self.patterns = [names_filter] if isinstance(names_filter, str) else list(names_filter)
            self.is_selected = lambda name: any(fnmatchcase(name, pattern) for pattern in patterns)

    def check_patterns(self) -> None:
        for pattern in self.patterns:
            if not any(fnmatchcase(name, pattern) for name in self.tensors):
                raise Error(f"names_filter {pattern!r} matches no tensor of this model", "PN_INVALID")


def _is_selected(user: Any, name: Any) -> bool:
    return bool(ffi.from_handle(user).is_selected(read_string(name)))


def _get_tensor(user: Any, c_name: Any, shape: Any) -> Any:
    tensors, name = ffi.from_handle(user).tensors, read_string(c_name)
    if name not in tensors:
        tensors[name] = np.zeros((1, *ffi.unpack(shape, 3 if shape[2] else 2)), np.float32)
    return ffi.from_buffer("float[]", tensors[name])


STORE_CALLBACKS = {
    "is_selected": create_callback("pn_py_is_selected", _is_selected, failure_result=False),
    "get_tensor": create_callback("pn_py_get_tensor", _get_tensor, failure_result=ffi.NULL),
}
