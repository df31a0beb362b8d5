"""COG4Rec (Liu, He and Li 2024): a next-item actor, and a critic that draws its visits towards the valuable ones.

In order: the settings, the distribution to match, the objective J, the critics, and the step that trains both players.
The actor is the shared sequential policy.
"""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data import EventLog
from sparrec.data.event_types import STAGE_VALUES
from sparrec.models.sequential.model import SequentialScorer
from sparrec.models.sequential.objective import Likelihood, taken_slots
from sparrec.models.sequential.settings import PLAIN_SASREC, SequentialSettings
from sparrec.nn.policy import Policy, PolicyOutput
from sparrec.nn.products import full_precision
from sparrec.nn.repeats import WIDTH as SLOT_WIDTH
from sparrec.nn.windows import Batch
from sparrec.recommender import Recommender
from sparrec.scorer import Outcome
from sparrec.scorer.order_counts import shuffled_state
from sparrec.settings import Between

PATH_STEPS = 20  # how far ahead an event gets credit
PATH_DECAY = 0.8
WIDTH = 64  # of a critic's layers
LATEST = 10  # events of a state whose items a sampled choice always considers

PAPER: dict[str, Any] = {
    "rerank": False,
    **PLAIN_SASREC,
    "dim": 64,
    "layers": 2,
    "heads": 1,
    "max_length": 10,
    "full_states": True,
    "dropout": 0.1,
    "learning_rate": 1e-4,
    "batch_size": 128,
    "averaging": False,
    "patience": 20,  # an epoch gains little at this rate
    "target": "valuable",
    "discount": 0.95,
    "critic": "gumbel",
    "critic_heads": 15,
    "critic_learning_rate": 1e-3,
}


class COG4RecSettings(SequentialSettings):
    partner: bool = True
    """With false, the same actor learns from the likelihood alone."""
    rerank: bool | None = None
    """Whether a second stage re-ranks the actor's candidates, weighted by value. By default, only for users' columns
    and context."""
    target: Literal["paths", "values", "valuable", "all"] = "paths"
    """The events whose distribution is matched: all, weighted by what they led to in their visit or by their own
    value; only those worth more than a click; or all alike."""
    discount: Annotated[float, Between(0, 0.9)] = Field(0.5, ge=0, lt=1)
    """γ: how much the states that an item leads to count."""
    matching_weight: Annotated[float, Between(0.1, 10, log=True)] = Field(1.0, ge=0)
    """Of the matching term in the actor's loss."""
    likelihood_weight: float = Field(1.0, ge=0)
    """Of the likelihood term in the actor's loss."""
    critic: Literal["factorised", "gumbel"] = "factorised"
    """A bounded product of a state and an item embedding, or the paper's network on a sampled item."""
    critic_heads: int = Field(15, ge=1, le=1024)
    """Heads that are mixed at random for each batch. With 1 there is no ensemble."""
    critic_learning_rate: float = Field(0.003, gt=0)

    @property
    def critic_reads_embeddings(self) -> bool:
        """On a sparse log the factorised one does not, unless nothing else could teach the items' embeddings."""
        return self.critic == "gumbel" or self.repeats != "events" or self.likelihood_weight == 0


def target_weights(log: EventLog, values: np.ndarray, target: str) -> np.ndarray:
    """Each event's weight in the distribution to match. J has no reward: this is the only way in for values."""
    if target == "all" or not values.any():
        return np.ones_like(values)
    if target == "valuable":
        valuable = log.values > STAGE_VALUES["click"]
        return values * valuable if valuable.any() else values
    if target == "paths":
        same_visit = log.visits[1:] == log.visits[:-1]
        values = values.copy()
        for _ in range(PATH_STEPS):
            values[:-1] = np.maximum(values[:-1], PATH_DECAY * values[1:] * same_visit)
    return values


