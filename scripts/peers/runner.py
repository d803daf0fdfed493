"""Runs prenorm and the baseline engines as processes with equal thread counts."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# glibc keeps freed memory, so an engine that allocates its outputs has no page faults in each call.
MALLOC_TUNABLES = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"
GGUF_TYPES = {"f32": "F32", "bf16": "BF16", "q8": "Q8_0", "q4": "Q4_0", "q4_k_m": "Q4_K_M"}


class BenchmarkError(Exception):
    """A program is missing or failed. The message is one line."""


class Process:
    """A child process. Its stderr is kept for the error message."""

    def __init__(self, command: Sequence[object], environment: dict[str, str]) -> None:
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (closed in `close`)
        pipes: Json = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        try:
            self.child = subprocess.Popen(
                list(map(str, command)), env=environment, encoding="utf-8", errors="replace", **pipes
            )
        except OSError as error:
            raise BenchmarkError(f"missing: {command[0]}: {error.strerror}") from error

    def create_error(self) -> BenchmarkError:
        """Waits for the process to exit, and describes its failure."""
        status = self.child.wait()
        self.log.seek(0)
        last_line = (self.log.read().strip().splitlines() or ["no message"])[-1]
        cause = "missing" if last_line.startswith("ModuleNotFoundError") else f"failed with status {status}"
        return BenchmarkError(f"{cause}: {last_line}")

    def call_function(self, function: str, **arguments: object) -> Json:
        """Calls "module.function" of this package in a process from Runner.start_worker."""
        assert self.child.stdin
        assert self.child.stdout
        print(json.dumps([function, arguments], default=str), file=self.child.stdin, flush=True)
        if not (line := self.child.stdout.readline()):
            raise self.create_error()
        result: Json = json.loads(line)
        return result

    def close(self) -> None:
        self.child.kill()
        self.child.wait()
        self.log.close()


@dataclass(frozen=True)
class Runner:
    binary: str
    model: str
    work_directory: Path
    thread_count: int
    run_count: int
    llama_directory: Path | None = None  # of llama.cpp's programs; None selects llama-cpp-python
    workers: dict[str, Process] = field(default_factory=dict)  # by module

    def start_process(self, command: Sequence[object], **variables: str) -> Process:
        """Variables that restrict OpenBLAS's kernels are removed from the environment."""
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
        }
        thread_variables = {
            f"{library}_NUM_THREADS": str(self.thread_count) for library in ("OMP", "MKL", "OPENBLAS")
        }
        return Process(command, inherited | thread_variables | variables)

    def start_worker(self) -> Process:
        return self.start_process(
            [sys.executable, "-m", "peers"],
            PYTHONPATH=str(Path(__file__).resolve().parent.parent),
            GLIBC_TUNABLES=MALLOC_TUNABLES,
            TORCHINDUCTOR_CACHE_DIR=str(self.work_directory / "inductor"),
        )

    def run_command(self, command: Sequence[object], stdin: str = "") -> str:
        """Returns the stdout of `command`."""
        with closing(self.start_process(command)) as process:
            output, _ = process.child.communicate(stdin)
            if process.child.returncode != 0:
                raise process.create_error()
        return str(output)

    def run_prenorm(self, *arguments: object) -> Json:
        log_progress("prenorm", *arguments)
        result: Json = json.loads(
            self.run_command([self.binary, *arguments, "-t", self.thread_count, "-q", "--json"])
        )
        return result

    def call_function(self, function: str, **arguments: object) -> Json:
        """Calls "module.function" of this package in a new process."""
        log_progress(function, *(f"{k}={v}" for k, v in arguments.items() if not isinstance(v, list | Path)))
        with closing(self.start_worker()) as worker:
            return worker.call_function(function, **arguments)

    def call_worker(self, module: str, function: str, **arguments: object) -> Json:
        """Calls `function` in the long-lived process of `module`, where loaded models stay cached."""
        if module not in self.workers or self.workers[module].child.poll() is not None:
            self.workers[module] = self.start_worker()
        return self.workers[module].call_function(function, **arguments)

    def close(self) -> None:
        for worker in self.workers.values():
            worker.close()
        self.workers.clear()

    def time_function(self, function: str, **arguments: object) -> Json:
        return self.call_function(
            function, thread_count=self.thread_count, run_count=self.run_count, **arguments
        )

    @cached_property
    def model_directory(self) -> Path:
        if Path(self.model).is_dir():
            return Path(self.model).resolve()
        return Path(self.run_prenorm("pull", self.model)["path"])

    @cached_property
    def limits(self) -> dict[str, float]:
        return {result["name"]: result["value"] for result in self.run_prenorm("bench", "limits")["results"]}

    @property
    def has_bf16_instructions(self) -> bool:
        return self.limits["bf16_flops"] > 1.5 * self.limits["f32_flops"]

    def create_once(self, name: str, write: Callable[[Path], object]) -> Path:
        """Returns the path of the model in another engine's format. Calls `write` if it is missing."""
        path = self.work_directory / re.sub(r"[^\w.-]+", "--", str(self.model_directory).strip("/")) / name
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path = path.with_name(f"temporary-{name}")
            write(temporary_path)
            temporary_path.rename(path)
        return path

    def convert_model(self, function: str, name: str, **arguments: object) -> Path:
        return self.create_once(name, lambda path: self.call_function(function, output=path, **arguments))

    def convert_to_gguf(self, weights: str, is_tied: bool = False) -> Path:
        """A tied head makes the smallest file, but ik_llama.cpp cannot load GPT-2 with one."""
        name = f"{weights}-tied.gguf" if is_tied else f"{weights}.gguf"
        if weights == "f32":
            return self.convert_model(
                "convert_gguf.convert_checkpoint", name, directory=self.model_directory, is_tied=is_tied
            )
        source, gguf_type = self.convert_to_gguf("f32", is_tied), GGUF_TYPES[weights]
        if self.llama_directory is None:
            return self.convert_model("llama_peer.quantize_model", name, source=source, gguf_type=gguf_type)
        program = self.llama_directory / "llama-quantize"
        return self.create_once(name, lambda path: self.run_command([program, source, path, gguf_type]))


def log_progress(*values: object) -> None:
    print(*values, file=sys.stderr, flush=True)
