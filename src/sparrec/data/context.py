"""Context: columns that say where and how an event happened, such as the store or the device."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

MISSING = -1
FEW_VALUES = 32  # up to so many different numbers, each is a category of its own
_DECIMAL = re.compile(r"-?\d{1,15}\.\d+(e-\d+)?", re.ASCII)
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?(e-\d+)?", re.ASCII)


def normalised(value: str) -> str:
    """What the spellings of one value share: `Mobile` is `mobile`, and `367.0` is `367`."""
    text = unicodedata.normalize("NFKC", value).strip().lower()
    if not _DECIMAL.fullmatch(text):
        return text
    if (number := float(text)).is_integer():
        return str(int(number))
    # A measurement is rounded, or it would have as many values as there are events.
    return text if len(text) <= 6 else str(float(f"{number:.4g}")).removesuffix(".0")


@dataclass(frozen=True)
class ContextColumn:
    name: str
    values: list[str]  # each as it was first written

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """The values, if they are measurements. Whole numbers are codes, as a store's is."""
        if len(self.values) <= FEW_VALUES or not all(map(_NUMBER.fullmatch, self._codes)):
            return None
        numbers = np.array(list(self._codes), dtype=np.float64)
        return numbers if (numbers % 1).any() else None

    def find(self, values: Iterable[str]) -> np.ndarray:
        """Each value's number, or MISSING. A measurement counts as the nearest one that is known."""
        return np.array([self._find(normalised(value)) for value in values], dtype=np.int32)

    def joined(self, other: "ContextColumn") -> "ContextColumn":
        """With the other's new values after its own."""
        new = [value for value in other.values if normalised(value) not in self._codes]
        return ContextColumn(self.name, self.values + new)

    def _find(self, value: str) -> int:
        if value not in self._codes and self.numbers is not None and _NUMBER.fullmatch(value):
            return int(np.abs(self.numbers - float(value)).argmin())
        return self._codes.get(value, MISSING)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {normalised(value): code for code, value in enumerate(self.values)}


def renumbered(
    context: np.ndarray | None, columns: Sequence[ContextColumn], like: Sequence[ContextColumn]
) -> np.ndarray | None:
    """Rows of values of `columns` as rows of values of `like`. What that lacks is MISSING."""
    if context is None or not like:
        return None
    if columns is like:
        return context
    places = {column.name: at for at, column in enumerate(columns)}
    codes = np.full((len(context), len(like)), MISSING, dtype=np.int32)
    for at, column in enumerate(like):
        if (own := places.get(column.name)) is not None:
            codes[:, at] = np.append(column.find(columns[own].values), MISSING)[context[:, own]]
    return codes


def joined_columns(old: Sequence[ContextColumn], new: Sequence[ContextColumn]) -> tuple[ContextColumn, ...]:
    """All columns and values of both. The old ones keep their numbers."""
    columns = {column.name: column for column in old}
    for column in new:
        columns[column.name] = columns[column.name].joined(column) if column.name in columns else column
    return tuple(columns.values())
