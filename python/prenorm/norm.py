"""The fused add + norm kernel, on the caller's memory."""

import importlib
from typing import Any, Literal

import numpy as np

_run_kernel = importlib.import_module("prenorm._native.norm").add_norm


def _allocate_like(x: Any) -> Any:
    dtype_name = str(getattr(x, "dtype", "float32")).rpartition(".")[2]  # PyTorch's has a prefix
    if dtype_name == "bfloat16":
        raise TypeError("NumPy has no bfloat16 for the result; pass `out`")
    return np.empty(np.shape(x), dtype_name)


def add_norm(
    x: Any,
    update: Any = None,
    gamma: Any = None,
    beta: Any = None,
    *,
    kind: Literal["layer", "rms"] = "layer",
    eps: float = 1e-5,
    alpha: float = 1.0,
    out: Any = None,
    sum_out: Any = None,
    threads: int = 0,
) -> Any:
    """Returns `out = norm(alpha * x + update) * gamma + beta` over the last axis. `sum_out` receives the sum.

    The arrays are C-contiguous NumPy or DLPack arrays on the CPU, and none is copied. `gamma` and `beta` are
    float32; the others share one of float32, float16 and bfloat16. An output may be `x` or `update`.
    """
    if kind not in ("layer", "rms") or alpha == 0:  # in C, an alpha of 0 means 1
        raise ValueError(
            f'kind must be "layer" or "rms" and alpha nonzero, but they are {kind!r} and {alpha}'
        )
    if out is None:
        out = np.empty(x.shape, x.dtype) if isinstance(x, np.ndarray) else _allocate_like(x)
    _run_kernel(x, update, gamma, beta, out, sum_out, kind == "rms", eps, alpha, threads)
    return out
