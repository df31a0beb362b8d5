"""COG4Rec (Liu, He and Li 2024): a next-item actor, and a critic that draws its visits towards the valuable ones."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from sparrec.data import EventLog
from sparrec.data.event_types import STAGE_VALUES
from sparrec.models.sequential.model import Sequential
from sparrec.models.sequential.objective import Likelihood
from sparrec.models.sequential.settings import PLAIN_SASREC, SequentialSettings
from sparrec.nn.critics import FactorisedCritic, GumbelCritic
from sparrec.nn.likelihood import taken_slots
from sparrec.nn.matching import matching_objective, opposed, random_mix
from sparrec.nn.policy import Outlook, Policy
from sparrec.nn.products import full_precision
from sparrec.nn.windows import Batch
from sparrec.settings import Between

PATH_STEPS = 20  # how far ahead an event gets credit
PATH_DECAY = 0.8


class COG4RecSettings(SequentialSettings):
    partner: bool = True
    """With false, the same actor learns from the likelihood alone."""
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
    """A bounded product of a state and an item vector, or the paper's network on a sampled item."""
    critic_heads: int = Field(15, ge=1, le=1024)
    """Heads that are mixed at random for each batch. With 1 there is no ensemble."""
    critic_learning_rate: float = Field(0.003, gt=0)


class Matching(Likelihood[COG4RecSettings]):
    """The actor minimises likelihood loss − w·J and the critic minimises J, in one step."""

    def __init__(self, policy: Policy, settings: COG4RecSettings, counts: Tensor) -> None:
        super().__init__(policy, settings)
        dim, heads = settings.dim, settings.critic_heads
        self.critic: GumbelCritic | FactorisedCritic
        if settings.critic == "gumbel":
            self.critic = GumbelCritic(dim, heads)
        else:
            # Without the likelihood, nothing but the critic could teach the items' vectors.
            blind = settings.repeats == "events" and settings.likelihood_weight > 0
            self.critic = FactorisedCritic(None if blind else dim, heads, counts)

    def losses(self, outlook: Outlook, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        likelihood = self.likelihood(outlook, batch)

        mix = random_mix(settings.critic_heads, likelihood.device)
        with full_precision(likelihood):
            costs, values, slot_costs, penalty = self.critic(outlook, batch, mix, settings.matching_weight)
        if (repeats := outlook.repeats) is not None:
            slots, _ = taken_slots(repeats, batch.targets)
            costs = costs.index_copy(0, repeats.states[slots], slot_costs[slots])
            new, old = (
                opposed(part.exp(), settings.matching_weight) for part in (repeats.log_new, repeats.log_chances)
            )
            values = (new * values).index_add(0, repeats.states, old * slot_costs)

        # Every logged state serves as a start, and a history that ends starts afresh. A value of zero there
        # would let the critic lower J by shifting all costs. A step out of a window has no next state to hand.
        start_value, goes_on = values.mean(), batch.goes_on
        next_values = torch.where(goes_on, values.roll(-1), start_value)
        weights = batch.values * (goes_on | batch.final)
        usable = weights.any()
        matching, share = matching_objective(costs, next_values, start_value, weights + ~usable, settings.discount)

        return {
            "loss": settings.likelihood_weight * likelihood + usable * matching + penalty,
            "likelihood": likelihood,
            "matching": matching,
            "critic_low": costs.min(),
            "critic_high": costs.max(),
            "effective_share": share,
        }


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


class COG4Rec(Sequential[COG4RecSettings]):
    """The next item, with purchases worth more than clicks."""

    name = "cog4rec"
    settings_type = COG4RecSettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            **PLAIN_SASREC,
            "dim": 64,
            "layers": 2,
            "heads": 1,
            "max_length": 10,
            "projection": True,
            "dropout": 0.1,
            "learning_rate": 1e-4,
            "batch_size": 128,
            "averaging": False,
            "target": "valuable",
            "discount": 0.95,
            "critic": "gumbel",
            "critic_heads": 15,
            "critic_learning_rate": 1e-3,
        }
    }

    def objective(self) -> Likelihood[COG4RecSettings]:
        if not self.settings.partner:
            return super().objective()
        return Matching(self.policy, self.settings, torch.from_numpy(self.knowledge.counts))

    def event_values(self) -> np.ndarray:
        values = super().event_values()
        return target_weights(self.knowledge.state, values, self.settings.target) if self.settings.partner else values

    def partner_rate(self) -> float:
        return self.settings.critic_learning_rate
