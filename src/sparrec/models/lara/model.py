"""LARA (Sun et al. 2020): a generator makes the user who would like an item, and the real users most like that are its
audience.

This is the scorer. Beside it, in the paper's order: settings.py, networks.py, training.py, and reranker.py for the
second stage.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from sparrec.data import Attribute, EventLog, Queries
from sparrec.data.holdout import Holdout
from sparrec.data.matrices import liked_matrix
from sparrec.data.splits import NewItems
from sparrec.errors import InputError, notify
from sparrec.models.attribute_space import AttributeSpace, Vocabulary
from sparrec.models.attributes import DesignMatrix
from sparrec.models.lara.networks import (
    ColumnGenerators,
    Output,
    PairDiscriminator,
    UserGenerator,
    ValueDiscriminator,
    ValueGenerators,
)
from sparrec.models.lara.reranker import AudienceReranker, train_reranker
from sparrec.models.lara.settings import PAPER, LARASettings
from sparrec.models.lara.training import AdversarialTraining, Examples, Profiles, whitened
from sparrec.models.neural import NeuralScorer
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking.audiences import AudienceScorer, ScoreUsers
from sparrec.recommender import Recommender
from sparrec.scorer import SCORES_AT_ONCE, ColdStart, Increment, Items, Outcome, Validate, choose
from sparrec.training import Batches, Run, Shuffled, Turns
from sparrec.training.turns import Side

PENALTIES = (5.0, 2.0, 15.0, 50.0)  # the first holds without validation
MAX_INTERACTION_ITEMS = 50_000
LEAST_GAIN = 0.005
LEAST_STEPS = 16  # of a side's pass, for which a small catalogue is gone through several times
NARROW = 64  # numbers in a profile, up to which building it costs less than a sum over each user's likes
SAMPLED_USERS = 1000  # about so many give the discriminator the scale of a real profile


class LARAScorer(NeuralScorer[LARASettings]):
    top_n = needs_attributes = True
    network: UserGenerator
    vocabulary: Vocabulary | None = None
    audience_reranker: AudienceReranker | None = None

    def settings_for(self, log: EventLog) -> LARASettings:
        return super().settings_for(log).filled(dim=5 if self.requested.generators == "values" else 16)

    def columns(self) -> list[Attribute]:
        """None for an item tower: LARA has its own encoding of the items."""
        return []

    def build(self, features: ItemFeatures) -> UserGenerator:
        s = self.settings
        self._encode_items()
        self._whiten()
        change: Output = "change" if s.users == "attributes" else "linear"
        outputs: dict[str, Output] = {"binary": "sigmoid", "shares": "tanh", "counts": change}
        own = self._value_generators() if s.generators == "values" else ColumnGenerators(self.widths, s.dim)
        return UserGenerator(own, self.profiles.basis.width, s.hidden, outputs[s.trained_on])

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        s = self.settings
        profiles, least = Profiles(self.profiles.basis, s.trained_on), LEAST_STEPS * s.batch_size * s.alternate
        examples = Examples(self.design, profiles, self.data.likes(), s.samples, least)
        epoch = partial(Shuffled, len(examples.items), s.batch_size)
        if not (s.partner and s.alternate):
            return partial(epoch, examples.batch)
        builds: dict[Side, Any] = {
            "discriminator": examples.batch,
            "generator": examples.batch if s.anchor else examples.conditions,
        }
        # Over a whole pass against a fixed opponent, a side overshoots, and the more so the larger the catalogue.
        return lambda rng: Turns.interleaved([(side, epoch(build, rng)) for side, build in builds.items()])

    def objective(self) -> AdversarialTraining:
        s, basis = self.settings, self.profiles.basis
        discriminator: nn.Module | None = None
        if s.partner and s.generators == "values":
            likes = self.data.likes()
            users = np.flatnonzero(np.diff(likes.indptr))
            real = Profiles(basis, s.trained_on).of(likes[users[:: 1 + len(users) // SAMPLED_USERS]])
            discriminator = ValueDiscriminator(self._value_generators(), torch.from_numpy(real), s.hidden)
        elif s.partner:
            discriminator = PairDiscriminator(self.design.width, basis.width, s.hidden)
        return AdversarialTraining(self.network, discriminator, self.root, s)

    def optimizers(self, objective: nn.Module, rate: float) -> list[Optimizer]:
        s = self.settings
        groups: list[dict[str, Any]] = [{"params": objective.parameters()}]
        if s.partner and s.discriminator_learning_rate:
            generator, discriminator = (side.parameters() for side in objective.children())
            groups = [{"params": generator}, {"params": discriminator, "lr": rate * s.discriminator_learning_rate}]
        betas = (s.momentum, 0.999)
        return [torch.optim.AdamW(groups, rate * s.learning_rate, betas, weight_decay=s.weight_decay, fused=True)]

    def reset(self) -> None:
        self.vocabulary = self.previous.vocabulary if self._encoded_as_before() else None
        super().reset()

    def inherit_weights(self) -> None:
        if self._encoded_as_before():
            super().inherit_weights()
        elif not self.record:
            notify("The items are described by other values than before, so lara's weights start afresh.")

    def pretrain(self, validate: Validate | None, **options: Any) -> None:
        if validate:
            self.data.cache = {}  # for the likes, which each validation reads
        choose(self, "l2", PENALTIES[: len(PENALTIES) if validate and self.root is not None else 1], validate)
        # With whitening it starts from a good answer, and without validation nothing could tell if it strayed.
        starts_well = self.root is not None
        epochs = self.epochs(validate, unguided=1) if starts_well else self.epochs(validate)
        if epochs and not (self.refitting and self._gained_little()):
            self.train(self.phase("training", epochs, 1, self.objective(), validate, must_gain=starts_well, **options))

    @torch.no_grad()
    def refine(self, validate: Validate | None) -> None:
        """An output for what no training user has is noise, and would count once the held-out items are in profiles."""
        if self.settings.trained_on == "shares":
            used = self.profiles.basis.labels.T @ self.data.likes().sum(axis=0)
            for weights in self.network.merge[-1].parameters():
                weights[np.flatnonzero(used == 0)] = 0

    def can_retrain(self, run: Run, holdout: Holdout) -> bool:
        """A game that is played again takes another course, so its best epoch would be no guide."""
        return not self.settings.alternate and super().can_retrain(run, holdout)

    def fine_tune(self, epochs: int = 1, rate: float = 1.0) -> None:
        """The profiles and the whitening take in the held-out items without any training."""
        self._whiten()

    def learn_increment(self, increment: Increment, run: Run) -> None:
        super().learn_increment(increment, run)
        self._whiten()

    def train_on_sample(self, increment: Increment) -> None:
        """With whitening, the profiles take in the new events without any training, as in `fine_tune`."""
        if self.root is not None:
            return
        if self._encoded_as_before():
            super().train_on_sample(increment)
        else:
            self.pretrain(None)
        self.refine(None)

    def configure(self, settings: LARASettings) -> None:
        changed, self.settings = (settings.l2 or PENALTIES[0]) != (self.settings.l2 or PENALTIES[0]), settings
        if changed:
            self._whiten()

    @torch.no_grad()
    def generate(self, items: np.ndarray) -> Tensor:
        """The profile of the user who would like each of these items."""
        return self.network(torch.from_numpy(self.design[items].dense()).to(self.device)).cpu()

    def score_candidates(self, queries: Queries, items: Items) -> Tensor:
        users = self._matching(torch.from_numpy(self.profiles.of(liked_matrix(queries))))
        items = np.arange(len(self.design))[items]
        parts = np.array_split(items, 1 + len(items) * users.shape[1] // SCORES_AT_ONCE)
        generated = (self.generate(part) for part in parts)
        cosine = self.settings.similarity == "cosine"
        return torch.cat([users @ (self._matching(part) if cosine else part).T for part in generated], 1)

    def audience_scorer(self) -> AudienceScorer:
        """Counts are sums over liked items. So each item gets a weight, and no wide profile is ever built."""
        likes = self.data.cached("likes", self.data.likes)

        def ready(items: np.ndarray) -> ScoreUsers:
            matching = self._matching(self.generate(items))
            if self.profiles.form != "counts" or (self.root is None and matching.shape[1] <= NARROW):
                return lambda users: matching @ self._matching(torch.from_numpy(self._profiles(likes[users]))).T
            weights = torch.from_numpy(self.profiles.basis @ np.ascontiguousarray(matching.T))
            return lambda users: _sums(likes, users, weights).T.contiguous()

        return ready

    def train_audience_reranker(self, new: NewItems, run: Run) -> None:
        if self.settings.partner and self.settings.rerank:
            self.audience_reranker, record = train_reranker(self, new, run)
            self.record.append(record)

    def add_items(self, cold_start: ColdStart) -> None:
        self._encode_items()

    def outcomes(self) -> list[Outcome]:
        return self._generator_outcomes() if self.root is None else self._ridge_outcomes()

    def learned(self) -> dict[str, Any]:
        assert self.vocabulary is not None
        reranker = self.audience_reranker and self.audience_reranker.to_tree()
        return super().learned() | {"vocabulary": self.vocabulary._asdict(), "audience_reranker": reranker}

    def restore(self, learned: dict[str, Any]) -> None:
        self.vocabulary = Vocabulary(**learned["vocabulary"])
        self.audience_reranker = (
            AudienceReranker.from_tree(tree) if (tree := learned.get("audience_reranker")) else None
        )
        super().restore(learned)

    def _generator_outcomes(self) -> list[Outcome]:
        s = self.settings
        how = "against its discriminator" if s.partner and s.partner_weight else "without a discriminator"
        stage = (
            f"a generator trained {how}" if s.anchor or s.partner_weight or not s.partner else "an untrained generator"
        )
        phase = self.record[0]
        if (score := phase.epochs[phase.best_epoch - 1].get("validation")) is None:
            return [Outcome(stage, remark="not validated")]
        return [Outcome(stage, remark=f"{score:.3f} on validation, at epoch {phase.best_epoch} of {len(phase.epochs)}")]

    def _ridge_outcomes(self) -> list[Outcome]:
        """The generator's last layer is zero until it learns, so the weights tell whether its training was kept."""
        assert self.vocabulary is not None
        ridge = "ridge regression with pair features" if self.vocabulary.pairs.size else "ridge regression"
        [training] = Outcome.of_phase("the generator's training", self.record, "training")
        changed = any(weights.any() for weights in self.network.merge[-1].parameters())
        if changed and not training.kept:
            return [Outcome(ridge), Outcome("the earlier model's generator"), training]
        if training.kept and not changed:
            training = Outcome(training.stage, False, f"{training.remark}: a gain under {LEAST_GAIN:.1%}")
        return [Outcome(ridge), training]

    def _gained_little(self) -> bool:
        """A gain as small as luck is not worth retraining for."""
        phase = self.record[0]
        best = max(epoch.get("validation", 0.0) for epoch in phase.epochs)
        return phase.before is not None and best <= phase.before * (1 + LEAST_GAIN)

    def _encoded_as_before(self) -> bool:
        """Whether each of the earlier network's inputs and outputs can keep its meaning."""

        def layout(scorer: LARAScorer) -> tuple[object, ...]:
            s, space = scorer.settings, scorer._space()
            return (
                list(space.label_ends),
                space.vector_widths,
                s.max_labels,
                s.pairs,
                s.users,
                s.trained_on,
                s.generators,
            )

        return self.previous is not None and layout(self.previous) == layout(self)

    def _profiles(self, likes: sparse.csr_array) -> np.ndarray:
        """Kept likes may be from before items were added."""
        return self.profiles.of(
            sparse.csr_array((likes.data, likes.indices, likes.indptr), (likes.shape[0], len(self.design)))
        )

    def _matching(self, profiles: Tensor) -> Tensor:
        return functional.normalize(profiles) if self.settings.similarity == "cosine" else whitened(profiles, self.root)

    def _space(self) -> AttributeSpace:
        catalog = self.log.catalog
        return AttributeSpace(catalog.columns, len(catalog), self.data.fitted_on, self.settings.generators == "values")

    def _value_generators(self) -> ValueGenerators:
        return ValueGenerators(self.design.labels.shape[1], self.vector_widths, self.settings.dim)

    def _encode_items(self) -> None:
        s, space, fitted_on = self.settings, self._space(), self.data.fitted_on
        self.vocabulary = self.vocabulary or space.vocabulary(s.max_labels, s.pairs)
        self.design = basis = space.design(self.vocabulary)
        if s.users == "interactions":
            if fitted_on > MAX_INTERACTION_ITEMS:
                raise InputError(f"users=interactions is for up to {MAX_INTERACTION_ITEMS:,} items. Leave it out.")
            identity = sparse.eye_array(len(basis), fitted_on, dtype=np.float32).tocsr()
            basis = DesignMatrix(identity, basis.vectors[:, :0])
        # The product is with counts, and so keeps how active a user is.
        by_counts = s.similarity == "product" and s.trained_on == "shares"
        self.profiles = Profiles(basis, "counts" if by_counts else s.trained_on)
        self.widths, self.vector_widths = space.widths(self.vocabulary), list(filter(None, space.vector_widths))

    def _whiten(self) -> None:
        s = self.settings
        self.root: Tensor | None = None
        if s.similarity == "whitened" and s.users == "attributes":
            gram = torch.from_numpy(self.design[self.data.warm_items].gram())
            # In single precision, a penalty too small beside the largest count would be lost.
            gram.diagonal().mul_(1 + 1e-5).add_(s.l2 or PENALTIES[0])
            self.root = torch.linalg.cholesky(gram)


class LARA(Recommender[LARASettings]):
    """An audience for an item that nobody has seen."""

    name = "lara"
    scorer_type = LARAScorer
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}


def _sums(likes: sparse.csr_array, users: slice, weights: Tensor) -> Tensor:
    """`likes[users] @ weights`, several times faster than SciPy's."""
    offsets = torch.from_numpy(likes.indptr[users.start : users.stop + 1]).long()
    liked = torch.from_numpy(likes.indices[offsets[0] : offsets[-1]]).long()
    return functional.embedding_bag(liked, weights, offsets - offsets[0], mode="sum", include_last_offset=True)
