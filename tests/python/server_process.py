"""Runs prenorm-serve in a child process."""

import http.client
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import openai
from fixtures import ROOT

COMMAND = [sys.executable, "-m", "prenorm.server", "--port=0", "--threads=2"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "python")}


@dataclass
class Server:
    process: subprocess.Popen
    port: int

    def create_client(self, api_key="unused"):
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1", api_key=api_key, max_retries=0, timeout=60
        )

    def open_request(self, path, body=None, headers=None, method=None):
        """Sends a request, and returns the connection without reading the response."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def fetch_json(self, *arguments, **options):
        with self.open_request(*arguments, **options).getresponse() as response:
            assert not any(name.lower().startswith("access-control") for name in response.headers)
            return response.status, json.load(response)

    def wait_for_sequence_count(self, expected):
        deadline = time.monotonic() + 30
        while self.fetch_json("/health")[1]["sequences"] != expected:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@contextmanager
def run_server(model, *flags):
    """The model's name is "test". The server must exit with status 0 and log no exception."""
    command = [*COMMAND, "--alias=test", f"--model={model}", *flags]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r"running on http://[\d.]+:(\d+)", line) for line in process.stderr)
            yield Server(process, int(next(filter(None, matches))[1]))
            process.terminate()
            assert "Traceback" not in process.communicate(timeout=60)[1]
            assert process.returncode == 0
        finally:
            process.kill()
