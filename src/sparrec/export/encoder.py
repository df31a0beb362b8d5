"""A next-item model as one ONNX graph, from one history to its vector and to every item's chance.

Training packs many windows into ragged slots. A graph wants fixed shapes, so this is the same sum for a single window.
"""

import copy
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data import Queries
from sparrec.data.log import SECOND
from sparrec.data.ragged import spans
from sparrec.models.sequential.model import Sequential
from sparrec.models.sequential.neighbours import FADING, KEPT, LATEST, Neighbours
from sparrec.nn.policy import NEVER
from sparrec.nn.recurrent import Recurrent
from sparrec.nn.repeats import RepeatHead
from sparrec.nn.windows import Windows

INPUTS = ("items", "kinds", "visits", "microseconds")
OUTPUTS = ("vector", "scores")


def write_encoder(model: Sequential[Any], path: Path) -> None:
    example, events = tuple(torch.zeros(3, dtype=torch.int64) for _ in INPUTS), torch.export.Dim("events")
    logger = logging.getLogger("torch.onnx")  # it talks of packages and operators that play no part here
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        # With gradients on, layers take their plain route, and no shortcut for this processor.
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            torch.onnx.export(
                OneHistory(model).eval(),
                example,
                path,
                input_names=INPUTS,
                output_names=OUTPUTS,
                dynamic_shapes=[{0: events}] * len(INPUTS),
                external_data=False,
                verbose=False,
            )
    finally:
        logger.setLevel(level)


