"""Times prenorm and PyTorch on one GPU, in one run, with random weights. See docs/cuda.md.

Each PyTorch baseline compiles in a process of its own, all at once. Then each engine is timed alone.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

PREFILL_TOKEN_COUNT = 512
DECODE_PROMPT_TOKEN_COUNT = 12  # as in `prenorm bench model`
DECODE_TOKEN_COUNT = 128
NORM_ROW_COUNT = 8192
NORM_WIDTHS = (4096, 8192)
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
CONFIGS = {
    "gpt2": transformers.GPT2Config(),
    "llama-1b": transformers.LlamaConfig(  # the shape of Llama 3.2 1B
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    ),
    "llama-7b": transformers.LlamaConfig(),  # the shape of Llama 2 7B
}
MODEL_CASES = [("gpt2", "f32"), ("gpt2", "bf16"), ("llama-1b", "bf16"), ("llama-7b", "bf16")]

# Returns microseconds by measurement name.
Timer = Callable[[], dict[str, float]]


def measure_us(run: Callable[[], object], unit_count: int = 1) -> float:
    samples = []
    for _ in range(9):
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        run()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start_time)
    return statistics.median(samples) * 1e6 / unit_count


def capture_graph(run: Callable[[], object], repeat_count: int = 1) -> Callable[[], None]:
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(repeat_count):
            run()
    return lambda: graph.replay()


def load_model(directory: Path, type_name: str) -> transformers.PreTrainedModel:
    auto_model = transformers.AutoModelForCausalLM
    if (directory / "model.safetensors").exists():
        return auto_model.from_pretrained(directory, dtype=DTYPES[type_name]).cuda().eval()
    with torch.device("cuda"):
        return auto_model.from_config(CONFIGS[directory.name], dtype=DTYPES[type_name]).eval()


def prepare_generate(directory: Path, type_name: str) -> Timer:
    """With a static cache, transformers compiles the decoding step and replays it as a CUDA graph."""
    model = load_model(directory, type_name)
    prompt = torch.arange(DECODE_PROMPT_TOKEN_COUNT, device="cuda")[None]

    def generate(count: int) -> None:
        model.generate(prompt, max_new_tokens=count, eos_token_id=None, cache_implementation="static")

    generate(1 + DECODE_TOKEN_COUNT)
    return lambda: {
        "decode": (measure_us(lambda: generate(1 + DECODE_TOKEN_COUNT)) - measure_us(lambda: generate(1)))
        / DECODE_TOKEN_COUNT
    }


def prepare_decode_graph(directory: Path, type_name: str, is_compiled: bool) -> Timer:
    """The graph includes the argmax, so the host never waits for a token."""
    model = load_model(directory, type_name)
    cache_length = DECODE_PROMPT_TOKEN_COUNT + DECODE_TOKEN_COUNT + 4  # a multiple of 16
    cache = transformers.StaticCache(model.config, max_cache_len=cache_length)
    token = torch.zeros(1, 1, dtype=torch.long, device="cuda")
    position = torch.zeros_like(token)

    def decode_token() -> None:
        mask = (torch.arange(cache_length, device="cuda") <= position)[None, None]
        logits = model(token, position_ids=position, attention_mask=mask, past_key_values=cache).logits
        token.copy_(logits.argmax(-1))
        position.add_(1)

    decode_token()  # allocates the cache
    replay = capture_graph(torch.compile(decode_token, fullgraph=True) if is_compiled else decode_token)
    counters = [position, *(layer.cumulative_length for layer in cache.layers)]

    def decode_tokens() -> None:
        for counter in counters:
            counter.fill_(DECODE_PROMPT_TOKEN_COUNT)
        for _ in range(DECODE_TOKEN_COUNT):
            replay()

    return lambda: {"decode": measure_us(decode_tokens, DECODE_TOKEN_COUNT)}


def prepare_prefill(directory: Path, type_name: str) -> Timer:
    """Like prenorm, it fills a KV cache and returns the last token's logits to the host."""
    model = load_model(directory, type_name)
    tokens = torch.randint(model.config.vocab_size, (1, PREFILL_TOKEN_COUNT), device="cuda")
    logits = torch.empty(1, 1, model.config.vocab_size, dtype=model.dtype).pin_memory()
    # Without a mask, scaled_dot_product_attention selects its fastest causal kernel.
    transformers.AttentionMaskInterface.register("sdpa", lambda *_, **__: None)
    compiled = torch.compile(model, fullgraph=True)
    replay = capture_graph(
        lambda: logits.copy_(compiled(tokens, use_cache=True, logits_to_keep=1).logits, non_blocking=True)
    )
    return lambda: {"prefill": measure_us(replay)}


