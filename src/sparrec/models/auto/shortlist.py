"""Which models are worth their time on a log."""

from typing import Any

import numpy as np

from sparrec.data import EventLog
from sparrec.data.log import REPEATS_MATTER_FROM
from sparrec.data.placements import mostly_orders
from sparrec.models.registry import model_class
from sparrec.scorer import Scorer

EASE_SHARE = 0.015  # of the time limit, for each of its solutions
OPERATIONS_A_SECOND, PAIRS_A_SECOND = 2e10, 1e8  # of one modest core: in a dense solution, and in counting pairs
NETWORKS_FROM = 500  # events
HABITUAL_FROM, COSTLY_FROM = 0.2, 100_000  # a log of orders with this share of repeats, and so many events


def shortlist(log: EventLog, target: str, seconds: float) -> tuple[dict[str, Scorer[Any]], list[str]]:
    """The candidates, cheap ones first and then the most promising, and why they are these."""
    candidates: dict[str, dict[str, Any]] = {"popular": {}}
    reasons = []
    if log.repeat_share >= REPEATS_MATTER_FROM:
        candidates |= {"repeat": {}, "habit": {}}
        reasons.append(f"{log.repeat_share:.0%} of the events repeat an item")
    if mostly_orders(log):
        candidates["puresvd"] = {}
    by_habit = mostly_orders(log) and log.repeat_share >= HABITUAL_FROM and len(log) >= COSTLY_FROM
    if not by_habit and (items := affordable_items(log, seconds)):
        candidates["ease"] = {"max_items": items}

    if len(log) < NETWORKS_FROM:
        reasons.append("there are too few events for a network")
    elif by_habit:
        reasons.append("on so many orders a network takes long and seldom beats a count, so none was tried")
    else:
        graded = len({kind.value for kind in log.event_types if kind.value}) > 1 and log.ratings is None
        networks = ["cog4rec" if graded else "sasrec", "gru4rec"]
        reasons += ["some events are worth more than others"] * graded
        if log.times is not None:
            # Order within a basket says little, so a model of sequences is then no longer the best bet.
            networks.insert(0 if target == "future" or mostly_orders(log) else 2, "lsic")
            reasons += ["events come in baskets"] * mostly_orders(log)
        candidates |= {name: {} for name in networks}
    return {name: model_class(name)(**settings).scorer for name, settings in candidates.items()}, reasons


def affordable_items(log: EventLog, seconds: float) -> int:
    """How many items EASE can have weights for, within this time limit. 0 if their pairs cannot even be counted."""
    pairs = np.square(log.lengths, dtype=np.float64).sum()
    if pairs / PAIRS_A_SECOND >= 5 * EASE_SHARE * seconds and len(log) >= 10_000:
        return 0
    return int(np.clip(np.cbrt(EASE_SHARE * seconds * OPERATIONS_A_SECOND), 100, 5000))
