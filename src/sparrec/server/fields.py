"""The types of a request's fields, each with its check."""

import math
import re
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from sparrec.data.clock import SECOND
from sparrec.inference.filters import COMPARISONS, RANGES, no_such_comparison
from sparrec.io.ids import NULLS, key_of
from sparrec.server import limits
from sparrec.store import LONGEST_TEXT, now, storable
from sparrec.store.records import microseconds

_TIMES = TypeAdapter(datetime)
_LARGEST = 1e29
# 20261229, 202612291830, 20261229183000 or 29122026. As Unix times, they would be of the 1970s or of the far future.
_PACKED_DATE = re.compile(r"(19|20)\d{6}(\d{4}|\d{6})?|[0-3]\d[0-3]\d20\d\d")


def _key(value: Any) -> str:
    usable = type(value) in (str, int) or (type(value) is float and math.isfinite(value))
    if not usable or not (key := key_of(value)).strip() or not storable(key):
        raise ValueError(f"This must be a number, or text of 1 to {LONGEST_TEXT} characters without NUL")
    return key


def real_id(key: str) -> str:
    if key in NULLS:  # or all guests would be one person
        raise ValueError(f"{key!r} stands for a missing id. Give a real one; for a guest, the session's will do")
    return key


def _time(value: Any) -> int:
    if _PACKED_DATE.fullmatch(digits := key_of(value)):
        try:
            value = datetime.fromisoformat(f"{digits[:8]}T{digits[8:] or '00'}")
        except ValueError:
            raise ValueError(
                "This looks like a date, but is none with the year first. Write it as 2026-01-31"
            ) from None
    try:
        time = _TIMES.validate_python(value)
    except ValidationError:
        time = None
    if time is None or not 1970 <= time.year < 2199:
        raise ValueError("This must be a time from 1970 on: ISO 8601 text, or Unix seconds or milliseconds")
    if microseconds(time) > now() + limits.HOURS_AHEAD * 3600 * SECOND:
        raise ValueError(f"{time:%Y-%m-%d %H:%M} is over {limits.HOURS_AHEAD} hours ahead of the server's clock")
    return max(0, microseconds(time))


def _values(value: Any, *, null: bool) -> tuple[str | None, ...]:
    values = value if isinstance(value, list) else [value]
    if len(values) > limits.BATCH:
        raise ValueError(f"This may have at most {limits.BATCH} values")
    return tuple(_key(one) if one is None and not null else _context_value(one) for one in values)


def _condition(value: Any) -> Any:
    if not isinstance(value, dict):
        return _values(value, null=True)
    for comparison in value:
        if comparison not in COMPARISONS:
            raise ValueError(str(no_such_comparison(ascii(comparison[:80])[1:-1])))
    return {name: _bound(own) if name in RANGES else _values(own, null=True) for name, own in value.items()}


def _bound(value: Any) -> str:
    if type(value) not in (int, float, str):
        raise ValueError("A range needs one number or date as its bound")
    return _key(value)


def _context_value(value: Any) -> str | None:
    return None if value is None else str(value).lower() if isinstance(value, bool) else _key(value)


def _cell(value: Any) -> Any:
    for one in value if isinstance(value, list) else [value]:
        if isinstance(one, str):
            one.encode()  # refuses half of a surrogate pair
        elif one is not None and not (isinstance(one, int | float) and abs(one) < _LARGEST):
            raise ValueError("This must be text, a number or a list of them")
    return value


Text = Annotated[str, Field(min_length=1, max_length=LONGEST_TEXT)]
_Plain = Text | float | bool
Key = Annotated[str, PlainValidator(_key, json_schema_input_type=Text | float)]  # 42 and "42" are one id
Name = Annotated[str, PlainValidator(_key, json_schema_input_type=Text)]
PlacementName = Annotated[Name, AfterValidator(str.strip)]
Seen = Literal["auto", "hide", "keep", "only"]
Time = Annotated[int, PlainValidator(_time, json_schema_input_type=datetime | float)]
Values = Annotated[
    tuple[str, ...], PlainValidator(partial(_values, null=False), json_schema_input_type=_Plain | list[_Plain])
]
Cell = Annotated[Any, PlainValidator(_cell, json_schema_input_type=str | float | bool | list[str | float] | None)]
Number = Annotated[float, Field(gt=-_LARGEST, lt=_LARGEST)]
Count = Annotated[int, Field(ge=1, le=limits.K)]
Keys = Annotated[list[Key], Field(max_length=limits.BATCH)]
Columns = Annotated[dict[Name, Values], Field(max_length=limits.FILTER_COLUMNS)]
_Any = _Plain | list[_Plain | None] | None
_Comparisons = dict[Literal["lt", "le", "gt", "ge", "in", "not"], _Any]
Condition = Annotated[Any, PlainValidator(_condition, json_schema_input_type=_Any | _Comparisons)]
Where = Annotated[dict[Name, Condition], Field(max_length=limits.FILTER_COLUMNS)]
ContextValue = Annotated[str | None, PlainValidator(_context_value, json_schema_input_type=_Plain | None)]
Context = Annotated[dict[Name, ContextValue], Field(max_length=limits.CONTEXT_COLUMNS)]
