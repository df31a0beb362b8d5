"""The process around the app: its socket, its log, and its end."""

import gc
import logging
import signal
import socket

import uvicorn
from fastapi import FastAPI

from sparrec.errors import InputError
from sparrec.server import limits
from sparrec.training.memory import reuse_freed_memory


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot listen on {host}, port {port} ({error}). Choose another --port or --host.") from None


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def server_of(app: FastAPI) -> uvicorn.Server:
    """There is no log of requests, as an address may hold a user's id, or a key that was put there by mistake."""
    config = uvicorn.Config(
        app,
        access_log=False,
        log_config=None,
        log_level="warning",
        ws="none",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=limits.CONNECTIONS,
        timeout_keep_alive=limits.KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=limits.SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def log_to_standard_error() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("sparrec.server").setLevel(logging.INFO)


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the open requests."""
    server = server_of(app)
    reuse_freed_memory()
    gc.collect()
    gc.freeze()  # a collection that walks all of PyTorch's objects would hold up every request
    for ending in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises the signal again, when all has ended well
        signal.signal(ending, server.handle_exit)
    server.run([listener])