def encoder_scores(path: Path, states: Queries) -> Tensor:
    """What ONNX Runtime makes of these histories, as queries × items."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, log = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"]), states.log
    columns = (log.items, log.kinds, log.visits, np.zeros_like(log.items) if log.times is None else log.times)
    scores = []
    for start, end in zip(states.starts, states.ends, strict=True):
        history = {name: column[start:end].astype(np.int64) for name, column in zip(INPUTS, columns, strict=True)}
        scores.append(session.run(["scores"], history)[0])
    return torch.from_numpy(np.stack(scores))


class OneHistory(nn.Module):
    table: Tensor
    outputs: Tensor
    neighbours: Tensor
    shares: Tensor

    def __init__(self, model: Sequential[Any]) -> None:
        super().__init__()
        s, policy = model.settings, model.policy
        self.width, self.omit_seen, self.share = s.max_length, s.omit_seen, s.neighbours if model.neighbours else 0
        self.context, self.similarity, self.repeats = policy.context, policy.similarity, policy.repeats
        self.encoder = _WholeGRU(policy.encoder) if isinstance(policy.encoder, Recurrent) else policy.encoder
        with torch.no_grad():
            self.register_buffer("table", policy.tower().detach().clone())
        self.register_buffer("outputs", model.item_vectors().clone())
        if model.neighbours and self.share:
            for name, table in zip(("neighbours", "shares"), _tables(model.neighbours), strict=True):
                self.register_buffer(name, torch.from_numpy(table))

    def forward(self, items: Tensor, kinds: Tensor, visits: Tensor, microseconds: Tensor) -> tuple[Tensor, Tensor]:
        count, places = torch.ones_like(items).sum(0, keepdim=True), torch.arange(self.width)
        # The last event fills the spare places, which nothing before them can see.
        at, last = torch.minimum((count - self.width).clamp_min(0) + places, count - 1), count.clamp_max(self.width) - 1
        seconds = (microseconds[at] - microseconds[at[:1]]) // SECOND
        window = Windows(*(part[None] for part in (items[at], kinds[at], places, visits[at], seconds)))
        vectors = self.table[window.items]
        inputs = vectors * vectors.shape[-1] ** 0.5 + (0 if self.context is None else self.context(window))
        state = self.encoder(inputs, window.positions)[0, last]
        vector = self.similarity.states(state)[0]

        new = torch.ones(len(self.table))
        if self.omit_seen or self.repeats is not None:
            met = items if self.omit_seen else window.items[0]
            new = new.scatter(0, met, torch.zeros_like(met, dtype=new.dtype))
        scores = torch.where(new > 0, (self.outputs @ vector[:, None])[:, 0], NEVER).softmax(0)
        if self.share:
            near = self.share * self._near(items, count) * new
            scores = scores * (1 - near.sum()) + near
        if self.repeats is not None:
            chances = _repeat_chances(self.repeats, window, last, state, vectors[0])
            scores = (scores * new * chances[-1]).scatter_add(0, window.items[0], chances[:-1])
        return vector, scores

    def _near(self, items: Tensor, count: Tensor) -> Tensor:
        """`Neighbours.near`."""
        back = torch.arange(1, LATEST + 1)
        weights, sources = FADING ** back.float() * (back <= count), items[(count - back).clamp_min(0)]
        chances = self.shares[sources] * (weights / weights.sum())[:, None]
        return torch.zeros(len(self.table)).scatter_add(0, self.neighbours[sources].flatten().long(), chances.flatten())


def _repeat_chances(head: RepeatHead, window: Windows, last: Tensor, state: Tensor, vectors: Tensor) -> Tensor:
    """`RepeatHead.forward`: the chance of a return to each place's item, and then that of a new item."""
    (described, totals, _), (items, _, places, visits, seconds) = head._describe(window), (part[0] for part in window)
    again = (items[:, None] == items) & (places[:, None] < places) & (places <= last)
    live = (places <= last).float() * (again.float().sum(1) == 0)
    later = live.sum() - live.cumsum(0)
    pause = (seconds[last] - seconds).clamp_min(0).float().log1p() / 4
    flags = (later == 0, later == 1, later == live.sum() - 1)
    between = torch.stack(
        [later.log1p(), *(flag.float() for flag in flags), pause, (visits == visits[last]).float()], 1
    )
    between = torch.cat([between, (totals[last] - totals).clamp_min(0).log1p()], 1)
    present, past = head.now(described[last]), head.then(described)
    if head.of_item is not None and head.of_state is not None:
        present, past = present + state @ head.of_state, past + vectors @ head.of_item
    for_slots, for_new = present.chunk(2, dim=1)
    hidden = functional.relu(past + for_slots + head.between(between))
    rivals, all_slots = head.rivals(live[None] @ hidden / live.sum().sqrt()).chunk(2, dim=1)
    slots = head.slot_score(functional.relu(head.own(hidden) + rivals))[:, 0]
    new = head.new_score(functional.relu(for_new + all_slots))[0]
    return torch.cat([torch.where(live > 0, slots, NEVER), new]).softmax(0)


def _tables(neighbours: Neighbours) -> tuple[np.ndarray, np.ndarray]:
    """Items × KEPT: the neighbours and their shares, which are 0 in spare places."""
    rows, places = spans(neighbours.offsets[:-1], neighbours.offsets[1:])
    items, shares = (np.zeros((len(neighbours.offsets) - 1, KEPT), kind) for kind in (np.int32, np.float32))
    columns = places - neighbours.offsets[rows]
    items[rows, columns], shares[rows, columns] = neighbours.items, neighbours.shares
    return items, shares


class _WholeGRU(nn.Module):
    """The same cells as one operator, where a loop would be unrolled."""

    def __init__(self, encoder: Recurrent) -> None:
        super().__init__()
        dim, self.norm = len(encoder.norm.weight), copy.deepcopy(encoder.norm)
        self.gru = nn.GRU(dim, dim, len(encoder.cells), batch_first=True, device="meta")
        cells = enumerate(cell.state_dict() for cell in encoder.cells)
        self.gru.load_state_dict({f"{name}_l{at}": w for at, cell in cells for name, w in cell.items()}, assign=True)

    def forward(self, inputs: Tensor, positions: Tensor) -> Tensor:
        return self.norm(self.gru(inputs)[0])
