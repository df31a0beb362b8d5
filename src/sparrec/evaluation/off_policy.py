"""Off-policy evaluation: what another policy would have earned, from the logged propensities.

Each slot is judged on its own: a reaction is taken to depend on the visitor, the item and its position alone.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from sparrec.arguments import checked
from sparrec.data import EventLog, Queries
from sparrec.data.queries import with_request
from sparrec.data.shown import Impressions
from sparrec.errors import InputError, notify
from sparrec.evaluation.bootstrap import MIN_USERS, interval, resampled_means
from sparrec.evaluation.model_selection import Model
from sparrec.inference.lists import top_items
from sparrec.spelling import option
from sparrec.torch_defaults import learning

FEW_SAMPLES, FEW_REACTIONS = 100, 10  # effective ones; with fewer, an interval itself cannot be trusted
WEIGHT_RANGE = (0.5, 2.0)  # the mean weight is 1 if the log has tried all that the policy does
FOLDS, MOST_SLOTS = 5, 100


@checked
@learning()
def estimate(
    models: Mapping[str, Model], log: EventLog, *, explore: float = 0.0, seen: str = "auto", progress: bool = False
) -> pl.DataFrame:
    """The mean value of a shown item under each labelled model, under random lists, and as logged.

    Gives `model`, `estimator` (ips, snips or dr), `value`, `low` and `high` of a 95% interval, `effective_samples` and
    `reliable`. With `explore`, a model shows a random item in that share of its slots.
    """
    if not 0 <= explore <= 1:
        raise InputError(f"explore is a share from 0 to 1. It is {explore}.")
    if taken := sorted({"logged", "random"} & set(models)):
        raise InputError(f"The label {taken[0]!r} is kept for a row of its own. Give that model another.")
    entries, kept, propensities = _impressions(log)
    items, slots, values = log.items[entries.events[kept]], entries.slots[kept], entries.values[kept].astype(np.float64)
    users = np.unique(log.owners[entries.events[kept]], return_inverse=True)[1]
    offered = np.unique(items)
    size = max(len(log.catalog), int(items.max()) + 1) + 1  # the last stands for any item that the log lacks
    folds = users % FOLDS
    item_means, slot_factors = _reward_model(items, slots, values, folds, size)

    def predicted(chosen: np.ndarray) -> np.ndarray:
        return item_means[folds, chosen] * slot_factors[folds, slots]

    at_random = item_means[:, offered].mean(1)[folds] * slot_factors[folds, slots]
    rows = _rows("logged", np.ones(len(values)), values, values, values, users)[:1]
    rows[0]["estimator"] = "mean"
    for label, model in {**models, "random": None}.items():
        share, chosen = 1.0, items
        if model is not None:
            share, chosen = explore, _choices(model, log, entries, seen, progress)[entries.lists[kept], slots]
        weights = (share / len(offered) + (1 - share) * (chosen == items)) / propensities
        direct = share * at_random + (1 - share) * predicted(chosen)
        rows += _rows(label, weights, values, predicted(items), direct, users)
    return pl.DataFrame(rows, schema_overrides={"low": pl.Float64, "high": pl.Float64, "value": pl.Float64})


def _impressions(log: EventLog) -> tuple[Impressions, np.ndarray, np.ndarray]:
    """All shown items, which of them have a propensity, and those propensities."""
    if log.propensities is None or np.isnan(log.propensities).all():
        raise InputError(
            f"{log.report.source} has no propensities. Estimates need a row for each shown item, clicked or not, with "
            "its position and its propensity: the chance that it was shown there. Name that column with "
            f"{option('columns', {'propensity': 'HEADER'})}. Without one, `sparrec simulate` is the nearest thing."
        )
    stated = ~np.isnan(log.propensities)
    # Without lists or positions, each row with a propensity is a list of one.
    entries = Impressions.of(log) or Impressions.of(replace(log, positions=np.where(stated, 0, -1)))
    assert entries is not None
    propensities = log.propensities[entries.events].astype(np.float64)
    if impossible := int((propensities == 0).sum()):
        raise InputError(
            f"Shown items with a propensity of 0 in {log.report.source}: {impossible:,}. What was shown had some "
            "chance. If it was rounded away, export more digits; if it is unknown, leave the cell empty."
        )
    kept = ~np.isnan(propensities) & (entries.slots < MOST_SLOTS)
    if not kept.any():
        raise InputError(f"No row of {log.report.source} has both a propensity and a list or a position. Give it both.")
    if not kept.all():
        notify(f"Shown items left out for having no propensity, or a place past {MOST_SLOTS}: {(~kept).sum():,}.")
    if entries.crowded:
        notify(f"Lists with two items in one position, which keep the order of their rows: {entries.crowded:,}.")
    return entries, kept, propensities[kept]


def _choices(model: Model, log: EventLog, entries: Impressions, seen: str, progress: bool) -> np.ndarray:
    """Lists × slots: what the model would have shown, as rows of the log's catalogue, or -1."""
    if model.log.report.source == log.report.source and len(model.log) == len(log):
        notify(
            f"The {model.name} model seems to have learned from these very events, which flatters it. Use later ones."
        )
    starts, width = entries.starts, min(MOST_SLOTS, int(entries.slots.max()) + 1)
    queries = with_request(Queries(log.numbered_like(model.log), log.owners[starts], starts), model.log)
    lists = top_items(model.scorer, queries, width, seen=seen, progress=progress)[0].items
    here = np.append(log.catalog.ids.find(model.log.catalog.ids.keys), -1)
    return here[np.pad(lists, ((0, 0), (0, width - lists.shape[1])), constant_values=-1)]


