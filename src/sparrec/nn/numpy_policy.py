"""`Policy.latest` and the score in NumPy: one window at a time, with no padding. Tests hold the two equal."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from sparrec.nn.numpy_transformer import SMALL_TABLE, Affine, NumpyTransformer, array_of
from sparrec.nn.policy import GAPS, NEVER, Policy, PolicyOutput
from sparrec.nn.repeats import WIDTH, RepeatHead, Repeats
from sparrec.nn.transformer import Transformer

MOST_KINDS = 64  # of event; the tables here grow faster with them than the weights do
_PAUSES = 2 ** np.arange(1, GAPS) - 1  # the seconds from which each of `Context`'s gaps but the first begins


class Window(NamedTuple):
    """One row of `Windows`, without spare places."""

    items: np.ndarray
    kinds: np.ndarray
    visits: np.ndarray
    seconds: np.ndarray


class NumpyPolicy:
    def __init__(self, policy: Policy, length: int) -> None:
        self.tables, self.length, self.has_context = policy.tables(), length, policy.context is not None
        inputs, outputs = self.tables
        self.embeddings, contexts = array_of(inputs), []
        if policy.context is not None:  # a row for each kind with each gap
            contexts = [array_of((policy.context.kinds[:, None] + policy.context.gaps).flatten(0, 1))]
        self.encoder = NumpyTransformer(cast(Transformer, policy.encoder), [self.embeddings, *contexts], length)
        self.repeats = None if policy.repeats is None else _RepeatHead(policy.repeats)
        probe = torch.ones_like(inputs[:1])
        self.finish: Callable[[Tensor], Tensor] | None = None
        if policy.similarity.states(probe) is not probe:
            self.finish = policy.similarity.states
        # One state's product is faster with a table that is laid out in columns.
        self.columns = outputs.detach().T.contiguous().T if outputs.numel() <= SMALL_TABLE else outputs

    @classmethod
    def of(cls, policy: Policy, length: int) -> "NumpyPolicy | None":
        """For windows up to this length, if it is a Transformer on the CPU. It is kept until the tables change."""
        tables, made = policy.tables(), _MADE.get(policy)
        if made is None or made.tables is not tables or made.length < length:
            usual = type(policy) is Policy and type(policy.encoder) is Transformer and tables[0].is_cpu
            kinds = max(
                len(policy.context.kinds) if policy.context else 0, policy.repeats.kinds if policy.repeats else 0
            )
            if not usual or kinds > MOST_KINDS:
                return None
            made = _MADE[policy] = cls(policy, length)
        return made

    @np.errstate(all="ignore")  # as in PyTorch
    def latest(self, windows: Sequence[Window]) -> PolicyOutput:
        states, slots = np.empty((len(windows), self.embeddings.shape[1]), dtype=np.float32), []
        for row, window in enumerate(windows):
            states[row] = self.encoder.last([window.items, _contexts(window)] if self.has_context else [window.items])
            if self.repeats is not None:
                slots.append(self.repeats.slots(row, window, states[row], self.embeddings))
        repeats = Repeats(*map(torch.from_numpy, map(np.concatenate, zip(*slots, strict=True)))) if slots else None
        finished = torch.from_numpy(states) if self.finish is None else self.finish(torch.from_numpy(states))
        return PolicyOutput(finished, self.columns if len(windows) == 1 else self.tables[1], repeats)


def _contexts(window: Window) -> np.ndarray:
    _, kinds, visits, seconds = window
    rows = kinds * np.int64(2 * GAPS)
    rows[0] += GAPS
    rows[1:] += _PAUSES.searchsorted(seconds[1:] - seconds[:-1], "right") + GAPS * (visits[1:] != visits[:-1])
    return rows


@np.errstate(all="ignore")
def log_probs_of_one(output: PolicyOutput, omitted: np.ndarray | None, near: Sequence[np.ndarray] | None) -> Tensor:
    """`next_item_log_probs` for an output of one state on the CPU."""
    scores, repeats = array_of(output.table) @ array_of(output.states)[0], output.repeats
    if omitted is not None:
        scores[omitted] = NEVER
    if repeats is not None:
        scores[repeats.items.numpy()] = NEVER
    if near is not None:
        new = scores[near[1]] > NEVER
        items, probs = near[1][new], near[2][new]
    scores -= np.maximum.reduce(scores)
    scores -= np.log(np.add.reduce(np.exp(scores)))
    if near is not None:
        scores += np.log1p(-probs.sum())
        scores[items] = np.logaddexp(scores[items], np.log(probs))
    if repeats is not None:
        scores += array_of(repeats.log_new)
        scores[repeats.items.numpy()] = array_of(repeats.log_probs)
    return torch.from_numpy(scores[None])


class _RepeatHead:
    def __init__(self, head: RepeatHead) -> None:
        self.kinds = np.eye(head.kinds, dtype=np.float32)
        self.then, self.now, self.between = map(Affine.of, (head.then, head.now, head.between))
        self.own, self.rivals = map(Affine.of, (head.own, head.rivals))
        self.slot_score, self.new_score = map(Affine.of, (head.slot_score, head.new_score))
        self.of_item, self.of_state = (None if own is None else array_of(own) for own in (head.of_item, head.of_state))

    def slots(self, row: int, window: Window, state: np.ndarray, table: np.ndarray) -> tuple[np.ndarray, ...]:
        """The fields of `Repeats`, for the state in this row. A slot is the last event on its item."""
        items, _, visits, seconds = window
        then = np.array(sorted({item: place for place, item in enumerate(items.tolist())}.values()))
        before, follows = np.maximum(then - 1, 0), (then > 0)[:, None]
        kinds = self.kinds.take(window.kinds, 0)
        counts, totals = (items[then, None] == items) @ kinds, kinds.cumsum(0)[then]
        gaps = np.log1p(np.maximum(seconds[then] - seconds[before], 0))[:, None] / 4
        again = (items[then] == items[before])[:, None] & follows
        parts = [kinds[then], np.log1p(counts), counts > 0, np.log1p(totals), kinds[before] * follows, gaps, again]
        described = np.concatenate(parts, 1, dtype=np.float32)
        later, pause = np.arange(len(then))[::-1], np.log1p(np.maximum(seconds[-1] - seconds[then], 0)) / 4
        parts = [np.log1p(later), later == 0, later == 1, later == later[0], pause, visits[-1] == visits[then]]
        between = np.concatenate([np.array(parts).T, np.log1p(totals[-1] - totals)], 1, dtype=np.float32)

        present, past = self.now(described[-1]), self.then(described)
        if self.of_item is not None:
            past += table[items[then]] @ self.of_item
            present += state @ self.of_state
        hidden = np.maximum(past + present[:WIDTH] + self.between(between), 0)
        pooled = self.rivals(hidden.sum(0) / len(then) ** 0.5)
        features = np.maximum(self.own(hidden) + pooled[:WIDTH], 0)
        summary = np.maximum(present[WIDTH:] + pooled[WIDTH:], 0)
        scores = np.concatenate([self.slot_score(features)[:, 0], self.new_score(summary)])
        scores -= np.logaddexp.reduce(scores)
        return np.full(len(then), row), items[then].astype(np.int64), scores[:-1], features, scores[-1:], summary[None]


_MADE: WeakKeyDictionary[Policy, NumpyPolicy] = WeakKeyDictionary()
