"""The machine's limits, and prenorm against them at a long context and with concurrent sequences."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from peers.report import Report, format_ratio, format_samples
from peers.runner import Json, Runner

SEQUENCE_COUNTS = [1, 2, 4, 8, 16]
LONG_POSITION = 8158  # the mean position of the last 64 tokens that fit in a context of 8,192


def report_limits(runner: Runner, report: Report) -> None:
    outputs = [runner.run_prenorm("bench", "limits") for _ in range(runner.run_count)]
    report.data["limit_rounds"] = outputs
    rounds = zip(*(output["results"] for output in outputs), strict=True)
    rows = ([f"`{r[0]['name']}`", format_samples([x["value"] for x in r]), r[0]["unit"]] for r in rounds)
    title = f"{report.data['cpu']}, {runner.thread_count} threads, `{outputs[0]['kernels']}` kernels."
    report.add_table(
        "limits", f"{title} Packages: {report.format_versions()}.", ["limit", "value", "unit"], rows
    )


def run_workload(runner: Runner, name: str, *options: object) -> Json:
    output = runner.run_prenorm("bench", "model", "-m", runner.model, "-r", 1, f"--only={name}", *options)
    result: Json = output["results"][0]
    return result


def report_long_context(runner: Runner, report: Report, models: list[str]) -> None:
    """One run for each model, since it needs a prefill of the whole context."""
    rows = []
    for model in models:
        result = run_workload(replace(runner, model=model), "decode_long", "--position", LONG_POSITION)
        report.data.setdefault("long_context", {})[model] = result
        speed, limit = result["tokens_per_second"], result["limit_tokens_per_second"]
        sizes = (result["bytes_per_token"] - result["cache_bytes"], result["cache_bytes"])
        speeds = [f"{speed:.1f}", f"{limit:.1f}", f"{speed / limit:.2f}"]
        rows.append([Path(model).name, *(f"{size / 1e6:,.0f}" for size in sizes), *speeds])
    header = ["model", "weights, MB", "KV cache, MB", "tokens/s", "limit", "prenorm / limit"]
    report.add_table("context", f"Plain decoding around position {LONG_POSITION:,}, one run.", header, rows)


def report_concurrency(runner: Runner, report: Report, token_count: int) -> None:
    speeds: dict[int, list[float]] = defaultdict(list)  # of one sequence
    limits: dict[int, list[float]] = defaultdict(list)
    for _ in range(runner.run_count):
        for count in SEQUENCE_COUNTS:
            result = run_workload(runner, "decode_batch", "--sequences", count, "-n", token_count)
            bandwidth = result["limit_tokens_per_second"] * result["bytes_per_token"]
            speeds[count].append(result["tokens_per_second"] / count)
            limits[count].append(
                bandwidth / (result["bytes_per_token"] + (count - 1) * result["cache_bytes"])
            )
    report.data["concurrency"] = {"tokens_per_second": speeds, "limit_tokens_per_second": limits}
    rows = [
        ["all sequences", *(format_samples([speed * count for speed in speeds[count]]) for count in speeds)],
        ["each sequence", *map(format_samples, speeds.values())],
        ["its bandwidth limit", *map(format_samples, limits.values())],
        ["**prenorm / limit**", *map(format_ratio, speeds.values(), limits.values())],
    ]
    title = f"{runner.model}, default decoding, {token_count} sampled tokens for each sequence."
    report.add_table("concurrency", title, ["tokens/s, by sequence count", *map(str, SEQUENCE_COUNTS)], rows)
