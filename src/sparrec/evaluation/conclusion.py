"""What a whole comparison comes to, in words for someone who knows no metric."""

from dataclasses import dataclass, replace

from sparrec.evaluation.bootstrap import MIN_USERS
from sparrec.evaluation.evaluator import ALL
from sparrec.evaluation.results import Results

MUCH_QUICKER = 3  # times


@dataclass(frozen=True)
class Conclusion:
    model: str  # the one to use
    headline: str
    reasons: list[str]

    def __str__(self) -> str:
        return " ".join([self.headline, *self.reasons])


def unfinished(result: Results) -> list[str]:
    """Which models had no full turn. Nothing is concluded against them."""
    gaps = {"No result for": list(result.failures), "Cut short by the time limit:": result.cut_short}
    return [f"{words} {', '.join(labels)}." for words, labels in gaps.items() if labels]


def conclude(result: Results) -> Conclusion:
    found = _of_those_scored(result)
    return replace(found, headline=" ".join([*unfinished(result), found.headline]))


def _of_those_scored(result: Results) -> Conclusion:
    reference, users = result.reference, len(result.evaluator.weights)
    baseline = f"the simple rule, {reference}" if reference in result.baselines else reference
    others = [label for label in result.ranking if label != reference]
    if users < MIN_USERS:
        why = f"That takes {MIN_USERS} users with a held-out event, and it has {users}."
        advice = f"Use {reference} until there is more data."
        return Conclusion(reference, "This log is too small to tell models apart.", [why, advice])
    if result.near_zero:
        why = "Items may be too short-lived for one split, or ids may change over time."
        return Conclusion(reference, "All scores are next to zero, so they tell no model from another.", [why])
    winners = [label for label in others if result.standing(label) == "ahead"]
    # A model that was cut short can win, but cannot be said to have lost.
    unjudged = [*result.failures, *(label for label in result.cut_short if label not in winners)]
    others = [label for label in others if label not in unjudged]
    hope = ["Nothing is held against a model that had no full turn."] * bool(unjudged)
    if unjudged and not winners and set(others) <= set(result.baselines):
        hits = f"{_hits(result, reference)}."
        return Conclusion(reference, f"It is still open whether a model beats {baseline}.", [hits, *hope])
    if not others:
        return Conclusion(reference, f"Only {reference} was scored.", [f"{_hits(result, reference)}."])
    best = (winners or others)[0]
    hits = f"{_hits(result, best)}, against {result.figure(reference, 'hr')['value']:.1%} for {reference}."
    if not winners:
        nearest = {
            "behind": f"Even the best of the others, {best}, is behind it.",
            "level": f"The best of the others, {best}, cannot be told apart from it.",
            "mixed": f"The best of the others, {best}, is ahead on some events and behind on others.",
        }[result.standing(best)]
        more_hits = result.figure(best, "hr")["value"] > result.figure(reference, "hr")["value"]
        places = ["The verdict also weighs how high in the list those hits stand."] * more_hits
        headline = f"{'None of the others' if unjudged else 'No model'} beat {baseline}."
        return Conclusion(reference, headline, [nearest, hits, *places, *hope])
    reasons = [hits, _lead(result, best)]
    if level := [label for label in winners[1:] if result.standing(best, label) == "level"]:
        reasons.append(f"It cannot be told apart from {', '.join(level)}.")
        seconds = {label: result.cost(label)["seconds"] or 0.0 for label in (best, *level)}
        quickest = min(level, key=seconds.__getitem__)
        if 0 < MUCH_QUICKER * seconds[quickest] < seconds[best]:
            reasons.append(f"{quickest} trains {seconds[best] / seconds[quickest]:.0f} times as fast.")
    return Conclusion(best, f"{best} beats {baseline}.", reasons + hope)


def _hits(result: Results, label: str) -> str:
    share = result.figure(label, "hr")["value"]
    among = "" if result.evaluator.negatives is None else f" among {result.candidates}"
    top = f"The top {result.headline_k} of {label}{among}"
    return f"{top} held what the user went on to choose in {share:.1%} of cases (its hit rate)"


def _lead(result: Results, winner: str) -> str:
    """Names the measure that decided, which is not the hit rate."""
    rows = (result.figure(winner, events=events) for events in result.headline_events)
    won = next(row for row in rows if (row["difference_low"] or 0) > 0)
    measure = f"NDCG@{won['k']}" + " weighted by value" * (won["events"] != ALL)
    return f"Its lead in {measure}, which also weighs how high the hits stand, is more than luck would explain."
