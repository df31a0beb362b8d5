"""What LIRD and the baseline DQN share: a simulator fitted to the log, play in it, and lists slot by slot."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from sparrec.data import EventLog, Queries
from sparrec.models.lird.settings import AgentSettings
from sparrec.models.neural import NeuralScorer
from sparrec.nn.lists import slot_by_slot
from sparrec.ranking import Mask, Ranked
from sparrec.ranking.top import take_turns, top_k
from sparrec.scorer import SCORES_AT_ONCE, ColdStart, Increment, Outcome, Validate
from sparrec.simulation.settings import SimulatorSettings
from sparrec.simulation.simulator import Simulator
from sparrec.simulation.visits import Visits, World, mean_return
from sparrec.training import Phase, aligned, inherit, load_weights, own_randomness, weights_of
from sparrec.training.warm_start import carried

VALIDATION_VISITS = 256
LEAST_FOLLOWING = 2  # in units of 1 / τ steps, each of which lets the targets see about one list further

AgentSettingsT = TypeVar("AgentSettingsT", bound=AgentSettings)


class Learner(nn.Module):
    """An objective that needs no batch, as it plays its own. In its place it is told whose turn it is."""

    turns: ClassVar[tuple[str, ...]] = ("all",)  # the updates that make one step
    has_targets: ClassVar[bool] = True

    def groups(self, rate: float) -> list[dict[str, Any]]:
        return [{"params": [weights for weights in self.parameters() if weights.requires_grad], "lr": rate}]


class AgentScorer(NeuralScorer[AgentSettingsT]):
    builds_lists = True
    _increment: Increment | None = None  # during an update

    @abstractmethod
    def build_on(self, table: Tensor) -> nn.Module:
        """A network on these item embeddings, whose `scores` are states × slots × items."""

    @abstractmethod
    def learner(self, world: World) -> Learner: ...

    @property
    def validates(self) -> bool:
        """The simulator holds out its own users, and the agent is validated in the simulator."""
        return False

    def settings_for(self, log: EventLog) -> AgentSettingsT:
        s = self.requested.suited_to(log)
        lists = len(log) if s.unshown == "skipped" else len(log) // s.slots
        return s.filled(steps=int(np.clip(lists // s.batch_size, 20, 200))).for_replay()

    def train_from_scratch(self, validate: Validate | None) -> None:
        s = self.settings
        simulator = Simulator(**s.model_dump(include=set(SimulatorSettings.model_fields)))
        # An earlier release went from the item embeddings of some users straight on to play.
        simulator.learn(self.log, self.train, lambda: self._trainer.checkpoint.next_phase != "play")
        self.start(simulator.vectors)
        learner = self.learner(simulator.world)

        def mean_reward() -> float:
            return mean_return(simulator.world, self.act, s.discount, VALIDATION_VISITS)

        def optimizers() -> list[torch.optim.Optimizer]:
            return [torch.optim.Adam(learner.groups(s.learning_rate), fused=True)]

        phase = Phase("play", learner, optimizers, lambda _: learner.turns * s.steps, s.epochs, patience=s.patience)
        if not s.early_stopping:
            self.train(phase)
            return
        burn_in = math.ceil(LEAST_FOLLOWING / s.tau / s.steps) - 1 if learner.has_targets else 0
        before = mean_reward()
        self.train(replace(phase, validate=mean_reward, burn_in=burn_in))
        self.record[-1].before = before

    def carry_over(self, increment: Increment) -> None:
        self.add_items(increment.cold_start)

    def train_on_sample(self, increment: Increment) -> None:
        """As a warm start would, with a simulator of the sample."""
        requested, self.requested = self.requested, carried(self.requested.of({}), self.previous, True)
        self.settings, self._increment = self.settings_for(self.log), increment
        self.train_from_scratch(None)
        self.requested, self._increment = requested, None

    def start(self, table: Tensor) -> None:
        """A network on these item embeddings. In a warm start, it has the earlier model's weights."""
        if self.previous is None:
            self.network = self.build_on(table)
            return
        table = torch.from_numpy(aligned(table.numpy(), self.previous.network.table.detach().numpy()))
        if self._increment:
            table = self.network.table.detach().lerp(table, torch.from_numpy(self._increment.sampled_shares)[:, None])
        self.network = self.build_on(table.clone())
        inherit(self.network, self.previous.network)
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
                states = torch.from_numpy(queries[rows].liked(self.settings.max_length))
                ranked[rows] = self.lists(states, mask[rows], k)
        return ranked

    def lists(self, states: Tensor, mask: Mask, k: int) -> Ranked:
        return take_turns([top_k(slot.clone(), mask, k).items for slot in self.network.scores(states).unbind(1)[:k]])

    def played(self, learner: str) -> list[Outcome]:
        """The outcomes of a learner that played in a simulator."""
        world = "a fitted response model" if self.settings.simulator == "response" else "the paper's memory"
        play, remark = next((phase for phase in self.record[::-1] if phase.name == "play"), None), "not validated"
        if play and play.epochs and (score := play.epochs[play.best_epoch - 1].get("validation")) is not None:
            untrained = "" if play.before is None else f", against {play.before:.2f} before play"
            remark = f"a discounted reward of {score:.2f} a visit there{untrained}"
        return [Outcome(f"{learner}, trained in {world}", remark=remark)]

    def add_items(self, cold_start: ColdStart) -> None:
        learned = self.learned()
        self.restore(
            learned | {"weights": learned["weights"] | {"table": cold_start.guessed(learned["weights"]["table"])}}
        )

    def learned(self) -> dict[str, Any]:
        return {"weights": weights_of(self.network)}

    def restore(self, learned: dict[str, Any]) -> None:
        with own_randomness(0):
            self.network = self.build_on(torch.from_numpy(learned["weights"]["table"])).eval()
        load_weights(self.network, learned["weights"])
