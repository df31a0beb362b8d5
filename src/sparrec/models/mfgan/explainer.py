"""Asks the discriminators about every step of a history, and about what is recommended after it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import torch
from torch import Tensor

from sparrec.data import Catalog, EventLog, Queries
from sparrec.data.ragged import run_starts
from sparrec.io.ids import as_series
from sparrec.models.mfgan.factors import ITEM_ID, Factors
from sparrec.models.mfgan.reasons import NONE, Reasons
from sparrec.models.mfgan.settings import MFGANSettings
from sparrec.models.sequential.batches import windows_between
from sparrec.nn.discriminators import AGAINST_GENERATOR, AGAINST_POPULAR, Discriminators
from sparrec.progress import showing
from sparrec.ranking.lists import EMPTY
from sparrec.torch_defaults import in_float32

STANDS_OUT = 0.6
ID_LEAD = 0.1  # an id implies all of its item's attributes, so it is the reason only where it says clearly more
_PAIRS_AT_ONCE = 2**21  # of a candidate and an earlier event, over all factors


@dataclass(frozen=True, eq=False)
class Explainer:
    discriminators: Discriminators
    places: Tensor | None
    settings: MFGANSettings
    factors: Factors
    catalog: Catalog
    fitted_on: int | None = None

    def table(self, queries: Queries, user_ids: pl.Series, lists: np.ndarray, progress: bool) -> pl.DataFrame:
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
        scores = self.scores(before, items, progress)
        best = self.dominant(scores)
        sentences = Reasons(self.factors, self.catalog, self.fitted_on).of(
            before, self.settings.max_length, items, best, progress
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
        log, (rows, events) = queries.log, queries.events()
        later = events > queries.starts[rows]
        before = Queries(log, queries.users[rows[later]], events[later])
        best = self.dominant(self.scores(before, log.items[before.ends], progress))
        steps = np.bincount(best % (len(self.factors) + 1), minlength=len(self.factors) + 1)
        frame = pl.DataFrame({"factor": [*self.factors, None], "steps": steps, "share": steps / max(1, len(best))})
        return frame.sort(pl.col("factor").is_null(), -pl.col("steps"), maintain_order=True)

    def dominant(self, scores: np.ndarray) -> np.ndarray:
        """The number of each step's factor, or NONE."""
        leads = np.where(scores >= STANDS_OUT, scores - ID_LEAD * np.equal(list(self.factors), ITEM_ID), 0)
        return np.where(leads.any(axis=1), leads.argmax(axis=1), NONE)

    @in_float32()
    def scores(self, before: Queries, items: np.ndarray, progress: bool = False) -> np.ndarray:
        """Queries × factors, for each item coming after its query's history. With no history, that is one half.

        Neighbouring steps share a window and a pass. Each sees at least half of `max_length` events, if it has them.
        """
        length = self.settings.max_length
        stride = max(1, length // 2)
        scores = np.full((len(items), len(self.factors)), 0.5, dtype=np.float32)
        asked = np.flatnonzero(before.ends > before.starts)
        starts, lasts = before.starts[asked], before.ends[asked] - 1
        firsts = starts + ((lasts - starts) // stride - length // stride + 1).clip(0) * stride
        # A long list is dealt over several rows, so that no row makes the others wide.
        opens = run_starts(firsts)
        opens |= (np.arange(len(asked)) - np.flatnonzero(opens)[opens.cumsum() - 1]) % length == 0
        bounds = np.append(np.flatnonzero(opens), len(asked))
        step = max(1, _PAIRS_AT_ONCE // (length**2 * len(self.factors)))
        with showing("Judging", progress) as advance:
            for row in range(0, len(bounds) - 1, step):
                part = slice(bounds[row], bounds[min(row + step, len(bounds) - 1)])
                scores[asked[part]] = self._judge(
                    before.log, opens[part], firsts[part], lasts[part], items[asked[part]]
                )
                advance(part.stop / len(asked), f"{part.stop:,} of {len(asked):,} steps")
        return scores

    def _judge(
        self, log: EventLog, opens: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        heads = np.flatnonzero(opens)
        rows = opens.cumsum() - 1
        slots = np.arange(len(rows)) - heads[rows]
        windows, _ = windows_between(
            log, firsts[heads], np.maximum.reduceat(lasts, heads) + 1, self.settings.max_length
        )
        asks = np.zeros((2, len(heads), slots.max() + 1), dtype=np.int64)
        asks[:, rows, slots] = lasts - firsts, items
        columns, candidates = torch.from_numpy(asks)
        used, numbers = torch.cat([windows.items, candidates], dim=1).unique(return_inverse=True)
        earlier, candidates = numbers.tensor_split([windows.items.shape[1]], dim=1)
        with torch.inference_mode():
            logits = self.discriminators(used, windows._replace(items=earlier), columns, candidates, self.places)
        output = AGAINST_POPULAR if self.settings.popular_fakes else AGAINST_GENERATOR
        return logits[..., output].sigmoid().numpy()[rows, slots]
