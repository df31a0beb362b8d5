"""What some models can do beyond ranking."""

from collections.abc import Iterable
from datetime import date
from typing import TYPE_CHECKING, Protocol, Self, runtime_checkable

import numpy as np
import polars as pl

from sparrec.data import EventLog, Queries
from sparrec.io.tables import Source

if TYPE_CHECKING:
    from torch import Tensor

    from sparrec.ranking.audiences import Scorer


@runtime_checkable
class Explains(Protocol):
    def explain(
        self,
        users: Iterable[object] | None = None,
        k: int = 10,
        *,
        history: Source | EventLog | None = None,
        seen: str = "auto",
        progress: bool = False,
    ) -> pl.DataFrame: ...

    def factor_shares(self, history: Source | EventLog | None = None, *, progress: bool = False) -> pl.DataFrame: ...


@runtime_checkable
class ExplainsLists(Protocol):
    def explain_lists(self, queries: Queries, user_ids: pl.Series, lists: np.ndarray) -> pl.DataFrame: ...


@runtime_checkable
class KnowsTime(Protocol):
    def as_of(self, time: date | str | float) -> Self: ...


@runtime_checkable
class FindsAudience(Protocol):
    """Such a model answers `audience`. Its scores compare one user with another, for the same item."""

    def audience_scorer(self) -> "Scorer": ...


@runtime_checkable
class HasVectors(Protocol):
    """The product of a query's vector and an item's is the score, or the main part of it."""

    def query_vectors(self, queries: Queries) -> "Tensor": ...

    def item_vectors(self) -> "Tensor": ...
