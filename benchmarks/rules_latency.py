"""Times a request with a cart and three rules against a plain one, in Python and over HTTP on loopback. Linux only.

No user is asked for twice, so no list and no score comes from a cache. The kinds of request take turns in rounds.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from load import request, send
from measure import machine
from serve import serving
from tables import duration, section
from timing import K

import sparrec
from sparrec.data import Labels, Numbers
from sparrec.recommender import Recommender

CART, ROUND = 3, 20  # items; requests of one kind in a row
Body = dict[str, Any]


def three_rules(log: sparrec.EventLog) -> Body:
    """A filter, a boost and a limit or, where the items have no categories, a filter, a blocked item and a pin."""
    columns, busiest = log.catalog.current, [log.catalog.ids.keys[row] for row in np.argsort(-np.bincount(log.items))]
    labels = sorted(
        (name for name, column in columns.items() if isinstance(column, Labels) and len(column.names) > 1),
        key=lambda name: len(columns[name].names),
    )
    numbers = [name for name, column in columns.items() if isinstance(column, Numbers)]
    if not labels and not numbers:
        raise SystemExit("The model's items have no category and no number. Give it one with sparrec add-items.")
    if numbers:
        where = {numbers[0]: {"le": float(np.nanquantile(columns[numbers[0]].values, 0.8))}}
    else:
        where = {labels[0]: {"not": [_by_frequency(columns[labels[0]])[-1]]}}
    if not labels:
        cheapest = log.catalog.ids.keys[np.nanargmin(columns[numbers[0]].values)]  # which passes the filter
        return {"where": where, "block": busiest[:1], "pin": {"1": cheapest}}
    boost = [{"where": {labels[0]: _by_frequency(columns[labels[0]])[0]}, "by": 1.5}]
    return {"where": where, "boost": boost, "at_most": {labels[len(labels) // 2]: 2}}


def bodies(log: sparrec.EventLog, rules: Body, count: int) -> dict[str, list[Body]]:
    """By kind. A cart has some items of its user's last events."""
    rng, keys = np.random.default_rng(0), log.catalog.ids.keys
    users = rng.permutation(np.flatnonzero(log.lengths >= CART))
    if (count := min(count + ROUND, len(users) // 3) // ROUND * ROUND) < 2 * ROUND:
        raise SystemExit(f"The model needs at least {6 * ROUND} users with {CART} events.")
    plain = [{"user_id": log.users.keys[user]} for user in users[: 3 * count]]
    carts = [{"cart": [keys[item] for item in log.items[end - CART : end]]} for end in log.offsets[users + 1]]
    return {
        "Plain": plain[:count],
        "A cart": [plain[at] | carts[at] for at in range(count, 2 * count)],
        "A cart and three rules": [plain[at] | carts[at] | rules for at in range(2 * count, 3 * count)],
    }


def medians(kinds: dict[str, list[Body]], timed: Callable[[list[Body]], Sequence[float]]) -> dict[str, float]:
    seconds: dict[str, list[float]] = {kind: [] for kind in kinds}
    for first in range(0, len(kinds["Plain"]), ROUND):
        for kind, own in kinds.items():
            seconds[kind] += timed(own[first : first + ROUND])
    return {kind: float(np.median(own[ROUND:])) for kind, own in seconds.items()}  # one round warms up


def in_python(model: Recommender[Any], body: Body) -> float:
    options = {name: value for name, value in body.items() if name != "user_id"}
    began = time.perf_counter()
    model.recommend([body["user_id"]], K, **options)
    return time.perf_counter() - began


def over_http(port: int, some: list[Body]) -> list[float]:
    requests = (request("/v1/recommend", json.dumps(body | {"k": K})) for body in some)
    return send(port, requests, 1, len(some)).seconds.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("--requests", type=int, default=500, metavar="N", help="of each kind, if there are the users")
    parser.add_argument("--rules", type=json.loads, metavar="JSON", help="by default, made from the items' columns")
    options = parser.parse_args()
    model = sparrec.load(options.model)
    rules = options.rules or three_rules(model.log)
    kinds = bodies(model.log, rules, options.requests)
    results = {"In Python": medians(kinds, lambda some: [in_python(model, body) for body in some])}
    with tempfile.TemporaryDirectory() as folder, serving(options.model.resolve(), folder, {}) as server:
        results["Over HTTP"] = medians(kinds, lambda some: over_http(server.port, some))
    rows = [
        {"Request": kind}
        | {way: f"{duration(own[kind])}, {own[kind] / own['Plain']:.2f}×" for way, own in results.items()}
        for kind in kinds
    ]
    notes = [
        f"Medians of {len(kinds['Plain']) - ROUND:,} requests, and their ratio to the plain one's. {machine()}.",
        f"{model.name}, with {len(model.log.catalog):,} items. The rules: `{json.dumps(rules)}`",
    ]
    print(section("A cart and three rules", rows, notes))


def _by_frequency(column: Labels) -> list[str]:
    return [column.names[code] for code in np.argsort(-np.bincount(column.codes))]


if __name__ == "__main__":
    main()
