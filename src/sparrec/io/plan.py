"""How a table of events is to be read: its shape, and which column plays which role.

The user's word comes first, then a known layout, then the usual names, and then the values of a sample. Later events
are read as the earlier ones were, so a column that went unused then is not judged again.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import starmap

import numpy as np

from sparrec.data import ReadOptions
from sparrec.errors import InputError
from sparrec.io import id_columns, placeholders
from sparrec.io.columns import (
    EVENT_ROLES,
    ambiguous,
    matching,
    named_for,
    no_such_column,
)
from sparrec.io.known_layouts import KnownLayout
from sparrec.io.missing_header import check_header
from sparrec.io.nested import Paths, leaf_names, paths
from sparrec.io.options import Reading
from sparrec.io.role_finder import LINE_ROLES, RoleFinder, layout_columns
from sparrec.io.shape import NO_LAYOUT, Shape, recognised
from sparrec.io.table import Table
from sparrec.io.times import date_and_time
from sparrec.spelling import option

SAMPLE_BLOCKS, BLOCK_ROWS = 10, 2_000  # runs of rows, as a sorted file repeats its ids only nearby


@dataclass(frozen=True)
class Plan:
    shape: Shape
    roles: dict[str, str]
    options: ReadOptions  # with the placeholders that were found
    by_values: bool
    notes: list[str]
    no_groups: dict[str, str]  # role → the id that stands for no order or no session
    given_guests: list[str]


def sample_rows(count: int) -> np.ndarray:
    if count <= SAMPLE_BLOCKS * BLOCK_ROWS:
        return np.arange(count)
    return (np.linspace(0, count - BLOCK_ROWS, SAMPLE_BLOCKS).astype(int)[:, None] + np.arange(BLOCK_ROWS)).ravel()


def plan_of(written: Table, reading: Reading, needs_users: bool = True) -> Plan:
    """`written` is the table's `sample_rows`."""
    if not written.frame.width and needs_users:
        raise InputError(f"{written.name} is empty.")
    fields = paths(written.frame.schema)
    layout, fields = recognised(fields) if reading.by_values else (NO_LAYOUT, fields)
    shape = _shape(written, fields, layout, reading)
    sample = shape.applied(written)
    _check_paths(sample, fields, reading)
    check_header(sample, reading.given.get("columns", {}))

    finder = RoleFinder(sample, written, reading, shape)
    if reading.by_values and len(sample):
        finder.by_values()
    roles = finder.roles()
    needed = ["user_id", "item_id"] if needs_users and not is_impressions(roles) else ["item_id"]
    if (missing := [role for role in needed if role not in roles]) and (needs_users or len(sample)):
        raise id_columns.missing_ids(sample, roles, missing)

    options = reading.options
    notes = [f"{written.name} is read as {layout.name}. {layout.note}".strip()] if layout.name else []
    if options.guests is None and layout.guests:
        options = replace(options, guests=list(layout.guests))
    if reading.like is None:
        id_columns.check_items(sample, roles)
        options, found = _with_placeholders(finder.sample, roles, options, reading.options)
        no_groups = placeholders.no_groups(finder.sample, roles)
        notes += [*found, *starmap(placeholders.no_group_note, no_groups.items()), *_idle(sample, roles, reading)]
        guests = reading.options.guests or []
    else:
        no_groups, guests = reading.like.report.no_groups, []
    shape = replace(shape, date_and_time=finder.date_and_time or shape.date_and_time)
    return Plan(shape, roles, options, reading.by_values, notes + finder.notes, no_groups, guests)


def is_impressions(roles: Mapping[str, str]) -> bool:
    return "position" in roles or "propensity" in roles


def _shape(written: Table, fields: Paths, layout: KnownLayout, reading: Reading) -> Shape:
    """The lists that are opened are those in which the items lie, or else the users."""
    chosen = layout_columns(layout, list(fields)) | reading.columns_for(written, list(fields))
    lists: tuple[str, ...] = ()
    for role in ("item_id", "user_id"):
        named = matching(chosen[role], list(fields)) if role in chosen else _fields_named_for(role, fields, reading)
        if len({fields[path] for path in named}) > 1:
            raise ambiguous(written.name, role, named)
        lists = max(lists, fields[named[0]] if named else (), key=len)
    # Lists of single values, such as the items and their times, are opened together.
    parallel = [path for path in fields if fields[path] == (path,)] if lists and lists[-1] in fields else []
    beside = [path for path in parallel if path in chosen.values() or _has_usual_name(path)]
    for role, header in reading.given.get("columns", {}).items():
        for path in matching(header, list(fields)) if role in EVENT_ROLES else ():
            if fields[path] != lists[: len(fields[path])] and path not in beside:
                raise InputError(
                    f"{written.name}: {option('columns', {role: header})} names a field of the list "
                    f"{fields[path][-1]!r}, in which the items do not lie. Name a field beside or above them."
                )
    steps = [(outer,) for outer in lists[:-1]] + [tuple(dict.fromkeys([*lists[-1:], *beside]))] * bool(lists)
    named = [*reading.options.columns.values(), *reading.options.context, *chosen.values()]
    clock = date_and_time(written, reading.options.columns.get("timestamp", ""))
    return Shape(layout, tuple(steps), tuple(dict.fromkeys(named)), clock)


def _check_paths(sample: Table, fields: Paths, reading: Reading) -> None:
    """A path that names no field is compared with all of them, also with those in lists that were not opened."""
    columns = [header for header, dtype in sample.frame.schema.items() if not dtype.is_nested()]
    for role, header in reading.given.get("columns", {}).items():
        if role in EVENT_ROLES and header and not matching(header, columns) and any(fields.values()):
            within = named_for(role, [path for path in fields if path.startswith(f"{header}.")], leaf_names)
            raise no_such_column(sample.name, list(fields), role, header, within)


def _idle(sample: Table, roles: Mapping[str, str], reading: Reading) -> list[str]:
    """Notes on options that change nothing."""
    given = (role for role in reading.options.columns if role in roles and len(sample))
    notes = [f"The column {roles[role]!r} seems empty." for role in given if not sample.frame[roles[role]].count()]
    if reading.options.unrated and "rating" not in roles:
        notes.append(f"There is no column of ratings for {option('unrated')} to apply to.")
    return notes


def _fields_named_for(role: str, fields: Paths, reading: Reading) -> list[str]:
    outer = [path for path in fields if "." not in path]
    return named_for(role, outer) or (named_for(role, list(fields), leaf_names) if reading.by_values else [])


def _has_usual_name(path: str) -> bool:
    return any(named_for(role, [path], leaf_names) for role in ("timestamp", *LINE_ROLES))


def _with_placeholders(
    sample: Table, roles: Mapping[str, str], options: ReadOptions, given: ReadOptions
) -> tuple[ReadOptions, list[str]]:
    notes: list[str] = []
    if given.guests is None and "user_id" in roles:
        options = replace(options, guests=options.guests or placeholders.guest_ids(sample, roles) or None)
        users = sample.text(roles["user_id"])
        guests = [key for key in options.guests or () if key in users and key not in options.ignore_users]
        notes += map(placeholders.guest_note, guests)
    if given.unrated is None and "rating" in roles:
        with suppress(InputError):  # the mistake may be in a row that is left out
            options = replace(options, unrated=placeholders.unrated_values(sample, roles["rating"]) or None)
        notes += map(placeholders.unrated_note, options.unrated or ())
    return options, notes
