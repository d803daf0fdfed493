"""llama.cpp, through llama-cpp-python."""

import ctypes
import os
from typing import Any

import gguf
import llama_cpp
import numpy as np
from numpy.typing import NDArray

from peers.runner import Json
from peers.timing import PROMPT_TOKEN_COUNT, WINDOW_TOKEN_COUNT, Generate


def quantize_model(source: str, gguf_type: str, output: str) -> Json:
    """With the defaults of llama-quantize, which keep the output head of Q4_0 at six bits."""
    parameters = llama_cpp.llama_model_quantize_default_params()
    parameters.ftype = gguf.LlamaFileType[f"MOSTLY_{gguf_type}"]
    if llama_cpp.llama_model_quantize(os.fsencode(source), os.fsencode(output), ctypes.byref(parameters)):
        raise RuntimeError(f"llama.cpp could not quantize {source}")
    return {}


def load_model(path: str, thread_count: int, context: int, **options: Any) -> Any:  # noqa: ANN401
    return llama_cpp.Llama(
        path, n_ctx=context, n_threads=thread_count, n_threads_batch=thread_count, verbose=False, **options
    )


def load_generator(path: str, flash_attention: bool, thread_count: int) -> Generate:
    """Decodes a fixed token, and does not sample."""
    engine = load_model(path, thread_count, PROMPT_TOKEN_COUNT, flash_attn=flash_attention)

    def generate_tokens(prompt: list[int], count: int, _seed: int) -> None:
        engine.reset()
        engine.eval(prompt)
        for _ in range(count - 1):
            engine.eval(prompt[-1:])

    return generate_tokens


def compute_log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - logits.max()
    result: NDArray[np.float64] = shifted - np.log(np.exp(shifted).sum())
    return result


def measure_quality(baseline: str, path: str, tokens: list[int], thread_count: int) -> Json:
    engines = [
        load_model(file, thread_count, WINDOW_TOKEN_COUNT, logits_all=True) for file in (baseline, path)
    ]
    divergences = []
    for start in range(0, len(tokens) - 1, WINDOW_TOKEN_COUNT - 1):  # prenorm's windows overlap by a token
        window = tokens[start : start + WINDOW_TOKEN_COUNT]
        for engine in engines:
            engine.reset()
            engine.eval(window)
        for row in range(len(window) - 1):
            p, q = (compute_log_softmax(engine.scores[row]) for engine in engines)
            divergences.append((np.exp(p) * (p - q)).sum())
    tensors = gguf.GGUFReader(path).tensors
    bits = 8 * sum(tensor.n_bytes for tensor in tensors) / sum(tensor.n_elements for tensor in tensors)
    return {"kl": float(np.mean(divergences)), "bits_per_weight": bits}
