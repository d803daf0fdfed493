"""Converts and times the models of compare_families. Each conversion is checked against PyTorch's output."""

import dataclasses
import json
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from peers import torch_peer
from peers.compare_families import DECODERS, ENCODERS
from peers.report import Report
from peers.runner import BenchmarkError, Json, Runner, log_progress
from peers.timing import IDLE_SECONDS

PROMPT_TOKEN_COUNT = 128
DECODE_TOKEN_COUNT = 16
TOKENS = list(range(100, 100 + PROMPT_TOKEN_COUNT))
TOKENIZER_DIRECTORY = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "tokenizers" / "gpt2"

Phases = dict[str, Callable[[], object]]


def create_once(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        temporary_path = path.with_name(f"temporary-{path.name}")
        shutil.rmtree(temporary_path, ignore_errors=True)
        temporary_path.mkdir(parents=True)
        write(temporary_path)
        temporary_path.rename(path)
    return path


def save_random_decoder(family: str, directory: Path) -> None:
    torch.manual_seed(0)
    models: Any = transformers.AutoModelForCausalLM
    models.from_config(transformers.AutoConfig.for_model(family, **DECODERS[family])).save_pretrained(
        directory
    )
    shutil.copy(TOKENIZER_DIRECTORY / "tokenizer.json", directory)


class Workload:
    """One model, and a loader for each baseline engine. A loader returns the calls to time."""

    def __init__(self, family: str, runner: Runner) -> None:
        self.family, self.thread_count = family, runner.thread_count
        self.cache_directory = runner.work_directory / "families" / family
        self.is_decoder = family in DECODERS
        if self.is_decoder:
            self.directory = create_once(self.cache_directory / "model", partial(save_random_decoder, family))
            self.network: Any = torch_peer.load_model(str(self.directory), "f32")
        else:
            self.directory = dataclasses.replace(runner, model=ENCODERS[family]).model_directory
            models: Any = (
                transformers.AutoModelForImageClassification if family == "vit" else transformers.AutoModel
            )
            self.network = models.from_pretrained(self.directory, dtype=torch.float32)
        self.input = torch.tensor([TOKENS])
        self.token_counts = {"prefill": len(TOKENS)} | (
            {"decode": DECODE_TOKEN_COUNT} if self.is_decoder else {}
        )
        if family == "vit":
            size = self.network.config.image_size
            self.input = torch.rand(1, 3, size, size)
            self.token_counts["prefill"] = (size // self.network.config.patch_size) ** 2 + 1
        output = self.network(self.input)[0]
        self.expected = (output[:, -1] if self.is_decoder else output).numpy().ravel()

    def check_output(self, output: object) -> None:
        error = np.abs(np.ravel(np.asarray(output)) - self.expected).max()
        if not error < 1e-3 * np.abs(self.expected).max():
            raise BenchmarkError(f"its output differs from PyTorch's by {error:.2g}")

    def load_pytorch(self) -> Phases:
        if not self.is_decoder:
            return {"prefill": partial(self.network, self.input)}
        return {
            "prefill": partial(torch_peer.run_prefill, self.network, TOKENS),
            "decode": partial(torch_peer.run_decode, self.network, TOKENS[:DECODE_TOKEN_COUNT]),
        }

    def load_onnxruntime(self) -> Phases:
        from peers import family_onnx, onnxruntime_peer  # optional

        graph = family_onnx.DecoderGraph if self.is_decoder else family_onnx.EncoderGraph
        path = create_once(
            self.cache_directory / "onnx", lambda output: graph(self.network, len(TOKENS)).save_model(output)
        )
        if not self.is_decoder:
            session = onnxruntime_peer.Session(f"{path}/model.onnx", self.thread_count).session
            run = partial(session.run, None, {"input": self.input.numpy()})
            self.check_output(run())
            return {"prefill": run}
        decoder = onnxruntime_peer.Decoder(str(path), self.thread_count)
        decoder.run_forward(TOKENS[:-1])
        decoder.run_forward(TOKENS[-1:], len(TOKENS) - 1)
        self.check_output(decoder.logits)
        return {
            "prefill": partial(decoder.run_forward, TOKENS),
            "decode": partial(decoder.run_decode, TOKENS[:DECODE_TOKEN_COUNT]),
        }

    def load_ctranslate2(self) -> Phases:
        if self.family in ("vit", "olmo2"):  # it has no converter for these
            return {}
        import ctranslate2  # optional

        from peers.ctranslate2_peer import convert_checkpoint

        path = create_once(
            self.cache_directory / "ctranslate2",
            lambda output: convert_checkpoint(str(self.directory), str(output)),
        )
        options = {"compute_type": "float32", "inter_threads": 1, "intra_threads": self.thread_count}
        if not self.is_decoder:
            run = partial(ctranslate2.Encoder(str(path), **options).forward_batch, [TOKENS])
            self.check_output(run().last_hidden_state)
            return {"prefill": run}
        generator = ctranslate2.Generator(str(path), **options)
        self.check_output(np.asarray(generator.forward_batch([TOKENS]))[0, -1])
        vocabulary = json.loads((path / "vocabulary.json").read_text(encoding="utf-8"))
        prompt = [vocabulary[token] for token in TOKENS]
        generate = partial(generator.generate_batch, end_token=[], include_prompt_in_result=False)
        return {
            "prefill": partial(generate, [prompt], max_length=1),
            "decode": partial(generate, [prompt[:1]], max_length=DECODE_TOKEN_COUNT),
        }


def time_prenorm(runner: Runner, workload: Workload) -> dict[str, float]:
    options = [f"--only={name}" for name in workload.token_counts]
    options += [] if workload.family == "vit" else [f"--prompt-tokens={PROMPT_TOKEN_COUNT}"]
    model = f"{workload.directory}:weights=f32"
    output = runner.run_prenorm("bench", "model", "-m", model, "-n", DECODE_TOKEN_COUNT, "-r", 1, *options)
    return {result["name"]: result["tokens_per_second"] for result in output["results"]}


def time_phases(phases: Phases, token_counts: dict[str, int]) -> dict[str, float]:
    """As in prenorm's `bench model`, an untimed call comes first."""
    speeds = {}
    for name, call in phases.items():
        call()
        start = time.perf_counter()
        call()
        speeds[name] = token_counts[name] / (time.perf_counter() - start)
    return speeds


def measure_family(family: str, runner: Runner, report: Report) -> list[Json]:
    workload = Workload(family, runner)
    timers = {"prenorm": partial(time_prenorm, runner, workload)}
    for engine in ("pytorch", "onnxruntime", "ctranslate2"):
        log_progress(family, engine)
        try:
            timers[engine] = partial(
                time_phases, getattr(workload, f"load_{engine}")(), workload.token_counts
            )
        except Exception as error:  # each engine has its own exception types
            report.add_failure(f"{engine}, {family}", " ".join(str(error).split()) or repr(error))
    best_speeds: dict[str, dict[str, float]] = {name: {} for name in workload.token_counts}
    for _ in range(runner.run_count):
        for engine, timer in list(timers.items()):
            time.sleep(IDLE_SECONDS)
            try:
                for name, speed in timer().items():
                    best_speeds[name][engine] = max(speed, best_speeds[name].get(engine, 0))
            except BenchmarkError as error:
                report.add_failure(f"{engine}, {family}", error)
                del timers[engine]
    return [
        {"family": family, "name": name, "tokens": workload.token_counts[name], "tokens_per_second": speeds}
        for name, speeds in best_speeds.items()
    ]


def measure_families(
    families: list[str], binary: str, work_directory: str, thread_count: int, run_count: int
) -> Json:
    torch.set_num_threads(thread_count)
    runner = Runner(binary, "", Path(work_directory), thread_count, run_count)
    report = Report()
    with torch.inference_mode():
        results = [record for family in families for record in measure_family(family, runner, report)]
    return {"results": results, "failures": report.failures}
