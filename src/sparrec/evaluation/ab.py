"""What each model of an A/B test earned, from the store of the server that ran it.

The user is the unit, as users and not lists were shared out. All that a user did after their first list counts.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from sparrec.arguments import checked
from sparrec.errors import InputError, notify
from sparrec.evaluation.ab_readout import FIGURES, readout
from sparrec.io.columns import listing
from sparrec.io.event_names import RATING_WORDS, check_values, event_type, word_of
from sparrec.io.from_store import stored
from sparrec.io.urls import require_databases
from sparrec.spelling import option

if TYPE_CHECKING:
    from sparrec.store import ABTest, Store
    from sparrec.store.ab_tests import Outcomes


@checked
def ab(url: str, *, test: int | None = None, values: Mapping[str, float | str] | None = None) -> pl.DataFrame:
    """Clicks, purchases and revenue per user, for each model that shared the traffic.

    Gives `measure`, `model`, `users`, `share_set`, `share`, `per_user` with `low` and `high` of a 95% interval, and
    `difference` from the first model with `difference_low` and `difference_high`. Each change of the shares begins
    a `test`, numbered from 1; by default it is the latest with several models. `values` is as in `read`.
    """
    require_databases()
    from sparrec.store import Store, ab_tests, counting, retention

    named = check_values(values or {})
    with Store(url, create=False) as store:
        chosen = chosen_test(store, test)
        if expired := store.read(counting.mark, retention.EXPIRED) > chosen.since:
            outcomes = store.read(ab_tests.outcomes_of, chosen)
        else:
            outcomes = _from_rows(store, chosen, named)
    if not any(sums.users for sums in outcomes.values()):
        why = "Its lists have expired." if expired else "Requests need a user_id to count."
        raise InputError(f"{store.name} has no list for a user in test {chosen.number}. {why}")
    if expired and named:
        notify(f"Rows of this test have expired, so it is read as the server counted it, without {option('values')}.")
    rows, warnings, _ = readout(chosen.shares, outcomes)
    for warning in warnings:
        notify(warning)
    return pl.DataFrame(rows, schema_overrides=dict.fromkeys(FIGURES, pl.Float64))


def chosen_test(store: "Store", number: int | None) -> "ABTest":
    from sparrec.store.ab_tests import tests_of

    if not (tests := store.read(tests_of)):
        raise InputError(f"{store.name} records no A/B test. Serve several models on it first.")
    if number is None:
        return max(tests, key=lambda test: (test.compares, len(test.shares) > 1, test.number))
    if not 1 <= number <= len(tests):
        raise InputError(
            f"{option('test')} must be from 1 to {len(tests)}, the number of tests in {store.name}. It is {number}."
        )
    return tests[number - 1]


def stage_of(name: str, values: Mapping[str, float | str]) -> str:
    """Such as click or purchase, of an event's name."""
    return kind.stage if (kind := event_type(name, values)) else "other"


def _from_rows(store: "Store", test: "ABTest", values: Mapping[str, float | str]) -> "Outcomes":
    """What `store.ab_tests` sums as the rows come, but with any meanings of the events' names."""
    from sparrec.store.ab_tests import Sums
    from sparrec.store.schema import OUTCOMES, events, lists

    last = (test.until or 2**62) - 1
    shown = lists.c.timestamp.between(test.since, last), lists.c.in_test, lists.c.model.in_(test.shares)
    users = _exposed(stored(store, "lists", ["user_id", "model", "timestamp"], *shown))
    columns = ["user_id", "event", "timestamp", "received", "list_id", "order_id", "rating", "quantity", "price"]
    done = _outcomes(users, stored(store, "events", columns, events.c.received.between(test.since, last)), values)
    samples = {
        (model, name): done.filter(model=model)[name].to_numpy() * 1.0 for model in test.shares for name in OUTCOMES
    }
    return {key: Sums(len(own), own.sum(), own @ own, int(np.count_nonzero(own))) for key, own in samples.items()}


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
    from sparrec.store.ab_tests import CLOCK_SLACK

    since, quantity = pl.col("since"), pl.col("quantity").fill_null(1)
    events = events.join(users, on="user_id").filter(
        pl.col("received") >= since,
        (pl.col("timestamp") >= since - CLOCK_SLACK) | pl.col("list_id").is_not_null(),  # not old history, sent late
        quantity >= 0,
    )
    names = events["event"].drop_nulls().unique().sort()
    if unknown_names := [name for name in names if not event_type(name, values) and word_of(name) not in RATING_WORDS]:
        notify(
            f"Events of unknown names do not count: {listing(unknown_names)}. "
            f"To count one: {option('values', {'NAME': 'click'})}."
        )
    stage = pl.coalesce(
        pl.col("event").replace_strict({name: stage_of(name, values) for name in names} | {"": ""}),
        pl.when(pl.col("rating").is_not_null()).then(pl.lit("rating")),
        pl.when(pl.col("order_id").is_not_null()).then(pl.lit("purchase")).otherwise(pl.lit("click")),
    )
    events = events.select(
        "user_id", clicks=stage == "click", purchases=stage == "purchase", revenue=pl.col("price").clip(0) * quantity
    )
    revenue, bought = pl.col("revenue"), pl.col("purchases")
    sums = events.with_columns(revenue * bought, unpriced=bought & revenue.is_null()).group_by("user_id").sum()
    return users.select("user_id", "model").join(sums, on="user_id", how="left", maintain_order="left").fill_null(0)
