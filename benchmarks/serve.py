"""Times the server on loopback with the ml-1m model, beside a plain FastAPI wrapper around RecTools.

All figures come from one run, so only the model and RecTools' environment are kept between runs. Linux only.
"""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice, repeat
from pathlib import Path

import numpy as np
from contest import RUNS
from load import Load, request, send
from logs import read
from measure import NO_TELEMETRY, machine
from peers import ALLOCATOR, python_of
from tables import duration, figure, section
from timing import K

import sparrec
from sparrec.store import Store

CLIENTS, ROUNDS, ROUND = 32, 10, 100  # the lone calls take turns in rounds, so that a busy moment hits them all
STRETCHES = 10
PEER_SECONDS, START_SECONDS = 10, 180
WEB = ["fastapi", "uvicorn", "uvloop", "httptools"]  # the peer gets the same HTTP stack


@contextmanager
def running(command: Sequence[object], port: int, variables: dict[str, str]) -> Iterator[int]:
    """Gives the server's process id, once it listens."""
    own = {name: value for name, value in os.environ.items() if not name.startswith(("SPARREC_", "MALLOC_"))}
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            list(map(str, command)), cwd=Path(__file__).parent, env=own | variables, stdout=output, stderr=output
        )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise SystemExit(f"{output.read()[-3000:]}\nThe server did not start.")
                time.sleep(0.2)
            yield process.pid
        finally:
            process.terminate()
            process.wait()


def lists(path: str, users: list[int], **more: object) -> Iterator[bytes]:
    return cycle([request(path, json.dumps({"user_id": user, "k": K, **more})) for user in users])


def alone(model: "sparrec.SASRec", port: int, users: list[int]) -> dict[str, float]:
    """Median seconds, for the same users on each side."""
    seconds: dict[str, list[float]] = {"library": [], "empty": [], "server": []}
    for first in range(0, (ROUNDS + 1) * ROUND, ROUND):
        some = users[first : first + ROUND]
        for user in some:
            began = time.perf_counter()
            model.recommend([user], K, seen="hide")
            seconds["library"].append(time.perf_counter() - began)
        seconds["empty"] += send(port, repeat(request("/ping")), 1, ROUND).seconds.tolist()
        seconds["server"] += send(port, lists("/v1/recommend", some, seen="hide"), 1, ROUND).seconds.tolist()
    return {name: float(np.median(values[ROUND:])) for name, values in seconds.items()}  # one round warms up


