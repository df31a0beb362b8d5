"""What every request passes first: its key, the room for it, and the size of its body."""

import asyncio
import hmac
import time
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sparrec.errors import InputError
from sparrec.server import limits
from sparrec.server.errors import Overloaded, refusal
from sparrec.server.metrics import Metrics

WRITE_KEY, READ_KEY = "SPARREC_API_KEY", "SPARREC_READ_KEY"
SHORTEST_KEY = 16
# The posts that only read.
READ_ROUTES = {f"/v1/{name}" for name in ("recommend", "similar", "together", "substitutes", "audience", "explain")}


@dataclass(frozen=True)
class Access:
    write_key: str | None = field(default=None, repr=False)
    read_key: str | None = field(default=None, repr=False)
    no_key: bool = False  # whether any address may do without

    def __post_init__(self) -> None:
        for name, key in ((WRITE_KEY, self.write_key), (READ_KEY, self.read_key)):
            if key and (len(key) < SHORTEST_KEY or not all("!" <= letter <= "~" for letter in key)):
                raise InputError(f"{name} must have at least {SHORTEST_KEY} ASCII characters, and no spaces.")
        if self.read_key and self.read_key == self.write_key:
            raise InputError(f"{READ_KEY} and {WRITE_KEY} are the same, so readers could write. Make them differ.")
        if self.has_keys and self.no_key:
            raise InputError(f"--no-key contradicts the key that is set. Drop it, or unset {WRITE_KEY} and {READ_KEY}.")

    @property
    def has_keys(self) -> bool:
        return bool(self.write_key or self.read_key)

    def check_address(self, host: str) -> None:
        if not (self.has_keys or self.no_key or is_loopback(host)):
            raise InputError(
                f"Others can reach {host or 'every address'}, so it needs a key. Set {WRITE_KEY} to a long secret, "
                "or add --no-key if something else guards the server."
            )

    def refuse(self, method: str, path: str, headers: Headers) -> Response | None:
        if not self.has_keys:
            if self.no_key or not _is_foreign(headers.get("host", "")):
                return None
            return refusal(403, f"Under a public name the server needs {WRITE_KEY}, or else --no-key.", "Host")
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = (token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")).encode()
        writes, reads = (key and hmac.compare_digest(given, key.encode()) for key in (self.write_key, self.read_key))
        if writes or (reads and (method == "GET" or path in READ_ROUTES)):
            return None
        if reads:
            return refusal(403, "This key may only read.", "Authorization")
        challenge = {"WWW-Authenticate": "Bearer"}
        return refusal(401, "Send the API key, as Authorization: Bearer KEY.", "Authorization", challenge)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _is_foreign(header: str) -> bool:
    """A web site can point its own name at loopback, and then have a visitor's browser call this server."""
    try:
        host = urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return True
    return "." in host and not is_loopback(host)


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app, self._access, self._metrics, self._open = app, access, metrics, 0
        metrics.open.set_function(lambda: self._open)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self._open += 1
        try:
            admitted = await self._admit(scope, receive)
            if isinstance(admitted, Response):
                await admitted(scope, receive, noting)
            else:
                await self._app(scope, replaying(admitted, receive), noting)
        finally:
            self._open -= 1
            route = getattr(scope.get("route"), "path", "other")  # never the path itself, of which there is no end
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - began)

    async def _admit(self, scope: Scope, receive: Receive) -> bytes | Response:
        """The whole body, or the refusal."""
        path, headers = scope["path"], Headers(scope=scope)
        is_private = path.startswith("/v1/") or path == "/metrics"
        if is_private and (refused := self._access.refuse(scope["method"], path, headers)):
            return refused
        if self._open > limits.OPEN_REQUESTS and (path not in ("/health", "/metrics") or scope["method"] != "GET"):
            return refusal(503, str(Overloaded()))
        body, more = bytearray(), scope["method"] == "POST"
        size = int(headers.get("content-length", 0))  # the HTTP parser has checked that it is a number
        try:
            async with asyncio.timeout(limits.BODY_SECONDS):
                while more and size <= limits.BODY_BYTES:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        return refusal(400, "body: It was cut short.", "body")
                    body += message.get("body", b"")
                    size, more = len(body), message.get("more_body", False)
        except TimeoutError:
            detail = f"body: It must arrive within {limits.BODY_SECONDS} seconds."
            return refusal(408, detail, "body", {"Connection": "close"})
        if size > limits.BODY_BYTES:
            return refusal(413, f"body: It may have at most {limits.BODY_BYTES:,} bytes. Send less at a time.", "body")
        return bytes(body)


def replaying(body: bytes, receive: Receive) -> Receive:
    waiting: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return waiting.pop() if waiting else await receive()

    return again
