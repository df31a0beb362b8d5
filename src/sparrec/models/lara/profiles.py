"""Users as profiles, and batches of items with their fans and with people who are not."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from sparrec.models.cold.design import Design
from sparrec.models.lara.description import as_array

CROWD = 512  # users drawn at random, for the supervised loss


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


@dataclass(frozen=True, eq=False)
class Profiles:
    """A profile is the sum of the liked items' rows of `basis` or, if `binary`, whether it has each value at all."""

    basis: Design
    binary: bool

    def of(self, likes: sparse.csr_array) -> np.ndarray:
        summed = self.basis.summed(likes)
        if self.binary:
            summed = Design(summed.labels > 0, summed.vectors / likes.sum(axis=1).clip(1)[:, None])
        return as_array(summed)


class Examples:
    def __init__(self, design: Design, profiles: Profiles, likes: sparse.csr_array, samples: int) -> None:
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
            as_array(self.design[items]),
            *profiles,
            ~liked[1],
            np.stack(sizes),
            (ends - starts).astype(np.float32),
            as_array(self.profiles.basis[items]),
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
