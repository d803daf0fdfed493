"""The checks that precede every endpoint, and the cancellation of a request whose client disconnects."""

import asyncio
import hmac
import re
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from prenorm.server.protocol import ApiError

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
MAX_BODY_BYTES = 4 << 20
BODY_TIMEOUT_SECONDS = 30


async def read_body(request: Request) -> bytes:
    too_large = ApiError(413, f"the request body exceeds the limit of {MAX_BODY_BYTES} bytes")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    # A browser sends this type to another origin only after a CORS preflight, which fails here.
    if request.method == "POST" and not re.match(
        r"(?i)application/json\s*(;|$)", request.headers.get("content-type", "")
    ):
        raise ApiError(415, "Content-Type must be application/json")
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise ApiError(408, f"the request body did not arrive within {BODY_TIMEOUT_SECONDS} s") from None
    return bytes(body)


@dataclass
class Guard:
    """ASGI middleware. `allowed_hosts` stops DNS rebinding; None accepts every Host header."""

    app: ASGIApp
    allowed_hosts: set[str] | None
    api_key: str | None
    max_request_count: int
    request_count: int = 0

    def check_headers(self, request: Request) -> None:
        host = re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]").lower()
        if self.allowed_hosts is not None and host not in self.allowed_hosts:
            raise ApiError(403, f"the Host header {host[:100]!r} is not allowed; see --allowed-host")
        if request.scope["path"] == "/health":
            return
        scheme, _, key = request.headers.get("authorization", "").encode("latin-1").partition(b" ")
        if self.api_key and not (
            scheme.lower() == b"bearer" and hmac.compare_digest(key, self.api_key.encode())
        ):
            raise ApiError(401, "the API key is missing or incorrect", code="invalid_api_key")
        if self.request_count >= self.max_request_count:
            raise ApiError(429, f"the queue is full, at {self.max_request_count} requests; retry later")

    async def run_until_disconnect(self, scope: Scope, receive: Receive, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": await read_body(Request(scope, receive))})
        handler = asyncio.ensure_future(self.app(scope, messages.get, send))
        disconnect = asyncio.ensure_future(receive())
        try:
            await asyncio.wait((handler, disconnect), return_when=asyncio.FIRST_COMPLETED)
            if handler.done():
                handler.result()
        finally:
            handler.cancel()
            disconnect.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self.check_headers(Request(scope))
            self.request_count += 1
            try:
                await self.run_until_disconnect(scope, receive, send)
            finally:
                self.request_count -= 1
        except ApiError as error:
            await error.create_response()(scope, receive, send)
        except ClientDisconnect:
            pass
