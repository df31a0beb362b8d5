"""What `auto` tells of its choice: a table of the trials, and a few sentences."""

from typing import Any

from sparrec.data import EventLog
from sparrec.data.clock import DAY
from sparrec.models.auto.blend import Weights, clearly_better
from sparrec.models.auto.trials import Trial, Trials
from sparrec.models.baselines.popularity import PopularScorer

TRIAL_COLUMNS = {"model": str, "validation": float, "seconds": float, "weight": float, "outcome": str}


def table_of(trials: dict[str, Trial], weights: Weights) -> list[dict[str, Any]]:
    return [
        {
            "model": name,
            "validation": trial.score,
            "seconds": trial.seconds,
            "weight": weights.get(name, 0.0),
            "outcome": "chosen" if name in weights else trial.outcome,
        }
        for name, trial in trials.items()
    ]


def in_words(trials: Trials, weights: Weights, reasons: list[str]) -> str:
    """`reasons` say why these were the candidates."""
    scores, case_scores, leader, words = trials.scores, trials.case_scores(weights), next(iter(weights)), []
    if len(weights) == 1:
        words.append(f"auto chose {leader}, which had the best NDCG@10 on validation, {scores[leader]:.3f}.")
    else:
        shares = ", ".join(f"{name} {weight:.0%}" for name, weight in weights.items())
        words.append(f"auto chose a blend ({shares}), which had an NDCG@10 of {case_scores.mean():.3f} on validation.")
        words.append(f"The best single model, {leader}, had {scores[leader]:.3f}.")
    baseline = next((name for name in scores if isinstance(trials.held[name].scorer, PopularScorer)), None)
    if list(weights) == [baseline]:
        words.append("No model beat this simple rule.")
    elif baseline:
        users = trials.cases.queries.users
        clear = clearly_better(case_scores, trials.case_scores({baseline: 1.0}), users)
        ending = "." if clear else ": the gap may be luck."
        words.append(f"The best simple rule, {baseline}, had {scores[baseline]:.3f}{ending}")
    if trials.cases.recounts is not None:
        words.append(
            "Items are short-lived here, so counts moved on with time during validation, while networks stayed as "
            f"trained. Train again about every {_shelf_life(trials.cases.queries.log)}, or the lists go stale."
        )
    if reasons:
        words.append(f"The candidates were picked because {', and '.join(reasons)}.")
    return " ".join(words)


def _shelf_life(log: EventLog) -> str:
    days = (log.short_life or 0) / 2 / DAY
    return f"{days:.0f} days" if days >= 2 else f"{24 * days:.0f} hours" if days >= 1 / 12 else "hour"
