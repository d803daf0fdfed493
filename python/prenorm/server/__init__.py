"""An OpenAI-compatible server for one model."""

import argparse
import ipaddress
import os
import signal
import sys
from pathlib import Path

import uvicorn

from prenorm.chat_template import ChatTemplate
from prenorm.library import Error
from prenorm.model import Model
from prenorm.server.endpoints import create_app
from prenorm.server.guard import LOOPBACK_HOSTS, Guard


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="prenorm-serve", description=__doc__)
    add = parser.add_argument
    add("-m", "--model", default="gpt2", help="named as on the command line (default: gpt2)")
    add("--alias", help="the model's name in requests (default: the value of --model)")
    add("--host", type=ipaddress.ip_address, default="127.0.0.1", help="an IP address (default: 127.0.0.1)")
    add("--port", type=int, default=8080, help="(default: 8080)")
    add("--api-key", default=os.environ.get("PRENORM_API_KEY"), help="(default: $PRENORM_API_KEY)")
    add("--allowed-host", action="append", default=[], help="a name to accept in the Host header; repeatable")
    add("--max-requests", type=int, default=256, help="running or queued at once (default: 256)")
    add("--chat-template", type=Path, help="a Jinja file that replaces the checkpoint's template")
    add("--device", default="cpu", help="cpu or cuda")
    add("-t", "--threads", type=int, help="(default: the physical cores)")
    add("--offline", action="store_true", help="use only models that are already downloaded")
    arguments = parser.parse_args()
    if arguments.api_key == "":
        parser.error("the API key is empty")
    if not arguments.host.is_loopback and not arguments.api_key:
        parser.error(f"--host {arguments.host} is reachable from other machines, so it needs --api-key")
    if arguments.max_requests < 1 or not 0 <= arguments.port <= 65535:
        parser.error("--max-requests must be positive, and --port 0 to 65535")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    # uvicorn finishes the open requests, and then raises the signal again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        model = Model(arguments.model, arguments.device, threads=arguments.threads, offline=arguments.offline)
        if arguments.chat_template:
            source = arguments.chat_template.read_text(encoding="utf-8-sig")
            model.chat_template = ChatTemplate(model.tokenizer, source)
        app = create_app(model, arguments.alias or arguments.model)
    except (Error, OSError, UnicodeError) as error:
        sys.exit(f"prenorm-serve: {error}")
    hosts = {str(arguments.host), *LOOPBACK_HOSTS, *map(str.lower, arguments.allowed_host)}
    checks_host = arguments.host.is_loopback or arguments.allowed_host
    guard = Guard(app, hosts if checks_host else None, arguments.api_key, arguments.max_requests)
    sys.setswitchinterval(0.001)  # bounds the engine's wait for the GIL after each step
    uvicorn.run(
        guard, host=str(arguments.host), port=arguments.port, lifespan="off", ws="none", access_log=False
    )
