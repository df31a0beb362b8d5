"""Times the server on loopback with the ml-1m model, beside a FastAPI wrapper of RecTools and beside the first release.

All figures of a part come from one run, so only the model, the release and RecTools' environment are kept between
runs. Linux only.
"""

import argparse
import io
import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice, product, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from contest import RUNS
from load import Load, request, send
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
RELEASE = "af831c0"
NEW_EVENTS, USERS_A_TURN, PASSES = 5, 400, 5
WORKS = {  # by the passes over a turn's users that they count
    "Asks once, so the network runs for every request": slice(1),
    "Comes again with no further event, so the list is cached": slice(1, None),
    "Asks five times: the two together": slice(None),
}
TRAIN = """
import pathlib, sys, logs, sparrec
log = logs.read(pathlib.Path(sys.argv[1]), "ml-1m")
sparrec.SASRec(epochs=1, early_stopping=False).fit(log, device="cpu", time_limit=5).save(sys.argv[2])
"""  # the weights do not change the time


class Server(NamedTuple):
    port: int
    pid: int
    store: str


class Pass(NamedTuple):
    load: Load
    processor_seconds: float  # the server's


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


@contextmanager
def serving(model_file: Path, folder: str, variables: dict[str, str]) -> Iterator[Server]:
    port = free_port()
    store = f"sqlite:///{folder}/{port}.db"
    command = [sys.executable, "-m", "sparrec", "serve", model_file, "--port", port, "--store", store]
    with running(command, port, variables) as pid:
        yield Server(port, pid, store)


def add_events(port: int, users: list[int], items: Iterator[str]) -> None:
    events = [{"user_id": user, "item_id": item} for user in users for item in islice(items, NEW_EVENTS)]
    batches = [json.dumps({"events": events[first : first + 1000]}) for first in range(0, len(events), 1000)]
    send(port, (request("/v1/events", batch) for batch in batches), 1, len(batches))


def check_recorded(server: Server, served: int) -> None:
    with Store(server.store) as store:
        if (recorded := sum(len(one.items) == K for one in store.lists())) != served:
            raise SystemExit(f"{served:,} lists were served, but {recorded:,} whole ones were recorded.")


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
    model = sparrec.load(model_file)
    with tempfile.TemporaryDirectory(dir=model_file.parent) as folder:
        with serving(model_file, folder, {}) as server:
            medians, stretches, sizes = alone(model, server.port, users), [], []
            # An event without a time happens now, so that no list comes from the cache.
            asking = lists("/v1/recommend", users, seen="hide", history=[{"item_id": model.log.catalog.ids.keys[0]}])
            for done in range(1, STRETCHES + 1):
                stretches.append(send(server.port, asking, CLIENTS, count // STRETCHES))
                sizes.append(_resident(server.pid))
                print(f"{done * count // STRETCHES:,} of {count:,} requests", file=sys.stderr, flush=True)
            add_events(server.port, users, cycle(model.log.catalog.ids.keys))
            fresh = send(server.port, lists("/v1/recommend", users, seen="hide"), CLIENTS, len(users))
        whole = Load.joined(stretches)
        check_recorded(server, (ROUNDS + 1) * ROUND + len(whole.seconds) + len(fresh.seconds))
    return medians, whole, fresh, sizes


def theirs(events: Path, settings: dict[str, object], users: list[int], environments: Path) -> dict[str, Load]:
    port, python = free_port(), python_of("rectools", environments)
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
    loads = {"sparrec, a new event in each request": load, "sparrec, each user once, with five stored events": fresh}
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


def beside_release(model_file: Path, release: Path, users: list[int], items: list[str]) -> str:
    """The two servers take turns, with the same users, so that a busy moment hits both."""
    sides = {"release": {"PYTHONPATH": str(release)}, "now": {}}
    turns: dict[str, list[list[Pass]]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory(dir=model_file.parent) as folder:
        with ExitStack() as stack:
            servers = {side: stack.enter_context(serving(model_file, folder, own)) for side, own in sides.items()}
            for first, (side, server) in product(range(0, len(users), USERS_A_TURN), servers.items()):
                some = users[first : first + USERS_A_TURN]
                add_events(server.port, some, cycle(items))
                turns[side].append([one_pass(server, some) for _ in range(PASSES)])
        for server in servers.values():
            check_recorded(server, PASSES * len(users))
    rows = []
    for work, which in WORKS.items():  # the first turn warms up
        before, after = ([one for turn in turns[side][1:] for one in turn[which]] for side in sides)
        then, now = (Load.joined([one.load for one in passes]) for passes in (before, after))
        costs = (sum(one.processor_seconds for one in passes) / len(now.seconds) for passes in (before, after))
        rows.append(
            {"Each user": work, "Requests": f"{len(now.seconds):,}", f"A second, {RELEASE}": figure(then.rate)}
            | {"A second, now": figure(now.rate), "Times as many": f"**{now.rate / then.rate:.2f}**"}
            | {"CPU time of one, then and now": ", ".join(map(duration, costs))}
        )
    notes = [f"{machine()}. The client shares the machine.", "Every list was recorded, in SQLite."]
    return section(f"{CLIENTS} clients, each user with five new events", rows, notes)


def one_pass(server: Server, users: list[int]) -> Pass:
    began = _processor_seconds(server.pid)
    load = send(server.port, lists("/v1/recommend", users, seen="hide"), CLIENTS, len(users))
    return Pass(load, _processor_seconds(server.pid) - began)


def unpacked_release(folder: Path) -> Path:
    """The folder to import it from."""
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return folder / "src"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--runs", type=Path, default=RUNS, metavar="FOLDER", help="where the model is kept")
    parser.add_argument("--peers", type=Path, metavar="FOLDER", help="where RecTools is installed")
    parser.add_argument("--requests", type=int, default=100_000, metavar="N", help=f"from the {CLIENTS} clients")
    parser.add_argument("--turns", type=int, default=8, metavar="N", help="of each server, beside the release")
    parser.add_argument("--only", choices=["rectools", "release"], help="one part")
    options = parser.parse_args()
    runs, data = options.runs.resolve(), options.data.resolve()
    release, model_file = unpacked_release(runs / RELEASE), runs / f"served-ml-1m-{RELEASE}.sparrec"
    if not model_file.exists():  # the release trains it, so that both servers can open it
        variables = os.environ | {"PYTHONPATH": str(release)}
        subprocess.check_call([sys.executable, "-c", TRAIN, data, model_file], cwd=Path(__file__).parent, env=variables)
    model = sparrec.load(model_file)
    users = np.random.default_rng(0).permutation(list(map(int, model.log.users.keys))).tolist()
    if options.only != "release":
        environments = (options.peers or runs / "peers").resolve()
        peers = theirs(data / "ml-1m" / "events.parquet", model.settings.model_dump(), users, environments)
        print(report(*ours(model_file, users, options.requests), peers))
    if options.only != "rectools":
        some = users[: (options.turns + 1) * USERS_A_TURN]
        print(beside_release(model_file, release, some, model.log.catalog.ids.keys))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _resident(pid: int) -> float:
    return 1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


if __name__ == "__main__":
    main()
