"""The real command, ended gently and by force."""

import json
import random
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx2
import pytest
from serving import command, until

from sparrec.store import Store

BATCH, WRITERS, KEY = 5, 3, "key-0123456789abcdef"


def batch(number):
    return [{"user_id": number, "item_id": place, "event_id": f"{number}-{place}"} for place in range(BATCH)]


def write_until_killed(client, numbers, acknowledged):
    """Gives the batch that got no answer."""
    for number in numbers:
        try:
            client.ok("events", events=batch(number))
        except httpx2.TransportError:
            return number
        acknowledged.append(number)
    raise AssertionError


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_sigkill_during_writes_loses_and_doubles_nothing(popular, store_url, kills):
    rng, numbers, acknowledged, unsure = random.Random(0), count(), [], []
    for _ in range(kills):
        with ThreadPoolExecutor(WRITERS) as pool, command(popular, "--store", store_url) as (process, client):
            for number in [*unsure, *acknowledged[-2:]]:  # as a shop would that is not sure of them
                client.ok("events", events=batch(number))
            acknowledged += unsure
            enough = len(acknowledged) + rng.randint(3, 20)
            writers = [pool.submit(write_until_killed, client, numbers, acknowledged) for _ in range(WRITERS)]
            until(lambda done=acknowledged, enough=enough: len(done) >= enough)
            time.sleep(rng.random() / 50)
            process.kill()
            unsure = [writer.result() for writer in writers]
        with Store(store_url) as store:
            stored = Counter(int(event.user_id) for event in store.events_after(limit=10**6))
        assert set(acknowledged) <= set(stored) <= {*acknowledged, *unsure}
        assert set(stored.values()) == {BATCH}


def test_sigterm_lets_open_requests_finish_and_no_key_is_logged(popular, sqlite):
    body = json.dumps({"user_id": "anna"}).encode()
    head = f"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {KEY}\r\nContent-Type: application/json\r\n"
    with command(popular, "--store", sqlite, SPARREC_API_KEY=KEY) as (process, client):
        address = ("127.0.0.1", client.base_url.port)

        def has_closed():
            with socket.socket() as probe:
                return probe.connect_ex(address) != 0

        assert client.get("/v1/models", params={"key": KEY}).status_code == 401
        with socket.create_connection(address, timeout=60) as raw:
            raw.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:5])
            until(lambda: "sparrec_open_requests 2.0" in client.get("/metrics", headers={"X-API-Key": KEY}).text)
            process.terminate()
            until(has_closed)
            raw.sendall(body[5:])
            answer = json.loads(raw.makefile("rb").read().partition(b"\r\n\r\n")[2])
        assert KEY not in "".join(process.communicate(timeout=60))
        assert process.returncode == 0
    with Store(sqlite) as store:
        assert [(served.list_id, len(served.items)) for served in store.lists()] == [(answer["list_id"], 10)]
