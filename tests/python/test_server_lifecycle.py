"""Start-up checks, authentication, the queue limit, disconnects and shutdown."""

import json
import subprocess

import openai
import pytest
from server_process import COMMAND, ENVIRONMENT, run_server

MODEL = "random:context=100000,layers=2"
LONG_REQUEST = {"prompt": "a", "max_tokens": 90000, "n": 20}  # hours of work


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--host=0.0.0.0"], 2, "needs --api-key"),
        (["--api-key="], 2, "empty"),
        (["-m", "./absent"], 1, "absent"),
    ],
)
def test_bad_flags_stop_the_start(flags, status, message):
    result = subprocess.run(
        [*COMMAND, *flags], env=ENVIRONMENT, capture_output=True, text=True, timeout=60, check=False
    )
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (
        status,
        True,
        False,
    )


def test_api_key_and_allowed_host():
    with run_server(MODEL, "--api-key=secret", "--allowed-host=Proxy.example") as server:
        assert server.create_client("secret").models.retrieve("test").id == "test"
        with pytest.raises(openai.AuthenticationError):
            server.create_client("secre").models.list()
        assert server.fetch_json("/v1/models")[0] == 401
        assert server.fetch_json("/health", headers={"Host": "proxy.example:80"})[0] == 200


def test_queue_limit_disconnect_and_shutdown():
    with run_server(MODEL, "--max-requests=2") as server:
        connections = [
            server.open_request("/v1/completions", LONG_REQUEST | {"stream": s}) for s in (True, False)
        ]
        server.wait_for_sequence_count(40)
        assert server.fetch_json("/v1/completions", {"prompt": "a"})[0] == 429
        for connection, remaining_count in zip(connections, (20, 0), strict=True):
            connection.close()
            server.wait_for_sequence_count(remaining_count)

        connection = server.open_request("/v1/completions", {"prompt": "a", "max_tokens": 1500, "n": 2})
        server.wait_for_sequence_count(2)
        server.process.terminate()
        assert json.load(connection.getresponse())["usage"]["completion_tokens"] == 3000
        assert server.process.wait(60) == 0
