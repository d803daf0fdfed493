"""Timing for every baseline engine."""

import importlib
import json
import random
import statistics
import time
from collections.abc import Callable
from functools import lru_cache

from peers.runner import Json

PROMPT_TOKEN_COUNT = 512
DECODE_TOKEN_COUNT = 128
WINDOW_TOKEN_COUNT = 1024  # tokens, when quality is measured
MIN_SAMPLE_SECONDS = 0.01  # short calls are timed in runs of at least this long
IDLE_SECONDS = 0.1  # until an engine's threads stop busy-waiting
SAMPLER: Json = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}  # prenorm's default
MAX_LOADED_SETTINGS = 4  # of one engine

# Generates `count` tokens after a prompt, from an empty KV cache: (prompt, count, seed).
Generate = Callable[[list[int], int, int], object]


def measure_seconds(call: Callable[[], object], run_count: int) -> float:
    def measure_sample(call_count: int) -> float:
        start = time.perf_counter()
        for _ in range(call_count):
            call()
        return (time.perf_counter() - start) / call_count

    call_count = 1  # its calibration is also the warm-up
    while (call_seconds := measure_sample(call_count)) * call_count < MIN_SAMPLE_SECONDS:
        call_count = max(2 * call_count, round(MIN_SAMPLE_SECONDS / call_seconds))
    return statistics.median(measure_sample(call_count) for _ in range(run_count))


def measure_call_seconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def measure_phase(
    generate: Generate, phase: str, token_count: int, prompt: list[int], round_index: int
) -> float:
    """Tokens per second. As in `prenorm bench model`, decoding excludes the first token and has a warm-up."""
    if phase == "prefill":
        tokens = random.Random(round_index).choices(range(100, 256), k=token_count)
        if round_index == 0:
            generate(tokens[::-1], 1, 0)
        return token_count / measure_call_seconds(generate, tokens, 1, 0)
    generate(prompt[::-1], 3, 0)
    first_token_seconds = measure_call_seconds(generate, prompt, 1, round_index)
    return token_count / (
        measure_call_seconds(generate, prompt, token_count + 1, round_index) - first_token_seconds
    )


@lru_cache(MAX_LOADED_SETTINGS)
def load_generator(module: str, options_json: str) -> Generate:
    generate: Generate = importlib.import_module(f"peers.{module}").load_generator(**json.loads(options_json))
    return generate


def time_generator(peer_module: str, options: Json, workload: Json) -> Json:
    return {"speed": measure_phase(load_generator(peer_module, json.dumps(options)), **workload)}
