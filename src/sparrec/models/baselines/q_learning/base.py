"""What the Q-learning methods share: double Q-learning on the logged steps, beside the likelihood."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn

from sparrec.data import Queries
from sparrec.data.event_types import STAGE_VALUES
from sparrec.models.sequential.model import Sequential
from sparrec.models.sequential.objective import Likelihood
from sparrec.models.sequential.settings import SequentialSettings
from sparrec.models.warm import inherit
from sparrec.nn.matching import random_mix
from sparrec.nn.policy import Outlook, Policy
from sparrec.nn.products import full_precision
from sparrec.nn.q_values import QHeads, QValues
from sparrec.nn.windows import Batch
from sparrec.settings import Between
from sparrec.training.randomness import own_randomness
from sparrec.training.weights import load_weights, weights_of


class QSettings(SequentialSettings):
    discount: Annotated[float, Between(0, 0.9)] = Field(0.5, ge=0, lt=1)
    """γ: how much later rewards count."""
    q_heads: int = Field(1, ge=1, le=64)
    """Heads that are mixed at random for each batch."""
    rank_by: Literal["likelihood", "q"] = "likelihood"
    """Which head orders the lists."""


class EnsembleSettings(QSettings):
    q_heads: int = Field(15, ge=2, le=64)
    """Heads that are mixed at random for each batch. Their spread stands for doubt."""


QSettingsT = TypeVar("QSettingsT", bound=QSettings)


class DoubleQ(Likelihood[QSettingsT]):
    """L = cross-entropy + (r + γ·Q′(s′, argmax Q(s′, ·)) − Q(s, a))². A coin decides which twin is Q, and learns."""

    def __init__(self, policy: Policy, settings: QSettingsT, twins: nn.ModuleList) -> None:
        super().__init__(policy, settings)
        self.twins = twins

    def losses(self, outlook: Outlook, batch: Batch) -> dict[str, Tensor]:
        coin = int(torch.randint(2, ()))
        mix = random_mix(self.settings.q_heads, outlook.states.device)
        with full_precision(outlook.states):
            q = self.twins[coin](outlook)
            logged = q.of(batch.targets[:, None])[:, 0]
            with torch.no_grad():
                ahead = self.state_values(q, self.twins[1 - coin](outlook), mix).roll(-1) * batch.goes_on
            rewards = batch.values / STAGE_VALUES["purchase"]
            values = logged @ mix
            # A step out of a window has no next state to hand. One that ends its history has no future.
            known = batch.goes_on | batch.final
            errors = (rewards + self.settings.discount * ahead - values) * known
            error = errors.square().sum() / known.sum().clamp_min(1)
            q_loss = self.q_loss(error, q, batch, mix)
            weights = self.weights(values.detach(), logged.detach())
        likelihood = self.likelihood(outlook, batch, weights)
        figures = {"loss": likelihood + q_loss, "likelihood": likelihood, "td_error": error}
        figures |= {"critic_low": values.min(), "critic_high": values.max()}
        if weights is not None:
            figures["effective_share"] = weights.mean().square() / weights.square().mean().clamp_min(1e-12)
        return figures

    def state_values(self, q: QValues, other: QValues, mix: Tensor) -> Tensor:
        """What the `other` twin makes of the item that `q` likes best."""
        return other.of(q.mixed(mix).argmax(1, keepdim=True))[:, 0] @ mix

    def q_loss(self, error: Tensor, q: QValues, batch: Batch, mix: Tensor) -> Tensor:
        """From the mean squared temporal difference."""
        return error

    def weights(self, values: Tensor, heads: Tensor) -> Tensor | None:
        """Of each step's cross-entropy, from its Q and from each head's."""
        return None


class QLearner(Sequential[QSettingsT]):
    objective_type: ClassVar[type[DoubleQ[Any]]]
    twins: nn.ModuleList

    def objective(self) -> Likelihood[QSettingsT]:
        self.twins = self._new_twins()
        inherit(self.twins, self.earlier and self.earlier.twins)
        return self.objective_type(self.policy, self.settings, self.twins)

    @property
    def ranks_by_vectors(self) -> bool:
        return self.settings.rank_by == "likelihood"

    def item_scores(self, outlook: Outlook, queries: Queries) -> Tensor:
        if self.settings.rank_by == "likelihood":
            return super().item_scores(outlook, queries)
        even = outlook.states.new_full((self.settings.q_heads,), 1 / self.settings.q_heads / 2)
        first, second = (twin(outlook).mixed(even) for twin in self.twins)
        return (first + second).log_softmax(1)

    def learned(self) -> dict[str, Any]:
        return super().learned() | {"twins": weights_of(self.twins)}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        with own_randomness(0):
            self.twins = self._new_twins()
        load_weights(self.twins, learned["twins"])

    def _new_twins(self) -> nn.ModuleList:
        return nn.ModuleList(QHeads(self.settings.dim, self.settings.q_heads) for _ in range(2))