def ours(model_file: Path, users: list[int], count: int) -> tuple[dict[str, float], Load, Load, list[float]]:
    """The lone medians, the load, the load once every user has new events, and the memory after each stretch."""
    port, model = _free_port(), sparrec.load(model_file)
    with tempfile.TemporaryDirectory(dir=model_file.parent) as folder:
        url = f"sqlite:///{folder}/events.db"
        with running(
            [sys.executable, "-m", "sparrec", "serve", model_file, "--port", port, "--store", url], port, {}
        ) as pid:
            medians, asking = alone(model, port, users), lists("/v1/recommend", users, seen="hide")
            stretches, sizes = [], []
            for done in range(1, STRETCHES + 1):
                stretches.append(send(port, asking, CLIENTS, count // STRETCHES))
                sizes.append(_resident(pid))
                print(f"{done * count // STRETCHES:,} of {count:,} requests", file=sys.stderr, flush=True)
            items, active = cycle(model.log.catalog.ids.keys), users[:1000]
            events = ([{"user_id": user, "item_id": item} for item in islice(items, 5)] for user in active)
            send(port, (request("/v1/events", json.dumps({"events": batch})) for batch in events), 4, len(active))
            fresh = send(port, lists("/v1/recommend", active, seen="hide"), CLIENTS, count // 20)
        whole = Load(np.concatenate([part.seconds for part in stretches]), sum(part.elapsed for part in stretches))
        served = (ROUNDS + 1) * ROUND + len(whole.seconds) + len(fresh.seconds)
        with Store(url) as store:
            if (recorded := sum(len(one.items) == K for one in store.lists())) != served:
                raise SystemExit(f"{served:,} lists were served, but {recorded:,} whole ones were recorded.")
    return medians, whole, fresh, sizes


def theirs(events: Path, settings: dict[str, object], users: list[int], environments: Path) -> dict[str, Load]:
    port, python = _free_port(), python_of("rectools", environments)
    if not any(python.parents[1].glob("lib/*/site-packages/httptools")):
        subprocess.run([python, "-m", "pip", "install", "--quiet", *WEB], check=True)
    loads, command = {}, [python, "-m", "peers.rectools_server", events, port, json.dumps(settings)]
    with running(command, port, ALLOCATOR | NO_TELEMETRY):
        for label, path in (("`async def`", "/loop"), ("`def`", "/threads")):
            send(port, lists(path, users), 1, 5)
            loads[label] = send(port, lists(path, users), CLIENTS, 10**6, PEER_SECONDS)
    return loads


def report(medians: dict[str, float], load: Load, fresh: Load, sizes: list[float], peers: dict[str, Load]) -> str:
    ratio = medians["server"] / (medians["library"] + medians["empty"])
    gain, tail = load.rate / max(peer.rate for peer in peers.values()), load.quantile(0.99) / load.quantile(0.5)
    growth = max(sizes) / sizes[0] - 1
    lone = "{server}, against {library} + {empty}".format(**{name: duration(value) for name, value in medians.items()})
    results = {
        "One client's median, against the library call + an empty route": f"{lone}: {ratio:.2f}×",
        f"Throughput of {CLIENTS} clients, against the faster wrapper": f"{figure(gain)}×",
        "Their p99, against their median": f"{tail:.2f}×",
        f"Memory after {len(load.seconds) // STRETCHES:,} requests, and at most up to {len(load.seconds):,}": (
            f"{sizes[0] / 1e6:.0f} MB, {max(sizes) / 1e6:.0f} MB: {growth:+.1%}"
        ),
    }
    loads = {"sparrec": load, "sparrec, each user with five new events": fresh}
    loads |= {f"RecTools, in a route with {label}": peer for label, peer in peers.items()}
    rows = [
        {"Server": name, "Requests": f"{len(one.seconds):,}", "A second": figure(one.rate)}
        | {"Median": duration(one.quantile(0.5)), "p99": duration(one.quantile(0.99))}
        for name, one in loads.items()
    ]
    summary = [{"Measure": what, "Result": result} for what, result in results.items()]
    notes = [f"{machine()}. The client shares the machine.", "Every list was recorded, in SQLite."]
    sized = f"Memory after each tenth, in MB: {', '.join(f'{size / 1e6:.0f}' for size in sizes)}."
    return section("Serving", summary, [*notes, sized]) + "\n" + section(f"{CLIENTS} clients", rows, [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--runs", type=Path, default=RUNS, metavar="FOLDER", help="where the model is kept")
    parser.add_argument("--peers", type=Path, metavar="FOLDER", help="where RecTools is installed")
    parser.add_argument("--requests", type=int, default=100_000, metavar="N", help=f"from the {CLIENTS} clients")
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    model_file, events = options.runs.resolve() / "served-ml-1m.sparrec", options.data / "ml-1m" / "events.parquet"
    if not model_file.exists():  # the weights do not change the time
        untrained = sparrec.SASRec(epochs=1, early_stopping=False)
        untrained.fit(read(options.data, "ml-1m"), device="cpu", time_limit=15).save(model_file)
    model = sparrec.load(model_file)
    users = np.random.default_rng(0).permutation(list(map(int, model.log.users.keys))).tolist()
    environments = (options.peers or options.runs / "peers").resolve()
    peers = theirs(events.resolve(), model.settings.model_dump(), users, environments)
    print(report(*ours(model_file, users, options.requests), peers))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _resident(pid: int) -> float:
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


if __name__ == "__main__":
    main()
