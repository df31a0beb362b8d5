"""What `auto` tells of its choice: a table of the trials, and a few sentences."""

from typing import Any

import numpy as np

from sparrec.data import EventLog
from sparrec.data.clock import DAY
from sparrec.data.splits import Cases
from sparrec.inference.validation import lists_for
from sparrec.models.auto.blend import Weights
from sparrec.models.auto.trials import K, Trial, Trials, clearly_better
from sparrec.models.baselines.popularity import PopularScorer
from sparrec.pipeline.stage import Stage, told
from sparrec.ranking import Hits, Pairs, ndcg
from sparrec.scorer import Scorer
from sparrec.scorer.outcomes import in_a_line

TRIAL_COLUMNS = {"model": str, "validation": float, "seconds": float, "weight": float, "outcome": str}


def table_of(trials: dict[str, Trial], weights: Weights) -> list[dict[str, Any]]:
    return [
        {
            "model": name,
            "validation": trial.score,
            "seconds": trial.seconds,
            "weight": weights.get(name, 0.0),
            "outcome": trial.outcome if name not in weights else "chosen" if weights[name] else "adds candidates",
        }
        for name, trial in trials.items()
    ]


def in_words(trials: Trials, members: list[str], stage: Stage | None, apart: list[str], reasons: list[str]) -> str:
    """`reasons` say why these were the candidates."""
    scores, (leader, *others), baseline = trials.scores, members, baseline_of(trials)
    best = next(iter(scores))
    standing = "had the best NDCG@10" if leader == best else f"was level with {best} in NDCG@10"
    words = [f"auto chose {leader}, which {standing} on validation, {scores[leader]:.3f}."]
    if leader == baseline:
        words.append("No model beat this simple rule" + " by itself" * bool(stage and stage.reranker) + ".")
    elif baseline:
        own, simple = (trials.case_scores(trials.lists[name]) for name in (leader, baseline))
        ending = "." if clearly_better(own, simple, trials.cases.queries.users) else ": the gap may be luck."
        words.append(f"The best simple rule, {baseline}, had {scores[baseline]:.3f}{ending}")
    if stage:
        words += [told(stage.record)] + [f"It also takes candidates from {' and '.join(others)}."] * bool(others)
    words += apart
    if trials.cases.recounts is not None:
        words.append(
            "Items are short-lived here, so counts moved on with time during validation, while networks stayed as "
            f"trained. Train again about every {_shelf_life(trials.cases.queries.log)}, or the lists go stale."
        )
    if reasons:
        words.append(f"The candidates were picked because {', and '.join(reasons)}.")
    return " ".join(words)


def baseline_of(trials: Trials) -> str | None:
    return next((name for name in trials.scores if isinstance(trials.held[name].scorer, PopularScorer)), None)


def repeats_apart(scorer: Scorer[Any], trials: Trials, cases: Cases) -> list[str]:
    """Where repeats matter, a good overall figure may hide that nothing new is ever found."""
    met, baseline = scorer.data.seen(cases.queries, "hide"), baseline_of(trials)
    if met is None or not scorer.data.repeats_matter or not len(cases):
        return []
    rows, items = cases.rows, cases.queries.log.items[cases.answers]
    scorers, again = [scorer, *([trials.held[baseline].scorer] if baseline else [])], met.hold(rows, items)
    words = []
    for answers, seen, what in ((again, "keep", "repeats"), (~again, "hide", "first-time items (seen ones hidden)")):
        if len(asked := np.unique(rows[answers])):
            truth = Pairs(asked.searchsorted(rows[answers]), items[answers])
            own, *simple = (ndcg(Hits.of(lists_for(s, cases[asked], K, seen=seen), truth, K)).mean() for s in scorers)
            against = "".join(f", against {score:.3f} for {baseline}" for score in simple)
            words.append(f"On {what} it has {own:.3f}{against}.")
    return words


def on_placements(scorer: Scorer[Any]) -> list[str]:
    return [in_a_line("It", own.outcomes()) for own in scorer.placements.values()]


def _shelf_life(log: EventLog) -> str:
    days = (log.short_life or 0) / 2 / DAY
    return f"{days:.0f} days" if days >= 2 else f"{24 * days:.0f} hours" if days >= 1 / 12 else "hour"
