"""A next-item model as one ONNX graph, from one history to its embedding and to every item's probability."""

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
from sparrec.data.clock import SECOND
from sparrec.data.ragged import spans
from sparrec.models.sequential.model import SequentialScorer
from sparrec.models.sequential.neighbours import FADING, KEPT, LATEST, Neighbours
from sparrec.nn.encoders import Encoder, Recurrent
from sparrec.nn.policy import Policy, next_item_log_probs
from sparrec.nn.windows import Windows

INPUTS = ("items", "kinds", "visits", "microseconds")
OUTPUTS = ("vector", "scores")


def write_encoder(scorer: SequentialScorer[Any], path: Path) -> None:
    example, events = tuple(torch.zeros(3, dtype=torch.int64) for _ in INPUTS), torch.export.Dim("events")
    logger = logging.getLogger("torch.onnx")  # it talks of packages and operators that play no part here
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        # With gradients on, layers take their plain route, and no shortcut for this processor.
        with warnings.catch_warnings(action="ignore"), torch.enable_grad():
            torch.onnx.export(
                OneHistory(scorer).eval(),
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
    """The scorer's own policy and score, fed with tensors alone."""

    neighbours: Tensor
    shares: Tensor

    def __init__(self, scorer: SequentialScorer[Any]) -> None:
        super().__init__()
        s = scorer.settings
        self.width, self.omit_seen, self.share = s.max_length, s.omit_seen, s.neighbours if scorer.neighbours else 0
        self.policy = _FrozenPolicy(scorer.policy)
        if scorer.neighbours and self.share:
            for name, table in zip(("neighbours", "shares"), _tables(scorer.neighbours), strict=True):
                self.register_buffer(name, torch.from_numpy(table))

    def forward(self, items: Tensor, kinds: Tensor, visits: Tensor, microseconds: Tensor) -> tuple[Tensor, Tensor]:
        count, places = torch.ones_like(items).sum(0, keepdim=True), torch.arange(self.width)
        # The last event fills the spare places, which nothing before them can see.
        at = torch.minimum((count - self.width).clamp_min(0) + places, count - 1)
        seconds = (microseconds[at] - microseconds[at[:1]]) // SECOND
        window = Windows(*(part[None] for part in (items[at], kinds[at], places, visits[at], seconds)))
        state, table, repeats = self.policy.latest(window, count.clamp_max(self.width))
        omitted = (torch.zeros_like(items), items) if self.omit_seen else None
        near = self._near(items, count) if self.share else None
        return state[0], next_item_log_probs(functional.linear(state, table), omitted, near, repeats)[0].exp()

    def _near(self, items: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`Neighbours.near`, for every item."""
        back = torch.arange(1, LATEST + 1)
        weights, sources = FADING ** back.float() * (back <= count), items[(count - back).clamp_min(0)]
        probs = (self.shares[sources] * (weights / weights.sum())[:, None]).flatten()
        every = torch.arange(len(self.shares))
        sums = torch.zeros(len(every)).scatter_add(0, self.neighbours[sources].flatten().long(), probs)
        return torch.zeros_like(every), every, self.share * sums


class _FrozenPolicy(Policy):
    """With the items' embeddings as constants."""

    inputs: Tensor
    outputs: Tensor

    def __init__(self, policy: Policy) -> None:
        encoder = _WholeGRU(policy.encoder) if isinstance(policy.encoder, Recurrent) else policy.encoder
        super().__init__(policy.tower, policy.context, encoder, policy.similarity, policy.repeats, 0)
        with torch.no_grad():
            for name, table in zip(("inputs", "outputs"), policy.tables(), strict=True):
                self.register_buffer(name, table.detach().clone())

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.inputs, self.outputs


def _tables(neighbours: Neighbours) -> tuple[np.ndarray, np.ndarray]:
    """Items × KEPT: the neighbours and their shares, which are 0 in spare places."""
    rows, places = spans(neighbours.offsets[:-1], neighbours.offsets[1:])
    items, shares = (np.zeros((len(neighbours.offsets) - 1, KEPT), kind) for kind in (np.int32, np.float32))
    columns = places - neighbours.offsets[rows]
    items[rows, columns], shares[rows, columns] = neighbours.items, neighbours.shares
    return items, shares


class _WholeGRU(Encoder):
    """The same cells as one operator, where a loop would be unrolled."""

    def __init__(self, encoder: Recurrent) -> None:
        super().__init__()
        dim, self.norm = len(encoder.norm.weight), copy.deepcopy(encoder.norm)
        self.gru = nn.GRU(dim, dim, len(encoder.cells), batch_first=True, device="meta")
        cells = enumerate(cell.state_dict() for cell in encoder.cells)
        self.gru.load_state_dict({f"{name}_l{at}": w for at, cell in cells for name, w in cell.items()}, assign=True)

    def forward(self, inputs: Tensor, positions: Tensor) -> Tensor:
        return self.norm(self.gru(inputs)[0])