def _reward_model(
    items: np.ndarray, slots: np.ndarray, values: np.ndarray, folds: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each fold, from the other folds: each item's mean value, and each slot's factor on it.

    Both are drawn towards the overall mean, by as many showings as bring two reactions.
    """
    means, factors = np.zeros((FOLDS, size)), np.ones((FOLDS, MOST_SLOTS))
    for fold in range(FOLDS):
        others = folds != fold
        if values[others].any():
            mean, prior = values[others].mean(), 2 / (values[others] > 0).mean()
            for table, keys in ((means, items[others]), (factors, slots[others])):
                sums, counts = (np.bincount(keys, weights, table.shape[1]) for weights in (values[others], None))
                table[fold] = (sums + prior * mean) / (counts + prior)
            factors[fold] /= mean
    return means, factors


def _rows(
    label: str, weights: np.ndarray, values: np.ndarray, predicted: np.ndarray, direct: np.ndarray, users: np.ndarray
) -> list[dict[str, object]]:
    """Each estimator is a ratio of two sums."""
    ones = np.ones(len(values))
    ratios = {
        "ips": (weights * values, ones),
        "snips": (weights * values, weights),
        "dr": (direct + weights * (values - predicted), ones),
    }
    sums, totals = (
        np.stack([np.bincount(users, part) for part in side], 1) for side in zip(*ratios.values(), strict=True)
    )
    draws = resampled_means(sums[None], totals)[0]
    samples, reactions = _effective(weights), _effective(weights * values)
    doubts = {
        f"its weights come to only {samples:,.0f} effective samples": samples < FEW_SAMPLES,
        f"it rests on about {reactions:,.0f} reactions": reactions < FEW_REACTIONS,
        f"the log has only {len(sums)} users": len(sums) < MIN_USERS,
        f"its mean weight is {weights.mean():.2g} and not 1, so the log has hardly tried what it shows, or the "
        "propensities are wrong": not WEIGHT_RANGE[0] <= weights.mean() <= WEIGHT_RANGE[1],
    }
    if reasons := [reason for reason, holds in doubts.items() if holds]:
        what = {"logged": "its own lists earn", "random": "random lists would earn"}.get(label, f"{label} would earn")
        notify(f"This log cannot tell what {what}: {'; '.join(reasons)}. Log more, with some exploration.")
    rows: list[dict[str, object]] = []
    for column, name in enumerate(ratios):
        total = totals[:, column].sum()
        low, high = interval(draws[:, column]) if total and len(sums) >= MIN_USERS else (None, None)
        figures = {"value": sums[:, column].sum() / total if total else None, "low": low, "high": high}
        rows.append(
            {"model": label, "estimator": name, **figures, "effective_samples": samples, "reliable": not reasons}
        )
    return rows


def _effective(weights: np.ndarray) -> float:
    """Kish's number of equally weighted samples that are worth as much."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0
