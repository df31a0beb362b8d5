"""What goes into the store and comes out. Ids are text, and times are whole microseconds since 1970, in UTC."""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from numbers import Integral, Real
from typing import Any, NamedTuple

from sparrec.errors import InputError, unknown

LONGEST_TEXT = 256  # characters, so that any id fits a PostgreSQL index
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")  # PostgreSQL has no NUL, and UTF-8 has no half pairs
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_TIME = (datetime(2200, 1, 1, tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1)


class Event(NamedTuple):
    user_id: str
    item_id: str
    event: str | None = None
    timestamp: int | None = None  # one that is left out is the time of storing
    rating: float | None = None
    session_id: str | None = None
    order_id: str | None = None
    quantity: float | None = None
    price: float | None = None
    list_id: str | None = None
    position: int | None = None
    event_id: str | None = None
    cursor: int = 0  # the store's own number for it, which rises in the order of storing
    context: Mapping[str, Any] | None = None  # such as {"store_id": 367}; its values come back as text


class ServedList(NamedTuple):
    list_id: str
    user_id: str | None
    model: str
    timestamp: int
    items: Sequence[str]  # in the order shown; the first has position 1
    propensities: Sequence[float]  # each item's probability of being shown at its position
    placement: str | None = None
    kind: str = "recommend"  # or the name of another route, such as "similar"
    in_test: bool = True  # False where a placement or the request chose the model, and not the A/B shares
    fallback: bool | None = None
    milliseconds: float | None = None  # that it took to make


class Shares(NamedTuple):
    since: int
    shares: dict[str, float]  # by model; they add up to 1


class ABTest(NamedTuple):
    """A split of the traffic, from when it was set until the next."""

    number: int  # from 1
    since: int
    until: int | None
    shares: dict[str, float]

    @property
    def compares(self) -> bool:
        return sum(share > 0 for share in self.shares.values()) > 1


class Item(NamedTuple):
    item_id: str
    attributes: dict[str, Any] | None  # None for an item that was never added, only changed or switched on or off
    available: bool
    cursor: int
    changes: dict[str, Any] | None = None  # the latest value of each column, for filters and rules


class Erasure(NamedTuple):
    fingerprint: str
    timestamp: int
    cursor: int


def now() -> int:
    return time.time_ns() // 1000


def microseconds(moment: datetime) -> int:
    """A time with no zone is in UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def storable(text: str) -> bool:
    return len(text) <= LONGEST_TEXT and not _UNSTORABLE.search(text)


def checked_text(place: str, value: object) -> str:
    text = str(value)
    if isinstance(value, bool) or not isinstance(value, str | Integral) or not text.strip() or not storable(text):
        raise InputError(
            f"{place} must be a whole number, or text of 1 to {LONGEST_TEXT} characters without NUL. "
            f"It is {ascii(value)[:80]}."
        )
    return text


def event_row(number: int, event: Event | Mapping[str, Any], received: int) -> dict[str, Any]:
    """The checked columns of one event of a batch."""
    given = event._asdict() if isinstance(event, Event) else event
    row: dict[str, Any] = dict.fromkeys(_CHECKS) | {"timestamp": received, "received": received}
    for name, value in ({"user_id": None, "item_id": None} | dict(given)).items():
        if name not in _CHECKS and name != "cursor":
            raise unknown("field of an event", name, _CHECKS)
        if name in ("user_id", "item_id") or (value is not None and name in _CHECKS):
            row[name] = _CHECKS[name](f"events[{number}].{name}", value)
    return row


def stored_event(row: Sequence[Any]) -> Event:
    """From a row with the columns of `Event`."""
    return Event._make(row if row[-1] is None else (*row[:-1], json.loads(row[-1])))


def _context(place: str, value: Any) -> str | None:
    if not isinstance(value, Mapping):
        raise InputError(f"{place} must be a dict, as in {{'store_id': 367}}. It is {ascii(value)[:80]}.")
    texts = {}
    for name, own in value.items():
        if isinstance(own, bool) or (isinstance(own, float) and math.isfinite(own)):
            own = str(own).lower()
        if own is not None:
            texts[checked_text(f"Each name in {place}", name)] = checked_text(f"{place}.{name}", own)
    return json.dumps(texts) if texts else None


def _number(place: str, value: Any) -> float:
    if not isinstance(value, Real) or not -1e30 < value < 1e30:  # type: ignore[operator]
        raise InputError(f"{place} must be a number of less than 30 digits. It is {ascii(value)[:80]}.")
    return float(value)


def _position(place: str, value: Any) -> int:
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**31:
        raise InputError(f"{place} must be a whole number from 0 upwards. It is {ascii(value)[:80]}.")
    return int(value)


def _time(place: str, value: Any) -> int:
    if isinstance(value, datetime):
        value = microseconds(value)
    if not isinstance(value, Integral) or not 0 <= int(value) < _LAST_TIME:
        raise InputError(f"{place} must be a time from 1970 to 2199, as a datetime or in whole microseconds.")
    return int(value)


_CHECKS: dict[str, Any] = {name: checked_text for name in Event._fields if name != "cursor"} | {"context": _context}
_CHECKS |= {"timestamp": _time, "rating": _number, "quantity": _number, "price": _number, "position": _position}
