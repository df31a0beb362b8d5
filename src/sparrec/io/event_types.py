"""The event type of each row."""

from dataclasses import dataclass

import numpy as np

from sparrec.data import EventLog, EventType, ReadOptions
from sparrec.io.columns import listing
from sparrec.io.event_names import LIKED, LOW, RATING_WORDS, TOP, UNTYPED, event_type, type_like, word_of
from sparrec.io.ids import encode, key_column
from sparrec.io.numbers import present_text
from sparrec.io.table import Table
from sparrec.spelling import option

YES, NO = ["1", "1.0", "true", "yes", "t", "y"], ["0", "0.0", "false", "no", "f", "n"]


@dataclass(eq=False)
class Names:
    """An event name for each row, as a row of `names`."""

    names: list[str]
    codes: np.ndarray

    def among(self, words: set[str]) -> np.ndarray:
        return np.array([word_of(name) in words for name in self.names], dtype=bool)[self.codes]

    def rename(self, rows: np.ndarray, name: str) -> None:
        self.codes[rows] = len(self.names)
        self.names.append(name)


def written_names(table: Table, roles: dict[str, str]) -> Names:
    """The names as the file has them, in lower case and with one spelling for each."""
    if "event" in roles:
        coded = encode(key_column(table, roles["event"]))
        spellings = table.hints.spellings
        names = [name.strip().lower() for name in coded.keys]
        return Names([UNTYPED, *(spellings.setdefault(word_of(name), name) for name in names)], coded.codes + 1)
    if "click" not in roles:
        return Names([UNTYPED], np.zeros(len(table), dtype=np.int32))
    flags = present_text(table, roles["click"]).str.to_lowercase().fill_null("0")
    if (wrong := ~flags.is_in(YES + NO)).any():
        raise table.error(
            roles["click"],
            wrong,
            f"is not 0 or 1. Correct it, or do without the column: {option('columns', {'click': ''})}",
        )
    return Names(["skip", "click"], flags.is_in(YES).to_numpy().astype(np.int32))


def complete_names(
    names: Names, numbers: dict[str, np.ndarray], ordered: np.ndarray, liked: float, top_rating: float | None
) -> None:
    """Names the rows that say what they are by a rating, an order or a negative quantity."""
    unnamed = names.among({UNTYPED, *RATING_WORDS} if "rating" in numbers else {UNTYPED})
    names.rename(unnamed, UNTYPED)
    names.rename(unnamed & ordered, "purchase")
    if top_rating is not None and "rating" in numbers:
        ratings = numbers["rating"]
        names.rename(unnamed & (ratings < liked), LOW)
        names.rename(unnamed & (ratings >= liked), LIKED)
        names.rename(unnamed & (ratings >= top_rating), TOP)
    if "quantity" in numbers:
        names.rename(numbers["quantity"] < 0, "return")


def resolve(
    table: Table, header: str, names: Names, options: ReadOptions, like: EventLog | None
) -> tuple[list[EventType], np.ndarray]:
    """The types that occur, after any of `like`, and each row's number among them."""
    found = {}
    for code in np.flatnonzero(np.bincount(names.codes)):
        name = names.names[code]
        found[code] = (
            event_type(name or "click", options.values) if like is None else type_like(name, options.values, like)
        )
    if unknown_codes := [code for code, kind in found.items() if kind is None]:
        unknown = list(dict.fromkeys(names.names[code] for code in unknown_codes))
        others = f" The unknown names are {listing(unknown)}." if len(unknown) > 1 else ""
        raise table.error(
            header,
            names.codes == unknown_codes[0],
            f"is not a known event.{others} Give each a value or say what it is, as in "
            f"{option('values', {unknown[0]: 2})} or {option('values', {unknown[0]: 'click'})} (also skip, cart, "
            f"purchase, return), or drop it with {option('ignore_events', unknown[:1])}. "
            f"If the column does not hold events, use {option('columns', {'event': ''})}",
        )
    types = [] if like is None else list(like.event_types)
    types += sorted({kind for kind in found.values() if kind and kind not in types}, key=lambda k: (k.value, k.name))
    rows = np.zeros(len(names.names), dtype=np.int16)
    rows[list(found)] = [types.index(kind) for kind in found.values() if kind]
    return types, rows[names.codes]
