"""Prefill and decoding speed: plain against plain, and each engine's fastest exact mode.

A shared machine's speed drifts, so the engines run in alternation. Each round has another prompt.
"""

import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from peers.engines import PEERS, Setting, list_llama_bench_settings
from peers.report import Report, compute_median, format_ratio, format_samples
from peers.runner import Json, Runner, log_progress
from peers.timing import IDLE_SECONDS

WEIGHTS = ["f32", "bf16", "q8", "q4"]
PROMPTS = [
    "The harbour authority announced on Friday that the new ferry terminal",
    "My grandmother kept bees for forty years, and the first thing she taught me",
    "A compiler turns source code into machine code in several stages. First,",
    "Researchers who studied sleep in teenagers found that",
    "When the train finally stopped, there was nobody on the platform except",
]
WORKLOADS = {"prefill": "prefill", "decode": "decode", "speculative": "decode_drafted"}  # of `bench model`
MIN_SPEED_RATIO = 0.75  # to the best baseline's plain speed, for a setting to run after the first round
PRENORM_BF16 = "prenorm, activations=bf16"
OWN_ROWS = ("prenorm", PRENORM_BF16, "limit")

# Tokens per second in each round, by weight type, phase, engine and setting.
Samples = dict[tuple[str, str, str, str], list[float]]


@dataclass(frozen=True)
class Plan:
    peers: list[str]
    llama_bench_paths: list[str]
    weights: list[str]
    token_counts: dict[str, int]  # by phase

    def exclude(self, *names: str) -> "Plan":
        peers, weights = (
            [name for name in items if name not in names] for items in (self.peers, self.weights)
        )
        return replace(self, peers=peers, weights=weights)


def measure_prenorm(runner: Runner, plan: Plan, weights: str, prompt: str, samples: Samples) -> None:
    options = [
        "--prompt-tokens",
        plan.token_counts["prefill"],
        "-n",
        plan.token_counts["decode"],
        "-p",
        prompt,
    ]
    run = partial(runner.run_prenorm, "bench", "model", "-r", 1, *options)
    model = f"{runner.model_directory}:weights={weights}"
    results = run("-m", model, *(f"--only={WORKLOADS[phase]}" for phase in plan.token_counts))["results"]
    for phase, result in zip(plan.token_counts, results, strict=True):
        samples[weights, phase, "prenorm", "default"].append(result["tokens_per_second"])
        samples[weights, phase, "limit", ""].append(result["limit_tokens_per_second"])
    if weights == "bf16" and runner.has_bf16_instructions:
        [result] = run("-m", f"{model},activations=bf16", "--only=prefill")["results"]
        samples[weights, "prefill", PRENORM_BF16, ""].append(result["tokens_per_second"])


def find_best(samples: Samples, weights: str, phase: str, engines: list[str]) -> list[float]:
    """The samples of the setting with the highest median."""
    matching = (
        values for key, values in samples.items() if key[:2] == (weights, phase) and key[2] in engines
    )
    return max(matching, key=compute_median, default=[])


def measure_engines(runner: Runner, report: Report, plan: Plan, weights: str, samples: Samples) -> None:
    engines = {name: PEERS[name] for name in plan.peers}
    for path in plan.llama_bench_paths:
        engines[path.removesuffix("/build/bin/llama-bench")] = partial(list_llama_bench_settings, path)

    def is_competitive(engine: str, setting: Setting, phase: str) -> bool:
        plain_speeds = find_best(
            samples, weights, "prefill" if phase == "prefill" else "decode", list(engines)
        )
        speeds = samples.get((weights, phase, engine, setting.label))
        return compute_median(speeds) > MIN_SPEED_RATIO * compute_median(plain_speeds)

    with ExitStack() as servers:
        runs: list[tuple[str, Setting, str]] = []
        for engine, list_settings in engines.items():
            with report.record_failure(f"{engine}, {weights}"):
                for setting in list_settings(runner, weights, servers):
                    runs += [
                        (engine, setting, phase) for phase in setting.phases if phase in plan.token_counts
                    ]
        for round_index in range(runner.run_count):
            text = PROMPTS[round_index % len(PROMPTS)]
            prompt = runner.run_prenorm("tokenize", "-m", runner.model_directory, "-p", text)["tokens"]
            measure_prenorm(runner, plan, weights, text, samples)
            for engine, setting, phase in runs:
                workload = {"phase": phase, "token_count": plan.token_counts[phase], "prompt": prompt}
                with report.record_failure(f"{engine}, {weights}, {setting.label}, {phase}"):
                    speed = setting.measure_speed(workload | {"round_index": round_index})
                    samples[weights, phase, engine, setting.label].append(speed)
                    log_progress(engine, weights, setting.label, phase, f"{speed:.1f}")
                time.sleep(IDLE_SECONDS)
            if round_index == 0:
                runs = [run for run in runs if is_competitive(*run)]


