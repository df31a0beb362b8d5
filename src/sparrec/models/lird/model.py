"""LIRD: an actor with one weight vector for each slot, and the three ways to teach it."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from sparrec.data import Queries
from sparrec.errors import InputError
from sparrec.models.audience import VectorAudience
from sparrec.models.lird.agent import Agent, Learner
from sparrec.models.lird.ddpg import DDPG, Adapting
from sparrec.models.lird.imitation import Imitation
from sparrec.models.lird.lookahead import Lookahead
from sparrec.models.lird.settings import PAPER, LIRDSettings
from sparrec.models.trained import UNGUIDED_EPOCHS
from sparrec.models.warm import inherit
from sparrec.nn.lists import Actor, Critic
from sparrec.simulation.click_vectors import click_vectors
from sparrec.simulation.visits import World
from sparrec.spelling import option, setting
from sparrec.training.batches import Shuffled
from sparrec.training.phase import Phase
from sparrec.training.weights import load_weights, weights_of


class LIRD(Agent[LIRDSettings], VectorAudience):
    """Whole lists that pay off over a visit."""

    name = "lird"
    settings_type = LIRDSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}
    network: Actor
    critic: Critic | None = None  # DDPG's, which the test mode needs

    def adapting(self) -> Adapting:
        """A copy that goes on learning within one visit. The model itself does not change."""
        if self.critic is None:
            raise InputError(
                "Only DDPG goes on learning within a visit. "
                f"Train with {option('preset', 'paper')} or {setting('learner', 'ddpg')}."
            )
        return Adapting(self.network, self.critic, self.settings)

    def build(self, table: Tensor) -> Actor:
        s, width = self.settings, table.shape[1]
        self.critic = Critic(2 * width, s.slots * width, s.hidden) if s.partner and s.learner == "ddpg" else None
        return Actor(table, s.slots, s.hidden)

    def start(self, table: Tensor) -> None:
        super().start(table)
        if self.critic is not None:
            inherit(self.critic, self.earlier and self.earlier.critic)

    def learner(self, world: World) -> Learner:
        if self.critic is None:
            return Lookahead(self.network, world, self.settings)
        return DDPG(self.network, self.critic, world, self.settings)

    def teach(self) -> None:
        if self.settings.partner:
            super().teach()
        else:
            self._imitate()

    @torch.no_grad()
    def query_vectors(self, queries: Queries) -> Tensor:
        """The mean of the slots' weight vectors."""
        return self.network(torch.from_numpy(queries.liked(self.settings.max_length))).mean(1)

    def item_vectors(self) -> Tensor:
        return self.network.table.detach()

    def learned(self) -> dict[str, Any]:
        return super().learned() | {"critic": self.critic and weights_of(self.critic)}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        if self.critic is not None:
            load_weights(self.critic, learned["critic"])

    def _imitate(self) -> None:
        s, log = self.settings, self.log
        self.start(click_vectors(log, s.dim, self.train))
        objective, clicks = Imitation(self.network), np.flatnonzero(np.diff(log.trail[1]))

        def batch(rows: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
            events = rng.choice(clicks, len(rows))
            states = Queries(log, log.owners[events], events).liked(s.max_length)
            return torch.from_numpy(states), torch.from_numpy(log.items[events]).long()

        def optimizers() -> list[torch.optim.Optimizer]:
            return [torch.optim.Adam(objective.parameters(), s.learning_rate, fused=True)]

        epochs = min(s.epochs, UNGUIDED_EPOCHS) if s.early_stopping else s.epochs
        batches = partial(Shuffled, s.steps * s.batch_size, s.batch_size, batch)
        self.train(Phase("imitation", objective, optimizers, batches, epochs, anneal=True))
