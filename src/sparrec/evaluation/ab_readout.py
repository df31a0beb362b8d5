"""An A/B test's intervals, warnings and verdict, from sums over each model's users."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from scipy import stats

from sparrec.evaluation.bootstrap import MIN_USERS
from sparrec.io.columns import listing

if TYPE_CHECKING:
    from sparrec.store.ab_tests import Outcomes, Sums

MISMATCH = 0.001  # the p-value below which a sample ratio mismatch is reported
FEW_ACTIVE = 10  # users with any click, or any purchase; with fewer, an interval itself cannot be trusted
MEASURES = ("clicks", "purchases", "revenue")
FIGURES = ("per_user", "low", "high", "difference", "difference_low", "difference_high")

Row = dict[str, Any]


class Readout(NamedTuple):
    rows: list[Row]
    warnings: list[str]
    verdict: str


def readout(shares: Mapping[str, float], outcomes: "Outcomes") -> Readout:
    users = {model: outcomes[model, "clicks"].users for model in shares}
    everyone, compared = sum(users.values()), [model for model in shares if shares[model]]
    unpriced = round(sum(outcomes[model, "unpriced"].total for model in shares))
    mismatch = _mismatch(users, shares) if everyone else []
    warnings = [f"Purchases without a price, which add nothing to revenue: {unpriced:,}."] * bool(unpriced)
    warnings += mismatch
    rows, telling = list[Row](), list[Row]()
    for measure in MEASURES:
        reference = outcomes[compared[0], measure]
        thin = [model for model in compared if outcomes[model, measure].active < FEW_ACTIVE]
        for model in shares:
            own = outcomes[model, measure]
            figures = (*_estimate(own), *((None,) * 3 if model == compared[0] else _estimate(own, reference)))
            sizes = {"users": own.users, "share_set": shares[model], "share": own.users / max(1, everyone)}
            rows.append({"measure": measure, "model": model} | sizes | dict(zip(FIGURES, figures, strict=True)))
            if rows[-1]["difference_low"] is not None and not {model, compared[0]} & set(thin):
                telling.append(rows[-1])
        if thin:
            warnings.append(
                f"Under {FEW_ACTIVE} users of {listing(thin)} have any {measure}. Do not decide by that measure."
            )
    if mismatch:
        return Readout(rows, warnings, "No verdict: the users were not shared out as set, so they may not be alike.")
    return Readout(rows, warnings, " ".join(_verdict(model, compared[0], telling) for model in compared[1:]))


def _verdict(model: str, reference: str, telling: list[Row]) -> str:
    """From the rows that have enough users."""
    if not (rows := [row for row in telling if row["model"] == model]):
        return f"Too early to tell {model} from {reference}: too few of their users have clicked or bought."
    clear = [_gap(row) for row in rows if row["difference_low"] > 0 or row["difference_high"] < 0]
    even = [row["measure"] for row in rows if row["difference_low"] <= 0 <= row["difference_high"]]
    if not clear:
        return f"No clear difference between {model} and {reference} so far: the gap in {_all(even)} may be luck."
    return f"Per user, {model} has {_all(clear)} than {reference}." + f" The gap in {_all(even)} may be luck." * bool(
        even
    )


def _gap(row: Row) -> str:
    difference, measure = row["difference"], row["measure"]
    word = "more" if difference > 0 else "less" if measure == "revenue" else "fewer"
    return f"{abs(difference) / (row['per_user'] - difference):.1%} {word} {measure}"


def _all(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _mismatch(counts: Mapping[str, int], shares: Mapping[str, float]) -> list[str]:
    """An exact test for each model, as a small share of few users defeats the chi-squared one."""
    total = sum(counts.values())
    if min(stats.binomtest(counts[model], total, share).pvalue for model, share in shares.items()) >= MISMATCH:
        return []
    found = "; ".join(f"{model} has {counts[model] / total:.1%} for {s:.1%}" for model, s in shares.items())
    return [
        f"The shares are not what was set: {found}, of {total:,} users. Lists were lost or users were shared out "
        "wrongly, so the models' users may not be alike. Find the cause before you trust these figures."
    ]


def _estimate(*samples: "Sums") -> tuple[float | None, float | None, float | None]:
    """One sample's mean, or the first's less the second's, with Welch's interval."""
    if not all(sample.users for sample in samples):
        return None, None, None
    first, *others = (sample.total / sample.users for sample in samples)
    mean = first - sum(others)
    if min(sample.users for sample in samples) < MIN_USERS or not any(map(_variance, samples)):
        return mean, None, None
    parts = [(_variance(sample) / sample.users, sample.users - 1) for sample in samples]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    margin = float(stats.t.ppf(0.975, freedom)) * math.sqrt(variance)
    return mean, mean - margin, mean + margin


def _variance(sample: "Sums") -> float:
    spread = sample.squares - sample.total**2 / sample.users
    return spread / (sample.users - 1) if spread > 1e-10 * sample.squares else 0.0  # below that, it is rounding