def create_plain_rows(samples: Samples, columns: list[tuple[str, str]], peers: list[str]) -> list[list[str]]:
    def select_row(*engines: str) -> list[list[float]]:
        return [find_best(samples, weights, phase, list(engines)) for weights, phase in columns]

    names = [name for name in ("prenorm", PRENORM_BF16, *peers, "limit") if any(select_row(name))]
    rows = [[name, *map(format_samples, select_row(name))] for name in names]
    rows.append(["**prenorm / best peer**", *map(format_ratio, select_row("prenorm"), select_row(*peers))])
    rows.append(["**prenorm / limit**", *map(format_ratio, select_row("prenorm"), select_row("limit"))])
    return rows


def create_fastest_rows(samples: Samples, weight_types: list[str], peers: list[str]) -> list[list[str]]:
    def find_fastest(weights: str, engines: list[str]) -> tuple[str, list[float]]:
        modes = [("plain", find_best(samples, weights, "decode", engines))]
        modes += [
            (key[3], values)
            for key, values in samples.items()
            if key[:2] == (weights, "speculative") and key[2] in engines
        ]
        return max(modes, key=lambda mode: compute_median(mode[1]))

    default_speeds = [find_best(samples, weights, "speculative", ["prenorm"]) for weights in weight_types]
    rows = [["prenorm, default", *map(format_samples, default_speeds)]]
    for peer in peers:
        modes = (find_fastest(weights, [peer]) for weights in weight_types)
        rows.append(
            [peer, *(f"{format_samples(values)} ({mode})" if values else "-" for mode, values in modes)]
        )
    best_speeds = (find_fastest(weights, peers)[1] for weights in weight_types)
    return [*rows, ["**prenorm / best peer**", *map(format_ratio, default_speeds, best_speeds)]]


def compare_throughput(runner: Runner, report: Report, section: str, plan: Plan) -> None:
    samples: Samples = defaultdict(list)
    records: list[Json] = report.data.setdefault("results", [])
    report.data["limits"] = runner.limits
    for weights in plan.weights:
        with report.record_failure(f"prenorm, {runner.model}, {weights}"):
            measure_engines(runner, report, plan, weights, samples)
    for (weights, phase, engine, label), speeds in samples.items():
        record = {"model": runner.model, "engine": engine, "weights": weights, "setting": label}
        records += [record | {"name": WORKLOADS[phase], "tokens_per_second": speed} for speed in speeds]

    name, counts = Path(runner.model).name, plan.token_counts
    peers = list(dict.fromkeys(key[2] for key in samples if key[2] not in OWN_ROWS))
    columns = [(weights, phase) for phase in ("decode", "prefill") for weights in plan.weights]
    report.add_table(
        f"{section}-plain",
        f"**Plain against plain**: {name}, {counts['decode']} decoded and {counts['prefill']} prompt tokens.",
        ["tokens/s", *(f"{phase} {weights}" for weights, phase in columns)],
        create_plain_rows(samples, columns, peers),
    )
    if "speculative" in counts:
        report.add_table(
            f"{section}-fastest",
            f"**Each engine's fastest exact mode**: {name}, {counts['speculative']} sampled tokens.",
            ["tokens/s", *plan.weights],
            create_fastest_rows(samples, plan.weights, peers),
        )
