"""Hugging Face's tokenizers."""

import os
from pathlib import Path

import tokenizers

from peers.runner import Json
from peers.timing import measure_seconds


def time_encoding(directory: str, text: str, run_count: int) -> Json:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = tokenizers.Tokenizer.from_file(f"{directory}/tokenizer.json")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    texts = [Path(text).read_text(encoding="utf-8-sig")]
    # This is its fastest call, which keeps no offsets.
    elapsed_seconds = measure_seconds(lambda: tokenizer.encode_batch_fast(texts), run_count)
    return {"seconds": elapsed_seconds, "tokens": tokenizer.encode_batch_fast(texts)[0].ids}


def decode_tokens(directory: str, tokens: list[int]) -> Json:
    return {"text": tokenizers.Tokenizer.from_file(f"{directory}/tokenizer.json").decode(tokens)}
