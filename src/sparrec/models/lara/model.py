"""LARA: a generator imagines the user who would like an item, and the real users most like that are its audience."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from sparrec.data import Attribute, Queries
from sparrec.errors import InputError, notify
from sparrec.models.base import SCORES_AT_ONCE, Validate
from sparrec.models.cold.base import ForNewItems
from sparrec.models.cold.design import Design
from sparrec.models.lara.description import Description, Vocabulary, as_array
from sparrec.models.lara.objective import Sparring, whitened
from sparrec.models.lara.profiles import Examples, Profiles
from sparrec.models.lara.settings import PAPER, LARASettings
from sparrec.models.new_items import Placing
from sparrec.models.trained import OneNetwork
from sparrec.nn.imagined import PairDiscriminator, UserGenerator
from sparrec.nn.tower import ItemFeatures
from sparrec.ranking.audiences import Scorer, ScoreUsers
from sparrec.training.batches import Shuffled
from sparrec.training.phase import Batches

PENALTIES = (5.0, 2.0, 15.0, 50.0)  # the first holds without validation
MAX_INTERACTION_ITEMS = 50_000
UNGUIDED_EPOCHS = 1
LEAST_GAIN = 0.005


class LARA(ForNewItems[LARASettings], OneNetwork[LARASettings]):
    """An audience for an item that nobody has seen."""

    name = "lara"
    settings_type = LARASettings
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}
    network: UserGenerator
    vocabulary: Vocabulary | None = None

    def columns(self) -> list[Attribute]:
        """None for an item tower: LARA has its own description of the items."""
        return []

    def build(self, features: ItemFeatures) -> UserGenerator:
        s, widths = self.settings, self._describe()
        binary, basis = s.similarity == "cosine", self.profiles.basis
        outputs = basis.labels.shape[1] + basis.vectors.shape[1]
        self._whiten()
        return UserGenerator(widths, outputs, s.dim, s.hidden, binary, mirror=s.users == "attributes")

    def batches(self) -> Callable[[np.random.Generator], Batches]:
        examples = Examples(self.design, self.profiles, self.likes(), self.settings.samples)
        return partial(Shuffled, len(examples.items), self.settings.batch_size, examples.batch)

    def teach(self, validate: Validate | None, epochs: int, again: str) -> None:
        self.choose("l2", PENALTIES[: len(PENALTIES) if validate and self.root is not None else 1], validate)
        s, judge = self.settings, None
        if s.partner:
            width = self.design.labels.shape[1] + self.design.vectors.shape[1]
            judge = PairDiscriminator(width, self.network.get_parameter("merge.4.bias").numel(), s.hidden)
        if self.root is not None and s.early_stopping and not validate and not again:
            epochs = UNGUIDED_EPOCHS  # it starts from a good answer, and nothing could tell if it strayed
        if epochs:
            phase = self.phase("training" + again, epochs, validate, Sparring(self.network, judge, self.root, s))
            self.train(replace(phase, must_gain=self.root is not None))

    def epochs_kept(self, name: str) -> int:
        """A gain as small as luck is not worth training for again, when nothing can tell if that run strays."""
        phase = next(phase for phase in self.record if phase.name == name)
        best = max(epoch.get("validation", 0.0) for epoch in phase.epochs)
        return 0 if phase.before is not None and best <= phase.before * (1 + LEAST_GAIN) else phase.best_epoch

    def adopt(self, settings: LARASettings) -> None:
        changed, self.settings = (settings.l2 or PENALTIES[0]) != (self.settings.l2 or PENALTIES[0]), settings
        if changed:
            self._whiten()

    def catch_up(self) -> None:
        """The profiles and the whitening take in the held-out items without any training."""
        self._whiten()

    @torch.no_grad()
    def imagine(self, items: np.ndarray) -> Tensor:
        """The profile of the user who would like each of these items."""
        return self.network(torch.from_numpy(as_array(self.design[items])).to(self.device)).cpu()

    def pair_scores(self, queries: Queries, items: np.ndarray) -> Tensor:
        users = self._matching(torch.from_numpy(self.profiles.of(self.likes(queries))))
        parts = np.array_split(items, 1 + len(items) * users.shape[1] // SCORES_AT_ONCE)
        imagined = (self.imagine(part) for part in parts)
        return torch.cat([users @ (self._matching(part) if self.profiles.binary else part).T for part in imagined], 1)

    def audience_scorer(self) -> Scorer:
        """Counts are sums over liked items. So each item gets a weight, and no user's profile is ever built."""
        likes = self.knowledge.keep("likes", self.likes)

        def ready(items: np.ndarray) -> ScoreUsers:
            matching = self._matching(self.imagine(items))
            if self.profiles.binary:
                return lambda users: matching @ self._matching(torch.from_numpy(self._profiles(likes[users]))).T
            weights = torch.from_numpy(self.profiles.basis @ np.ascontiguousarray(matching.T))
            return lambda users: _sums(likes, users, weights).T.contiguous()

        return ready

    def take_in(self, placing: Placing) -> None:
        self._describe()

    def learned(self) -> dict[str, Any]:
        assert self.vocabulary is not None
        return super().learned() | {"vocabulary": self.vocabulary._asdict()}

    def restore(self, learned: dict[str, Any]) -> None:
        self.vocabulary = Vocabulary(**learned["vocabulary"])
        super().restore(learned)

    def _start(self) -> None:
        self.vocabulary = self.earlier.vocabulary if self._described_as_before() else None
        super()._start()

    def warm_up(self) -> None:
        if self._described_as_before():
            super().warm_up()
        elif self.earlier and not self.record:
            notify("The items are described by other values than before, so lara's weights start afresh.")

    def _described_as_before(self) -> bool:
        """Whether each of the earlier network's inputs and outputs can keep its meaning."""

        def layout(model: "LARA") -> tuple[object, ...]:
            s, catalog, fitted_on = model.settings, model.log.catalog, model.knowledge.fitted_on
            description = Description(list(catalog.attributes.values()), len(catalog), fitted_on)
            return list(description.label_ends), description.vector_widths, s.max_labels, s.pairs, s.users, s.similarity

        return self.earlier is not None and layout(self.earlier) == layout(self)

    def _profiles(self, likes: sparse.csr_array) -> np.ndarray:
        """Kept likes may be from before items were added."""
        return self.profiles.of(
            sparse.csr_array((likes.data, likes.indices, likes.indptr), (likes.shape[0], len(self.design)))
        )

    def _matching(self, profiles: Tensor) -> Tensor:
        return functional.normalize(profiles) if self.profiles.binary else whitened(profiles, self.root)

    def _describe(self) -> list[int]:
        """Gives the attributes' widths."""
        s, catalog, fitted_on = self.settings, self.log.catalog, self.knowledge.fitted_on
        description = Description(list(catalog.attributes.values()), len(catalog), fitted_on)
        self.vocabulary = self.vocabulary or description.vocabulary(s.max_labels, s.pairs)
        self.design = basis = description.design(self.vocabulary)
        if s.users == "interactions":
            if fitted_on > MAX_INTERACTION_ITEMS:
                raise InputError(f"users=interactions is for up to {MAX_INTERACTION_ITEMS:,} items. Leave it out.")
            basis = Design(sparse.eye_array(len(catalog), fitted_on, dtype=np.float32).tocsr(), basis.vectors[:, :0])
        self.profiles = Profiles(basis, binary=s.similarity == "cosine")
        return description.widths(self.vocabulary)

    def _whiten(self) -> None:
        s = self.settings
        self.root: Tensor | None = None
        if s.similarity == "whitened" and s.users == "attributes":
            gram = torch.from_numpy(self.design[self.taught].gram())
            # In single precision, a penalty too small beside the largest count would be lost.
            gram.diagonal().mul_(1 + 1e-5).add_(s.l2 or PENALTIES[0])
            self.root = torch.linalg.cholesky(gram)


def _sums(likes: sparse.csr_array, users: slice, weights: Tensor) -> Tensor:
    """`likes[users] @ weights`, several times faster than SciPy's."""
    offsets = torch.from_numpy(likes.indptr[users.start : users.stop + 1]).long()
    liked = torch.from_numpy(likes.indices[offsets[0] : offsets[-1]]).long()
    return functional.embedding_bag(liked, weights, offsets - offsets[0], mode="sum", include_last_offset=True)
