"""Ids of any type as keys, the text by which they are matched; keys as integer codes; and the way back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from sparrec.data import Ids
from sparrec.io.table import Table, blank_out
from sparrec.spelling import option

NULLS = ["null", "NULL", "Null", "\\N", "#N/A", "(not set)"]
NULLS_AMONG_NUMBERS = ["NA", "N/A", "n/a", "NaN", "nan", "None", "<NA>", "undefined", "-"]
Text = TypeVar("Text", pl.Series, pl.Expr)
_FEW = 32  # ids, which Python converts sooner than Polars looks them up
_SMALL = 2**23  # ids that index an array, which is far faster than hashing their text
_PLAIN_TYPES: dict[str, tuple[type, type[pl.DataType]]] = {"Int64": (int, pl.Int64), "String": (str, pl.String)}
_SERIES: WeakKeyDictionary[Ids, pl.Series] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Encoded:
    """A column of ids: the distinct ones in order of first appearance, and each row's number among them or -1."""

    keys: pl.Series
    codes: np.ndarray


def key_of(value: object) -> str:
    if isinstance(value, float | np.floating | Decimal) and float(value).is_integer() and value == int(value):
        return str(int(value))
    return str(value)


def keys_of(values: Iterable[object]) -> list[str]:
    """The text by which each id is matched: 42, 42.0 and "42" are all "42"."""
    return [str(value) if type(value) in (int, str) else key_of(value) for value in values]


def key_column(table: Table, header: str) -> pl.Series:
    """Each row's id as text, or null where there is none."""
    column = table.frame[header]
    if column.dtype.is_integer():
        return column.cast(pl.String)
    if column.dtype.is_numeric():
        column = column.fill_nan(None) if column.dtype.is_float() else column
        whole = column.cast(pl.Int128, strict=False)
        return whole.cast(pl.String).zip_with((whole == column).fill_null(False), column.cast(pl.String))
    keys = table.text(header)
    return blank_out(keys, keys.is_in(NULLS))


def group_column(table: Table, header: str) -> pl.Series:
    """Likewise for users, orders and sessions. Among numbers `NA` is none, or all guests would be one person."""
    keys = key_column(table, header)
    if table.frame[header].dtype.is_numeric() or not (unsure := keys.is_in(NULLS_AMONG_NUMBERS)).any():
        return keys
    return keys if header in table.hints.non_numeric or has_non_numeric(keys) else blank_out(keys, unsure)


