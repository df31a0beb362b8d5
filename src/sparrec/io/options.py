"""The options of `read`, checked and in their standard form, and what later events inherit of them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self

from sparrec.arguments import several, several_ids
from sparrec.data import EventLog, ReadOptions
from sparrec.errors import InputError, unknown
from sparrec.io.columns import check_roles, matching
from sparrec.io.dialect import Dialect
from sparrec.io.event_names import check_values
from sparrec.io.from_store import StoreTable
from sparrec.io.ids import keys_of
from sparrec.io.table import Table
from sparrec.spelling import option

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "\\x01": "\x01"}


@dataclass(frozen=True, eq=False)
class Reading:
    """The options for one source. Later events are read `like` a log, whose choices hold where they fit."""

    options: ReadOptions
    given: dict[str, Any]  # those that were given for this very source
    like: EventLog | None = None

    @classmethod
    def of(cls, like: EventLog | None, **options: Any) -> Self:
        given = check_options(**options)
        if like is None:
            return cls(ReadOptions(**given), given)
        merged: dict[str, Any] = {
            "columns": like.report.columns | like.options.columns | given.get("columns", {}),
            "values": like.options.values | given.get("values", {}),
            "context": list(dict.fromkeys(like.options.context + given.get("context", []))),
        }
        return cls(replace(like.options, **{"time_format": None, **given, **merged}), given, like)

    @property
    def by_values(self) -> bool:
        return self.like is None or self.like.report.by_values

    @property
    def dialect(self) -> Dialect:
        options, given = self.options, self.given
        return Dialect(
            options.encoding, given.get("separator"), given.get("header", ()), options.separator, options.header
        )

    def columns_for(self, table: Table, headers: Sequence[str]) -> dict[str, str]:
        """The choices of columns that hold for a table with these headers."""
        given: dict[str, str] = self.given.get("columns", {})
        if self.like is None or isinstance(table, StoreTable):  # a store's columns are named after their roles
            return given
        inherited = {role: name for role, name in self.options.columns.items() if _applies(role, name, headers)}
        if self.like.report.layout and "item_id" not in inherited:  # elsewhere, its `name` or `id` is something else
            inherited = {role: name for role, name in inherited.items() if role == "user_id" or not name}
        return inherited | given


def _applies(role: str, header: str, headers: Sequence[str]) -> bool:
    """Whether an earlier choice of column holds here. A history with a column `event` always means it."""
    return bool(matching(header, headers)) if header else role != "event" or role not in headers


def check_options(**given: Any) -> dict[str, Any]:
    """Fields for `ReadOptions`. An option that is None is left to its default."""
    checks = {
        "columns": lambda columns: check_roles(_mapping("columns", columns)),
        "values": lambda values: check_values(_mapping("values", values)),
        "liked": lambda liked: _number("liked", liked, -math.inf),
        "visit_gap": lambda minutes: _number("visit_gap", minutes, 0),
        "ignore_events": lambda names: [name.strip().lower() for name in keys_of(several_ids(names, "ignore_events"))],
        "ignore_items": lambda ids: keys_of(several_ids(ids, "ignore_items")),
        "context": lambda headers: list(dict.fromkeys(keys_of(several(headers, "context")))),
        "header": _header,
        "separator": _separator,
        "ignore_users": lambda ids: keys_of(several_ids(ids, "ignore_users")),
        "guests": lambda ids: keys_of(_unless_none(several_ids(ids, "guests"))),
        "unrated": lambda ratings: list(map(_rating, _unless_none(several(ratings, "unrated")))),
    }
    names = [option.name for option in fields(ReadOptions)]
    for name in given:
        if name not in names:
            raise unknown("reading option", name, names)
    return {name: checks.get(name, str)(value) for name, value in given.items() if value is not None}


def _header(names: object) -> list[str]:
    cells = names.split(",") if isinstance(names, str) else keys_of(several(names, "header"))
    if len(cells) == 1 and re.search(r"[;\t|]", cells[0]):
        raise InputError(f"{option('header')} takes names joined by commas, whatever the file's separator is.")
    return [cell.strip() for cell in cells]


def _separator(text: str) -> str:
    if not text or re.search(r'["\r\n]', text):
        raise InputError(f"{option('separator')} must be what stands between two values, such as ;, tab or space.")
    return _SEPARATOR_NAMES.get(text.lower(), text)


def _unless_none(values: list[Any]) -> list[Any]:
    return [] if values == ["none"] else values


def _rating(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"{option('unrated')} takes a number, such as 0, or none. It is {value!r}.") from None


def _mapping(name: str, value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"`{name}` must be a dict, not {type(value).__name__}.")
    return value


def _number(name: str, value: object, least: float) -> float:
    if not isinstance(value, Real) or not least <= float(value) < math.inf:
        raise InputError(f"{option(name)} must be a number{' from 0 upwards' * (least == 0)}. It is {value!r}.")
    return float(value)
