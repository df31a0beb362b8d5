"""A fitted model of how visitors react to a list, and of when they leave."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data.shown import Shown
from sparrec.nn.lists import layers, look_up, moved, pooled
from sparrec.nn.tower import ItemFeatures, ItemTower
from sparrec.simulation.visits import Responder

HIDDEN = 32
NOISE = 0.7
BIAS_PRIOR, LAYER_PRIOR = 3.0, 1.0  # the precisions of normal priors on the items' own logits and on the layers


class Logged(NamedTuple):
    """A batch of a log's lists."""

    states: Tensor
    lists: Tensor
    reactions: Tensor
    steps: Tensor
    last: Tensor

    @classmethod
    def of(cls, shown: Shown, length: int) -> "Logged":
        arrays = shown.before.liked(length), shown.items, shown.reactions, shown.steps, shown.last
        return cls(*map(torch.from_numpy, arrays))


class Response(Responder):
    """Each item has two embeddings: its effect on a visitor who took it, and its offer to one who sees it.

    Whether a slot gets a reaction follows from state × offer, the visitor's mood, the position, and how alike the
    other offers are. Which reaction follows from the item and the mood. Leaving follows from mood, step and reactions.
    """

    effects: Tensor
    offers: Tensor
    doubt: Tensor

    def __init__(self, features: ItemFeatures, shown: Shown, dim: int, longest: int, caution: float) -> None:
        super().__init__()
        self.dim, self.levels, self.caution = dim, len(shown.values), caution
        self.vectors, self.biases = ItemTower(features, 3 * dim), ItemTower(features, self.levels)
        self.mood, self.bend = nn.Linear(2 * dim + 2, self.levels + 1), layers(2 * dim + 2, HIDDEN, self.levels + 1)
        self.rivalry = nn.Parameter(torch.zeros(2, 2 * dim))  # with earlier slots, and with later ones
        self.limits = nn.Parameter(torch.zeros(2))  # the logarithms of how far liking can rise, and fall
        self.after = nn.Parameter(torch.zeros(self.levels))  # on leaving, by the list's best reaction
        for weights in (*self.mood.parameters(), *self.bend[-1].parameters()):
            nn.init.zeros_(weights)

        present = shown.items >= 0
        counts = np.bincount(shown.reactions[present], minlength=self.levels) + 0.5
        base = np.log(counts / counts[1:].sum()).astype(np.float32)
        base[0] *= -1
        self.slots = nn.Parameter(torch.from_numpy(base).repeat(shown.items.shape[1], 1))
        steps = shown.steps.clip(max=longest)
        ends, reached = (np.bincount(steps, weights, longest + 1) for weights in (shown.last, None))
        rates = (ends + (ends.sum() + 0.5) / (reached.sum() + 1)) / (reached + 1)
        self.patience = nn.Parameter(torch.from_numpy(rates).float().logit())
        for name in ("doubt", "effects", "offers"):
            self.register_buffer(name, torch.zeros(0), persistent=False)
        self.count(shown)

    def count(self, shown: Shown) -> None:
        """Takes note of how much evidence these lists hold."""
        present = shown.items >= 0
        showings = np.bincount(shown.items[present], minlength=len(self.vectors.vectors))
        expected = showings * (np.count_nonzero(shown.reactions) + 0.5) / (present.sum() + 1)
        self.doubt = torch.from_numpy(self.caution / (1 + expected)).float()
        # Noise in a table of state × item effects grows with the root of its counts. This much keeps it out.
        self.vector_prior = NOISE * math.sqrt(present.sum() / np.count_nonzero(showings))
        self.lists = len(shown)

    def forward(self, batch: Logged) -> dict[str, Tensor]:
        """The negative log likelihood of a list. The priors are the optimiser's weight decay."""
        effects, offers = self._tables()
        probabilities = self.log_probabilities(pooled(effects, batch.states), look_up(offers, batch.lists))
        reactions = -(probabilities.gather(2, batch.reactions[..., None])[..., 0] * (batch.lists >= 0)).sum(1).mean()
        after = pooled(effects, moved(batch.states, batch.lists, batch.reactions))
        logits = self.leaving_logits(after, batch.steps) + self.after[batch.reactions.amax(1)]
        leaving = functional.binary_cross_entropy_with_logits(logits, batch.last.float())
        return {"loss": reactions + leaving, "reactions": reactions, "leaving": leaving}

    def priors(self) -> list[dict[str, object]]:
        """The optimiser's groups."""
        groups = [
            (self.vectors.parameters(), self.vector_prior),
            (self.biases.parameters(), BIAS_PRIOR),
            ([*self.mood.parameters(), *self.bend.parameters(), self.rivalry, self.limits, self.after], LAYER_PRIOR),
            ([self.slots, self.patience], 0.0),
        ]
        return [{"params": list(weights), "weight_decay": prior / self.lists} for weights, prior in groups]

    @torch.no_grad()
    def settle(self) -> None:
        """Works out the items' embeddings once, for rollouts. An item that the log has hardly shown is marked down."""
        self.effects, self.offers = self._tables()
        self.offers[:, -self.levels] -= self.doubt

    def item_vectors(self) -> Tensor:
        """All that is known of each item. Effects, offers and own logits each have a mean squared length of 1."""
        parts = self.effects[:, :-1], *self.offers.split([2 * self.dim, self.levels], dim=1)
        centred = [part - part.mean(0) for part in parts]
        return torch.cat([part / part.square().sum(1).mean().sqrt().clamp_min(1e-3) for part in centred], dim=1)

    def probabilities(self, states: Tensor, lists: Tensor) -> Tensor:
        return self.log_probabilities(pooled(self.effects, states), look_up(self.offers, lists)).exp()

    def leaving(self, states: Tensor, steps: Tensor, reactions: Tensor) -> Tensor:
        return (self.leaving_logits(pooled(self.effects, states), steps) + self.after[reactions.amax(1)]).sigmoid()

    def log_probabilities(self, state: Tensor, offers: Tensor) -> Tensor:
        """From pooled effects and the lists' offers to visitors × slots × reactions."""
        logits = self.alone(state, offers) + self.slots
        earlier, later = self.clashes(offers, offers)
        reacts = logits[..., :1] + (earlier.tril(-1) + later.triu(1)).sum(2, keepdim=True)
        which = functional.logsigmoid(reacts) + logits[..., 1:].log_softmax(2)
        return torch.cat([functional.logsigmoid(-reacts), which], dim=2)

    def alone(self, state: Tensor, offers: Tensor) -> Tensor:
        """Each offer's logits outside any list: of a reaction, and then of which one."""
        vectors, biases = offers.split([2 * self.dim, self.levels], dim=2)
        affinity = vectors @ state.unflatten(1, (2, -1))[..., :-1].flatten(1)[..., None]
        # Liking levels off. Otherwise an agent breeds states that no visitor has been in, and is sure of a click.
        limit = torch.where(affinity > 0, *self.limits.exp())
        liking = limit * (affinity / limit).tanh()
        return biases + self._mood(state)[:, None, :-1] + functional.pad(liking, (0, self.levels - 1))

    def clashes(self, offers: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
        """Visitors × offers × others: what an item in an earlier slot does to a logit, and one in a later slot."""
        vectors, neighbours = offers[..., : -self.levels], others[..., : -self.levels]
        return vectors @ (neighbours * self.rivalry[0]).mT, vectors @ (neighbours * self.rivalry[1]).mT

    def leaving_logits(self, state: Tensor, steps: Tensor) -> Tensor:
        return self._mood(state)[..., -1] + self.patience[steps.clamp_max(len(self.patience) - 1)]

    def _mood(self, state: Tensor) -> Tensor:
        return self.mood(state) + self.bend(state)

    def _tables(self) -> tuple[Tensor, Tensor]:
        """A constant ends each effect, so that a pool also counts its items."""
        effects, offers = self.vectors().split([self.dim, 2 * self.dim], dim=1)
        return functional.pad(effects, (0, 1), value=0.3), torch.cat([offers, self.biases()], dim=1)
