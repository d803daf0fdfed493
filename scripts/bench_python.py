"""Times the Python package on GPT-2, beside the C API, TransformerLens and lm-eval's `hf` model.

Usage: make python && PYTHONPATH=python python scripts/bench_python.py [BENCHMARK...]
`cache` and the lm-eval tasks need the `integration` group of pyproject.toml.
"""

import argparse
import random
import statistics
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import prenorm
from prenorm.command import run_command
from prenorm.library import call_function, create_token_array, ffi, lib

MODEL = "openai-community/gpt2"
DOCUMENT_COUNTS = {"loglikelihood": 24, "rolling": 1, "generation": 4}


def report_times(title: str, calls: dict[str, Callable[[], object]], round_count: int) -> None:
    """Prints each call's median time, and its median ratio to the first. The order alternates by round."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for round_index in range(round_count):
        for name in list(calls)[:: -1 if round_index % 2 else 1]:
            start = time.perf_counter()
            calls[name]()
            seconds[name].append(time.perf_counter() - start)
    for name, samples in seconds.items():
        ratio = np.median(np.divide(samples, next(iter(seconds.values()))))
        print(f"{title:32}{name:24}{1e3 * statistics.median(samples):9.1f} ms {ratio:7.3f}x", flush=True)


def bench_generate(options: argparse.Namespace) -> None:
    model = prenorm.Model(MODEL)
    context, prompt = model.open_context(), model.tokenizer.encode("The secret of a stable Transformer is")
    ids, sampling = create_token_array(prompt), ffi.new("pn_sampling *")
    fields = {"max_tokens": 16, "sampling": sampling, "ignore_eos": True, "drafting": lib.PN_DRAFT_NEVER}
    c_options = ffi.new("pn_generate_options *", fields | {"tokenizer": model.tokenizer.handle.pointer})
    generation = ffi.new("pn_generation *", (ids, len(ids)))
    calls: dict[str, Callable[[], object]] = {
        "one pn_generate call": partial(
            call_function, lib.pn_generate, context.pointer, c_options, generation, 1
        ),
        "Model.generate": partial(
            model.generate, prompt, max_tokens=16, temperature=0, ignore_eos=True, draft=False
        ),
    }
    report_times("generate, 16 tokens", calls, 5 * options.rounds)


def bench_add_norm(options: argparse.Namespace) -> None:
    x, update, gamma, beta = np.random.default_rng(0).standard_normal((4, 768), np.float32)
    samples = timeit.repeat(
        lambda: prenorm.add_norm(x, update, gamma, beta), number=10_000, repeat=options.rounds
    )
    results = run_command(["bench", "norm"], {"rows": 1, "width": 768})["results"]
    c_ns = next(row["fused_ns"] for row in results if (row["kind"], row["type"]) == ("layer", "f32"))
    print(
        f"add_norm, 1 x 768: {100 * statistics.median(samples):.2f} us from Python, {c_ns / 1e3:.2f} us in C"
    )


def bench_cache(options: argparse.Namespace) -> None:
    import torch
    from transformer_lens.model_bridge import TransformerBridge

    torch.set_grad_enabled(False)
    model, bridge = prenorm.Model(MODEL), TransformerBridge.boot_transformers(MODEL, device="cpu")
    names = set(model.run_with_cache([0])[1])
    for token_count in options.tokens:
        tokens = random.Random(0).choices(range(model.info.vocab), k=token_count)
        run_bridge = partial(bridge.run_with_cache, torch.tensor([tokens]))
        calls: dict[str, Callable[[], object]] = {
            "prenorm": partial(model.run_with_cache, tokens),
            "TransformerLens": run_bridge,
            "the same, our names": partial(run_bridge, names_filter=names.__contains__),
        }
        report_times(f"run_with_cache, {token_count} tokens", calls, options.rounds)


def bench_lm_eval(task_names: list[str], options: argparse.Namespace) -> None:
    import evaluation_tasks
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.huggingface import HFLM

    from prenorm.lm_eval import PrenormLM

    models = {"prenorm": PrenormLM(MODEL)}
    hf = HFLM(MODEL, device="cpu")
    models |= {
        f"hf, batch size {size}": HFLM(hf.model, tokenizer=hf.tokenizer, batch_size=size) for size in (1, 8)
    }
    for name in task_names:
        directory = options.data or evaluation_tasks.DATA_DIRECTORY
        task = ConfigurableTask(config=evaluation_tasks.create_task(name, directory, DOCUMENT_COUNTS[name]))
        task.set_config("num_fewshot", 0)
        task.build_all_requests()
        calls = {
            key: partial(getattr(model, task.OUTPUT_TYPE), task.instances) for key, model in models.items()
        }
        report_times(f"lm-eval, {name}", dict(calls), options.rounds)


def main() -> None:
    benchmarks = {"generate": bench_generate, "add_norm": bench_add_norm, "cache": bench_cache}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="BENCHMARK", help=", ".join([*benchmarks, *DOCUMENT_COUNTS])
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--tokens", type=int, nargs="+", default=[16, 128, 512], help="prompt lengths for `cache`"
    )
    parser.add_argument("--data", type=Path, help="the directory of lambada-500.jsonl and wikitext2-test.txt")
    options = parser.parse_args()
    names = options.names or [*benchmarks, *DOCUMENT_COUNTS]
    if unknown_names := set(names) - {*benchmarks, *DOCUMENT_COUNTS}:
        parser.error(f"unknown benchmarks: {', '.join(unknown_names)}")
    for name in filter(benchmarks.__contains__, names):
        benchmarks[name](options)
    if task_names := [name for name in names if name in DOCUMENT_COUNTS]:
        bench_lm_eval(task_names, options)


if __name__ == "__main__":
    main()
