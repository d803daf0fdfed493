"""PyTorch, with transformers for whole models."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from peers.runner import Json
from peers.timing import PROMPT_TOKEN_COUNT, SAMPLER, Generate, measure_seconds

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
SHARE_DECODE_TOKEN_COUNT = 16


def load_model(directory: str | None, weights: str) -> torch.nn.Module:
    """With no directory, two of GPT-2's blocks at width 4,096."""
    import transformers  # slow to import, and the norm sweep does not need it

    models: Any = transformers.AutoModelForCausalLM
    if directory:
        network = models.from_pretrained(directory, dtype=TYPES[weights])
    else:
        config = transformers.AutoConfig.for_model("gpt2", n_embd=4096, n_head=32, n_layer=2, vocab_size=256)
        network = models.from_config(config)
    for module in network.modules():
        if type(module).__name__ == "Conv1D":  # GPT-2's matrices decode faster in Linear's layout
            module.weight.data = module.weight.data.T.contiguous().T
    result: torch.nn.Module = network.eval()
    return result


def run_prefill(network: torch.nn.Module, tokens: list[int]) -> None:
    with torch.inference_mode():
        network(torch.tensor([tokens]), logits_to_keep=1)


def run_decode(network: torch.nn.Module, tokens: list[int]) -> None:
    cache = None
    with torch.inference_mode():
        for token in tokens:
            cache = network(torch.tensor([[token]]), cache=cache, use_cache=True).cache


def load_generator(directory: str, weights: str, lookup_count: int | None, thread_count: int) -> Generate:
    """`lookup_count` is the number of tokens that prompt lookup proposes; None is plain decoding."""
    torch.set_num_threads(thread_count)
    network: Any = load_model(directory, weights)
    options = SAMPLER | {"do_sample": True, "prompt_lookup_num_tokens": lookup_count}

    def generate_tokens(prompt: list[int], count: int, seed: int) -> None:
        torch.manual_seed(seed)
        network.generate(torch.tensor([prompt]), min_new_tokens=count, max_new_tokens=count, **options)

    return generate_tokens


class NormTimer(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Totals the time of each LayerNorm and of the add that made its input."""

    def __init__(self) -> None:
        self.total_seconds = 0.0
        self.last_sum: object = None
        self.last_sum_seconds = 0.0

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: Json | None = None,
    ) -> object:
        start = time.perf_counter()
        result = func(*args, **(kwargs or {}))
        elapsed = time.perf_counter() - start
        if func is Tensor.add:
            self.last_sum, self.last_sum_seconds = result, elapsed
        elif func is functional.layer_norm:
            self.total_seconds += elapsed + (self.last_sum_seconds if args[0] is self.last_sum else 0)
        return result


def measure_norm_share(directory: str | None, thread_count: int, run_count: int) -> Json:
    """The timer slows the other operations, so the total is timed without it."""
    torch.set_num_threads(thread_count)
    network = load_model(directory, "f32")
    tokens = [token % 256 for token in range(PROMPT_TOKEN_COUNT)]
    phases = {
        "prefill": partial(run_prefill, network, tokens),
        "decode": partial(run_decode, network, tokens[:SHARE_DECODE_TOKEN_COUNT]),
    }
    shares = {}
    for name, run in phases.items():
        total_seconds = measure_seconds(run, run_count)
        timer = NormTimer()
        with timer:
            run()
        if not timer.total_seconds:
            raise ValueError("this model has no LayerNorm")
        shares[name] = timer.total_seconds / total_seconds
    return shares


def add_layer_norm(x: Tensor, update: Tensor, total: Tensor | None, gamma: Tensor, beta: Tensor) -> object:
    total = torch.add(x, update, out=total)
    return total, torch.layer_norm(total, gamma.shape, gamma, beta, 1e-5)


def add_rms_norm(x: Tensor, update: Tensor, total: Tensor | None, gamma: Tensor, beta: Tensor) -> object:
    total = torch.add(x, update, out=total)
    return total, torch.rms_norm(total, gamma.shape, gamma, 1e-5)


def time_norm(
    is_compiled: bool,
    kind: str,
    element_type: str,
    shapes: list[list[int]],
    thread_count: int,
    run_count: int,
) -> Json:
    """Only the eager add takes a preallocated output. The rest reuse what the last call freed."""
    torch.set_num_threads(thread_count)
    function = add_layer_norm if kind == "layer" else add_rms_norm
    run = torch.compile(function, dynamic=True, fullgraph=True) if is_compiled else function
    times = []
    for row_count, width in shapes:
        x, update = (torch.randn(width).to(TYPES[element_type]).repeat(row_count, 1) for _ in range(2))
        gamma, beta = (torch.randn(width).to(TYPES[element_type]) for _ in range(2))
        call = partial(run, x, update, None if is_compiled else torch.empty_like(x), gamma, beta)
        call()  # compiles
        times.append(measure_seconds(call, run_count))
    return {"seconds": times}


time_eager_norm = partial(time_norm, False)
time_compiled_norm = partial(time_norm, True)
