"""Next-item models with double Q-learning on the shared encoder, beside the likelihood: COG4Rec's baselines."""

from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from sparrec.data import Queries
from sparrec.data.event_types import STAGE_VALUES
from sparrec.models.cog4rec import random_mix
from sparrec.models.sequential.model import SequentialScorer
from sparrec.models.sequential.objective import Likelihood
from sparrec.models.sequential.settings import SequentialSettings
from sparrec.nn.policy import Policy, PolicyOutput
from sparrec.nn.products import full_precision
from sparrec.nn.repeats import WIDTH as SLOT_WIDTH, Repeats
from sparrec.nn.windows import Batch
from sparrec.recommender import Recommender
from sparrec.settings import Between
from sparrec.training import inherit, load_weights, own_randomness, weights_of

SHORTLIST = 16  # items by mean Q. The heads' spread on every item would cost a softmax for each head.
LEAST_SPREAD = 0.001


class QSettings(SequentialSettings):
    discount: Annotated[float, Between(0, 0.9)] = Field(0.5, ge=0, lt=1)
    """γ: how much later rewards count."""
    q_heads: int = Field(1, ge=1, le=64)
    """Heads that are mixed at random for each batch."""
    rank_by: Literal["likelihood", "q"] = "likelihood"
    """Which head orders the lists."""


class EnsembleSettings(QSettings):
    q_heads: int = Field(15, ge=2, le=64)
    """Heads that are mixed at random for each batch. Their spread measures uncertainty."""


QSettingsT = TypeVar("QSettingsT", bound=QSettings)


class QValues(NamedTuple):
    """The discounted reward to expect from an item in a state, by several heads.

    Q_c(s, a) = base_c(s) + query_c(s)·E_a. For an item of the history, its slot stands in for the product.
    """

    bases: Tensor  # states × heads
    queries: Tensor  # states × heads × dim
    table: Tensor
    slots: Tensor  # slots × heads
    repeats: Repeats | None

    def of(self, items: Tensor) -> Tensor:
        """From some items for each state, to states × items × heads."""
        values = self.table[items] @ self.queries.mT
        if (repeats := self.repeats) is not None:
            slots, columns = (items[repeats.states] == repeats.items[:, None]).nonzero(as_tuple=True)
            values = values.index_put((repeats.states[slots], columns), self.slots[slots])
        return values + self.bases[:, None]

    def mixed(self, mix: Tensor, bias: Tensor | None = None) -> Tensor:
        """States × all items, for one mixture of the heads. Items outside the history get the `bias` as well."""
        values = nn.functional.linear(mix @ self.queries, self.table, bias)
        if (repeats := self.repeats) is not None:
            values[repeats.states, repeats.items] = self.slots @ mix
        return values.add_((self.bases @ mix)[:, None])


