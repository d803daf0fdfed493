"""Times prenorm-serve beside llama-server, and checks its memory under a long mix of requests."""

import argparse
import http.client
import json
import random
import re
import resource
import socket
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

CHAT_PATH = "/v1/chat/completions"
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0, "ignore_eos": True}
TOKEN_COUNT, TURN_COUNT, TURN_TOKEN_COUNT, CLIENT_COUNT = 96, 10, 16, 16
SAMPLE_TEXT = (Path(__file__).parent.parent / "models" / "sample.txt").read_text()
SENTENCES = [text for text in re.split(r"(?<=\.)\s+", SAMPLE_TEXT) if 60 < len(text) < 160]


def open_request(
    port: int, path: str, body: dict[str, Any] | bytes | None = None
) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, data, {"Content-Type": "application/json"})
    return connection


@contextmanager
def run_server(*command: str) -> Iterator[tuple[int, int]]:
    """Yields the server's port and process id."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen(
        [*command, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    if open_request(port, "/health").getresponse().status == 200:
                        break
                time.sleep(0.1)
            else:
                sys.exit(f"{' '.join(command)} exited with status {process.returncode}")
            yield port, process.pid
        finally:
            process.terminate()


def run_prenorm(model: str, *flags: str) -> Any:
    return run_server(sys.executable, "-m", "prenorm.server", "--model", model, *flags)


def stream_chat(port: int, messages: list[dict[str, str]], token_count: int) -> tuple[float, str]:
    """Returns the seconds to the first text, and the whole text."""
    options = {
        "max_tokens": token_count,
        "seed": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    start_time, first_seconds, text = time.perf_counter(), 0.0, ""
    for line in open_request(port, CHAT_PATH, {"messages": messages, **options, **SAMPLING}).getresponse():
        if line.startswith(b"data: {"):
            chunk = json.loads(line[6:])
            text += "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
            first_seconds = first_seconds or (time.perf_counter() - start_time if text else 0)
    assert chunk["usage"]["completion_tokens"] == token_count
    return first_seconds, text


def create_question(generator: random.Random) -> dict[str, str]:
    return {"role": "user", "content": f"{generator.choice(SENTENCES)} What happens next?"}


def measure_throughput(client_count: int, port: int, generator: random.Random) -> float:
    request_count = max(client_count, 2)
    chats = [[create_question(generator)] for _ in range(request_count)]
    start_time = time.perf_counter()
    with ThreadPoolExecutor(client_count) as executor:
        list(executor.map(lambda messages: stream_chat(port, messages, TOKEN_COUNT), chats))
    return request_count * TOKEN_COUNT / (time.perf_counter() - start_time)


def measure_last_turn_ms(port: int, generator: random.Random) -> float:
    messages = []
    for _ in range(TURN_COUNT):
        messages.append(create_question(generator))
        seconds, text = stream_chat(port, messages, TURN_TOKEN_COUNT)
        messages.append({"role": "assistant", "content": text})
    return seconds * 1e3


MEASUREMENTS: dict[str, Callable[[int, random.Random], float]] = {
    "1 client, tokens/s": partial(measure_throughput, 1),
    f"{CLIENT_COUNT} clients, tokens/s": partial(measure_throughput, CLIENT_COUNT),
    "first token of the tenth turn, ms": measure_last_turn_ms,
}


def compare_servers(arguments: argparse.Namespace) -> None:
    threads = ("--threads", str(arguments.threads))
    llama_flags = (
        "--model",
        arguments.gguf,
        "--parallel",
        str(CLIENT_COUNT),
        "--ctx-size",
        str(1024 * CLIENT_COUNT),
    )
    results: dict[tuple[str, int], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        servers = (
            run_prenorm(arguments.model, *threads),
            run_server(arguments.llama_server, *llama_flags, *threads),
        )
        ports = [stack.enter_context(server)[0] for server in servers]
        for port in ports:
            stream_chat(port, [{"role": "user", "content": "Hello"}], TOKEN_COUNT)
        for round_index in range(arguments.rounds):
            for name, measure in MEASUREMENTS.items():
                for port in ports:
                    results[name, port].append(measure(port, random.Random(f"{round_index} {name}")))
    print("| | prenorm-serve | llama-server | ratio |\n|---|--:|--:|--:|")
    for name in MEASUREMENTS:
        ours, theirs = (results[name, port] for port in ports)
        cells = " | ".join(
            f"{statistics.median(v):.0f} ({min(v):.0f} to {max(v):.0f})" for v in (ours, theirs)
        )
        print(f"| {name} | {cells} | {statistics.median(ours) / statistics.median(theirs):.2f} |")


def send_mixed_request(port: int, seed: int) -> bool:
    """Returns whether the server responded as it should."""
    generator = random.Random(seed)
    kind = generator.choice(("whole", "streamed", "echoed", "disconnect", "malformed", "unsupported"))
    body = {"prompt": generator.choice(SENTENCES), "max_tokens": generator.randrange(1, 20), "seed": seed}
    if kind == "disconnect":
        connection = open_request(
            port, "/v1/completions", body | {"max_tokens": 90, "n": 4, "stream": seed % 2 == 0}
        )
        time.sleep(generator.random() * 0.01)
        connection.close()
        return True
    extras: dict[str, dict[str, Any]] = {
        "streamed": {"stream": True},
        "echoed": {"echo": True, "logprobs": 3},
        "unsupported": {"best_of": 2},
    }
    data = json.dumps(body | extras.get(kind, {})).encode()
    response = open_request(
        port, "/v1/completions", data[: generator.randrange(len(data))] if kind == "malformed" else data
    ).getresponse()
    is_error = kind in ("malformed", "unsupported")
    return (
        response.status == (400 if is_error else 200)
        and (b'"error"' if is_error else b'"finish_reason"') in response.read()
    )


def run_soak_test(arguments: argparse.Namespace) -> None:
    failure_count, interval = 0, arguments.requests // 10
    with run_prenorm(arguments.model) as (port, pid), ThreadPoolExecutor(CLIENT_COUNT) as executor:
        for start in range(0, arguments.requests, interval):
            failure_count += interval - sum(
                executor.map(partial(send_mixed_request, port), range(start, start + interval))
            )
            resident_bytes = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()
            print(
                f"{start + interval} requests: {failure_count} failures, {resident_bytes / 1e6:.1f} MB",
                flush=True,
            )
    sys.exit(failure_count != 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    compare = commands.add_parser("compare", help="throughput and first-token time, in alternation")
    compare.add_argument("llama_server", help="the path of llama-server")
    compare.add_argument("gguf", help="the same model, in the same weight format")
    compare.add_argument("-m", "--model", default="SmolLM2-135M-Instruct")
    compare.add_argument("-t", "--threads", type=int, default=2)
    compare.add_argument("-r", "--rounds", type=int, default=3)
    compare.set_defaults(run=compare_servers)
    soak = commands.add_parser("soak", help="mixed requests, with disconnects and malformed bodies")
    soak.add_argument("-m", "--model", default="random:width=64,heads=2,layers=2,context=512")
    soak.add_argument("-n", "--requests", type=int, default=10000)
    soak.set_defaults(run=run_soak_test)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
