#!/usr/bin/env python3
"""Times prenorm and baseline engines, each in its own process with equal thread counts.

    pip install -r scripts/requirements.txt
    scripts/bench_peers.py all --llama-cpp llama.cpp/build/bin --page docs/speed.md wikitext2-test.txt
    scripts/bench_peers.py model --llama-bench ik_llama.cpp/build/bin/llama-bench
    scripts/bench_peers.py norm --peers pytorch,onnxruntime --rows 512
    scripts/bench_peers.py tokenize wikitext2-test.txt
    scripts/bench_peers.py quality wikitext2-test.txt
    scripts/bench_peers.py embed -m sentence-transformers/all-MiniLM-L6-v2 wikitext2-test.txt
    scripts/bench_peers.py translate -m t5-small wikitext2-test.txt
    scripts/bench_peers.py families --only vit,qwen3

The output is Markdown tables. A dash means that the engine does not support that type,
or that it is listed below the tables as missing or failed.
The first run converts models and compiles kernels into the work directory.
"""

import argparse
import json
import os
import platform
import re
import time
from contextlib import closing
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from peers import (
    compare_embedding,
    compare_families,
    compare_limits,
    compare_model,
    compare_norm,
    compare_tasks,
    compare_text,
    engines,
)
from peers.report import Report
from peers.runner import BenchmarkError, Runner, log_progress
from peers.timing import DECODE_TOKEN_COUNT, PROMPT_TOKEN_COUNT, WINDOW_TOKEN_COUNT

BUILD_DIRECTORY = Path(__file__).resolve().parent.parent / "build"
PACKAGES = [
    "torch",
    "transformers",
    "tokenizers",
    "llama_cpp_python",
    "ctranslate2",
    "onnxruntime",
    "openvino",
]
SECTIONS = ["limits", "gpt2", "smollm2", "embedding", "concurrency", "large", "context", "quality"]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def add_filter(parser: argparse.ArgumentParser, flag: str, choices: list[str]) -> None:
    def parse_subset(text: str) -> list[str]:
        names = [name for name in text.split(",") if name]
        if unknown := set(names) - set(choices):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: choose from {', '.join(choices)}")
        return names

    parser.add_argument(flag, type=parse_subset, default=choices, help=f"a subset of {','.join(choices)}")


def parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("-m", "--model", default="gpt2", help="a causal model's name or directory (gpt2)")
    common.add_argument("-t", "--threads", type=parse_positive_int, default=len(os.sched_getaffinity(0)))
    common.add_argument(
        "-r", "--repeats", type=parse_positive_int, default=3, help="runs to take the median of (3)"
    )
    common.add_argument("--prenorm", default=str(BUILD_DIRECTORY / "prenorm"), metavar="PATH")
    common.add_argument(
        "--work", type=Path, default=BUILD_DIRECTORY / "peers", help="for converted models (build/peers)"
    )
    common.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement here")
    common.add_argument(
        "--llama-cpp",
        type=Path,
        metavar="DIRECTORY",
        help="of llama-server and llama-quantize (default: llama-cpp-python)",
    )
    throughput = argparse.ArgumentParser(add_help=False, parents=[common])
    add_filter(throughput, "--peers", list(engines.PEERS))
    add_filter(throughput, "--weights", compare_model.WEIGHTS)
    throughput.add_argument(
        "--llama-bench", action="append", default=[], metavar="PATH", help="may be repeated"
    )
    for flag, count in (("--prefill-tokens", PROMPT_TOKEN_COUNT), ("--decode-tokens", DECODE_TOKEN_COUNT)):
        throughput.add_argument(flag, type=parse_positive_int, default=count, help=f"({count})")

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.set_defaults(page=None)
    commands = parser.add_subparsers(dest="command", required=True)
    everything = commands.add_parser("all", parents=[throughput], help="the tables of docs/speed.md")
    everything.add_argument("text", type=Path, help="the text to embed, and to measure quality on")
    everything.add_argument("--page", type=Path, help="a Markdown file whose marked tables are replaced")
    everything.add_argument("--large-model", default=LARGE_MODEL, help=f"a LLaMA checkpoint ({LARGE_MODEL})")
    add_filter(everything, "--only", SECTIONS)
    commands.add_parser("model", parents=[throughput], help="prefill and decoding")
    norm = commands.add_parser("norm", parents=[common], help="fused add + norm, and its share in PyTorch")
    add_filter(norm, "--peers", [*compare_norm.PEERS, compare_norm.PYTORCH_SHARE])
    for flag in ("--rows", "--width"):
        norm.add_argument(flag, help="passed to prenorm bench norm")
    tokenize = commands.add_parser("tokenize", parents=[common], help="tokenizing on one thread")
    tokenize.add_argument("text", type=Path)
    quality = commands.add_parser("quality", parents=[common], help="KL divergence of quantized weights")
    quality.add_argument("text", type=Path)
    quality.add_argument(
        "-n", "--tokens", type=parse_positive_int, default=4096, help="from the text's start (4096)"
    )
    add_filter(quality, "--weights", compare_text.QUALITY_WEIGHTS)
    embed = commands.add_parser("embed", parents=[common], help="an encoder, on sentences of mixed length")
    embed.add_argument("text", type=Path)
    embed.add_argument("--onnx", default=MINILM_ONNX, help="the hub id of the model as ONNX")
    translate = commands.add_parser("translate", parents=[common], help="generating with T5")
    translate.add_argument("text", type=Path)
    families = commands.add_parser("families", parents=[common], help="one model of each other family")
    add_filter(families, "--only", compare_families.FAMILIES)
    return parser.parse_args()


