"""Which items a request allows, and the item columns that it names."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from numbers import Integral
from weakref import WeakKeyDictionary

import numpy as np

from sparrec.arguments import several, several_ids
from sparrec.data import Attribute, Catalog, Labels, Numbers, Texts, Vectors
from sparrec.data.ragged import offsets_of
from sparrec.errors import InputError, unknown
from sparrec.io.ids import keys_of
from sparrec.spelling import option


def check_count(name: str, count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or count < 1:
        raise InputError(f"{name} must be a whole number of 1 or more. It is {count!r}.")


def allowed_items(catalog: Catalog, where: Mapping[str, object] | None, block: object) -> np.ndarray:
    """An item must match a value of each column in `where`, and not be in `block`. Never change the result."""
    blocked = several_ids(block, "block")
    if not where and not blocked:
        if catalog not in _EVERYTHING:
            _EVERYTHING[catalog] = np.ones(len(catalog), dtype=bool)
            _EVERYTHING[catalog].flags.writeable = False
        return _EVERYTHING[catalog]
    allowed = np.ones(len(catalog), dtype=bool)
    for name, values in (where or {}).items():
        column, matches = Column.named(catalog, name), np.zeros(len(catalog), dtype=bool)
        for value in several(values, f"where[{name!r}]"):
            matches[column.having(value)] = True
        allowed &= matches
    if blocked:
        rows = catalog.ids.find(keys_of(blocked))
        if isinstance(block, Mapping) and (rows < 0).all():
            raise InputError("block takes items to leave out for everyone, and no key of this dict is an item.")
        allowed[rows[rows >= 0]] = False
    allowed.flags.writeable = False
    return allowed


@dataclass(frozen=True, eq=False)
class Column:
    """An item column of any kind as numbered values, indexed both ways, so that a request never scans it."""

    name: str
    numeric: bool
    values: dict[str | float, int]  # the code of each; text is in lower case
    spellings: dict[str | float, str | float]
    offsets: np.ndarray  # item i has `codes[offsets[i]:offsets[i + 1]]`
    codes: np.ndarray
    starts: np.ndarray  # the value with code c belongs to `items[starts[c]:starts[c + 1]]`
    items: np.ndarray

    @staticmethod
    def named(catalog: Catalog, name: str) -> "Column":
        if not catalog.attributes:
            raise InputError(
                f"Cannot filter by {name!r}: the model knows no item columns. Train it with {option('items')}."
            )
        own = next((own for own in catalog.attributes if own.casefold() == str(name).casefold()), None)
        if own is None:
            raise unknown("item column", str(name), catalog.attributes)
        made = _COLUMNS.setdefault(catalog, {})
        if own not in made:
            made[own] = _indexed(own, catalog.attributes[own], len(catalog))
        return made[own]

    def code(self, value: object) -> int | None:
        return self.values.get(self._key(value))

    def having(self, value: object) -> np.ndarray:
        """The items with this value or, for None, with none."""
        if value is None:
            return np.flatnonzero(np.diff(self.offsets) == 0)
        code = self.code(value)
        return self.items[:0] if code is None else self.items[self.starts[code] : self.starts[code + 1]]

    def no_such(self, value: object) -> InputError:
        key = self._key(value)
        if isinstance(key, float):
            near = keys_of(sorted(self.values, key=lambda other: abs(float(other) - key))[:1])
        else:
            texts = [str(other) for other in self.values]
            near = [str(self.spellings[text]) for text in get_close_matches(key, texts, n=1, cutoff=0)]
        hint = f"The nearest is {near[0]!r}." if near else "The column is empty."
        return InputError(f"No item has the value {keys_of([value])[0]!r} in the column {self.name!r}. {hint}")

    def _key(self, value: object) -> str | float:
        text = keys_of([value])[0].casefold()
        if isinstance(value, bool | np.bool_) and not self.numeric and not self.values.keys() & _BOOLEANS:
            raise InputError(f"The item column {self.name!r} is not one of True and False. Filter it by its own words.")
        try:
            return float(_BOOLEANS.get(text, text)) if self.numeric else text
        except ValueError:
            raise InputError(f"The item column {self.name!r} holds numbers. Filter it by a number.") from None


_BOOLEANS = {"true": 1, "false": 0}  # as a Boolean column is kept
_EVERYTHING: WeakKeyDictionary[Catalog, np.ndarray] = WeakKeyDictionary()
_COLUMNS: WeakKeyDictionary[Catalog, dict[str, Column]] = WeakKeyDictionary()


def _indexed(name: str, column: Attribute, count: int) -> Column:
    match column:
        case Vectors():
            raise InputError(f"The item column {name!r} holds vectors. Filter by a category, a number or a text.")
        case Labels(labels, offsets, places):
            names, items = list(labels), np.repeat(np.arange(count), np.diff(offsets))
        case Texts(texts):
            items = np.flatnonzero([text is not None for text in texts])
            names, places = [text for text in texts if text is not None], np.arange(len(items))
        case Numbers(numbers):
            items = np.flatnonzero(~np.isnan(numbers))
            distinct, places = np.unique(numbers[items], return_inverse=True)
            names = distinct.tolist()
    keys: list[str | float] = [own.casefold() if isinstance(own, str) else own for own in names]
    values = {key: code for code, key in enumerate(dict.fromkeys(keys))}
    pairs = np.unique(items << 32 | np.array([values[key] for key in keys], dtype=np.int64)[places])
    items, codes = pairs >> 32, pairs & 0xFFFFFFFF
    return Column(
        name,
        isinstance(column, Numbers),
        values,
        dict(zip(keys, names, strict=True)),
        offsets_of(np.bincount(items, minlength=count)),
        codes,
        offsets_of(np.bincount(codes, minlength=len(values))),
        items[np.argsort(codes, kind="stable")],
    )
