"""The probability that the next event returns to an item of the history, and to which one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparrec.nn.dropout import dropout
from sparrec.nn.windows import Windows, visible

WIDTH = 32


class Repeats(NamedTuple):
    """One slot for each state and each different item in its window. A state's slots and `log_new` sum to 1."""

    states: Tensor  # the state of each slot
    items: Tensor
    log_probs: Tensor
    features: Tensor  # slots × WIDTH
    log_new: Tensor  # for each state, the log-probability of an item outside its window
    summaries: Tensor  # states × WIDTH: the features behind `log_new`


class RepeatHead(nn.Module):
    """Scores an item by what was done with it, how long ago, and what has happened since."""

    def __init__(self, dim: int | None, kinds: int, rate: float) -> None:
        """With a `dim` it also reads the state and the item. Where items have few events, it would memorise those."""
        super().__init__()
        self.kinds, self.rate = kinds, rate
        described = 5 * kinds + 2
        self.then, self.now = nn.Linear(described, WIDTH), nn.Linear(described, 2 * WIDTH)
        self.between = nn.Linear(kinds + 6, WIDTH, bias=False)
        self.of_item = nn.Parameter(torch.zeros(dim, WIDTH)) if dim else None
        self.of_state = nn.Parameter(torch.zeros(dim, 2 * WIDTH)) if dim else None
        self.own, self.rivals = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.slot_score, self.new_score = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 1)

    def start_from(self, odds: float, fading: float, slope: float, intercept: float) -> None:
        """Sets the weights so that an item's odds against a new one are about `odds` × times met / (1 + later items) ^
        `fading`, and at least its popularity. The logarithm of that is `slope` × its last coordinate + `intercept`.

        Three units carry the later items, the counts and that floor to its score. Records no gradient.
        """
        wired = 2 if self.of_item is None else 3
        for layer in (self.then, self.now, self.between, self.own, self.rivals):
            for weights in layer.parameters():
                weights[:wired] = 0
        self.between.weight[0, 0] = self.then.weight[1, self.kinds : 2 * self.kinds] = 1
        self.own.weight[0, 0] = self.own.weight[1, 1] = 1
        self.slot_score.weight.mul_(0.1)[0, :wired] = torch.tensor([-fading, 1, 1])[:wired]
        self.slot_score.bias.zero_()
        self.new_score.weight.mul_(0.1)
        self.new_score.bias.fill_(new := math.log(2 / odds))  # the count of an item that was met once enters as log 2
        if self.of_item is not None:
            self.of_item[-1, 2], self.own.bias[2] = slope, intercept + new
            self.own.weight[2, :3] = torch.tensor([fading, -1, 1])

    def forward(self, windows: Windows, places: Tensor, states: Tensor, vectors: Tensor) -> Repeats:
        """`states` are those at `places`, which count along the flattened rows. `vectors` are all places' items'."""
        width = windows.items.shape[1]
        described, totals, replaced = self._describe(windows)
        row, now = places // width, places % width
        columns = torch.arange(width, device=places.device)
        opens = now - windows.positions.flatten()[places]
        live = (columns >= opens[:, None]) & (columns <= now[:, None]) & (replaced[row] > now[:, None])
        owner, then = live.nonzero(as_tuple=True)
        counts = live.sum(1)
        later = counts.cumsum(0)[owner] - torch.ones_like(owner).cumsum(0)  # no len(), which ONNX export cannot take
        then, now = row[owner] * width + then, places[owner]
        seconds, visits = windows.seconds.flatten(), windows.visits.flatten()
        pause = (seconds[now] - seconds[then]).clamp_min(0).log1p() / 4
        gaps = later.log1p(), later == 0, later == 1, later == counts[owner] - 1, pause, visits[now] == visits[then]
        between = torch.stack([gap.float() for gap in gaps], dim=1)
        between = torch.cat([between, (totals[now] - totals[then]).log1p()], dim=1)

        rate = self.rate * self.training
        present, past = self.now(described[places]), self.then(described)
        if self.of_item is not None and self.of_state is not None:
            if rate:  # the last coordinate may hold the item's popularity, for which no other can stand in
                vectors = torch.cat([dropout(vectors[:, :-1], rate), vectors[:, -1:]], dim=1)
            past, present = past + vectors @ self.of_item, present + dropout(states, rate) @ self.of_state
        for_slots, for_new = present.chunk(2, dim=1)
        hidden = functional.relu(past.index_select(0, then) + for_slots.index_select(0, owner) + self.between(between))
        pooled = torch.zeros(len(places), WIDTH, device=places.device).index_add(0, owner, hidden)
        rivals, all_slots = self.rivals(pooled / counts[:, None].sqrt()).chunk(2, dim=1)
        features = functional.relu(self.own(hidden) + rivals.index_select(0, owner))
        slots = self.slot_score(features)[:, 0]
        summaries = functional.relu(for_new + all_slots)
        new = self.new_score(summaries)[:, 0]

        top = new.detach().scatter_reduce(0, owner, slots.detach(), "amax")
        log_total = (new - top).exp().index_add(0, owner, (slots - top[owner]).exp()).log() + top
        log_probs = slots - log_total.index_select(0, owner)
        return Repeats(owner, windows.items.flatten()[then], log_probs, features, new - log_total, summaries)

    def _describe(self, windows: Windows) -> tuple[Tensor, Tensor, Tensor]:
        """For each place: its item's story so far, the window's count of each kind, and where the item next comes."""
        width = windows.items.shape[1]
        before = visible(windows.positions)
        same = before & (windows.items[:, :, None] == windows.items[:, None, :])
        kinds = functional.one_hot(windows.kinds, self.kinds).float()
        counts, totals = same.float() @ kinds, before.float() @ kinds
        follows = (windows.positions > 0)[..., None]
        gaps = (windows.seconds - windows.seconds.roll(1, 1)).clamp_min(0)[..., None] * follows
        again = (windows.items == windows.items.roll(1, 1))[..., None] & follows
        parts = [kinds, counts.log1p(), counts > 0, totals.log1p(), kinds.roll(1, 1) * follows, gaps.log1p() / 4, again]
        columns = torch.arange(width, device=kinds.device, dtype=torch.int32)[:, None]
        replaced = torch.where(same.tril(-1), columns, width).amin(1)
        return torch.cat(parts, dim=2).flatten(0, 1), totals.flatten(0, 1), replaced
