"""What LIRD and its rival DQN share: a simulator fitted to the log, a phase of play in it, and lists slot by slot."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sparrec.data import EventLog, Queries
from sparrec.models.base import SCORES_AT_ONCE, Validate
from sparrec.models.lird.settings import AgentSettings
from sparrec.models.new_items import Placing
from sparrec.models.trained import Trained
from sparrec.models.warm import aligned, inherit
from sparrec.nn.lists import Actor, ItemCritic, slot_by_slot
from sparrec.ranking.lists import Mask, Ranked
from sparrec.ranking.top import take_turns, top_k
from sparrec.simulation.settings import SimulatorSettings
from sparrec.simulation.simulator import Simulator
from sparrec.simulation.visits import Visits, World, mean_return
from sparrec.training.phase import Phase
from sparrec.training.randomness import own_randomness
from sparrec.training.run import Run
from sparrec.training.weights import load_weights, weights_of

AgentSettingsT = TypeVar("AgentSettingsT", bound=AgentSettings)
VALIDATION_VISITS = 256


class Learner(nn.Module):
    """An objective that needs no batch, as it plays its own."""

    def groups(self, rate: float) -> list[dict[str, Any]]:
        return [{"params": [weights for weights in self.parameters() if weights.requires_grad], "lr": rate}]


class Agent(Trained[AgentSettingsT]):
    finds: ClassVar[str] = "taste"
    builds_lists = True
    network: Actor | ItemCritic

    @abstractmethod
    def build(self, table: Tensor) -> Actor | ItemCritic: ...

    @abstractmethod
    def learner(self, world: World) -> Learner: ...

    @property
    def validates(self) -> bool:
        """The simulator holds out its own users, and the agent is validated in the simulator."""
        return False

    def adapt(self, log: EventLog) -> AgentSettingsT:
        s = self.requested.suited_to(log)
        lists = len(log) if s.unshown == "skipped" else len(log) // s.slots
        return s.filled(steps=int(np.clip(lists // s.batch_size, 20, 200)))

    def learn(self, run: Run, validate: Validate | None) -> None:
        self.begin(replace(run, precision="fp32"))  # these networks are too small to gain from bf16
        with own_randomness(run.seed):
            self.teach()

    def teach(self) -> None:
        s = self.settings
        simulator = Simulator(**s.model_dump(include=set(SimulatorSettings.model_fields)))
        simulator.learn(self.log, self.train)
        self.start(simulator.vectors)
        learner = self.learner(simulator.world)

        def validate() -> float:
            return mean_return(simulator.world, self.act, s.discount, VALIDATION_VISITS)

        def optimizers() -> list[torch.optim.Optimizer]:
            return [torch.optim.Adam(learner.groups(s.learning_rate), fused=True)]

        phase = Phase("play", learner, optimizers, lambda _: range(s.steps), s.epochs, patience=s.patience)
        self.train(replace(phase, validate=validate if s.early_stopping else None))

    def start(self, table: Tensor) -> None:
        """A network on these item vectors, with the weights of the model that this one goes on from, if any."""
        if self.earlier is None:
            self.network = self.build(table)
            return
        table = torch.from_numpy(aligned(table.numpy(), self.earlier.network.table.numpy()))
        self.network = self.build(table.clone())
        inherit(self.network, self.earlier.network)
        self.network.table.data = table  # these are counted from all events, and are not trained

    @torch.no_grad()
    def act(self, visits: Visits) -> Tensor:
        return slot_by_slot(self.network.scores(visits.states), visits.blocked())

    def rank(self, queries: Queries, mask: Mask, k: int) -> Ranked:
        """The first k slots of one list after another, all for the present state. A score is 1 / rank."""
        ranked, slots = Ranked.empty(len(queries), k), self.settings.slots
        step = max(1, SCORES_AT_ONCE // (slots * len(mask.allowed)))
        for rows in np.split(np.arange(len(queries)), range(step, len(queries), step)):
            with torch.inference_mode():
                scores = self.network.scores(torch.from_numpy(queries[rows].liked(self.settings.max_length)))
                own = mask[rows]
                ranked[rows] = take_turns([top_k(slot.clone(), own, k).items for slot in scores.unbind(1)[:k]])
        return ranked

    def take_in(self, placing: Placing) -> None:
        learned = self.learned()
        self.restore(
            learned | {"weights": learned["weights"] | {"table": placing.guessed(learned["weights"]["table"])}}
        )

    def learned(self) -> dict[str, Any]:
        return {"weights": weights_of(self.network)}

    def restore(self, learned: dict[str, Any]) -> None:
        with own_randomness(0):
            self.network = self.build(torch.from_numpy(learned["weights"]["table"])).eval()
        load_weights(self.network, learned["weights"])
