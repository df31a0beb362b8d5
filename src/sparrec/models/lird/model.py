"""LIRD (Zhao et al. 2017): whole lists, learned in a simulator for the reward of the whole visit.

In order: the settings; the three ways to update the actor (the paper's `DDPG`, the default `Lookahead`, and `Imitation`
for `partner=false`); and the scorer that fits a simulator and plays in it. The actor is in networks.py, and the
simulators are in `sparrec.simulation`.
"""

import copy
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from sparrec.data import EventLog, Queries
from sparrec.data.queries import NO_ITEM
from sparrec.errors import InputError
from sparrec.models.lird.networks import VISITORS, Actor, Replay, Transitions, remember, soft_update
from sparrec.models.neural import NeuralScorer
from sparrec.nn.lists import Critic, layers, look_up, pooled, pooled_after, slot_by_slot
from sparrec.nn.policy import NEVER
from sparrec.ranking import AudienceScorer, Mask, Ranked
from sparrec.ranking.top import take_turns, top_k
from sparrec.recommender import Recommender
from sparrec.scorer import SCORES_AT_ONCE, ColdStart, Validate, by_embeddings
from sparrec.settings import Open, left_open
from sparrec.simulation import settings as simulation
from sparrec.simulation.click_vectors import click_vectors
from sparrec.simulation.response import Response
from sparrec.simulation.settings import SimulatorSettings
from sparrec.simulation.simulator import Simulator
from sparrec.simulation.visits import Visits, World, mean_return
from sparrec.spelling import option, setting
from sparrec.training import Phase, Shuffled, aligned, inherit, load_weights, own_randomness, weights_of

ACTOR_RATE = 0.1  # of the critic's learning rate
VISIT_CAPACITY = 256
OPTIONS = 8  # items drawn for each slot; the first is shown
POOL = 512  # items that one step chooses among, so that its cost does not grow with the catalogue
VALIDATION_VISITS = 256

PAPER: dict[str, Any] = simulation.PAPER | {"learner": "ddpg", "discount": 0.75, "learning_rate": 0.001, "tau": 0.001}


class AgentSettings(simulation.SimulatorSettings):
    discount: float = Field(0.95, ge=0, le=1)
    """How much the next list's reward counts beside this one's: γ."""
    hidden: int = Field(64, ge=2, le=4096)
    """The width of the agent's networks."""
    learning_rate: float = Field(0.003, gt=0)
    batch_size: int = Field(128, ge=1, le=65_536)
    """Lists in one step."""
    steps: Open[int] = left_open(ge=1)
    """In one epoch. By default as many as make the log's number of lists, from 20 to 200."""
    tau: float = Field(0.01, gt=0, le=1)
    """How far the target networks follow in each step."""
    exploration: float = Field(0.2, ge=0)
    """DDPG's noise on the weight vectors, beside their length of 1; DQN's share of random lists."""


class LIRDSettings(AgentSettings):
    learner: Literal["lookahead", "ddpg"] = "lookahead"
    """A policy gradient that asks the response model about other items for each slot, or the paper's DDPG."""
    entropy: float = Field(0.05, ge=0)
    """How much the lookahead learner values keeping its options open."""
    partner: bool = True
    """With false there is no simulator and no critic: the actor imitates the log's clicks."""

    @model_validator(mode="after")
    def _lookahead_needs_a_model(self) -> Self:
        if self.learner == "lookahead" and self.simulator != "response":
            raise ValueError(f"simulator={self.simulator} needs learner=ddpg")
        return self


class Learner(nn.Module):
    """An objective that needs no batch, as it plays its own."""

    def groups(self, rate: float) -> list[dict[str, Any]]:
        return [{"params": [weights for weights in self.parameters() if weights.requires_grad], "lr": rate}]


