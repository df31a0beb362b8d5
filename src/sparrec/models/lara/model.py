"""LARA (Sun et al. 2020): a generator makes the user who would like an item, and the real users most like that are its
audience.

In order: the settings, the examples, the losses, and the scorer. The two networks are in networks.py, and the
second stage is in reranker.py.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.nn.functional import softplus

from sparrec.data import Attribute, Queries
from sparrec.data.matrices import liked_matrix
from sparrec.data.splits import NewItems
from sparrec.errors import InputError, notify
from sparrec.models.attributes import DesignMatrix
from sparrec.models.lara.networks import AttributeSpace, PairDiscriminator, Profiles, UserGenerator, Vocabulary
from sparrec.models.lara.reranker import AudienceReranker, train_reranker
from sparrec.models.neural import NetworkSettings, NeuralScorer
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking.audiences import AudienceScorer, ScoreUsers
from sparrec.recommender import Recommender
from sparrec.scorer import SCORES_AT_ONCE, ColdStart, Items, Validate, choose
from sparrec.settings import Among, Between, Open, left_open
from sparrec.training import Batches, Run, Shuffled

PENALTIES = (5.0, 2.0, 15.0, 50.0)  # the first holds without validation
MAX_INTERACTION_ITEMS = 50_000
LEAST_GAIN = 0.005
CROWD = 512  # users drawn at random, for the supervised loss

PAPER: dict[str, Any] = {
    "similarity": "cosine",
    "pairs": 0,
    "dim": 32,
    "anchor": 0,
    "partner_weight": 1,
    "learning_rate": 0.001,
    "patience": 10,
    "rerank": False,
}


class LARASettings(NetworkSettings):
    similarity: Literal["whitened", "cosine"] = "whitened"
    """How a generated user is matched: to counts, discounting what many items share, or by cosine to 0/1 profiles."""
    users: Literal["attributes", "interactions"] = "attributes"
    """Whether a user is described by the attributes of what they like, or by the items themselves."""
    pairs: Annotated[int, Among((0, 500, 2000, 4000))] = Field(2000, ge=0, le=10_000)
    """So many of the commonest pairs of values are values of their own, such as Western and the 1960s."""
    max_labels: int = Field(6000, ge=1, le=20_000)
    """The most values, pairs included, as memory grows with the square. The rarest are dropped."""
    l2: Annotated[Open[float], Between(0.5, 200, log=True)] = left_open(ge=0.001)
    """The higher, the less the whitening trusts a rare value. Left open, validation picks."""
    dim: int = Field(16, ge=1, le=1024)
    """Numbers that each attribute's generator gives."""
    hidden: int = Field(100, ge=1, le=4096)
    """Numbers in a layer of the merging network, and of the discriminator."""
    partner: bool = True
    """With false, the generator takes as many steps on the supervised loss alone, and nothing re-ranks."""
    rerank: bool = True
    """Whether a discriminator re-ranks each audience. It learns from held-out items, and stays only if it gains."""
    uninterested: bool = True
    """Whether the discriminator also learns to reject real users who do not like the item."""
    partner_weight: Annotated[float, Between(0.001, 1, log=True)] = Field(0.01, ge=0)
    """The weight of fooling the discriminator, in the generator's loss."""
    anchor: float = Field(1.0, ge=0)
    """The weight of the supervised loss beside that."""
    samples: int = Field(8, ge=1, le=256)
    """Fans drawn for each item in a step, and as many uninterested users."""
    batch_size: Open[int] = Field(64, ge=1, le=4096)
    """Items in a step."""
    learning_rate: Annotated[float, Between(0.0003, 0.01, log=True)] = Field(0.003, gt=0)
    patience: int = Field(3, ge=1)


class Batch(NamedTuple):
    items: Tensor  # items × width
    fans: Tensor  # items × samples × a profile's width, each without the item itself
    others: Tensor  # the same, for users drawn at random
    uninterested: Tensor  # whether each of those does not like the item
    sizes: Tensor  # 2 × items × samples: the likes in a profile of the fans, and of the others
    fan_counts: Tensor
    own: Tensor  # what each item adds to a profile
    crowd: Tensor  # whole profiles
    crowd_likes: Tensor  # items × crowd
    users: int


