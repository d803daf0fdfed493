"""Float32 embeddings of sentences and of 256-token texts, in alternating rounds."""

import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from peers.compare_tasks import measure_batch_seconds, read_sentences
from peers.report import Report, compute_median, format_ratio, format_samples
from peers.runner import Runner
from peers.timing import IDLE_SECONDS

SENTENCE_COUNT = 128
LONG_TEXT_COUNT = 16
MAX_TOKEN_COUNT = 256


def compare_embedding(runner: Runner, report: Report, text: Path, onnx: str) -> None:
    words = text.read_text(encoding="utf-8").split()[: LONG_TEXT_COUNT * MAX_TOKEN_COUNT]
    long_texts = [" ".join(words[i : i + MAX_TOKEN_COUNT]) for i in range(0, len(words), MAX_TOKEN_COUNT)]
    # The texts and the baselines' batch sizes.
    workloads = {
        "sentences": (read_sentences(text, SENTENCE_COUNT), (4, 16)),
        f"{MAX_TOKEN_COUNT} tokens": (long_texts, (1, 4)),
    }
    paths: dict[str, object] = {}
    with report.record_failure("onnxruntime"):
        paths["onnxruntime"] = runner.convert_model(
            "onnxruntime_peer.fuse_encoder", "encoder.onnx", repository=onnx
        )
    with report.record_failure("openvino"):
        paths["openvino"] = runner.call_worker("openvino", "encoder_peers.download_model", repository=onnx)[
            "path"
        ]
    options = {
        "directory": runner.model_directory,
        "max_length": MAX_TOKEN_COUNT,
        "thread_count": runner.thread_count,
    }
    samples: dict[tuple[str, str, int], list[float]] = defaultdict(list)  # by workload, engine and batch size
    for _ in range(runner.run_count):
        for name, (texts, batch_sizes) in workloads.items():
            seconds = measure_batch_seconds(replace(runner, run_count=1), ["embed", "--truncate"], texts)
            samples[name, "prenorm", 0].append(len(texts) / seconds)
            for engine, size in ((engine, size) for engine in paths for size in batch_sizes):
                arguments = options | {
                    "engine": engine,
                    "path": paths[engine],
                    "texts": texts,
                    "batch_size": size,
                }
                with report.record_failure(f"{engine}, {name}"):
                    result = runner.call_worker(engine, "encoder_peers.time_embedding", **arguments)
                    samples[name, engine, size].append(result["speed"])
                time.sleep(IDLE_SECONDS)
    report.data["sentences_per_second"] = {
        ", ".join(map(str, key)): values for key, values in samples.items()
    }

    def select_row(*engines: str) -> list[list[float]]:
        return [
            max(
                (v for k, v in samples.items() if k[0] == name and k[1] in engines),
                key=compute_median,
                default=[],
            )
            for name in workloads
        ]

    rows = [[engine, *map(format_samples, select_row(engine))] for engine in ("prenorm", *paths)]
    rows.append(["**prenorm / best peer**", *map(format_ratio, select_row("prenorm"), select_row(*paths))])
    report.add_table("embedding", f"{runner.model}, float32.", ["texts/s", *workloads], rows)
