"""Times a BERT-style ONNX model in a baseline engine."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from peers.runner import Json
from peers.timing import measure_call_seconds

Inputs = dict[str, NDArray[Any]]


def download_model(repository: str) -> Json:
    return {"path": hf_hub_download(repository, "onnx/model.onnx")}


@cache
def load_encoder(engine: str, path: str, thread_count: int) -> Callable[[Inputs], object]:
    run: Callable[[Inputs], object] = importlib.import_module(f"peers.{engine}_peer").load_encoder(
        path, thread_count
    )
    return run


def create_inputs(batch: list[list[int]]) -> Inputs:
    """The last text of `batch` is its longest."""
    ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch], np.int64)
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def time_embedding(
    engine: str,
    path: str,
    directory: str,
    texts: list[str],
    max_length: int,
    batch_size: int,
    thread_count: int,
) -> Json:
    """Texts per second, in batches sorted by length. Tokenizing, sorting and pooling are not timed."""
    run = load_encoder(engine, path, thread_count)
    tokenizer = Tokenizer.from_file(f"{directory}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_length)
    encoded = sorted((tokenizer.encode(text).ids for text in texts), key=len)
    batches = [create_inputs(encoded[i : i + batch_size]) for i in range(0, len(encoded), batch_size)]
    run(batches[-1])
    return {"speed": len(texts) / sum(measure_call_seconds(run, batch) for batch in batches)}