class Examples:
    def __init__(self, design: DesignMatrix, profiles: Profiles, likes: sparse.csr_array, samples: int) -> None:
        self.design, self.profiles, self.likes, self.samples = design, profiles, likes, samples
        self.fans = likes.T.tocsr()
        self.items = np.flatnonzero(np.diff(self.fans.indptr))

    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        items, users = self.items[rows], self.likes.shape[0]
        starts, ends, shape = self.fans.indptr[items], self.fans.indptr[items + 1], (len(items), self.samples)
        drawn = [
            self.fans.indices[rng.integers(starts[:, None], ends[:, None], shape)],
            rng.integers(users, size=shape),
        ]
        profiles, sizes, liked = zip(*(self._without(people, items) for people in drawn), strict=True)
        crowd = self.likes[rng.choice(users, min(users, CROWD), replace=False)]
        arrays = (
            self.design[items].dense(),
            *profiles,
            ~liked[1],
            np.stack(sizes),
            (ends - starts).astype(np.float32),
            self.profiles.basis[items].dense(),
            self.profiles.of(crowd),
            crowd[:, items].T.toarray(),
        )
        return Batch._make([*map(torch.from_numpy, arrays), users])

    def _without(self, people: np.ndarray, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A new item is in nobody's profile, so a training item must not be in its fans' either."""
        likes = self.likes[people.ravel()]
        rows = np.repeat(np.arange(people.size), np.diff(likes.indptr))
        own = likes.indices == items[rows // self.samples]
        likes.data[own] = 0
        liked = np.bincount(rows[own], minlength=people.size) > 0
        profiles = self.profiles.of(likes).reshape(*people.shape, -1)
        return profiles, likes.sum(axis=1).reshape(people.shape), liked.reshape(people.shape)


def discriminator_loss(true: Tensor, generated: Tensor, other: Tensor, uninterested: Tensor) -> Tensor:
    """−log σ(d(u⁺)) − log(1 − σ(d(uᶜ))) − log(1 − σ(d(u⁻))), from the logits."""
    rejecting = (softplus(other) * uninterested).sum() / uninterested.sum().clamp_min(1)
    return softplus(-true).mean() + softplus(generated).mean() + rejecting


def whitened(users: Tensor, root: Tensor | None) -> Tensor:
    """u(ΦᵀΦ + λ)⁻¹, given that matrix's Cholesky factor."""
    return users if root is None else torch.cholesky_solve(users.T, root).T


def squared_error(matching: Tensor, batch: Batch) -> Tensor:
    """An estimate of Σ (score − liked)² over all users, for each like. Scoring everybody 0 gives 1."""
    crowd = matching @ batch.crowd.T - batch.crowd_likes * (matching * batch.own).sum(1, keepdim=True)
    fans = (batch.fans * matching[:, None]).sum(2).mean(1)
    return 1 + (batch.users * crowd.square().mean(1).sum() - 2 * fans @ batch.fan_counts) / batch.fan_counts.sum()


class AdversarialTraining(nn.Module):
    """One step of both networks. Without a discriminator, the generator has the supervised loss alone."""

    root: Tensor | None

    def __init__(
        self,
        generator: UserGenerator,
        discriminator: PairDiscriminator | None,
        root: Tensor | None,
        settings: LARASettings,
    ) -> None:
        super().__init__()
        self.generator, self.discriminator, self.settings = generator, discriminator, settings
        self.register_buffer("root", root, persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        s, discriminator, generated = self.settings, self.discriminator, self.generator(batch.items)
        if s.similarity == "cosine":
            real = batch.fans, batch.others
            supervised = (generated[:, None] - batch.fans).square().mean()
        else:
            # As means, real profiles have the scale of a generated one.
            sizes = batch.sizes.clamp_min(1)[..., None]
            real = batch.fans / sizes[0], batch.others / sizes[1]
            supervised = squared_error(whitened(generated, self.root), batch)
        if discriminator is None:
            return {"loss": supervised, "supervised": supervised}

        true, other, fake = (discriminator(batch.items, users) for users in (*real, generated.detach()[:, None]))
        telling = discriminator_loss(true, fake, other, batch.uninterested & s.uninterested)
        frozen = {name: weights.detach() for name, weights in discriminator.named_parameters()}
        fooling = softplus(-functional_call(discriminator, frozen, (batch.items, generated[:, None]))).mean()
        generator = s.partner_weight * fooling + s.anchor * supervised
        return {"loss": generator + telling, "supervised": supervised, "generator": fooling, "discriminator": telling}


class LARAScorer(NeuralScorer[LARASettings]):
    top_n = needs_attributes = True
    network: UserGenerator
    vocabulary: Vocabulary | None = None
    audience_reranker: AudienceReranker | None = None

    def columns(self) -> list[Attribute]:
        """None for an item tower: LARA has its own encoding of the items."""
        return []

    def build(self, features: ItemFeatures) -> UserGenerator:
        s, widths = self.settings, self._encode_items()
        binary, basis = s.similarity == "cosine", self.profiles.basis
        outputs = basis.labels.shape[1] + basis.vectors.shape[1]
        self._whiten()
        return UserGenerator(widths, outputs, s.dim, s.hidden, binary, mirror=s.users == "attributes")

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        examples = Examples(self.design, self.profiles, self.data.likes(), self.settings.samples)
        return partial(Shuffled, len(examples.items), self.settings.batch_size, examples.batch)

    def objective(self) -> AdversarialTraining:
        s, discriminator = self.settings, None
        if s.partner:
            width = self.design.labels.shape[1] + self.design.vectors.shape[1]
            discriminator = PairDiscriminator(width, self.network.get_parameter("merge.4.bias").numel(), s.hidden)
        return AdversarialTraining(self.network, discriminator, self.root, s)

    def reset(self) -> None:
        self.vocabulary = self.previous.vocabulary if self._encoded_as_before() else None
        super().reset()

    def inherit_weights(self) -> None:
        if self._encoded_as_before():
            super().inherit_weights()
        elif not self.record:
            notify("The items are described by other values than before, so lara's weights start afresh.")

    def pretrain(self, validate: Validate | None, **options: Any) -> None:
        choose(self, "l2", PENALTIES[: len(PENALTIES) if validate and self.root is not None else 1], validate)
        # With whitening it starts from a good answer, and without validation nothing could tell if it strayed.
        starts_well = self.root is not None
        epochs = self.epochs(validate, unguided=1) if starts_well else self.epochs(validate)
        if epochs and not (self.refitting and self._gained_little()):
            self.train(self.phase("training", epochs, 1, self.objective(), validate, must_gain=starts_well, **options))

    def fine_tune(self, epochs: int = 1, rate: float = 1.0) -> None:
        """The profiles and the whitening take in the held-out items without any training."""
        self._whiten()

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
        return torch.cat([users @ (self._matching(part) if self.profiles.binary else part).T for part in generated], 1)

    def audience_scorer(self) -> AudienceScorer:
        """Counts are sums over liked items. So each item gets a weight, and no user's profile is ever built."""
        likes = self.data.cached("likes", self.data.likes)

        def ready(items: np.ndarray) -> ScoreUsers:
            matching = self._matching(self.generate(items))
            if self.profiles.binary:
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

    def _gained_little(self) -> bool:
        """A gain as small as luck is not worth retraining for."""
        phase = self.record[0]
        best = max(epoch.get("validation", 0.0) for epoch in phase.epochs)
        return phase.before is not None and best <= phase.before * (1 + LEAST_GAIN)

    def _encoded_as_before(self) -> bool:
        """Whether each of the earlier network's inputs and outputs can keep its meaning."""

        def layout(scorer: LARAScorer) -> tuple[object, ...]:
            s, catalog, fitted_on = scorer.settings, scorer.log.catalog, scorer.data.fitted_on
            space = AttributeSpace(catalog.columns, len(catalog), fitted_on)
            return list(space.label_ends), space.vector_widths, s.max_labels, s.pairs, s.users, s.similarity

        return self.previous is not None and layout(self.previous) == layout(self)

    def _profiles(self, likes: sparse.csr_array) -> np.ndarray:
        """Kept likes may be from before items were added."""
        return self.profiles.of(
            sparse.csr_array((likes.data, likes.indices, likes.indptr), (likes.shape[0], len(self.design)))
        )

    def _matching(self, profiles: Tensor) -> Tensor:
        return functional.normalize(profiles) if self.profiles.binary else whitened(profiles, self.root)

    def _encode_items(self) -> list[int]:
        """Gives the attributes' widths."""
        s, catalog, fitted_on = self.settings, self.log.catalog, self.data.fitted_on
        space = AttributeSpace(catalog.columns, len(catalog), fitted_on)
        self.vocabulary = self.vocabulary or space.vocabulary(s.max_labels, s.pairs)
        self.design = basis = space.design(self.vocabulary)
        if s.users == "interactions":
            if fitted_on > MAX_INTERACTION_ITEMS:
                raise InputError(f"users=interactions is for up to {MAX_INTERACTION_ITEMS:,} items. Leave it out.")
            identity = sparse.eye_array(len(catalog), fitted_on, dtype=np.float32).tocsr()
            basis = DesignMatrix(identity, basis.vectors[:, :0])
        self.profiles = Profiles(basis, binary=s.similarity == "cosine")
        return space.widths(self.vocabulary)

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
