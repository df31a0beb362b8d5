"""Explanations: each factor's score for each step of a history and for what is recommended after it, and a sentence."""

from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Catalog, Labels, Numbers, Queries
from sparrec.io.ids import as_series
from sparrec.nn.item_features import item_features
from sparrec.progress import showing
from sparrec.ranking import EMPTY
from sparrec.scorer.abilities import ITEM_ID, Factors

STANDS_OUT = 0.6
ID_LEAD = 0.1  # an id implies all of its item's attributes, so it is the reason only where it says clearly more
NONE = -1  # in place of a factor's number, where none stands out
NAMED = 2  # earlier items in a sentence
ALIKE = 0.3  # the least cosine at which two vectors are called close


class Explainer:
    """For a scorer that `ScoresFactors`. Its queries may have any events."""

    def __init__(self, scorer: Any) -> None:
        self.scorer, self.catalog, self.factors = scorer, scorer.log.catalog, scorer.factors()

    def table(self, queries: Queries, user_ids: pl.Series, lists: np.ndarray, progress: bool = False) -> pl.DataFrame:
        queries = self.scorer.data.states(queries)
        log, (owners, events) = queries.log, queries.events()
        listers, places = np.nonzero((lists != EMPTY) & (queries.ends > queries.starts)[:, None])
        order = np.argsort(np.append(owners, listers), kind="stable")
        rows, ends, items, ranks = (
            np.append(*parts)[order]
            for parts in (
                (owners, listers),
                (events, queries.ends[listers]),
                (log.items[events], lists[listers, places]),
                (np.zeros_like(events), places + 1),
            )
        )
        before = Queries(log, queries.users[rows], ends)
        scores = self.scorer.factor_scores(before, items, progress)
        best = self.dominant(scores)
        sentences = Reasons(self.factors, self.catalog, self.scorer.data.fitted_on).of(
            before, self.scorer.settings.max_length, items, best, progress
        )
        step, factor = np.divmod(np.arange(scores.size), len(self.factors))
        return pl.DataFrame(
            [
                user_ids[rows[step]],
                pl.Series("step", (ends - before.starts + 1)[step]),
                as_series("item_id", self.catalog.ids, items[step]),
                pl.Series("factor", list(self.factors))[factor],
                pl.Series("score", scores.ravel()),
                pl.Series("rank", ranks[step]).replace(0, None),
                pl.Series("dominant", best[step] == factor),
                pl.Series("reason", sentences, dtype=pl.String)[step],
            ]
        )

    def shares(self, queries: Queries, progress: bool) -> pl.DataFrame:
        queries = self.scorer.data.states(queries)
        log, (rows, events) = queries.log, queries.events()
        later = events > queries.starts[rows]
        before = Queries(log, queries.users[rows[later]], events[later])
        best = self.dominant(self.scorer.factor_scores(before, log.items[before.ends], progress))
        steps = np.bincount(best % (len(self.factors) + 1), minlength=len(self.factors) + 1)
        frame = pl.DataFrame({"factor": [*self.factors, None], "steps": steps, "share": steps / max(1, len(best))})
        return frame.sort(pl.col("factor").is_null(), -pl.col("steps"), maintain_order=True)

    def dominant(self, scores: np.ndarray) -> np.ndarray:
        """The number of each step's factor, or NONE."""
        leads = np.where(scores >= STANDS_OUT, scores - ID_LEAD * np.equal(list(self.factors), ITEM_ID), 0)
        return np.where(leads.any(axis=1), leads.argmax(axis=1), NONE)


class Reasons:
    """A step's dominant factor, in a sentence that names the earlier items behind it."""

    def __init__(self, factors: Factors, catalog: Catalog, fitted_on: int | None = None) -> None:
        self.factors, self.catalog = list(factors.items()), catalog
        self.features = [
            item_features([column] if column else [], len(catalog), fitted_on) for column in factors.values()
        ]

    def of(self, before: Queries, length: int, items: np.ndarray, factors: np.ndarray, progress: bool) -> list[str]:
        sentences = []
        firsts = np.maximum(before.starts, before.ends - length)
        with showing("Wording", progress) as advance:
            for first, end, item, factor in zip(firsts, before.ends, items, factors, strict=True):
                sentences.append(self.sentence(before.log.items[first:end][::-1], item, factor))
                advance(len(sentences) / len(items), f"{len(sentences):,} of {len(items):,} steps")
        return sentences

    def sentence(self, earlier: np.ndarray, item: int, factor: int) -> str:
        """`earlier` has the latest item first."""
        title = self._title(item)
        if not len(earlier):
            return f"{title} opens the history, so nothing explains it."
        if factor == NONE:
            return f"No factor stands out for {title}."
        name, column = self.factors[factor]
        others = earlier[earlier != item]
        if column is None:
            again = len(others) < len(earlier)
            return f"{title} has come up before." if again else f"{title} often follows histories like this one."
        if isinstance(column, Labels):
            link = self._shared_labels(column, others, item)
        elif isinstance(column, Numbers):
            link = self._same_bin(
                factor, others, item, column.values[item] if name in self.catalog.attributes else None
            )
        else:
            link = self._nearest(factor, others, item)
        return f"{title} fits by {name}: {link or 'no earlier item is like it there, but such items tend to follow'}."

    def _shared_labels(self, column: Labels, others: np.ndarray, item: int) -> str | None:
        def labels(row: int) -> list[int]:
            return column.codes[column.offsets[row] : column.offsets[row + 1]].tolist()

        own = set(labels(item))
        shared = {other: own.intersection(labels(other)) for other in others.tolist()}
        most = max(shared.values(), key=len, default=set())
        names = ", ".join(column.names[code] for code in labels(item) if code in most)
        return f"it shares {names} with {self._titles([o for o in shared if most <= shared[o]])}" if most else None

    def _same_bin(self, factor: int, others: np.ndarray, item: int, value: float | None) -> str | None:
        offsets, bins, *_ = self.features[factor]
        others = others[offsets[others + 1] > offsets[others]]
        if not (alike := others[bins[offsets[others]] == bins[offsets[item]]].tolist()):
            return None
        if value is None:
            return f"it is about as popular as {self._titles(alike)}"
        return f"{value:.10g} is near the value of {self._titles(alike)}"

    def _nearest(self, factor: int, others: np.ndarray, item: int) -> str | None:
        vectors = self.features[factor].vectors[np.append(others, item)]
        vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        cosines = vectors[:-1] @ vectors[-1]
        close = others[np.argsort(-cosines, kind="stable")[: np.count_nonzero(cosines >= ALIKE)]].tolist()
        return f"it is close to {self._titles(close)}" if close else None

    def _titles(self, items: list[int]) -> str:
        return " and ".join(map(self._title, list(dict.fromkeys(items))[:NAMED]))

    def _title(self, item: int) -> str:
        titles = self.catalog.titles
        return f'"{titles[item]}"' if titles and titles[item] else f"Item {self.catalog.ids.keys[item]}"
