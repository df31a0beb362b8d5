"""Between the user's ids and row numbers: requests as queries, and lists as frames."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
import polars as pl

from sparrec.arguments import several_ids
from sparrec.data import EventLog, Ids, Queries
from sparrec.data.ids import UNKNOWN
from sparrec.errors import InputError
from sparrec.inference.context import with_context
from sparrec.inference.filters import check_count
from sparrec.io.events import read_like
from sparrec.io.ids import as_series, keys_of
from sparrec.io.plain_history import read_plain
from sparrec.io.tables import Source
from sparrec.ranking import EMPTY, Ranked

SHORT_LIST = 1000  # items; the frame of one such list costs what its calls to Polars do, so it is made with few


def queries_for(
    log: EventLog,
    users: Iterable[object] | None,
    history: Source | EventLog | None,
    k: object = 1,
    context: Mapping[str, object] | None = None,
    listed: list[str] | None = None,
) -> tuple[Queries, pl.Series]:
    """Checks a request to the model of this log, and gives its queries and their users' ids.

    Unless `users` are named, those `listed` in a table of the request are asked about, after those of a history.
    """
    check_count("k", k)
    queries, user_ids = _histories(log, users, history, listed)
    return with_context(queries, log, context), user_ids


def guest_query(log: EventLog, context: Mapping[str, object] | None) -> tuple[Queries, pl.Series]:
    """For someone without an id or events."""
    first = np.zeros(1, dtype=np.int64)
    profiles = None if log.user_table is None else np.full(1, UNKNOWN)
    return with_context(Queries(log, first, first, profiles=profiles), log, context), nobody(log)


def nobody(log: EventLog) -> pl.Series:
    return pl.Series("user_id", [None], getattr(pl, log.users.dtype))


def _histories(
    log: EventLog, users: Iterable[object] | None, history: Source | EventLog | None, listed: list[str] | None
) -> tuple[Queries, pl.Series]:
    if users is not None and history is not None:
        raise InputError("Name either users or a history. A history is answered from its own events alone.")
    if history is not None:
        plain = read_plain(history, log)
        log = numbered_like(history, log) if plain is None else plain
    if users is None and listed is not None:
        users = listed if history is None else log.users.keys + listed
    if users is None:
        rows = np.arange(len(log.users))
        return Queries(log, rows, log.offsets[rows + 1], profiles=log.profiles), as_series("user_id", log.users, rows)
    keys = distinct_keys(users, "users")
    rows = log.users.find(keys)
    profiles = None if log.user_table is None else log.user_table.ids.find(keys)
    if UNKNOWN not in rows.tolist():
        return Queries(log, rows, log.offsets[rows + 1], profiles=profiles), as_series("user_id", log.users, rows)
    # An unknown user is asked about as the first user, before that user's first event.
    queries = Queries(log, rows.clip(0), np.where(rows >= 0, log.offsets[rows + 1], 0), profiles=profiles)
    return queries, typed_ids("user_id", log.users, keys, rows)


def numbered_like(events: Source | EventLog, log: EventLog) -> EventLog:
    """Other events, numbered by this log's catalogue and event types."""
    return events.numbered_like(log) if isinstance(events, EventLog) else read_like(events, log)


def lists_frame(
    asked: pl.Series, ranked: Ranked, fallback: np.ndarray, ids: Ids | pl.Series, name: str = "item_id"
) -> pl.DataFrame:
    """A row for each place of each list. The lists' entries are rows of `ids`."""
    count, k = ranked.items.shape
    if count == 1 and k <= SHORT_LIST and isinstance(ids, Ids) and EMPTY not in ranked.items[0].tolist():
        ranks, flags = _fixed_columns(k, bool(fallback[0]))
        columns = [as_series(name, ids, ranked.items[0]), ranks, pl.Series("score", ranked.scores[0]), flags]
        return asked.new_from_index(0, k).to_frame().hstack(columns, in_place=True)
    rows, places = np.nonzero(ranked.items != EMPTY)
    entries = ranked.items[rows, places]
    return pl.DataFrame(
        [
            asked[rows.astype(np.uint32)],
            as_series(name, ids, entries) if isinstance(ids, Ids) else ids[entries],
            pl.Series("rank", places + 1),
            pl.Series("score", ranked.scores[rows, places]),
            pl.Series("fallback", fallback[rows]),
        ]
    )


@lru_cache(maxsize=16)
def _fixed_columns(k: int, fallback: bool) -> tuple[pl.Series, pl.Series]:
    """Of one full list. Frames can share them, as Polars copies a column before it changes it."""
    return pl.Series("rank", np.arange(1, k + 1)), pl.Series("fallback", np.full(k, fallback))


def typed_ids(name: str, ids: Ids, keys: list[str], rows: np.ndarray) -> pl.Series:
    """The keys, found at these `rows`, in the type of `ids`. They stay text if that would change an unknown one."""
    if (rows >= 0).all():
        return as_series(name, ids, rows)
    text = pl.Series(name, keys, dtype=pl.String)
    typed = text.cast(getattr(pl, ids.dtype), strict=False)
    return typed if not typed.has_nulls() and keys_of(typed) == keys else text


def distinct_keys(ids: object, name: str) -> list[str]:
    return list(dict.fromkeys(keys_of(several_ids(ids, name))))
