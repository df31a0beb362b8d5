"""Each placement's accuracy and coverage beside those of its own baseline, as a frame and in words."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from sparrec.evaluation.bootstrap import MIN_USERS, paired_difference, resampled_means
from sparrec.evaluation.placements import Lists, Placement
from sparrec.ranking import EMPTY, Hits, Pairs, ndcg

Row = dict[str, Any]

_SCHEMA = (
    dict.fromkeys(["placement", "model", "baseline"], pl.String)
    | dict.fromkeys(["k", "cases", "users"], pl.Int64)
    | dict.fromkeys(["ndcg", "baseline_ndcg", "difference", "difference_low", "difference_high", "p_value"], pl.Float64)
    | {"standing": pl.String}
    | dict.fromkeys(["items", "baseline_items"], pl.Int64)
    | dict.fromkeys(["coverage", "baseline_coverage"], pl.Float64)
)
_STANDS = {"ahead": "beats", "level": "cannot be told apart from", "behind": "is behind"}


@dataclass(frozen=True, eq=False)
class PlacementResults:
    placements: list[Placement] = field(default_factory=list)
    models: dict[str, list[Lists]] = field(default_factory=dict)  # for each label, each seed's
    baselines: dict[str, Lists] = field(default_factory=dict)
    ks: list[int] = field(default_factory=list)  # the first is the one that tables and words give
    items: int = 0  # that can be recommended

    def __getitem__(self, name: str) -> Placement:
        return next(placement for placement in self.placements if placement.name == name)

    @cached_property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame([row for placement in self.placements for row in self._rows(placement)], schema=_SCHEMA)

    def rows(self, model: str, and_best: bool = False) -> list[Row]:
        """A model's row for each placement of which it is not the baseline, `and_best` that of the best model."""
        if not self.placements:
            return []
        best = pl.int_range(pl.len()).over("placement") == pl.col("ndcg").arg_max().over("placement")
        rivals = self.frame.filter(pl.col("standing") != "baseline", k=self.ks[0])
        return rivals.filter((pl.col("model") == model) | (best & and_best)).to_dicts()

    def in_words(self, rows: list[Row]) -> list[str]:
        """All figures of these rows, in a line each."""
        lines = []
        for row in rows:
            low, high = row["difference_low"], row["difference_high"]
            doubt = "" if low is None else f" (95% interval of the difference {low:+.3f} to {high:+.3f})"
            lines.append(
                f"{self._standing(row)} NDCG@{row['k']} {row['ndcg']:.3f} against {row['baseline_ndcg']:.3f}{doubt}; "
                f"coverage {row['coverage']:.1%} against {row['baseline_coverage']:.1%} "
                f"({row['items']:,} and {row['baseline_items']:,} different items for {row['users']:,} users)."
            )
        return lines

    def shortfalls(self, rows: list[Row]) -> list[str]:
        """Where these rows' models do not beat the baseline, for beside a table of them."""
        won = set(self.frame.filter(standing="ahead", k=self.ks[0])["placement"])
        lines = (
            self._standing(row)
            if row["placement"] in won or len(self.models) == 1 or row["difference_low"] is None
            else f"{self[row['placement']].title}: no model beats {row['baseline']}."
            for row in rows
            if row["standing"] != "ahead"
        )
        return list(dict.fromkeys(lines))

    def _standing(self, row: Row) -> str:
        few = ", as there are too few users" * (row["difference_low"] is None)
        return f"{self[row['placement']].title}: {row['model']} {_STANDS[row['standing']]} {row['baseline']}{few}."

    def _rows(self, placement: Placement) -> Iterator[Row]:
        cases, name = placement.cases, placement.name
        truth = Pairs(cases.rows, cases.queries.log.items[cases.answers])
        _, users, weights = np.unique(cases.queries.users, return_inverse=True, return_counts=True)

        def by_user(runs: list[Lists]) -> np.ndarray:
            """Users × ks: the sum of each user's NDCG, as a mean over seeds."""
            scores = (np.mean([ndcg(Hits.of(run[name], truth, k)) for run in runs], axis=0) for k in self.ks)
            return np.stack([np.bincount(users, own) for own in scores], axis=1)

        def figures(runs: list[Lists], sums: np.ndarray, at: int, prefix: str = "") -> Row:
            items = np.mean([len(np.setdiff1d(run[name][:, : self.ks[at]], EMPTY)) for run in runs])
            found = {"ndcg": sums[:, at].sum() / len(cases), "items": round(items), "coverage": items / self.items}
            return {prefix + column: value for column, value in found.items()}

        rules = {rule: by_user([self.baselines[rule]]) for rule in placement.baselines if rule in self.baselines}
        baseline = max(rules, key=lambda rule: rules[rule][:, 0].sum())
        bar, sums = rules[baseline], np.stack([by_user(runs) for runs in self.models.values()])
        draws = resampled_means(sums - bar, np.repeat(weights[:, None], len(self.ks), axis=1))
        shared = {"placement": name, "baseline": baseline, "cases": len(cases), "users": len(weights)}
        for (label, runs), own, own_draws in zip(self.models.items(), sums, draws, strict=True):
            for at, k in enumerate(self.ks):
                row: Row = shared | {"model": label, "k": k} | figures(runs, own, at)
                row |= figures([self.baselines[baseline]], bar, at, "baseline_")
                if runs[0][name] is self.baselines[baseline][name]:
                    yield row | {"standing": "baseline"}
                    continue
                gap = paired_difference(row["ndcg"] - row["baseline_ndcg"], own_draws[:, at], len(weights) >= MIN_USERS)
                low, high = gap["difference_low"] or 0, gap["difference_high"] or 0
                yield row | gap | {"standing": "ahead" if low > 0 else "behind" if high < 0 else "level"}