def spelled_like(keys: pl.Series, is_known: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """pandas writes 11 as `11.0` in a column with a gap. Such an id takes the spelling in which it is known."""
    other = keys.str.strip_suffix(".0").zip_with(keys.str.ends_with(".0").fill_null(False), keys + ".0")
    is_other = keys.str.contains(r"^\d+(\.0)?$") & ~is_known(keys) & is_known(other)
    return other.zip_with(is_other.fill_null(False), keys)


def has_non_numeric(keys: pl.Series) -> bool:
    """Whether any id is neither a number nor a way to write none."""
    return not (keys.str.contains(r"^(0|[1-9]\d*)(\.0)?$") | keys.is_in(NULLS_AMONG_NUMBERS)).all()


def encode(keys: pl.Series, distinct: pl.Series | None = None) -> Encoded:
    if distinct is None:
        distinct = keys.drop_nulls().unique(maintain_order=True)
    return Encoded(distinct, keys.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy())


class IncrementalEncoder:
    """Gives the codes that `encode` would give a whole column, a chunk at a time."""

    def __init__(self) -> None:
        self._type = pl.Categorical(pl.Categories.random())
        self._seen = pl.Series(dtype=self._type)  # Polars keeps its table of ids for as long as this lives
        self._codes = np.zeros(0, dtype=np.int32)  # by Polars' own, which follow no order
        self._counted = np.zeros(0, dtype=np.int32)  # by the id itself, where it is a small number

    def __len__(self) -> int:
        return len(self._seen)

    @property
    def keys(self) -> pl.Series:
        return self._seen.cast(pl.String).rechunk()

    def encode(self, keys: pl.Series) -> np.ndarray:
        numbers = keys.cast(pl.UInt32, strict=False)
        if numbers.has_nulls() or (numbers >= _SMALL).any() or not numbers.cast(pl.String).equals(keys):
            return self._hashed(keys)
        own = numbers.to_numpy()
        self._counted = _covering(self._counted, own)
        is_new = self._counted[own] < 0
        self._counted[own[is_new]] = self._hashed(keys.filter(is_new))
        return self._counted[own]

    def _hashed(self, keys: pl.Series) -> np.ndarray:
        coded = keys.cast(self._type)
        own = coded.to_physical().to_numpy()
        self._codes = _covering(self._codes, own)
        new = coded.filter(self._codes[own] < 0).unique(maintain_order=True)
        self._codes[new.to_physical().to_numpy()] = len(self) + np.arange(len(new))
        self._seen = pl.concat([self._seen, new.alias("")])
        return self._codes[own]


def _covering(codes: np.ndarray, places: np.ndarray) -> np.ndarray:
    needed = int(places.max(initial=0)) + 1
    return np.pad(codes, (0, 2 * needed - len(codes)), constant_values=-1) if needed > len(codes) else codes


def as_series(name: str, ids: Ids, rows: np.ndarray) -> pl.Series:
    """The ids at `rows`, in the type that the user gave them in."""
    if 0 < len(rows) <= _FEW and (plain := _PLAIN_TYPES.get(ids.dtype)):
        return pl.Series(name, [plain[0](ids.keys[row]) for row in rows.tolist()], plain[1])
    if ids not in _SERIES:
        _SERIES[ids] = pl.Series(ids.keys, dtype=pl.String).cast(getattr(pl, ids.dtype))
    # `gather` would start the query engine, and Polars would check and convert indices of any other type.
    return _SERIES[ids][np.asarray(rows, dtype=np.uint32)].alias(name)


def dtype_name(table: Table, header: str, keys: pl.Series) -> str:
    """The type in which these ids are handed back: the column's own, if that gives each of them unchanged."""
    dtype = table.frame[header].dtype
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return "Categorical"
    if not table.typed or dtype.is_decimal():
        dtype = pl.Int64()
    if not dtype.is_numeric():
        return "String"
    back = Table(table.name, keys.cast(dtype, strict=False).to_frame(header))
    return str(dtype) if key_column(back, header).equals(keys) else "String"


def fold(text: Text) -> Text:
    """What spellings have in common that a reader would take for one word."""
    return text.str.normalize("NFKC").str.to_lowercase().str.strip_chars_start().str.strip_chars_end(" .")


def id_warnings(ids: Ids, what: str) -> list[str]:
    """Ids are taken as typed. These notes point at signs that a spreadsheet or a typist has changed them."""
    if ids.dtype != "String":
        return []
    keys, notes = pl.Series(ids.keys, dtype=pl.String), []
    if len(numeric := keys.filter(keys.str.contains(r"^\d+[.,](0+|\d+E\+\d+)$"))):
        notes.append(
            f"Ids of {what} such as {numeric[0]!r} look like numbers that an export has rewritten. "
            "They are taken as typed; export the column as text to get the original ids."
        )
    if len(garbled := keys.filter(keys.str.contains("[ÂÃ][\x80-\xbfŸ–œ„]"))):
        notes.append(
            f"Ids of {what} such as {garbled[0]!r} look garbled. Check that {option('encoding')} is that of the file."
        )
    folded = fold(keys)
    if len(alike := folded.filter(folded.is_duplicated())):
        first, second = keys.filter(folded == alike[0])[:2]
        notes.append(f"The {what} {first!r} and {second!r} look alike, but count as two, as their ids differ.")
    return notes