class ActorCritic(Learner):
    """The paper's learner is DDPG (Lillicrap et al. 2016). These are its networks, their targets and the losses."""

    def __init__(self, actor: Actor, critic: Critic, settings: LIRDSettings) -> None:
        super().__init__()
        self.actor, self.critic, self.settings = actor, critic, settings
        self.target_actor = copy.deepcopy(actor).requires_grad_(False)
        self.target_critic = copy.deepcopy(critic).requires_grad_(False)

    def groups(self, rate: float) -> list[dict[str, Any]]:
        acting = [weights for weights in self.actor.parameters() if weights.requires_grad]
        return [{"params": acting, "lr": ACTOR_RATE * rate}, {"params": list(self.critic.parameters()), "lr": rate}]

    def errors(self, batch: Transitions) -> Tensor:
        """The critic's update lowers the square of r + γ Q′(s′, a′) − Q(s, a), where the target actor picks a′."""
        table = self.actor.table
        with torch.no_grad():
            scores = self.target_actor.scores(batch.following)
            lists = slot_by_slot(scores, torch.zeros_like(scores[:, 0], dtype=torch.bool))
            later = self.target_critic(pooled(table, batch.following), look_up(table, lists).flatten(1))
        targets = batch.rewards.sum(1) + self.settings.discount * later * ~batch.left
        return targets - self.critic(pooled(table, batch.states), look_up(table, batch.lists).flatten(1))

    def actor_loss(self, states: Tensor) -> Tensor:
        """The actor's update: the deterministic policy gradient ∇ₐQ(s, a)·∇π(s), as the gradient of −Q(s, π(s)).

        Picking items has no gradient, so the critic is shown the actor's weight vectors in place of a list. They get
        the item embeddings' length, as it knows no other. Its own weights are held fixed.
        """
        table = self.actor.table
        weights = functional.normalize(self.actor(states), dim=2) * table.square().sum(1).mean().sqrt()
        fixed = {name: part.detach() for name, part in self.critic.named_parameters()}
        return -functional_call(self.critic, fixed, (pooled(table, states), weights.flatten(1))).mean()

    def losses(self, replay: Replay, size: int) -> dict[str, Tensor]:
        soft_update(self.target_actor, self.actor, self.settings.tau)
        soft_update(self.target_critic, self.critic, self.settings.tau)
        rows, batch, weights = replay.sample(size)
        errors = self.errors(batch)
        replay.prioritise(rows, errors)
        critic_loss, actor_loss = (weights * errors.square()).mean(), self.actor_loss(batch.states)
        return {"loss": critic_loss + actor_loss, "critic": critic_loss, "actor": actor_loss}


class DDPG(ActorCritic):
    """One step shows lists with exploration noise, remembers them, and learns from a replayed batch."""

    def __init__(self, actor: Actor, critic: Critic, world: World, settings: LIRDSettings) -> None:
        super().__init__(actor, critic, settings)
        self.visits, self.replay = Visits(world, VISITORS), Replay(settings.max_length, settings.slots)

    def forward(self, _: object) -> dict[str, Tensor]:
        visits = self.visits
        with torch.no_grad():
            weights = functional.normalize(self.actor(visits.states), dim=2)
            weights += self.settings.exploration * functional.normalize(torch.randn_like(weights), dim=2)
            step = visits.show(slot_by_slot(weights @ self.actor.table.T, visits.blocked()))
        remember(step, visits, self.replay)
        return self.losses(self.replay, self.settings.batch_size) | {"reward": step.expected.mean()}


class Adapting(nn.Module):
    """The paper's test mode, for one visit: a copy of the networks learns from each list, and is then thrown away."""

    def __init__(self, actor: Actor, critic: Critic, settings: LIRDSettings) -> None:
        super().__init__()
        self.networks = ActorCritic(copy.deepcopy(actor), copy.deepcopy(critic), settings)
        self.optimizer = torch.optim.Adam(self.networks.groups(settings.learning_rate))
        self.replay = Replay(settings.max_length, settings.slots, VISIT_CAPACITY)

    @torch.no_grad()
    def act(self, states: Tensor, blocked: Tensor) -> Tensor:
        return slot_by_slot(self.networks.actor.scores(states), blocked)

    @torch.enable_grad()
    def learn(self, transitions: Transitions) -> None:
        self.replay.add(transitions)
        self.networks.losses(self.replay, int(self.replay.added))["loss"].backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


