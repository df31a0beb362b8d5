"""A request's context: its values of the log's context columns, and its time."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from sparrec.arguments import described
from sparrec.data import EventLog, Queries
from sparrec.data.context import MISSING
from sparrec.data.queries import NO_TIME
from sparrec.errors import InputError, notify, unknown
from sparrec.io.columns import matching
from sparrec.io.ids import key_of
from sparrec.io.times import read_moment
from sparrec.spelling import option

TIME = "timestamp"
_ISO_TIME = re.compile(r"[12]\d{3}-\d\d-\d\d[T ]\d\d:[\d:.Z+-]+", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Context(NamedTuple):
    codes: tuple[int, ...]  # for each context column of the log
    time: int = NO_TIME
    notices: tuple[str, ...] = ()

    def as_given(self, log: EventLog) -> dict[str, object]:
        """The reverse of `read_context`."""
        pairs = zip(log.context_columns, self.codes, strict=True)
        given: dict[str, object] = {column.name: column.values[code] for column, code in pairs if code != MISSING}
        return given if self.time == NO_TIME else given | {TIME: np.datetime64(self.time, "us").item()}


def with_context(queries: Queries, log: EventLog, given: Mapping[str, object] | None) -> Queries:
    """All in one context, for the model of this log."""
    if not given:
        return queries
    context = read_context(log, given)
    for notice in context.notices:
        notify(notice)
    return in_contexts(queries, [context])


def in_contexts(queries: Queries, contexts: Sequence[Context]) -> Queries:
    """With one context for all, or with one each."""
    codes, times = np.array([one.codes for one in contexts], np.int32), np.array([one.time for one in contexts])
    return replace(
        queries,
        context=np.broadcast_to(codes, (len(queries), codes.shape[1])) if codes.size else None,
        times=np.broadcast_to(times, len(queries)) if (times != NO_TIME).any() else None,
    )


def read_context(log: EventLog, given: Mapping[str, Any]) -> Context:
    """None stands for a missing value."""
    names = [column.name for column in log.context_columns]
    codes, time, notices, named = [MISSING] * len(names), NO_TIME, [], set()
    for key, value in given.items():
        if (name := column_named(log, str(key))) is None:
            raise no_such_column(log, str(key))
        if name in named:
            raise InputError(f"The context gives {name!r} twice, once as {key!r}. Keep one.")
        named.add(name)
        if not isinstance(value, str | Number | date | np.generic | None):
            raise InputError(f"The context's {key!r} must be one value. It is {described(value)}.")
        if value is None or value != value:
            continue
        if name not in names:
            time = _moment(value, log.options.time_format or log.report.time_format)
            continue
        at = names.index(name)
        codes[at] = int(log.context_columns[at].find([key_of(value)])[0])
        if codes[at] == MISSING:
            notices.append(never_seen(name, value))
    return Context(tuple(codes), time, tuple(notices))


def column_named(log: EventLog, key: str) -> str | None:
    """The context column that a request means, TIME for its time, or None."""
    if found := matching(key, [column.name for column in log.context_columns]):
        return found[0]
    return TIME if log.times is not None and matching(key, _time_names(log)) else None


def no_such_column(log: EventLog, key: str) -> InputError:
    if matching(key, _time_names(log)):
        return InputError(f"The model's events have no times, so it has no use for {key!r}. Leave that out.")
    names = [column.name for column in log.context_columns] + [TIME] * (log.times is not None)
    return InputError(f"{unknown('context column', key, names)} To add one, train with {option('context', [key])}.")


def never_seen(column: str, value: object) -> str:
    return f"The model has never seen {column} {key_of(value)[:80]!r}, so that counts as missing."


def _moment(value: Any, log_format: str | None) -> int:
    """ISO 8601 with a clock time is read here, as the general reader takes longer than a list does."""
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, str) and _ISO_TIME.fullmatch(value):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        return (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
    return read_moment(value, log_format)


def _time_names(log: EventLog) -> list[str]:
    return [TIME, "time", log.report.columns.get("timestamp", TIME)]
