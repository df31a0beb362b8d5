"""`GET /v1/stats`: what the lists earned on all servers, from the store, and how this server is."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, date, datetime, timedelta
from operator import itemgetter
from typing import Any

from sparrec.data.clock import DAY, SECOND
from sparrec.evaluation.ab_readout import readout
from sparrec.server import handlers
from sparrec.server.recommendations import Answer
from sparrec.server.service import Service
from sparrec.store import Store, StoreUnavailable, counting, figures, now

ATTRIBUTION = (
    "A click counts for the list whose list_id it quotes. So does a purchase; one that quotes none counts for the last "
    f"list from which that user clicked or carted that item in the {counting.ATTRIBUTION_DAYS} days before. Revenue is "
    "price times quantity, and returns are not subtracted. An event counts on its own day, in UTC. Some of these "
    "purchases would have happened without the list: only an A/B test tells what a model adds."
)
QUANTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
OUTCOMES = ("lists", "clicks", "purchases", "revenue")

Row = dict[str, Any]


class Tally:
    """The figures of some lists."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self.latencies: Counter[float] = Counter()  # lists, by the bound that they kept to

    def figures(self) -> Row:
        sums, timed = self.sums, self.latencies.total()  # an earlier release noted neither latency nor fallbacks
        return _outcomes(sums) | {
            "click_rate": _share(sums["clicks"], sums["lists"]),
            "fallback_share": _share(sums["fallbacks"], timed),
            "latency_ms": {name: self._quantile(share * timed) for name, share in QUANTILES.items()} if timed else None,
        }

    def _quantile(self, lists: float) -> float:
        for bound in sorted(self.latencies):
            if (lists := lists - self.latencies[bound]) <= 0:
                break
        return bound


def stats(service: Service, days: int) -> Answer:
    last = now() // DAY
    first, store_client, keep = last - days + 1, service.store_client, service.bookkeeper.keep
    service.bookkeeper.catch_up()
    health: Row = {"name": store_client.name, "waiting_lists": store_client.waiting_lists}
    health |= {"keep_lists_days": keep.lists, "keep_events_days": keep.events}
    try:
        store = store_client.store
        counted = _counted(service, store.read(figures.figures_of, first, last), range(first, last + 1))
        counted["ab"] = _ab(store)
        health |= {
            "status": "ok" if store_client.healthy else "read-only",
            "problem": store_client.write_problem or service.bookkeeper.problem,
            "bytes": store.read(figures.bytes_in_use),
            "last_event": _moment(store.read(figures.last_received)),
            "uncounted": store.read(counting.uncounted),
        }
    except StoreUnavailable as error:
        counted = dict.fromkeys(["totals", "shop", "ab"]) | {
            name: [] for name in ("days", "placements", "models", "rows")
        }
        health |= {"status": "away", "problem": str(error), "bytes": None, "last_event": None, "uncounted": 0}
    lineup = handlers.models(service)
    served = [
        row
        | {
            "trained": _moment(int(arm.written * SECOND)),
            "age_days": max(0, time.time() - arm.written) * SECOND / DAY,
            "newest_event": _moment(arm.newest_event),
        }
        for row, arm in zip(lineup["models"], service.pool.arms, strict=True)
    ]
    period = {"first_day": _date(first), "last_day": _date(last), "attribution": ATTRIBUTION}
    return period | counted | {"served": served, "placements_file": lineup["placements_file"], "store": health}


def _counted(service: Service, found: figures.Figures, days: range) -> Answer:
    earned = [*found.lists, *(row for row in found.events if row["model"])]
    timed = found.latency_by_placement
    by_day = _tallies(earned, found.latency_by_day, itemgetter("day"))
    by_placement = _tallies(earned, timed, itemgetter("placement"), service.pool.placements)
    by_model = _tallies(earned, timed, itemgetter("model"), service.pool.shares)
    in_all = _tallies(earned, timed, lambda _: None)[None]
    cells = _tallies(earned, (), itemgetter("day", "placement", "model"))
    shop = _tallies(found.events, (), lambda _: None)[None].sums

    known: dict[str | None, int] = {arm.name: int(arm.served.scorer.data.known.sum()) for arm in service.pool.arms}
    known[None] = max(known.values())
    coverage = {model: min(1, found.shown.get(model, 0) / items) for model, items in known.items()}
    return {
        "totals": in_all.figures() | {"coverage": coverage[None]},
        "shop": {name: shop[name] for name in ("events", "clicks", "purchases")}
        | {
            "revenue": round(shop["revenue"], 6),
            "unpriced_purchases": shop["unpriced"],
            "unknown_item_share": _share(shop["unknown"], shop["checked"]),
        },
        "days": [{"day": _date(day)} | by_day[day].figures() for day in days],
        "placements": [{"placement": name or None} | own.figures() for name, own in _busiest_first(by_placement)],
        "models": [
            {"model": name} | own.figures() | {"coverage": coverage.get(name)} for name, own in _busiest_first(by_model)
        ],
        "rows": [
            {"day": _date(day), "placement": placement or None, "model": model} | outcomes
            for (day, placement, model), own in sorted(cells.items())
            if any((outcomes := _outcomes(own.sums)).values())
        ],
    }


def _tallies(
    rows: Iterable[Row], latencies: Iterable[Row], key: Callable[[Row], Any], always: Iterable[Hashable] = ()
) -> dict[Any, Tally]:
    tallies = defaultdict(Tally, {name: Tally() for name in always})
    for row in rows:
        sums = tallies[key(row)].sums
        for name in row.keys() - {"day", "placement", "model"}:
            sums[name] += row[name]
    for row in latencies:
        if row["latency"] != counting.UNTIMED:
            tallies[key(row)].latencies[row["latency"]] += row["lists"]
    return tallies


def _ab(store: Store) -> Answer | None:
    """The latest test of several models, while the store has its users."""
    test = next((test for test in reversed(store.read(counting.tests_of)) if test.compares), None)
    if test is None:
        return None
    found = readout(test.shares, store.read(figures.outcomes_of, test))
    if test.until and not any(row["users"] for row in found.rows):
        return None
    return {"test": test.number, "since": _moment(test.since), "until": _moment(test.until)} | found._asdict()


def _busiest_first(tallies: dict[str, Tally]) -> list[tuple[str, Tally]]:
    return sorted(tallies.items(), key=lambda pair: (-pair[1].sums["lists"], pair[0]))


def _outcomes(sums: Counter[str]) -> Row:
    return {name: round(sums[name], 6) for name in OUTCOMES}


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _date(day: int) -> date:
    return date(1970, 1, 1) + timedelta(day)


def _moment(microseconds: int | None) -> datetime | None:
    return (
        None if microseconds is None else datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=microseconds // SECOND)
    )
