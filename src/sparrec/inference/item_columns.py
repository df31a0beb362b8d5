"""The item columns that a request names, indexed by their values."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cached_property, wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from sparrec.data import Attribute, Catalog, Labels, Numbers, Texts, Vectors
from sparrec.data.ragged import offsets_of, run_starts
from sparrec.errors import InputError, unknown
from sparrec.io.attributes import flag_words
from sparrec.io.ids import key_of
from sparrec.spelling import option

T = TypeVar("T")

BOOLEANS = {"true": 1, "false": 0}  # as a Boolean column is kept
NEIGHBOURS = 12  # on each side of a misspelt value, in the order of an alphabet
LONGEST_SHOWN = 80


def attribute_named(catalog: Catalog, name: object) -> tuple[str, Attribute]:
    """The column as it stands today, and its own spelling."""
    columns = catalog.current
    if not columns:
        raise InputError(f"Cannot use {name!r}: the model knows no item columns. Train it with {option('items')}.")
    own = name if name in columns else next((own for own in columns if own.casefold() == str(name).casefold()), None)
    if own is None:
        raise unknown("item column", str(name), columns)
    return str(own), columns[str(own)]


def once_a_column(make: Callable[[str, Attribute], T]) -> Callable[[str, Attribute], T]:
    """Keeps the result while the column lives. A column that changes is a new object, so the others keep theirs."""
    made: WeakKeyDictionary[Attribute, dict[str, T]] = WeakKeyDictionary()

    @wraps(make)
    def cached(name: str, column: Attribute) -> T:
        if name not in (own := made.setdefault(column, {})):
            own[name] = make(name, column)
        return own[name]

    return cached


@dataclass(frozen=True, eq=False)
class Column:
    """An item column of any kind as numbered values, indexed both ways, so that a request never scans it."""

    name: str
    numeric: bool
    values: dict[str | float, int]  # the code of each; text is in lower case
    spellings: dict[str | float, str | float]
    flags: dict[str, str]  # of a flag: its own word for each way to say yes or no
    offsets: np.ndarray  # item i has `codes[offsets[i]:offsets[i + 1]]`
    codes: np.ndarray
    starts: np.ndarray  # the value with code c belongs to `items[starts[c]:starts[c + 1]]`
    items: np.ndarray

    @staticmethod
    def named(catalog: Catalog, name: str) -> "Column":
        return _indexed(*attribute_named(catalog, name))

    def code(self, value: object) -> int | None:
        return self.values.get(self._key(value))

    def having(self, value: object) -> np.ndarray:
        """The items with this value or, for None, with none."""
        if value is None:
            return np.flatnonzero(np.diff(self.offsets) == 0)
        code = self.code(value)
        return self.items[:0] if code is None else self.items[self.starts[code] : self.starts[code + 1]]

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each code's value as a number, or NaN. Labels such as sizes have one too."""
        return np.array([as_number(value) for value in self.values])

    @cached_property
    def moments(self) -> np.ndarray:
        """Likewise as a time."""
        return np.array([as_moment(value) for value in self.values])

    def nearest(self, value: object, cutoff: float = 0) -> str | None:
        """The column's value that is most like this one. Text must be as alike as `cutoff`, from 0 to 1."""
        if not self.values:
            return None
        if isinstance(key := self._key(value), float):
            return key_of(self.numbers[np.abs(self.numbers - key).argmin()])
        # A slip leaves either the start or the end of a word whole, so few of a long column's values need a look.
        key, (by_start, by_end) = key[:LONGEST_SHOWN], self._alphabets
        near = _around(by_start, key) + [text[::-1] for text in _around(by_end, key[::-1])]
        return next((str(self.spellings[text]) for text in get_close_matches(key, set(near), 1, cutoff)), None)

    def no_such(self, value: object) -> InputError:
        near, shown = self.nearest(value), key_of(value)[:LONGEST_SHOWN]
        hint = "The column is empty." if near is None else f"The nearest is {near!r}."
        return InputError(f"No item has the value {shown!r} in the column {self.name!r}. {hint}")

    @cached_property
    def _alphabets(self) -> tuple[list[str], list[str]]:
        return sorted(map(str, self.values)), sorted(str(value)[::-1] for value in self.values)

    def _key(self, value: object) -> str | float:
        text = key_of(value).casefold()
        if text in self.flags:
            text = self.flags[text]
        elif isinstance(value, bool | np.bool_) and not self.numeric and self.values.keys().isdisjoint(BOOLEANS):
            raise InputError(f"The item column {self.name!r} is not one of True and False. Filter it by its own words.")
        try:
            return float(BOOLEANS.get(text, text)) if self.numeric else text
        except ValueError:
            raise InputError(f"The item column {self.name!r} holds numbers. Filter it by a number.") from None


def as_number(value: object) -> float:
    """NaN for anything that is no number, or its text."""
    try:
        return np.nan if isinstance(value, bool | np.bool_) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return np.nan


def as_moment(value: object) -> float:
    """In seconds, or NaN for anything that is not written as in ISO 8601. A time without a zone is in UTC."""
    try:
        moment = datetime.fromisoformat(str(value).upper())
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _around(texts: list[str], text: str) -> list[str]:
    at = bisect(texts, text)
    return texts if len(texts) <= 8 * NEIGHBOURS else texts[max(0, at - NEIGHBOURS) : at + NEIGHBOURS]


@once_a_column
def _indexed(name: str, column: Attribute) -> Column:
    match column:
        case Vectors():
            raise InputError(f"The item column {name!r} holds vectors. Filter by a category, a number or a text.")
        case Labels(labels, offsets, places):
            count = len(offsets) - 1
            names, items = list(labels), np.repeat(np.arange(count), np.diff(offsets))
        case Texts(texts):
            count, items = len(texts), np.flatnonzero([text is not None for text in texts])
            names, places = [text for text in texts if text is not None], np.arange(len(items))
        case Numbers(numbers):
            count, items = len(numbers), np.flatnonzero(~np.isnan(numbers))
            distinct, places = np.unique(numbers[items], return_inverse=True)
            names = distinct.tolist()
    keys: list[str | float] = [own.casefold() if isinstance(own, str) else own for own in names]
    values = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    pairs = np.sort(items << 32 | np.array([values[key] for key in keys], dtype=np.int64)[places])
    pairs = pairs[run_starts(pairs)]  # np.unique hashes, which is a hundred times slower on such keys
    items, codes = pairs >> 32, pairs & 0xFFFFFFFF
    return Column(
        name,
        isinstance(column, Numbers),
        values,
        dict(zip(keys, names, strict=True)),
        flag_words(column),
        offsets_of(np.bincount(items, minlength=count)),
        codes,
        offsets_of(np.bincount(codes, minlength=len(values))),
        items[np.argsort(codes, kind="stable")],
    )
