"""Servers for tests, on loopback: one in a thread of this process, or the real command in a process of its own."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx2

from sparrec.server import process as server_process
from sparrec.server.app import create_app
from sparrec.server.service import Service


class Client(httpx2.Client):
    def __init__(self, url, service=None):
        super().__init__(base_url=url, trust_env=False, verify=False, timeout=60)  # no certificates to load
        self.url, self.service = url, service

    def ok(self, path, **body):
        response = self.post(f"/v1/{path}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def ids(self, **body):
        return [item["item_id"] for item in self.ok("recommend", **body)["items"]]


@contextmanager
def serving(models, store, access=None, **options):
    service = Service(models if isinstance(models, list) else [models], store, **options)
    server = server_process.server_of(create_app(service, access))
    with server_process.listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with Client(server_process.address(listener), service) as client:
                yield client
        finally:
            until(lambda: server.started)
            server.should_exit = True
            thread.join()


@contextmanager
def command(*arguments, **variables):
    """The process, and a client of it."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("SPARREC_")}
    line = [sys.executable, "-m", "sparrec", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(
        line, env=own | variables, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            said = process.stderr.readline()
            url = re.search(r"http://127\.0\.0\.1:\d+", said)
            assert url, said
            with Client(url[0]) as client:
                yield process, client
        finally:
            process.kill()


def until(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "It never came about."
        time.sleep(0.02)