def matching_objective(
    costs: Tensor, next_values: Tensor, start_value: Tensor, weights: Tensor, discount: float
) -> tuple[Tensor, Tensor]:
    """Off-policy distribution matching (ValueDICE, Kostrikov et al. 2020).

    J = log E_D[exp(ν(s, a) − γ·V(s'))] − (1 − γ)·E[V(s₀)], where V(s) = Σ π(a|s)·ν(s, a).

    D is the logged steps, in proportion to `weights`. The critic ν minimises J, which makes it −KL(d^π ‖ d^D), and the
    actor π maximises it. Also returns the effective share of D's steps that carry J's gradient.
    """
    exponents = costs - discount * next_values + (weights / weights.sum()).log()
    objective = exponents.logsumexp(0) - (1 - discount) * start_value
    return objective, 1 / exponents.detach().softmax(0).square().sum() / weights.count_nonzero()


def opposed(tensor: Tensor, weight: float) -> Tensor:
    """The same numbers with −weight times the gradient, so that one backward pass serves both players."""
    return tensor.detach() - weight * (tensor - tensor.detach())


class Costs(NamedTuple):
    """What a critic gives: the cost ν(s, a) of an item in a state, from a random mixture of its heads.

    A critic reads the actor's embeddings but never trains them. The actor learns only through its own probabilities.
    """

    logged: Tensor  # ν of each state's target, taken as an item from outside the window
    new: Tensor  # the mean of ν over the actor's choice among such items
    slots: Tensor | None  # ν of each repeat slot
    penalty: Tensor  # for the critic alone


def random_mix(heads: int, device: torch.device) -> Tensor:
    """Weights of a random ensemble mixture (Agarwal et al. 2020): uniform draws, scaled to sum to 1."""
    draws = 1 - torch.rand(heads, device=device)
    return draws / draws.sum()


class MixedHeads(nn.Module):
    """Linear heads. Mixing their weights gives the mixture of their outputs at the cost of one head."""

    def __init__(self, heads: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(heads, outputs, WIDTH).uniform_(-1, 1) * WIDTH**-0.5)

    def forward(self, hidden: Tensor, mix: Tensor) -> Tensor:
        return functional.linear(hidden, (mix[:, None, None] * self.weight).sum(0))


def _trunk(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())


def gumbel_softmax(logits: Tensor) -> Tensor:
    """Its largest entry is a draw from softmax(logits), and it has a gradient (Jang et al. 2017)."""
    return (logits - torch.rand_like(logits).clamp_min_(1e-20).log_().neg_().log_()).softmax(1)


def actors_choice(states: Tensor, table: Tensor, items: Tensor, batch: Batch) -> Tensor:
    """For each state, the row in `items` of a draw from π(·|s), with the gradient of the draw's soft form."""
    if batch.draws is None:
        soft = gumbel_softmax(states @ table.T)
        chosen, mean = soft.argmax(1), soft @ items
    else:
        # A sampled softmax seldom draws a state's likeliest items, so those take part for certain.
        own, count = _own_items(batch), len(batch.draws)
        repeated = (own[:, :, None] == own[:, None]).tril(-1).any(2)
        of_own = (functional.embedding(own, table) * states[:, None]).sum(2).masked_fill(repeated, -torch.inf)
        bias = functional.pad(-batch.draws, (0, 1)).repeat(len(own), 1).scatter_(1, own.clamp_max(count), -torch.inf)
        soft = gumbel_softmax(torch.cat([torch.addmm(bias[:, :count], states, table[:count].T), of_own], dim=1))
        best = soft.argmax(1)
        chosen = torch.where(best < count, best, own.gather(1, (best[:, None] - count).clamp_min(0))[:, 0])
        mean = soft[:, :count] @ items[:count] + (soft[:, count:, None] * functional.embedding(own, items)).sum(1)
    return items[chosen] + (mean - mean.detach())


def _own_items(batch: Batch) -> Tensor:
    """Each state's target, and its latest items. A short history repeats its first."""
    lags = torch.arange(LATEST, device=batch.places.device).minimum(batch.positions[:, None])
    return torch.column_stack([batch.targets, batch.windows.items.flatten()[batch.places[:, None] - lags]])