class QHeads(nn.Module):
    """Linear heads on the shared state. They borrow the item embeddings, so their size is free of the catalogue's."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.of_state, self.of_slot = nn.Linear(dim, heads * (1 + dim), bias=False), nn.Linear(SLOT_WIDTH, heads)
        self.bias = nn.Parameter(torch.zeros(heads))

    def forward(self, output: PolicyOutput) -> QValues:
        states, table, repeats = output
        # States are several units long, and rewards are at most 1.
        outputs = self.of_state(states * states.shape[1] ** -0.5).unflatten(1, (self.heads, -1))
        slots = states.new_zeros(0, self.heads) if repeats is None else self.of_slot(repeats.features)
        return QValues(outputs[..., 0] + self.bias, outputs[..., 1:], table.detach().float(), slots, repeats)


class DoubleQ(Likelihood[QSettingsT]):
    """L = cross-entropy + (r + γ·Q′(s′, argmax Q(s′, ·)) − Q(s, a))². A coin decides which twin is Q, and learns."""

    def __init__(self, policy: Policy, settings: QSettingsT, twins: nn.ModuleList) -> None:
        super().__init__(policy, settings)
        self.twins = twins

    def losses(self, output: PolicyOutput, batch: Batch) -> dict[str, Tensor]:
        coin = int(torch.randint(2, ()))
        mix = random_mix(self.settings.q_heads, output.states.device)
        with full_precision(output.states):
            q = self.twins[coin](output)
            logged = q.of(batch.targets[:, None])[:, 0]
            with torch.no_grad():
                ahead = self.state_values(q, self.twins[1 - coin](output), mix).roll(-1) * batch.goes_on
            rewards = batch.values / STAGE_VALUES["purchase"]
            values = logged @ mix
            # A step out of a window has no next state to hand. One that ends its history has no future.
            known = batch.goes_on | batch.final
            errors = (rewards + self.settings.discount * ahead - values) * known
            error = errors.square().sum() / known.sum().clamp_min(1)
            q_loss = self.q_loss(error, q, batch, mix)
            weights = self.weights(values.detach(), logged.detach())
        likelihood = self.likelihood(output, batch, weights)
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


class SACSettings(QSettings):
    warm_up: int = Field(100, ge=0)
    """Steps of plain SQN, before Q is good enough to weigh anything."""


class ActorCritic(DoubleQ[SACSettings]):
    """L = Q(s, a)·cross-entropy + TD², with no gradient through that weight."""

    steps: Tensor

    def __init__(self, policy: Policy, settings: SACSettings, twins: nn.ModuleList) -> None:
        super().__init__(policy, settings, twins)
        self.register_buffer("steps", torch.zeros(1, dtype=torch.int64))  # a buffer, so that checkpoints hold it

    def weights(self, values: Tensor, heads: Tensor) -> Tensor:
        self.steps += 1
        # A negative weight would make the logged item less likely.
        return torch.where(self.steps > self.settings.warm_up, values.clamp_min(0), 1.0)


class VPQSettings(EnsembleSettings):
    penalty: float = Field(20.0, ge=0)
    """λ: how far the heads' disagreement lowers a next state's value."""


class Penalised(DoubleQ[VPQSettings]):
    """L = Q(s, a)·cross-entropy + ½(r + γ·W′(s′, a*)·Q′(s′, a*) − Q(s, a))², where W = 1 / (1 + λ·std of the heads).

    a* has the highest W × mean Q.
    """

    def state_values(self, q: QValues, other: QValues, mix: Tensor) -> Tensor:
        means = q.mixed(torch.full_like(mix, 1 / len(mix)))
        means, items = means.topk(min(SHORTLIST, means.shape[1]))
        best = (self._trust(q.of(items)) * means).argmax(1, keepdim=True)
        heads = other.of(items.gather(1, best))[:, 0]
        return self._trust(heads) * (heads @ mix)

    def q_loss(self, error: Tensor, q: QValues, batch: Batch, mix: Tensor) -> Tensor:
        return error / 2

    def weights(self, values: Tensor, heads: Tensor) -> Tensor:
        return values.clamp_min(0)

    def _trust(self, heads: Tensor) -> Tensor:
        return 1 / (1 + self.settings.penalty * heads.std(-1, correction=0))


class CQLSettings(EnsembleSettings):
    caution: float = Field(0.5, ge=0)
    """α: how hard the Q of items that were not chosen is pushed down."""


class Conservative(DoubleQ[CQLSettings]):
    """L = cross-entropy + TD² + α·(log Σ exp Q(s, ·) − Q(s, a)). The last term is a cross-entropy with Q as logits."""

    def q_loss(self, error: Tensor, q: QValues, batch: Batch, mix: Tensor) -> Tensor:
        logits = q.mixed(mix, batch.correction_by_state(len(q.table)))
        return error + self.settings.caution * functional.cross_entropy(logits, batch.targets)


class UWACSettings(EnsembleSettings):
    confidence: float = Field(1.6, gt=0)
    """β: the scale of the steps' weights."""


class UncertaintyWeighted(DoubleQ[UWACSettings]):
    """L = Q(s, a)·β / (std of the heads + 0.001)·cross-entropy + TD²."""

    def weights(self, values: Tensor, heads: Tensor) -> Tensor:
        return values.clamp_min(0) * self.settings.confidence / (heads.std(1, correction=0) + LEAST_SPREAD)


OBJECTIVES: dict[type, type[DoubleQ[Any]]] = {
    QSettings: DoubleQ,
    SACSettings: ActorCritic,
    VPQSettings: Penalised,
    CQLSettings: Conservative,
    UWACSettings: UncertaintyWeighted,
}


class QLearningScorer(SequentialScorer[QSettingsT]):
    twins: nn.ModuleList

    def objective(self) -> Likelihood[QSettingsT]:
        self.twins = self._new_twins()
        inherit(self.twins, self.previous and self.previous.twins)
        return OBJECTIVES[type(self.settings)](self.policy, self.settings, self.twins)

    @property
    def indexable(self) -> bool:
        return self.settings.rank_by == "likelihood"

    def log_probs(self, output: PolicyOutput, queries: Queries) -> Tensor:
        if self.settings.rank_by == "likelihood":
            return super().log_probs(output, queries)
        even = output.states.new_full((self.settings.q_heads,), 1 / self.settings.q_heads / 2)
        first, second = (twin(output).mixed(even) for twin in self.twins)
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


class SQN(Recommender[QSettings]):
    """Self-supervised Q-learning (Xin et al. 2020): the Q head shapes the encoder, and the likelihood recommends."""

    name = "sqn"
    scorer_type = QLearningScorer


class SAC(Recommender[SACSettings]):
    """Self-supervised actor-critic (Xin et al. 2020), not soft actor-critic: steps count as their Q."""

    name = "sac"
    scorer_type = QLearningScorer


class VPQ(Recommender[VPQSettings]):
    """Value penalised Q-learning (Gao et al. 2022): it discounts the values on which its heads disagree."""

    name = "vpq"
    scorer_type = QLearningScorer


class CQL(Recommender[CQLSettings]):
    """Conservative Q-learning (Kumar et al. 2020): it keeps to the items which the log has evidence for."""

    name = "cql"
    scorer_type = QLearningScorer


class UWAC(Recommender[UWACSettings]):
    """Uncertainty weighted actor-critic (Wu et al. 2021), in the form of Gao et al. 2022 for recommending."""

    name = "uwac"
    scorer_type = QLearningScorer
