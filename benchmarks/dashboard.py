"""Times `GET /v1/stats` on a store with a year of generated traffic, and what it costs the lists.

The store begins in the first release's schema, so the upgrade, the first counting and expiry are timed too. Linux only.
"""

import argparse
import json
import shutil
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from alembic import command
from load import Load, send
from measure import machine
from serve import free_port, lists, running
from sqlalchemy import create_engine
from tables import duration, memory, section

import sparrec
from sparrec.data.clock import DAY
from sparrec.simulation.shop import demo_shop
from sparrec.store import Store, counting, migrations, now
from sparrec.store.connection import parse_url

DAYS, ITEMS, PLACEMENTS, MODELS = 365, 50_000, 8, ("old", "new")
EVENTS_A_LIST, EVENTS_A_PURCHASE, EVENTS_A_USER = 4, 20, 10
ROUNDS, ROUND_SECONDS, KEPT_DAYS = 6, 5, 180


def execute(url: str, *statements: str) -> None:
    engine = create_engine(parse_url(url))
    with engine.begin() as connection:
        if url.startswith("sqlite"):
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            connection.exec_driver_sql("PRAGMA cache_size = -2000000")
        for statement in statements:
            connection.exec_driver_sql(statement if url.startswith("sqlite") else statement.replace("%", "%%"))
    engine.dispose()


def fill(url: str, events: int) -> None:
    """Each list gets a click and three other events, of which one in five is a purchase of the clicked item."""
    engine, config = create_engine(parse_url(url)), migrations._config()
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "1")
    engine.dispose()
    start, step = now() - (DAYS - 1) * DAY, (DAYS - 1) * DAY // events
    user = f"(n / {EVENTS_A_LIST} * 7919 % {events // EVENTS_A_USER})"
    list_id, item = f"'list-' || (1000000000 + n / {EVENTS_A_LIST})", f"(n / {EVENTS_A_LIST} * 31 % {ITEMS})"
    shown = """ || '", "' || """.join(f"(({item} + {place}) % {ITEMS})" for place in range(10))

    def numbers(every: int) -> str:
        counting_up = f"SELECT n + {every} FROM numbers WHERE n + {every} < {events}"
        return f"WITH RECURSIVE numbers(n) AS (SELECT CAST(0 AS BIGINT) UNION ALL {counting_up})"

    execute(
        url,
        f"INSERT INTO sparrec_shares (since, shares) VALUES ({start}, '{json.dumps(dict.fromkeys(MODELS, 0.5))}')",
        f"""{numbers(EVENTS_A_LIST)} INSERT INTO sparrec_lists (list_id, user_id, model, timestamp, items, propensities)
        SELECT {list_id}, 'u' || {user}, CASE {user} % 2 WHEN 0 THEN 'old' ELSE 'new' END, {start} + n * {step},
            '["' || {shown} || '"]', '{[1.0] * 10}' FROM numbers""",
        f"""{numbers(1)} INSERT INTO sparrec_events (user_id, item_id, event, timestamp, received, list_id, price)
        SELECT 'u' || {user}, '' || {item}, CASE n % {EVENTS_A_PURCHASE} WHEN 1 THEN 'purchase' ELSE 'view' END,
            {start} + n * {step}, {start} + n * {step}, CASE n % {EVENTS_A_LIST} WHEN 0 THEN {list_id} END, 2.5
        FROM numbers""",
    )


def stats(port: int, days: int) -> tuple[float, dict[str, Any]]:
    began = time.perf_counter()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/v1/stats?days={days}") as answer:
        body = answer.read()
    return time.perf_counter() - began, json.loads(body)


