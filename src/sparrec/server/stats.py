"""`GET /v1/stats`: what the lists earned on all servers, from the store, and how this server is."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

import polars as pl

from sparrec.data.clock import DAY, SECOND
from sparrec.evaluation.ab_readout import readout
from sparrec.server import handlers
from sparrec.server.model_pool import Arm
from sparrec.server.recommendations import Answer
from sparrec.server.service import Service
from sparrec.store import Store, StoreUnavailable, ab_tests, counting, figures, now

ATTRIBUTION = (
    "A click counts for the list whose list_id it quotes. So does a purchase; one that quotes none counts for the last "
    f"list from which that user clicked or carted that item in the {counting.ATTRIBUTION_DAYS} days before. Revenue is "
    "price times quantity, and returns are not subtracted. An event counts on its own day, in UTC. Some of these "
    "purchases would have happened without the list: only an A/B test tells what a model adds."
)
PEEKING = "Decide on a day that you chose beforehand. Stopping as soon as a gap shows finds gaps that are not there."
QUANTILES = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
EARNED = pl.col("lists", "clicks", "purchases", "revenue")
CELL = ["day", "placement", "model"]

Row = dict[str, Any]


def stats(service: Service, days: int) -> Answer:
    last = now() // DAY
    first, store_client, keep = last - days + 1, service.store_client, service.bookkeeper.keep
    service.bookkeeper.catch_up()
    try:
        store = store_client.store
        counted = _counted(service, store.read(figures.figures_of, first, last), range(first, last + 1))
        counted["ab"] = _ab(store)
        health: Row = {
            "problem": store_client.write_problem or service.bookkeeper.problem,
            "bytes": store.read(figures.bytes_in_use),
            "last_event": _moment(store.read(figures.last_received)),
            "uncounted": store.read(counting.uncounted),
        }
    except StoreUnavailable as error:
        store_client.check()  # only these queries may have failed
        counted = dict.fromkeys(["totals", "shop", "ab"]) | {
            key: [] for key in ("days", "placements", "models", "rows")
        }
        health = {"problem": str(error), "bytes": None, "last_event": None, "uncounted": 0}
    health |= {
        "name": store_client.name,
        "status": "away" if store_client.degraded else "ok" if store_client.healthy else "read-only",
        "waiting_lists": store_client.waiting_lists,
        "keep_lists_days": keep.lists,
        "keep_events_days": keep.events,
    }
    lineup = handlers.models(service)
    served = [row | _age(arm) for row, arm in zip(lineup["models"], service.pool.arms, strict=True)]
    period = {"first_day": _date(first), "last_day": _date(last), "attribution": ATTRIBUTION}
    return period | counted | {"served": served, "placements_file": lineup["placements_file"], "store": health}


def _age(arm: Arm) -> Row:
    written = int(arm.written * SECOND)
    days = max(0, now() - written) / DAY
    return {"trained": _moment(written), "age_days": days, "newest_event": _moment(arm.newest_event)}


def _counted(service: Service, found: figures.Figures, days: range) -> Answer:
    """In Polars, as a loop in Python would keep the interpreter from the lists."""
    earned = pl.concat([found.lists, found.events.filter(pl.col("model") != "")], how="diagonal")
    timed, pool = found.latency_by_placement, service.pool
    by_day = _by(pl.Series("day", days), earned, found.latency_by_day).sort("day")
    by_placement = _by(pl.Series("placement", list(pool.placements), pl.String), earned, timed)
    by_model = _by(pl.Series("model", list(pool.shares)), earned, timed)
    in_all = _by(
        pl.Series("all", [0]), earned.with_columns(all=pl.lit(0, pl.Int64)), timed.with_columns(all=pl.lit(0, pl.Int64))
    )
    cells = earned.group_by(CELL).agg(EARNED.sum()).filter(pl.any_horizontal(EARNED > 0)).sort(CELL)
    shop = found.events.drop(CELL).sum().row(0, named=True)

    known: dict[str | None, int] = {arm.name: int(arm.served.scorer.data.known.sum()) for arm in pool.arms}
    known[None] = max(known.values())
    coverage = {model: min(1, found.shown.get(model, 0) / items) for model, items in known.items()}
    return {
        "totals": _rows(in_all.drop("all"))[0] | {"coverage": coverage[None]},
        "shop": {name: shop[name] for name in ("events", "clicks", "purchases")}
        | {
            "revenue": round(shop["revenue"], 6),
            "unpriced_purchases": shop["unpriced"],
            "unknown_item_share": shop["unknown"] / shop["checked"] if shop["checked"] else None,
        },
        "days": _rows(by_day),
        "placements": _rows(by_placement),
        "models": [row | {"coverage": coverage.get(row["model"])} for row in _rows(by_model)],
        "rows": _rows(cells),
    }


def _by(always: pl.Series, earned: pl.DataFrame, latencies: pl.DataFrame) -> pl.DataFrame:
    """The figures for each value of a column, and for those of `always` even without traffic. The busiest is first."""
    key, lists, timed = always.name, pl.col("lists"), pl.col("timed")
    sums = pl.concat([earned, always.to_frame()], how="diagonal").group_by(key).agg(EARNED.sum(), pl.sum("fallbacks"))
    return (
        sums.join(latency_quantiles(latencies, key), on=key, how="left")
        .with_columns(
            click_rate=pl.when(lists > 0).then(pl.col("clicks") / lists), fallback_share=pl.col("fallbacks") / timed
        )
        .drop("fallbacks", "timed")
        .sort("lists", key, descending=[True, False])
    )


def latency_quantiles(latencies: pl.DataFrame, key: str) -> pl.DataFrame:
    """The bounds that such shares of the lists kept to. An earlier release noted neither latency nor fallbacks."""
    lists, bound = pl.col("lists"), pl.col("latency")
    bounds = {name: bound.filter(lists.cum_sum() >= share * lists.sum()).first() for name, share in QUANTILES.items()}
    groups = latencies.filter(bound != counting.UNTIMED).sort(bound).group_by(key)
    return groups.agg(timed=lists.sum(), **bounds).select(key, "timed", latency_ms=pl.struct(*QUANTILES))


def _rows(frame: pl.DataFrame) -> list[Row]:
    shown = {"day": pl.col("day").cast(pl.Date), "placement": pl.col("placement").replace("", None)}
    tidy = frame.with_columns(pl.col("revenue").round(6), *(shown[name] for name in shown if name in frame.columns))
    return tidy.to_dicts()


def _ab(store: Store) -> Answer | None:
    test = next((test for test in reversed(store.read(ab_tests.tests_of)) if test.compares), None)
    if test is None:
        return None
    found = readout(test.shares, store.read(ab_tests.outcomes_of, test))
    found.warnings.extend([PEEKING] * (test.until is None and any(row["difference_low"] for row in found.rows)))
    return {"test": test.number, "since": _moment(test.since), "until": _moment(test.until)} | found._asdict()


def _date(day: int) -> date:
    return date(1970, 1, 1) + timedelta(day)


def _moment(microseconds: int | None) -> datetime | None:
    return (
        None if microseconds is None else datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=microseconds // SECOND)
    )
