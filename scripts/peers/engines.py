"""The settings of each baseline engine for prefill and decoding."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from peers.llama_server import LlamaServer
from peers.runner import Json, Runner
from peers.timing import measure_phase

PLAIN_PHASES = ("prefill", "decode")
SPECULATIVE_PHASES = ("speculative",)
# By the model's weights. For smaller ones, a draft model costs more than it saves.
DRAFT_WEIGHTS = {"f32": ("q8", "q4"), "bf16": ("q4",)}


class Setting(NamedTuple):
    label: str
    phases: tuple[str, ...]
    measure_speed: Callable[[Json], float]  # takes the arguments of timing.measure_phase


# An engine yields its settings for a weight type, or none if it is unsupported. The stack ends its servers.
Engine = Callable[[Runner, str, ExitStack], Iterator[Setting]]


def create_worker_setting(
    runner: Runner, module: str, label: str, phases: tuple[str, ...], **options: object
) -> Setting:
    def measure_speed(workload: Json) -> float:
        arguments = {"peer_module": module, "options": options | {"thread_count": runner.thread_count}}
        return float(
            runner.call_worker(module, "timing.time_generator", workload=workload, **arguments)["speed"]
        )

    return Setting(label, phases, measure_speed)


def list_pytorch_settings(runner: Runner, weights: str, _: ExitStack) -> Iterator[Setting]:
    # Without bf16 instructions, PyTorch's bf16 prefill takes minutes.
    if weights == "f32" or (weights == "bf16" and runner.has_bf16_instructions):
        create = partial(
            create_worker_setting, runner, "torch_peer", directory=runner.model_directory, weights=weights
        )
        yield create("plain", PLAIN_PHASES, lookup_count=None)
        yield create("n-gram", SPECULATIVE_PHASES, lookup_count=4)


def list_llama_cpp_python_settings(runner: Runner, weights: str, _: ExitStack) -> Iterator[Setting]:
    if runner.llama_directory is None:
        create = partial(create_worker_setting, runner, "llama_peer", path=runner.convert_to_gguf(weights))
        for flash_attention in (False, True):
            yield create(f"flash_attn={flash_attention}", PLAIN_PHASES, flash_attention=flash_attention)


def create_server_setting(
    runner: Runner,
    servers: ExitStack,
    command: tuple[Path, list[object]],
    label: str,
    phases: tuple[str, ...],
    *flags: object,
) -> Setting:
    """`command` is llama-server's directory, and the flags that all of its settings share."""

    @cache
    def start_server() -> LlamaServer:
        server = LlamaServer(runner, command[0], [*command[1], *flags])
        servers.callback(server.process.close)
        server.wait_until_ready()
        return server

    return Setting(label, phases, lambda workload: measure_phase(start_server().generate_tokens, **workload))


def list_llama_server_settings(runner: Runner, weights: str, servers: ExitStack) -> Iterator[Setting]:
    if runner.llama_directory is None:
        return
    flags: list[object] = ["-m", runner.convert_to_gguf(weights), "-fa", "on", "--fit", "off", "--no-webui"]
    create_setting = partial(create_server_setting, runner, servers, (runner.llama_directory, flags))
    yield create_setting("plain", PLAIN_PHASES)
    # The default of 12-grams never matches in a short text.
    ngram_flags = ["--spec-ngram-simple-size-n", 3, "--spec-ngram-simple-size-m", 4]
    yield create_setting("n-gram", SPECULATIVE_PHASES, "--spec-type", "ngram-simple", *ngram_flags)
    for draft in DRAFT_WEIGHTS.get(weights, ()):
        draft_flags = ["-md", runner.convert_to_gguf(draft), "--spec-draft-n-max", 4]
        yield create_setting(
            f"{draft} draft", SPECULATIVE_PHASES, "--spec-type", "draft-simple", *draft_flags
        )


def list_ctranslate2_settings(runner: Runner, weights: str, _: ExitStack) -> Iterator[Setting]:
    if compute_type := {"f32": "float32", "q8": "int8"}.get(weights):
        path = runner.convert_model(
            "ctranslate2_peer.convert_checkpoint", "ctranslate2", directory=runner.model_directory
        )
        yield create_worker_setting(
            runner, "ctranslate2_peer", "plain", PLAIN_PHASES, path=path, compute_type=compute_type
        )


def list_onnxruntime_settings(runner: Runner, weights: str, _: ExitStack) -> Iterator[Setting]:
    if weights != "bf16":
        source = runner.convert_to_gguf("f32")
        path = runner.convert_model(
            "convert_onnx.convert_checkpoint", f"onnx-{weights}", source=source, weights=weights
        )
        yield create_worker_setting(runner, "onnxruntime_peer", "plain", PLAIN_PHASES, path=path)


def list_openvino_settings(runner: Runner, weights: str, _: ExitStack) -> Iterator[Setting]:
    def convert_model(type_name: str) -> str:
        options = {
            "directory": runner.model_directory,
            "source": runner.convert_to_gguf("f32"),
            "weights": type_name,
        }
        return str(
            runner.convert_model("convert_openvino.convert_checkpoint", f"openvino-{type_name}", **options)
        )

    create = partial(create_worker_setting, runner, "openvino_peer", path=convert_model(weights))
    yield create("plain", PLAIN_PHASES)
    yield create("n-gram", SPECULATIVE_PHASES, uses_lookup=True)
    for draft in DRAFT_WEIGHTS.get(weights, ()):
        yield create(f"{draft} draft", SPECULATIVE_PHASES, draft_path=convert_model(draft))


def list_llama_bench_settings(
    binary: str, runner: Runner, weights: str, servers: ExitStack
) -> Iterator[Setting]:
    def measure_speed(flags: list[str], workload: Json) -> float:
        count = workload["token_count"]
        sizes = ["-p", count, "-n", 0] if workload["phase"] == "prefill" else ["-p", 0, "-n", count]
        command = [binary, "-m", runner.convert_to_gguf(weights), "-t", runner.thread_count, "-r", 1]
        return float(json.loads(runner.run_command([*command, *sizes, *flags, "-o", "json"]))[0]["avg_ts"])

    is_ik_llama = "-rtr" in runner.run_command([binary, "--help"])
    repacks = [[], ["-rtr", "1"]] if is_ik_llama else [[]]
    for flags in (["-fa", flash_attention, *repack] for flash_attention in "01" for repack in repacks):
        yield Setting(" ".join(flags), PLAIN_PHASES, partial(measure_speed, flags))
    if is_ik_llama:
        server_flags: list[object] = ["-m", runner.convert_to_gguf(weights), "-fa", "off", "-rtr"]
        create_setting = partial(create_server_setting, runner, servers, (Path(binary).parent, server_flags))
        ngram_type = "ngram-simple:n_max=4,ngram_size_n=3,ngram_size_m=4"
        yield create_setting("n-gram", SPECULATIVE_PHASES, "--spec-type", ngram_type)
        for draft in DRAFT_WEIGHTS.get(weights, ()):
            draft_flags = ["-md", runner.convert_to_gguf(draft), "--spec-type", "draft:n_max=4"]
            yield create_setting(f"{draft} draft", SPECULATIVE_PHASES, *draft_flags)


PEERS: dict[str, Engine] = {
    "llama.cpp": list_llama_server_settings,
    "llama-cpp-python": list_llama_cpp_python_settings,
    "onnxruntime": list_onnxruntime_settings,
    "openvino": list_openvino_settings,
    "ctranslate2": list_ctranslate2_settings,
    "pytorch": list_pytorch_settings,
}
