"""A light HTTP client for load on loopback: each client sends its next request when it has the last one's answer."""

import re
import selectors
import socket
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
PATIENCE = 120  # seconds


class Load(NamedTuple):
    seconds: np.ndarray  # of each request
    elapsed: float

    @classmethod
    def joined(cls, parts: Sequence["Load"]) -> "Load":
        return cls(np.concatenate([part.seconds for part in parts]), sum(part.elapsed for part in parts))

    @property
    def rate(self) -> float:
        return len(self.seconds) / self.elapsed

    def quantile(self, share: float) -> float:
        return float(np.quantile(self.seconds, share))


def request(path: str, body: str | None = None) -> bytes:
    if body is None:
        return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode()


def send(port: int, requests: Iterator[bytes], clients: int, count: int, seconds: float = np.inf) -> Load:
    """`count` requests, or as many as start within `seconds`. One that fails, or is degraded, ends the benchmark."""
    waits: list[float] = []
    with selectors.DefaultSelector() as selector:
        for _ in range(clients):
            client = socket.create_connection(("127.0.0.1", port))
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(client, selectors.EVENT_READ)
        began, under_way = time.perf_counter(), {}

        def go_on(client: socket.socket) -> None:
            if len(waits) + len(under_way) < count and time.perf_counter() - began < seconds:
                text = next(requests)
                under_way[client] = time.perf_counter(), bytearray()
                client.sendall(text)
            else:
                selector.unregister(client)
                client.close()

        for key in list(selector.get_map().values()):
            go_on(key.fileobj)
        while under_way:
            for key, _ in selector.select(PATIENCE) or _fail(b"nothing"):
                sent, answer = under_way[key.fileobj]
                answer += key.fileobj.recv(65536) or _fail(answer)
                head, ended, body = answer.partition(b"\r\n\r\n")
                if ended and len(body) >= (int(found[1]) if (found := LENGTH.search(head)) else 0):
                    waits.append(time.perf_counter() - sent)
                    if not head.startswith(b"HTTP/1.1 20") or b'"degraded":true' in body:
                        _fail(answer)
                    del under_way[key.fileobj]
                    go_on(key.fileobj)
    return Load(np.array(waits), time.perf_counter() - began)


def _fail(answer: bytes | bytearray) -> bytes:
    raise SystemExit(f"The server answered {bytes(answer[:500])!r}.")
