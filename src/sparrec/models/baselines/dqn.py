"""A deep Q-network (Mnih et al. 2015) with the architecture of LIRD's critic, in the same simulator."""

import copy
from typing import Any, ClassVar

import torch
from torch import Tensor

from sparrec.models.audience import by_critic, of_everyone
from sparrec.models.lird.agent import Agent, Learner
from sparrec.models.lird.replay import VISITORS, Replay, Transitions, follow, record
from sparrec.models.lird.settings import PAPER, AgentSettings
from sparrec.nn.lists import ItemCritic, pooled, slot_by_slot
from sparrec.ranking.audiences import Scorer
from sparrec.simulation.visits import Visits, World


class QLearning(Learner):
    """A list is worth the sum of its items' Q."""

    def __init__(self, network: ItemCritic, world: World, settings: AgentSettings) -> None:
        super().__init__()
        self.network, self.target = network, copy.deepcopy(network).requires_grad_(False)
        self.visits, self.replay = Visits(world, VISITORS), Replay(settings.max_length, settings.slots)
        self.settings = settings

    def forward(self, _: object) -> dict[str, Tensor]:
        visits, settings = self.visits, self.settings
        with torch.no_grad():
            scores = self.network.scores(visits.states)
            exploring = torch.rand_like(scores[:, :1, :1]) < settings.exploration
            step = visits.show(slot_by_slot(torch.where(exploring, torch.rand_like(scores), scores), visits.blocked()))
        record(step, visits, self.replay)
        follow(self.target, self.network, settings.tau)
        rows, batch, weights = self.replay.sample(settings.batch_size)
        errors = self.errors(batch)
        self.replay.prioritise(rows, errors.abs().sum(1))
        return {"loss": (weights * errors.square().mean(1)).mean(), "reward": step.expected.mean()}

    def errors(self, batch: Transitions) -> Tensor:
        """For each slot: its own reward, an even share of the best next list's worth, less its Q."""
        with torch.no_grad():
            scores = self.target.scores(batch.following)[:, 0]
            later = scores.topk(min(self.network.slots, scores.shape[1])).values.mean(1) * ~batch.left
        errors = batch.rewards + self.settings.discount * later[:, None] - self.network(batch.states, batch.lists)
        return errors * (batch.lists >= 0)


class DQN(Agent[AgentSettings]):
    """The items with the highest Q. Each step runs its network on the whole catalogue."""

    name = "dqn"
    settings_type = AgentSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": {k: v for k, v in PAPER.items() if k != "learner"}}
    network: ItemCritic

    def build(self, table: Tensor) -> ItemCritic:
        return ItemCritic(table, self.settings.slots, self.settings.hidden)

    def audience_scorer(self) -> Scorer:
        table, length = self.network.table, self.settings.max_length
        users = of_everyone(self.knowledge, lambda queries: pooled(table, torch.from_numpy(queries.liked(length))))
        return by_critic(self.network.critic, users, table)

    def learner(self, world: World) -> Learner:
        return QLearning(self.network, world, self.settings)