def create_plan(arguments: argparse.Namespace) -> compare_model.Plan:
    token_counts = {"prefill": arguments.prefill_tokens, "decode": arguments.decode_tokens}
    token_counts["speculative"] = arguments.decode_tokens
    return compare_model.Plan(arguments.peers, arguments.llama_bench, arguments.weights, token_counts)


def run_section(section: str, arguments: argparse.Namespace, runner: Runner, report: Report) -> None:
    plan = create_plan(arguments)
    match section:
        case "limits":
            compare_limits.report_limits(runner, report)
        case "gpt2":
            compare_model.compare_throughput(replace(runner, model="gpt2"), report, section, plan)
        case "smollm2":
            plan = plan.exclude("f32", "pytorch", "ctranslate2")
            compare_model.compare_throughput(replace(runner, model=SMOLLM2), report, section, plan)
        case "large":
            plan = plan.exclude("f32", "pytorch", "ctranslate2", "onnxruntime", "openvino")
            plan.token_counts["prefill"] = max(1, arguments.prefill_tokens // 4)
            compare_model.compare_throughput(
                replace(runner, model=arguments.large_model), report, section, plan
            )
        case "embedding":
            compare_embedding.compare_embedding(
                replace(runner, model=MINILM), report, arguments.text, MINILM_ONNX
            )
        case "concurrency":
            compare_limits.report_concurrency(replace(runner, model="gpt2"), report, arguments.decode_tokens)
        case "context":
            compare_limits.report_long_context(runner, report, [SMOLLM2, arguments.large_model])
        case "quality":
            runners = [replace(runner, model=model) for model in ("gpt2", SMOLLM2, arguments.large_model)]
            compare_text.compare_quality(runners, report, arguments.text, WINDOW_TOKEN_COUNT, ["q8", "q4"])


def run_comparison(arguments: argparse.Namespace, runner: Runner, report: Report) -> None:
    match arguments.command:
        case "all":
            for section in arguments.only:
                start = time.monotonic()
                with report.record_failure(section), closing(runner):
                    run_section(section, arguments, runner, report)
                log_progress(f"{section} took {time.monotonic() - start:.0f} s")
        case "model":
            compare_model.compare_throughput(runner, report, "model", create_plan(arguments))
        case "norm":
            shape = {"--rows": arguments.rows, "--width": arguments.width}
            options = [argument for flag, value in shape.items() if value for argument in (flag, value)]
            compare_norm.compare_norms(runner, report, arguments.peers, options)
        case "tokenize":
            compare_text.compare_tokenizers(runner, report, arguments.text)
        case "quality":
            compare_text.compare_quality(
                [runner], report, arguments.text, arguments.tokens, arguments.weights
            )
        case "embed":
            compare_embedding.compare_embedding(runner, report, arguments.text, arguments.onnx)
        case "translate":
            compare_tasks.compare_translation(runner, report, arguments.text)
        case "families":
            compare_families.compare_families(runner, report, arguments.only)


def main() -> None:
    arguments = parse_arguments()
    thread_count = 1 if arguments.command == "tokenize" else arguments.threads
    runner = Runner(
        arguments.prenorm,
        arguments.model,
        arguments.work.resolve(),
        thread_count,
        arguments.repeats,
        arguments.llama_cpp,
    )
    cpu_match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu = cpu_match[1] if cpu_match else platform.machine()
    versions = {name: package.version for name in PACKAGES for package in metadata.distributions(name=name)}
    model = ", ".join(arguments.only) if arguments.command in ("all", "families") else runner.model
    report = Report(
        {"cpu": cpu, "threads": thread_count, "model": model, "versions": versions}, page=arguments.page
    )
    print(f"{model} on {cpu}, threads: {thread_count}.")
    print(f"Baseline engines: {report.format_versions()}.")
    try:
        with closing(runner):
            run_comparison(arguments, runner, report)
    except BenchmarkError as error:
        raise SystemExit(f"bench_peers.py: {error}") from error
    if report.failures:
        print("\nMissing or failed:\n\n" + "\n".join(f"- {failure}" for failure in report.failures))
    if arguments.json:
        arguments.json.write_text(json.dumps(report.data | {"failures": report.failures}, indent=1) + "\n")


if __name__ == "__main__":
    main()
