"""What each model of an A/B test earned, from the store of the server that ran it.

The user is the unit, as users and not lists were shared out. All that a user did after their first list counts.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from sparrec.arguments import checked
from sparrec.data.clock import SECOND
from sparrec.errors import InputError, notify
from sparrec.evaluation.bootstrap import MIN_USERS
from sparrec.io.columns import listing
from sparrec.io.event_names import RATING_WORDS, check_values, event_type, word_of
from sparrec.io.from_store import stored
from sparrec.io.urls import require_databases
from sparrec.spelling import option

MISMATCH = 0.001  # the p-value below which a sample ratio mismatch is reported
FEW_ACTIVE = 10  # users with any click, or any purchase; with fewer, an interval itself cannot be trusted
CLOCK_SLACK = 300 * SECOND  # between a shop's clock and the server's
_FIGURES = ("per_user", "low", "high", "difference", "difference_low", "difference_high")


@checked
def ab(url: str, *, test: int | None = None, values: Mapping[str, float | str] | None = None) -> pl.DataFrame:
    """Clicks, purchases and revenue per user, for each model that shared the traffic.

    Gives `measure`, `model`, `users`, `share_set`, `share`, `per_user` with `low` and `high` of a 95% interval, and
    `difference` from the first model with `difference_low` and `difference_high`. Each change of the shares begins
    a `test`, numbered from 1; by default it is the latest with several models. `values` is as in `read`.
    """
    require_databases()
    from sparrec.store import Store

    named = check_values(values or {})
    with Store(url, create=False) as store:
        splits = store.shares()
        at = _chosen(test, [len(split.shares) for split in splits], store.name)
        lists = stored(store, "lists", ["user_id", "model", "timestamp"])
        columns = ["user_id", "event", "timestamp", "received", "list_id", "order_id", "rating", "quantity", "price"]
        events = stored(store, "events", columns)
    (start, shares), end = splits[at], splits[at + 1].since if at + 1 < len(splits) else 2**62
    users = _exposed(lists.filter(pl.col("timestamp").is_between(start, end, "left"), pl.col("model").is_in(shares)))
    if not len(users):
        raise InputError(f"{store.name} has no list for a user in test {at + 1}. Requests need a user_id to count.")
    outcomes = _outcomes(users, events.filter(pl.col("received") < end), named)
    arms = {model: outcomes.filter(model=model) for model in shares}
    _check_shares({model: len(arm) for model, arm in arms.items()}, shares)

    rows: list[dict[str, Any]] = []
    for measure in ("clicks", "purchases", "revenue"):
        samples = {model: arm[measure].to_numpy() for model, arm in arms.items()}
        reference = next(iter(samples.values()))
        for model, sample in samples.items():
            figures = (*_estimate(sample), *((None,) * 3 if sample is reference else _estimate(sample, reference)))
            sizes = {"users": len(sample), "share_set": shares[model], "share": len(sample) / len(users)}
            rows.append({"measure": measure, "model": model} | sizes | dict(zip(_FIGURES, figures, strict=True)))
        if thin := [model for model, sample in samples.items() if np.count_nonzero(sample) < FEW_ACTIVE]:
            notify(f"Under {FEW_ACTIVE} users of {listing(thin)} have any {measure}. Do not decide by that measure.")
    return pl.DataFrame(rows, schema_overrides=dict.fromkeys(_FIGURES, pl.Float64))


def _chosen(test: int | None, sizes: list[int], name: str) -> int:
    if not sizes:
        raise InputError(f"{name} records no A/B test. Serve several models on it first.")
    if test is None:
        return max(range(len(sizes)), key=lambda at: (sizes[at] > 1, at))
    if not 1 <= test <= len(sizes):
        raise InputError(
            f"{option('test')} must be from 1 to {len(sizes)}, the number of tests in {name}. It is {test}."
        )
    return test - 1


def _exposed(lists: pl.DataFrame) -> pl.DataFrame:
    """Each user's first model, and when they first got a list."""
    if nameless := lists["user_id"].null_count():
        notify(f"Lists left out for having no user: {nameless:,}.")
    users = (
        lists.drop_nulls("user_id")
        .sort("timestamp", maintain_order=True)
        .group_by("user_id", maintain_order=True)
        .agg(pl.col("model").first(), since=pl.col("timestamp").first(), mixed=pl.col("model").n_unique() > 1)
    )
    if mixed := users["mixed"].sum():
        notify(f"Users who got lists from several models, and count for their first: {mixed:,}.")
    return users


def _outcomes(users: pl.DataFrame, events: pl.DataFrame, values: Mapping[str, float | str]) -> pl.DataFrame:
    """One row for each user, also for those who did nothing."""
    since, quantity = pl.col("since"), pl.col("quantity").fill_null(1)
    events = events.join(users, on="user_id").filter(
        pl.col("received") >= since,
        (pl.col("timestamp") >= since - CLOCK_SLACK) | pl.col("list_id").is_not_null(),  # not old history, sent late
        quantity >= 0,
    )
    kinds = {name: event_type(name, values) for name in events["event"].drop_nulls().unique().sort()}
    if unknown_names := [name for name, kind in kinds.items() if kind is None and word_of(name) not in RATING_WORDS]:
        notify(
            f"Events of unknown names do not count: {listing(unknown_names)}. "
            f"To count one: {option('values', {'NAME': 'click'})}."
        )
    stage = pl.coalesce(
        pl.col("event").replace_strict(
            {name: kind.stage if kind else "other" for name, kind in kinds.items()} | {"": ""}
        ),
        pl.when(pl.col("rating").is_not_null()).then(pl.lit("rating")),
        pl.when(pl.col("order_id").is_not_null()).then(pl.lit("purchase")).otherwise(pl.lit("click")),
    )
    events = events.select(
        "user_id", clicks=stage == "click", purchases=stage == "purchase", revenue=pl.col("price").clip(0) * quantity
    )
    if unpriced := events.filter("purchases")["revenue"].null_count():
        notify(f"Purchases without a price, which add nothing to revenue: {unpriced:,}.")
    sums = events.with_columns(pl.col("revenue") * pl.col("purchases")).group_by("user_id").sum()
    return users.select("user_id", "model").join(sums, on="user_id", how="left", maintain_order="left").fill_null(0)


def _check_shares(counts: dict[str, int], shares: dict[str, float]) -> None:
    """An exact test for each model, as a small share of few users defeats the chi-squared one."""
    total = sum(counts.values())
    if min(stats.binomtest(counts[model], total, share).pvalue for model, share in shares.items()) < MISMATCH:
        found = "; ".join(f"{model} has {counts[model] / total:.1%} for {s:.1%}" for model, s in shares.items())
        notify(
            f"The shares are not what was set: {found}, of {total:,} users. Lists were lost or users were shared out "
            "wrongly, so the models' users may not be alike. Find the cause before you trust these figures."
        )


def _estimate(*samples: np.ndarray) -> tuple[float | None, float | None, float | None]:
    """One sample's mean, or the first's less the second's, with Welch's interval."""
    if not all(map(len, samples)):
        return None, None, None
    mean = float(samples[0].mean() - sum(sample.mean() for sample in samples[1:]))
    if min(map(len, samples)) < MIN_USERS or not any(map(np.ptp, samples)):
        return mean, None, None
    parts = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    margin = float(stats.t.ppf(0.975, freedom)) * math.sqrt(variance)
    return mean, mean - margin, mean + margin
