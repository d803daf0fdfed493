"""The llama-server of llama.cpp or ik_llama.cpp, the one program that has all of their speculative modes."""

import http.client
import json
import socket
import time
from pathlib import Path

from peers.runner import BenchmarkError, Runner
from peers.timing import SAMPLER

HOST = "127.0.0.1"
POLL_SECONDS = 0.05


class LlamaServer:
    def __init__(self, runner: Runner, directory: Path, flags: list[object]) -> None:
        with socket.create_server((HOST, 0)) as listener:
            self.port = listener.getsockname()[1]
        options = ["--host", HOST, "--port", self.port, "-t", runner.thread_count, "-c", 1024, "-np", 1]
        options += ["--cache-ram", 0, "--no-warmup"]
        self.process = runner.start_process([directory / "llama-server", *options, *flags])

    def send_request(self, path: str, body: str | None = None) -> tuple[int, bytes]:
        """Returns the HTTP status, which is 0 if the connection failed, and the response's body."""
        connection = http.client.HTTPConnection(HOST, self.port)
        try:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            return response.status, response.read()
        except ConnectionError:
            return 0, b""
        finally:
            connection.close()

    def wait_until_ready(self) -> None:
        while self.send_request("/health")[0] != http.client.OK:
            if self.process.child.poll() is not None:
                raise self.process.create_error()
            time.sleep(POLL_SECONDS)

    def generate_tokens(self, prompt: list[int], count: int, seed: int) -> None:
        request = SAMPLER | {"prompt": prompt, "n_predict": count, "seed": seed, "min_p": 0}
        request |= {"ignore_eos": True, "cache_prompt": False}
        status, body = self.send_request("/completion", json.dumps(request))
        if status != http.client.OK:
            raise BenchmarkError(f"llama-server returned HTTP status {status}: {body[:200]!r}")
        if (generated_count := json.loads(body)["tokens_predicted"]) != count:
            raise BenchmarkError(f"llama-server generated {generated_count} tokens, not {count}")