def add_and_normalize(
    kind: str, x: Tensor, update: Tensor, gamma: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor]:
    total = x + update
    if kind == "layer":
        return total, torch.nn.functional.layer_norm(total, gamma.shape, gamma, beta)
    return total, torch.nn.functional.rms_norm(total, gamma.shape, gamma, 1e-5)


def prepare_norms(_: Path, type_name: str) -> Timer:
    repeat_count = 20
    compiled = torch.compile(add_and_normalize, dynamic=False, fullgraph=True)
    runs: dict[str, Callable[[], object]] = {}
    for width in NORM_WIDTHS:
        inputs = torch.randn(2, NORM_ROW_COUNT, width, dtype=DTYPES[type_name], device="cuda")
        gamma, beta = torch.randn(2, width, dtype=inputs.dtype, device="cuda")
        runs[f"copy {width}"] = partial(torch.empty_like(inputs).copy_, inputs)
        for kind in ("layer", "rms"):
            runs[f"{kind} {width}"] = partial(compiled, kind, inputs[0], inputs[1], gamma, beta)
    replays = {name: capture_graph(run, repeat_count) for name, run in runs.items()}
    return lambda: {name: measure_us(replays[name], repeat_count) for name in runs}


BASELINES: dict[str, Callable[[Path, str], Timer]] = {
    "generate+compile": prepare_generate,
    "graph": partial(prepare_decode_graph, is_compiled=False),
    "compile+graph": partial(prepare_decode_graph, is_compiled=True),
    "compile": prepare_prefill,
    "triton": prepare_norms,
}
BASELINE_CASES = [
    *(
        (engine, *case)
        for case in MODEL_CASES[:2]
        for engine in ("generate+compile", "graph", "compile+graph")
    ),
    *(("compile", *case) for case in MODEL_CASES[1:]),
    *(("triton", "norm", type_name) for type_name in DTYPES),
]


def run_worker(engine: str, directory: str, type_name: str) -> None:
    with torch.no_grad():
        timer = BASELINES[engine](Path(directory), type_name)
        print("ready", flush=True)
        sys.stdin.readline()
        print(json.dumps(timer()), flush=True)


def print_result(engine: str, model: str, type_name: str, name: str, us: float, note: str = "") -> None:
    print(f"{model:9} {type_name:5} {name:14} {engine:17} {us:9.1f} us {note}", flush=True)


def time_baselines(root: Path) -> bool:
    """Returns whether all of them ran."""
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, "--worker", engine, root / model, type_name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for engine, model, type_name in BASELINE_CASES
    ]
    for worker in workers:
        assert worker.stdout
        any(line == "ready\n" for line in worker.stdout)
    for case, worker in zip(BASELINE_CASES, workers, strict=True):
        output, _ = worker.communicate("\n")
        if worker.returncode != 0:
            print(*case, "failed", flush=True)
            continue
        for name, us in json.loads(output).items():
            print_result(*case, name, us)
    return all(worker.returncode == 0 for worker in workers)


def time_prenorm(command: str, root: Path) -> None:
    def run_bench(*arguments: str) -> list[dict[str, Any]]:
        output = subprocess.check_output([command, "bench", *arguments, "--device", "cuda", "--json", "-q"])
        return list(json.loads(output)["results"])

    for model, type_name in MODEL_CASES:
        workloads = ("prefill", "decode_greedy", "decode", "decode_long")
        for result in run_bench(
            "model",
            f"--model={root / model}:weights={type_name},activations={type_name}",
            "--tokenizer=random" if model == "gpt2" else "--random-weights",
            *(f"--only={name}" for name in workloads),
        ):
            speed = result["tokens_per_second"]
            us = 1e6 / speed * (PREFILL_TOKEN_COUNT if result["name"] == "prefill" else 1)
            share = speed / result["limit_tokens_per_second"]
            print_result("prenorm", model, type_name, result["name"], us, f"{share:.1%} of the limit")
    for r in run_bench(
        "norm", f"--rows={NORM_ROW_COUNT}", f"--width={','.join(map(str, NORM_WIDTHS))}", "-r1"
    ):
        note = f"{r['stream_ns'] / r['fused_ns']:.1%} of a copy's bandwidth"
        print_result("prenorm", "norm", r["type"], f"{r['kind']} {r['width']}", r["fused_ns"] / 1e3, note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prenorm", default="build/prenorm", help="the command to time")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return run_worker(*arguments.worker)
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no CUDA GPU")
    print(torch.cuda.get_device_name(), "torch", torch.__version__, "transformers", transformers.__version__)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for name, config in CONFIGS.items():
            config.save_pretrained(root / name)
        transformers.GPT2LMHeadModel(CONFIGS["gpt2"]).save_pretrained(root / "gpt2")
        has_all_baselines = time_baselines(root)
        time_prenorm(arguments.prenorm, root)
    sys.exit(0 if has_all_baselines else "a baseline failed")


if __name__ == "__main__":
    main()