class Lookahead(Learner):
    """The default learner, which is not in the paper: a policy gradient with a critic of states.

    For each slot it draws several items, and asks the response model what each would have brought there. The actor's
    update raises the probability of those that are worth more than their slot's mean.
    """

    def __init__(self, actor: Actor, world: World, settings: LIRDSettings) -> None:
        super().__init__()
        self.actor, self.settings, self.visits = actor, settings, Visits(world, settings.batch_size)
        self.critic = layers(2 * self.response.effects.shape[1] + 1, settings.hidden, 1)

    @property
    def response(self) -> Response:
        responder = self.visits.world.responder
        assert isinstance(responder, Response)
        return responder

    def forward(self, _: object) -> dict[str, Tensor]:
        visits, settings = self.visits, self.settings
        options, log_probs, entropy = self._draw()
        with torch.no_grad():
            worth = self.worth(visits.states, visits.steps, options)
            advantages = worth - worth.mean(2, keepdim=True)
            advantages /= advantages.std(correction=0) + 1e-6
        actor_loss = -(advantages * log_probs).mean() - settings.entropy * entropy

        effects = self.response.effects
        values = self.value(pooled(effects, visits.states), visits.steps)
        step = visits.show(options[..., 0])
        with torch.no_grad():
            later = step.staying * ~step.cut * self.value(pooled(effects, step.following), visits.steps)
        critic_loss = functional.mse_loss(values, step.expected + settings.discount * later)
        visits.restart(step.left | step.cut)
        figures = {"critic": critic_loss, "entropy": entropy, "reward": step.expected.mean()}
        return {"loss": actor_loss + critic_loss} | figures

    def value(self, state: Tensor, steps: Tensor) -> Tensor:
        """V: the discounted reward of the rest of the visit, as its list number `steps` is due."""
        passed = (steps / self.visits.longest).expand(state.shape[:-1])
        scale = self.visits.world.values[-1] * (1 + self.settings.discount)
        return scale * self.critic(torch.cat([state, passed[..., None]], dim=-1))[..., 0]

    def worth(self, states: Tensor, steps: Tensor, options: Tensor) -> Tensor:
        """Visitors × slots × options: the worth of the list of first options, with one slot's item exchanged."""
        response, shape = self.response, options.shape[1:]
        state, offers = pooled(response.effects, states), look_up(response.offers, options.flatten(1))
        logits = response.alone(state, offers).unflatten(1, shape) + response.slots[:, None]
        gains = (logits[..., 1:].softmax(3) * self.gains(states, steps, options)).sum(3) * (options >= 0)

        # Each is visitors × slots × options × the list's other slots.
        earlier, later = (part.unflatten(1, shape) for part in response.clashes(offers, offers[:, :: shape[1]]))
        slots = torch.arange(shape[0], device=states.device)
        before, after = (slots < slots[:, None])[:, None], (slots > slots[:, None])[:, None]
        reacts = logits[..., 0] + (earlier * before + later * after).sum(3)
        dealt = earlier * after + later * before
        others = (reacts[:, None, None, :, 0] + dealt - dealt[:, :, :1]).sigmoid() * gains[:, None, None, :, 0]
        return reacts.sigmoid() * gains + (others * (before | after)).sum(3)

    def gains(self, states: Tensor, steps: Tensor, options: Tensor) -> Tensor:
        """For each option and reaction: its reward, and what it alone would change in the rest of the visit."""
        response, world, steps = self.response, self.visits.world, steps[:, None]
        moved = pooled_after(response.effects, states, options.flatten(1))
        after = torch.cat([pooled(response.effects, states)[:, None], moved], dim=1)
        staying = (-response.leaving_logits(after, steps)[..., None] - response.after).sigmoid()
        later = staying * (self.value(after, steps + 1) * (steps + 1 < self.visits.longest))[..., None]
        changes = (later[:, 1:, 1:] - later[:, :1, :1]).unflatten(1, options.shape[1:])
        return world.values[1:] * world.attention[:, None, None] + self.settings.discount * changes

    def _draw(self) -> tuple[Tensor, Tensor, Tensor]:
        """Slot by slot from a softmax: the options, their log-probabilities, and the mean entropy."""
        known = self.visits.world.known
        # Items that the log has often shown come up more often.
        weights = known * (1e-3 + self.response.doubt).rsqrt()
        pool = torch.multinomial(weights, min(POOL, int(known.sum())))
        blocked, options, log_probs, entropies = self.visits.blocked(pool), [], [], []
        for scores in self.actor.scores(self.visits.states, pool).unbind(1):
            logs = scores.masked_fill(blocked, NEVER).log_softmax(1)
            probs = logs.clamp_min(-30).exp()  # smaller numbers slow a processor down
            draws = torch.multinomial(probs.detach(), OPTIONS, replacement=True)
            options.append(pool[draws].masked_fill(blocked.gather(1, draws), NO_ITEM))
            log_probs.append(logs.gather(1, draws))
            entropies.append(-(probs * logs.clamp_min(-30)).sum(1))
            blocked = blocked.scatter(1, draws[:, :1], True)
        return torch.stack(options, 1), torch.stack(log_probs, 1), torch.stack(entropies).mean()