class GumbelCritic(nn.Module):
    """The paper's: two layers on a state and an item together. The actor's choice is one Gumbel-softmax sample."""

    PENALTY = 10.0

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.trunk, self.heads = _trunk(2 * dim), MixedHeads(heads, 1)

    def forward(self, output: PolicyOutput, batch: Batch, mix: Tensor, actor_weight: float) -> Costs:
        def cost(states: Tensor, items: Tensor) -> Tensor:
            return self.heads(self.trunk(torch.cat([states, items], dim=1)), mix)[:, 0]

        states, table, repeats = output.states, output.table.float(), output.repeats
        # The slope is the same for both inputs, so items need the states' scale. They start 50 times shorter.
        items = functional.rms_norm(table.detach(), table.shape[1:])
        chosen = opposed(actors_choice(states, table, items, batch), actor_weight)
        states, logged = states.detach(), items[batch.targets]

        # The slope of ν is held below 1 between logged and chosen items, which keeps J from running off. ValueDICE also
        # holds it up to 1. Here that makes ν noise, and J then switches the ReLUs off for good.
        between = torch.lerp(logged, chosen.detach(), torch.rand_like(logged[:, :1])).requires_grad_()
        inputs = states.clone().requires_grad_(), between
        slopes = torch.cat(torch.autograd.grad(cost(*inputs).sum(), inputs, create_graph=True), dim=1).norm(dim=1)
        slots = None if repeats is None else cost(states[repeats.states], items[repeats.items])
        penalty = self.PENALTY * functional.relu(slopes - 1).square().mean()
        return Costs(cost(states, logged), cost(states, chosen), slots, penalty)


