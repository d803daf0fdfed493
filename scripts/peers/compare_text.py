"""Measurements on a text: tokenizer speed, and the KL divergence of quantized weights."""

import json
import tempfile
from functools import partial
from pathlib import Path

from peers.report import Report, format_number, print_table
from peers.runner import GGUF_TYPES, BenchmarkError, Json, Runner
from peers.timing import WINDOW_TOKEN_COUNT, measure_seconds

QUALITY_WEIGHTS = ["bf16", "q8", "q4"]


def compare_tokenizers(runner: Runner, report: Report, text: Path) -> None:
    command = [runner.binary, "tokenize", "-m", runner.model_directory, "-t", 1, "-q", "--json"]
    tokens = json.loads(runner.run_command([*command, "-f", text]))["tokens"]
    total_seconds = measure_seconds(lambda: runner.run_command([*command, "-f", text]), runner.run_count)
    startup_seconds = measure_seconds(lambda: runner.run_command([*command, "-p", "a"]), runner.run_count)
    times = {
        "prenorm, the whole command": total_seconds,
        "prenorm, minus its start-up": total_seconds - startup_seconds,
    }
    try:
        peer = runner.call_function(
            "tokenizers_peer.time_encoding",
            directory=runner.model_directory,
            text=text,
            run_count=runner.run_count,
        )
        times["tokenizers, encoding alone"] = peer["seconds"]
        if peer["tokens"] != tokens:
            report.add_failure("tokenizers", "its ids differ from prenorm's")
    except BenchmarkError as error:
        report.add_failure("tokenizers", error)
    report.data |= {"tokens": len(tokens), "seconds": times}
    megabytes = text.stat().st_size / 1e6
    rows = [[name, f"{time * 1000:,.1f}", f"{megabytes / time:.1f}"] for name, time in times.items()]
    print_table(f"Tokenizing {len(tokens):,} tokens on one thread", ["engine", "ms", "MB/s"], rows)


def measure_prenorm_quality(runner: Runner, text: Path, weights: str) -> Json:
    name = f"{runner.model}:weights={weights}"
    options = ["-f", text, "-c", WINDOW_TOKEN_COUNT, "-n", 0]
    models = runner.run_prenorm("compare", f"{runner.model}:weights=f32", name, *options)["models"]
    sizes = runner.run_prenorm("inspect", "-m", name)
    return {"kl": models[1]["kl"], "bits_per_weight": 8 * sizes["weight_bytes"] / sizes["parameters"]}


def measure_llama_quality(runner: Runner, tokens: list[int], weights: str) -> Json:
    files = {
        "baseline": runner.convert_to_gguf("f32", is_tied=True),
        "path": runner.convert_to_gguf(weights, is_tied=True),
    }
    return runner.call_function(
        "llama_peer.measure_quality", tokens=tokens, thread_count=runner.thread_count, **files
    )


def measure_qualities(
    runner: Runner, report: Report, text: Path, count: int, weights: list[str]
) -> list[Json]:
    tokens = runner.run_prenorm("tokenize", "-m", runner.model_directory, "-f", text)["tokens"][:count]
    decoded = runner.call_function(
        "tokenizers_peer.decode_tokens", directory=runner.model_directory, tokens=tokens
    )
    results = []
    with tempfile.TemporaryDirectory() as temp_directory:
        prefix_path = Path(temp_directory) / "text.txt"
        prefix_path.write_text(decoded["text"], encoding="utf-8")
        runs = {}
        for weight_type in weights:
            for label in [weight_type, "bf16,activations=bf16"] if weight_type == "bf16" else [weight_type]:
                runs["prenorm", label] = partial(measure_prenorm_quality, runner, prefix_path, label)
            for name in [weight_type, "q4_k_m"] if weight_type == "q4" else [weight_type]:
                runs["llama.cpp", GGUF_TYPES[name]] = partial(measure_llama_quality, runner, tokens, name)
        for (engine, label), run in runs.items():
            with report.record_failure(f"{engine}, {runner.model}, {label}"):
                results.append({"model": runner.model, "engine": engine, "weights": label} | run())
    return results


def compare_quality(
    runners: list[Runner], report: Report, text: Path, count: int, weights: list[str]
) -> None:
    """There is one runner for each model."""
    results = [
        result for runner in runners for result in measure_qualities(runner, report, text, count, weights)
    ]
    report.data.setdefault("results", []).extend(results)
    report.add_table(
        "quality",
        f"Mean KL divergence from the same engine in float32, in nats, on the text's first {count:,} tokens.",
        ["model", "engine", "weights", "bits per weight", "KL"],
        (
            [
                Path(r["model"]).name,
                r["engine"],
                r["weights"],
                f"{r['bits_per_weight']:.2f}",
                format_number(r["kl"], ".3g"),
            ]
            for r in results
        ),
    )