class Imitation(nn.Module):
    """LIRD without its partner: the actor learns to offer what was clicked."""

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = actor.requires_grad_(True)

    def forward(self, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
        """Each slot's softmax is to give the clicked item, beside a sample of the catalogue."""
        states, clicked = batch
        weights, table = self.actor(states), self.actor.table
        others = torch.randperm(len(table), device=table.device)[:POOL]
        own = (weights * functional.embedding(clicked, table)[:, None]).sum(2, keepdim=True)
        negatives = (weights @ table[others].T).masked_fill((others == clicked[:, None])[:, None], -torch.inf)
        return {"loss": -torch.cat([own, negatives], dim=2).log_softmax(2)[..., 0].mean()}


AgentSettingsT = TypeVar("AgentSettingsT", bound=AgentSettings)


class AgentScorer(NeuralScorer[AgentSettingsT]):
    """What LIRD and the baseline DQN share: a simulator fitted to the log, play in it, and lists slot by slot."""

    builds_lists = True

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
        return s.filled(steps=int(np.clip(lists // s.batch_size, 20, 200)))

    def train_from_scratch(self, validate: Validate | None) -> None:
        s = self.settings
        simulator = Simulator(**s.model_dump(include=set(SimulatorSettings.model_fields)))
        simulator.learn(self.log, self.train)
        self.start(simulator.vectors)
        learner = self.learner(simulator.world)

        def mean_reward() -> float:
            return mean_return(simulator.world, self.act, s.discount, VALIDATION_VISITS)

        def optimizers() -> list[torch.optim.Optimizer]:
            return [torch.optim.Adam(learner.groups(s.learning_rate), fused=True)]

        phase = Phase("play", learner, optimizers, lambda _: range(s.steps), s.epochs, patience=s.patience)
        self.train(replace(phase, validate=mean_reward if s.early_stopping else None))

    def start(self, table: Tensor) -> None:
        """A network on these item embeddings. In a warm start, it has the earlier model's weights."""
        if self.previous is None:
            self.network = self.build_on(table)
            return
        table = torch.from_numpy(aligned(table.numpy(), self.previous.network.table.detach().numpy()))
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
                scores = self.network.scores(torch.from_numpy(queries[rows].liked(self.settings.max_length)))
                own = mask[rows]
                ranked[rows] = take_turns([top_k(slot.clone(), own, k).items for slot in scores.unbind(1)[:k]])
        return ranked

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


class LIRDScorer(AgentScorer[LIRDSettings]):
    network: Actor
    critic: Critic | None = None  # DDPG's, which the test mode needs

    def build_on(self, table: Tensor) -> Actor:
        s, width = self.settings, table.shape[1]
        self.critic = Critic(2 * width, s.slots * width, s.hidden) if s.partner and s.learner == "ddpg" else None
        return Actor(table, s.slots, s.hidden)

    def start(self, table: Tensor) -> None:
        super().start(table)
        if self.critic is not None:
            inherit(self.critic, self.previous and self.previous.critic)

    def learner(self, world: World) -> Learner:
        if self.critic is None:
            return Lookahead(self.network, world, self.settings)
        return DDPG(self.network, self.critic, world, self.settings)

    def train_from_scratch(self, validate: Validate | None) -> None:
        if self.settings.partner:
            super().train_from_scratch(validate)
        else:
            self._imitate()

    def adapting(self) -> Adapting:
        """A copy that goes on learning within one visit. The model itself does not change."""
        if self.critic is None:
            raise InputError(
                "Only DDPG goes on learning within a visit. "
                f"Train with {option('preset', 'paper')} or {setting('learner', 'ddpg')}."
            )
        return Adapting(self.network, self.critic, self.settings)

    @torch.no_grad()
    def query_embeddings(self, queries: Queries) -> Tensor:
        """The mean of the slots' weight vectors."""
        return self.network(torch.from_numpy(queries.liked(self.settings.max_length))).mean(1)

    def item_embeddings(self) -> Tensor:
        return self.network.table.detach()

    def audience_scorer(self) -> AudienceScorer:
        return by_embeddings(self)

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

        batches = partial(Shuffled, s.steps * s.batch_size, s.batch_size, batch)
        self.train(Phase("imitation", objective, optimizers, batches, self.epochs(None), anneal=True))


class LIRD(Recommender[LIRDSettings]):
    """Whole lists that pay off over a visit."""

    name = "lird"
    scorer_type = LIRDScorer
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}
    scorer: LIRDScorer