class FactorisedCritic(nn.Module):
    """ν(s, a) = g(s)·E_a, bounded. The mean over the actor's choice is a sum over many items, not one sample.

    Without a `dim` it reads no state or item embedding, and so only reweights the repeat head's choices. Where items
    have few events each, a critic that sees them learns the log by heart, and the actor follows it.
    """

    BOUND = 5.0  # without one, the cost of items that the log never shows grows for ever
    ANCHOR = 0.01
    CANDIDATES = 127  # with the target, a round number of columns
    shares: Tensor

    def __init__(self, dim: int | None, heads: int, counts: Tensor) -> None:
        super().__init__()
        self.reads_items = dim is not None
        self.trunk, self.heads = _trunk(dim or SLOT_WIDTH), MixedHeads(heads, (dim or 0) + 2)
        self.slot_trunk = nn.Sequential(nn.Linear(SLOT_WIDTH, WIDTH), nn.ReLU())
        self.slot_heads = MixedHeads(heads, 1)
        self.register_buffer("shares", counts.clamp_min(1) / counts.clamp_min(1).sum(), persistent=False)

    def forward(self, output: PolicyOutput, batch: Batch, mix: Tensor, actor_weight: float) -> Costs:
        repeats = output.repeats
        states = output.states if self.reads_items or repeats is None else repeats.summaries
        outputs = self.heads(self.trunk(states.detach()), mix)
        query, base, costs = outputs[:, 2:], outputs[:, 0], outputs[:, :2].sum(1, keepdim=True)
        probs = torch.ones_like(costs)
        if self.reads_items:
            probs, of_items = self._among_items(output, batch, query)
            costs = costs + of_items
        # J ignores a shift of all costs, so they would drift into the bound, where nothing more is learned.
        anchor = self.ANCHOR * costs[:, 0].square().mean()
        costs, slots = self._bounded(costs), None
        if repeats is not None:
            slots = self.slot_heads(self.slot_trunk(repeats.features.detach()), mix)[:, 0]
            slots = self._bounded(slots + base.index_select(0, repeats.states))
        return Costs(costs[:, 0], (opposed(probs, actor_weight) * costs).sum(1), slots, anchor)

    def _among_items(self, output: PolicyOutput, batch: Batch, query: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities and costs of each state's target, then of an importance sample of all other items."""
        (states, table, _), targets = output, batch.targets
        drawn = batch.popular(self.shares, self.CANDIDATES)
        own, others = table.index_select(0, torch.cat([targets, drawn])).float().split([len(targets), len(drawn)])
        expected = self.shares[drawn if batch.items is None else batch.items[drawn]] * len(drawn)
        logits = (states @ others.T - expected.log()).masked_fill(drawn == targets[:, None], -torch.inf)
        probs = torch.cat([(states * own).sum(1, keepdim=True), logits], dim=1).softmax(1)
        own, others = (functional.normalize(vectors.detach(), dim=1) for vectors in (own, others))
        return probs, torch.cat([(query * own).sum(1, keepdim=True), query @ others.T], dim=1)

    def _bounded(self, costs: Tensor) -> Tensor:
        return self.BOUND * torch.tanh(costs / self.BOUND)


class Matching(Likelihood[COG4RecSettings]):
    """The actor minimises likelihood loss − w·J and the critic minimises J.

    Each takes one step for each batch, from the same forward pass: the paper updates them simultaneously.
    """

    def __init__(self, policy: Policy, settings: COG4RecSettings, counts: Tensor) -> None:
        super().__init__(policy, settings)
        dim, heads = settings.dim, settings.critic_heads
        self.critic: GumbelCritic | FactorisedCritic
        if settings.critic == "gumbel":
            self.critic = GumbelCritic(dim, heads)
        else:
            self.critic = FactorisedCritic(dim if settings.critic_reads_embeddings else None, heads, counts)

    def losses(self, output: PolicyOutput, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        likelihood = self.likelihood(output, batch)

        mix = random_mix(settings.critic_heads, likelihood.device)
        with full_precision(likelihood):
            costs, values, slot_costs, penalty = self.critic(output, batch, mix, settings.matching_weight)
        if (repeats := output.repeats) is not None:
            slots, _ = taken_slots(repeats, batch.targets)
            costs = costs.index_copy(0, repeats.states[slots], slot_costs[slots])
            new, old = (opposed(part.exp(), settings.matching_weight) for part in (repeats.log_new, repeats.log_probs))
            values = (new * values).index_add(0, repeats.states, old * slot_costs)

        # Every logged state serves as a start, and a history that ends starts afresh. A value of zero there
        # would let the critic lower J by shifting all costs. A step out of a window has no next state to hand.
        start_value, goes_on = values.mean(), batch.goes_on
        next_values = torch.where(goes_on, values.roll(-1), start_value)
        weights = batch.values * (goes_on | batch.final)
        usable = weights.any()
        matching, share = matching_objective(costs, next_values, start_value, weights + ~usable, settings.discount)

        figures = {
            "loss": settings.likelihood_weight * likelihood + usable * matching + penalty,
            "likelihood": likelihood,
            "critic_low": costs.min(),
            "critic_high": costs.max(),
        }
        return figures | {"matching": matching, "effective_share": share} if usable else figures


class COG4RecScorer(SequentialScorer[COG4RecSettings]):
    def objective(self) -> Likelihood[COG4RecSettings]:
        if not self.settings.partner:
            return super().objective()
        return Matching(self.policy, self.settings, torch.from_numpy(self.data.counts))

    def event_values(self) -> np.ndarray:
        values = super().event_values()
        return (
            target_weights(shuffled_state(self.data), values, self.settings.target) if self.settings.partner else values
        )

    def partner_rate(self) -> float:
        return self.settings.critic_learning_rate

    def outcomes(self) -> list[Outcome]:
        s = self.settings
        if not (s.partner and s.matching_weight):
            return [Outcome("an actor trained without a critic"), *super().outcomes()]
        if s.critic == "gumbel":
            critic = "the paper's critic"
        elif s.critic_reads_embeddings:
            critic = "a factorised critic of state and item embeddings"
        else:
            critic = "a critic that reads neither state nor item embeddings and only reweights the repeat head"
        actor = Outcome(f"an actor trained against {critic}", remark="not validated without it")
        return [actor, *super().outcomes()]


class COG4Rec(Recommender[COG4RecSettings]):
    """The next item, with purchases worth more than clicks."""

    name = "cog4rec"
    scorer_type = COG4RecScorer
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}
