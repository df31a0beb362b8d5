"""MFGAN (Ren et al. 2020): a next-item generator, trained against one discriminator for each item attribute.

In order: the settings, the losses, and the three phases: the generator alone, the discriminators alone, and then the
two against each other. The generator is the shared sequential policy, and the discriminators are in networks.py.
"""

import math
from dataclasses import replace
from typing import Annotated, Any, ClassVar, cast

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn import functional

from sparrec.data import EventLog, Queries
from sparrec.errors import InputError
from sparrec.models.mfgan.networks import (
    AGAINST_GENERATOR,
    AGAINST_POPULAR,
    Discriminators,
    choose_factors,
    factors_of,
    step_scores,
)
from sparrec.models.neural import plays_game
from sparrec.models.registry import load
from sparrec.models.sequential.model import FINE_TUNING_RATE, SequentialScorer
from sparrec.models.sequential.objective import Likelihood, log_probs_at
from sparrec.models.sequential.settings import PLAIN_SASREC, PlainSettings
from sparrec.nn.item_features import item_features
from sparrec.nn.policy import Policy, PolicyOutput
from sparrec.nn.products import full_precision
from sparrec.nn.tower import ItemTower
from sparrec.nn.windows import Batch
from sparrec.recommender import Recommender
from sparrec.scorer import ColdStart, Validate
from sparrec.scorer.abilities import Factors
from sparrec.settings import Between, Open, left_open
from sparrec.spelling import setting
from sparrec.training import inherit, load_weights, own_randomness, weights_of

DISCRIMINATOR_DIM, DISCRIMINATOR_HEADS, DISCRIMINATOR_DROPOUT = 32, 2, 0.1
DISCRIMINATOR_STEPS = 300  # of their pretraining: about so many, in whole epochs
ADVERSARIAL_RATE, ADVERSARIAL_PATIENCE = 0.3, 2  # of the pretraining's learning rate; epochs
JUDGED_IN_A_ROW = 16  # states; the likelihood still learns from all of them
GAME = (  # the settings of the adversarial phase
    *("reward_mix", "reward_weight", "likelihood_weight", "samples"),
    *("discriminator_every", "discriminator_learning_rate", "popular_fakes", "matches", "generator"),
)

PAPER: dict[str, Any] = {
    **PLAIN_SASREC,
    "dim": 50,
    "layers": 2,
    "heads": 2,
    "max_length": 50,
    "dropout": 0.2,
    "reward_weight": 1,
    "likelihood_weight": 0,
    "popular_fakes": False,
    "matches": False,
    "rerank": False,
}


class MFGANSettings(PlainSettings):
    of_the_game: ClassVar[tuple[str, ...]] = GAME

    partner: bool = True
    """With false there are no discriminators, and any adversarial phase goes on with the likelihood alone."""
    rerank: bool = True
    """Whether the discriminators re-rank the generator's candidates, as one small network for each factor."""
    adversarial: Open[bool] = left_open()
    """Whether the generator trains against the paper's discriminators. By default, only if it cannot be re-ranked or
    a setting of that phase is changed."""
    factors: Open[tuple[str, ...]] = left_open(min_length=1)
    """Columns of the items, `item_id` and `popularity`, as a list or joined by commas. Left open, all usable ones."""
    reward_mix: float = 0.0
    """λ: the reward is the discriminators' mean at 0, and nears their maximum above and their minimum below."""
    reward_weight: Annotated[float, Between(0.5, 16, log=True)] = Field(4.0, ge=0)
    """Of the policy gradient in the generator's loss."""
    likelihood_weight: float = Field(1.0, ge=0)
    """Of the likelihood in the generator's loss, after pre-training."""
    samples: int = Field(3, ge=2, le=64)
    """Items that the generator draws at a state."""
    discriminator_every: int = Field(1, ge=1)
    """The generator's steps for each step of the discriminators."""
    discriminator_learning_rate: float = Field(0.005, gt=0)
    popular_fakes: bool = True
    """Whether the discriminators also learn to tell the truth from popular items, and explain by that."""
    matches: bool = True
    """Whether a discriminator is told how well a candidate's value matches the history's."""
    generator: str | None = None
    """A saved next-item model of the same log, to start from in place of pre-training."""

    @field_validator("factors", mode="before")
    @classmethod
    def _split_at_commas(cls, names: object) -> object:
        return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


