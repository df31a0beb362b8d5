"""Item columns that an answer carries, such as the title and the price."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from sparrec.arguments import several
from sparrec.data import Attribute, Catalog, Labels, Numbers, Texts, Vectors
from sparrec.inference.item_columns import BOOLEANS, attribute_named, once_a_column
from sparrec.io.attributes import flag_words

EXACT_INTEGERS = 2**53


@dataclass(frozen=True, eq=False)
class AnswerColumns:
    columns: list[pl.Series]  # of all items

    @classmethod
    def of(cls, catalog: Catalog, names: object) -> Self:
        named = dict(attribute_named(catalog, name) for name in ([] if names is None else several(names, "columns")))
        return cls([_typed(*own) for own in named.items()])

    def at(self, items: np.ndarray) -> list[pl.Series]:
        """For these rows of the catalogue. An item past its end, which the model does not know, has nulls."""
        if not self.columns:
            return []
        rows = pl.Series(items, dtype=pl.UInt32).scatter(np.flatnonzero(items >= len(self.columns[0])), None)
        return [column[rows] for column in self.columns]

    def added(self, lists: pl.DataFrame, items: np.ndarray) -> pl.DataFrame:
        """An item column whose name the answer has already, such as `score`, becomes `item_score`."""
        for column in self.at(items):
            while column.name in lists.columns:
                column = column.alias(f"item_{column.name}")
            lists = lists.hstack([column])
        return lists


@once_a_column
def _typed(name: str, column: Attribute) -> pl.Series:
    """The catalogue keeps few types, so each column gets the narrowest that holds all its values unchanged."""
    match column:
        case Texts(texts):
            return pl.Series(name, texts, pl.String)
        case Numbers(values, boolean):
            numbers = pl.Series(name, values, nan_to_null=True)
            if boolean and flag_words(column):
                return numbers.cast(pl.Boolean)
            whole = ((numbers % 1 == 0) & (numbers.abs() < EXACT_INTEGERS)).all()
            return numbers.cast(pl.Int64) if whole else numbers
        case Vectors(values):
            vectors = pl.Series(name, values).cast(pl.List(pl.Float32))
            return vectors[pl.Series(np.arange(len(values))).scatter(np.flatnonzero(np.isnan(values[:, 0])), None)]
        case Labels(names, offsets, codes):
            labels, counts = _labels(names)[codes], np.diff(offsets)
            if counts.max(initial=0) <= 1:
                return labels[
                    pl.Series(offsets[:-1], dtype=pl.UInt32).scatter(np.flatnonzero(counts == 0), None)
                ].alias(name)
            places = pl.select(pl.int_ranges(pl.Series(offsets[:-1]), pl.Series(offsets[1:]))).to_series()
            return places.list.eval(pl.lit(labels).gather(pl.element())).alias(name)


def _labels(names: list[str]) -> pl.Series:
    text = pl.Series(names, dtype=pl.String)
    if names and text.str.to_lowercase().is_in(list(BOOLEANS)).all():
        return text.str.to_lowercase() == "true"
    codes = text.cast(pl.Int64, strict=False)
    return codes if names and codes.cast(pl.String).equals(text) else text
