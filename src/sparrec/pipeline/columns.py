"""The factors of the items' columns: how like a history's items a candidate is, in one column."""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Labels, Numbers, Texts, Vectors
from sparrec.data.ragged import offsets_of, run_starts, spans
from sparrec.nn.item_features import item_features
from sparrec.pipeline.factors import VIEWS, Factor, Histories, found, sums_by

LATEST, LATEST_VECTORS = 200, 30  # events of a history
MOST_LABELS = 32  # of one item; the rarest count
WIDEST, SAMPLED_VECTORS = 64, 2000  # wider vectors are cut to so many principal components, found on so many items


class SharedLabels(Factor):
    """Categories, tags, or the words of a title. Rare ones weigh more, and each item's weights have a length of 1."""

    kind = "labels"

    @cached_property
    def column(self) -> Labels:
        column = self.data.log.catalog.attributes[self.name]
        assert isinstance(column, Labels | Texts)
        return words_of(column) if isinstance(column, Texts) else column

    @cached_property
    def table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Each item's offset, its labels and their weights, and items × the features that need no history."""
        column, fitted_on, count = self.column, self.data.fitted_on, len(self.data.known)
        owners = np.repeat(np.arange(count), np.diff(column.offsets))
        uses = np.bincount(column.codes, owners < fitted_on)[column.codes]
        rarest = np.lexsort((uses, owners))
        rarest = rarest[uses[rarest] > 1]  # a label on a single item says no more than its id
        kept = rarest[np.arange(len(rarest)) - owners[rarest].searchsorted(owners[rarest]) < MOST_LABELS]
        owners, weights = owners[kept], np.log1p(fitted_on / uses[kept])
        sizes, lengths = np.bincount(owners, minlength=count), np.sqrt(np.bincount(owners, weights**2, count))
        own = np.log1p(np.column_stack([sizes, lengths])).astype(np.float32)
        return offsets_of(sizes), column.codes[kept], (weights / lengths[owners]).astype(np.float32), own

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        offsets, codes, weights, own = self.table
        places, views = histories.latest(LATEST)
        sources = histories.items[places]
        events, at = spans(offsets[sources], offsets[sources + 1])
        keys = histories.rows[places[events]] << 32 | codes[at]
        order = np.argsort(keys, kind="stable")
        keys, events, at = keys[order], events[order], at[order]
        firsts = np.flatnonzero(run_starts(keys))
        profile = np.zeros((len(firsts) + 1, VIEWS + 4), dtype=np.float32)
        if len(firsts):
            lasts = np.append(firsts[1:], len(keys)) - 1
            profile[:-1, :VIEWS] = np.add.reduceat(views[events] * weights[at, None], firsts)
            latest = places[events[lasts]]
            lately = 1 / (1 + histories.baskets_back[latest]), 1 / np.sqrt(1 + histories.days_back[latest])
            profile[:-1, VIEWS:] = np.array([np.ones(len(firsts)), np.log1p(lasts - firsts), *lately]).T

        pairs, at = spans(offsets[items].ravel(), offsets[items + 1].ravel())
        met = found(keys[firsts], pairs // items.shape[1] << 32 | codes[at])
        pairs, at, met = pairs[met >= 0], at[met >= 0], met[met >= 0]
        shares = profile[met] * weights[at, None]
        shares[:, VIEWS:] *= weights[at, None]  # cosines, and then means over the candidate's labels
        return np.concatenate([sums_by(pairs, shares, items.size).reshape(*items.shape, -1), own[items]], axis=2)


class NearNumbers(Factor):
    """A price, a year or another amount, as its quantile, which no outlier or unit can upset."""

    kind = "numbers"

    @cached_property
    def quantiles(self) -> np.ndarray:
        """NaN where missing."""
        column = self.data.log.catalog.attributes[self.name]
        assert isinstance(column, Numbers)
        fitted = column.values[: self.data.fitted_on]
        fitted = np.sort(fitted[np.isfinite(fitted)])
        ranks = fitted.searchsorted(column.values) + fitted.searchsorted(column.values, "right")
        return np.where(np.isfinite(column.values), ranks / max(1, 2 * len(fitted)), np.nan).astype(np.float32)

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        places, views = histories.latest(LATEST)
        past, own = self.quantiles[histories.items[places]], self.quantiles[items][..., None]
        known = past == past
        views, past = views * known[:, None], np.where(known, past, 0)[:, None]
        sums = sums_by(histories.rows[places], np.hstack([views, views * past, views * past**2]), len(items))
        means = sums[:, VIEWS:] / np.tile(np.where(sums[:, :VIEWS] > 0, sums[:, :VIEWS], np.nan), 2)
        gaps = own - means[:, None, :VIEWS]
        spreads = np.sqrt((means[:, VIEWS:] - means[:, :VIEWS] ** 2).clip(0))[:, None, -2:]
        features = np.concatenate([own + 1, gaps, np.abs(gaps), np.abs(gaps[..., -2:]) / (spreads + 0.1)], axis=2)
        return np.where(features == features, features, 0)


class CloseVectors(Factor):
    """Embeddings of pictures, text or a graph, by their cosines."""

    kind = "vectors"

    def learn(self) -> dict[str, Any]:
        vectors = self._centred()[: self.data.fitted_on]
        if vectors.shape[1] <= WIDEST:
            return {"components": None}
        sample = vectors[:: 1 + len(vectors) // SAMPLED_VECTORS]
        return {"components": np.linalg.svd(sample, full_matrices=False)[2][:WIDEST].T}

    @cached_property
    def units(self) -> np.ndarray:
        vectors, components = self._centred(), self.learned["components"]
        vectors = vectors if components is None else vectors @ components
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)

    def features(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        places, views = histories.latest(LATEST_VECTORS)
        rows, back = histories.rows[places], histories.events_back[places]
        past = np.zeros((len(items), back.max() + 1, self.units.shape[1]), dtype=np.float32)
        weights = np.zeros((*past.shape[:2], VIEWS), dtype=np.float32)
        past[rows, back], weights[rows, back] = self.units[histories.items[places]], views
        cosines = self.units[items] @ past.transpose(0, 2, 1)
        return np.concatenate([cosines @ weights, cosines.max(2, keepdims=True, initial=0)], axis=2)

    def _centred(self) -> np.ndarray:
        column = self.data.log.catalog.attributes[self.name]
        assert isinstance(column, Vectors)
        return item_features([column], len(self.data.known), self.data.fitted_on).vectors


def words_of(texts: Texts) -> Labels:
    """Numbered as they first occur, so that later items change no earlier number."""
    words = pl.Series(texts.values, dtype=pl.String).fill_null("").str.to_lowercase().str.extract_all(r"\w{2,}")
    words = words.list.unique(maintain_order=True)
    flat = words.filter(words.list.len() > 0).explode().drop_nulls()
    names = flat.unique(maintain_order=True)
    codes = flat.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)
    return Labels(names.to_list(), offsets_of(words.list.len().to_numpy()), codes)