def discriminator_loss(real: Tensor, fakes: Tensor) -> Tensor:
    """−log D(real) − log(1 − D(fake)), from states × factors and states × fakes × factors. Both sides weigh alike."""
    return functional.softplus(-real).mean() + functional.softplus(fakes).mean()


def mixed_reward(scores: Tensor, mix: float) -> Tensor:
    """Q = Σ ω_j·ŷ_j over the last axis, with ω = softmax(λ·ŷ): the mean at λ = 0, then the maximum or the minimum."""
    return ((mix * scores).softmax(-1) * scores).sum(-1)


def policy_gradient_loss(log_probs: Tensor, rewards: Tensor) -> Tensor:
    """REINFORCE, from states × samples. Each sample's baseline is the mean reward of the same state's others."""
    count = rewards.shape[1]
    advantages = (rewards - rewards.mean(1, keepdim=True)) * count / (count - 1)
    return -(advantages.detach() * log_probs).mean()


class DiscriminatorTraining(Likelihood[MFGANSettings]):
    """Pre-trains the discriminators. A fake is a true history with a last item that the generator drew."""

    counts: Tensor

    def __init__(
        self, policy: Policy, settings: MFGANSettings, discriminators: Discriminators, counts: np.ndarray
    ) -> None:
        super().__init__(policy, settings)
        self.discriminators = discriminators
        self.register_buffer("counts", torch.tensor(counts, dtype=torch.float32), persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            output = self.policy(batch)
        _, logits = self.discriminate(output, batch, learning=True)
        return {"loss": self.discriminators_loss(logits)}

    def discriminate(self, output: PolicyOutput, batch: Batch, learning: bool) -> tuple[Tensor, Tensor]:
        """At some states: the log-probabilities of the generator's draws, and states × candidates × factors × 2 logits.

        The candidates are the true next item, a popular one, and the draws.
        """
        columns, states = _some_states(batch)
        real = states >= 0
        with full_precision(output.states):
            log_probs = log_probs_at(output, batch, states[real])
            drawn = torch.multinomial(log_probs.detach().exp(), self.settings.samples, replacement=True)
            popular = batch.popular(self.counts, len(drawn))[:, None]
            candidates = drawn.new_zeros(*states.shape, 2 + self.settings.samples)
            candidates[real] = torch.cat([batch.targets[states[real], None], popular, drawn], dim=1)
            columns = columns[..., None].expand_as(candidates).flatten(1)
            with torch.set_grad_enabled(learning):
                places = shared_places(self.policy)
                logits = self.discriminators(batch.items, batch.windows, columns, candidates.flatten(1), places)
        return log_probs.gather(1, drawn), logits.unflatten(1, candidates.shape[1:])[real]

    def discriminators_loss(self, logits: Tensor) -> Tensor:
        loss = discriminator_loss(logits[:, 0, :, AGAINST_GENERATOR], logits[:, 2:, :, AGAINST_GENERATOR])
        if self.settings.popular_fakes:
            loss = loss + discriminator_loss(logits[:, 0, :, AGAINST_POPULAR], logits[:, 1:2, :, AGAINST_POPULAR])
        return loss


class AdversarialTraining(DiscriminatorTraining):
    """The generator steps against the discriminators as they stand. On their turn, they learn from the same draws."""

    steps: Tensor

    def __init__(
        self, policy: Policy, settings: MFGANSettings, discriminators: Discriminators, counts: np.ndarray
    ) -> None:
        super().__init__(policy, settings, discriminators, counts)
        self.register_buffer("steps", torch.zeros(1, dtype=torch.int64))  # a buffer, so that checkpoints hold it

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return Likelihood.forward(self, batch)

    def losses(self, output: PolicyOutput, batch: Batch) -> dict[str, Tensor]:
        settings = self.settings
        self.steps += 1
        log_probs, logits = self.discriminate(output, batch, int(self.steps) % settings.discriminator_every == 0)
        rewards = mixed_reward(logits[:, 2:, :, AGAINST_GENERATOR].detach().sigmoid(), settings.reward_mix)
        discriminating, likelihood = self.discriminators_loss(logits), self.likelihood(output, batch)
        own = settings.likelihood_weight * likelihood + settings.reward_weight * policy_gradient_loss(
            log_probs, rewards
        )
        figures = {"likelihood": likelihood, "discriminators": discriminating, "reward": rewards.mean()}
        return {"loss": own + discriminating} | figures


def shared_places(policy: Policy) -> Tensor | None:
    """The generator's table of positions, if it has one. The discriminators read it, but do not train it."""
    places = getattr(policy.encoder, "places", None)
    return None if places is None else places.detach()


def _some_states(batch: Batch) -> tuple[Tensor, Tensor]:
    """Random columns of each row, and the number of the state at each, or −1 where a row has too few."""
    states = torch.full_like(batch.windows.items, -1)
    states.view(-1)[batch.places] = torch.arange(len(batch.places), device=states.device)
    luck = torch.rand(states.shape, device=states.device) + (states >= 0)
    columns = luck.topk(min(JUDGED_IN_A_ROW, states.shape[1])).indices
    return columns, states.gather(1, columns)


class MFGANScorer(SequentialScorer[MFGANSettings]):
    discriminators: Discriminators | None = None

    @property
    def later_phases(self) -> float:  # type: ignore[override]
        return 0 if self.settings.adversarial is False else 0.3

    @property
    def named_factors(self) -> tuple[str, ...] | None:
        return self.requested.factors and self.settings.factors

    @property
    def given_a_network(self) -> bool:
        return super().given_a_network or self.settings.generator is not None

    def settings_for(self, log: EventLog) -> MFGANSettings:
        requested = self.requested
        chosen = requested.model_dump() | {"factors": choose_factors(log.catalog, requested.factors)}
        if requested.generator is not None:
            chosen |= inherited(requested, load_generator(requested.generator, log))
        return requested.of(chosen).filled(adversarial=plays_game(requested)).suited_to(log)

    def train_from_scratch(self, validate: Validate | None) -> None:
        if self.settings.generator is None:
            super().train_from_scratch(validate)
        else:
            generator = load_generator(self.settings.generator, self.log)
            self.features, self.network = generator.features, generator.network
            self._objective = self.objective()
            self.refine(validate)

    def refine(self, validate: Validate | None) -> None:
        s, objective = self.settings, None
        if s.adversarial is False:  # a checkpoint of release 0.1 leaves it open
            return
        if s.partner:
            self.discriminators = self._new_discriminators()
            if self.previous and self.previous.settings.factors == s.factors:
                inherit(self.discriminators, self.previous.discriminators)
            parts = self.policy, s, self.discriminators, self._counts
            passes = math.ceil(DISCRIMINATOR_STEPS * s.batch_size / len(self.data.state))
            passes = min(passes, s.epochs) if s.early_stopping else s.epochs
            share = 1 if self.refitting else (0.8 if validate else 1) - self.later_phases / 2
            phase = self.phase("discriminators", passes, 0, DiscriminatorTraining(*parts), time_share=share)
            self.train(replace(phase, average=False, anneal=True))
            objective = AdversarialTraining(*parts)
        if epochs := self.epochs(validate, unguided=2, phase="adversarial"):
            phase = self.phase("adversarial", epochs, ADVERSARIAL_RATE, objective, validate, must_gain=True)
            self.train(replace(phase, patience=min(s.patience, ADVERSARIAL_PATIENCE)))
            if objective is not None and self.record[-1].best_epoch:
                self._objective = objective  # fine-tuning on the likelihood alone would undo what was gained

    def fine_tune(self, epochs: int = 1, rate: float = FINE_TUNING_RATE) -> None:
        if self.discriminators is not None:  # they too have the held-out events and the longer windows to learn
            objective = DiscriminatorTraining(self.policy, self.settings, self.discriminators, self._counts)
            events = min(len(self.data.state), DISCRIMINATOR_STEPS * self.settings.batch_size / 2)
            self.train(self.last_phase("discriminators on all events", events, 0, objective=objective, time_share=0.87))
        super().fine_tune(epochs, rate)

    def partner_rate(self) -> float:
        return self.settings.discriminator_learning_rate

    def factors(self) -> Factors:
        return {} if self.discriminators is None else self._factors()

    def factor_scores(self, queries: Queries, items: np.ndarray, progress: bool = False) -> np.ndarray:
        s, discriminators = self.settings, cast(Discriminators, self.discriminators)
        output = AGAINST_POPULAR if s.popular_fakes else AGAINST_GENERATOR

        def logits_of(*inputs: Any) -> Tensor:
            return discriminators(*inputs, shared_places(self.policy))[..., output]

        return step_scores(logits_of, len(self.factors()), s.max_length, queries, items, progress)

    def learned(self) -> dict[str, Any]:
        if self.discriminators is None:
            return super().learned()
        return super().learned() | {"discriminators": weights_of(self.discriminators), "counts": self._counts}

    def restore(self, learned: dict[str, Any]) -> None:
        super().restore(learned)
        if "discriminators" in learned:
            with own_randomness(0):
                self.discriminators = self._new_discriminators(learned["counts"]).eval()
            load_weights(self.discriminators, learned["discriminators"])

    def with_new_items(self, cold_start: ColdStart) -> dict[str, Any]:
        if self.discriminators is None:
            return super().with_new_items(cold_start)
        own = {"discriminators": cold_start.weights(self.discriminators), "counts": cold_start.padded(self._counts)}
        return super().with_new_items(cold_start) | own

    def _factors(self) -> Factors:
        """Popularity is as the discriminators learned it."""
        factors = factors_of(self.log.catalog, self._counts)
        if not (own := {name: factors[name] for name in self.settings.factors if name in factors}):
            raise InputError("Only the re-ranker has those factors. For the adversarial phase, name item_id too.")
        return own

    def _new_discriminators(self, counts: np.ndarray | None = None) -> Discriminators:
        s, self._counts = self.settings, self.data.counts if counts is None else counts
        dim, heads = (
            (DISCRIMINATOR_DIM, DISCRIMINATOR_HEADS) if shared_places(self.policy) is None else (s.dim, s.heads)
        )
        sizes = len(self._counts), self.data.fitted_on
        towers = [
            ItemTower(item_features([c] if c else [], *sizes), dim, s.updates_few_rows(sizes[0]), ids=c is None)
            for c in self._factors().values()
        ]
        return Discriminators(towers, dim, heads, DISCRIMINATOR_DROPOUT, s.matches)


class MFGAN(Recommender[MFGANSettings]):
    """The next item, and why."""

    name = "mfgan"
    scorer_type = MFGANScorer
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}


