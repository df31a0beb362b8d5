"""The items that can be recommended, and what is known about them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sparrec.data.ids import Ids
from sparrec.data.ragged import offsets_of, spans


@dataclass(frozen=True, eq=False)
class Labels:
    """A category or a list of them. Item i has the names at `codes[offsets[i]:offsets[i + 1]]`, perhaps none."""

    names: list[str]
    offsets: np.ndarray
    codes: np.ndarray


@dataclass(frozen=True, eq=False)
class Numbers:
    values: np.ndarray  # float64, NaN where missing
    boolean: bool = False  # whether they came as True and False


@dataclass(frozen=True)
class Origin:
    """How a pretrained network made a column of vectors, so that new items can be encoded in the same way."""

    medium: str  # "picture" or "text"
    encoder: str  # a name on the model hub, or a folder
    revision: str  # the hub's commit, or a digest of the folder
    column: str  # the items' column that was read


@dataclass(frozen=True, eq=False)
class Vectors:
    values: np.ndarray  # float32, items × width, a row of NaN where missing
    origin: Origin | None = None


@dataclass(frozen=True, eq=False)
class Texts:
    """Titles, picture names and free text. Shown, but not learned from."""

    values: list[str | None]


Attribute = Labels | Numbers | Vectors | Texts


@dataclass(frozen=True, eq=False)
class Catalog:
    """Ids and their attributes. A log's table of users has this form too."""

    ids: Ids
    listed: np.ndarray  # whether the items file names it; such an item needs no events to be recommended
    attributes: dict[str, Attribute] = field(default_factory=dict, repr=False)  # as they were learned
    live: dict[str, Attribute] = field(default_factory=dict, repr=False)  # whole columns that changed or came since

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> "Catalog":
        ids = Ids([self.ids.keys[row] for row in rows], self.ids.dtype)
        return Catalog(ids, self.listed[rows], take_all(self.attributes, rows), take_all(self.live, rows))

    def without(self, unwanted: Callable[[str], bool]) -> "Catalog":
        return self[np.flatnonzero([not unwanted(key) for key in self.ids.keys])]

    @cached_property
    def current(self) -> dict[str, Attribute]:
        """The columns as filters, rules and answers see them."""
        return self.attributes | self.live

    @property
    def columns(self) -> list[Attribute]:
        return list(self.attributes.values())

    @property
    def titles(self) -> list[str | None] | None:
        titles = self.current.get("title")
        return titles.values if isinstance(titles, Texts) else None


def take(attribute: Attribute, rows: np.ndarray) -> Attribute:
    """The attribute of the items at `rows`, with nothing where that is -1."""
    if isinstance(attribute, Texts):
        return Texts([attribute.values[row] if row >= 0 else None for row in rows.tolist()])
    if isinstance(attribute, Labels):
        starts = attribute.offsets[rows]
        ends = np.where(rows < 0, starts, attribute.offsets[rows + 1])
        return Labels(attribute.names, offsets_of(ends - starts), attribute.codes[spans(starts, ends)[1]])
    values = np.full((len(rows), *attribute.values.shape[1:]), np.nan, attribute.values.dtype)
    values[rows >= 0] = attribute.values[rows[rows >= 0]]
    return replace(attribute, values=values)


def take_all(columns: dict[str, Attribute], rows: np.ndarray) -> dict[str, Attribute]:
    return {name: take(column, rows) for name, column in columns.items()}


def same(one: Attribute, other: Attribute) -> bool:
    """Whether each item has the same values in both."""
    if isinstance(one, Labels) and isinstance(other, Labels):
        codes = {name: code for code, name in enumerate(one.names)}
        as_one = np.array([codes.get(name, -1) for name in other.names], dtype=np.int64)
        return np.array_equal(one.offsets, other.offsets) and np.array_equal(one.codes, as_one[other.codes])
    if isinstance(one, Numbers | Vectors) and isinstance(other, Numbers | Vectors):
        return np.array_equal(one.values, other.values, equal_nan=True)
    return isinstance(one, Texts) and isinstance(other, Texts) and one.values == other.values
