"""One model as it is served. A change makes a new one, so that a request under way is never disturbed."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from sparrec.data import Ids
from sparrec.inference.answer_columns import AnswerColumns
from sparrec.inference.filters import allowed_items
from sparrec.inference.requests import known_rows
from sparrec.io.added_items import Row, added_table
from sparrec.io.attributes import flag_words
from sparrec.io.ids import key_of
from sparrec.io.live_items import column_named
from sparrec.recommender import Recommender
from sparrec.scorer import Scorer
from sparrec.server.errors import about
from sparrec.server.histories import Histories
from sparrec.server.list_cache import ListCache
from sparrec.server.request_rules import RequestRules


@dataclass(frozen=True, eq=False)
class ServedModel:
    name: str
    model: Recommender[Any]
    scorer: Scorer[Any]  # the model's from before any change of live values, so that what it has counted is kept
    id_type: str  # the file's. An added item such as "A1" would turn the library's whole numbers into text.
    unavailable: Collection[str] = ()

    @cached_property
    def histories(self) -> Histories:
        return Histories(self.scorer.log)

    @cached_property
    def cache(self) -> ListCache:
        return ListCache()

    @cached_property
    def available(self) -> np.ndarray:
        return allowed_items(self.model.log.catalog, {}, self.unavailable)

    @cached_property
    def rules(self) -> RequestRules:
        return RequestRules(self.model.log.catalog, self.available)

    @cached_property
    def column_named(self) -> Callable[[str], str | None]:
        """The item column that a posted field stands for."""
        return lru_cache(1024)(partial(column_named, self.model.log.catalog, self.model.log.options))

    @cached_property
    def availability_column(self) -> str | None:
        name = self.column_named("available")
        return name if name and flag_words(self.model.log.catalog.current[name]) else None

    def has_item(self, item: str) -> bool:
        return bool(self.items.find([item])[0] >= 0)

    def unknown(self, items: Iterable[str]) -> list[str]:
        """Those that the model has neither learned nor been told of, once each."""
        keys = list(dict.fromkeys(items))
        return [keys[at] for at in np.flatnonzero(known_rows(self.scorer.data, keys) < 0)]

    def own_row(self, row: Row) -> Row:
        """An item's id, and its cells in this model's columns."""
        cells = {name: cell for key, cell in row.items() if key != "item_id" and (name := self.column_named(key))}
        return cells | {"item_id": row["item_id"]}

    def has_learned(self, item: str) -> bool:
        data, row = self.scorer.data, int(self.items.find([item])[0])
        return 0 <= row < data.fitted_on and bool(data.known[row])

    @property
    def items(self) -> Ids:
        return self.model.log.catalog.ids

    def item_id(self, key: object) -> object:
        return typed(key_of(key), self.id_type)

    def columns(self, names: Sequence[str]) -> AnswerColumns:
        with about("columns"):
            return AnswerColumns.of(self.model.log.catalog, names)

    def table(self, rows: Sequence[Row], *, lenient: bool = False) -> pl.DataFrame:
        return added_table(rows, self.model.log.catalog, lenient=lenient)


@lru_cache(2**14)
def typed(key: str, dtype: str) -> object:
    """An id as JSON should have it: a number, if the model's ids are numbers and that does not change it."""
    if "Int" in dtype or "Float" in dtype:
        with suppress(ValueError):
            number = int(key) if "Int" in dtype else float(key)
            if key_of(number) == key and abs(number) < np.inf:
                return number
    return key
