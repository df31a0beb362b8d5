"""The answers of `explain` and `factor_shares`."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Queries
from sparrec.data.memory import require_memory
from sparrec.errors import InputError, notify
from sparrec.inference.buy_again import ONLY
from sparrec.inference.lists import top_items
from sparrec.inference.rules import Rules
from sparrec.inference.stages import by_cart, placed
from sparrec.io.ids import as_series
from sparrec.pipeline.explain.attribution import Attribution, attribution_of
from sparrec.pipeline.explain.evidence import Evidence
from sparrec.pipeline.explain.reasons import reason
from sparrec.pipeline.explain.steps import Steps
from sparrec.progress import showing
from sparrec.ranking import Pairs
from sparrec.scorer import Scorer
from sparrec.spelling import option

MOST_STEPS, SAMPLED_STEPS = 20_000, 5_000  # where they are costly: of the histories in one table, and for the shares
STEPS_AT_ONCE = 1024
ROW_BYTES = 100  # of a table, while it is made


def explanation(
    scorer: Scorer[Any],
    queries: Queries,
    user_ids: pl.Series,
    k: int,
    *,
    latest: int | None = None,
    seen: str = "auto",
    rules: Rules,
    excluded: Pairs | None = None,
    progress: bool = False,
) -> pl.DataFrame:
    """A row for each factor, of each history's `latest` steps and of its list. The options are those of `top_items`."""
    if latest is not None and (isinstance(latest, bool) or not isinstance(latest, Integral) or latest < 0):
        raise InputError(f"steps must be a whole number of 0 or more. It is {latest!r}.")
    tables, owners = [], []
    for rows, own in by_cart(placed(scorer, seen), queries):
        lists = top_items(
            own, queries[rows], k, seen=seen, rules=rules, excluded=excluded and excluded[rows], progress=progress
        )
        table, asked = _table(own, queries[rows], lists[0].items, latest, seen, rules, progress)
        tables.append(table)
        owners.append(rows[asked])
    rows = np.concatenate(owners)
    table = pl.concat(tables).insert_column(0, user_ids[rows])
    return table if len(tables) == 1 else table[np.argsort(rows, kind="stable")]


def _table(
    scorer: Scorer[Any],
    queries: Queries,
    lists: np.ndarray,
    latest: int | None,
    seen: str,
    rules: Rules,
    progress: bool,
) -> tuple[pl.DataFrame, np.ndarray]:
    """Of one placement, and the query of each row."""
    data, attribution, evidence = scorer.data, attribution_of(scorer), Evidence.of(scorer)
    states, names = data.states(queries), attribution.names
    if latest is None and attribution.costly:
        latest = _affordable(states.ends - states.starts)
    rows, events = states.events(None if latest is None else min(latest, len(states.log)))
    size = len(rows) + lists.size
    require_memory(size * len(names) * ROW_BYTES, f"An explanation of {size:,} steps", "Name fewer users at a time.")
    steps = Steps.of_events(data.log, queries, states, rows, events).with_lists(lists)
    scores, reasons = np.empty((len(steps), len(names)), dtype=np.float32), list[str]()
    for at, part, own in _scored(attribution, steps, "keep" if seen == ONLY else seen, rules.allowed, progress):
        scores[at] = own
        each = zip(part.each(), own, attribution.dominant(own), strict=True)
        reasons += [reason(evidence, step, names, *verdict) for step, *verdict in each]
    step, factor = np.divmod(np.arange(scores.size), len(names))
    table = pl.DataFrame(
        [
            pl.Series("step", (steps.ends - states.starts[steps.rows] + 1)[step]),
            as_series("item_id", data.log.catalog.ids, steps.items[step]),
            pl.Series("factor", names)[factor],
            pl.Series("score", scores.ravel()),
            pl.Series("rank", steps.ranks[step]).replace(0, None),
            pl.Series("dominant", attribution.dominant(scores)[step] == factor),
            pl.Series("reason", reasons, dtype=pl.String)[step],
        ]
    )
    return table, steps.rows[step]


def shares(scorer: Scorer[Any], queries: Queries, progress: bool = False) -> pl.DataFrame:
    """Of the steps that have a history."""
    attribution, states = attribution_of(scorer), scorer.data.states(queries)
    names, offsets = attribution.names, np.append(0, (states.ends - states.starts - 1).clip(0).cumsum())
    if attribution.costly and offsets[-1] > SAMPLED_STEPS:
        notify(f"The shares are those of a random sample of {SAMPLED_STEPS:,} of the {offsets[-1]:,} steps.")
        chosen = np.sort(np.random.default_rng(0).choice(offsets[-1], SAMPLED_STEPS, replace=False))
    else:
        chosen = np.arange(offsets[-1])
    rows = offsets.searchsorted(chosen, "right") - 1
    steps = Steps.of_events(scorer.log, queries, states, rows, states.starts[rows] + 1 + chosen - offsets[rows])
    counts = np.zeros(len(names) + 1, dtype=np.int64)
    for _, _, scores in _scored(attribution, steps, "auto", scorer.data.known, progress):
        counts += np.bincount(attribution.dominant(scores) % len(counts), minlength=len(counts))
    frame = pl.DataFrame({"factor": [*names, None], "steps": counts, "share": counts / max(1, len(steps))})
    return frame.sort(pl.col("factor").is_null(), -pl.col("steps"), maintain_order=True)


def _affordable(lengths: np.ndarray) -> int | None:
    """How many steps of each history make at most MOST_STEPS in all, or None if all do."""
    if lengths.sum() <= MOST_STEPS:
        return None
    longer = len(lengths) - np.bincount(lengths).cumsum()  # the histories with more than 0, 1, 2, … steps
    latest = int(longer.cumsum().searchsorted(MOST_STEPS, "right"))
    notify(
        f"These histories have {lengths.sum():,} steps, so only the latest {latest:,} of each are explained. "
        f"For more, name fewer users, or add {option('steps', int(lengths.max()))}."
    )
    return latest


def _scored(
    attribution: Attribution, steps: Steps, seen: str, allowed: np.ndarray, progress: bool
) -> Iterator[tuple[slice, Steps, np.ndarray]]:
    """Some of the steps at a time: where they lie, they themselves, and their scores. A first step's say nothing."""
    allowed = attribution.scorer.data.known_of(allowed)
    with showing("Explaining", progress) as advance:
        for first in range(0, len(steps), STEPS_AT_ONCE):
            part = steps[at := slice(first, first + STEPS_AT_ONCE)]
            scores = np.full((len(part), len(attribution.names)), 0.5, dtype=np.float32)
            if len(later := np.flatnonzero(part.ends > part.before.starts)):
                scores[later] = attribution.scores(part[later], seen, allowed)
            yield at, part, scores
            advance((first + len(part)) / len(steps), f"{first + len(part):,} of {len(steps):,} steps")
