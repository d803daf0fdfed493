"""An encoder-decoder in float32, on the sentences of a text."""

import json
import re
import statistics
from pathlib import Path

from peers.report import Report, format_number, print_table
from peers.runner import BenchmarkError, Runner
from peers.timing import measure_seconds

PROMPT_COUNT = 16
NEW_TOKEN_COUNT = 64


def read_sentences(text: Path, count: int) -> list[str]:
    pieces = (piece.strip() for piece in re.split(r"(?<=[.!?])\s|\n", text.read_text(encoding="utf-8")))
    return [piece for piece in pieces if 0 < len(piece) < 500][:count]


def measure_batch_seconds(runner: Runner, arguments: list[object], texts: list[str]) -> float:
    """The whole command's time, minus that of one short line, which is its start-up."""
    command = [
        runner.binary,
        *arguments,
        "-m",
        f"{runner.model_directory}:weights=f32",
        "-t",
        runner.thread_count,
        "-q",
    ]
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    total_seconds = measure_seconds(
        lambda: runner.run_command([*command, "--jsonl", "-"], lines), runner.run_count
    )
    minimal_flags = ["-n", 1] if "generate" in arguments else []
    return total_seconds - measure_seconds(
        lambda: runner.run_command([*command, *minimal_flags, "-p", "a"]), runner.run_count
    )


def compare_translation(runner: Runner, report: Report, text: Path) -> None:
    texts = [f"translate English to German: {line}" for line in read_sentences(text, PROMPT_COUNT)]
    arguments: list[object] = ["generate", "--temp", 0, "--ignore-eos", "-n", NEW_TOKEN_COUNT]

    def measure_single_throughput(prompt: str) -> float:
        timings = runner.run_prenorm(*arguments, "-m", f"{runner.model_directory}:weights=f32", "-p", prompt)[
            "timings"
        ]
        return float(NEW_TOKEN_COUNT * 1e9 / (timings["prefill_ns"] + timings["decode_ns"]))

    batch_throughput = len(texts) * NEW_TOKEN_COUNT / measure_batch_seconds(runner, arguments, texts)
    speeds = {
        "prenorm": {
            "alone": statistics.median(map(measure_single_throughput, texts)),
            "together": batch_throughput,
        }
    }
    try:
        path = runner.convert_model(
            "ctranslate2_peer.convert_checkpoint", "ctranslate2", directory=runner.model_directory
        )
        options = {
            "path": path,
            "directory": runner.model_directory,
            "texts": texts,
            "count": NEW_TOKEN_COUNT,
        }
        speeds["ctranslate2"] = runner.time_function("ctranslate2_peer.time_translation", **options)
    except BenchmarkError as error:
        report.add_failure("ctranslate2", error)
    report.data["tokens_per_second"] = speeds
    rows = (
        [name, format_number(speed["alone"]), format_number(speed["together"])]
        for name, speed in speeds.items()
    )
    header = ["tokens/s", "one prompt", f"{len(texts)} at once"]
    print_table(f"Encoding a sentence and generating {NEW_TOKEN_COUNT} tokens", header, rows)
