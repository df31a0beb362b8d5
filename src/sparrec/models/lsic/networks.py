"""LSIC's network: long-term factors, joined with the states of two LSTMs over windows of time.

In order: its settings, the factorisation, its inputs, the LSTMs and the joined score, and a log as those inputs.
"""

import math
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from scipy import sparse, special
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data import EventLog, Queries
from sparrec.data.clock import DAY
from sparrec.data.ragged import offsets_of, spans
from sparrec.models.neural import NetworkSettings
from sparrec.nn.tower import ItemFeatures, ItemTower
from sparrec.settings import Among, Between, Open, left_open

Joining = Literal["v1", "v2", "v3", "v4"]

PENALTY = 0.05  # λ
ROUNDS, STEPS = 8, 4
KINDS = 3  # not liked, liked by someone who came within the last window, and liked by a regular


class LongShortSettings(NetworkSettings):
    joining: Joining = "v4"
    """How the LSTMs are joined to the factors."""
    dim: Annotated[int, Among((16, 32, 64, 128))] = Field(32, ge=1, le=1024)
    """Numbers in a long-term factor."""
    inputs: int = Field(16, ge=1, le=1024)
    """Numbers in a window's input to an LSTM."""
    hidden: int = Field(16, ge=1, le=1024)
    """Numbers in an LSTM's state."""
    windows: int = Field(6, ge=1, le=32)
    """The LSTMs' steps."""
    window_days: Open[float] = left_open(gt=0, le=36_500)
    """The length of the newest window. By default the windows together reach over the log."""
    window_events: Open[float] = left_open(gt=0, le=1_000_000)
    """The same in a user's events, for a log without timestamps."""
    growth: float = Field(2.0, ge=1, le=4)
    """Each window reaches this many times as far back as the next. With 1 they are all of one length."""
    keys: int = Field(32, ge=0)
    """V4 attends to the factors of this many of the most active users and items, or with 0 to all."""
    raters: bool = False
    """Whether an item's LSTM reads who met it in each window, beside how many did."""
    shortcut: bool = True
    """Whether those counts also go straight into the item's score."""
    pictures: bool = True
    """Whether pictures and other columns of vectors are used."""
    factorise: bool = False
    """Whether the factors start from a factorisation of the ratings, by the paper's equation 1."""
    max_length: int = Field(300, ge=1, le=100_000)
    """The latest events that describe a user."""
    horizon: int = Field(100, ge=1, le=1000)
    """How many of a user's following liked items one example is to find."""
    loss: Literal["softmax", "hinge", "squared"] = "softmax"
    squash: bool = False
    """Whether a hinge compares the sigmoids of two scores, and not the scores."""
    margin: float = Field(1.0, gt=0)
    """Of the hinge: ε."""
    candidates: int = Field(0, ge=0)
    """The factors propose this many items for the whole model to re-rank. With 0 it ranks them all."""
    dropout: Annotated[float, Between(0, 0.6)] = Field(0.3, ge=0, lt=1)
    """The share of a history that each step does without."""
    weight_decay: Annotated[float, Between(0.001, 1, log=True)] = Field(0.1, ge=0)
    patience: int = Field(3, ge=1)

    @property
    def reaches(self) -> np.ndarray:
        """How far back each window reaches, newest first, in lengths of the newest."""
        steps = np.arange(self.windows, dtype=np.float64)
        return steps + 1 if self.growth == 1 else self.growth**steps

    def suited_to(self, log: EventLog) -> Self:
        days = 0.0 if log.times is None else (log.now - np.quantile(log.times, 0.01)) / DAY
        return self.filled(
            window_days=float(np.clip(days / self.reaches[-1], 1e-3, 36_500)),
            window_events=float(np.clip(np.quantile(log.lengths, 0.99) / self.reaches[-1], 1, 1e6)),
            batch_size=int(np.clip(len(log) // 2000, 128, 512)),
        )


def factorise(ratings: sparse.csr_array, dim: int, rng: np.random.Generator) -> np.ndarray:
    """The items' factors, from users × items, by Gauss-Newton steps on the paper's equation 1.

    That is Σ (rating − σ(user × item))² + λ (‖users‖² + ‖items‖²).
    """
    items, by_item = rng.uniform(-0.05, 0.05, (ratings.shape[1], dim)), ratings.T.tocsr()
    for _ in range(ROUNDS):
        items = fold_in(by_item, fold_in(ratings, items))
    return items


def fold_in(ratings: sparse.csr_array, others: np.ndarray) -> np.ndarray:
    """The best factor for each row of `ratings`, which lie from 0 to 1, given the factors of its columns."""
    count, dim = ratings.indptr.size - 1, others.shape[1]
    rows, rated = np.repeat(np.arange(count), np.diff(ratings.indptr)), others[ratings.indices].astype(np.float64)
    sums = sparse.csr_array((np.ones(len(rows)), np.arange(len(rows)), ratings.indptr), (count, len(rows)))
    factors = np.zeros((count, dim))
    for _ in range(STEPS):
        guesses = special.expit((factors[rows] * rated).sum(1))
        slopes = (guesses * (1 - guesses))[:, None] * rated
        pull = sums @ ((ratings.data - guesses)[:, None] * slopes) - PENALTY * factors
        bend = np.stack([sums @ (slopes * slope[:, None]) for slope in slopes.T], 1) + PENALTY * np.eye(dim)
        factors += np.linalg.solve(bend, pull[..., None])[..., 0]
    return factors.astype(np.float32)


class Bags(NamedTuple):
    """Sparse rows: bag i has the `members` at `offsets[i]:offsets[i + 1]`, each with a weight."""

    members: Tensor
    weights: Tensor
    offsets: Tensor

    def sums(self, table: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.members, table, self.offsets, mode="sum", per_sample_weights=self.weights, include_last_offset=True
        )


class Histories(NamedTuple):
    items: Tensor  # the different items in them; the bags' members are places in this
    whole: Bags
    windows: Bags  # users × windows, oldest first
    factors: Tensor  # from the pre-trained factorisation, or zeros


class Trends(NamedTuple):
    items: Tensor
    counts: Tensor  # items × windows × kinds of event, as logarithms
    raters: Bags | None  # items × windows


class Embeddings(NamedTuple):
    """A score is `long` × `long` + `short` × `short`. Each ends in its biases."""

    long: Tensor
    short: Tensor

    def joined(self) -> Tensor:
        return torch.cat(self, dim=1)


class Side(nn.Module):
    """One LSTM. V1 knows nothing of the factors, V2 starts from them, V3 also reads them, and V4 attends to all."""

    def __init__(self, joining: Joining, dim: int, inputs: int, hidden: int) -> None:
        super().__init__()
        self.joining, self.cell = joining, nn.LSTMCell(inputs + dim * (joining in ("v3", "v4")), hidden)
        # An open forget gate lets the first step, and the factors, reach the last.
        nn.init.constant_(self.cell.bias_hh[hidden : 2 * hidden], 2.0)
        self.start = None if joining == "v1" else nn.Linear(dim, hidden)
        self.query, self.key = (nn.Linear(width, hidden) if joining == "v4" else None for width in (hidden, dim))

    def forward(self, steps: Tensor, factors: Tensor, everyone: Tensor) -> Tensor:
        """From rows × steps × inputs, the rows' own factors, and those to attend to."""
        memory = steps.new_zeros(len(steps), self.cell.hidden_size)
        state = memory if self.start is None else self.start(factors).tanh()
        keys = None if self.key is None else self.key(everyone).tanh()
        for step in steps.unbind(1):
            if self.query is not None and keys is not None:
                step = torch.cat([step, (self.query(state) @ keys.T).softmax(1) @ everyone], dim=1)
            elif self.joining == "v3":
                step = torch.cat([step, factors], dim=1)
            state, memory = self.cell(step, (state, memory))
        return state


class RecentDemand(nn.Module):
    """The logarithm of a weighted count. At the start, each older window weighs half as much as the next."""

    def __init__(self, windows: int, kinds: int) -> None:
        super().__init__()
        self.log_weights = nn.Parameter(math.log(2) * torch.arange(1.0 - windows, 1)[:, None].repeat(1, kinds))
        self.power = nn.Parameter(torch.ones(1))

    def forward(self, counts: Tensor) -> Tensor:
        demand = (counts.expm1() * self.log_weights.exp()).sum((1, 2))
        return self.power * (demand[:, None] + 0.25).log()


class LongShort(nn.Module):
    def __init__(
        self,
        tower: ItemFeatures,
        content: ItemFeatures,
        joining: Joining,
        *,
        dim: int,
        inputs: int,
        hidden: int,
        counts: tuple[int, int],
        raters: int,
        shortcut: bool,
        dropout: float,
    ) -> None:
        """`counts` is windows × kinds. With `shortcut`, they also go straight into an item's bias."""
        super().__init__()
        self.dim, self.dropout = dim, dropout
        self.factors, self.tastes = ItemTower(tower, dim + 1), ItemTower(tower, dim + 1 + inputs)
        self.content = ItemTower(content, inputs, ids=False)
        self.raters = nn.Parameter(0.02 * torch.randn(raters, inputs))
        self.activity, self.demand = nn.Linear(1, inputs), nn.Linear(counts[1], inputs)
        self.users, self.items = Side(joining, dim, inputs, hidden), Side(joining, dim, inputs, hidden)
        self.shortcut = RecentDemand(*counts) if shortcut else None

    def user_factors(self, histories: Histories) -> Tensor:
        return histories.factors + histories.whole.sums(self.tastes(histories.items)[:, : self.dim].contiguous())

    def of_users(self, histories: Histories, everyone: Tensor) -> Embeddings:
        lasting, passing = (part.contiguous() for part in self.tastes(histories.items).tensor_split([self.dim + 1], 1))
        taste, bias = self._thinned(histories.whole).sums(lasting).split(self.dim, dim=1)
        factors, windows = histories.factors + taste, histories.windows
        steps = self._thinned(windows).sums(passing) + self.activity(windows.offsets.diff().log1p()[:, None])
        state = self.users(steps.unflatten(0, (len(factors), -1)), factors, everyone)
        return Embeddings(
            torch.cat([factors, torch.ones_like(bias), bias], 1), functional.pad(state, (0, 1), value=1.0)
        )

    def of_items(self, trends: Trends, everyone: Tensor) -> Embeddings:
        """`everyone` names the items to attend to. What an item looks like is its LSTM's first input."""
        own, steps = self.factors(trends.items), self.demand(trends.counts)
        if trends.raters is not None:
            steps = steps + self._thinned(trends.raters).sums(self.raters).view_as(steps)
        steps = torch.cat([self.content(trends.items)[:, None], steps], dim=1)
        state = self.items(steps, own[:, :-1], self.factors(everyone)[:, :-1].detach())
        bias = torch.zeros_like(own[:, :1]) if self.shortcut is None else self.shortcut(trends.counts)
        return Embeddings(functional.pad(own, (0, 1), value=1.0), torch.cat([state, bias], dim=1))

    def _thinned(self, bags: Bags) -> Bags:
        return bags._replace(weights=functional.dropout(bags.weights, self.dropout, self.training))


class Timeline:
    """A log as sparse windows of time, for users and for items, as of any moment.

    Without timestamps, the clock counts a user's events, and all histories end at the same moment.
    """

    def __init__(self, log: EventLog, settings: LongShortSettings) -> None:
        self.log, self.settings = log, settings
        self.times = _clock(log)
        self.width = settings.window_events if log.times is None else settings.window_days * DAY
        self.end = int(self.times.max()) + 1
        self.item_factors: np.ndarray | None = None  # of the pre-trained factorisation
        self._top_rating = 1.0 if log.ratings is None else float(np.nanmax(log.ratings, initial=1e-6))
        self._top_value = float(log.values.max()) or 1.0
        self._ratings = self.ratings(log, np.arange(len(log)))

        # In order of item, kind and time, any window of an item's events is found by two searches.
        regular = self.times - self.times[log.offsets[log.owners]] > self.width
        self._moments = np.sort(self.times)
        groups = log.items.astype(np.int64) * KINDS + (log.values > 0) * (1 + regular)
        keys = groups * (len(log) + 1) + np.searchsorted(self._moments, self.times)
        self._events = np.argsort(keys, kind="stable")
        self._keys = keys[self._events]

    def ratings(self, log: EventLog, events: np.ndarray) -> np.ndarray:
        """From 0 to 1. An event's value stands in where it has no rating."""
        ratings = log.values[events] / self._top_value
        if log.ratings is not None and self.log.ratings is not None:
            ratings = np.where(np.isnan(log.ratings[events]), ratings, log.ratings[events] / self._top_rating)
        return ratings.clip(0, 1)

    def matrix(self, queries: Queries) -> sparse.csr_array:
        rows, events = queries.events(self.settings.max_length)
        starts = offsets_of(np.bincount(rows, minlength=len(queries)))
        parts = self.ratings(queries.log, events), queries.log.items[events], starts
        return sparse.csr_array(parts, (len(queries), len(self.log.catalog)))

    def histories(self, queries: Queries, moment: int) -> Histories:
        """A history that goes on past `moment` has its windows end with its own last event."""
        s, log, count = self.settings, queries.log, len(queries)
        rows, events = queries.events(s.max_length)
        if self.log.times is None:
            ages = queries.ends[rows] - events
        elif log.times is None:
            ages = np.zeros(len(events))
        else:
            times = np.minimum(log.times[events], max(log.now, self.end))
            ages = np.maximum(moment, times[rows.searchsorted(rows, "right") - 1] + 1) - times
        windows = s.windows - 1 - np.searchsorted(self.width * s.reaches, ages)
        items, members = np.unique(log.items[events].astype(np.int64), return_inverse=True)
        ratings, inside = self.ratings(log, events), windows >= 0
        if self.item_factors is None:
            factors = np.zeros((count, s.dim), dtype=np.float32)
        else:
            factors = fold_in(self.matrix(queries), self.item_factors)
        return Histories(
            torch.from_numpy(items),
            _bags(rows, members, ratings, count),
            _bags((rows * s.windows + windows)[inside], members[inside], ratings[inside], count * s.windows),
            torch.from_numpy(factors),
        )

    def trends(self, items: np.ndarray, moment: int) -> Trends:
        """Of the events before `moment`."""
        s = self.settings
        edges = np.searchsorted(self._moments, moment - np.append(np.floor(self.width * s.reaches[::-1]), 0))
        groups = (items[:, None] * KINDS + np.arange(KINDS)) * (len(self.log) + 1)
        places = np.searchsorted(self._keys, groups[:, :, None] + edges).transpose(0, 2, 1)
        counts, raters = np.log1p(np.diff(places, axis=1), dtype=np.float32), None
        if s.raters:
            rows, found = spans(places[:, :-1].ravel(), places[:, 1:].ravel())
            events = self._events[found]
            raters = _bags(rows // KINDS, self.log.owners[events], self._ratings[events], len(items) * s.windows)
        return Trends(torch.from_numpy(items), torch.from_numpy(counts), raters)


def _clock(log: EventLog) -> np.ndarray:
    return np.arange(len(log)) - log.offsets[log.owners + 1] if log.times is None else np.minimum(log.times, log.now)


def _bags(rows: np.ndarray, members: np.ndarray, ratings: np.ndarray, count: int) -> Bags:
    sizes = np.bincount(rows, minlength=count)
    weights = (ratings / np.sqrt(sizes[rows])).astype(np.float32)
    return Bags(*map(torch.from_numpy, (members.astype(np.int64), weights, offsets_of(sizes))))