@contextmanager
def watched(port: int) -> Iterator[None]:
    """Someone opens a year's figures once a second."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(max(0, 1 - stats(port, DAYS)[0])):
            pass

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def measure(url: str, events: int, folder: Path) -> str:
    sparrec.SASRec(epochs=1, early_stopping=False).fit(sparrec.read(*demo_shop()), device="cpu").save(
        old := folder / "old.sparrec"
    )
    port, new = free_port(), shutil.copy(old, folder / "new.sparrec")
    line = [sys.executable, "-m", "sparrec", "serve", old, new, "--port", port, "--store", url]
    # An event without a time happens now, so that no list comes from the cache.
    users = [f"visitor-{number}" for number in range(1, 1001)]
    asking = lists("/v1/recommend", users, placement="home", history=[{"item_id": "P001"}])
    times, loads = dict[str, float](), dict[str, Load]()

    def some_lists() -> Load:
        return send(port, asking, 1, 10**9, ROUND_SECONDS)

    fill(url, events)
    began = time.perf_counter()
    Store(url).close()
    times["Upgrading the store, once"] = time.perf_counter() - began
    spread = f"placement = 'place-' || (id % {PLACEMENTS}), fallback = id % 9 = 0, milliseconds = 1 + id % 97"
    execute(url, f"UPDATE sparrec_lists SET {spread}", *["ANALYZE"] * url.startswith("postgres"))

    with running(line, port, {}), Store(url) as store:
        began = time.perf_counter()
        times["`/v1/stats`, while the old rows are counted"] = stats(port, 30)[0]
        during = []
        while (behind := store.read(counting.uncounted)) > 10_000:
            print(f"{behind:,} rows to count", file=sys.stderr, flush=True)
            during.append(some_lists())
            time.sleep(4 * ROUND_SECONDS)
        times["Counting the old rows, once"] = time.perf_counter() - began
        if during:
            loads["While the old rows are counted"] = Load.joined(during)
    with running(line, port, {}):
        times["`/v1/stats`, first after a restart"] = stats(port, 30)[0]
        for days in (30, DAYS):
            times[f"`/v1/stats?days={days}`, median of five"] = np.median([stats(port, days)[0] for _ in range(5)])
        before = stats(port, 2 * DAYS)[1]
        found, expected = before["totals"], (events // EVENTS_A_LIST, events // EVENTS_A_PURCHASE)
        if (found["clicks"], found["purchases"]) != expected:
            raise SystemExit(f"The figures are {found}, and should have {expected} clicks and purchases.")
        quiet, busy = [], []
        for _ in range(ROUNDS):
            quiet.append(some_lists())
            with watched(port):
                busy.append(some_lists())
        loads = {
            "Alone": Load.joined(quiet),
            "While a year's figures are opened once a second": Load.joined(busy),
        } | loads
    with running([*line, "--keep-lists", KEPT_DAYS, "--keep-events", KEPT_DAYS], port, {}):
        time.sleep(ROUND_SECONDS)
        loads["While half a year's rows expire"] = Load.joined([some_lists() for _ in range(ROUNDS)])
        if stats(port, 2 * DAYS)[1]["shop"] != before["shop"]:
            raise SystemExit("Expiry has changed the figures.")

    alone = loads["Alone"].quantile(0.5)
    rows = [
        {"Lists for one client": name, "Median": duration(load.quantile(0.5)), "p99": duration(load.quantile(0.99))}
        | {"Median, against alone": f"{load.quantile(0.5) / alone:.2f}"}
        for name, load in loads.items()
    ]
    sizes = f"{events:,} events, {events // EVENTS_A_LIST:,} lists and {events // EVENTS_A_USER:,} users in an A/B test"
    notes = [f"{sizes}: {memory(before['store']['bytes'])}.", machine()]
    steps = [{"Step": name, "Time": duration(seconds)} for name, seconds in times.items()]
    return section("The dashboard", steps, notes) + "\n" + section("Lists meanwhile", rows, [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--store", help="the URL of an empty PostgreSQL database; by default, a temporary SQLite file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(measure(options.store or f"sqlite:///{folder}/events.db", options.events, Path(folder)))


if __name__ == "__main__":
    main()
