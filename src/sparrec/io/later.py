"""The events that came after a model's own: reading them, and adding them to its log without sorting that again."""

import codecs
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparrec.arguments import several_ids
from sparrec.data import EventLog
from sparrec.data.append import with_users
from sparrec.data.histories import histories_of, with_histories
from sparrec.data.reading import fingerprint
from sparrec.errors import InputError, NoEvents
from sparrec.io.event_names import word_of
from sparrec.io.events import read_after
from sparrec.io.files import files_of
from sparrec.io.from_store import StoreTable, read_store
from sparrec.io.items import items_alone
from sparrec.io.merge import merged, together, without_erased
from sparrec.io.new_items import with_added
from sparrec.io.options import Reading
from sparrec.io.sessionize import number_lists
from sparrec.io.tables import Source
from sparrec.io.urls import is_url, require_databases
from sparrec.io.users import with_user_table

_BLANK = b" \t\r\n" + codecs.BOM_UTF8


class Appended(NamedTuple):
    log: EventLog
    users: np.ndarray  # the rows of those whom the later events name
    histories: EventLog  # theirs
    fresh: np.ndarray  # marks the events of `histories` that are new

    @property
    def counts(self) -> np.ndarray:
        """Of each user's new events."""
        return np.bincount(self.users[self.histories.owners[self.fresh]], minlength=len(self.log.users))


def read_later(
    events: Source | EventLog,
    like: EventLog,
    items: Source | None = None,
    users: Source | None = None,
    impressions: bool = False,
    query: str | None = None,
    **overrides: Any,
) -> EventLog:
    """As `read_after`, but from a store only what follows the cursor of `like`. There may be no events at all."""
    if isinstance(events, EventLog):
        if any(given is not None for given in (items, users, query, *overrides.values())):
            raise InputError("These events are read already. Give items, users and reading options to sparrec.read.")
        return _after_erasures(_read_already(events, like), like, ())
    overrides = {name: given for name, given in overrides.items() if given is not None}
    for name in overrides.keys() & {"ignore_events", "ignore_items", "ignore_users"}:
        overrides[name] = list(dict.fromkeys([*getattr(like.options, name), *several_ids(overrides[name], name)]))
    reading, store = Reading.of(like, **overrides), None
    if is_url(events) and query is None:
        require_databases()
        options = reading.options
        reading.dialect.refuse_for("the source of the events", "a database")
        store = read_store(str(events), impressions, options.visit_gap, options.context, like.report.cursor)
    elif isinstance(events, str | os.PathLike) and not is_url(events) and _is_blank(events):
        return _after_erasures(_without_events(like, reading, os.fspath(events), None, items, users), like, ())
    try:
        later = read_after(events if store is None else store, items, like, query, users=users, **overrides)
    except NoEvents as none:
        later = _without_events(like, reading, none.source, store, items, users)
    return _after_erasures(later, like, [user["user_id"] for user in store.users] if store else ())


def appended(past: EventLog, later: EventLog) -> Appended:
    """The log of `merged`, from work on the histories that change. `past` has times if `later` has."""
    past = without_erased(past, later.erased)
    known = past.users.find(later.users.keys)
    before = histories_of(past, np.sort(known[known >= 0]))
    vars(before)["repeat_share"] = past.repeat_share  # which tells a repeat from a copy, without times
    histories, fresh = merged(before, replace(later, erased=frozenset()))

    users = together(past.users, histories.users)
    rows = users.find(histories.users.keys)
    wider = with_users(past.with_context_columns(histories.context_columns), users)
    vars(wider).update({name: own for name, own in vars(past).items() if name in ("repeat_share", "earlier")})
    if past.lists is not None and histories.lists is not None:
        apart = np.where(histories.lists < 0, -1, histories.lists + past.lists.max(initial=0) + 1)
        histories = replace(histories, lists=apart)
    log = with_histories(wider, rows, histories)
    if log.lists is not None:
        vars(log)["lists"] = number_lists(log.owners, log.lists)
    return Appended(log, rows, histories, fresh)


def _read_already(log: EventLog, like: EventLog) -> EventLog:
    """Without what `like` ignores, and with its options, for the files that come after it."""
    options = like.options
    ignored = np.isin(log.items, log.catalog.ids.find(options.ignore_items))
    ignored |= np.isin(log.owners, log.users.find(options.ignore_users))
    words = set(map(word_of, options.ignore_events))
    ignored |= np.array([word_of(kind.name) in words for kind in log.event_types], dtype=bool)[log.kinds]
    columns = log.options.columns | like.report.columns | options.columns
    return replace(
        _without(log, ignored), options=replace(options, columns=columns, values=options.values | log.options.values)
    )


def _after_erasures(later: EventLog, like: EventLog, stored_users: Collection[str]) -> EventLog:
    """Each erasure is carried out once, and no file brings back what it took. A store has only what came after it."""
    done, erasures = like.report.erasures, like.report.erasures | later.report.erasures
    if not erasures:
        return later
    if not later.report.cursor:
        until = np.array([erasures.get(fingerprint(key), -(2**63)) for key in later.users.keys], np.int64)[later.owners]
        later = _without(later, until > -(2**63) if later.times is None else later.times <= until)
    gone = erasures.keys() - set(map(fingerprint, stored_users))
    table = later.user_table and later.user_table.without(lambda key: fingerprint(key) in gone)
    return replace(
        later, user_table=table, erased=frozenset(key for key in later.erased if erasures[key] != done.get(key))
    )


def _without(log: EventLog, dropped: np.ndarray) -> EventLog:
    """Nor with the users who have nothing else."""
    if not dropped.any():
        return log
    log = log.select(~dropped)
    return log.of_users(log.lengths > 0)


def _is_blank(source: str | os.PathLike[str]) -> bool:
    paths = [Path(file.path) for file in files_of(source)]
    return all(path.is_file() and path.stat().st_size < 100 and not path.read_bytes().strip(_BLANK) for path in paths)


def _without_events(
    like: EventLog, reading: Reading, name: str, store: StoreTable | None, items: Source | None, users: Source | None
) -> EventLog:
    """Items, users and erasures count all the same."""
    log = histories_of(like, np.arange(0))
    report = replace(like.report, source=name, rows=0, unused=[], left_out={}, notes=[])
    catalog = like.catalog if items is None else items_alone(items, reading.options, strict=False)
    log = replace(log, catalog=catalog, report=report, options=reading.options)
    if store is None:
        return with_user_table(log, users, [], like)
    catalog, report = (
        with_added(catalog, store.added_items),
        replace(report, cursor=store.cursor, erasures=store.erasures),
    )
    return with_user_table(replace(log, catalog=catalog, erased=store.erased, report=report), users, store.users, like)
