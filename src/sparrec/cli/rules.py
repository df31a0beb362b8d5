"""The flags for filters and rules, which every command that gives lists shares."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sparrec.cli.options import pairs, sharing
from sparrec.cli.output import tell
from sparrec.errors import InputError

if TYPE_CHECKING:
    from sparrec.data import Catalog
    from sparrec.io.user_items import UserItems

SIGNS = {"<=": "le", ">=": "ge", "!=": "not", "<": "lt", ">": "gt", "=": "in"}
_CONDITION = re.compile(f"(.*?)({'|'.join(SIGNS)})(.*)", re.DOTALL)


@dataclass(frozen=True)
class RuleFlags:
    where: Annotated[
        list[str] | None,
        Option(metavar="CONDITION", help="Only such items: brand=Own, 'price<20', 'department!=FUEL'. Repeatable."),
    ] = None
    block: Annotated[list[str] | None, Option(metavar="ID", help="Never this item. Repeatable.")] = None
    exclude: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Never these items: user_id and item_id, or item ids alone. Repeatable."),
    ] = None
    at_most: Annotated[
        list[str] | None, Option(metavar="COLUMN=N", help="At most N items in a list for each value. Repeatable.")
    ] = None
    boost: Annotated[
        list[str] | None,
        Option(metavar="WHAT:FACTOR", help="Move items up: brand=Own:1.5, or by a column, margin:2. Repeatable."),
    ] = None
    pin: Annotated[
        list[str] | None, Option(metavar="POSITION=ID", help="Put an item at a position, from 1. Repeatable.")
    ] = None

    @property
    def files(self) -> list[Path]:
        return self.exclude or []

    def arguments(self, catalog: "Catalog", encoding: str | None = None) -> dict[str, Any]:
        """The model's keyword arguments."""
        for item, row in zip(self.block or [], catalog.ids.find(self.block or []), strict=True):
            if row < 0:
                tell(f"The model has no item {item!r}, so blocking it changes nothing.")
        return {
            "where": conditions_of("--where", self.where, catalog.current),
            "block": user_items(self.block, self.files, "exclusions", encoding) or (),
            "at_most": _at_most(self.at_most),
            "boost": [_boost(text, catalog.current) for text in self.boost or ()],
            "pin": _pins(self.pin),
        }


takes_rules = sharing("rules", RuleFlags)


def user_items(
    ids: list[str] | None, files: Sequence[Path | None], what: str, encoding: str | None
) -> "UserItems | None":
    """Some items for everyone, and those in files."""
    from sparrec.io.user_items import UserItems

    parts = [UserItems(ids)] if ids else []
    parts += [UserItems.read(file, what, encoding) for file in files if file]
    return sum(parts, UserItems()) if parts else None


def conditions_of(flag: str, texts: list[str] | None, columns: Collection[str] = ()) -> dict[str, dict[str, Any]]:
    where: dict[str, dict[str, Any]] = {}
    for text in texts or ():
        column, comparison, value = _condition(flag, text, columns)
        own = where.setdefault(column, {})
        if comparison in ("in", "not"):
            own.setdefault(comparison, []).append(value)
        elif own.setdefault(comparison, value) != value:
            raise InputError(f"{flag} gives {column} two bounds of one kind. Keep the stricter one.")
    return where


def _condition(flag: str, text: str, columns: Collection[str]) -> tuple[str, str, str]:
    column, equals, value = text.partition("=")
    if equals and _is_column(column, columns):  # whose name may have a sign in it
        sign = "="
    elif (found := _CONDITION.fullmatch(text)) and found[1].strip():
        column, sign, value = found.groups()
    else:
        raise InputError(
            f"{flag} takes a column and a value, joined by '=' or by one of !=, <, <=, > and >=. "
            f"A shell needs quotes around those, as in 'price<20'. It was given {text!r}."
        )
    return column.strip(), SIGNS[sign], value.strip() if column.endswith(" ") else value


def _is_column(name: str, columns: Collection[str]) -> bool:
    return name.strip().casefold() in map(str.casefold, columns)


def _at_most(texts: list[str] | None) -> dict[str, int]:
    limits = dict(pairs("--at-most", texts))
    for column, count in limits.items():
        if not count.strip().isdecimal():
            raise InputError(f"--at-most takes a column and a count, as in {column}=2. It was given {count!r}.")
    return {column: int(count) for column, count in limits.items()}


def _boost(text: str, columns: Collection[str]) -> Any:
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"--boost {text[:80]!r} starts like JSON, but is not: {error}.") from None
    what, colon, factor = text.rpartition(":")
    if not colon or _is_column(text, columns):
        what, factor = text, ""
    if _is_column(what, columns) or not _CONDITION.fullmatch(what):
        return {"by": what.strip(), "up_to": factor or None}
    if not re.fullmatch(r"\s*[-+.\d][-+.\deE]*\s*", factor):
        raise InputError(f"--boost takes a condition and a factor, as in brand=Own:1.5. It was given {text!r}.")
    return {"where": conditions_of("--boost", [what], columns), "by": factor}


def _pins(texts: list[str] | None) -> dict[str, str]:
    if len(pins := dict(pairs("--pin", texts))) < len(texts or ()):
        raise InputError("--pin names a position twice. Give each item one of its own.")
    return pins