# The settings that a network is built with.
_NETWORK = {
    *("encoder", "dim", "layers", "heads", "expansion", "max_length", "positions", "attributes", "context"),
    *("repeats", "cosine", "projection", "loss", "omit_seen", "dropout", "item_dropout", "initialisation"),
}


def load_generator(path: str, log: EventLog) -> SequentialScorer[Any]:
    """A saved next-item model, in place of pretraining. It must not know events that the result may be judged on."""
    model = load(path).scorer
    if not isinstance(model, SequentialScorer):
        raise InputError(f"The generator must be a next-item model, such as sasrec. {path} holds {model.name}.")
    own = model.log
    same_ids = own.catalog.ids.keys == log.catalog.ids.keys and own.users.keys == log.users.keys
    if not same_ids or own.event_types != log.event_types:
        raise InputError(f"The generator {path} has other items, users or event types. Train it on the same files.")
    if (own.lengths > log.lengths).any():
        raise InputError(
            f"The generator {path} has learned from events that would be held out here. To train on all events, add "
            f"{setting('early_stopping', False)} and {setting('epochs')}. Otherwise leave out the setting generator."
        )
    return model


def inherited(requested: MFGANSettings, generator: SequentialScorer[Any]) -> dict[str, Any]:
    """The settings that the generator's network settles."""
    settled = generator.settings.model_dump(include=_NETWORK)
    for name, value in requested.model_dump(include=_NETWORK, exclude_defaults=True).items():
        if value != settled[name] and (name, value) != ("initialisation", "random"):  # which only says: no counts
            raise InputError(
                f"{name}={value} was asked for, but the generator {requested.generator} has {name}={settled[name]}. "
                "Leave out one or the other."
            )
    return settled
